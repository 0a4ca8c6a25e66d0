"""--quantize, against the makers' quantisers."""

import numpy as np
import pytest
import torch
from quantized_models import (
    TOKENS,
    UNEVEN,
    encode_nvfp4,
    fp8,
    mx,
    plain_model,
    read_weight,
    write_tensors,
    write_variant,
)
from tiny_models import read_tensors

from cli import PRECISE_TOLERANCE, logits_of, run, worst_error

FORMATS = ["fp8", "nvfp4", "mxfp4", "affine4", "affine8"]
MLX_DTYPES = {torch.bfloat16: mx.bfloat16, torch.float16: mx.float16, torch.float32: mx.float32}


def through_mlx(weight, **options):
    codes, *parts = mx.quantize(mx.array(weight.float().numpy()).astype(MLX_DTYPES[weight.dtype]), **options)
    parts = [part if part.dtype == mx.uint8 else part.astype(mx.float32) for part in parts]
    return np.array(mx.dequantize(codes, *parts, dtype=mx.float32, **options))


def through_fp8(weight):
    scale = weight.float().abs().max() / 448
    return ((weight.float() / scale).to(torch.float8_e4m3fn).float() * scale).numpy()


MAKERS = {
    "fp8": through_fp8,
    "nvfp4": lambda weight: encode_nvfp4(weight.float())[3].numpy(),
    "mxfp4": lambda weight: through_mlx(weight, mode="mxfp4"),
    "affine4": lambda weight: through_mlx(weight, bits=4, group_size=64),
    "affine8": lambda weight: through_mlx(weight, bits=8, group_size=64),
}


@pytest.mark.parametrize("dtype", MLX_DTYPES, ids=str)
@pytest.mark.parametrize("tails", ["normal", "heavy"])
@pytest.mark.parametrize("quantize", FORMATS)
def test_error_is_at_most_the_makers(tmp_path, quantize, tails, dtype):
    random = np.random.default_rng(0)
    noise = random.standard_normal((130, 1024)) if tails == "normal" else random.standard_t(3, (130, 1024))
    weight = torch.tensor(0.02 * noise).to(dtype)
    found, values = read_weight(
        write_tensors(tmp_path, {"a.weight": weight}), "a.weight", weight.shape, quantize=quantize
    )
    exact = weight.double().numpy()
    ours, makers = (np.linalg.norm(each - exact) / np.linalg.norm(exact) for each in (values, MAKERS[quantize](weight)))
    assert found == quantize and ours <= makers


def test_each_stacked_expert_has_its_own_scale(tmp_path):
    weight = torch.randn(3, 50, 64, generator=torch.Generator().manual_seed(0)) * torch.tensor(
        [[[1e-6]], [[1]], [[1e6]]]
    )
    values = read_weight(write_tensors(tmp_path, {"down_proj": weight}), "down_proj", weight.shape, quantize="fp8")[1]
    np.testing.assert_array_equal(values, np.concatenate([through_fp8(expert) for expert in weight]))


@pytest.mark.parametrize("quantize", FORMATS)
def test_any_split_gives_the_same_model(tmp_path_factory, quantize, assert_precise):
    command = [plain_model(tmp_path_factory, "qwen3.5-moe", torch.float32), TOKENS, "--precise", "--quantize", quantize]
    expected = logits_of(*command)
    for placement in ["whole", "split"]:
        assert_precise(logits_of(*command, *UNEVEN, "--experts", placement), expected)


def test_the_log_says_what_stays_as_it_is(tmp_path_factory, tmp_path):
    fp8(plain_model(tmp_path_factory, "ragged", torch.bfloat16), tmp_path)
    command = ["score", "--model", tmp_path, "--tokens", "1,2,3"]
    log = run(*command, "--quantize", "affine4").stderr
    # All 14 projections but the two o_proj, whose rows are whole groups.
    assert "and 11 more stay in fp8, as affine4 needs rows of a multiple of 64 values" in log
    assert "lm_head.weight and 1 more stay in bf16, as affine4 needs rows of a multiple of 64 values" in log
    assert "stay in fp8, which is no wider than fp8" in run(*command, "--quantize", "fp8").stderr


@pytest.mark.parametrize("block", [None, [128, 128]])
@pytest.mark.parametrize("quantize", ["nvfp4", "affine4"])
def test_a_wider_format_is_quantised_again(tmp_path_factory, tmp_path, assert_precise, block, quantize):
    source, release = plain_model(tmp_path_factory, "dense", torch.bfloat16), tmp_path / "release"
    decoded = write_variant(source, tmp_path / "decoded", read_tensors(source) | fp8(source, release, block=block))
    flags = ["--precise", "--quantize", quantize]
    whole = logits_of(release, TOKENS, *flags)
    assert worst_error(whole, logits_of(release, TOKENS, "--precise")) > 100 * PRECISE_TOLERANCE
    assert_precise(logits_of(release, TOKENS, *flags, *UNEVEN), whole)
    if quantize == "nvfp4":  # Affine scales follow the source's type, which decoding makes F32.
        assert_precise(whole, logits_of(decoded, TOKENS, *flags))


def test_split_experts_of_mixed_formats(tmp_path_factory, tmp_path, assert_precise):
    source = plain_model(tmp_path_factory, "qwen3-moe")
    tensors = read_tensors(source)
    for name in [name for name in tensors if ".experts." in name and ".experts.0." not in name]:
        tensors[name], tensors[f"{name}_scale"], tensors[f"{name}_scale_2"], _ = encode_nvfp4(tensors[name])
    folder = write_variant(source, tmp_path / "mixed", tensors)
    whole = logits_of(folder, TOKENS, "--precise")
    for layout in ["--nodes 5", "--nodes 2 --shares 4,3"]:
        assert_precise(logits_of(folder, TOKENS, "--precise", "--experts", "split", *layout.split()), whole)
