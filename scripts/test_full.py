"""Runs every suite in turn, and ends with each one's result. One that fails does not stop the others.

The suites often leave a core idle, so the fuzzers run beside them at the lowest priority. That costs the fuzzers
nothing, as they count CPU time. The soak would disturb the suites, so it comes last, beside the fuzzers alone.
"""

import platform
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

FUZZ_LOG = Path("build/fuzz.log")
LOWEST_PRIORITY = ("nice", "-n", "19")


@dataclass
class Outcome:
    arguments: str
    has_passed: bool
    minutes: float


def make(arguments: str, prefix: tuple[str, ...] = (), log: IO[bytes] | None = None) -> Outcome:
    began = time.monotonic()
    command = [*prefix, "make", *arguments.split()]
    status = subprocess.run(command, stdout=log, stderr=log).returncode
    return Outcome(arguments, status == 0, (time.monotonic() - began) / 60)


def run_everything() -> list[Outcome]:
    suites = ["test TEST_FILTER=", "test-sanitize", "test-threads"]
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        print("test-portable, test-arm and fuzz are left out: they need x86-64 Linux.", flush=True)
        return [*map(make, suites), make("soak")]
    print(f"make fuzz runs in the background, and writes to {FUZZ_LOG}.", flush=True)
    FUZZ_LOG.parent.mkdir(exist_ok=True)
    with FUZZ_LOG.open("wb") as log, ThreadPoolExecutor(1) as background:
        fuzzing = background.submit(make, "fuzz", LOWEST_PRIORITY, log)
        outcomes = [*map(make, [*suites, "test-portable", "test-arm"]), make("soak", LOWEST_PRIORITY)]
        if not fuzzing.done():
            print("Waiting for make fuzz.", flush=True)
        outcomes.append(fuzzing.result())
    print(FUZZ_LOG.read_text(errors="replace"))
    return outcomes


def main() -> int:
    outcomes = run_everything()
    for each in outcomes:
        print(f"{'passed' if each.has_passed else 'FAILED'} in {each.minutes:3.0f} min: make {each.arguments}")
    return 0 if all(each.has_passed for each in outcomes) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
