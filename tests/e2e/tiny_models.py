"""Tiny checkpoints with random weights, written by transformers.

A new entry in RECIPES is compared with transformers in every layout by test_families.py.
"""

import json
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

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


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def set_config(folder, **values):
    edit_json(folder / "config.json", lambda config: config.update(values))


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
}


@torch.no_grad()
def randomise(model):
    """transformers starts norms at 1, biases at 0 and matrices so small that a wrong layer would hardly show."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim > 1:
            parameter.copy_(noise * 1.5 / parameter.shape[-1] ** 0.5)
        else:
            parameter.copy_(noise * 0.3 + (0 if name.endswith("bias") else 1))


def make_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=CHAT_TEMPLATE)


def write_checkpoint(recipe, folder):
    config = AutoConfig.for_model(recipe.model_type, **json.loads(json.dumps(COMMON_CONFIG | recipe.config)))
    model = AutoModelForCausalLM.from_config(config)
    randomise(model)
    model.to(recipe.dtype).save_pretrained(folder, max_shard_size="80KB" if recipe.sharded else "1GB")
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
