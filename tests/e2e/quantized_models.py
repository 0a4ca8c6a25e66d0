"""Tiny checkpoints wide enough to quantise, and their makers' quantisers and decoders.

A writer takes a plain checkpoint and a new folder, and returns the matrices that it quantised, decoded into FP32.
"""

import dataclasses
import json
import os
import shutil
import subprocess

import numpy as np
import torch
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8, unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from paths import DRIVERS
from safetensors.torch import save_file
from tiny_models import RECIPES, read_tensors, set_config, write_checkpoint
from transformers import AutoModelForCausalLM

os.environ["MLX_DISABLE_COMPILE"] = "1"  # On Linux it would run a C++ compiler.
import mlx.core as mx
from mlx.utils import tree_unflatten
from mlx_lm.models.switch_layers import SwitchLinear
from mlx_lm.utils import dequantize_model, load_model, quantize_model, save_config, save_model

TOKENS = [(7 * index * index + 3 * index) % 256 for index in range(40)]
UNEVEN = ["--nodes", "3", "--shares", "3,1,2"]

HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
DENSE = HEADS | {"hidden_size": 256, "intermediate_size": 384, "head_dim": 64, "num_hidden_layers": 2}
SPARSE = HEADS | {"hidden_size": 128, "head_dim": 32, "moe_intermediate_size": 192, "num_hidden_layers": 2}
HYBRID = {"intermediate_size": 192, "shared_expert_intermediate_size": 64}
HYBRID |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "full_attention_interval": 2}
MUSE = {"moe_hidden_size": 64, "num_hidden_layers": 3}
# A recipe of tiny_models.py, and what changes in its config.
WIDENED = {
    "dense": ("qwen3", DENSE | {"tie_word_embeddings": False}),
    "ragged": ("qwen3", DENSE | {"hidden_size": 200, "intermediate_size": 300, "tie_word_embeddings": False}),
    "llama": ("llama-biases", DENSE | {"intermediate_size": 100}),
    "qwen2": ("qwen2", DENSE),
    "mistral3": ("mistral3-medium", DENSE),
    "mistral3-tied": ("mistral3-tied", DENSE),
    "qwen3-moe": ("qwen3-moe", SPARSE | {"num_experts": 5}),
    "qwen3.5": ("qwen3.5", SPARSE | HYBRID),
    "qwen3.5-moe": ("qwen3.5-moe", SPARSE | HYBRID | {"num_experts": 5}),
    "muse": ("muse", SPARSE | MUSE | {"num_local_experts": 5}),
}


def plain_model(folders, name, dtype=torch.float32):
    """`folders` is pytest's tmp_path_factory. The result is shared, so a test changes only a copy."""
    recipe, changes = RECIPES[WIDENED[name][0]], WIDENED[name][1]
    folder = folders.getbasetemp() / f"{name}-{dtype}"
    if recipe.wrapper and "audio_config" in recipe.wrapper:
        audio = recipe.wrapper["audio_config"] | {"out_hidden_size": changes["hidden_size"]}
        recipe = dataclasses.replace(recipe, wrapper=recipe.wrapper | {"audio_config": audio})
    if not folder.exists():
        write_checkpoint(
            dataclasses.replace(recipe, config=recipe.config | changes, dtype=dtype, sharded=False), folder
        )
    return folder


def write_variant(source, folder, tensors, **config):
    shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model*"))
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    set_config(folder, **config)
    return folder


def write_tensors(folder, tensors, **config):
    """Not a model, but enough for the driver."""
    folder.mkdir(exist_ok=True)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def run_driver(folder, name, shape, rows=None, columns=None, quantize=""):
    rows, columns = rows or (0, int(np.prod(shape[:-1]))), columns or (0, shape[-1])
    command = [DRIVERS / "weights_driver", folder, quantize, name, *rows, *columns, *shape]
    return subprocess.run([str(word) for word in command], capture_output=True, timeout=60)


def read_weight(folder, name, shape, rows=None, columns=None, quantize=""):
    """The name of the format and the values, as [rows, columns]."""
    result = run_driver(folder, name, shape, rows, columns, quantize)
    assert result.returncode == 0, result.stderr
    line, values = result.stdout.split(b"\n", 1)
    width = columns[1] - columns[0] if columns else shape[-1]
    return line.decode().split(",")[0], np.frombuffer(values, np.float32).reshape(-1, width)


def is_projection(name):
    return name.endswith("_proj.weight") and ".layers." in name and "vision" not in name and "mtp." not in name


def calibrate(module):
    """What llm-compressor's min-max observer does."""
    scheme, weight = module.quantization_scheme.weights, module.weight.detach()
    global_scale = generate_gparam(weight.min(), weight.max()) if hasattr(module, "weight_global_scale") else None
    if scheme.strategy == "block":
        largest = torch.nn.functional.max_pool2d(weight.abs()[None], scheme.block_structure, ceil_mode=True)[0]
    else:
        largest = weight.abs().reshape(*module.weight_scale.shape, -1).amax(-1)
    module.weight_scale.copy_(calculate_qparams(-largest, largest, scheme, global_scale)[0])
    if global_scale is not None:
        module.weight_global_scale.copy_(global_scale)
    for name in ["input_scale", "input_global_scale"]:
        if hasattr(module, name):
            getattr(module, name).fill_(1)


def decode_compressed(module):
    scheme = module.quantization_scheme
    parts = {name: tensor.data for name, tensor in module.state_dict().items()}
    if "weight_global_scale" in parts:  # Its decompress() would round to BF16.
        rows, pairs = parts["weight_packed"].shape
        codes = unpack_fp4_from_uint8(parts["weight_packed"], rows, 2 * pairs, dtype=torch.float32)
        return dequantize(
            codes, parts["weight_scale"].float(), args=scheme.weights, global_scale=parts["weight_global_scale"]
        )
    if parts["weight_scale"].is_floating_point():
        parts["weight_scale"] = parts["weight_scale"].float()
    return BaseCompressor.get_value_from_registry(scheme.format.value).decompress(parts, scheme)["weight"].float()


@torch.no_grad()
def compressed_tensors(source, folder, **groups):
    model = AutoModelForCausalLM.from_pretrained(source)
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    modules = {name: module for name, module in model.named_modules() if hasattr(module, "weight_scale")}
    for module in modules.values():
        calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    write_variant(source, folder, model.state_dict())
    compressor.update_config(folder)
    return {f"{name}.weight": decode_compressed(module) for name, module in modules.items()}


def decode_mlx(tensors, module, settings):
    scales, biases = tensors[f"{module}.scales"], tensors.get(f"{module}.biases")
    if biases is not None:
        scales, biases = scales.astype(mx.float32), biases.astype(mx.float32)
    codes, largest = tensors[f"{module}.weight"], tensors.get(f"{module}.global_scale")
    options = {key: settings[key] for key in ["group_size", "bits", "mode"] if key in settings} | {"dtype": mx.float32}
    if largest is None:
        return torch.tensor(np.array(mx.dequantize(codes, scales, biases, **options)))
    experts = [mx.dequantize(codes[e], scales[e], global_scale=largest[e], **options) for e in range(len(largest))]
    return torch.tensor(np.array(mx.stack(experts)))


def mlx(source, folder, q_mode="affine", q_bits=None, q_group_size=None, **options):
    """The steps of mlx_lm.convert, which itself has no option for global scales."""
    config = json.loads((source / "config.json").read_text())
    text = config.get("text_config", config)  # mlx-lm needs keys that transformers 5 no longer writes.
    text |= {"rope_theta": text["rope_parameters"]["rope_theta"], "full_attention_interval": 2}
    text |= {"num_experts": text["num_local_experts"]} if "num_local_experts" in text else {}
    model, config = load_model(source, model_config=json.loads(json.dumps(config)))
    model, config = quantize_model(model, config, q_group_size, q_bits, mode=q_mode, **options)
    save_model(folder, model)
    save_config(config, folder / "config.json")
    tensors = mx.load(str(folder / "model.safetensors"))
    settings = json.loads((folder / "config.json").read_text())["quantization"]
    modules = [name.removesuffix(".scales") for name in tensors if name.endswith(".scales")]
    return {f"{module}.weight": decode_mlx(tensors, module, settings.get(module, settings)) for module in modules}


def load_in_mlx(folder):
    model, _ = load_model(folder)
    for path, module in model.named_modules():
        if "global_scale" in module:  # MLX decodes these on a CPU, but multiplies by them only on a GPU.
            plain = SwitchLinear(module.input_dims, module.output_dims, module.num_experts, bias=False)
            tensors = {f"{path}.{part}": tensor for part, tensor in module.items()}
            plain.weight = mx.array(decode_mlx(tensors, path, {"mode": "nvfp4"}).numpy())
            model.update_modules(tree_unflatten([(path, plain)]))
    return model


def mlx_logits(folder, tokens):
    return np.array(load_in_mlx(folder)(mx.array([tokens]))[0].astype(mx.float32))


def write_as_mlx_lm_holds_it(source, folder):
    """In mlx-lm's own arrangement, decoded. It runs Muse Spark only on Metal, so this shows what it has loaded."""
    save_model(folder, dequantize_model(load_in_mlx(source)))
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization": None, "quantization_config": None}))
    return folder


def encode_fp8(weight, block):
    """Scales for blocks of [rows, columns], the last of which may be ragged."""
    scales = torch.nn.functional.max_pool2d(weight.abs().reshape(-1, *weight.shape[-2:]), block, ceil_mode=True) / 448
    scales = scales.reshape(*weight.shape[:-2], *scales.shape[-2:]).bfloat16().float()
    spread = scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    spread = spread[..., : weight.shape[-2], : weight.shape[-1]]
    codes = (weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread


def encode_nvfp4(weight):
    """ModelOpt's recipe, which has no CPU package: codes, group scales, the global scale and the decoded values."""
    global_scale = weight.abs().max() / (6 * 448)
    scales = (weight.unflatten(-1, (-1, 16)).abs().amax(-1) / 6 / global_scale).to(torch.float8_e4m3fn)
    spread = scales.float().repeat_interleave(16, -1)
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values = levels[((weight / (spread * global_scale)).abs()[..., None] - levels).abs().argmin(-1)] * weight.sign()
    return pack_fp4_to_uint8(values), scales, global_scale, values * spread * global_scale


def fp8(source, folder, block=None, scale_dtype=torch.bfloat16):
    """As Mistral's and Qwen's releases, and as transformers holds fused experts."""
    tensors, decoded = read_tensors(source), {}
    for name, weight in list(tensors.items()):
        if is_projection(name) or (name.endswith("_proj") and "mtp." not in name):
            tensors[name], scales, decoded[name] = encode_fp8(weight.float(), block or weight.shape[-2:])
            tensors[f"{name}_scale_inv"] = (scales if block or weight.ndim == 3 else scales[0, 0]).to(scale_dtype)
            if not block and weight.ndim == 2:
                tensors[name.removesuffix("weight") + "activation_scale"] = torch.tensor(1.0)
    write_variant(source, folder, tensors, quantization_config={"quant_method": "fp8", "weight_block_size": block})
    return decoded


def modelopt_mixed(source, folder):
    """FP8 attention and NVFP4 MLPs, described only by hf_quant_config.json."""
    tensors, decoded, layers = read_tensors(source), {}, {}
    for name in [name for name in tensors if is_projection(name)]:
        weight, module = tensors[name].float(), name.removesuffix(".weight")
        if ".mlp." in name:
            tensors[name], tensors[f"{name}_scale"], tensors[f"{name}_scale_2"], decoded[name] = encode_nvfp4(weight)
        else:
            tensors[name], scales, decoded[name] = encode_fp8(weight, weight.shape)
            tensors[f"{name}_scale"] = scales[0, 0]
        tensors[f"{module}.input_scale"] = torch.tensor(1.0)
        if module.endswith("k_proj"):
            tensors[f"{module}.k_scale"] = torch.tensor(1.0)
        layers[module] = {"quant_algo": "W4A16_NVFP4" if ".mlp." in name else "FP8"}
    write_variant(source, folder, tensors)
    settings = {"quant_algo": "MIXED_PRECISION", "kv_cache_quant_algo": "FP8", "quantized_layers": layers}
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": settings}))
    return decoded


def modelopt_fused(source, folder):
    """As Muse Spark's release: the experts of the inner layer, with a global scale for each gate, up and down."""
    tensors, decoded = read_tensors(source), {}
    for name in [name for name in tensors if "language_model.layers.1.mlp.experts." in name and name.endswith("_proj")]:
        experts, rows, columns = shape = tensors[name].shape
        parts = 2 if name.endswith("gate_up_proj") else 1
        matrices = tensors[name].float().reshape(experts * parts, -1, columns)
        codes, scales, global_scales, values = map(torch.stack, zip(*map(encode_nvfp4, matrices), strict=True))
        tensors[name], decoded[name] = codes.reshape(experts, rows, -1), values.reshape(shape)
        tensors[f"{name}_weight_scale"] = scales.reshape(experts, rows, -1)
        tensors[f"{name}_weight_scale_2"] = global_scales.reshape(experts, parts).squeeze(1)
        tensors[f"{name}_input_scale"] = torch.ones(experts)
    settings = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}
    write_variant(source, folder, tensors, quantization_config=settings)
    return decoded
