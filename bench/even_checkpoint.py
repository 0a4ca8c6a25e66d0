"""Checkpoints of any size that take no longer to write than the disk does."""

import json
import math
from pathlib import Path
from typing import Any

MISTRAL: dict[str, Any] = {"model_type": "mistral", "dtype": "bfloat16", "max_position_embeddings": 1 << 16}
MISTRAL |= {"num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 128, "sliding_window": None}
MISTRAL |= {"num_hidden_layers": 4, "vocab_size": 131072, "hidden_size": 2048, "intermediate_size": 4096}


def write_config(path: Path, config: dict[str, Any]) -> str:
    path.write_text(json.dumps(config))
    return str(path)


def write_checkpoint(folder: Path, config: dict[str, Any]) -> str:
    """A mistral in BF16, with all weights equal."""
    hidden, middle = config["hidden_size"], config["intermediate_size"]
    heads = config["num_attention_heads"] * config["head_dim"]
    shapes = {name: [config["vocab_size"], hidden] for name in ["model.embed_tokens", "lm_head"]}
    shapes["model.norm"] = [hidden]
    for index in range(config["num_hidden_layers"]):
        layer = {f"self_attn.{name}_proj": [heads, hidden] for name in "qkv"}
        layer |= {f"mlp.{name}_proj": [middle, hidden] for name in ["gate", "up"]}
        layer |= {"self_attn.o_proj": [hidden, heads], "mlp.down_proj": [hidden, middle]}
        layer |= {"input_layernorm": [hidden], "post_attention_layernorm": [hidden]}
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}

    header, end = {}, 0
    for name, shape in shapes.items():
        begin, end = end, end + 2 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [begin, end]}
    text, block = json.dumps(header).encode(), b"\x00\x3a" * (1 << 20)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for offset in range(0, end, len(block)):
            file.write(block[: end - offset])
    write_config(folder / "config.json", config)
    return str(folder)
