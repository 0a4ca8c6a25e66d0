"""Measures one node against the limits of this machine and against llama.cpp, which take turns with it."""

import argparse
import contextlib
import json
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from harness import BUILD, DENSE, ONE_NODE, ROOT, THREADS, Benchmark, Paced, print_heading, print_row, ratio_cell

# 1.5B parameters, of which a token uses 0.3B.
EXPERTS = DENSE | {"model_type": "qwen3_moe", "num_hidden_layers": 16, "num_key_value_heads": 4}
EXPERTS |= {"num_experts": 52, "num_experts_per_tok": 3, "moe_intermediate_size": 512, "norm_topk_prob": True}
FOUR_BITS = ("Q4_0", "Q4_K", "IQ4_NL", "MXFP4")


@dataclass(frozen=True)
class Case:
    name: str
    formats: tuple[str, ...]  # As --quantize spells them, or as stored.
    peer_formats: tuple[str, ...]
    prompt: int
    generated: int
    limit_target: float | None
    peer_target: float | None = None
    flags: tuple[str, ...] = ()

    @property
    def rate(self) -> str:
        return "prompt_tps" if self.generated == 1 else "generation_tps"


DECODE, PREFILL = Case("Decode", ("BF16",), ("BF16",), 16, 33, 0.88, 1.2), Case("Prefill", ("BF16",), (), 512, 1, 0.72)
CASES = [
    DECODE,
    replace(DECODE, formats=("fp8", "affine8"), peer_formats=("Q8_0",), limit_target=0.75),
    Case("Decode", ("nvfp4", "mxfp4", "affine4"), FOUR_BITS, 16, 33, 0.75, 1.6),
    Case("Decode after 8,192", ("nvfp4",), ("Q4_0",), 8192, 17, 0.75, 1.8),
    replace(PREFILL, peer_formats=("BF16",), peer_target=1.5),
    Case("Prefill", ("nvfp4", "mxfp4", "affine4"), FOUR_BITS, 512, 1, None, 1.6),
]
LAYERS = Case("Decode", ("BF16",), (), 16, 9, 0.88)
LARGE_CASES = [
    ("qwen3.8-27b", replace(LAYERS, flags=("--layers", "0:4"))),
    ("qwen3.8-27b", replace(PREFILL, flags=("--layers", "0:4"))),
    ("mistral-medium-3.5", replace(LAYERS, formats=("FP8",), limit_target=0.75, flags=("--layers", "0:3"))),
    ("muse-spark-open", replace(LAYERS, formats=("NVFP4",), limit_target=0.75, flags=("--layers", "1:2"))),
]


def start_peer(config: Path, case: Case, format_name: str, flash_attention: bool) -> Paced:
    flags = [config, format_name, case.prompt, case.generated, "--threads", THREADS]
    flags += ["--flash-attention"] if flash_attention else []
    return Paced(sys.executable, ROOT / "bench" / "peer.py", *flags)


def fastest_peer(stack: contextlib.ExitStack, config: Path, case: Case) -> tuple[str, Paced]:
    """Each setting challenges the best so far, in turns: the formats, and then the other way of attending."""

    def better(best: tuple[str, bool, Paced] | None, name: str, flash: bool) -> tuple[str, bool, Paced]:
        new = name, flash, stack.enter_context(start_peer(config, case, name, flash))
        if best is None:
            return new
        for peer in [best[2], new[2]] * 2:
            peer.take_turn()
        loser, winner = sorted([best, new], key=lambda each: max(each[2].figures(case.rate)))
        loser[2].close()
        winner[2].trials.clear()
        return winner

    best = None
    for name in case.peer_formats:
        best = better(best, name, case.generated == 1)
    assert best is not None
    name, flash, peer = better(best, best[0], not best[1])
    return name + (", flash" if flash else ""), peer


def limit_cell(case: Case, run: Benchmark, ceilings: Paced) -> str:
    """Each limit is the mean of those before and after the pass."""

    def limits(name: str) -> list[float]:
        return [statistics.mean(pair) for pair in zip(ceilings.figures(name), ceilings.figures(name)[1:], strict=False)]

    if case.generated > 1:
        read = [rate * run.result["bytes_per_token"] for rate in run.figures(case.rate)]
        cell = ratio_cell(read, limits("read_bytes_per_s"), case.limit_target)
        return f"{cell} of {statistics.median(limits('read_bytes_per_s')) / 1e9:.0f} GB/s"
    if case.limit_target is None:
        return ""
    flops = [run.result["prefill_flops"] / seconds for seconds in run.figures("ttft_s")]
    cell = ratio_cell(flops, limits("fma_flops"), case.limit_target) + " of FMA"
    has_dot = limits("bf16_dot_flops")[0] > 0
    return cell + (f"; {ratio_cell(flops, limits('bf16_dot_flops'), None)} of BF16 dot" if has_dot else "")


def measure(label: str, model: Path | str, case: Case, ceilings: Paced, passes: int) -> None:
    flags = ["--model", model, "--random-weights", *ONE_NODE, "-p", case.prompt, "-g", case.generated, *case.flags]
    flags += ["--reuse-prompt"] if case.generated > 1 and case.prompt > 512 else []
    with contextlib.ExitStack() as stack:
        peers = [fastest_peer(stack, Path(model), case)] if case.peer_formats else []
        runs = [
            stack.enter_context(Benchmark(passes, *flags, *(["--quantize", name] if name.islower() else [])))
            for name in case.formats
        ]
        ceilings.trials.clear()
        for program in [ceilings, *runs, *(peer for _, peer in peers)] * passes + [ceilings]:
            program.take_turn()
    for name, run in zip(case.formats, runs, strict=True):
        rates, against = run.figures(case.rate), ["", ""]
        for setting, peer in peers:
            against[0] = f"{statistics.median(peer.figures(case.rate)):.1f} ({setting})"
            against[1] = ratio_cell(rates, peer.figures(case.rate), case.peer_target)
        print_row(label, f"{case.name}, {name}", statistics.median(rates), limit_cell(case, run, ceilings), *against)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=7)
    parser.add_argument("--only", default="", metavar="REGEX", help="of rows such as 'Dense Decode, fp8'")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    print_heading("Model", "Case", "Tokens/s", "Against the limit", "llama.cpp", "Against it")
    with tempfile.TemporaryDirectory() as folder, Paced(BUILD / "yoke_ceilings", THREADS) as ceilings:
        cases: list[tuple[str, Path | str, Case]] = []
        for label, config in {"Dense": DENSE, "Experts": EXPERTS}.items():
            (path := Path(folder) / f"{label}.json").write_text(json.dumps(config))
            cases += [(label, path, replace(case, peer_formats=()) if arguments.no_peer else case) for case in CASES]
        cases += [(f"{model}, layers {case.flags[1]}", model, case) for model, case in LARGE_CASES]
        for label, model, case in cases:
            formats = tuple(name for name in case.formats if re.search(arguments.only, f"{label} {case.name}, {name}"))
            if formats:
                measure(label, model, replace(case, formats=formats), ceilings, arguments.passes)


if __name__ == "__main__":
    main()
