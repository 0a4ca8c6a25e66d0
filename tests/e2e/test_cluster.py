"""Whole clusters in network namespaces, reached by --peers and by --discover."""

import json
import re
import sys

import pytest
from namespaces import MANAGEMENT_DEVICE, Network
from nodes import KEY, SHORT_REPLY, Node, nodes_on, write_key
from paths import YOKE
from plain_checkpoint import write_checkpoint

from cli import json_of, only_error, output_of


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def expected(model):
    return json_of(*SHORT_REPLY, "--model", model)["tokens"]


@pytest.fixture
def generate(model, key, expected):
    """Runs a head on host 0 with every node, checks its tokens against one node's, and gives its log."""

    def check(network, *flags):
        flags += () if {"--stages", "--pipeline"} & set(flags) else ("--tensor",)
        result = network.run(0, YOKE, *SHORT_REPLY, "--model", model, "--key-file", key, "--json", *flags)
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["tokens"] == expected
        return result.stderr

    return check


def routes_in(log):
    """Of the remote nodes, in rank order."""
    return re.findall(r"^node \d: \S+ at (.*?), ", log, re.MULTILINE)


class WithoutFolder:
    """A Network whose hosts' programs find `folder` empty."""

    def __init__(self, network, folder):
        self.network, self.folder = network, folder

    def prefix(self, host):
        return [*self.network.prefix(host), "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.folder]


def test_a_two_cable_mesh_by_peers_and_by_discovery(tmp_path, model, key, generate):
    with (
        Network(4, cables=2, management_mbit=20) as network,
        nodes_on(WithoutFolder(network, model), [3, 1, 2], tmp_path, key),
    ):
        log = generate(network, "--peers", ",".join(network.management_address(host) for host in [2, 1, 3]))
        assert routes_in(log) == ["10.99.0.3:7720", "10.99.0.2:7720", "10.99.0.4:7720"]
        assert len(re.findall(r"^node \d: sent .* of weights in", log, re.MULTILINE)) == 3
        assert len(links := re.findall(r"^node \d to node \d: (.*)", log, re.MULTILINE)) == 6
        assert not any(MANAGEMENT_DEVICE in link for link in links), links

        # Each node answers on three links, counts once, and is reached over a cable and not the slow network.
        routes = routes_in(generate(network, "--discover", "--stages", 2))
        for host, route in zip([1, 2, 3], routes, strict=True):
            assert route in [f"{cable.address(host)}:7720" for cable in network.between(0, host)]


def test_choosing_among_fast_routes_sends_little(tmp_path, model, key):
    """The model is refused once the nodes are known, before any rank starts."""
    with Network(2, cables=2, management=False) as network, nodes_on(network, [1], tmp_path, key, "--memory", "1KB"):
        result = network.run(0, YOKE, *SHORT_REPLY, "--model", model, "--key-file", key, "--discover", "--tensor")
        assert "does not fit" in only_error(result)
        assert all(64e3 < cable.sent_bytes() < 3e6 for cable in network.cables)


def test_a_ring_with_no_other_network(tmp_path, key, generate):
    """Host 2 has no link to the head, so a neighbour passes on its control channel and its weights."""
    with Network(4, topology="ring", management=False) as network, nodes_on(network, [1, 2, 3], tmp_path, key):
        peers = [network.between(*pair)[0].address(pair[1]) for pair in [(0, 1), (1, 2), (0, 3)]]
        log = generate(network, "--peers", ",".join(peers))
        assert routes_in(log)[1] == f"{peers[1]}:7720 through {peers[0]}:7720"
        assert re.search("node 0 to node 2: relayed by node [13]", log)
        routes = routes_in(generate(network, "--discover", "--pipeline"))
        assert sorted("through" in route for route in routes) == [False, False, True]

        message = only_error(network.run(0, YOKE, "doctor", "--key-file", key, "--peers", f"{peers[0]},10.200.0.1"))
        assert "10.200.0.1:7720: cannot connect" in message


def test_discovery_finds_only_nodes_with_the_key(tmp_path, model, key, generate):
    other = write_key(tmp_path / "other", KEY.upper())
    with Network(2, management=False) as network, nodes_on(network, [1], tmp_path, other) as (stranger,):
        before = network.counters(1, "to0c0")
        result = network.run(0, YOKE, *SHORT_REPLY, "--model", model, "--key-file", key, "--discover")
        assert only_error(result).startswith("--discover found no node")
        sent, received = network.counters(1, "to0c0")
        assert sent == before[0] and received > before[1] and "refused" not in stranger.log()

        def node(host, address):
            return Node(tmp_path / address, "--key-file", key, prefix=network.prefix(host), listen=address)

        # Several share a machine. One that listens on a loopback is for that machine's heads alone.
        with node(1, "0.0.0.0:7721"), node(1, "127.0.0.1:7722"), node(0, "127.0.0.1:7723"):
            routes = routes_in(generate(network, "--discover", "--peers", "10.100.1.2:7721"))
            assert routes == ["10.100.1.2:7721", "127.0.0.1:7723"]
            # Nor does another node of that machine pass a head on to it.
            network.ip(0, "route add unreachable 127.0.0.9/32 table local")
            with node(1, "127.0.0.9:7724"):
                peers = "127.0.0.9:7724,10.100.1.2:7721"
                result = network.run(0, YOKE, "doctor", "--key-file", key, "--peers", peers)
            assert "127.0.0.9:7724: cannot connect" in only_error(result)


def test_datagrams_that_are_no_queries_get_no_answer(tmp_path, key, generate):
    script = """
import socket
with socket.socket(type=socket.SOCK_DGRAM) as stranger:
    stranger.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("10.100.1.1"))
    for size in [0, 5, 36, 37, 81, 1400]:
        stranger.sendto((b"yoke?\\1" + bytes(size))[:size], ("224.0.0.1", 7720))
"""
    with Network(2, management=False) as network, nodes_on(network, [1], tmp_path, key):
        assert network.run(0, sys.executable, "-c", script).returncode == 0
        assert network.counters(1, "to0c0")[0] == 0
        assert routes_in(generate(network, "--discover")) == ["10.100.1.2:7720"]


@pytest.mark.slow
def test_heartbeats_survive_a_saturated_link(tmp_path, key):
    """The node's 16 MB take longer than either end may be silent."""
    model = write_checkpoint(tmp_path / "model", hidden_size=256, intermediate_size=2304)
    expected = json_of(*SHORT_REPLY, "--model", model)["tokens"]
    with Network(2, rate_mbit=8, management=False) as network, nodes_on(network, [1], tmp_path, key):
        flags = ["--model", model, "--key-file", key, "--discover", "--tensor", "--shares", "1,1", "--json"]
        result = network.run(0, YOKE, *SHORT_REPLY, *flags)
    assert json.loads(result.stdout).get("tokens") == expected, result.stderr


def test_mlx_ranks_on_two_machines_form_its_ring(tmp_path, key, generate):
    if "mlx (" not in output_of("--version"):
        pytest.skip("this build has no MLX")
    with Network(2, cables=1) as network, nodes_on(network, [1], tmp_path, key, "--device", "mlx"):
        log = generate(network, "--peers", network.management_address(1), "--device", "mlx")
    assert log.count("mlx (") == log.count("ring)") == 2
