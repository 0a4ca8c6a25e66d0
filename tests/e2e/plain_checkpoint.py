"""A llama checkpoint of any size with random weights, written without importing torch."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCABULARY = 256


def write_plain_checkpoint(folder, *, hidden=64, middle=128, layers=4, context=1 << 14):
    """Its tokens are bytes, and it has no stop token."""
    config = {"model_type": "llama", "vocab_size": VOCABULARY, "hidden_size": hidden, "intermediate_size": middle}
    config |= {"num_hidden_layers": layers, "num_attention_heads": 4, "max_position_embeddings": context}
    shapes = {"model.embed_tokens": (VOCABULARY, hidden), "lm_head": (VOCABULARY, hidden), "model.norm": (hidden,)}
    for index in range(layers):
        layer = {f"self_attn.{name}_proj": (hidden, hidden) for name in "qkvo"}
        layer |= {"mlp.gate_proj": (middle, hidden), "mlp.up_proj": (middle, hidden), "mlp.down_proj": (hidden, middle)}
        layer |= {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}

    random = np.random.default_rng(0)

    def draw(shape):
        noise = (random.random(shape, np.float32) - 0.5) * (4 / shape[-1] ** 0.5)
        return (noise + (len(shape) == 1)).astype(np.float16)

    folder.mkdir(parents=True, exist_ok=True)
    save_file({f"{name}.weight": draw(shape) for name, shape in shapes.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": None}))

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
    return folder
