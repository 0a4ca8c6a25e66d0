"""Checkpoints that mlx-lm has converted give the logits that transformers gives for their originals."""

import dataclasses
import random
import shutil

import mlx_lm
import pytest
from reference import Reference
from tiny_models import RECIPES, VOCABULARY, as_transformers_4, edit_json, edit_tensors, read_tensors, write_checkpoint

from cli import logits_of

TOKENS = random.Random(1).choices(range(VOCABULARY), k=150)
LAYOUTS = ["--nodes 1", "--nodes 5 --prefill-step-size 1", "--nodes 4 --stages 2 --shares 1,3,2,1 --experts split"]


def as_published(folder):
    """mlx-lm needs the keys that Qwen 3's configs have on the hub."""
    as_transformers_4(folder)
    edit_json(
        folder / "config.json",
        lambda config: config.setdefault("num_experts", config.pop("num_local_experts", 0)),
    )


# For each recipe, the changes that keep it within what mlx-lm implements, and a tensor that only its conversion has.
CONVERSIONS = {
    "qwen3-moe": ({"rewrite": as_published}, "model.layers.0.mlp.switch_mlp.up_proj.weight"),
    "qwen3.5": ({}, "language_model.model.layers.0.linear_attn.conv1d.weight"),
    "qwen3.5-moe": ({}, "language_model.model.layers.0.mlp.switch_mlp.up_proj.weight"),
    "mistral3-medium": ({}, "language_model.lm_head.weight"),
    "muse": ({}, "model.language_model.layers.0.self_attn.qkvg_proj.weight"),
}


def convert(original, tmp_path):
    mlx_lm.convert(str(original), str(tmp_path / "converted"))
    return tmp_path / "converted"


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_conversion_that_renames_or_rewrites_tensors(assert_precise, tmp_path, name):
    changes, new_tensor = CONVERSIONS[name]
    original = tmp_path / "original"
    write_checkpoint(dataclasses.replace(RECIPES[name], **changes), original)
    converted = convert(original, tmp_path)
    assert new_tensor in read_tensors(converted).keys() - read_tensors(original).keys()

    expected = Reference(original).logits(TOKENS)
    for layout in LAYOUTS:
        assert_precise(logits_of(converted, TOKENS, "--precise", *layout.split()), expected)


@pytest.mark.parametrize(
    "name", ["llama3-old-keys", "mistral", "qwen2-old-keys", "qwen3", "ministral3", "mistral3-tied", "mistral3-small"]
)
def test_a_conversion_that_only_copies(tiny, assert_precise, tmp_path, name):
    original = shutil.copytree(tiny(name).folder, tmp_path / "original")
    if name == "qwen3":
        as_transformers_4(original)
    assert_precise(logits_of(convert(original, tmp_path), TOKENS, "--precise", "--nodes", 2), tiny(name).logits(TOKENS))


def test_muse_spark_in_mlx_lms_earlier_layout(tiny, assert_precise, tmp_path):
    def rename(tensors):
        for name in list(tensors):
            tensor, new = tensors.pop(name), name.replace("model.language_model.", "model.")
            new = new.replace("experts.post_expert_norm", "post_expert_norm")
            if new.endswith("experts.gate_up_proj"):
                for part, half in zip(["gate", "up"], tensor.chunk(2, dim=1), strict=True):
                    tensors[new.replace("experts.gate_up_proj", f"switch_mlp.{part}_proj.weight")] = half.contiguous()
            else:
                tensors[new.replace("experts.down_proj", "switch_mlp.down_proj.weight")] = tensor

    folder = shutil.copytree(tiny("muse").folder, tmp_path / "earlier")
    edit_tensors(folder, rename)
    assert_precise(logits_of(folder, TOKENS, "--precise", "--nodes", 2), tiny("muse").logits(TOKENS))
