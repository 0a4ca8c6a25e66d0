"""For tests and benchmarks of faults: a server that is watched closely, its streams, and ways to disturb a process."""

import contextlib
import ctypes
import http.client
import json
import os
import signal
import socket
import subprocess
import threading
import time

import psutil
import pytest
from paths import YOKE

from cli import HANG_GUARD_S, wait_until


class Server:
    """`yoke serve` on the loopback of this machine or, given a `network`, of its host 0. It may still be loading."""

    def __init__(self, *flags, network=None, port=0):
        self.network, self.lines, self.port = network, [], None
        self.on_line = lambda line: None
        command = [*(network.prefix(0) if network else []), YOKE, "serve", "--port", port, *flags]
        pipe = subprocess.PIPE
        self.head = subprocess.Popen(
            [str(word) for word in command], stdout=pipe, stderr=pipe, text=True, start_new_session=True
        )
        self.process = psutil.Process(self.head.pid)
        self._reader = threading.Thread(target=self._read_log)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.head.kill()  # Its ranks follow it.
        self._reader.join()
        with self.head:
            pass

    def _read_log(self):
        for line in self.head.stderr:
            self.lines.append(line)
            self.on_line(line)

    def log(self):
        return "".join(self.lines)

    def ready(self):
        if self.port is None:
            url = self.head.stdout.readline()
            assert url.startswith("http://127.0.0.1:"), self.log()
            self.port = int(url.rsplit(":", 1)[1])
        return self

    def ranks(self):
        """The local ones, oldest first."""
        return living_children(self.process)

    def _new_socket(self):
        if not self.network:
            return socket.socket()
        with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{self.network.name(0)}") as theirs:
            os.setns(theirs, os.CLONE_NEWNET)
            try:
                return socket.socket()
            finally:
                os.setns(own, os.CLONE_NEWNET)

    @contextlib.contextmanager
    def open(self, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.sock = self._new_socket()
            connection.sock.settimeout(HANG_GUARD_S)
            connection.sock.connect(("127.0.0.1", self.port))
            connection.request("POST" if body else "GET", path, body and json.dumps(body))
            with connection.getresponse() as response:
                yield response

    def json(self, path, body=None):
        """Gives the status and the body."""
        with self.open(path, body) as response:
            return response.status, json.load(response)

    def cluster(self):
        return self.json("/v1/cluster")[1]

    def states(self):
        return [node["state"] for node in self.cluster()["nodes"]]

    def faults(self):
        return [(fault["kind"], fault["node"]) for fault in self.cluster()["faults"]]

    def metric(self, name):
        """Summed over its labels."""
        with self.open("/metrics") as response:
            pairs = [line.rsplit(" ", 1) for line in response.read().decode().splitlines()]
        return sum(float(value) for key, value in pairs if key.split("{")[0] == f"yoke_{name}")

    def wait_until_whole(self):
        def is_whole():
            time.sleep(0.05)
            return set(self.states()) == {"ready"}

        wait_until(is_whole, "every node is ready")


class Stream(threading.Thread):
    """One streamed request, read as it comes."""

    def __init__(self, server, body, path="/v1/completions"):
        super().__init__(daemon=True)
        self.server, self.path = server, path
        self.body = {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}} | body
        self.events, self.times, self.comments, self.status = [], [], 0, None
        self.start()

    def run(self):
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            self.server.open(self.path, self.body) as response,
        ):
            self.status = response.status
            for line in response:
                self.comments += line.startswith(b":")
                if line.startswith(b"data: {"):
                    self.events.append(json.loads(line[6:]))
                    self.times.append(time.monotonic())

    def wait_for_events(self, count=1):
        wait_until(lambda: len(self.events) >= count or not self.is_alive(), "the stream has begun")
        return self

    def end(self):
        self.join(HANG_GUARD_S)
        assert not self.is_alive(), self.server.log()
        return self

    def error(self):
        return self.end().events[-1]["error"]["message"]

    def outcome(self):
        """All that must not depend on a fault, and apart from that the log-probabilities, which may round otherwise."""
        events = self.end().events
        assert self.status == 200 and events and "usage" in events[-1], (events[-1:], self.server.log())
        choices = [choice for event in events for choice in event["choices"]]
        odds = [choice.get("logprobs") or {} for choice in choices]
        usage = events[-1]["usage"]
        return {
            "text": "".join(choice.get("text") or choice.get("delta", {}).get("content") or "" for choice in choices),
            "tokens": [token for each in odds for token in each.get("tokens", [])],
            "reason": choices[-1]["finish_reason"],
            "usage": (usage["prompt_tokens"], usage["completion_tokens"]),
        }, [value for each in odds for value in each.get("token_logprobs", [])]

    def assert_same_as(self, undisturbed):
        (found, logprobs), (expected, expected_logprobs) = self.outcome(), undisturbed.outcome()
        assert found == expected, self.server.log()
        assert logprobs == pytest.approx(expected_logprobs, abs=1e-3)


def living_children(process):
    children = []
    for child in process.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.status() != psutil.STATUS_ZOMBIE:
                children.append(child)
    return sorted(children, key=lambda child: (child.create_time(), child.pid))


@contextlib.contextmanager
def held(process):
    """Stops a process for the block. A head that is held for a moment cannot leave the phase that it is in."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def stalled(rank):
    """Stops the compute thread of a rank, as a debugger does, and leaves its other threads running."""
    libc, seize, interrupt, all_threads = ctypes.CDLL(None), 0x4206, 0x4207, 0x40000000
    if libc.ptrace(seize, rank.pid, None, None) != 0:
        pytest.skip("this system does not allow ptrace")
    libc.ptrace(interrupt, rank.pid, None, None)

    def pass_on_its_end():
        # Its parent hears of its end only after its tracer has.
        while os.WIFSTOPPED(os.waitpid(rank.pid, all_threads)[1]):
            pass

    waiter = threading.Thread(target=pass_on_its_end)
    waiter.start()
    try:
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            rank.kill()
        waiter.join()
