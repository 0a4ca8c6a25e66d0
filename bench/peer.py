"""llama.cpp on random weights of a Qwen 3 config, paced as harness.Paced expects. It needs `scripts/setup.sh peer`.

Every matrix has the one format, as in yoke, which is also llama.cpp's fastest arrangement. It samples nothing.
"""

import argparse
import ctypes
import importlib
import json
import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / ".deps" / "peer"))
np, gguf, llama = map(importlib.import_module, ["numpy", "gguf", "llama_cpp"])

POOL_VALUES = 1 << 20
SPIN_S = 0.3  # Idle OpenMP threads spin for 0.2 s, which would slow whatever has the next turn.
GPU_CHUNKS = (512, 2048, 8192)  # Tokens of a prompt at once. The fastest is kept.


def library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(next((Path(str(llama.__file__)).parent / "lib").glob(f"lib{name}.*"))))


def tensor_shapes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    width, head = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    layer: dict[str, tuple[int, ...]] = {"attn_norm": (width,), "ffn_norm": (width,)}
    layer |= {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    layer |= {"attn_q_norm": (head,), "attn_k_norm": (head,), "attn_output": (width, queries)}
    if experts := config.get("num_experts"):
        middle = config["moe_intermediate_size"]
        layer |= {"ffn_gate_exps": (experts, middle, width), "ffn_up_exps": (experts, middle, width)}
        layer |= {"ffn_down_exps": (experts, width, middle), "ffn_gate_inp": (experts, width)}
    else:
        middle = config["intermediate_size"]
        layer |= {"ffn_gate": (middle, width), "ffn_up": (middle, width), "ffn_down": (width, middle)}
    shapes = {f"blk.{i}.{name}": shape for i in range(config["num_hidden_layers"]) for name, shape in layer.items()}
    return {"token_embd": (config["vocab_size"], width), "output_norm": (width,)} | shapes


def random_blocks(kind: Any, dice: Any) -> Any:
    """[blocks][bytes], quantised by ggml itself. Matrices repeat these, which saves minutes."""
    ggml = library("ggml-base")
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    values = dice.standard_normal(POOL_VALUES, dtype=np.float32) * np.float32(0.02)
    blocks = np.empty((POOL_VALUES // block_values, block_bytes), np.uint8)
    addresses = [ctypes.c_void_p(array.ctypes.data) for array in (values, blocks)]
    ggml.ggml_quantize_chunk(int(kind), *addresses, *map(ctypes.c_int64, (0, POOL_VALUES // 1024, 1024)), None)
    return blocks


def write_model(path: Path, config: dict[str, Any], format_name: str) -> None:
    writer = gguf.GGUFWriter(path, config["model_type"].replace("_", ""))
    for add, key in [
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_key_length, "head_dim"),
        (writer.add_value_length, "head_dim"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_vocab_size, "vocab_size"),
        (writer.add_expert_count, "num_experts"),
        (writer.add_expert_used_count, "num_experts_per_tok"),
        (writer.add_expert_feed_forward_length, "moe_intermediate_size"),
    ]:
        if key in config:
            add(config[key])
    writer.add_tokenizer_model("none")
    kind, dice = gguf.GGMLQuantizationType[format_name], np.random.default_rng(0)
    blocks = random_blocks(kind, dice)
    for name, shape in tensor_shapes(config).items():
        if len(shape) == 1 or name.endswith("gate_inp"):
            values = np.ones(shape) if len(shape) == 1 else dice.standard_normal(shape) * 0.02
            writer.add_tensor(f"{name}.weight", values.astype(np.float32))
            continue
        size = math.prod(shape) * blocks.size // POOL_VALUES
        data = np.resize(np.roll(blocks, dice.integers(len(blocks)), axis=0).ravel(), size)
        writer.add_tensor(f"{name}.weight", data.reshape(*shape[:-1], -1), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def drop_blas() -> None:
    """Where it is compiled in, llama.cpp would use it for every large product."""
    ggml = library("ggml")
    ggml.ggml_backend_reg_by_name.restype = ctypes.c_void_p
    if blas := ggml.ggml_backend_reg_by_name(b"BLAS"):
        ggml.ggml_backend_unload(ctypes.c_void_p(blas))


def load_model(path: Path, on_gpu: bool) -> Any:
    llama.llama_backend_init()
    if on_gpu:
        library("ggml").ggml_backend_load_all()  # Among them the one that GGML_BACKEND_PATH names.
        if not llama.llama_supports_gpu_offload():
            raise SystemExit("llama.cpp finds no GPU; it needs a build with CMAKE_ARGS=-DGGML_CUDA=ON")
    settings = llama.llama_model_default_params()
    settings.n_gpu_layers = -1 if on_gpu else 0
    if not (model := llama.llama_model_load_from_file(bytes(path), settings)):
        raise SystemExit("llama.cpp could not load the model")
    return model


class Peer:
    def __init__(self, model: Any, tokens: int, chunk: int, arguments: argparse.Namespace) -> None:
        settings = llama.llama_context_default_params()
        settings.n_ctx, settings.n_batch, settings.n_ubatch = tokens, chunk, chunk
        settings.n_threads = settings.n_threads_batch = arguments.threads
        settings.flash_attn_type = int(arguments.flash_attention)
        settings.op_offload = arguments.gpu
        if arguments.q8_cache:
            settings.type_k = settings.type_v = llama.GGML_TYPE_Q8_0
        self.context = llama.llama_init_from_model(model, settings)
        if not self.context:
            raise SystemExit("llama.cpp could not make a context")
        self.chunk, self.dice = chunk, np.random.default_rng(1)

    def prompt_rate(self, tokens: int) -> float:
        return self.rate(0, tokens, self.chunk)

    def rate(self, start: int, tokens: int, chunk: int) -> float:
        """Tokens a second, from position `start` on."""
        llama.llama_memory_seq_rm(llama.llama_get_memory(self.context), 0, start, -1)
        ids = self.dice.integers(1000, size=tokens).tolist()
        chunks = [ids[first : first + chunk] for first in range(0, tokens, chunk)]
        arrays = [(llama.llama_token * len(each))(*each) for each in chunks]
        began = time.perf_counter()
        for array in arrays:
            if llama.llama_decode(self.context, llama.llama_batch_get_one(array, len(array))) != 0:
                raise SystemExit("llama.cpp failed in a step")
            llama.llama_synchronize(self.context)
        return tokens / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("format", help="a type of ggml, such as Q4_0")
    parser.add_argument("prompt", type=int)
    parser.add_argument("generated", type=int, help="1 times the prompt, and more the tokens after it")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--flash-attention", action="store_true")
    parser.add_argument("--q8-cache", action="store_true", help="8-bit keys and values")
    parser.add_argument("--small-chunks", action="store_true", help="128 tokens of a prompt at once, and not 512")
    parser.add_argument("--blas", action="store_true", help="if it was built with one")
    parser.add_argument("--gpu", action="store_true", help="and time the prompt in every trial")
    arguments = parser.parse_args()
    prompt, steps = arguments.prompt, arguments.generated - 1
    llama.llama_log_set(silence := llama.llama_log_callback(lambda *_: None), None)
    if not arguments.blas:
        drop_blas()
    with tempfile.NamedTemporaryFile() as file:
        write_model(Path(file.name), json.loads(arguments.config.read_text()), arguments.format)
        model = load_model(Path(file.name), arguments.gpu)
    features = llama.llama_print_system_info().decode()
    if "AVX2 = 1" not in features and "NEON = 1" not in features:
        raise SystemExit(f"llama.cpp was built without AVX2: {features}")
    chunks = GPU_CHUNKS if arguments.gpu else (128 if arguments.small_chunks else 512,)
    peers = [Peer(model, prompt + steps, chunk, arguments) for chunk in chunks]
    peer = max(peers, key=lambda each: max(each.prompt_rate(prompt) for _ in peers))
    peer.rate(prompt, steps, 1)
    time.sleep(SPIN_S)
    print(json.dumps({"features": features, "version": llama.__version__, "chunk": peer.chunk}), flush=True)
    for _ in sys.stdin:
        trial = {"prompt_tps": peer.prompt_rate(prompt)} if arguments.gpu or not steps else {}
        trial |= {"generation_tps": peer.rate(prompt, steps, 1)} if steps else {}
        time.sleep(SPIN_S)
        print(json.dumps(trial), flush=True)
    del silence


if __name__ == "__main__":
    main()
