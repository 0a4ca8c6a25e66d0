"""Measures how fast and how frugally weights reach nodes in other network namespaces. It needs root.

The rate is that of the slowest node, from the head's first word about weights to the moment that the node has packed
them all. The bytes are everything that the busiest node's cable carried to it during the whole command.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

from harness import YOKE, shared_with_tests

namespaces, checkpoints = shared_with_tests("namespaces"), shared_with_tests("plain_checkpoint")

CASES = [(2, 1000), (4, 250), (2, None)]  # Nodes, and each cable's cap in Mbit/s.
RATE_TARGET, BYTES_TARGET = 0.8, 1.1
MB = 1e6


def start_nodes(network: Any, folder: Path, key_flags: list[str]) -> str:
    peers = []
    for host in range(1, network.size):
        peers.append(f"{network.between(0, host)[0].address(host)}:7720")
        flags = ["--listen", peers[-1], "--cache-dir", folder / f"cache{host}", *key_flags]
        node = network.start(host, "env", f"HF_HOME={folder}", YOKE, "node", *flags)
        if not node.stdout.readline():
            raise SystemExit(node.stderr.read())
    return ",".join(peers)


def load(network: Any, *flags: str | Path) -> tuple[int, str]:
    def received() -> list[int]:
        return [network.counters(host, network.between(0, host)[0].device(host))[1] for host in range(1, network.size)]

    before = received()
    done = network.run(0, YOKE, "score", "--tokens", "1,2", *flags)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return max(end - start for start, end in zip(before, received(), strict=True)), done.stderr


def measure(model: Path, nodes: int, rate_mbit: int | None) -> str:
    share = (model / "model.safetensors").stat().st_size / nodes
    with tempfile.TemporaryDirectory() as name, namespaces.Network(nodes, rate_mbit=rate_mbit, management=False) as net:
        key = Path(name) / "key"
        key.write_text("a key for hosts that nothing else can reach")
        key_flags = ["--key-file", str(key)]
        flags = ["--model", str(model), "--peers", start_nodes(net, Path(name), key_flags), *key_flags]
        flags += ["--tensor", "--shares", ",".join("1" * nodes)]
        first, log = load(net, *flags)
        second, _ = load(net, *flags)
    rate = 8 * share / MB / max(map(float, re.findall(r"of weights in ([\d.]+) s", log)))
    cap, of_cap = (f"{rate_mbit} Mbit/s", f"{rate / rate_mbit:.0%}") if rate_mbit else ("none", "")
    cells = [nodes, cap, f"{share / MB:.0f} MB", f"{rate:.0f} Mbit/s", of_cap, f"{first / share:.3f}"]
    return "| " + " | ".join(map(str, [*cells, f"{second / MB:.1f} MB"])) + " |"


def print_table() -> None:
    if reason := namespaces.why_unavailable():
        print(f"Skipped the shipping of weights: {reason}.")
        return
    print(
        f"| Nodes | Cap | Share | Rate | Of the cap (target {RATE_TARGET:.0%}) "
        f"| Received / share (target {BYTES_TARGET}) | Received at a second start |\n" + "|---" * 7 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        model = checkpoints.write_plain_checkpoint(Path(folder), hidden=2048, middle=8192)
        for nodes, rate_mbit in CASES:
            print(measure(model, nodes, rate_mbit), flush=True)


if __name__ == "__main__":
    print_table()
