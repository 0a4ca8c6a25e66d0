"""Measures how time and memory grow from a usual input to one ten times as large.

A figure is the least of a few runs, in CPU time and in growth of the peak of resident memory. Texts go through
`yoke tokenize`, less the cost of loading the tokenizer. Requests go through the real server over a scripted model,
which needs the target server_driver.
"""

import argparse
import http.client
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness import BUILD, ROOT, YOKE, run_json

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORCED_CALL = {"tool_choice": {"type": "any"}}
# A child's peak memory begins at its parent's, so the parent must be small.
MEASURE_A_COMMAND = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print([usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3])
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds - other.seconds, self.megabytes - other.megabytes)


def prose(size: int) -> str:
    words = (ROOT / "README.md").read_text(encoding="utf-8").split()
    return " ".join(random.Random(size).choices(words, k=size // 3 + 1))[:size]


def one_word(size: int) -> str:
    return "".join(random.Random(0).choices("etaoinshrdlu", k=size))


def conversation(count: int) -> dict[str, Any]:
    """An agent's: a task, and then calls and their results."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Fix the build."}]
    for turn in range(count // 2):
        call = {"type": "tool_use", "id": f"call{turn}", "name": "read", "input": {"path": f"src/file{turn}.cpp"}}
        result = {"type": "tool_result", "tool_use_id": f"call{turn}", "content": prose(400 + turn % 100)}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return {"messages": messages}


def toolbox(count: int) -> dict[str, Any]:
    def tool(index: int) -> dict[str, Any]:
        properties = {f"field{index}_{n}": {"type": "string", "description": prose(30 + n)} for n in range(5)}
        schema = {"type": "object", "properties": properties, "required": list(properties)[:2]}
        return {"name": f"tool{index}", "description": prose(100), "input_schema": schema}

    return {"messages": [{"role": "user", "content": "Hi"}], "tools": [tool(index) for index in range(count)]}


def tokenize_cost(model: str, text: str) -> Cost:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        command = [YOKE, "tokenize", "--model", model, "--file", file.name]
        return Cost(*run_json(sys.executable, "-S", "-c", MEASURE_A_COMMAND, *map(str, command)))


def request_cost(model: str, body: dict[str, Any]) -> Cost:
    def post(fields: dict[str, Any]) -> None:
        connection = http.client.HTTPConnection(address)
        connection.request("POST", "/v1/messages", json.dumps(fields | {"max_tokens": 1}))
        if (response := connection.getresponse()).status != 200:
            raise SystemExit(f"the server refused a request: {response.read().decode()}")
        connection.close()

    def spent() -> Cost:
        status = Path(f"/proc/{server.pid}/status").read_text(encoding="utf-8")
        cpu_clock = (~server.pid << 3) | 2  # What clock_getcpuclockid gives on Linux.
        return Cost(time.clock_gettime(cpu_clock), int(status.split("VmHWM:")[1].split()[0]) / 1e3)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.jsonl").write_text('{"text": "<"}\n' * 2, encoding="utf-8")  # It may begin a call.
        command = [str(BUILD / "tests/server_driver"), model, folder, str(1 << 20)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                assert server.stdout is not None
                address = urlsplit(server.stdout.readline().strip()).netloc
                post(toolbox(1) | FORCED_CALL)  # The first grammar indexes the vocabulary.
                before = spent()
                post(body)
                return spent() - before
            finally:
                server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="whose tokenizer and chat template to use")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    model = arguments.model

    def least(measure: Callable[[str, Any], Cost], given: Any) -> Cost:
        costs = [measure(model, given) for _ in range(arguments.runs)]
        return Cost(min(cost.seconds for cost in costs), min(cost.megabytes for cost in costs))

    loading = least(tokenize_cost, "a")
    cases: list[tuple[str, int, Callable[[int], Cost]]] = [
        ("bytes of prose", 10**6, lambda size: least(tokenize_cost, prose(size)) - loading),
        ("bytes in one word", 10**6, lambda size: least(tokenize_cost, one_word(size)) - loading),
        ("messages", 100, lambda count: least(request_cost, conversation(count))),
        ("tools", 50, lambda count: least(request_cost, toolbox(count))),
        ("tools, and a forced call", 50, lambda count: least(request_cost, toolbox(count) | FORCED_CALL)),
    ]
    print("| Input | Seconds | At ten times | Ratio | MB | At ten times |\n|---|--:|--:|--:|--:|--:|")
    for name, size, measure in cases:
        usual, large = measure(size), measure(10 * size)
        print(
            f"| {size:,} {name} | {usual.seconds:.3f} | {large.seconds:.3f} | {large.seconds / usual.seconds:.1f} "
            f"| {usual.megabytes:.1f} | {large.megabytes:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
