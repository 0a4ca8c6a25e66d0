"""Measures yoke against the limits of this machine, which are measured beside every pass because they drift."""

import argparse
import json
import statistics
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import links
import shipping

BUILD = Path(__file__).resolve().parents[1] / "build"
THREADS = 2
SHAPE = ["--model", "qwen3-0.6b", "--random-weights"]
ONE_NODE = ["--threads", str(THREADS)]
TWO_NODES = ["--nodes", "2", "--threads", "1", "--tensor", "--transport", "tcp"]
DECODE = ["-p", "16", "-g", "32"]
PREFILL = ["-p", "512", "-g", "1"]
NVFP4 = ["--quantize", "nvfp4"]


@dataclass(frozen=True)
class Figure:
    case: str
    limit_name: str
    target: float | None


@dataclass(frozen=True)
class Sample:
    tokens_per_s: float
    rate: float  # In the unit of the limit.
    limit: float


def run_json(*command: str | Path) -> Any:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return json.loads(done.stdout)


class Bench:
    def __init__(self) -> None:
        self.samples: dict[Figure, list[Sample]] = defaultdict(list)
        self.device = ""
        self.ceilings = self.measure_ceilings()

    @staticmethod
    def measure_ceilings() -> dict[str, float]:
        return dict(run_json(BUILD / "yoke_ceilings", str(THREADS)))

    def run(self, *flags: str) -> tuple[Any, dict[str, float]]:
        """One benchmark, and the mean of the ceilings just before and just after it."""
        result = run_json(BUILD / "yoke", "benchmark", "--json", "-n", "1", *SHAPE, *flags)
        before, self.ceilings = self.ceilings, self.measure_ceilings()
        self.device = self.device or result["nodes"][0]["device"]
        return result, {name: (value + self.ceilings[name]) / 2 for name, value in before.items()}

    def decode(self, case: str, target: float, *flags: str) -> float:
        result, ceilings = self.run(*DECODE, *ONE_NODE, *flags)
        speed: float = result["generation_tps"]
        sample = Sample(speed, speed * result["bytes_per_token"] / 1e9, ceilings["read_bytes_per_s"] / 1e9)
        self.samples[Figure(case, "read bandwidth, GB/s", target)].append(sample)
        return speed

    def prefill(self, case: str, target: float | None, *flags: str) -> None:
        result, ceilings = self.run(*PREFILL, *ONE_NODE, *flags)
        speed, rate = result["prompt_tps"], result["prefill_flops"] / result["ttft_s"] / 1e9
        self.samples[Figure(case, "FP32 FMA, GFLOP/s", target)].append(Sample(speed, rate, ceilings["fma_flops"] / 1e9))
        if not flags and ceilings["bf16_dot_flops"] > 0:
            sample = Sample(speed, rate, ceilings["bf16_dot_flops"] / 1e9)
            self.samples[Figure(case, "BF16 dot product, GFLOP/s", target)].append(sample)

    def one_pass(self) -> None:
        one_node = self.decode("Decode, BF16", 0.80)
        two_nodes = self.run(*DECODE, *TWO_NODES)[0]["generation_tps"]
        figure = Figure("Decode, BF16, two 1-thread nodes over TCP", "one 2-thread node, tokens/s", 0.85)
        self.samples[figure].append(Sample(two_nodes, two_nodes, one_node))
        self.decode("Decode, NVFP4", 0.60, *NVFP4)
        self.prefill("Prefill of 512, BF16", 0.60)
        self.prefill("Prefill of 512, BF16, --precise", 0.60, "--precise")
        self.prefill("Prefill of 512, NVFP4", None, *NVFP4)

    def print_table(self) -> None:
        print(f"qwen3-0.6b shape on {self.device}; medians, with the range of the ratio\n")
        print("| Case | Tokens/s | Against | Reached | Limit | Ratio | Target |\n|---|---|---|---|---|---|---|")
        for figure, samples in self.samples.items():
            ratios = [sample.rate / sample.limit for sample in samples]
            ratio = statistics.median(ratios)
            verdict = (
                "" if figure.target is None else f"{figure.target:.2f}{'' if ratio >= figure.target else ' MISSED'}"
            )
            print(
                f"| {figure.case} | {statistics.median(sample.tokens_per_s for sample in samples):.1f} "
                f"| {figure.limit_name} | {statistics.median(sample.rate for sample in samples):.1f} "
                f"| {statistics.median(sample.limit for sample in samples):.1f} "
                f"| {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) | {verdict} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=9)
    passes = parser.parse_args().passes
    bench = Bench()
    for _ in range(passes):
        bench.one_pass()
    bench.print_table()
    print()
    links.print_tables()
    print()
    shipping.print_table()


if __name__ == "__main__":
    main()
