"""Two hosts on one machine, each with a core of its own. It needs root."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import YOKE, Json, shared_with_tests

namespaces = shared_with_tests("namespaces")


class Pair:
    """A head on one core, and a `yoke node` on another at the far end of a cable."""

    def __init__(self, network: Any, folder: Path, rivals: int, node_settings: list[str]) -> None:
        self.network = network
        key = folder / "key"
        key.write_text("a key for hosts that nothing else can reach")
        key.chmod(0o600)
        head_core, node_core = sorted(os.sched_getaffinity(0))[:2]
        self.head = ["taskset", "-c", head_core, "env", f"XDG_CACHE_HOME={folder}", YOKE]
        address = f"{network.between(0, 1)[0].address(1)}:7720"
        self.peers = ["--peers", address, "--key-file", key]
        on_node = ["taskset", "-c", node_core, "env", f"XDG_CACHE_HOME={folder}", *node_settings]
        node = network.start(1, *on_node, YOKE, "node", "--listen", address, "--key-file", key)
        if not node.stdout.readline():
            raise SystemExit(node.stderr.read())
        for _ in range(rivals):
            network.start(1, *on_node, "timeout", "120", "sh", "-c", "while :; do :; done")

    def run(self, *arguments: object) -> Json:
        done = self.network.run(0, *self.head, *arguments, "--json")
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        result: Json = json.loads(done.stdout)
        return result

    def benchmark(self, *arguments: object) -> Json:
        result = self.run("benchmark", "-n", 1, *arguments)
        return {"ttft_s": result["ttft_s"], "generation_tps": result["generation_tps"], "nodes": len(result["nodes"])}


@contextlib.contextmanager
def pair(rate_mbit: int | None, rivals: int = 0, node_settings: list[str] | None = None) -> Iterator[Pair]:
    with tempfile.TemporaryDirectory() as folder, namespaces.Network(2, rate_mbit=rate_mbit, management=False) as net:
        yield Pair(net, Path(folder), rivals, node_settings or [])
