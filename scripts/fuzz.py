"""Runs the targets of tests/fuzz under libFuzzer, AddressSanitizer and UndefinedBehaviorSanitizer.

Each runs until it has had so many seconds of CPU time, counting those of earlier runs of the same program: corpora,
logs and tallies stay in build-fuzz/campaigns, which you remove to start afresh. A target stops at a finding. Its input
is kept there, and is tried again by each later run, until it passes. If it passes on the very program that failed, it
leaves a log, which counts as open until you remove it. Only an input that was slow just once is excused.
"""

import argparse
import hashlib
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build-fuzz"
TOOLS, CLANG = ROOT / ".deps/build", ROOT / ".deps/fuzz/bin"
TARGETS = sorted(path.stem for path in (ROOT / "tests/fuzz/targets").glob("*.cpp"))

# The targets take turns of growing length, so that each finds its shallow faults early.
FIRST_TURN_S, LONGEST_TURN_S = 30, 150
# One input that needs more is a finding. libFuzzer's own limit is on the wall clock, so it only raises a suspicion.
INPUT_CPU_S, INPUT_WALL_S = 10, 120
SLOW_FINDINGS = ("timeout-", "slow-unit-")
LIMITS = ["-max_len=4096", "-rss_limit_mb=3000", "-malloc_limit_mb=1000"]


@dataclass
class Tally:
    cpu_s: float = 0
    executions: int = 0
    edges: int = 0
    fixed: int = 0
    program_sha256: str = ""
    earlier_programs_cpu_s: float = 0

    @property
    def program_cpu_s(self) -> float:
        return self.cpu_s - self.earlier_programs_cpu_s


def build(targets: list[str], jobs: int) -> None:
    for environment in ("build", "xgrammar", "fuzz"):
        subprocess.run([ROOT / "scripts/setup.sh", environment], check=True)
    settings = {
        "CMAKE_BUILD_TYPE": "Fuzz",
        "CMAKE_C_COMPILER": CLANG / "clang",
        "CMAKE_CXX_COMPILER": CLANG / "clang++",
        "CMAKE_CXX_FLAGS": "-O1 -gline-tables-only -w -D_GLIBCXX_ASSERTIONS",
        "CMAKE_DISABLE_FIND_PACKAGE_MLX": "ON",
        "CMAKE_LINKER_TYPE": "LLD",
        "CMAKE_MAKE_PROGRAM": TOOLS / "bin/ninja",
        "CMAKE_PREFIX_PATH": TOOLS,
        "YOKE_CUDA": "OFF",
        "YOKE_LIBFUZZER": "ON",
        "YOKE_SANITIZERS": "fuzzer-no-link,address,undefined",
        "YOKE_WARNINGS_AS_ERRORS": "OFF",
    }
    cmake, definitions = TOOLS / "bin/cmake", [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run([cmake, "-S", ROOT, "-B", BUILD, "-GNinja", "--log-level=NOTICE", *definitions], check=True)
    subprocess.run(
        [cmake, "--build", BUILD, f"-j{jobs}", "--target", *(f"fuzz_{name}" for name in targets)], check=True
    )


class Campaign:
    def __init__(self, name: str) -> None:
        self.name, self.program, self.folder = name, BUILD / "tests" / f"fuzz_{name}", BUILD / "campaigns" / name
        for part in ("corpus", "findings", "unrepeated"):
            (self.folder / part).mkdir(parents=True, exist_ok=True)
        # No turn begins while a finding is open, so the last one's log holds the trace of each.
        self.turn_log, self.tally_file = self.folder / "last.log", self.folder / "tally.json"
        self.tally = Tally(**json.loads(self.tally_file.read_text())) if self.tally_file.exists() else Tally()

    def findings(self) -> list[Path]:
        return sorted(path for path in (self.folder / "findings").iterdir() if path.suffix != ".log")

    def unrepeated(self) -> list[Path]:
        return sorted((self.folder / "unrepeated").iterdir())

    def resume(self) -> None:
        digest = hashlib.sha256(self.program.read_bytes()).hexdigest()
        has_changed = digest != self.tally.program_sha256
        if has_changed:
            self.tally.program_sha256, self.tally.earlier_programs_cpu_s = digest, self.tally.cpu_s
        self.retry_findings(has_changed)

    def execute(self, arguments: list[str | Path], cpu_limit: str, log: Path, stack_depth: int) -> tuple[int, float]:
        """The exit status and the CPU seconds of a run. A soft limit stops the driver; a hard one kills it."""
        limited = ["sh", "-c", f'ulimit {cpu_limit}; exec "$@"', "sh"]
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, log.open("wb") as output:
            environment = os.environ | {
                "TMPDIR": scratch,
                "ASAN_SYMBOLIZER_PATH": str(CLANG / "llvm-symbolizer"),
                "ASAN_OPTIONS": f"malloc_context_size={stack_depth}",  # Noting each allocation's stack is slow.
                "UBSAN_OPTIONS": "print_stacktrace=1",
            }
            command = [*limited, self.program, *LIMITS, *arguments]
            with subprocess.Popen(command, stdout=output, stderr=output, env=environment) as process:
                _, status, usage = os.wait4(process.pid, 0)
        return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime

    def retry_findings(self, has_program_changed: bool) -> None:
        """Moves those that pass on their own into the corpus. The others get a log of their failure."""
        for path in self.findings():
            log = path.with_suffix(".log")
            was_confirmed = log.exists()
            if self.execute(["-timeout=0", path], f"-t {INPUT_CPU_S}", log, 30)[0] != 0:
                continue
            if has_program_changed:
                self.tally.fixed += was_confirmed
            elif was_confirmed or not path.name.startswith(SLOW_FINDINGS):
                shutil.copy(self.turn_log, self.folder / "unrepeated" / log.name)
            path.rename(self.folder / "corpus" / path.name)
            log.unlink()
        self.save()

    def take_turn(self, goal_s: float) -> None:
        had_s = self.tally.program_cpu_s
        turn_s = math.ceil(min(goal_s - had_s, max(had_s, FIRST_TURN_S), LONGEST_TURN_S))
        subprocess.run([self.program, f"--export={self.folder}"], check=True)
        log = self.turn_log
        options = [f"-dict={self.folder}/dictionary", f"-artifact_prefix={self.folder}/findings/"]
        options += [f"-timeout={INPUT_WALL_S}", f"-report_slow_units={INPUT_CPU_S}", "-print_final_stats=1"]
        options += ["-mutate_depth=2"]  # Few documents are still accepted after more changes at once.
        status, used = self.execute(
            [*options, self.folder / "corpus", self.folder / "seeds"], f"-S -t {turn_s}", log, 0
        )
        if status != 0 and not self.findings():
            sys.exit(f"error: fuzz_{self.name} ended with status {status} and saved no input; see {log}")
        self.tally.cpu_s += used
        text = log.read_text(errors="replace")
        self.tally.executions += sum(map(int, re.findall(r"number_of_executed_units: (\d+)", text)))
        self.tally.edges = max(map(int, re.findall(r" cov: (\d+)", text)), default=self.tally.edges)
        self.retry_findings(has_program_changed=False)

    def save(self) -> None:
        draft = self.tally_file.with_suffix(".partial")
        draft.write_text(json.dumps(asdict(self.tally)))
        draft.replace(self.tally_file)


def run(campaigns: list[Campaign], seconds: float, jobs: int) -> None:
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(Campaign.resume, campaigns))
        turns: dict[Future[None], Campaign] = {}
        while True:
            resting = [each for each in campaigns if each not in turns.values()]
            due = [each for each in resting if each.tally.program_cpu_s < seconds and not each.findings()]
            for each in sorted(due, key=lambda each: each.tally.program_cpu_s)[: jobs - len(turns)]:
                turns[pool.submit(each.take_turn, seconds)] = each
            if not turns:
                return
            for turn in wait(turns, return_when=FIRST_COMPLETED).done:
                del turns[turn]
                turn.result()


def report(campaigns: list[Campaign]) -> None:
    print("| Target | CPU seconds | On the latest program | Executions | Edges covered | Findings fixed | Open |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for each in campaigns:
        tally, open_count = each.tally, len(each.findings() + each.unrepeated())
        work = f"{tally.cpu_s:.0f} | {tally.program_cpu_s:.0f} | {tally.executions:,} | {tally.edges:,}"
        print(f"| {each.name} | {work} | {tally.fixed} | {open_count} |")
    for each in campaigns:
        for path in each.findings():
            print(f"\nSee {path.with_suffix('.log')}, or run\n  {each.program} {path}")
        for log in each.unrepeated():
            print(f"\nSee {log}. Its input passes alone, and has joined the corpus. Remove the log to close it.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time for each target (default: 600)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="how many run at once")
    parser.add_argument("--no-build", action="store_true", help="use the programs as they are")
    parser.add_argument("--report", action="store_true", help="only print the tallies so far")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}; expected some of {', '.join(TARGETS)}")
    targets = arguments.targets or TARGETS

    campaigns = [Campaign(name) for name in targets]
    if not arguments.report:
        if not arguments.no_build:
            build(targets, arguments.jobs)
        run(campaigns, arguments.seconds, arguments.jobs)
    report(campaigns)
    return 1 if any(each.findings() or each.unrepeated() for each in campaigns) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: {Path(error.cmd[0]).name} failed with status {error.returncode}")
