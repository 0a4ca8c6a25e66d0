"""Measures the pause in a stream when one of four ranks is killed or frozen, on this machine and across namespaces.

The pause is the longest gap between two tokens. The namespaces need root, and are left out without it.
"""

import argparse
import contextlib
import importlib
import itertools
import signal
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "e2e"))
disturbances, namespaces, nodes = map(importlib.import_module, ["disturbances", "namespaces", "nodes"])

RANKS, DEADLINE_S, MARGIN_S = 4, 5, 3
FAULTS = {"kill": (signal.SIGKILL, MARGIN_S), "freeze": (signal.SIGSTOP, DEADLINE_S + MARGIN_S)}
TOKENS_BEFORE, TOKENS = 10, 30

Cluster = tuple[Any, Callable[[], Any]]  # A server, and a function that gives the process of its last rank.


@contextlib.contextmanager
def one_machine(flags: list[str]) -> Iterator[Cluster]:
    with disturbances.Server(*flags, "--nodes", RANKS) as server:
        yield server.ready(), lambda: server.ranks()[-1]


@contextlib.contextmanager
def four_namespaces(flags: list[str]) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder, namespaces.Network(RANKS, management=False) as network:
        key, hosts = nodes.write_key(Path(folder) / "key"), range(1, RANKS)
        peers = ",".join(network.between(0, host)[0].address(host) for host in hosts)
        with (
            nodes.nodes_on(network, hosts, Path(folder), key) as started,
            disturbances.Server(*flags, "--key-file", key, "--peers", peers, network=network) as server,
        ):
            yield server.ready(), lambda: started[-1].ranks()[0]


def pause_s(cluster: Cluster, number: int) -> float:
    server, victim = cluster
    before = server.metric("faults_total")
    request = {"prompt": "Once upon a time", "max_tokens": TOKENS, "temperature": 0, "logprobs": 1}
    stream = disturbances.Stream(server, request).wait_for_events(TOKENS_BEFORE)
    victim().send_signal(number)
    if stream.outcome()[0]["usage"][1] != TOKENS or server.metric("faults_total") != before + 1:
        raise SystemExit(f"expected a whole reply and one fault:\n{server.log()}")
    return float(max(later - earlier for earlier, later in itertools.pairwise(stream.times)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--layouts", default="tensor,pipeline")
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    places = [one_machine] + ([] if namespaces.why_unavailable() else [four_namespaces])
    print("| Ranks on | Layout | Fault | Median pause | Longest | Target |\n|---|---|---|---|---|---|")
    for place, layout in itertools.product(places, arguments.layouts.split(",")):
        with place(["--model", arguments.model, f"--{layout}", "--threads", "1"]) as cluster:
            for fault, (number, target_s) in FAULTS.items():
                pauses = [pause_s(cluster, number) for _ in range(arguments.trials)]
                print(
                    f"| {place.__name__.replace('_', ' ')} | {layout} | {fault} | {statistics.median(pauses):.2f} s "
                    f"| {max(pauses):.2f} s | under {target_s} s |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
