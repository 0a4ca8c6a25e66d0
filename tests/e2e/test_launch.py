"""`yoke launch`, --hostfile and mpirun, with all ranks on this machine."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from paths import YOKE
from plain_checkpoint import write_plain_checkpoint

from cli import HANG_GUARD_S, Run, error_of, json_of, output_of, run, wait_until

MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
ENDLESS = ["--max-tokens", 16000, "--speculate", "off"]  # Random weights loop, so guessing would soon be done.


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_plain_checkpoint(tmp_path_factory.mktemp("launch") / "the model's é")


@pytest.fixture(scope="module")
def generate(model):
    return ["generate", "--model", model, "--prompt", "Once", "--precise", "--max-tokens", 12]


@pytest.fixture(scope="module")
def alone(generate):
    return json_of(*generate)["tokens"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_repeated_hosts_give_the_tokens_of_one_node_and_read_the_checkpoint_in_place(generate, alone):
    result = run("launch", "-n", 3, "--", *generate, "--json")
    assert json.loads(result.stdout)["tokens"] == alone
    assert "[rank 0 (127.0.0.1)] node 2: " in result.stderr
    assert result.stderr.count("sent no weights") == 2
    assert "The ring back end is for ranks on MLX" in result.stderr


def test_a_model_command_takes_a_hostfile_as_windows_saves_it(generate, alone, tmp_path):
    hostfile = tmp_path / "my hosts é.json"
    hostfile.write_text(json.dumps([{"ssh": "localhost"}, {"ssh": "127.0.0.1"}], indent=1), "utf-16", newline="\r\n")
    result = run(*generate, "--hostfile", hostfile, "--json")
    assert json.loads(result.stdout)["tokens"] == alone
    assert "node 1: " in result.stderr and "node 2: " not in result.stderr


@pytest.mark.parametrize(
    "spelling",
    [
        ["mlx_lm.benchmark"],
        ["/opt/venv/bin/mlx_lm.benchmark"],
        ["python3", "-m", "mlx_lm", "benchmark"],
        [YOKE, "benchmark"],
    ],
)
def test_without_a_separator_short_flags_stay_with_the_command(model, spelling):
    flags = ["--model", model, "-p", 5, "-g", 2, "-n", 1, "--hosts", "localhost,localhost", "--json"]
    report = json.loads(output_of("launch", "--python", "python3", *spelling, *flags))
    assert (report["prompt_tokens"], len(report["trials"]), len(report["nodes"])) == (5, 1, 2)


def test_standard_input_reaches_the_command(model):
    flags = ["--model", model, "--precise", "--max-tokens", 5]
    typed = "Hello\nAnd then?\n"
    assert output_of("launch", "-n", 2, "--", "mlx_lm.chat", *flags, stdin=typed) == output_of(
        "chat", *flags, stdin=typed
    )


def test_the_commands_own_failure_is_passed_on(model):
    usage = run("launch", "-n", 2, "--", "generate", "--nonsense", "--json")
    assert usage.returncode == 2 and "--nonsense" in json.loads(usage.stdout)["error"]
    assert usage.stderr.endswith("error: rank 0 (127.0.0.1) exited with status 2\n")
    assert run("launch", "-n", 2, "--", "generate", "-p", "Hi", "--model", model / "absent").returncode == 1


def test_a_killed_node_gives_the_launcher_its_status(generate):
    with Run("launch", "-n", 3, "--", *generate, *ENDLESS) as running:
        running.wait_for_output()
        nodes = [process for process in running.processes() if process.cmdline()[1] == "node"]
        nodes[0].children()[0].kill()
        running.wait_for_log(b"on 3 of 3 nodes")  # A rank alone is restarted.
        nodes[0].kill()
        result = running.finish()
    assert result.returncode == 128 + signal.SIGKILL
    assert (
        result.stderr.endswith("(127.0.0.1) was killed by signal 9 (Killed)\n") and "error: rank 0" not in result.stderr
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_every_process(generate, number):
    with Run("launch", "-n", 2, "--", *generate, *ENDLESS) as running:
        running.wait_for_output()
        (os.killpg if number == signal.SIGINT else os.kill)(running.head.pid, number)
        assert running.finish().returncode == -number


def test_a_bad_hostfile_is_refused_with_its_host_and_field(generate, tmp_path):
    hostfile = tmp_path / "hosts.json"
    hostfile.write_text(json.dumps([{"ssh": "localhost"}, {"ssh": "127.0.0.1", "rdma": [None, "rdma_en2"]}]))
    for command in (["launch", "--hostfile", hostfile, "--", *generate], [*generate, "--hostfile", hostfile]):
        assert error_of(*command).startswith(f'{hostfile}: host 1 (127.0.0.1): "rdma"[1] is "rdma_en2"; expected null')


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "mlx_lm.lora"], "'mlx_lm.lora' cannot be launched"),
        (["--hosts", "localhost,-V", "--", "generate"], "--hosts: found '-V'"),
        (["--env", "FAST", "--", "generate"], "--env: found 'FAST'; expected NAME=VALUE"),
        (["--backend", "gloo", "--", "generate"], "--backend: found 'gloo'"),
    ],
)
def test_wrong_usage(words, message):
    assert error_of("launch", *words, status=2).startswith(message)


def test_a_hostfile_after_the_separator_is_not_ignored(generate):
    result = run("launch", "--", *generate, "--hostfile", "hosts.json")
    assert result.returncode == 2 and "--hostfile: the launcher has chosen the hosts" in result.stderr


def test_statuses_survive_a_parent_that_ignores_its_children(generate):
    ignoring = (
        "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = [str(word) for word in (sys.executable, "-c", ignoring, YOKE, "launch", "-n", 2, "--", *generate)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=HANG_GUARD_S, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr


def test_a_missing_folder_is_named(generate, tmp_path):
    result = run("launch", "-n", 2, "--cwd", tmp_path / "absent", "--", *generate)
    assert result.returncode == 1
    assert f"error: rank 1 (127.0.0.1): the node did not start: cannot enter {tmp_path}/absent" in result.stderr


@pytest.mark.skipif(not MPIRUN, reason="needs mpirun")
def test_ranks_start_under_mpirun(generate, alone, tmp_path):
    mpirun = [MPIRUN, "-n", 4, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    command = [str(word) for word in (*mpirun, YOKE, *generate, "--json")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=HANG_GUARD_S, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["tokens"] == alone
    assert "node 3: " in result.stderr
    assert not list((tmp_path / "cache/yoke/jobs").iterdir())


def start_task(monkeypatch, rank, *command):
    """As srun does, which unlike mpirun leaves the other tasks running when one fails."""
    for name, value in {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": rank}.items():
        monkeypatch.setenv(name, str(value))
    return Run(*command)


def test_slurm_tasks_meet_despite_what_a_killed_job_left(generate, alone, tmp_path, monkeypatch):
    with start_task(monkeypatch, 0, *generate):
        wait_until(lambda: list(tmp_path.glob("cache/yoke/jobs/*/invitation")), "rank 0 invites the others")
    (folder,) = tmp_path.glob("cache/yoke/jobs/*")
    assert folder.stat().st_mode & 0o077 == 0
    with start_task(monkeypatch, 1, "generate", "--model", "/only/on/the/head") as node:
        with start_task(monkeypatch, 0, *generate, "--json") as head:
            assert json.loads(head.finish().stdout)["tokens"] == alone
        result = node.finish()
    assert (result.returncode, result.stdout) == (0, "")


def test_a_slurm_task_leaves_when_rank_0_fails(monkeypatch):
    command = ["generate", "-p", "Hi", "--model", "/absent"]
    with start_task(monkeypatch, 1, *command) as node, start_task(monkeypatch, 0, *command) as head:
        assert (head.finish().returncode, node.finish().returncode) == (1, 0)


def test_a_slurm_task_leaves_when_rank_0_has_gone_on_to_another_command(generate, tmp_path, monkeypatch):
    """Rank 0 waits to read its prompt, so it has met the task but not called it."""
    os.mkfifo(prompt := tmp_path / "prompt")
    with start_task(monkeypatch, 1, *generate) as node:
        with start_task(monkeypatch, 0, *generate[:3], "--prompt-file", prompt), prompt.open("w"):
            node.head.send_signal(signal.SIGSTOP)  # It misses the moment without a folder.
        with start_task(monkeypatch, 0, *generate):
            wait_until(lambda: list(tmp_path.glob("cache/yoke/jobs/*/invitation")), "rank 0 invites the others")
            node.head.send_signal(signal.SIGCONT)
            assert node.finish().returncode == 0
