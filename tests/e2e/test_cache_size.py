"""The cache that a benchmark reports. bench/memory.py holds it against the memory that the ranks really take."""

import pytest
from tiny_models import HYBRID, write_bare_config

from cli import json_of

PAGE = 64


def cache_bytes(config, prompt, *flags):
    result = json_of("benchmark", "--model", config, "--random-weights", "-p", prompt, "-g", 1, "-n", 1, *flags)
    return sum(node["cache_bytes"] for node in result["nodes"])


@pytest.mark.parametrize("layout", ["--nodes 1", "--nodes 4 --stages 2"])
def test_a_sliding_layer_holds_its_window_and_one_chunk(tmp_path, layout):
    window, chunk = 2 * PAGE, 3 * PAGE
    kinds = ["sliding_attention", "full_attention", "sliding_attention"]
    config = write_bare_config(tmp_path / "config.json", model_type="mistral", sliding_window=window, layer_types=kinds)
    token_bytes = 2 * 2 * 10 * 2  # Keys and values of two heads of 10, in 16 bits.
    for prompt in [10 * PAGE, 40 * PAGE]:
        tokens = cache_bytes(config, prompt, "--prefill-step-size", chunk, *layout.split()) / token_bytes
        assert window + chunk <= (tokens - prompt) / 2 <= window + chunk + PAGE  # The window may begin within a page.


def test_the_state_of_a_delta_net_does_not_grow(tmp_path):
    config = write_bare_config(tmp_path / "config.json", model_type="qwen3_5_text", linear_conv_kernel_dim=4, **HYBRID)
    states, convolution_inputs = 6 * 18 * 22, 3 * (2 * 2 * 18 + 6 * 22)
    layer_bytes = 4 * (states + convolution_inputs)
    for prompt in [PAGE, 20 * PAGE]:
        assert cache_bytes(config, prompt, "--layers", "0:3", "-b", 2) == 2 * 3 * layer_bytes
