"""Quantised checkpoints as their makers write them, against their makers' decoders."""

import functools
from functools import partial

import numpy as np
import pytest
import torch
from compressed_tensors.quantization import QuantizationScheme, preset_name_to_scheme
from mlx_device import every_device
from quantized_models import (
    TOKENS,
    UNEVEN,
    compressed_tensors,
    fp8,
    mlx,
    mlx_logits,
    modelopt_fused,
    modelopt_mixed,
    plain_model,
    read_weight,
    write_variant,
)
from reference import Reference
from tiny_models import read_tensors

from cli import error_of, logits_of


def preset(name):
    return partial(compressed_tensors, **{name: ["Linear"]})


def integers(**weights):
    return partial(compressed_tensors, group_0=QuantizationScheme(targets=["Linear"], weights=weights))


def cycle_widths(path, _module):
    """Per-module overrides, with some modules left alone."""
    choices = {"q_proj": (2, 32), "k_proj": (3, 128), "v_proj": (5, 32), "o_proj": (6, 128), "up_proj": (8, 64)}
    name = path.split(".")[-1]
    return {"bits": choices[name][0], "group_size": choices[name][1]} if name in choices else name != "gate_proj"


MIXED = {
    "group_0": preset_name_to_scheme("NVFP4A16", ["re:.*mlp.*_proj"]),
    "group_1": preset_name_to_scheme("FP8_DYNAMIC", ["re:.*self_attn.*_proj"]),
}
BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
# The plain model, its float type, the writer, and the formats that yoke should find.
CASES = {
    "ct-nvfp4": ("dense", BF16, preset("NVFP4"), {"nvfp4"}),
    "ct-mxfp4": ("dense", BF16, preset("MXFP4A16"), {"mxfp4"}),
    "ct-mxfp8": ("dense", BF16, preset("MXFP8A16"), {"mxfp8"}),
    "ct-fp8-tensor": ("ragged", BF16, preset("FP8"), {"fp8"}),
    "ct-fp8-channel": ("ragged", F16, preset("FP8_DYNAMIC"), {"fp8"}),
    "ct-fp8-block": ("ragged", F32, preset("FP8_BLOCK"), {"block fp8"}),
    "ct-int4": ("dense", BF16, integers(num_bits=4, group_size=32), {"affine4"}),
    "ct-int3": ("dense", F16, integers(num_bits=3, group_size=128), {"affine3"}),
    "ct-int8-channel": ("dense", BF16, integers(num_bits=8, strategy="channel"), {"affine8"}),
    "ct-mixed": ("dense", BF16, partial(compressed_tensors, **MIXED), {"nvfp4", "fp8"}),
    "fp8-tensor": ("mistral3", F32, fp8, {"fp8"}),
    "fp8-block": ("ragged", BF16, partial(fp8, block=[128, 128]), {"block fp8"}),
    "fp8-block-experts": ("qwen3-moe", F32, partial(fp8, block=[128, 128], scale_dtype=F32), {"block fp8"}),
    "fp8-block-fused": ("qwen3.5-moe", F32, partial(fp8, block=[128, 128]), {"block fp8"}),
    "fp8-tensor-fused": ("qwen3.5-moe", F32, fp8, {"fp8"}),
    "modelopt-mixed": ("qwen3.5", F32, modelopt_mixed, {"nvfp4", "fp8"}),
    "modelopt-fused": ("muse", F32, modelopt_fused, {"nvfp4"}),
    "mlx-affine2": ("dense", BF16, partial(mlx, q_bits=2, q_group_size=64), {"affine2"}),
    "mlx-affine3": ("dense", F32, partial(mlx, q_bits=3, q_group_size=32), {"affine3"}),
    "mlx-affine4": ("dense", F16, partial(mlx, q_bits=4, q_group_size=128), {"affine4"}),
    "mlx-affine5": ("dense", BF16, partial(mlx, q_bits=5, q_group_size=128), {"affine5"}),
    "mlx-affine6": ("dense", F16, partial(mlx, q_bits=6, q_group_size=32), {"affine6"}),
    "mlx-affine8": ("dense", BF16, partial(mlx, q_bits=8, q_group_size=32), {"affine8"}),
    "mlx-overrides": ("dense", BF16, partial(mlx, quant_predicate=cycle_widths), {f"affine{b}" for b in "234568"}),
    "mlx-nvfp4": ("dense", BF16, partial(mlx, q_mode="nvfp4"), {"nvfp4"}),
    "mlx-mxfp4": ("dense", BF16, partial(mlx, q_mode="mxfp4"), {"mxfp4"}),
    "mlx-mxfp8": ("dense", BF16, partial(mlx, q_mode="mxfp8"), {"mxfp8"}),
}
# mlx-lm renames these models' tensors, so transformers cannot be their oracle.
RENAMED = {
    "mlx-experts": ("qwen3.5-moe", F32, mlx, {"affine4", "affine8"}),
    "mlx-global-scales": ("qwen3-moe", F32, partial(mlx, q_mode="nvfp4", global_scale=True), {"nvfp4", "affine8"}),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Gives a case's plain folder, its quantised one, and the decoded matrices."""

    @functools.cache
    def write(case):
        model, dtype, writer, _ = (CASES | RENAMED)[case]
        source, folder = plain_model(tmp_path_factory, model, dtype), tmp_path_factory.mktemp(case) / "model"
        return source, folder, writer(source, folder)

    return write


@pytest.mark.parametrize("case", CASES | RENAMED)
def test_values_match_the_makers_decoder(written, case):
    _, folder, decoded = written(case)
    formats = set()
    for name, tensor in decoded.items():
        expected = tensor.flatten(0, -2).numpy()
        found, values = read_weight(folder, name, tensor.shape)
        formats.add(found)
        # Products may be taken in another order, and a sum may be fused with one.
        np.testing.assert_allclose(values, expected, rtol=0, atol=3e-7 * np.abs(expected).max(), err_msg=name)
        rows, columns = (len(values) // 3, len(values)), (128 if values.shape[1] > 128 else 0, values.shape[1])
        part = read_weight(folder, name, tensor.shape, rows, columns)[1]
        np.testing.assert_array_equal(part, values[slice(*rows), slice(*columns)], err_msg=name)
    assert formats == (CASES | RENAMED)[case][3]


def check_layouts(folder, device, expected, assert_precise):
    over_the_ring = [["--nodes", 2, "--tensor"], ["--nodes", 2, "--pipeline"]] if device == "mlx" else []
    for layout in [[], UNEVEN, *over_the_ring]:
        assert_precise(logits_of(folder, TOKENS, "--precise", "--device", device, *layout), expected)


@every_device
@pytest.mark.parametrize("case", CASES)
def test_logits_match_transformers_on_the_decoded_weights(written, case, device, tmp_path, assert_precise):
    source, folder, decoded = written(case)
    if device == "mlx" and "block fp8" in CASES[case][3]:
        error = error_of("score", "--model", folder, "--tokens", "1,2", "--device", device)
        assert "is block fp8, for which MLX has no product; use --device cpu" in error
        return
    expected = Reference(write_variant(source, tmp_path, read_tensors(source) | decoded)).logits(TOKENS)
    check_layouts(folder, device, expected, assert_precise)


@every_device
@pytest.mark.parametrize("case", RENAMED)
def test_logits_match_mlx_lm(written, case, device, assert_precise):
    folder = written(case)[1]
    expected = mlx_logits(folder, TOKENS)
    check_layouts(folder, device, expected, assert_precise)
