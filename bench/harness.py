"""Programs that stay loaded and take turns, one trial each, so that a drift of the machine meets them all alike."""

import importlib
import json
import re
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
YOKE = BUILD / "yoke"
THREADS = 2
SHAPE = ["--model", "qwen3-0.6b", "--random-weights"]
ONE_NODE = ["--threads", str(THREADS)]
TWO_NODES = ["--nodes", "2", "--threads", "1", "--tensor", "--transport", "tcp"]

Json = dict[str, Any]


def builtin_shape(model_type: str) -> Json:
    """The config of the program's shape of that type, to change or to give to the peer."""
    source = (ROOT / "src" / "checkpoint" / "builtin_shapes.cpp").read_text()
    configs: list[Json] = [json.loads(text) for text in re.findall(r'R"\((.*?)\)"', source, re.DOTALL)]
    return next(config for config in configs if config["model_type"] == model_type)


DENSE = builtin_shape("qwen3")


def shared_with_tests(module: str) -> Any:
    """One of the end-to-end tests' helpers, which have no types."""
    if (folder := str(ROOT / "tests" / "e2e")) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(module)


def run_json(*command: object) -> Any:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return json.loads(done.stdout)


class Paced:
    """Answers each line of its input with a trial, and a line of JSON. It prints one more first, once it is warm."""

    def __init__(self, *command: object) -> None:
        pipe, self.command = subprocess.PIPE, [str(word) for word in command]
        self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        self.trials: list[Json] = []
        self.result: Json = {}
        try:
            self.await_turn()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self.process:
            self.process.terminate()

    def await_turn(self) -> None:
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit(f"{' '.join(self.command)} failed:\n{self.process.communicate()[1]}")
        if self.result:
            self.trials.append(json.loads(line))
        else:
            self.result = json.loads(line)

    def take_turn(self) -> None:
        assert self.process.stdin is not None
        print(file=self.process.stdin, flush=True)
        self.await_turn()

    def figures(self, name: str) -> list[float]:
        return [trial[name] for trial in self.trials]


class Benchmark(Paced):
    """`yoke benchmark`, whose trials are known once it has run them all. `program` may put it on another host."""

    def __init__(self, passes: int, *flags: object, program: Sequence[object] = (YOKE,)) -> None:
        super().__init__(*program, "benchmark", "--json", "--paced", "-n", passes, *flags)

    def await_turn(self) -> None:
        assert self.process.stderr is not None
        log = ""
        while line := self.process.stderr.readline():
            if "waits for a line" in line:
                return
            log += line
        output = self.process.communicate()[0]
        if self.process.returncode != 0:
            raise SystemExit(f"{' '.join(self.command)} failed:\n{log}")
        self.result = json.loads(output)
        self.trials = self.result["trials"]


def take_turns(passes: int, programs: Iterable[Paced]) -> None:
    for program in [*programs] * passes:
        program.take_turn()


def ratio_cell(rates: Sequence[float], against: Sequence[float], target: float | None) -> str:
    """The median of the passes' ratios, their range and the target."""
    ratios = [rate / other for rate, other in zip(rates, against, strict=True)]
    ratio = statistics.median(ratios)
    verdict = "" if target is None else f"; {target}" if ratio >= target else f"; **missed {target}**"
    return f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}{verdict})"


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:.1f}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
