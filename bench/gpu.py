"""Runs 8,192 prompt tokens and 128 generated on a GPU, and prints each figure beside the card's limit in that run."""

import argparse
import contextlib
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, DENSE, ROOT, Benchmark, Paced, print_heading, print_row, ratio_cell, run_json, take_turns

PROMPT, GENERATED = 8192, 128
QWEN3_4B = DENSE | {"num_hidden_layers": 36, "hidden_size": 2560, "intermediate_size": 9728, "num_attention_heads": 32}
LIKE_FORMATS = {"BF16": ["BF16"], "nvfp4": ["Q4_0", "Q4_K"]}


@dataclass(frozen=True)
class Case:
    label: str
    model: str
    decode_target: float
    prefill_target: float | None = None
    flags: tuple[str, ...] = ()
    prompt: int = PROMPT
    weight_gb: float = 0  # Of a model that may have to be shared out over several cards.


CASES = {
    "bf16": Case("Qwen 3.8 27B, BF16", "qwen3.8-27b", 0.90, 1.35),
    "nvfp4": Case("Qwen 3.8 27B, NVFP4", "qwen3.8-27b", 0.72, 1.6, ("--quantize", "nvfp4")),
    "long": Case("Qwen 3.8 27B, BF16, 65,536 tokens", "qwen3.8-27b", 0.80, prompt=65536),
    "mistral": Case("Mistral Medium 3.5, FP8", "mistral-medium-3.5", 0.90, 1.35, weight_gb=129),
    "muse": Case("Muse Spark Open, NVFP4", "muse-spark-open", 0.72, weight_gb=529),
}


def print_case(case: Case, build: Path, memory_gb: float, trials: int) -> None:
    share_of = 1
    while case.weight_gb / share_of > 0.9 * memory_gb:
        share_of *= 2
    limits = run_json(build / "yoke_gpu_ceilings", case.model, share_of, min(case.prompt, PROMPT))
    sizes = ["-p", case.prompt, "-g", GENERATED, "-n", trials, "--share-of", share_of]
    model = ["--model", case.model, "--random-weights", "--device", "cuda", *case.flags]
    run = run_json(build / "yoke", "benchmark", *model, *sizes, "--json")
    share = run["generation_tps"] * run["bytes_per_token"] / limits["read_bytes_per_s"]
    hand_offs, target = run.get("hand_offs"), f"{case.decode_target:.0%}"
    print_row(
        case.label + (f", share of {share_of}" if share_of > 1 else ""),
        run["generation_tps"],
        f"{share:.1%} ({target if share >= case.decode_target else f'**missed {target}**'})",
        f"{run['ttft_s']:.3f}",
        f"{run['ttft_s'] / limits['products_s']:.2f} ({case.prefill_target})" if case.prefill_target else "",
        "{per_step} of {decode_us_each:.1f} us; {prefill_s:.2f} s".format(**hand_offs) if hand_offs else "",
    )


def print_guess_costs(build: Path) -> None:
    print_heading("Qwen 3.8 27B", "One token, ms", "Four, one of them rejected", "Ratio (at most 1.2)")
    for name in ["bf16", "nvfp4"]:
        cost = run_json(build / "yoke_guess_cost", CASES[name].model, PROMPT, *CASES[name].flags[1:])
        times = [f"{cost[each] * 1e3:.2f}" for each in ["one_token_s", "four_tokens_s"]]
        print_row(name.upper(), *times, f"{cost['ratio']:.2f}")


def print_against_peer(config: Path, own_format: str, build: Path, trials: int) -> None:
    flags: list[object] = ["--model", config, "--random-weights", "--device", "cuda", "-p", PROMPT, "-g", GENERATED]
    flags += [] if own_format == "BF16" else ["--quantize", own_format]
    peer_command = [sys.executable, ROOT / "bench" / "peer.py", "--gpu", "--flash-attention", config]
    with contextlib.ExitStack() as stack:
        peers = {
            name: stack.enter_context(Paced(*peer_command, name, PROMPT, GENERATED))
            for name in LIKE_FORMATS[own_format]
        }
        run = stack.enter_context(Benchmark(trials, *flags, program=[build / "yoke"]))
        take_turns(trials, [run, *peers.values()])
    for job, rate in {"Decode": "generation_tps", "Prefill": "prompt_tps"}.items():
        best, name = max((statistics.median(peer.figures(rate)), name) for name, peer in peers.items())
        ratio = ratio_cell(run.figures(rate), peers[name].figures(rate), None)
        print_row(f"{job}, {own_format}", statistics.median(run.figures(rate)), f"{best:.1f} ({name})", ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*CASES, "guesses", "peer"], help="by default all but the peer")
    parser.add_argument("--build", type=Path, default=BUILD, help="the folder of the programs")
    parser.add_argument("--trials", type=int, default=3)
    arguments = parser.parse_args()
    names = arguments.cases or [*CASES, "guesses"]
    card = run_json(arguments.build / "yoke_gpu_ceilings", "qwen3-0.6b", 1, 16)
    print(f"{card['device']} reads {card['read_bytes_per_s'] / 1e9:.0f} GB/s. Targets are in brackets.")
    if cases := [CASES[name] for name in names if name in CASES]:
        speeds = ["Tokens/s", "Share of bandwidth", "First token, s", "Against its products"]
        print_heading("Model", *speeds, "Hand-offs: decode; prompt")
        for case in cases:
            print_case(case, arguments.build, card["memory_bytes"] / 1e9, arguments.trials)
    if "guesses" in names:
        print_guess_costs(arguments.build)
    if "peer" in names:
        print_heading("Qwen 3 4B's shape", "Tokens/s", "llama.cpp", "Against it")
        with tempfile.TemporaryDirectory() as folder:
            (config := Path(folder) / "config.json").write_text(json.dumps(QWEN3_4B))
            for own_format in LIKE_FORMATS:
                print_against_peer(config, own_format, arguments.build, arguments.trials)


if __name__ == "__main__":
    main()
