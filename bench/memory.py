"""Measures each rank's peak memory against its limit: 1.1 times its weights, plus its cache and 300 MB.

Each case runs a short prompt and a long one. Both fill whole chunks, so the memory beyond the cache should be the same.
The largest case needs 16 GB; --only picks others.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

from even_checkpoint import MISTRAL, write_checkpoint, write_config
from harness import YOKE, run_json

MB = 1e6
CHUNK = 512
GROWTH_ALLOWED = 8 * MB  # The weights, the buffers and each pool of the cache are rounded up to huge pages of 2 MiB.

# Every layer slides, and has keys wide enough that a cache of the whole long prompt would take 268 MB.
SLIDING = MISTRAL | {"vocab_size": 256, "hidden_size": 256, "intermediate_size": 256, "sliding_window": 256}
# Split six ways, these would be padded by half if they were cut evenly.
THIN_EXPERTS = SLIDING | {"model_type": "qwen3_moe", "hidden_size": 2048, "moe_intermediate_size": 512}
THIN_EXPERTS |= {"num_experts": 256, "num_experts_per_tok": 8}


@dataclass(frozen=True)
class Case:
    name: str
    flags: tuple[str, ...]
    prompts: tuple[int, int] = (512, 1024)
    nodes: tuple[int, ...] = (1, 2)


@dataclass(frozen=True)
class Usage:
    weights: float
    cache: float
    peak: float

    @property
    def limit(self) -> float:
        return 1.1 * self.weights + self.cache + 300 * MB

    @property
    def rest(self) -> float:
        return self.peak - self.weights - self.cache


def random_weights(model: str, *flags: str) -> tuple[str, ...]:
    return ("--model", model, "--random-weights", *flags)


def make_cases(folder: Path) -> list[Case]:
    # Large enough that a second copy of the weights, or a mapped file, would pass the limit.
    on_disk = ("--model", write_checkpoint(folder, MISTRAL))
    return [
        Case("qwen3-0.6b, BF16", random_weights("qwen3-0.6b"), (512, 2048)),
        Case("qwen3-0.6b, NVFP4", random_weights("qwen3-0.6b", "--quantize", "nvfp4"), (512, 2048)),
        Case("On disk, BF16", on_disk),
        Case("On disk, quantised to NVFP4", (*on_disk, "--quantize", "nvfp4")),
        Case("Sliding windows", random_weights(write_config(folder / "sliding.json", SLIDING)), (1024, 8192)),
        Case("Thin experts", random_weights(write_config(folder / "experts.json", THIN_EXPERTS)), nodes=(6,)),
        Case("qwen3.8-27b, layers 2:4", random_weights("qwen3.8-27b", "--layers", "2:4")),
        Case("mistral-medium-3.5, layers 0:1", random_weights("mistral-medium-3.5", "--layers", "0:1")),
        Case("muse-spark-open, layers 1:2", random_weights("muse-spark-open", "--layers", "1:2")),
    ]


def measure(case: Case, nodes: int, prompt: int) -> list[Usage]:
    sizes = ["-p", str(prompt), "-g", "2", "-n", "1", "--prefill-step-size", str(CHUNK), "--nodes", str(nodes)]
    ranks = run_json(YOKE, "benchmark", "--json", *case.flags, *sizes)["nodes"]
    return [Usage(rank["weight_bytes"], rank["cache_bytes"], rank["peak_memory_gb"] * 1e9) for rank in ranks]


def report(case: Case, nodes: int) -> None:
    short, long = (measure(case, nodes, prompt) for prompt in case.prompts)
    for rank, usages in enumerate(zip(short, long, strict=True)):
        for prompt, usage in zip(case.prompts, usages, strict=True):
            missed = ["MISSED: over the limit"] if usage.peak > usage.limit else []
            missed += ["MISSED: grows"] if usage.rest > usages[0].rest + GROWTH_ALLOWED else []
            figures = [usage.weights, usage.cache, usage.rest, usage.peak, usage.limit]
            cells = [case.name, f"{rank + 1} of {nodes}", str(prompt), *(f"{each / MB:.0f}" for each in figures)]
            print(f"| {' | '.join(cells)} | {', '.join(missed)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    parser.add_argument("--nodes", type=int, nargs="+", help="instead of each case's own counts")
    arguments = parser.parse_args()
    print("Peak resident memory of each rank, in MB\n")
    print("| Case | Rank | Prompt | Weights | Cache | Rest | Peak | Limit | |\n|---|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for case in make_cases(Path(folder)):
            for nodes in (arguments.nodes or case.nodes) if arguments.only in case.name else []:
                report(case, nodes)


if __name__ == "__main__":
    main()
