"""How a Group finds, chooses and uses the links between machines, by the kernel's byte counters."""

import os
import sys
import time
from pathlib import Path

import pytest
from link_ranks import LinkRanks
from namespaces import MANAGEMENT_DEVICE, Network

MB = 1 << 20


def link(reports, rank, peer):
    (found,) = (entry for entry in reports[rank]["links"] if entry["peer"] == peer)
    return found


def devices(reports, rank, peer):
    return sorted(cable["local_device"] for cable in link(reports, rank, peer)["cables"])


def reasons(reports, rank, peer):
    return {path["local_device"]: path["why_unused"] for path in link(reports, rank, peer)["passed_over"]}


def carried(network, action):
    """The bytes that each cable carries meanwhile, in both directions together."""
    before = [cable.sent_bytes() for cable in network.cables]
    action()
    return [cable.sent_bytes() - start for cable, start in zip(network.cables, before, strict=True)]


def add_dead_end(network, host, device, address):
    """A device whose packets vanish, like a bridge for containers."""
    network.ip(
        host,
        f"link add {device} type veth peer name {device}-far",
        f"link set {device}-far up",
        f"address add {address} dev {device}",
        f"link set {device} up",
    )


def add_tunnel(network, delay_s):
    """From air0 of host 0 to air1 of host 1."""
    if not os.path.exists("/dev/net/tun"):
        pytest.skip("there is no /dev/net/tun")
    line = network.start(0, sys.executable, Path(__file__).with_name("delay_line.py"), delay_s, "air0", "air1")
    assert line.stdout.readline() == "ready\n"
    network.ip(0, f"link set air1 netns {network.name(1)}")
    for host in range(2):
        network.ip(host, f"address add 10.1.0.{host + 1}/24 dev air{host}", f"link set air{host} mtu 60000 up")
    network.wait_until_up()


def listeners(network, host):
    return [line.split()[3].split(":") for line in network.run(host, "ss", "-Hltn").stdout.splitlines()]


@pytest.mark.parametrize("size", [2, 4])
def test_large_sums_are_striped_over_both_cables_and_spare_the_management_network(size):
    with Network(size, cables=2, rate_mbit=250, management_mbit=20) as network, LinkRanks(network) as ranks:
        reports = ranks.connect()
        before = sum(network.counters(0, MANAGEMENT_DEVICE))
        # A member sends each other one a piece twice: to be summed, and then summed.
        per_pair = 2 * 2 * 16 * MB / size
        counts = carried(network, lambda: ranks.sum(16 * MB))
        assert sum(network.counters(0, MANAGEMENT_DEVICE)) - before < 10_000
        # More than 1 / 1.8 of it on one cable would rule out that speed-up. Headers add up to 5%.
        assert counts == [pytest.approx(per_pair / 2, rel=0.11)] * len(counts)

        for cable in network.cables:
            low, high = cable.hosts
            (path,) = (p for p in link(reports, low, high)["cables"] if p["local_device"] == cable.device(low))
            (back,) = (p for p in link(reports, high, low)["cables"] if p["local_device"] == cable.device(high))
            assert (path["transport"], path["remote_address"]) == ("tcp", cable.address(high))
            assert (path["latency_s"], path["bytes_per_s"]) == (back["latency_s"], back["bytes_per_s"])
            assert path["bytes_per_s"] == pytest.approx(250e6 / 8, rel=0.5)
            assert list(reasons(reports, low, high)) == [MANAGEMENT_DEVICE]


def test_unequal_cables_share_in_proportion_and_small_messages_keep_to_one():
    with Network(2, cables=2, management=False) as network:
        network.cables[0].cap(50)
        network.cables[1].cap(100)
        with LinkRanks(network) as ranks:
            first = link(ranks.connect(), 0, 1)["cables"][0]["local_device"]
            slow, fast = carried(network, lambda: ranks.send(0, 1, 4 * MB))
            assert 1.4 < fast / slow < 3
            counts = carried(network, lambda: ranks.sum(16384, 20))
            assert [count > 16384 for count in counts] == [cable.device(0) == first for cable in network.cables]


def test_a_faster_shared_network_beats_a_slow_cable():
    with Network(3, rate_mbit=40) as network, LinkRanks(network) as ranks:
        reports = ranks.connect()
        assert devices(reports, 0, 2) == [MANAGEMENT_DEVICE]
        assert reasons(reports, 0, 2) == {"to2c0": "another path is far faster"}


def test_closed_and_duplicate_addresses_do_not_hide_the_one_that_works():
    with Network(2, management=False) as network:
        for host in range(2):
            add_dead_end(network, host, "docker0", "172.17.0.1/16")
            add_dead_end(network, host, "closed0", f"192.168.7.{host + 1}/24")
        network.wait_until_up()
        with LinkRanks(network, hints={0: ["192.168.7.1"], 1: ["192.168.7.2"]}) as ranks:
            reports = ranks.connect()
            assert devices(reports, 0, 1) == ["to1c0"]
            assert reasons(reports, 0, 1) == {"closed0": "no answer", "docker0": "both ends have the same address"}
            ranks.sum(MB)


@pytest.mark.parametrize("subnet", ["10.50.0", "169.254.3"])
def test_a_second_or_link_local_address_of_a_device_is_used(subnet):
    with Network(2, management=False) as network:
        for host in range(2):
            device = network.cables[0].device(host)
            network.ip(
                host,
                f"address flush dev {device}",
                f"address add 192.168.{host}.1/24 dev {device}",
                f"address add {subnet}.{host + 1}/24 dev {device}",
            )
        with LinkRanks(network) as ranks:
            assert [cable["remote_address"] for cable in link(ranks.connect(), 0, 1)["cables"]] == [f"{subnet}.2"]
            ranks.sum(MB)


@pytest.mark.parametrize("layout", [{"cables": 0}, {"topology": "line", "management": False}])
def test_a_path_without_a_rival_is_not_flooded_to_find_its_rate(layout):
    with Network(3, **layout) as network, LinkRanks(network) as ranks:
        (path,) = link(ranks.connect(), 0, 1)["cables"]
        assert sum(network.counters(0, path["local_device"])) < MB / 2
        assert path["latency_s"] > 0 and path["bytes_per_s"] == 0
        ranks.sum(MB)


def test_a_lone_path_that_drops_full_sized_packets_is_refused_at_the_start():
    with Network(2, cables=0) as network:
        network.ip("switch", "link set port0 mtu 1000", "link set port1 mtu 1000")
        for host in range(2):
            network.ip(host, f"link set {MANAGEMENT_DEVICE} gso_max_segs 1")  # Or packets would cross uncut.
        with LinkRanks(network) as ranks:
            assert all("it does not carry messages: no answer" in error for error in ranks.refusals())


def test_a_tunnel_is_not_taken_for_a_direct_cable():
    with Network(2, cables=0, management_mbit=100) as network:
        add_tunnel(network, delay_s=0)
        network.ip(0, f"route add default via {network.management_address(1)}")
        with LinkRanks(network) as ranks:
            assert reasons(ranks.connect(), 0, 1) == {"air0": "a tunnel, and there is a real link"}


def test_a_delayed_path_is_passed_over_even_when_named():
    with Network(2, management=False, rate_mbit=100) as network:
        add_tunnel(network, delay_s=0.005)
        with LinkRanks(network, hints={0: ["10.1.0.1"], 1: ["10.1.0.2"]}) as ranks:
            reports = ranks.connect()
            assert devices(reports, 0, 1) == ["to1c0"]
            assert reasons(reports, 1, 0) == {"air1": "another path has far lower latency"}
            assert link(reports, 0, 1)["passed_over"][0]["latency_s"] >= 0.005
            assert carried(network, lambda: ranks.send(0, 1, MB))[0] > MB


def test_cables_named_in_crossed_order_are_matched_by_handshake():
    with Network(2, cables=3, management=False, rate_mbit=100) as network:
        first, second, _ = network.cables
        hints = {0: [first.address(0), second.address(0)], 1: [second.address(1), first.address(1)]}
        with LinkRanks(network, hints=hints) as ranks:
            reports = ranks.connect()
            ends = {(cable["local_address"], cable["remote_address"]) for cable in link(reports, 0, 1)["cables"]}
            assert ends == {(cable.address(0), cable.address(1)) for cable in (first, second)}
            assert [count > MB / 2 for count in carried(network, lambda: ranks.sum(MB))] == [True, True, False]


def test_an_absent_rdma_device_is_an_announced_fallback_or_a_plain_error():
    with Network(2, management=False) as network:
        with LinkRanks(network, hints={0: ["rdma_en2"], 1: ["rdma_en3"]}) as ranks:
            report = ranks.connect()[1]
            assert report["transport"] == "tcp"
            (notice,) = report["notices"]
            assert 'rank 1 has no active device or address "rdma_en3"; using TCP' in notice
            ranks.sum(MB)
        with LinkRanks(network, transport="rdma") as ranks:
            assert "rank 1 has no active RDMA device" in ranks.introductions[1]["error"]


def test_ranks_of_one_machine_share_memory():
    with Network(2, management=False) as network:
        with LinkRanks(network, hosts=[0, 1, 0]) as ranks:
            reports = ranks.connect()
            assert [report["transport"] for report in reports] == ["shm+tcp", "tcp", "shm+tcp"]
            before = network.counters(0, "lo")[0]
            assert carried(network, lambda: ranks.send(0, 2, 4 * MB))[0] < 10_000
            assert network.counters(0, "lo")[0] - before < 10_000
            ranks.sum(MB)
        with LinkRanks(network, transport="shm") as ranks:
            assert all("on different machines" in error for error in ranks.refusals())


def test_a_ring_relays_over_both_cables_while_the_relay_does_nothing():
    with Network(4, cables=2, topology="ring", management=False, rate_mbit=250) as network, LinkRanks(network) as ranks:
        reports = ranks.connect()
        (relay,) = link(reports, 0, 2)["relays"]
        assert link(reports, 2, 0)["relays"] == [relay] and devices(reports, 0, 2) == []
        assert f"pass through rank {relay}" in reports[0]["notices"][0]
        counts = carried(network, lambda: ranks.send(0, 2, 4 * MB))
        assert [count > MB for count in counts] == [relay in cable.hosts for cable in network.cables]
        for size in (4, 16384, 4 * MB):
            ranks.sum(size, 3)


def test_fast_cables_through_a_relay_beat_a_slow_management_network():
    with Network(3, topology="line", rate_mbit=400, management_mbit=20) as network, LinkRanks(network) as ranks:
        reports = ranks.connect()
        assert link(reports, 0, 2)["relays"] == [1]
        assert "far slower" in reasons(reports, 0, 2)[MANAGEMENT_DEVICE]
        assert min(carried(network, lambda: ranks.send(2, 0, MB))) > MB


def test_a_line_delivers_after_its_relays_begin_to_close():
    with Network(4, topology="line", management=False, rate_mbit=100) as network, LinkRanks(network) as ranks:
        reports = ranks.connect()
        assert (link(reports, 0, 3)["relays"], link(reports, 3, 0)["relays"]) == ([1, 2], [2, 1])
        ranks.tell(3, "receive", 0, 2 * MB)
        ranks.tell(0, "send", 3, 2 * MB)
        ranks.result(0)
        for rank in range(3):
            ranks.processes[rank].stdin.close()
        ranks.result(3)


@pytest.mark.parametrize("victim", [1, 2, 3])
def test_a_killed_rank_is_named_across_relays(victim):
    with Network(4, topology="line", management=False) as network, LinkRanks(network) as ranks:
        ranks.connect()
        ranks.processes[victim].kill()
        ranks.tell(0, "receive", 3, 8)
        assert f"lost rank {victim}" in ranks.hear(0)["error"]


def test_a_cluster_in_two_parts_names_both_ends_and_a_new_group_does_without_a_dead_cable():
    with Network(3, cables=2, topology="line", management=False) as network:
        first, second = network.between(1, 2)
        first.set_up(False)
        with LinkRanks(network) as ranks:
            assert devices(ranks.connect(), 1, 2) == [second.device(1)]
            ranks.sum(MB)
        network.ip(2, f"address flush dev {second.device(2)}", f"address add 10.7.7.7/24 dev {second.device(2)}")
        with LinkRanks(network) as ranks:
            *near, far = ranks.refusals()
            assert all("cannot reach rank 2" in error and "10.7.7.7" in error for error in near)
            assert "rank 2, which has 10.7.7.7" in far and "cannot reach rank 0" in far


def test_a_pulled_cable_is_named_unless_it_soon_comes_back():
    with Network(2, management=False) as network, LinkRanks(network) as ranks:
        ranks.connect()
        (cable,) = network.cables
        cable.set_up(False)
        for rank in ranks.everyone:
            ranks.tell(rank, "sum", 16384, 0)
        time.sleep(1.5)  # Long enough for the ranks to look at the cable.
        cable.set_up(True)
        for rank in ranks.everyone:
            ranks.result(rank)

        cable.set_up(False)
        for rank in ranks.everyone:
            ranks.tell(rank, "sum", 16384, 0)
        for rank in ranks.everyone:
            assert f"({cable.device(rank)}) of rank {rank} is down" in ranks.hear(rank)["error"]


def test_a_rank_killed_while_joining_is_named():
    with Network(3, management=False) as network, LinkRanks(network) as ranks:
        ranks.processes[2].kill()
        ranks.processes[2].wait()
        ranks.introduce([0, 1])
        assert all("cannot reach rank 2" in ranks.hear(rank)["error"] for rank in (0, 1))


def test_data_does_not_run_under_bbr():
    with Network(2, management=False) as network:
        for host in range(2):
            if network.run(host, "tee", "/proc/sys/net/ipv4/tcp_congestion_control", stdin="bbr").returncode != 0:
                pytest.skip("this kernel does not offer BBR")
        with LinkRanks(network) as ranks:
            ranks.connect()
            for host in range(2):
                sockets = network.run(host, "ss", "-Htin", "state", "established").stdout
                assert "cwnd" in sockets and "bbr" not in sockets


STRANGER = """
import socket, sys
held = []
for words in [b"", b"x", b"GET / HTTP/1.1\\r\\n\\r\\n" * 50, bytes(24)] * int(sys.argv[3]):
    held.append(socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=float(sys.argv[4])))
    held[-1].sendall(words)
print("connected", flush=True)
sys.stdin.read()
"""


def test_strangers_do_no_harm_and_nothing_listens_after_joining():
    with Network(2, rate_mbit=250, management_mbit=20) as network, LinkRanks(network) as ranks:
        doors = listeners(network, 1)
        cable = network.cables[0].address(1)
        assert sorted(address for address, _ in doors) == sorted(["127.0.0.1", network.management_address(1), cable])
        stranger = network.start(0, sys.executable, "-c", STRANGER, cable, dict(doors)[cable], 80, 60)
        assert stranger.stdout.readline() == "connected\n"

        assert devices(ranks.connect(), 0, 1) == ["to1c0"]
        for address, port in listeners(network, 1):  # UCX's cannot be closed, and is made deaf.
            assert address == cable
            assert "timed out" in network.run(0, sys.executable, "-c", STRANGER, address, port, 1, 0.3).stderr
        ranks.sum(MB)
