"""The script behind `make test-full`, on a Makefile whose steps only leave marks."""

import importlib.util
import os
import platform
import signal
import subprocess
import sys

import psutil
import pytest
from paths import ROOT

from cli import HANG_GUARD_S, has_gone, wait_until

STEPS = ["test", "test-sanitize", "test-threads", "test-portable", "test-arm", "soak", "fuzz"]

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="some steps need x86-64 Linux"
)


def until(mark):
    return f"timeout {HANG_GUARD_S} sh -c 'until [ -e {mark} ]; do sleep 0.01; done'"


def start(folder, recipes, *prefix):
    rules = [f"{step}:\n\t@touch {step}.began; {recipes.get(step, 'true')}\n" for step in STEPS]
    (folder / "Makefile").write_text("".join(rules))
    command = [*prefix, sys.executable, ROOT / "scripts/test_full.py"]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True)


@pytest.mark.parametrize("failing", [None, *STEPS])
def test_every_step_runs_and_any_failure_counts(tmp_path, failing):
    runner = start(tmp_path, {failing: "echo the cause; false"})
    output = runner.communicate(timeout=HANG_GUARD_S)[0]
    results = {line.split()[2]: line.split()[0] for line in output.splitlines()[-len(STEPS) :]}
    assert results == {step: "FAILED:" if step == failing else "passed:" for step in STEPS}
    assert {mark.stem for mark in tmp_path.glob("*.began")} == set(STEPS)
    assert (runner.returncode, "the cause" in output) == ((1, True) if failing else (0, False))


def test_the_fuzzers_and_the_soak_run_beside_the_suites(tmp_path):
    recipes = {"test": until("fuzz.began"), "test-threads": until("soak.began")}
    with start(tmp_path, recipes | dict.fromkeys(["fuzz", "soak"], until("test-arm.began"))) as runner:
        assert runner.wait() == 0, runner.stdout.read()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGQUIT])
def test_stopping_it_ends_every_step(tmp_path, send, stop):
    steps = ["fuzz", "soak", "test-threads"]
    sleeper = "sh -c 'echo $$$$ > $@.id; mv $@.id $@.pid; exec sleep 600'"
    recipes = dict.fromkeys(steps, f"{sleeper} || true")  # As in `make test`, the suite is not make's own child.
    with start(tmp_path, recipes) as runner:
        subprocess.run(" && ".join(until(f"{step}.pid") for step in steps), shell=True, cwd=tmp_path, check=True)
        sleepers = [psutil.Process(int(file.read_text())) for file in tmp_path.glob("*.pid")]
        send(runner.pid, stop)
        assert runner.wait(HANG_GUARD_S) == 128 + stop
    assert len(sleepers) == len(steps)
    wait_until(lambda: all(map(has_gone, sleepers)), "every step has ended")


def test_a_step_that_ignores_the_interrupt_is_killed(tmp_path):
    spec = importlib.util.spec_from_file_location("runner", ROOT / "scripts/test_full.py")
    runner = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(runner)
    runner.GRACE_S = 0.1
    mark = tmp_path / "deaf"
    with runner.running(["sh", "-c", f'trap "" INT; touch "$0"; exec sleep {HANG_GUARD_S}', mark]) as job:
        wait_until(mark.exists, "the step ignores interrupts")
    assert job.returncode == -signal.SIGKILL


def test_under_nohup_it_outlives_its_terminal(tmp_path):
    with start(tmp_path, {"test": until("hung-up")}, "nohup") as runner:
        subprocess.run(until("test.began"), shell=True, cwd=tmp_path, check=True)
        os.killpg(runner.pid, signal.SIGHUP)
        (tmp_path / "hung-up").touch()
        assert runner.wait(HANG_GUARD_S) == 0
