"""Times a whole command, from its start to its exit, that loads a 4 GB checkpoint from the page cache."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from even_checkpoint import MISTRAL, write_checkpoint
from harness import ONE_NODE, YOKE, print_heading, print_row, run_json

LAYERS, TRIALS, TARGET_S = 35, 5, 3


def seconds_to_score(model: str) -> float:
    began = time.perf_counter()
    run_json(YOKE, "score", "--model", model, "--tokens", "1,2", "--device", "cpu", *ONE_NODE, "--json")
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = write_checkpoint(Path(folder), MISTRAL | {"num_hidden_layers": LAYERS})
        os.sync()  # Writing it back would compete with the trials.
        size = (Path(folder) / "model.safetensors").stat().st_size
        times = [seconds_to_score(model) for _ in range(TRIALS)]
    print_heading("Checkpoint", f"Seconds (range; under {TARGET_S})")
    print_row(f"{size / 1e9:.1f} GB of BF16", f"{statistics.median(times):.2f} ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
