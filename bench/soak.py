"""Keeps a server of two nodes busy with many clients, who mix lengths and APIs and often hang up.

Every reply, and every part of one, must be what a lone node gave for that request with nothing else to do and no cache.
The run fails on a wrong answer, on any status but 200, on a fault, and if memory, descriptors or threads grow.
"""

import argparse
import collections
import contextlib
import http.client
import json
import random
import statistics
import string
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import shared_with_tests

disturbances, checkpoints = map(shared_with_tests, ["disturbances", "plain_checkpoint"])

TEMPLATE = "{% for message in messages %}<{{ message.role }}>{{ message.content }}\n{% endfor %}<assistant>"
PROMPT_LENGTHS, REPLY_LENGTHS = [3, 30, 64, 150, 700], [1, 8, 40, 150]
SAMPLING: list[dict[str, float]] = [
    {"temperature": 0},
    {"temperature": 0.8, "top_k": 20},
    {"temperature": 1, "frequency_penalty": 0.3},
]
# More requests than the prefix cache has entries, and less memory than they need, so that eviction never stops.
DISTINCT_REQUESTS, NODE_MEMORY = 400, "8MB"
HANG_UP_ODDS, SAMPLES = 0.3, 120
ALLOWED_GROWTH = {"MB": 2, "descriptors": 0, "threads": 0}

Json = dict[str, Any]


@dataclass
class Case:
    path: str
    body: Json
    answer: str = ""


def new_case(dice: random.Random, openings: list[str]) -> Case:
    prompt = dice.choice(openings) + "".join(dice.choices(string.ascii_letters, k=dice.choice(PROMPT_LENGTHS)))
    length, messages = dice.choice(REPLY_LENGTHS), [{"role": "user", "content": prompt}]
    bodies: dict[str, Json] = {
        "/v1/completions": {"prompt": prompt, "max_tokens": length},
        "/v1/chat/completions": {"messages": messages, "max_tokens": length},
        "/v1/messages": {"messages": messages, "max_tokens": length},
        "/v1/responses": {"input": prompt, "max_output_tokens": length},
    }
    path = dice.choice(list(bodies))
    return Case(path, bodies[path] | dice.choice(SAMPLING) | {"model": "any", "seed": dice.randrange(1000)})


def text_of_reply(reply: Json) -> str:
    if "choices" in reply:
        return "".join(each.get("text") or each.get("message", {}).get("content") or "" for each in reply["choices"])
    blocks = reply.get("content") or [block for item in reply.get("output", []) for block in item["content"]]
    return "".join(block["text"] for block in blocks)


def text_of_event(event: Json) -> str:
    if event.get("error") or event.get("type") in ("error", "response.failed"):
        raise ValueError(f"the stream failed: {event}")
    if "choices" in event:
        return "".join(each.get("text") or each.get("delta", {}).get("content") or "" for each in event["choices"])
    if event["type"] == "content_block_delta":
        return str(event["delta"]["text"])
    return str(event["delta"]) if event["type"] == "response.output_text.delta" else ""


def ask(server: Any, case: Case, dice: random.Random) -> str:
    """Gives the kind of the outcome, or raises ValueError."""
    hangs_up = dice.random() < HANG_UP_ODDS
    is_streamed = hangs_up or dice.random() < 0.7
    with server.open(case.path, case.body | {"stream": is_streamed}) as response:
        if response.status != 200:
            raise ValueError(f"status {response.status}: {response.read()!r}")
        text = "" if is_streamed else text_of_reply(json.load(response))
        enough = dice.randint(0, len(case.answer)) if hangs_up else sys.maxsize  # 0 leaves it queued or in prefill.
        while is_streamed and len(text) < enough and (line := response.readline()):
            if line.startswith(b"data: {"):
                text += text_of_event(json.loads(line[6:]))
    if text != case.answer[: max(len(text), enough)]:
        raise ValueError(f"expected {case.answer!r}, found {text!r}")
    return "hung up" if hangs_up else "whole"


def footprint(server: Any) -> dict[tuple[str, str], float]:
    processes = {"head": server.process} | {f"rank {index}": rank for index, rank in enumerate(server.ranks())}
    figures = {}
    for name, process in processes.items():
        figures[name, "MB"] = process.memory_info().rss / 1e6
        figures[name, "descriptors"], figures[name, "threads"] = process.num_fds(), process.num_threads()
    return figures


def report_growth(samples: list[dict[tuple[str, str], float]]) -> list[str]:
    """Prints the medians of each quarter of the run, and gives what grew after the first, in which caches fill."""
    size, problems = len(samples) // 4, []
    print("| Process | Figure | First quarter | Second | Third | Last |\n|---|---|--:|--:|--:|--:|")
    for process, unit in samples[0]:
        quarters = [[sample[process, unit] for sample in samples[at * size : (at + 1) * size]] for at in range(4)]
        print(f"| {process} | {unit} | " + " | ".join(f"{statistics.median(each):.1f}" for each in quarters) + " |")
        # Connections come and go, so the last quarter's usual figure is held against the second's highest.
        if statistics.median(quarters[3]) > max(quarters[1]) + ALLOWED_GROWTH[unit]:
            problems.append(f"the {unit} of {process} grew")
    return problems


def soak(server: Any, cases: list[Case], clients: int, seconds: float, seed: int) -> list[str]:
    outcomes: list[str] = []
    problems: list[str] = []
    is_over = threading.Event()

    def be_client(dice: random.Random) -> None:
        while not is_over.is_set():
            case = dice.choice(cases)
            try:
                outcomes.append(ask(server, case, dice))
            except (ValueError, KeyError, OSError, http.client.HTTPException) as error:
                problems.append(f"{case.path} {case.body}: {error!r}")
                is_over.set()

    threads = [threading.Thread(target=be_client, args=[random.Random(f"{seed} {each}")]) for each in range(clients)]
    samples: list[dict[tuple[str, str], float]] = []
    began = time.monotonic()
    try:
        for thread in threads:
            thread.start()
        while len(samples) < SAMPLES and not is_over.wait(seconds / SAMPLES):
            samples.append(footprint(server))
            del server.lines[:-100]
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    if problems:
        return [*problems, server.log()]
    counts = collections.Counter(outcomes)
    print(
        f"{clients} clients in {(time.monotonic() - began) / 60:.1f} minutes: {counts['whole']:,} whole replies, "
        f"{counts['hung up']:,} hung up on, {server.metric('generated_tokens_total'):,.0f} tokens, "
        f"{server.metric('preemptions_total'):,.0f} pre-emptions, and no wrong answer.\n"
    )
    problems += [f"{name} is not 0" for name in ("faults_total", "requests_failed_total") if server.metric(name)]
    return problems + report_growth(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--layout", choices=["tensor", "pipeline"], default="tensor")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    dice = random.Random(options.seed)
    openings = ["".join(dice.choices(string.ascii_letters, k=length)) for length in (0, 0, 40, 100, 130)]
    cases = [new_case(dice, openings) for _ in range(DISTINCT_REQUESTS)]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "template").write_text(TEMPLATE)
        flags = ["--model", checkpoints.write_checkpoint(folder / "model"), "--chat-template", folder / "template"]
        flags += ["--precise", "--threads", 1, "--max-context", 1024]
        with disturbances.Server(*flags) as alone:
            for case in cases:
                status, reply = alone.ready().json(case.path, case.body | {"cache_prompt": False})
                if status != 200:
                    raise SystemExit(f"the lone node refused {case.body}: {reply}")
                case.answer = text_of_reply(reply)
        server = disturbances.Server(*flags, "--nodes", 2, f"--{options.layout}", "--memory", NODE_MEMORY)
        problems = soak(stack.enter_context(server).ready(), cases, options.clients, options.minutes * 60, options.seed)
    if problems:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    main()
