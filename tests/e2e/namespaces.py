"""Several hosts on one machine: network namespaces joined by veth cables, with no route out.

    with Network(4, cables=2, rate_mbit=250) as network:
        network.start(1, YOKE, "node")
        network.run(0, YOKE, "generate", "--peers", network.management_address(1))

Every host has its loopback. Host i is 10.99.0.(i + 1) on the management LAN, whose device is lan0. Cable k between
hosts i < j is a subnet of its own, 10.(100 + k).(16 i + j).0/24, on which they are .1 and .2; each calls its end
to<other>c<k>. The hosts share files, process ids and the host name.
"""

import contextlib
import itertools
import json
import os
import secrets
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass

import pytest

HANG_GUARD_S = 120
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
IP, TC = (shutil.which(name, path=SEARCH_PATH) for name in ("ip", "tc"))
MANAGEMENT_DEVICE = "lan0"
BURST_BYTES = 128 << 10  # What a capped cable lets through at once.


def why_unavailable():
    if os.geteuid() != 0:
        return "network namespaces need root"
    if not (IP and TC):
        return "network namespaces need iproute2; run scripts/system_packages.sh"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode != 0:
        return "this container does not allow network namespaces"
    return None


def checked(*command, stdin=None, **options):
    done = subprocess.run([str(word) for word in command], input=stdin, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed: {done.stdout}{done.stderr}"
    return done.stdout


def neighbours(size, topology):
    line = [(host, host + 1) for host in range(size - 1)]
    ring = [*line, (0, size - 1)] if size > 2 else line
    return {"mesh": list(itertools.combinations(range(size), 2)), "ring": ring, "line": line}[topology]


@dataclass(frozen=True)
class Cable:
    network: "Network"
    hosts: tuple[int, int]  # The lower one first.
    index: int

    def device(self, host):
        return f"to{sum(self.hosts) - host}c{self.index}"

    def address(self, host):
        return f"10.{100 + self.index}.{16 * self.hosts[0] + self.hosts[1]}.{1 + self.hosts.index(host)}"

    def sent_bytes(self):
        """By both ends together."""
        return sum(self.network.counters(self.hosts[0], self.device(self.hosts[0])))

    def cap(self, rate_mbit):
        """Limits each direction."""
        for host in self.hosts:
            self.network.cap(host, self.device(host), rate_mbit)

    def set_up(self, up):
        for host in self.hosts:
            self.network.ip(host, f"link set {self.device(host)} {'up' if up else 'down'}")
        if up:
            self.network.wait_until_up()


class Network:
    """Skips the test where namespaces cannot be made. Leaving the block ends every process inside them.

    `topology` is "mesh", "ring" or "line", and `cables` counts those between two neighbours.
    """

    def __init__(self, size, *, cables=1, topology="mesh", rate_mbit=None, management=True, management_mbit=None):
        assert size <= 16
        self.size = size
        self.cables = [Cable(self, pair, index) for pair in neighbours(size, topology) for index in range(cables)]
        self._rate_mbit, self._management, self._management_mbit = rate_mbit, management, management_mbit
        self._stem = f"yoke-{os.getpid()}-{secrets.token_hex(3)}"
        self._made, self._started = [], []

    def __enter__(self):
        if reason := why_unavailable():
            pytest.skip(reason)
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for host in self._made:
            self._end_processes(host)
            subprocess.run([IP, "netns", "delete", self.name(host)], capture_output=True)
        for process in self._started:
            process.kill()
            with contextlib.suppress(BrokenPipeError), process:
                pass

    def name(self, host):
        return f"{self._stem}-{host}"

    def management_address(self, host):
        return f"10.99.0.{host + 1}"

    def between(self, one, other):
        return [cable for cable in self.cables if set(cable.hosts) == {one, other}]

    def prefix(self, host):
        """The words that run the command after them on a host, in the same process."""
        return [IP, "netns", "exec", self.name(host)]

    def start(self, host, *command, **options):
        """Gives a Popen in a process group of its own, by default with pipes of text for all three streams."""
        pipe = subprocess.PIPE
        options = {"stdin": pipe, "stdout": pipe, "stderr": pipe, "text": True, "start_new_session": True, **options}
        self._started.append(subprocess.Popen([*self.prefix(host), *map(str, command)], **options))
        return self._started[-1]

    def run(self, host, *command, stdin=None, **options):
        process = self.start(host, *command, **options)
        output, log = process.communicate(stdin, timeout=HANG_GUARD_S)
        return subprocess.CompletedProcess(process.args, process.returncode, output, log)

    def process_ids(self, host):
        return [int(word) for word in checked(IP, "netns", "pids", self.name(host)).split()]

    def ip(self, host, *lines):
        """Runs each line as the arguments of an `ip` command."""
        checked(IP, "-n", self.name(host), "-batch", "-", stdin="\n".join(lines) + "\n")

    def cap(self, host, device, rate_mbit):
        """Limits what a host sends through a device."""
        limit = f"qdisc replace dev {device} root tbf rate {rate_mbit}mbit burst {BURST_BYTES} latency 50ms"
        checked(TC, "-n", self.name(host), *limit.split())

    def counters(self, host, device):
        """The bytes that a device has sent and received."""
        (link,) = json.loads(checked(IP, "-n", self.name(host), "-json", "-stats", "link", "show", device))
        return link["stats64"]["tx"]["bytes"], link["stats64"]["rx"]["bytes"]

    def wait_until_up(self):
        """The kernel takes up to a second to mark a new device as running, and UCX refuses it until then."""
        deadline = time.monotonic() + HANG_GUARD_S
        for host in self._made:
            while True:
                links = json.loads(checked(IP, "-n", self.name(host), "-json", "link", "show"))
                if all(link["operstate"] in ("UP", "UNKNOWN") for link in links if "LOWER_UP" in link["flags"]):
                    break
                assert time.monotonic() < deadline, links
                time.sleep(0.05)

    def _add(self, host):
        self._made.append(host)
        checked(IP, "netns", "add", self.name(host))

    def _build(self):
        settings = {host: ["link set lo up"] for host in range(self.size)}

        def plug(host, device, address):
            settings[host] += [
                f"link set {device} addrgenmode none",  # Without IPv6, an idle cable's counters stand still.
                f"address add {address}/24 broadcast + dev {device}",
                f"link set {device} up",
            ]

        for host in range(self.size):
            self._add(host)
        if self._management:
            self._add("switch")
            self.ip("switch", "link add bridge0 type bridge", "link set bridge0 up")
            for host in range(self.size):
                veth = f"link add port{host} type veth peer name {MANAGEMENT_DEVICE} netns {self.name(host)}"
                self.ip("switch", veth, f"link set port{host} master bridge0 up")
                plug(host, MANAGEMENT_DEVICE, self.management_address(host))
        for cable in self.cables:
            low, high = cable.hosts
            self.ip(
                low, f"link add {cable.device(low)} type veth peer name {cable.device(high)} netns {self.name(high)}"
            )
            for host in cable.hosts:
                plug(host, cable.device(host), cable.address(host))
        for host, lines in settings.items():
            self.ip(host, *lines)
            if self._management and self._management_mbit:
                self.cap(host, MANAGEMENT_DEVICE, self._management_mbit)
        if self._rate_mbit:
            for cable in self.cables:
                cable.cap(self._rate_mbit)
        self.wait_until_up()

    def _end_processes(self, host):
        deadline = time.monotonic() + HANG_GUARD_S
        with contextlib.suppress(AssertionError):  # Making the namespace may be what failed.
            while (ids := self.process_ids(host)) and time.monotonic() < deadline:
                for process_id in ids:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process_id, signal.SIGKILL)
                time.sleep(0.01)
