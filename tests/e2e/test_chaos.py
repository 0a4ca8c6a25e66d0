"""Seeded faults in a cluster of four namespaces, under concurrent streams that must not notice them."""

import collections
import contextlib
import itertools
import random
import re
import string
import threading

import psutil
import pytest
from disturbances import Server, Stream, held, living_children
from namespaces import MANAGEMENT_DEVICE, Network
from nodes import Node, write_key
from plain_checkpoint import write_checkpoint

from cli import HANG_GUARD_S, wait_until

HOSTS = 4
KINDS, PHASES = ["kill", "freeze", "cable", "partition"], ["loading", "prefill", "decode"]
SETTINGS = [
    {"temperature": 0},
    {"temperature": 0.9, "top_p": 0.9, "frequency_penalty": 0.3, "repetition_penalty": 1.2},
    {"temperature": 1.2, "top_k": 20, "presence_penalty": 0.5},
]


class Chaos:
    """Host 0 runs the head and rank 0, and the others a node each. A second server there is never disturbed."""

    def __init__(self, stack, folder, layout, seed):
        self.stack, self.folder, self.dice = stack, folder, random.Random(seed)
        # The head ships weights over the slow network, and the nodes keep none, so that loading takes a while.
        self.network = stack.enter_context(Network(HOSTS, cables=2, management_mbit=100))
        self.key = write_key(folder / "key")
        self.nodes = {host: self.start_node(host) for host in range(1, HOSTS)}
        model = write_checkpoint(folder / "model", intermediate_size=416)
        flags = ["--model", model, "--precise", "--threads", 1, "--max-context", 1024, "--decode-concurrency", 4]
        self.undisturbed = stack.enter_context(Server(*flags, network=self.network)).ready()
        flags += ["--peers", ",".join(map(self.network.management_address, self.nodes)), "--key-file", self.key]
        flags += [layout, "--prefill-step-size", 8, "--fault-deadline", 2]
        self.server = stack.enter_context(Server(*flags, network=self.network))

    def start_node(self, host):
        flags = ["--key-file", self.key, "--cache-size", "1kB"]
        node = Node(self.folder / f"host{host}", *flags, prefix=self.network.prefix(host), listen=None)
        return self.stack.enter_context(node)

    def owner(self, host):
        return psutil.Process(self.nodes[host].process.pid) if host else self.server.process

    def rank(self, host):
        """None at a moment when it is being replaced."""
        return next(iter(living_children(self.owner(host))), None)

    # Each of these does some harm, and leaves the undoing of it on `cure`.

    def kill(self, cure):
        host = self.dice.randrange(HOSTS)
        if host and self.dice.random() < 0.3:
            self.nodes[host].__exit__()
            cure.callback(lambda: self.nodes.update({host: self.start_node(host)}))
        elif rank := self.rank(host):
            rank.kill()

    def freeze(self, cure):
        host = self.dice.randrange(HOSTS)
        whole_machine = [self.owner(host)] if host and self.dice.random() < 0.3 else []
        for process in filter(None, [*whole_machine, self.rank(host)]):
            process.suspend()
            cure.callback(lambda process=process: process.is_running() and process.resume())

    def cable(self, cure):
        """One that carries a node's control channel or, as the log last said, the data of two neighbouring ranks."""
        host = self.dice.randrange(1, HOSTS)
        if self.dice.random() < 0.3:
            return self.unplug(cure, host, MANAGEMENT_DEVICE)
        ways = re.findall(rf"node {host - 1} to node {host}: tcp \S+ \S+ to (\S+)", self.server.log())
        return self.unplug(cure, host, ways[-1] if ways else MANAGEMENT_DEVICE)

    def partition(self, cure):
        """One or two hosts lose their cables to the rest, and the switch drops their packets without a sign."""
        island = set(self.dice.sample(range(1, HOSTS), self.dice.randint(1, 2)))
        for host in island:
            cut = [cable for cable in self.network.cables if set(cable.hosts) & island == {host}]
            self.unplug(cure, host, *(cable.device(host) for cable in cut))
            self.network.ip("switch", f"link set port{host} nomaster")
            cure.callback(self.network.ip, "switch", f"link set port{host} master bridge0")

    def unplug(self, cure, host, *devices):
        self.network.ip(host, *(f"link set {device} down" for device in devices))
        cure.callback(self.network.ip, host, *(f"link set {device} up" for device in devices))

    def strike(self, kind, cure):
        with contextlib.suppress(psutil.NoSuchProcess):
            getattr(self, kind)(cure)

    def strike_while_loading(self, kind, cure):
        """Gives an event for when it has. The last link is logged just before the ranks are told to load."""
        has_struck = threading.Event()

        def on_line(line):
            if line.startswith(f"node {HOSTS - 2} to node {HOSTS - 1}:") and not has_struck.is_set():
                with held(self.server.process):
                    self.strike(kind, cure)
                has_struck.set()

        self.server.on_line = on_line
        return has_struck

    def request(self, settings, prompt_tokens):
        prompt = "".join(self.dice.choices(string.ascii_letters, k=prompt_tokens))
        return settings | {"prompt": prompt, "max_tokens": 80, "logprobs": 1, "seed": self.dice.randrange(1000)}

    def disturb(self, kind, phase):
        """Returns whether the server met a fault of this making. A cable that it does not need gives none."""
        server = self.server
        faults, prefilled = server.metric("faults_total"), server.metric("prefilled_tokens_total")
        requests = [self.request(settings, 250 if phase == "prefill" else 10) for settings in SETTINGS]
        expected = [Stream(self.undisturbed, request).end() for request in requests]
        with contextlib.ExitStack() as cure:
            streams = [Stream(server, request) for request in requests]
            if phase == "prefill":
                wait_until(lambda: server.metric("prefilled_tokens_total") > prefilled + 30, "prompts are being read")
            else:
                for stream in streams:
                    stream.wait_for_events()
            if phase == "loading":
                has_struck = self.strike_while_loading(kind, cure)
                self.rank(self.dice.randrange(HOSTS)).kill()
                faults += 1
                assert has_struck.wait(HANG_GUARD_S), server.log()
            else:
                with held(server.process):
                    self.strike(kind, cure)
            for stream, undisturbed in zip(streams, expected, strict=True):
                stream.assert_same_as(undisturbed)
        self.settle()
        return server.metric("faults_total") > faults

    def settle(self):
        """Every node is taken back, and there is no process but each host's one rank."""
        self.network.wait_until_up()
        self.server.ready().wait_until_whole()
        expected = [4, 2, 2, 2]  # Host 0 has two servers.
        wait_until(
            lambda: [len(self.network.process_ids(host)) for host in range(HOSTS)] == expected, "strays are gone"
        )

    def footprints(self):
        """Descriptors, threads and resident bytes of the head, the nodes and the ranks."""
        processes = [each(host) for host in range(HOSTS) for each in (self.owner, self.rank)]
        return [(each.num_fds(), each.num_threads(), each.memory_info().rss) for each in processes]


def run_chaos(folder, layout, seed, cases):
    """Every one of `cases` is repeated until it has given a fault. One more comes while the cluster first loads."""
    with contextlib.ExitStack() as stack:
        chaos = Chaos(stack, folder, layout, seed)
        with contextlib.ExitStack() as cure:
            has_struck = chaos.strike_while_loading(chaos.dice.choice(["kill", "freeze"]), cure)
            assert has_struck.wait(HANG_GUARD_S), chaos.server.log()
            wait_until(chaos.server.ready().faults, "the fault is found")
        chaos.settle()

        history, attempts = [], collections.Counter()
        for kind, phase in cases:
            for attempt in itertools.count(1):
                attempts[kind] += 1
                if chaos.disturb(kind, phase):
                    break
                assert attempt < 10, chaos.server.log()
            history.append(chaos.footprints())
        print(f"{layout}: {len(cases)} faults in {dict(attempts)} attempts; first {history[0]}, last {history[-1]}")
        assert chaos.server.metric("requests_failed_total") == chaos.server.metric("requests_refused_total") == 0
        return history


@pytest.mark.parametrize(
    ("layout", "cases"),
    [
        ("--tensor", [("kill", "prefill"), ("cable", "decode")]),
        ("--pipeline", [("freeze", "loading"), ("partition", "decode")]),
    ],
    ids=["tensor", "pipeline"],
)
def test_a_few_faults(tmp_path, layout, cases):
    run_chaos(tmp_path, layout, 1, cases)


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "seed"), [("--tensor", 2), ("--pipeline", 3)])
def test_fifty_faults_in_each_layout(tmp_path, layout, seed):
    cases = list(itertools.islice(itertools.cycle(itertools.product(KINDS, PHASES)), 50))
    random.Random(seed).shuffle(cases)
    history = run_chaos(tmp_path, layout, seed, cases)
    # A figure depends on the cables in use and on what is under way, so the least of the late ones is compared with the
    # most of the early ones. A leak of one descriptor or thread, or of 200 kB, for each fault would show.
    for process in range(2 * HOSTS):
        early, late = (zip(*(each[process] for each in part), strict=True) for part in (history[:15], history[-10:]))
        growth = [min(after) - max(before) for before, after in zip(early, late, strict=True)]
        assert growth[0] <= 0 and growth[1] <= 0 and growth[2] < 5e6, (process, growth)
