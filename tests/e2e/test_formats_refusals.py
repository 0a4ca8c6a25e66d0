"""What yoke does not implement, and what is damaged, is refused by name."""

import pytest
import torch
from quantized_models import run_driver, write_tensors

SHAPE = (256, 256)
E4M3 = torch.float8_e4m3fn
BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}


def filled(width, dtype, value=1, rows=256):
    return torch.full((rows, width), value).to(dtype)


def with_last_byte(tensor, byte):
    damaged = tensor.clone().view(torch.uint8)
    damaged[-1, -1] = byte
    return damaged.view(tensor.dtype)


PLAIN = {"weight": filled(256, torch.bfloat16)}
FP8 = {"weight": filled(256, E4M3), "weight_scale": torch.tensor(1.0)}
BLOCK = {"weight": filled(256, E4M3), "weight_scale_inv": torch.ones(2, 2)}
NVFP4 = {"weight": filled(128, torch.uint8), "weight_scale": filled(16, E4M3), "weight_scale_2": torch.tensor(1.0)}
PACKED = {"weight_packed": filled(128, torch.uint8), "weight_scale": filled(16, E4M3)}
PACKED |= {"weight_global_scale": torch.ones(1)}
INT4 = {"weight_packed": filled(32, torch.int32), "weight_scale": filled(8, torch.float16)}
AFFINE = {"weight": filled(32, torch.uint32), "scales": filled(4, torch.bfloat16), "biases": filled(4, torch.bfloat16)}
MXFP4 = {"weight": filled(32, torch.uint32), "scales": filled(8, torch.uint8, 127)}
MXFP8 = {"weight": filled(64, torch.uint32), "scales": filled(8, torch.uint8, 127)}


def attempt(folder, tensors, settings, shape=SHAPE, quantize=""):
    named = {f"layer.{part}": tensor for part, tensor in tensors.items() if tensor is not None}
    write_tensors(folder, named, quantization_config=settings)
    return run_driver(folder, "layer.weight", shape, quantize=quantize)


def refusal(*arguments, **options):
    result = attempt(*arguments, **options)
    assert result.returncode == 1, result.stderr
    return result.stderr.decode()


@pytest.mark.parametrize("tensors", [PLAIN, FP8, BLOCK, NVFP4, PACKED, INT4, AFFINE, MXFP4, MXFP8])
def test_the_undamaged_tensors_load_and_activation_scales_count_as_used(tmp_path, tensors):
    result = attempt(tmp_path, tensors | {"input_scale": torch.ones(1), "mystery": torch.ones(1)}, BLOCKS)
    assert result.stdout.split(b"\n")[0].split(b",")[1:] == [b"layer.mystery"], result.stderr


TENSOR_FAULTS = [
    (FP8 | {"weight": filled(256, torch.float8_e5m2)}, "weight is F8_E5M2"),
    (FP8 | {"weight": filled(256, torch.float8_e4m3fnuz)}, "weight is F8_E4M3FNUZ"),
    (FP8 | {"weight": filled(256, torch.int8)}, "weight is I8"),
    (FP8 | {"weight": with_last_byte(FP8["weight"], 0xFF)}, "weight holds a NaN"),
    (FP8 | {"weight": filled(128, E4M3)}, "weight has shape [256, 128]"),
    (FP8 | {"weight_scale": None}, "lacks its layer.weight_scale"),
    (FP8 | {"weight_scale": torch.tensor(-1.0)}, "weight_scale holds a negative scale"),
    (FP8 | {"weight_scale": torch.tensor(torch.inf)}, "weight_scale holds an infinite or NaN scale"),
    (FP8 | {"weight_scale": torch.ones(1, 256)}, "weight_scale has shape [1, 256]"),
    (FP8 | {"weight_scale": torch.ones(2)}, "weight_scale has shape [2]"),
    (FP8 | {"weight_scale": torch.ones(0)}, "weight_scale has shape [0]"),
    (FP8 | {"weight_scale": torch.tensor(1)}, "weight_scale is I64"),
    (FP8 | PLAIN, "yet has the scale layer.weight_scale"),
    (BLOCK | {"weight_scale_inv": torch.ones(4, 4)}, "weight_scale_inv has shape [4, 4]"),
    (BLOCK | {"weight_scale_inv": torch.ones(1, 1)}, "weight_scale_inv has shape [1, 1]"),
    (BLOCK | {"weight_scale_inv": -torch.ones(2, 2)}, "weight_scale_inv holds a negative scale"),
    (NVFP4 | {"weight_scale": with_last_byte(NVFP4["weight_scale"], 0x7F)}, "weight_scale holds a negative or NaN"),
    (NVFP4 | {"weight_scale": with_last_byte(NVFP4["weight_scale"], 0xB8)}, "weight_scale holds a negative or NaN"),
    (NVFP4 | {"weight_scale": filled(8, E4M3)}, "weight_scale has shape [256, 8]"),
    (NVFP4 | {"weight_scale": filled(16, torch.float16)}, "weight_scale is F16"),
    (NVFP4 | {"weight_scale_2": None}, "lacks its layer.weight_scale_2"),
    (NVFP4 | {"weight_scale_2": torch.tensor(torch.nan)}, "weight_scale_2 holds an infinite or NaN"),
    (NVFP4 | {"pre_quant_scale": torch.ones(256)}, "layer.pre_quant_scale, but yoke does not implement AWQ"),
    (PACKED | {"weight_global_scale": torch.zeros(1)}, "weight_global_scale holds a divisor of zero"),
    (PACKED | {"weight_global_scale": None}, "lacks its layer.weight_global_scale"),
    (INT4 | {"weight_zero_point": torch.ones(1)}, "zero points"),
    (INT4 | {"weight_g_idx": torch.ones(1)}, "g_idx"),
    (INT4 | {"weight_scale": filled(16, torch.float16)}, "every 32, 64 or 128"),
    (INT4 | {"weight_packed": filled(56, torch.int32)}, "at 2, 3, 4, 5, 6 or 8 bits"),
    (AFFINE | {"biases": None}, "lacks its layer.biases"),
    (AFFINE | {"scales": None}, "lacks its layer.scales"),
    (AFFINE | {"biases": filled(4, torch.float16)}, "biases is F16"),
    (AFFINE | {"biases": filled(4, torch.bfloat16, torch.inf)}, "biases holds an infinite"),
    (AFFINE | {"scales": filled(4, torch.bfloat16, rows=255)}, "scales has shape [255, 4]"),
    (AFFINE | {"scales": torch.tensor(1.0)}, "scales has shape []"),
    (MXFP4 | {"scales": with_last_byte(MXFP4["scales"], 0xFF)}, "scales holds an infinite or NaN"),
    (MXFP4 | {"scales": filled(4, torch.uint8)}, "scales has shape [256, 4]"),
    (MXFP4 | {"weight": filled(48, torch.uint32)}, "weight has shape [256, 48]"),
    (MXFP8 | {"weight": with_last_byte(MXFP8["weight"], 0x7F)}, "weight holds a NaN"),
    ({"qweight": filled(32, torch.int32)}, "AWQ and GPTQ"),
    ({"weight": filled(128, torch.uint8), "weight.absmax": torch.ones(1)}, "bitsandbytes"),
    ({"bias": torch.ones(1)}, "lacks tensor layer.weight"),
]


@pytest.mark.parametrize(("tensors", "message"), TENSOR_FAULTS, ids=[message for _, message in TENSOR_FAULTS])
def test_tensors(tmp_path, tensors, message):
    found = refusal(tmp_path, tensors, BLOCKS)
    assert message in found and "layer." in found


def compressed(**weights):
    return {"quant_method": "compressed-tensors", "config_groups": {"a": {"targets": ["Linear"], "weights": weights}}}


CONFIG_FAULTS = [
    *[({"quant_method": name, "bits": 4}, name) for name in ["awq", "gptq", "bitsandbytes", "mxfp4", "quark"]],
    ({"load_in_4bit": True}, "quant_method is missing"),
    (BLOCKS | {"fmt": "e5m2"}, "e5m2"),
    (BLOCKS | {"weight_block_size": [64, 64]}, "weight_block_size is [64,64]"),
    ({"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}, "NVFP4_AWQ"),
    ({"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 32}, "group_size is 32"),
    ({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "W4A8_AWQ"}}}, "W4A8_AWQ"),
    (compressed(num_bits=4, symmetric=False), "zero points"),
    (compressed(num_bits=4, actorder="group"), "g_idx"),
    (compressed(num_bits=4, group_size=256), "group_size is 256"),
    (compressed(num_bits=6, type="float", group_size=32), "num_bits is 6"),
    (compressed(type="float", strategy="block", block_structure=[128, 64]), "block_structure"),
    (compressed() | {"format": "marlin-24"}, "marlin-24"),
    (compressed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse"),
    (compressed() | {"transform_config": {"config_groups": {"R1": {}}}}, "transforms"),
    ({"bits": 7, "group_size": 64}, "bits is 7"),
    ({"bits": 4, "group_size": 64, "lm_head": {"bits": 4, "mode": "nf4"}}, "nf4"),
]


@pytest.mark.parametrize(("settings", "message"), CONFIG_FAULTS, ids=[message for _, message in CONFIG_FAULTS])
def test_configs(tmp_path, settings, message):
    assert message in refusal(tmp_path, PLAIN, settings)


def test_blocks_that_the_config_does_not_declare(tmp_path):
    assert "weight_scale_inv has shape [2, 2]" in refusal(tmp_path, BLOCK, None)


def test_a_quantised_vector(tmp_path):
    assert "only matrices" in refusal(tmp_path, FP8 | {"weight": torch.ones(256).to(E4M3)}, None, shape=(256,))


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
@pytest.mark.parametrize("quantize", ["fp8", "nvfp4", "mxfp4", "affine4", "affine8"])
def test_quantising_what_is_not_finite(tmp_path, quantize, value):
    weight = torch.ones(SHAPE, dtype=torch.float16)
    weight[200, 3] = value
    assert "layer.weight holds an infinity or NaN" in refusal(tmp_path, {"weight": weight}, None, quantize=quantize)
