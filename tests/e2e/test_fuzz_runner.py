"""The script behind `make fuzz`, on stand-ins for its targets."""

import json
import shutil
import subprocess
import sys

import pytest
from paths import ROOT

from cli import HANG_GUARD_S

# Of the script's calls, a turn is the one that names a dictionary, and a retry the one without a time limit.
STAND_IN = """#!/bin/sh
case "$*" in
  *-dict=*) echo {name} >> turns; {turn};;
  *-timeout=0*) {retry};;
esac
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fuzzers need Linux")


def add_target(folder, name, turn="true", retry="true"):
    source, program = folder / f"tests/fuzz/targets/{name}.cpp", folder / f"build-fuzz/tests/fuzz_{name}"
    for path in (source, program):
        path.parent.mkdir(parents=True, exist_ok=True)
    source.touch()
    program.write_text(STAND_IN.format(name=name, turn=turn, retry=retry))
    program.chmod(0o755)


def finding(kind):
    """A turn of target `a` that fails, the first time only."""
    return f"mkdir found || exit 0; touch build-fuzz/campaigns/a/findings/{kind}-1; echo the trace; exit 1"


def fuzz(folder):
    """The result of a run so short that any turn completes it, and the targets that had one."""
    (folder / "scripts").mkdir(exist_ok=True)
    (folder / "turns").write_text("")
    script = shutil.copy(ROOT / "scripts/fuzz.py", folder / "scripts")
    command = [sys.executable, script, "--no-build", "--seconds", "1e-6", "--jobs", "2"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=HANG_GUARD_S, check=False)
    return result, set((folder / "turns").read_text().split())


def test_only_a_changed_program_is_fuzzed_again(tmp_path):
    for name in "abc":
        add_target(tmp_path, name)
    assert fuzz(tmp_path)[1] == set("abc")
    assert fuzz(tmp_path)[1] == set()
    add_target(tmp_path, "b", turn="echo changed")
    result, fuzzed = fuzz(tmp_path)
    assert (result.returncode, fuzzed) == (0, {"b"})


def test_a_changed_program_starts_its_time_afresh(tmp_path):
    add_target(tmp_path, "a", turn="ulimit -S -t > turn_s")
    campaign = tmp_path / "build-fuzz/campaigns/a"
    campaign.mkdir(parents=True)
    (campaign / "tally.json").write_text(json.dumps({"cpu_s": 600, "executions": 7}))
    assert "| a | 600 | 0 | 7 |" in fuzz(tmp_path)[0].stdout
    assert (tmp_path / "turn_s").read_text() == "1\n"


def test_a_slow_turn_holds_up_no_other(tmp_path):
    add_target(tmp_path, "a", turn=f"timeout {HANG_GUARD_S} sh -c 'until grep -q c turns; do sleep 0.01; done'")
    for name in "bc":
        add_target(tmp_path, name)
    result, fuzzed = fuzz(tmp_path)
    assert (result.returncode, fuzzed) == (0, set("abc"))


def test_a_finding_is_open_until_its_input_passes(tmp_path):
    add_target(tmp_path, "a", turn=finding("crash"), retry="false")
    assert [fuzz(tmp_path)[0].returncode for _ in range(2)] == [1, 1]
    add_target(tmp_path, "a")
    result, fuzzed = fuzz(tmp_path)
    assert (result.returncode, fuzzed) == (0, {"a"})
    assert result.stdout.endswith("| 1 | 0 |\n")


@pytest.mark.parametrize("kind", ["crash", "leak", "oom"])
def test_a_fault_that_does_not_recur_keeps_its_trace(tmp_path, kind):
    add_target(tmp_path, "a", turn=finding(kind))
    log = tmp_path / f"build-fuzz/campaigns/a/unrepeated/{kind}-1.log"
    for _ in range(2):
        result = fuzz(tmp_path)[0]
        assert (result.returncode, str(log) in result.stdout, log.read_text()) == (1, True, "the trace\n")
    log.unlink()
    assert fuzz(tmp_path)[0].returncode == 0


@pytest.mark.parametrize("first_retry", ["exit 1", "kill $PPID"], ids=["repeats once", "run is stopped"])
@pytest.mark.parametrize("kind", ["crash", "timeout"])
def test_only_a_change_fixes_a_finding(tmp_path, kind, first_retry):
    add_target(tmp_path, "a", turn=finding(kind), retry=f"mkdir retried || exit 0; {first_retry}")
    assert fuzz(tmp_path)[0].returncode != 0
    result = fuzz(tmp_path)[0]
    assert (result.returncode, "| 0 | 1 |\n" in result.stdout) == (1, True)
    assert (tmp_path / f"build-fuzz/campaigns/a/unrepeated/{kind}-1.log").read_text() == "the trace\n"


@pytest.mark.parametrize("kind", ["timeout", "slow-unit"])
def test_an_input_that_was_only_slow_on_a_busy_machine_is_no_finding(tmp_path, kind):
    add_target(tmp_path, "a", turn=finding(kind))
    assert fuzz(tmp_path)[0].returncode == 0
