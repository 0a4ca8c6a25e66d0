"""Measures one node against the limits of this machine and against llama.cpp, which take turns with it."""

import argparse
import contextlib
import json
import operator
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from harness import (
    BUILD,
    DENSE,
    ONE_NODE,
    ROOT,
    THREADS,
    Benchmark,
    Json,
    Paced,
    builtin_shape,
    print_heading,
    print_row,
    ratio_cell,
    take_turns,
)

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
    Case("Decode after 8,192", ("nvfp4",), FOUR_BITS, 8192, 17, 0.75, 1.8),
    replace(PREFILL, peer_formats=("BF16",), peer_target=1.5),
    Case("Prefill", ("nvfp4", "mxfp4", "affine4"), FOUR_BITS, 512, 1, None, 1.6),
]
LAYERS = Case("Decode", ("BF16",), (), 16, 9, 0.88)
MUSE_LAYERS = replace(LAYERS, formats=("NVFP4",), limit_target=0.75, flags=("--layers", "2:4"))
LARGE_CASES = [
    ("Qwen 3.8 27B", "qwen3_5", replace(LAYERS, flags=("--layers", "0:4"))),
    ("Qwen 3.8 27B", "qwen3_5", replace(PREFILL, flags=("--layers", "0:4"))),
    ("Mistral Medium", "mistral3", replace(LAYERS, formats=("FP8",), limit_target=0.75, flags=("--layers", "0:3"))),
    ("Muse Spark", "muse_spark", MUSE_LAYERS),
]


def without_vocabulary(config: Json) -> Json:
    """Beside a few layers, the real output matrix would be most of what a token reads."""
    return config | {"text_config": config["text_config"] | {"vocab_size": 1024}}


@dataclass(frozen=True)
class PeerSetting:
    format_name: str
    flags: tuple[str, ...] = ("--flash-attention",)

    def start(self, config: Path, case: Case) -> Paced:
        sizes = [case.prompt, case.generated, "--threads", THREADS]
        return Paced(sys.executable, ROOT / "bench" / "peer.py", config, self.format_name, *sizes, *self.flags)

    def __str__(self) -> str:
        return ", ".join([self.format_name, *(flag.removeprefix("--") for flag in self.flags)])


def fastest(settings: list[PeerSetting], config: Path, case: Case) -> PeerSetting:
    """Each setting challenges the best so far, in turns."""
    if len(settings) == 1:
        return settings[0]
    with contextlib.ExitStack() as stack:
        best = settings[0], stack.enter_context(settings[0].start(config, case))
        for setting in settings[1:]:
            new = setting, stack.enter_context(setting.start(config, case))
            take_turns(3 if case.generated == 1 else 5, [best[1], new[1]])
            ratios = map(operator.truediv, new[1].figures(case.rate), best[1].figures(case.rate))
            loser, best = (best, new) if statistics.median(ratios) > 1 else (new, best)
            loser[1].close()
            best[1].trials.clear()
    return best[0]


def fastest_peer(config: Path, case: Case) -> PeerSetting:
    """The format is chosen on a short prompt, and the rest on one of up to 2,048 tokens."""
    short = replace(case, prompt=128 if case.generated == 1 else 16)
    name = fastest([PeerSetting(name) for name in case.peer_formats], config, short).format_name
    ways: list[tuple[str, ...]] = [("--flash-attention",), ()]
    if case.generated > 1:
        ways += [("--flash-attention", "--q8-cache")] if case.prompt > 512 else []
    else:
        # Its 4-bit formats have kernels of their own, which BLAS never replaces.
        ways += [("--flash-attention", "--blas" if name == "BF16" else "--small-chunks")]
    return fastest([PeerSetting(name, way) for way in ways], config, replace(case, prompt=min(case.prompt, 2048)))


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


def measure(label: str, model: Path, case: Case, ceilings: Paced, passes: int) -> None:
    flags = ["--model", model, "--random-weights", *ONE_NODE, "-p", case.prompt, "-g", case.generated, *case.flags]
    flags += ["--reuse-prompt"] if case.generated > 1 and case.prompt > 512 else []
    with contextlib.ExitStack() as stack:
        settings = [fastest_peer(model, case)] if case.peer_formats else []
        peers = [(setting, stack.enter_context(setting.start(model, case))) for setting in settings]
        runs = [
            stack.enter_context(Benchmark(passes, *flags, *(["--quantize", name] if name.islower() else [])))
            for name in case.formats
        ]
        ceilings.trials.clear()
        take_turns(passes, [ceilings, *runs, *(peer for _, peer in peers)])
        ceilings.take_turn()
    for name, run in zip(case.formats, runs, strict=True):
        rates, against = run.figures(case.rate), ["", ""]
        for setting, peer in peers:
            against[0] = f"{statistics.median(peer.figures(case.rate)):.1f} ({setting})"
            against[1] = ratio_cell(rates, peer.figures(case.rate), case.peer_target)
        print_row(label, f"{case.name}, {name}", statistics.median(rates), limit_cell(case, run, ceilings), *against)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=7, help="of decode; prefill has three")
    parser.add_argument("--only", default="", metavar="REGEX", help="of rows such as 'Dense Decode, fp8'")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    print_heading("Model", "Case", "Tokens/s", "Against the limit", "llama.cpp", "Against it")
    with tempfile.TemporaryDirectory() as folder, Paced(BUILD / "yoke_ceilings", THREADS) as ceilings:
        cases = [(label, config, case) for label, config in [("Dense", DENSE), ("Experts", EXPERTS)] for case in CASES]
        cases += [
            (f"{name}, layers {case.flags[1]}", without_vocabulary(builtin_shape(model_type)), case)
            for name, model_type, case in LARGE_CASES
        ]
        for label, config, case in cases:
            formats = tuple(name for name in case.formats if re.search(arguments.only, f"{label} {case.name}, {name}"))
            if formats:
                (model := Path(folder) / "config.json").write_text(json.dumps(config))
                chosen = replace(case, formats=formats, peer_formats=() if arguments.no_peer else case.peer_formats)
                measure(label, model, chosen, ceilings, 3 if case.generated == 1 else arguments.passes)


if __name__ == "__main__":
    main()
