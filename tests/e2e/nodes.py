"""`yoke node`s for tests, a checkpoint that needs no torch, and mocks of both ends of the control channel."""

import contextlib
import hashlib
import hmac
import json
import os
import re
import socket
import ssl
import struct
import subprocess
import threading

import numpy as np
import psutil
from paths import YOKE
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from cli import HANG_GUARD_S, wait_until

KEY = "the key of a cluster that only tests use"
CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 104,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "max_position_embeddings": 1 << 20,
    "rms_norm_eps": 0.01,
}
SHORT_REPLY = ["generate", "-p", "Hello, nodes", "-m", 12, "--precise"]
ENDLESS_REPLY = ["generate", "-p", "a", "-m", 1_000_000]


def write_checkpoint(folder, **values):
    """A Llama with seeded weights, a token for each byte and no stop token."""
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
        tensors[f"{name}.weight"] = noise if "embed" in name else noise / shape[-1] ** 0.5 + (len(shape) == 1)
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_chat_checkpoint(folder):
    """With a stop token, and a template that gives the last message as it is."""
    write_checkpoint(folder, eos_token_id=0)
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    return folder


def write_key(path, text=KEY):
    path.write_text(text + "\n")
    path.chmod(0o600)
    return path


class Node:
    """A `yoke node` whose home is `folder`. `prefix` runs it elsewhere, and `stdin` is its first input."""

    def __init__(self, folder, *flags, prefix=(), listen="127.0.0.1:0", stdin="", environment=None):
        folder.mkdir(parents=True, exist_ok=True)
        self._log = folder / "log"
        settings = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "HF_"))}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [str(word) for word in (*prefix, YOKE, "node", *(["--listen", listen] if listen else []), *flags)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=settings | {"HOME": str(folder)} | (environment or {}),
            )
        self.process.stdin.write(stdin)
        self.process.stdin.flush()

    def __enter__(self):
        line = self.process.stdout.readline()
        match = re.fullmatch(r"listening on (.*:(\d+))\n", line)
        assert match, self.log()
        self.address, self.port = match[1], int(match[2])
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log(), f"the node logs {text!r}")

    def ranks(self):
        return psutil.Process(self.process.pid).children()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=HANG_GUARD_S)


@contextlib.contextmanager
def nodes_on(network, hosts, folder, key_file, *flags):
    """A node with the default address on each of a Network's `hosts`."""
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                Node(folder / f"host{host}", "--key-file", key_file, *flags, prefix=network.prefix(host), listen=None)
            )
            for host in hosts
        ]


def text(value):
    """A string, as in base/wire.h. A whole message is framed in the same way."""
    return struct.pack("<Q", len(value)) + value


def take_text(message, offset):
    (size,) = struct.unpack_from("<Q", message, offset)
    return message[offset + 8 : offset + 8 + size], offset + 8 + size


def tls_context(*, server, key=KEY):
    secret = hmac.digest(key.encode(), b"yoke control channel\0", hashlib.sha256)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    if server:
        context.num_tickets = 0
        context.set_psk_server_callback(lambda _: secret)
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_psk_client_callback(lambda _: ("yoke", secret))
    return context


def receive(connection):
    """The next message, or None at the end."""

    def read(size):
        data = b""
        while len(data) < size and (more := connection.recv(size - len(data))):
            data += more
        return data

    header = read(8)
    return read(struct.unpack("<Q", header)[0]) if len(header) == 8 else None


@contextlib.contextmanager
def mock_server(serve):
    """Gives an address on the loopback, each connection to which is given to `serve`, one after another."""

    def accept():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection, contextlib.suppress(OSError):
                    serve(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=accept)
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
