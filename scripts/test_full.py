"""Runs every suite, and ends with each one's result. One that fails does not stop the others.

The suites often leave a core idle, so the two runs of fixed length go on beside them. The fuzzers count CPU time, and
lose nothing at the lowest priority. The soak needs a fair share, and starts with the suites that mostly compile.

Each step has a session of its own. Ctrl-C and the other signals of STOP_SIGNALS end them all, but Ctrl-Z and SIGKILL
reach only this script.
"""

import contextlib
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

LOWEST_PRIORITY = 19
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT]
# How long an interrupted step may take to remove its namespaces and end its servers.
GRACE_S = 60.0


def stop(number: int, _: object) -> None:
    for each in STOP_SIGNALS:  # A second one would cut short the ending of the steps.
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


@contextlib.contextmanager
def running(command: list[str], output: BinaryIO | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a command in a session of its own, so that all of it can be interrupted: make passes few signals on."""
    job = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        yield job
    finally:
        if job.poll() is None:
            os.killpg(job.pid, signal.SIGINT)
            try:
                job.wait(GRACE_S)
            except subprocess.TimeoutExpired:
                os.killpg(job.pid, signal.SIGKILL)
                job.wait()


class Steps:
    """Runs targets of the Makefile, and keeps whether each passed."""

    def __init__(self) -> None:
        self.has_passed: dict[str, bool] = {}

    def run(self, *steps: str) -> None:
        for step in steps:
            with running(["make", *step.split()]) as job:
                self.has_passed[step] = job.wait() == 0

    @contextlib.contextmanager
    def beside(self, step: str, niceness: int = 0) -> Iterator[None]:
        """Runs a step during the block, and then waits for it and prints its output."""
        log = Path(f"build/{step}.log")
        log.parent.mkdir(exist_ok=True)
        print(f"make {step} runs in the background, and writes to {log}.", flush=True)
        with log.open("wb") as output, running(["nice", "-n", str(niceness), "make", step], output) as job:
            # Where Linux shares out the cores by session, `nice` alone counts only within one.
            with contextlib.suppress(OSError):
                Path(f"/proc/{job.pid}/autogroup").write_text(str(niceness))
            yield
            print(f"Waiting for make {step}.", flush=True)
            self.has_passed[step] = job.wait() == 0
        print(log.read_text(errors="replace"), flush=True)


def main() -> int:
    steps = Steps()
    has_all_tools = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    with steps.beside("fuzz", LOWEST_PRIORITY) if has_all_tools else contextlib.nullcontext():
        steps.run("test TEST_FILTER=", "test-sanitize")
        with steps.beside("soak"):
            steps.run("test-threads", *(["test-portable", "test-arm"] if has_all_tools else []))
    for step, has_passed in steps.has_passed.items():
        print(f"{'passed' if has_passed else 'FAILED'}: make {step}")
    if not has_all_tools:
        print("not run: make test-portable, test-arm and fuzz, which need x86-64 Linux")
    return 0 if all(steps.has_passed.values()) else 1


if __name__ == "__main__":
    # The steps hear nothing from the terminal. They are ended by SIGINT, so must not inherit ignoring it.
    for number in STOP_SIGNALS:
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    sys.exit(main())
