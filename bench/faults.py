"""Measures the pause in a stream when one of four ranks is killed or frozen, or a whole node in a namespace is.

The pause is the longest gap between two tokens. The namespaces need root, and are left out without it.
The exit status is 1 if a pause is too long.
"""

import argparse
import contextlib
import itertools
import signal
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import shared_with_tests

disturbances, namespaces, nodes = map(shared_with_tests, ["disturbances", "namespaces", "nodes"])

RANKS, DEADLINE_S, MARGIN_S = 4, 5, 3
FAULTS = {"kill": (signal.SIGKILL, MARGIN_S), "freeze": (signal.SIGSTOP, DEADLINE_S + MARGIN_S)}
TOKENS_BEFORE, TOKENS = 10, 30

# Sends a signal to what is to fail, and gives a function that undoes what the cluster cannot.
Strike = Callable[[int], Callable[[], None]]
Cluster = tuple[Any, dict[str, Strike]]  # A server, and how to strike each kind of victim.


def strike_rank(rank: Any, number: int) -> Callable[[], None]:
    rank.send_signal(number)
    return lambda: None


@contextlib.contextmanager
def one_machine(flags: list[str]) -> Iterator[Cluster]:
    with disturbances.Server(*flags, "--nodes", RANKS) as server:
        yield server.ready(), {"rank": lambda number: strike_rank(server.ranks()[-1], number)}


@contextlib.contextmanager
def four_namespaces(flags: list[str]) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder, namespaces.Network(RANKS, management=False) as network:
        key, hosts = nodes.write_key(Path(folder) / "key"), range(1, RANKS)
        peers = ",".join(network.between(0, host)[0].address(host) for host in hosts)

        def strike_node(number: int) -> Callable[[], None]:
            def start_again() -> None:
                started[-1].process.kill()
                started[-1].process.wait()
                started[-1:] = stack.enter_context(nodes.nodes_on(network, hosts[-1:], Path(folder), key))

            for process in [*started[-1].ranks(), started[-1].process]:
                process.send_signal(number)
            return start_again

        with contextlib.ExitStack() as stack:
            started = stack.enter_context(nodes.nodes_on(network, hosts, Path(folder), key))
            server = disturbances.Server(*flags, "--key-file", key, "--peers", peers, network=network)
            strikes: dict[str, Strike] = {"rank": lambda number: strike_rank(started[-1].ranks()[0], number)}
            yield stack.enter_context(server).ready(), strikes | {"node": strike_node}


def pause_s(server: Any, strike: Strike, number: int) -> float:
    before = server.metric("faults_total")
    request = {"prompt": "Once upon a time", "max_tokens": TOKENS, "temperature": 0, "logprobs": 1}
    stream = disturbances.Stream(server, request).wait_for_events(TOKENS_BEFORE)
    cure = strike(number)
    if stream.outcome()[0]["usage"][1] != TOKENS or server.metric("faults_total") != before + 1:
        raise SystemExit(f"expected a whole reply and one fault:\n{server.log()}")
    cure()
    server.wait_until_whole()
    return float(max(later - earlier for earlier, later in itertools.pairwise(stream.times)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--layouts", default="tensor,pipeline")
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    places = [one_machine] + ([] if namespaces.why_unavailable() else [four_namespaces])
    print("| Ranks on | Layout | Fault | Median pause | Longest | Target |\n|---|---|---|---|---|---|")
    is_met = True
    for place, layout in itertools.product(places, arguments.layouts.split(",")):
        with place(["--model", arguments.model, f"--{layout}", "--threads", "1"]) as (server, strikes):
            for victim, (fault, (number, target_s)) in itertools.product(strikes, FAULTS.items()):
                pauses = [pause_s(server, strikes[victim], number) for _ in range(arguments.trials)]
                is_met &= max(pauses) < target_s
                print(
                    f"| {place.__name__.replace('_', ' ')} | {layout} | {fault} a {victim} "
                    f"| {statistics.median(pauses):.2f} s | {max(pauses):.2f} s | under {target_s} s |",
                    flush=True,
                )
    if not is_met:
        raise SystemExit("a target was missed")


if __name__ == "__main__":
    main()
