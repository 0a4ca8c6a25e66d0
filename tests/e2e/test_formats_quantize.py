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
)

from cli import json_of, logits_of, run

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
    assert "and 13 more stay in fp8, as the checkpoint is already quantised" in log
    assert "lm_head.weight and 1 more stay in bf16, as affine4 needs rows of a multiple of 64 values" in log
    assert json_of(*command, "--quantize", "affine4") == json_of(*command)
