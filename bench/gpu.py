"""Runs the report's workload on a GPU and prints each figure beside the limit that the card shows in the same run."""

import argparse
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Case:
    label: str
    model: str
    decode_target: float
    prefill_target: float | None = None
    flags: tuple[str, ...] = ()
    prompt: int = 8192
    weight_gb: float = 0  # Of a model that may have to be shared out over several cards.


CASES = {
    "bf16": Case("Qwen 3.8 27B, BF16", "qwen3.8-27b", 0.90, 1.35),
    "nvfp4": Case("Qwen 3.8 27B, NVFP4", "qwen3.8-27b", 0.72, 1.6, ("--quantize", "nvfp4")),
    "long": Case("Qwen 3.8 27B, BF16, 65,536 tokens", "qwen3.8-27b", 0.80, prompt=65536),
    "mistral": Case("Mistral Medium 3.5, FP8", "mistral-medium-3.5", 0.90, 1.35, weight_gb=129),
    "muse": Case("Muse Spark Open, NVFP4", "muse-spark-open", 0.72, weight_gb=529),
}


def json_of(*command: object) -> Any:
    return json.loads(subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, check=True).stdout)


def row(case: Case, build: Path, memory_gb: float, trials: int) -> str:
    share_of = 1
    while case.weight_gb / share_of > 0.9 * memory_gb:
        share_of *= 2
    limits = json_of(build / "yoke_gpu_ceilings", case.model, share_of, min(case.prompt, 8192))
    sizes = ["-p", case.prompt, "-g", 128, "-n", trials, "--share-of", share_of]
    model = ["--model", case.model, "--random-weights", "--device", "cuda", *case.flags]
    run = json_of(build / "yoke", "benchmark", *model, *sizes, "--json")
    share = run["generation_tps"] * run["bytes_per_token"] / limits["read_bytes_per_s"]
    hand_offs = run.get("hand_offs")
    cells = [
        case.label + (f", share of {share_of}" if share_of > 1 else ""),
        f"{run['generation_tps']:.1f}",
        f"{share:.1%} ({case.decode_target:.0%})",
        f"{run['ttft_s']:.3f}",
        f"{run['ttft_s'] / limits['products_s']:.2f} ({case.prefill_target})" if case.prefill_target else "",
        "{per_step} of {decode_us_each:.1f} us; {prefill_s:.2f} s".format(**hand_offs) if hand_offs else "",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="all by default")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the folder of the programs")
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    card = json_of(arguments.build / "yoke_gpu_ceilings", "qwen3-0.6b", 1, 16)
    print(f"{card['device']} reads {card['read_bytes_per_s'] / 1e9:.0f} GB/s. Targets are in brackets.\n")
    print(
        "| Model | Tokens/s | Share of bandwidth | First token, s | Against its products | Hand-offs: decode; prompt |"
    )
    print("|---|---|---|---|---|---|")
    for name in arguments.cases or CASES:
        print(row(CASES[name], arguments.build, card["memory_bytes"] / 1e9, arguments.trials), flush=True)
    print("\n| Qwen 3.8 27B after 8,192 tokens | One token, ms | Four, one of them rejected | Ratio (at most 1.2) |")
    print("|---|---|---|---|")
    for name in {"bf16", "nvfp4"}.intersection(arguments.cases or CASES):
        cost = json_of(arguments.build / "yoke_guess_cost", "qwen3.8-27b", 8192, *CASES[name].flags[1:])
        print(f"| {name} | {cost['one_token_s'] * 1e3:.2f} | {cost['four_tokens_s'] * 1e3:.2f} | {cost['ratio']:.2f} |")


if __name__ == "__main__":
    main()
