"""Llama checkpoints of any size with seeded weights and a token for each byte, written without importing torch."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCABULARY = 256
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 104,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "max_position_embeddings": 1 << 20,
    "rms_norm_eps": 0.01,
}


def byte_tokenizer(special_tokens=()):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special_tokens))
    return tokenizer


def write_checkpoint(folder, dtype=np.float32, **values):
    """It has no stop token and no template."""
    config = CONFIG | values
    width, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    layer = {f"self_attn.{name}_proj": (width, width) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width), "mlp.down_proj": (width, inner)}
    layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    shapes = {"model.embed_tokens": (vocabulary, width), "lm_head": (vocabulary, width), "model.norm": (width,)}
    shapes |= {f"model.layers.{i}.{name}": layer[name] for i in range(config["num_hidden_layers"]) for name in layer}
    dice = np.random.default_rng(0)
    tensors = {}
    for name, shape in shapes.items():
        noise = dice.standard_normal(shape, np.float32)
        weight = noise if "embed" in name else noise / shape[-1] ** 0.5 + (len(shape) == 1)
        tensors[f"{name}.weight"] = weight.astype(dtype)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def write_chat_checkpoint(folder):
    """With a stop token, and a template that gives the last message as it is."""
    write_checkpoint(folder, eos_token_id=0)
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    return folder


def write_plain_checkpoint(folder, *, hidden=64, middle=128, layers=4, context=1 << 14):
    """In FP16, with a template that joins the messages."""
    sizes = {"hidden_size": hidden, "intermediate_size": middle, "num_hidden_layers": layers}
    write_checkpoint(folder, np.float16, **sizes, max_position_embeddings=context, eos_token_id=None)
    (folder / "chat_template.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
    return folder
