"""`yoke node`s for tests."""

import contextlib
import os
import re
import socket
import subprocess

import psutil
from paths import YOKE

from cli import HANG_GUARD_S, wait_until

KEY = "the key of a cluster that only tests use"
SHORT_REPLY = ["generate", "-p", "Hello, nodes", "-m", 12, "--precise"]
ENDLESS_REPLY = ["generate", "-p", "a", "-m", 1_000_000]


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
