"""The script behind `make test-full`, on a Makefile whose steps only leave marks."""

import platform
import signal
import subprocess
import sys

import psutil
import pytest
from paths import ROOT

from cli import HANG_GUARD_S

STEPS = ["test", "test-sanitize", "test-threads", "test-portable", "test-arm", "soak", "fuzz"]

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="some steps need x86-64 Linux"
)


def until(mark):
    return f"timeout {HANG_GUARD_S} sh -c 'until [ -e {mark} ]; do sleep 0.01; done'"


def start(folder, recipes):
    rules = [f"{step}:\n\t@touch {step}.began; {recipes.get(step, 'true')}\n" for step in STEPS]
    (folder / "Makefile").write_text("".join(rules))
    return subprocess.Popen(
        [sys.executable, ROOT / "scripts/test_full.py"], cwd=folder, stdout=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize("failing", [None, *STEPS])
def test_every_step_runs_and_any_failure_counts(tmp_path, failing):
    runner = start(tmp_path, {failing: "echo the cause; false"})
    output = runner.communicate(timeout=HANG_GUARD_S)[0]
    results = {line.split()[2]: line.split()[0] for line in output.splitlines()[-len(STEPS) :]}
    assert results == {step: "FAILED:" if step == failing else "passed:" for step in STEPS}
    assert {mark.stem for mark in tmp_path.glob("*.began")} == set(STEPS)
    assert (runner.returncode, "the cause" in output) == ((1, True) if failing else (0, False))


def test_the_fuzzers_and_the_soak_run_beside_the_suites(tmp_path):
    runner = start(tmp_path, dict.fromkeys(["fuzz", "soak"], until("test-arm.began")))
    assert "FAILED" not in runner.communicate(timeout=3 * HANG_GUARD_S)[0]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_stopping_it_ends_the_background_steps(tmp_path, stop):
    recipes = {step: f"echo $$$$ > {step}.id; mv {step}.id {step}.pid; exec sleep 600" for step in ["fuzz", "soak"]}
    with start(tmp_path, recipes) as runner:
        subprocess.run(f"{until('fuzz.pid')} && {until('soak.pid')}", shell=True, cwd=tmp_path, check=True)
        sleepers = [psutil.Process(int(file.read_text())) for file in tmp_path.glob("*.pid")]
        runner.send_signal(stop)
        assert runner.wait(HANG_GUARD_S) == 128 + stop
    assert [each.is_running() for each in sleepers] == [False, False]
