"""MLX's transports across network namespaces, and the environment that launched ranks get for them."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from mlx_device import require_mlx
from mlx_stand_in import play
from namespaces import Network
from nodes import nodes_on, write_key
from paths import YOKE
from plain_checkpoint import write_plain_checkpoint
from ssh_hosts import SshHosts

from cli import HANG_GUARD_S, json_of, output_of, wait_until

HOSTS = 4
MLX = ["--device", "mlx", "--precise"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_plain_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def generate(model):
    require_mlx()
    return ["generate", "--model", model, "--prompt", "Once upon a time", "--max-tokens", 12, *MLX]


@pytest.fixture(scope="module")
def alone(generate):
    return json_of(*generate)["tokens"]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """As with Thunderbolt, a cable's addresses can be reached only from its other end, and the LAN is slower."""
    with Network(HOSTS, cables=2, topology="ring", management_mbit=100) as network:
        yield SshHosts(network, tmp_path_factory.mktemp("ssh"))


@pytest.fixture(autouse=True)
def nothing_is_left(hosts):
    yield
    wait_until(lambda: not any(hosts.guests(host) for host in range(HOSTS)), "every process has gone")


def write_hostfile(folder, entries, **settings):
    entries = [{"ssh": f"host{host}", **entry} for host, entry in enumerate(entries)]
    (folder / "hostfile.json").write_text(json.dumps({"hosts": entries, **settings}))
    return folder / "hostfile.json"


def tcp_ring(network, size):
    """As mlx.distributed_config writes it: each host's addresses face the host before."""
    return [{"ips": [cable.address(i) for cable in network.between(i, (i - 1) % size)]} for i in range(size)]


def rdma(network, size, cell):
    entries = [{"rdma": [None if i == j else cell(i, j) for j in range(size)]} for i in range(size)]
    entries[0]["ips"] = [network.management_address(0)]
    return entries


HOSTFILES = {
    "mesh": ("jaccl", lambda network: rdma(network, 3, lambda i, j: f"rdma_en{2 + i + j}")),
    "ring": ("jaccl-ring", lambda network: rdma(network, 4, lambda i, j: f"rdma_en{j}" if (i - j) % 2 else None)),
    "two-cables": ("jaccl-ring", lambda network: rdma(network, 2, lambda i, _: [f"rdma_en{i}", "rdma_en5"])),
    "tcp-ring": ("ring", lambda network: tcp_ring(network, 2)),
}


def settings_among(environment):
    """Those that a launcher makes, with each table in place of its path."""
    chosen = {name: value for name, value in environment.items() if name.startswith(("MLX_", "JACCL_", "NOTE"))}
    chosen.pop("MLX_DISABLE_COMPILE", None)  # Other tests set it, and a rank on the launcher's own host inherits it.
    chosen |= {name: environment[name] for name in ("COLUMNS", "LINES")}
    for name in chosen.keys() & {"MLX_HOSTFILE", "MLX_IBV_DEVICES"}:
        chosen[name] = json.loads(Path(chosen[name]).read_text())
    return chosen


def settings_from_mlx_launch(monkeypatch, folder, flags):
    """Runs the script that MLX's launcher makes for each rank, but here rather than over ssh."""
    launcher = pytest.importorskip("mlx._distributed_utils.launch")
    found = []

    def run_here(_, ranks, __):
        for (rank, _host, *rest), _ in ranks:
            script = launcher.RemoteProcess.make_launch_script(rank, *rest, is_local=True)
            bare = {"PATH": os.environ["PATH"], "TMPDIR": str(folder)}
            output = subprocess.run(["bash", "-c", script], env=bare, capture_output=True, text=True, check=True).stdout
            found.append(settings_among(json.loads(output.splitlines()[-1])))

    command = [sys.executable, "-S", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    monkeypatch.setattr(launcher, "_launch_with_io", run_here)
    monkeypatch.setattr(sys, "argv", ["mlx.launch", *flags, "--", *command])
    launcher.main()
    return found


@contextlib.contextmanager
def chatting(hosts, host, *command, environment=None):
    """Gives a chat that has loaded its model and waits for a line, and its log so far."""
    process = hosts.network.start(host, YOKE, *command, env=hosts.environment | (environment or {}))
    log = ""
    while "Ready in" not in log:
        line = process.stderr.readline()
        assert line, log
        log += line
    yield process, log
    process.communicate(timeout=HANG_GUARD_S)


def rank_on(hosts, host):
    (rank,) = (p for p in map(psutil.Process, hosts.guests(host)) if p.cmdline()[:2] == [str(YOKE), "rank"])
    return rank


@pytest.mark.parametrize(
    ("shape", "flags"),
    [
        ("mesh", "--env MLX_METAL_FAST_SYNCH=1 --env 'NOTE=the flag $wins'"),
        ("ring", "--starting-port 4000"),
        pytest.param("two-cables", "--backend jaccl", marks=pytest.mark.slow),
        ("two-cables", None),
        ("tcp-ring", "--connections-per-ip 2 --starting-port 4000 --verbose"),
        pytest.param("tcp-ring", None, marks=pytest.mark.slow),
    ],
)
def test_ranks_get_the_environment_that_mlx_launch_would_give(hosts, model, tmp_path, monkeypatch, shape, flags):
    """Without flags it is --hostfile on the command itself, on the second host."""
    backend, make_entries = HOSTFILES[shape]
    hostfile = write_hostfile(tmp_path, make_entries(hosts.network), backend=backend, envs=["NOTE=the file's"])
    terminal = {"COLUMNS": "132", "LINES": "43"}
    for name, value in terminal.items():
        monkeypatch.setenv(name, value)
    words = ["--hostfile", str(hostfile), *shlex.split(flags or "")]
    expected = settings_from_mlx_launch(monkeypatch, tmp_path, words)

    chat = ["chat", "--model", model, "--tensor"]
    with chatting(hosts, 1, *(["launch", *words, "--", *chat] if flags else [*chat, *words]), environment=terminal):
        environments = [rank_on(hosts, host).environ() for host in range(len(expected))]
        assert [settings_among(each) for each in environments] == expected
    tables = [each.get("MLX_HOSTFILE") or each["MLX_IBV_DEVICES"] for each in environments]
    wait_until(lambda: not any(map(os.path.exists, tables)), "the tables are removed")


def test_the_launchers_own_fast_synch_reaches_other_machines(hosts, model):
    command = ["launch", "--hosts", "host0,host1", "--", "chat", "--model", model, "--tensor"]
    with chatting(hosts, 0, *command, environment={"MLX_METAL_FAST_SYNCH": "1"}):
        assert rank_on(hosts, 1).environ()["MLX_METAL_FAST_SYNCH"] == "1"


@contextlib.contextmanager
def two_nodes(hosts, folder, way):
    """The flags that join host 1 to a command on host 0."""
    if way == "hostfile":
        yield ["--hostfile", write_hostfile(folder, tcp_ring(hosts.network, 2), backend="ring")]
        return
    with nodes_on(hosts.network, [1], folder, write_key(folder / "key"), "--device", "mlx"):
        yield ["--peers", hosts.network.management_address(1), "--key-file", folder / "key"]


@pytest.mark.parametrize("way", ["hostfile", "peers"])
def test_both_cables_carry_the_sums_and_the_reply_is_that_of_one_node(hosts, tmp_path, way):
    """MLX spreads a sum over all four connections once it has 2 MiB."""
    require_mlx()
    tokens, hidden, sums = 2048, 256, 3  # Of the embedding, the attention and the MLP.
    model = write_plain_checkpoint(tmp_path / "model", hidden=hidden, middle=32, layers=1)
    chat = ["chat", "--model", model, "--max-tokens", 12, "--precise", "--prefill-step-size", tokens]
    message = ("The quick brown fox. " * 100)[:tokens] + "\n"
    cables = hosts.network.between(0, 1)
    with two_nodes(hosts, tmp_path, way) as flags, chatting(hosts, 0, *chat, *MLX, "--tensor", *flags) as (head, log):
        before = [cable.sent_bytes() for cable in cables]
        reply, _ = head.communicate(message, timeout=HANG_GUARD_S)
    assert reply.split() and reply.split() == output_of(*chat, "--device", "cpu", stdin=message).split()
    assert log.count("ring)") == 2 and (":32326" in log) == (way == "hostfile")
    both_ways = 2 * (sums - 1) * tokens * hidden * 4  # The last layer's MLP may be spared most rows.
    assert all(cable.sent_bytes() - start > 0.4 * both_ways for cable, start in zip(cables, before, strict=True))


def generate_on(hosts, host, *command):
    result = hosts.network.run(host, YOKE, *command, "--json", env=hosts.environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["tokens"], result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["--tensor", "--pipeline"])
def test_a_ring_of_four_whose_head_is_not_the_first_host(hosts, generate, alone, tmp_path, layout):
    hostfile = write_hostfile(tmp_path, tcp_ring(hosts.network, HOSTS), backend="ring")
    tokens, log = generate_on(hosts, 2, *generate, layout, "--hostfile", hostfile)
    assert tokens == alone
    assert "its TCP ring, through 10.100.18.2:32327 + 10.101.18.2:32328, " in log and log.count("ring)") == HOSTS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entries", "notice"),
    [
        (HOSTFILES["two-cables"][1], "not using jaccl: node 0 has no jaccl"),
        (lambda _: [{"ips": ["10.100.1.1"]}, {"ips": ["10.100.1.9"]}], "node 1 cannot listen on 10.100.1.9:32324"),
        (lambda _: [{"ips": ["10.100.1.1"]}, {"ips": ["10.100.18.1"]}], "node 0 cannot reach 10.100.18.1:32324"),
    ],
    ids=["jaccl", "absent", "unreachable"],
)
def test_what_a_hostfile_asks_in_vain_gives_way_to_the_links_found(hosts, generate, alone, tmp_path, entries, notice):
    hostfile = write_hostfile(tmp_path, entries(hosts.network))
    tokens, log = generate_on(hosts, 0, *generate, "--tensor", "--hostfile", hostfile)
    assert tokens == alone and notice in log and log.count("ring)") == 2


def test_running_nodes_use_jaccl_on_the_devices_of_the_cables_found(hosts, generate, alone, tmp_path, monkeypatch):
    """A stand-in plays jaccl."""
    play(monkeypatch, "jaccl", folder=tmp_path, ranks=2, subnet="10.99.0.")
    with two_nodes(hosts, tmp_path, "peers") as flags:
        result = hosts.network.run(0, YOKE, *generate, "--tensor", *flags, "--json")
    assert json.loads(result.stdout).get("tokens") == alone and "exchanges run over jaccl" in result.stderr
    (_, near), (far, _) = json.loads((tmp_path / "1.json").read_text())["devices"]
    cables = {(f"rdma_{cable.device(0)}", f"rdma_{cable.device(1)}") for cable in hosts.network.between(0, 1)}
    assert near and set(zip(near, far, strict=True)) <= cables | {("rdma_lan0", "rdma_lan0")}


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)], ids=["killed", "frozen"]
)
def test_a_lost_peer_is_named(hosts, generate, tmp_path, number):
    """Its neighbour is then inside MLX, which would wait for a frozen one for ever."""
    with two_nodes(hosts, tmp_path, "peers") as flags:
        log = tmp_path / "head.log"
        with log.open("w") as stream:
            head = hosts.network.start(0, YOKE, *generate, "--max-tokens", 16000, "--tensor", *flags, stderr=stream)
        assert head.stdout.read(1) and log.read_text().count("ring)") == 2, log.read_text()
        rank_on(hosts, 1).send_signal(number)
        wait_until(lambda: head.poll() is not None or "Ready again" in log.read_text(), "the run ends or recovers")
        head.kill()
    assert re.search(r"^warning: rank 1 \(.*^Ready again", log.read_text(), re.MULTILINE | re.DOTALL), log.read_text()
