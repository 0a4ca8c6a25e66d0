"""Measures speculation on a trained model, with the prompts in bench/prompts and on two one-thread nodes over TCP."""

import argparse
import statistics

from harness import ROOT, TWO_NODES, Benchmark, print_heading, print_row, ratio_cell, take_turns

TARGETS = {"edit": 2, "story": 0.97, "explanation": 0.97}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    print_heading("Prompt", "Reply", "Guesses", "Right", "Tokens/s", "Without", "Ratio")
    for name, target in TARGETS.items():
        job = [arguments.passes, "--model", arguments.model, *TWO_NODES, "-g", 400 if name == "edit" else 160]
        job += ["--prompt-file", ROOT / "bench" / "prompts" / f"{name}.txt"]
        with Benchmark(*job) as plain, Benchmark(*job, "--speculate", "auto") as guessing:
            take_turns(arguments.passes, [plain, guessing])
        guessed, right = guessing.result["guessed_tokens"], guessing.result["accepted_tokens"]
        rates, against = guessing.figures("generation_tps"), plain.figures("generation_tps")
        counts = [guessing.result["generation_tokens"], round(guessed), f"{right / max(guessed, 1):.0%}"]
        print_row(name, *counts, *map(statistics.median, (rates, against)), ratio_cell(rates, against, target))


if __name__ == "__main__":
    main()
