"""Measures what a second one-thread node adds over TCP, mostly in another network namespace. It needs root."""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
from collections.abc import Callable, Sequence

from harness import ONE_NODE, SHAPE, TWO_NODES, Benchmark, print_heading, print_row, ratio_cell, take_turns
from pair import namespaces, pair

ONE_THREAD = ["--threads", "1"]
TENSOR, PIPELINE = ["--tensor", "--shares", "1,1"], ["--pipeline"]


def print_case(case: str, rates: list[float], against: list[float], alone: list[str], target: float | None) -> None:
    lone = f"{statistics.median(against):.1f} on {'one thread' if alone == ONE_THREAD else 'two threads'}"
    print_row(case, statistics.median(rates), lone, ratio_cell(rates, against, target))


def compare(
    case: str, job: Sequence[object], split: list[str], alone: list[str], target: float, passes: int, mbit: int | None
) -> Benchmark:
    rate = "prompt_tps" if job[job.index("-g") + 1] == 1 else "generation_tps"
    with contextlib.ExitStack() as stack:
        nodes = stack.enter_context(pair(mbit))
        flags = [*SHAPE, *job, *split, *nodes.peers, "--transport", "tcp"]
        two = stack.enter_context(Benchmark(passes, *flags, program=[*nodes.network.prefix(0), *nodes.head]))
        one = stack.enter_context(Benchmark(passes, *SHAPE, *job, *alone))
        take_turns(passes, [one, two])
    print_case(case, two.figures(rate), one.figures(rate), alone, target)
    return two


def tensor_prefill(passes: int) -> None:
    job = ["-p", 2048, "-g", 1]
    free = compare("Tensor prefill of 2,048", job, TENSOR, ONE_THREAD, 1.85, passes, None)
    prefill = free.result["nodes"][0]["prefill"]
    # While the link idles, its cap saves up a burst, which the next exchange gets for nothing.
    paid_bytes = prefill["bytes_sent"] - prefill["exchanges"] * namespaces.BURST_BYTES
    mbit = round(8 * paid_bytes / (prefill["computing_s"] / 2) / 1e6)
    case = f"The same at {mbit} Mbit/s, where exchanges take half the time of computing"
    compare(case, job, TENSOR, ONE_THREAD, 1.7, passes, mbit)


def beside_busy_programs(case: str, job: Sequence[object], passes: int) -> None:
    """Local nodes, as Linux passes a yield only to programs of the same session or control group."""
    with contextlib.ExitStack() as stack:
        one, two = (stack.enter_context(Benchmark(passes, *SHAPE, *job, *nodes)) for nodes in (ONE_NODE, TWO_NODES))
        for _ in os.sched_getaffinity(0):
            stack.callback(stack.enter_context(subprocess.Popen(["yes"], stdout=subprocess.DEVNULL)).kill)
        take_turns(passes, [one, two])
    print_case(case, two.figures("generation_tps"), one.figures("generation_tps"), ONE_NODE, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--passes", type=int, default=3, help="of prefill; decode gets five times as many, 8,192 a third"
    )
    parser.add_argument("--only", default="", metavar="REGEX")
    arguments = parser.parse_args()
    if reason := namespaces.why_unavailable():
        print(f"Two nodes were not measured: {reason}.")
        return
    few, many, decode = arguments.passes, 5 * arguments.passes, ["-p", 16, "-g", 33]
    cases: dict[str, Callable[[str], object]] = {
        "Tensor decode, BF16": lambda name: compare(name, decode, TENSOR, ONE_NODE, 0.95, many, None),
        "Tensor decode, NVFP4": lambda name: compare(
            name, [*decode, "--quantize", "nvfp4"], TENSOR, ONE_NODE, 0.9, many, None
        ),
        "The same on local nodes, with a busy program on each core": lambda name: beside_busy_programs(
            name, [*decode, "--quantize", "nvfp4"], many
        ),
        "Tensor prefill": lambda _: tensor_prefill(few),
        "Pipeline prefill of 8,192": lambda name: compare(
            name, ["-p", 8192, "-g", 1], PIPELINE, ONE_THREAD, 1.85, max(few // 3, 1), None
        ),
        "Pipeline, 32 streams": lambda name: compare(
            name, ["-p", 4, "-g", 33, "-b", 32], PIPELINE, ONE_NODE, 0.85, few, None
        ),
    }
    print_heading("Two one-thread nodes", "Tokens/s", "One node", "Ratio")
    for name, measure in cases.items():
        if re.search(arguments.only, name):
            measure(name)


if __name__ == "__main__":
    main()
