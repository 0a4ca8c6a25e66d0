"""Runs the yoke program as a user does, and checks after every run that it left no process behind."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from paths import YOKE

HANG_GUARD_S = 120
PRECISE_TOLERANCE = 1e-4

# Under nohup or in the background these are ignored, which a child would inherit. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def wait_until(condition, what):
    deadline = time.monotonic() + HANG_GUARD_S
    while not condition():
        if time.monotonic() > deadline:
            pytest.fail(f"gave up waiting until {what}")
        time.sleep(0.005)


def has_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Run:
    """One command, in a process group of its own, which its ranks share. Leaving the block kills what remains."""

    def __init__(self, *arguments, stdout=subprocess.PIPE):
        self.command = [str(word) for word in (YOKE, *arguments)]
        pipe = subprocess.PIPE
        self.head = subprocess.Popen(self.command, stdin=pipe, stdout=stdout, stderr=pipe, start_new_session=True)
        self.output = self.log = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.head:
            for process in self.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def processes(self):
        """The living ones, in the order in which they were started."""
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
                if os.getpgid(pid) == self.head.pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    found.append(psutil.Process(pid))
        return sorted(found, key=lambda process: (process.pid - self.head.pid) % 2**32)  # Ids wrap around.

    def ranks(self, count):
        wait_until(lambda: len(self.processes()) == 1 + count or self.head.poll() is not None, "the ranks exist")
        assert self.head.poll() is None, self.finish().stderr
        return self.processes()[1:]

    def type(self, text):
        self.head.stdin.write(text.encode())
        self.head.stdin.flush()

    def read_more(self, stream):
        assert select.select([stream], [], [], HANG_GUARD_S)[0], f"{self.command} is silent"
        data = os.read(stream.fileno(), 1 << 16)
        assert data, self.finish().stderr
        return data

    def wait_for_output(self, condition=bool):
        while not condition(self.output):
            self.output += self.read_more(self.head.stdout)

    def wait_for_log(self, text):
        while text not in self.log:
            self.log += self.read_more(self.head.stderr)

    def wait_until_ready(self):
        self.wait_for_log(b"Ready in")

    def finish(self, stdin=None):
        output, log = self.head.communicate(stdin, timeout=HANG_GUARD_S)
        if self.head.returncode < 0:  # The ranks of a head that was killed follow it a moment later.
            wait_until(lambda: not self.processes(), "the ranks have gone")
        assert self.processes() == []
        output, log = self.output + (output or b""), self.log + log
        return subprocess.CompletedProcess(self.command, self.head.returncode, output.decode(), log.decode())


def run(*arguments, stdin=None):
    with Run(*arguments) as running:
        return running.finish(stdin.encode() if isinstance(stdin, str) else stdin)


def output_of(*arguments, stdin=None):
    result = run(*arguments, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return result.stdout


def json_of(*arguments, stdin=None):
    return json.loads(output_of(*arguments, "--json", stdin=stdin))


def only_error(result, status=1):
    """The message of a failed run, whose log must hold nothing else but the progress of starting."""
    assert result.returncode == status, result.stderr
    progress = ("Plan: ", "Loading: ", "node ", "Ready in ", "Reading the prompt: ")
    lines = [line for line in result.stderr.splitlines() if not line.startswith(progress)]
    assert len(lines) == 1 and lines[0].startswith("error: "), result.stderr
    return lines[0].removeprefix("error: ")


def error_of(*arguments, status=1, stdin=None):
    result = run(*arguments, "--json", stdin=stdin)
    message = only_error(result, status)
    assert json.loads(result.stdout) == {"error": message}
    return message


def comma_list(values):
    return ",".join(map(str, values))


def logits_of(model, tokens, *flags):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "logits.npy"
        output_of("score", "--model", model, "--tokens", comma_list(tokens), "--logits", path, *flags)
        return np.load(path)


def worst_error(logits, expected):
    """The largest relative L2 error of a row, so that one wrong position cannot hide among the others."""
    assert logits.shape == expected.shape and logits.dtype == np.float32
    return float(np.max(np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)))
