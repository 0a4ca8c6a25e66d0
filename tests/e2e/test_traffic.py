"""What Muse Spark's ranks send each other during prefill, with whole experts and with split ones."""

import pytest
from tiny_models import write_bare_config

from cli import json_of

# The published model at a sixteenth of its width, with a quarter of its experts.
HIDDEN, LATENT, CHOSEN, LAYERS = 512, 256, 8, 2
SHAPE = {
    "model_type": "muse_spark_text",
    "num_hidden_layers": LAYERS,
    "hidden_size": HIDDEN,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "num_local_experts": 64,
    "num_experts_per_tok": CHOSEN,
    "moe_hidden_size": LATENT,
    "moe_intermediate_size": LATENT,
}
PROMPT, RUNS = 512, 2  # The benchmark warms up first.


@pytest.mark.parametrize("precise", [[], ["--precise"]], ids=["fast", "precise"])
@pytest.mark.parametrize("nodes", [2, 4])
@pytest.mark.full_speed
def test_whole_experts_send_at_most_a_quarter(tmp_path, nodes, precise):
    model = ["--model", write_bare_config(tmp_path / "muse.json", **SHAPE), "--random-weights"]
    command = ["benchmark", *model, "-p", PROMPT, "-g", 1, "-n", 1, "--nodes", nodes, *precise]
    whole, split = (json_of(*command, "--experts", placement)["nodes"] for placement in ["whole", "split"])

    # In a reduce-scatter and in an all-gather, a rank sends all but its own piece.
    one_sum = RUNS * LAYERS * PROMPT * LATENT * (4 if precise else 2) * 2 * (nodes - 1) / nodes
    for few, many in zip(whole, split, strict=True):
        assert few["expert_bytes_sent"] <= many["expert_bytes_sent"] / 4
        assert few["expert_bytes_sent"] == pytest.approx(one_sum, rel=0.01)
        assert many["bytes_sent"] - few["bytes_sent"] == many["expert_bytes_sent"] - few["expert_bytes_sent"]
