"""Measures what concurrent streams gain, and what HTTP costs. The cases take turns, as a machine's speed drifts."""

import argparse
import http.client
import json
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from harness import ONE_NODE, SHAPE, TWO_NODES, YOKE, print_heading, print_row, ratio_cell, run_json

PROMPT_TOKENS = 16
STREAMS = 8
# Without a tokenizer only ids below 256 have text. This keeps to one, so that every token becomes an event.
ONE_LETTER = {str(ord("a")): 100}


def token_times(address: str, stream: int, tokens: int) -> list[float]:
    """When each token of a streamed completion arrived."""
    body = {
        "prompt": [stream + 1] * PROMPT_TOKENS,
        "max_tokens": tokens,
        "logit_bias": ONE_LETTER,
        "stream": True,
        "ignore_eos": True,
        "cache_prompt": False,
    }
    connection = http.client.HTTPConnection(address)
    connection.request("POST", "/v1/completions", json.dumps(body))
    times = [time.perf_counter() for line in connection.getresponse() if b'"text":"a"' in line]
    connection.close()
    if len(times) != tokens:
        raise SystemExit(f"a stream gave {len(times)} tokens, and not {tokens}")
    return times


def served_rate(address: str, streams: int, tokens: int) -> float:
    """Tokens a second over all streams, from the first token of any to the last. Later prompts fall inside that."""
    with ThreadPoolExecutor(streams) as pool:
        times = list(pool.map(lambda stream: token_times(address, stream, tokens), range(streams)))
    return streams * (tokens - 1) / (max(own[-1] for own in times) - min(own[0] for own in times))


def direct_rate(layout: list[str], tokens: int) -> float:
    sizes = ["-p", str(PROMPT_TOKENS), "-g", str(tokens), "-n", "1"]
    return float(run_json(YOKE, "benchmark", "--json", *SHAPE, *layout, *sizes)["generation_tps"])


def print_ratio(case: str, rates: list[float], against: list[float], target: float) -> None:
    print_row(case, statistics.median(rates), statistics.median(against), ratio_cell(rates, against, target))


def measure(name: str, layout: list[str], passes: int, tokens: int) -> None:
    command = [str(YOKE), "serve", *SHAPE, *layout, "--port", "0", "--log-level", "ERROR"]
    command += ["--speculate", "off"]  # Every guess at ONE_LETTER would be right.
    direct, single, several = [], [], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            address = urlsplit(server.stdout.readline().strip()).netloc
            if not address:
                raise SystemExit("the server did not start")
            served_rate(address, STREAMS, 4)
            for _ in range(passes):
                direct.append(direct_rate(layout, tokens))
                single.append(served_rate(address, 1, tokens))
                several.append(served_rate(address, STREAMS, tokens))
        finally:
            server.terminate()
    print_ratio(f"{name}: {STREAMS} streams against 1", several, single, 3)
    print_ratio(f"{name}: 1 stream against `yoke benchmark`", single, direct, 0.97)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=48, help="in each stream")
    parser.add_argument("--nodes", type=int, choices=[1, 2], help="only this layout")
    arguments = parser.parse_args()
    print_heading("Through HTTP, qwen3-0.6b shape, BF16", "Tokens/s", "Against", "Ratio")
    for nodes, name, layout in [(1, "One node", ONE_NODE), (2, "Two nodes", TWO_NODES)]:
        if arguments.nodes in (None, nodes):
            measure(name, layout, arguments.passes, arguments.tokens)


if __name__ == "__main__":
    main()
