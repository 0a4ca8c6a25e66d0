"""Holds `yoke plan` against `yoke benchmark` on two one-core nodes in network namespaces. It needs root.

A pass plans each case from fresh measurements and at once runs the layouts as they were planned, so that a drift of the
machine meets both sides. The tables give medians over the passes. With --results, passes add up over several calls.
The exit status is 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pair import Pair, namespaces, pair

RESULTS_VERSION = 1
ERROR_TARGET, CHOICE_TARGET = 0.15, 1.10

# In BF16 a token reads 130 to 170 MB of each, which is several times a desktop's last cache.
COMMON: dict[str, Any] = {"vocab_size": 4096, "hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 4}
COMMON |= {"head_dim": 128, "max_position_embeddings": 4096, "dtype": "bfloat16"}
MODELS: dict[str, dict[str, Any]] = {
    "dense": {"model_type": "qwen3", "num_hidden_layers": 6, "intermediate_size": 3072},
    "hybrid": {
        "model_type": "qwen3_5_text",
        "num_hidden_layers": 8,
        "intermediate_size": 1536,
        "linear_num_key_heads": 4,
        "linear_num_value_heads": 8,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
    },
    "experts": {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 6,
        "intermediate_size": 3072,
        "num_experts": 16,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 512,
    },
}
LINKS = {"fast": None, "capped": 300}  # Mbit/s.
PROMPTS, GENERATED = {"short": 64, "long": 1024}, 32
LAYOUTS = {"one node": (1, 1), "tensor": (2, 1), "pipeline": (2, 2)}  # Nodes and stages.
# A node is slowed by other work on its core, or by having only old instructions.
SLOWDOWNS: dict[str, tuple[int, list[str]]] = {
    "a quarter of a core": (3, []),
    "old instructions": (0, ["YOKE_ISA=SSE2"]),
}

Record = dict[str, Any]


def job_flags(folder: Path, model: str, prompt: str) -> list[object]:
    config = folder / f"{model}.json"
    config.write_text(json.dumps(COMMON | MODELS[model]))
    return ["--model", config, "--random-weights", "-p", PROMPTS[prompt], "-g", GENERATED]


def flags_of(candidate: Record) -> list[object]:
    """Those that name all of a planned layout, so that the run measures nothing."""
    shares = [rank["width" if candidate["stages"] == 1 else "weights_gb"] for rank in candidate["ranks"]]
    flags = ["--stages", candidate["stages"], "--shares", ",".join(map(str, shares))]
    flags += ["--experts", candidate["experts"]] if candidate["experts"] else []
    return [*flags, "--prefill-step-size", candidate["prefill_step_size"]]


def layout_of(candidate: Record) -> str:
    return next(name for name, counts in LAYOUTS.items() if counts == (candidate["nodes"], candidate["stages"]))


def compare_layouts(nodes: Pair, job: list[object], link: str) -> Record:
    plan = nodes.run("plan", *job, *nodes.peers)
    record: Record = {"chosen": layout_of(plan["chosen"]), "speeds": plan["measured"], "layouts": {}}
    for layout in LAYOUTS:
        if layout == "one node" and LINKS[link] is not None:
            continue  # It uses no link.
        planned = next(candidate for candidate in plan["candidates"] if layout_of(candidate) == layout)
        measured = nodes.benchmark(*job, *flags_of(planned), *(nodes.peers if planned["nodes"] > 1 else []))
        record["layouts"][layout] = {"planned": {name: planned[name] for name in measured}, "measured": measured}
    return record


def run_pass(folder: Path, wanted: list[str]) -> Iterator[Record]:
    def is_wanted(*words: str) -> bool:
        return all(any(part in word for word in words) for part in wanted)

    with contextlib.ExitStack() as stack:
        pairs = {link: stack.enter_context(pair(rate)) for link, rate in LINKS.items()}
        for model in MODELS:
            for prompt in PROMPTS:
                for link in filter(lambda each: is_wanted(model, prompt, each), LINKS):
                    record = compare_layouts(pairs[link], job_flags(folder, model, prompt), link)
                    yield {"case": [model, prompt, link], **record}
    for slowdown in filter(lambda each: is_wanted("slow node", each), SLOWDOWNS):
        with pair(None, *SLOWDOWNS[slowdown]) as nodes:
            job = job_flags(folder, "dense", "long")
            yield {"slowdown": slowdown, "alone": nodes.benchmark(*job), "planned": nodes.benchmark(*job, *nodes.peers)}


def total_s(run: Record) -> float:
    return float(run["ttft_s"] + (GENERATED - 1) / run["generation_tps"])


def print_rows(header: list[str], rows: list[list[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(cells) + " |")
    print()


def report_predictions(cases: dict[tuple[str, ...], list[Record]]) -> bool:
    rows, errors, noise = [], [], []
    for (model, prompt, link), records in cases.items():
        for layout in records[0]["layouts"]:
            rows.append([model, str(PROMPTS[prompt]), layout + ("" if layout == "one node" else f", {link}")])
            for figure, digits in [("ttft_s", 3), ("generation_tps", 0)]:
                planned, measured = (
                    statistics.median(record["layouts"][layout][side][figure] for record in records)
                    for side in ("planned", "measured")
                )
                errors.append(planned / measured - 1)
                runs = [record["layouts"][layout]["measured"][figure] for record in records]
                noise.append((max(runs) - min(runs)) / measured)
                rows[-1] += [f"{planned:.{digits}f}", f"{measured:.{digits}f}", f"{errors[-1]:+.0%}"]
    sides = ["measured", "error"]
    print_rows(["Model", "Prompt", "Layout", "First token, s: planned", *sides, "Tokens/s: planned", *sides], rows)
    sizes = [abs(error) for error in errors]
    print(
        f"{sum(size <= ERROR_TARGET for size in sizes)} of {len(sizes)} predictions are within {ERROR_TARGET:.0%}; "
        f"the median error is {statistics.median(sizes):.0%} and the largest {max(sizes):.0%}. The runs of one figure "
        f"typically span {statistics.median(noise):.0%} of their median.\n"
    )
    return all(size <= ERROR_TARGET for size in sizes)


def report_choices(cases: dict[tuple[str, ...], list[Record]]) -> bool:
    rows, is_met = [], True
    for (model, prompt, link), records in cases.items():
        times = {
            layout: statistics.median(total_s(record["layouts"][layout]["measured"]) for record in source)
            for source in (cases.get((model, prompt, "fast"), records), records)
            for layout in source[0]["layouts"]
        }
        chosen = statistics.mode(record["chosen"] for record in records)
        count = sum(record["chosen"] == chosen for record in records)
        best = min(times, key=lambda layout: times[layout])
        ratio = f"{times[chosen] / times[best]:.2f}" if chosen in times else "not run"
        is_met &= times.get(chosen, 0) <= CHOICE_TARGET * times[best]
        rows.append([model, str(PROMPTS[prompt]), link, f"{chosen} ({count} of {len(records)})", best, ratio])
    print_rows(
        ["Model", "Prompt", "Link", "Chosen", "Best measured", f"Time against it (at most {CHOICE_TARGET})"], rows
    )
    return is_met


def report_slow_nodes(slowdowns: dict[str, list[Record]]) -> bool:
    rows, is_met = [], True
    for slowdown, records in slowdowns.items():
        alone, planned = (statistics.median(total_s(each[side]) for each in records) for side in ("alone", "planned"))
        used = f"{sum(record['planned']['nodes'] > 1 for record in records)} of {len(records)}"
        rows.append([slowdown, used, f"{alone:.3f}", f"{planned:.3f}", f"{planned / alone:.2f}"])
        # A plan that leaves the slow node out is the same run, and differs only by noise.
        is_met &= planned <= alone or all(record["planned"]["nodes"] == 1 for record in records)
    print_rows(["The slow node has", "It is used in", "Fast node alone, s", "Planned, s", "Ratio (at most 1)"], rows)
    return is_met


def report(records: list[Record]) -> bool:
    """Prints the tables, and says whether every target is met."""
    cases: dict[tuple[str, ...], list[Record]] = defaultdict(list)
    slowdowns: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        (cases[tuple(record["case"])] if "case" in record else slowdowns[record["slowdown"]]).append(record)
    verdicts = [report_predictions(cases), report_choices(cases)] if cases else []
    return all([*verdicts, not slowdowns or report_slow_nodes(slowdowns)])


def read_records(path: Path | None) -> list[Record]:
    if path is None or not path.exists():
        return []
    results = json.loads(path.read_text())
    if results.get("version") != RESULTS_VERSION:
        raise SystemExit(f"{path} is not of version {RESULTS_VERSION}; name a new file")
    return list(results["records"])


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the namespaces are cleared away.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="*", help="words that a case must have, such as `dense capped` or `slow`")
    parser.add_argument("--passes", type=int, default=5, help="0 only prints the results so far")
    parser.add_argument("--results", type=Path, help="a JSON file that keeps the passes of earlier calls")
    options = parser.parse_args()
    if reason := namespaces.why_unavailable() or (len(os.sched_getaffinity(0)) < 2 and "it needs two cores"):
        print(f"Skipped the planner's benchmark: {reason}.")
        return
    records = read_records(options.results)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(options.passes):
            for record in run_pass(Path(folder), options.filter):
                records.append(record)
                if options.results:
                    options.results.write_text(json.dumps({"version": RESULTS_VERSION, "records": records}))
    if not records:
        raise SystemExit("there are no results: no case has all of the filter's words, or no pass was run")
    if not report(records):
        raise SystemExit("a target was missed")


if __name__ == "__main__":
    main()
