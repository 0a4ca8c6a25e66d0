"""What each weight format and the fast path cost in accuracy, on a real model. Run it as `make accuracy` does."""

import argparse
import math
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import TypeAlias

import numpy as np
from harness import YOKE, run_json
from numpy.typing import NDArray

FORMATS = ["fp8", "affine8", "affine4", "nvfp4", "mxfp4"]
PASSAGE_TOKENS = 1024
# English prose with some code, from the language reference that comes with Python.
TOPICS = ["execmodel", "objects", "import", "calls"]

Floats: TypeAlias = NDArray[np.float32]


class Scorer:
    def __init__(self, model_flags: list[str], folder: Path) -> None:
        self.model_flags, self.logits_path = model_flags, folder / "logits.npy"
        self.passages: list[list[int]] = []
        for topic in TOPICS:
            (folder / "text").write_text(topics[topic], encoding="utf-8")
            tokens = run_json(YOKE, "tokenize", "--json", "--file", folder / "text", *model_flags)["tokens"]
            self.passages.append(tokens[:PASSAGE_TOKENS])
        self.targets = np.concatenate([passage[1:] for passage in self.passages])

    def log_probabilities(self, *flags: str) -> Floats:
        """[predicted tokens, vocabulary]"""
        rows = []
        for passage in self.passages:
            command = ["score", "--json", "--tokens", ",".join(map(str, passage)), "--logits", str(self.logits_path)]
            run_json(YOKE, *command, *self.model_flags, *flags)
            logits = np.load(self.logits_path)[:-1]
            logits -= logits.max(axis=1, keepdims=True)
            rows.append(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))
        joined: Floats = np.concatenate(rows)
        return joined

    def perplexity(self, log_probabilities: Floats) -> float:
        return math.exp(-float(log_probabilities[np.arange(len(self.targets)), self.targets].mean(dtype=np.float64)))


def divergence(reference: Floats, other: Floats) -> float:
    """The mean KL divergence of a row of `other` from that of `reference`, in nats."""
    return float((np.exp(reference) * (reference - other)).sum(dtype=np.float64)) / len(reference)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as folder:
        scorer = Scorer(["--model", model], Path(folder))
        original = scorer.log_probabilities("--precise")
        print(f"{len(scorer.targets)} predicted tokens\n")
        print("| Weights | Perplexity | KL from the original | Fast path: perplexity | Fast path: KL |")
        print("|---|---|---|---|---|")
        converted = Path(folder) / "converted"
        conversion = ["convert", "--json", "--model", model, "--quantize", "nvfp4", "--output", str(converted)]
        run_json(YOKE, *conversion)
        # Two nodes also round the sums that cross between them.
        cases = {"original": [], "original, 2 nodes": ["--nodes", "2"]}
        cases |= {name: ["--quantize", name] for name in FORMATS}
        cases["nvfp4, converted for mlx-lm"] = ["--model", str(converted)]
        for name, flags in cases.items():
            precise = original if name.startswith("original") else scorer.log_probabilities("--precise", *flags)
            fast = scorer.log_probabilities(*flags)
            added = scorer.perplexity(fast) / scorer.perplexity(precise) - 1
            print(
                f"| {name} "
                f"| {scorer.perplexity(precise):.2f} | {divergence(original, precise):.4f} "
                f"| {added:+.2%} | {divergence(precise, fast):.4f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
