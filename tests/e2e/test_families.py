"""Tiny checkpoints of every family against transformers, and random weights against themselves under other splits."""

import functools
import random
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from tiny_models import (
    END,
    RECIPES,
    VOCABULARY,
    forbid,
    rope,
    set_config,
    write_bare_config,
)

from cli import PRECISE_TOLERANCE, json_of, logits_of, worst_error

# Longer than every window, several pages and the default chunk.
TOKENS = random.Random(0).choices(range(VOCABULARY), k=203)

# Five ranks outnumber the layers and the KV heads of most recipes, and the query heads of one.
LAYOUTS = [
    "--nodes 1",
    "--nodes 1 --threads 3 --prefill-step-size 1",
    "--nodes 2 --shares 1,3 --prefill-step-size 37",
    "--nodes 3 --shares 5,1,2 --prefill-step-size 1",
    "--nodes 4 --stages 2 --shares 1,2,3,1 --prefill-step-size 64 --transport tcp",
    "--nodes 5 --tensor",
    "--nodes 5 --pipeline --shares 1,9,1,1,3 --prefill-step-size 7",
    "--nodes 5 --stages 2 --prefill-step-size 50",
]


@pytest.fixture(scope="module")
def expected_logits(tiny):
    return functools.cache(lambda name: tiny(name).logits(TOKENS))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", RECIPES)
def test_logits(tiny, expected_logits, assert_precise, name, layout):
    assert_precise(logits_of(tiny(name).folder, TOKENS, "--precise", *layout.split()), expected_logits(name))


@pytest.mark.parametrize("name", RECIPES)
def test_greedy_tokens(tiny, name):
    model, prompt = tiny(name), "The quick brown fox jumps over the lazy dog. " * 2
    expected = model.greedy(model.encode(prompt), 60, suppress_tokens=[END])
    command = ["generate", "--model", model.folder, "--ignore-chat-template", "-p", prompt, "-m", 60, *forbid([END])]
    for layout in ["--nodes 1", "--nodes 5 --stages 3 --prefill-step-size 16"]:
        assert json_of(*command, "--precise", *layout.split())["tokens"] == expected, layout


@pytest.mark.parametrize("name", RECIPES)
def test_the_fast_path_stays_close(tiny, expected_logits, name):
    for layout in ["--prefill-step-size 1", "--nodes 3"]:
        logits, expected = logits_of(tiny(name).folder, TOKENS, *layout.split()), expected_logits(name)
        assert np.linalg.norm(logits - expected) / np.linalg.norm(expected) < 0.05, layout


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("llama", {"rms_norm_eps": 0.011}),
        ("llama3", rope("default")),
        ("llama-yarn", rope("yarn", factor=4.0, original_max_position_embeddings=128, beta_fast=8, beta_slow=2)),
        ("llama-linear", {"rope_scaling": None}),
        ("mistral-window", {"sliding_window": 46}),
        ("qwen2-old-keys", {"max_window_layers": 2}),
    ],
)
def test_the_comparison_notices_a_small_change(tiny, expected_logits, tmp_path, name, change):
    folder = shutil.copytree(tiny(name).folder, tmp_path / name)
    set_config(folder, **change)
    assert worst_error(logits_of(folder, TOKENS, "--precise"), expected_logits(name)) > 100 * PRECISE_TOLERANCE


@pytest.mark.parametrize("layout", ["--nodes 1", "--nodes 2", "--nodes 3 --pipeline"])
@pytest.mark.parametrize(("first", "end"), [(0, 1), (1, 3)])
def test_a_range_of_layers(tiny, assert_precise, first, end, layout):
    model = tiny("qwen2-windows")
    logits = logits_of(model.folder, TOKENS, "--precise", "--layers", f"{first}:{end}", *layout.split())
    assert_precise(logits, model.logits(TOKENS, layers=range(first, end)))


def test_the_frequencies_that_old_checkpoints_store_are_ignored(tiny, expected_logits, assert_precise, tmp_path):
    folder = shutil.copytree(tiny("llama").folder, tmp_path / "a modèle")
    tensors = load_file(tiny("llama").folder / "model.safetensors")
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = tensors["model.norm.weight"][:5].clone()
    save_file(tensors, folder / "model.safetensors")
    assert_precise(logits_of(folder, TOKENS, "--precise", "--nodes", 2), expected_logits("llama"))


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_quantising_gives_the_same_weights_under_any_split(tiny, expected_logits, assert_precise, layout):
    command = [tiny("qwen3").folder, TOKENS, "--precise", "--quantize", "nvfp4"]
    whole = logits_of(*command)
    assert worst_error(whole, expected_logits("qwen3")) > 100 * PRECISE_TOLERANCE
    assert_precise(logits_of(*command, *layout.split()), whole)


@pytest.mark.parametrize("quantize", [[], ["--quantize", "nvfp4"]], ids=["plain", "nvfp4"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_random_weights_of_a_bare_config(tmp_path, assert_precise, dtype, quantize):
    config = write_bare_config(
        tmp_path / "shape.json", model_type="qwen2", vocab_size=VOCABULARY, hidden_size=96, dtype=dtype
    )
    command = [config, TOKENS[:70], "--random-weights", "--precise", *quantize]
    whole = logits_of(*command)
    assert len(set(whole.argmax(axis=1))) > 5
    for layout in ["--nodes 3 --shares 5,1,2", "--nodes 5 --stages 2"]:
        assert_precise(logits_of(*command, *layout.split()), whole)


def test_random_weights_of_a_built_in_shape(assert_precise):
    command = ["qwen3-0.6b", [0, 151935, *TOKENS[:6]], "--random-weights", "--precise", "--layers", "3:5"]
    whole = logits_of(*command)
    assert whole.shape == (8, 151936)
    assert_precise(logits_of(*command, "--nodes", 3, "--stages", 2, "--shares", "1,3,2"), whole)


def test_random_weights_need_only_the_config_of_a_folder(tiny):
    folder = tiny("qwen2").folder
    command = [TOKENS[:5], "--random-weights", "--precise"]
    assert np.array_equal(logits_of(folder, *command), logits_of(folder / "config.json", *command))
