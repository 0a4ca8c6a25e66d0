"""Weights reach a node on another host once, as counted by the cable between them."""

import json
import os
import pty
import re
import signal

import pytest
from namespaces import Network
from paths import YOKE
from plain_checkpoint import write_plain_checkpoint

from cli import HANG_GUARD_S, json_of, wait_until

PIECE = 2.2e6
RATE_MBIT = 250
LINK_TRIAL = 3e6  # At each start the ranks time their link, with about 2 MB at this rate.


class Pair:
    def __init__(self, network, folder, model):
        self.network, self.cache = network, folder / "cache"
        (self.cable,) = network.cables
        key = folder / "key"
        key.write_text("a key that only this test's two hosts have")
        key.chmod(0o600)
        self.key_flags = ["--key-file", key]
        self.command = ["score", "--model", model, "--tokens", "1,2,3,4", "--precise"]

    def start_node(self, *flags):
        listen = f"{self.cable.address(1)}:7720"
        node = self.network.start(
            1, YOKE, "node", "--listen", listen, "--cache-dir", self.cache, *self.key_flags, *flags
        )
        assert node.stdout.readline().startswith("listening on"), node.stderr.read()

    def received(self):
        return self.network.counters(1, self.cable.device(1))[1]

    def start_head(self, *flags, **options):
        peers = ["--peers", f"{self.cable.address(1)}:7720", *self.key_flags, "--tensor", "--shares", "1,1"]
        return self.network.start(0, YOKE, *self.command, *peers, *flags, "--json", **options)

    def load(self, *flags):
        """Checks the answer against one node's. Gives the bytes that the node received, and the head's log."""
        before = self.received()
        output, log = self.start_head(*flags).communicate(timeout=HANG_GUARD_S)
        expected = json_of(*self.command, *flags)["logprobs"]
        assert json.loads(output).get("logprobs") == pytest.approx(expected, abs=1e-4), log
        return self.received() - before, log


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_plain_checkpoint(tmp_path_factory.mktemp("checkpoint"), hidden=1024, middle=4096)


@pytest.fixture
def pair(tmp_path, model, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    with Network(2, rate_mbit=RATE_MBIT, management=False) as network:
        yield Pair(network, tmp_path, model)


def half_of(model):
    return (model / "model.safetensors").stat().st_size / 2


def test_a_node_receives_its_share_once_and_a_flipped_byte_again(pair, model):
    pair.start_node()
    first, _ = pair.load()
    assert half_of(model) < first < 1.1 * half_of(model)

    second, log = pair.load()
    assert second < LINK_TRIAL and "sent no weights" in log

    victim = max(pair.cache.glob("*/*/*"), key=lambda path: path.stat().st_size)
    content = bytearray(victim.read_bytes())
    content[len(content) // 2] ^= 0x40
    victim.write_bytes(content)
    third, log = pair.load()
    assert third < PIECE + LINK_TRIAL and re.search(r"sent 2.1\d? MB .* 2.1\d? MB replaced what was damaged", log)


def test_quantised_weights_travel_quantised(pair, model):
    pair.start_node()
    received, _ = pair.load("--quantize", "fp8")
    assert half_of(model) / 2 < received < 1.1 * half_of(model) / 2


def test_an_interrupted_transfer_resumes_and_shows_its_progress(pair, model):
    pair.start_node()
    pair.cable.cap(40)
    head = pair.start_head()
    wait_until(lambda: len(list(pair.cache.glob("*/*/*"))) > 9, "weights arrive")
    progress = next(line for line in head.stderr if "%" in line)
    assert re.fullmatch(r"node 1.*: \d+% of [\d.]+ MB, [\d.]+ MB/s, \d+ s left\n", progress)
    head.send_signal(signal.SIGINT)
    head.communicate(timeout=HANG_GUARD_S)
    first = pair.received()
    assert 4 * PIECE < first < 0.9 * half_of(model)

    pair.cable.cap(RATE_MBIT)
    rest, _ = pair.load()
    assert first + rest < 1.1 * half_of(model) + 2 * PIECE


def test_a_node_reads_the_checkpoint_where_its_owner_says(pair, model):
    pair.start_node("--models", model.parent)
    received, log = pair.load()
    assert received < LINK_TRIAL and "its copy of the checkpoint" in log


def test_a_full_disk_only_costs_the_cache(pair, model):
    pair.cache.mkdir()
    prefix = pair.network.prefix
    small_disk = ["sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"', str(pair.cache)]
    pair.network.prefix = lambda host: prefix(host) + (small_disk if host == 1 else [])
    pair.start_node("--cache-size", "1GB")
    received, log = pair.load()
    assert received < 1.1 * half_of(model) and "did not fit its cache" in log


def test_a_terminal_gets_a_bar_that_makes_way_for_the_outcome(pair):
    pair.start_node()
    screen, terminal = pty.openpty()
    head = pair.start_head("--quantize", "fp8", stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    while b"Ready in" not in shown:
        shown += os.read(screen, 1000)
    assert head.wait(HANG_GUARD_S) == 0
    os.close(screen)
    assert re.search(rb"node 1 \[=+ *\] \d+% of [^\n]*\n\x1b\[1A\x1b\[Jnode 1: sent ", shown)
