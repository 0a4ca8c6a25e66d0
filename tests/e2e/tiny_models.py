"""Tiny checkpoints with random weights, written by transformers.

A new entry in RECIPES is compared with transformers in every layout by test_families.py.
"""

import json
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from plain_checkpoint import byte_tokenizer
from safetensors.torch import load, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedTokenizerFast

SPECIAL_TOKENS = ["<|user|>", "<|assistant|>", "<|system|>", "<|end|>"]  # They follow one token for each byte.
END = 256 + SPECIAL_TOKENS.index("<|end|>")
VOCABULARY = 263  # A prime, and larger than the tokenizer's, as in many real models.
CONTEXT = 512
CHAT_TEMPLATE = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}<|end|>{% endfor %}<|assistant|>"

# No size is a multiple of a vector's or a tile's.
COMMON_CONFIG = {
    "vocab_size": VOCABULARY,
    "hidden_size": 60,
    "intermediate_size": 101,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "rms_norm_eps": 0.01,
    "bos_token_id": None,
    "eos_token_id": END,
}


@dataclass
class Recipe:
    model_type: str
    config: dict = field(default_factory=dict)  # Over COMMON_CONFIG.
    dtype: torch.dtype = torch.bfloat16
    sharded: bool = False
    rewrite: Callable[[Path], None] | None = None  # Turns the saved folder into a form that transformers only reads.
    wrapper: dict | None = None  # The config of a multimodal class, to which the above is the text_config.
    hub_layout: bool = True  # Whether tensors are named and cut as on the hub, or as transformers holds them in memory.


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def set_config(folder, **values):
    edit_json(folder / "config.json", lambda config: config.update(values))


def set_text_config(folder, **values):
    edit_json(folder / "config.json", lambda config: config.get("text_config", config).update(values))


def read_tensors(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load(path.read_bytes()).items()}


def edit_tensors(folder, change):
    """Of a checkpoint that is not sharded."""
    tensors = read_tensors(folder)
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def with_prediction_head(folder):
    """Qwen's published checkpoints have one, which transformers drops. It shares its names' ends with the model."""

    def change(tensors):
        for name, tensor in list(tensors.items()):
            if "language_model.layers.3." in name:
                tensors["mtp.layers.0." + name.split("layers.3.")[1]] = torch.full_like(tensor, torch.nan)
        tensors["mtp.fc.weight"] = torch.full((60, 120), torch.nan)

    edit_tensors(folder, change)
    set_text_config(folder, mtp_num_hidden_layers=1)


def with_f32_routers(folder):
    edit_tensors(folder, lambda tensors: tensors.update({n: t.float() for n, t in tensors.items() if ".gate." in n}))


def as_transformers_4(folder, type_key="rope_type"):
    def change(config):
        rope = config.pop("rope_parameters")
        config["rope_theta"], kind = rope.pop("rope_theta"), rope.pop("rope_type")
        config["rope_scaling"] = None if kind == "default" else rope | {type_key: kind}
        config["torch_dtype"] = config.pop("dtype")
        config.pop("layer_types", None)

    edit_json(folder / "config.json", change)


def with_oldest_keys(folder):
    as_transformers_4(folder, type_key="type")


def rope(kind, **parameters):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **parameters}}


LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=128)
YARN = rope("yarn", factor=4.0, original_max_position_embeddings=128)
TUNED_YARN = rope(
    "yarn", factor=4.0, original_max_position_embeddings=128, beta_fast=8, beta_slow=2, mscale=1.0, mscale_all_dim=0.5
)
LATER_WINDOWS = {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 1}
TIED = {"tie_word_embeddings": True}

# Five ranks outnumber the two key heads, and split their groups of three value heads.
HYBRID = rope("default", partial_rotary_factor=0.25, mrope_section=[1, 1, 1], mrope_interleaved=True) | {
    "num_hidden_layers": 4,
    "head_dim": 24,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 18,
    "linear_value_head_dim": 22,
}
EXPERTS = {"num_experts": 11, "num_experts_per_tok": 3, "moe_intermediate_size": 37}
FEW_EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 4}  # Fewer than five ranks.
SHARED_EXPERT = {"shared_expert_intermediate_size": 43}
MUSE = rope("default") | {
    "num_hidden_layers": 4,
    "head_dim": 14,
    "sliding_window": 29,
    "num_local_experts": 11,
    "num_experts_per_tok": 3,
    "moe_hidden_size": 26,
    "moe_intermediate_size": 37,
    "qk_scale_factor": 1.7,
    "output_multiplier": 0.6,
    "final_logit_softcapping": 1.5,
    "post_norm_eps": 0.05,
    "routed_scaling_factor": 1.3,
}
# As in Mistral Medium 3.5, whose amplitude is not 1, and in Ministral 3, whose queries grow every 48 positions here.
MEDIUM_YARN = {"beta_fast": 4.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 0.0, "llama_4_scaling_beta": 0}
SMALL_YARN = {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3}
MEDIUM = rope("yarn", factor=8.0, original_max_position_embeddings=64, **MEDIUM_YARN) | {"head_dim": 22}
MINISTRAL = rope("yarn", factor=16.0, original_max_position_embeddings=48, **SMALL_YARN) | {
    "head_dim": 22,
    "max_position_embeddings": 768,
}

TOWER = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 2}
PIXTRAL = {"vision_config": TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 8}}
QWEN_VISION = {
    "vision_config": TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 60, "num_position_embeddings": 4}
}
MUSE_TOWERS = {
    "model_type": "muse_spark",
    "vision_config": TOWER
    | {"num_hidden_layers": 1, "num_attention_heads": 2, "pos_emb_height": 2, "pos_emb_width": 2},
    "audio_config": {
        "num_hidden_layers": 1,
        "patch_sizes": [2],
        "hidden_sizes": [8],
        "depths": [1],
        "out_hidden_size": 60,
    },
    "out_hidden_size": 64,
    "projector_hidden_size": 16,
}
UNTIED = {"tie_word_embeddings": False}

RECIPES = {
    "llama": Recipe("llama"),
    "llama-biases": Recipe("llama", {"attention_bias": True, "mlp_bias": True}, torch.float32, sharded=True),
    "llama3": Recipe("llama", LLAMA3 | TIED | {"head_dim": 22}, torch.float16),
    "llama3-old-keys": Recipe("llama", LLAMA3 | {"num_key_value_heads": 6}, rewrite=as_transformers_4),
    "llama-linear": Recipe("llama", rope("linear", factor=3.0) | {"num_key_value_heads": 1}, rewrite=with_oldest_keys),
    "llama-yarn": Recipe("llama", TUNED_YARN | {"num_attention_heads": 2, "attention_bias": True}),
    "mistral": Recipe("mistral", {"sliding_window": None, "head_dim": 34}, torch.float16, sharded=True),
    "mistral-window": Recipe("mistral", {"sliding_window": 45, "num_key_value_heads": 3}),
    "qwen2": Recipe("qwen2", TIED | {"sliding_window": 21, "max_window_layers": 1}, sharded=True),
    "qwen2-windows": Recipe("qwen2", LATER_WINDOWS, torch.float32),
    "qwen2-old-keys": Recipe("qwen2", LATER_WINDOWS | YARN, rewrite=with_oldest_keys),
    "qwen3": Recipe("qwen3", TIED | {"hidden_size": 96, "intermediate_size": 112, "head_dim": 24}),
    "qwen3-biases": Recipe(
        "qwen3",
        YARN
        | {"hidden_size": 67, "num_attention_heads": 7, "num_key_value_heads": 1, "attention_bias": True}
        | {"use_sliding_window": True, "sliding_window": 70}
        | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
        torch.float16,
    ),
    "qwen3-moe": Recipe("qwen3_moe", EXPERTS | {"norm_topk_prob": True, "head_dim": 14}, sharded=True),
    "qwen3-moe-mixed": Recipe(
        "qwen3_moe",
        FEW_EXPERTS
        | LATER_WINDOWS
        | TIED
        | {"num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [3], "attention_bias": True},
        torch.float32,
        hub_layout=False,
    ),
    "qwen3.5": Recipe(
        "qwen3_5_text", HYBRID, wrapper=QWEN_VISION | {"model_type": "qwen3_5"}, rewrite=with_prediction_head
    ),
    "qwen3.5-text": Recipe(
        "qwen3_5_text",
        HYBRID
        | TIED
        | rope("yarn", factor=4.0, original_max_position_embeddings=128, partial_rotary_factor=0.5)
        | {"linear_num_key_heads": 3, "linear_num_value_heads": 3, "linear_conv_kernel_dim": 3, "attention_bias": True}
        | {"layer_types": ["full_attention", "linear_attention", "full_attention", "linear_attention"]},
        torch.float32,
        sharded=True,
        hub_layout=False,
    ),
    "qwen3.5-moe": Recipe(
        "qwen3_5_moe_text",
        HYBRID | EXPERTS | SHARED_EXPERT,
        wrapper=QWEN_VISION | {"model_type": "qwen3_5_moe"},
        rewrite=with_prediction_head,
        hub_layout=False,
    ),
    "qwen3.5-moe-text": Recipe("qwen3_5_moe_text", HYBRID | FEW_EXPERTS | SHARED_EXPERT | TIED, torch.float16),
    "ministral3": Recipe("ministral3", MINISTRAL | {"sliding_window": 45}),
    "mistral3-medium": Recipe(
        "ministral3", MEDIUM, wrapper=PIXTRAL | UNTIED | {"model_type": "mistral3"}, sharded=True, hub_layout=False
    ),
    "mistral3-tied": Recipe("ministral3", MINISTRAL | TIED, wrapper=PIXTRAL | {"model_type": "mistral3"}),
    "mistral3-small": Recipe(
        "mistral", {"sliding_window": None, "head_dim": 14}, wrapper=PIXTRAL | UNTIED | {"model_type": "mistral3"}
    ),
    "muse": Recipe("muse_spark_text", MUSE, wrapper=MUSE_TOWERS, rewrite=with_f32_routers),
    # Here a layer's window, its rotation and its experts are independent of each other.
    "muse-mixed": Recipe(
        "muse_spark_text",
        MUSE
        | {"num_local_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 4, "num_key_value_heads": 3}
        | {"attention_bias": True, "residual_gate_temperature": 0.4, "sliding_window": 70}
        | {"layer_types": ["full_attention", "sliding_attention", "sliding_attention", "full_attention"]}
        | {"layer_rope_theta": [500.0, 0, 500.0, 0], "mlp_layer_types": ["dense", "sparse", "dense", "sparse"]},
        torch.float32,
        sharded=True,
        wrapper=MUSE_TOWERS,
    ),
}
EXPERT_RECIPES = [name for name, recipe in RECIPES.items() if "num_experts_per_tok" in recipe.config]

# The centre and the spread of vectors, by the ends of their names. Some residual gates reach their floor, and some
# heads of a delta net remember hundreds of tokens.
VECTORS = {
    "residual_gate.gate": (0, 1),
    "A_log": (-2, 1.5),
    "dt_bias": (-1, 1),
    "correction_bias": (0, 0.1),
    "bias": (0, 0.3),
}


def is_beside_the_text_model(name):
    return any(part in name for part in ["vision_", "visual.", "audio_", "multi_modal_projector.", "mtp."])


@torch.no_grad()
def randomise(model):
    """transformers starts norms at 1, biases at 0 and matrices so small that a wrong layer would hardly show."""
    generator = torch.Generator().manual_seed(0)
    stored_buffers = [(name, buffer) for name, buffer in model.named_buffers() if name in model.state_dict()]
    for name, tensor in [*model.named_parameters(), *stored_buffers]:
        noise = torch.randn(tensor.shape, generator=generator)
        if is_beside_the_text_model(name):
            tensor.fill_(torch.nan)
        elif tensor.ndim > 1:
            tensor.copy_(noise * 1.5 / tensor.shape[-1] ** 0.5)
        elif "norm" in name and not tensor.any():  # The gain is 1 + w, which these values keep exact in BF16.
            tensor.copy_((noise * 0.3 * 128).round().clamp(-127, 127) / 128)
        else:
            centre, spread = next((VECTORS[end] for end in VECTORS if name.endswith(end)), (1, 0.3))
            tensor.copy_(noise * spread + centre)


def make_tokenizer():
    tokenizer = byte_tokenizer(SPECIAL_TOKENS)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=CHAT_TEMPLATE)


def write_checkpoint(recipe, folder):
    values = COMMON_CONFIG | recipe.config | {"model_type": recipe.model_type}
    config = AutoConfig.for_model(
        **json.loads(json.dumps(recipe.wrapper | {"text_config": values} if recipe.wrapper else values))
    )
    model = (AutoModelForImageTextToText if recipe.wrapper else AutoModelForCausalLM).from_config(config)
    randomise(model)
    shard_size = "80KB" if recipe.sharded else "1GB"
    model.to(recipe.dtype).save_pretrained(folder, max_shard_size=shard_size, save_original_format=recipe.hub_layout)
    assert (folder / "model.safetensors.index.json").exists() == recipe.sharded
    make_tokenizer().save_pretrained(folder)
    if recipe.rewrite:
        recipe.rewrite(folder)


def write_bare_config(path, **values):
    """For --random-weights. Its text is bytes, and it has no stop token, so a reply can be as long as a test needs."""
    endless = {"model_type": "llama", "vocab_size": 256, "max_position_embeddings": 1 << 20, "eos_token_id": None}
    path.write_text(json.dumps(COMMON_CONFIG | endless | values))
    return path


def tokens_besides_letters(reference):
    """Forbidding these keeps a random model's replies valid text of full length, which encodes to the same tokens."""
    return sorted(set(range(VOCABULARY)) - set(reference.encode(string.ascii_letters)))


def forbid(tokens):
    return ["--logit-bias", ",".join(f"{token}=-inf" for token in tokens)]
