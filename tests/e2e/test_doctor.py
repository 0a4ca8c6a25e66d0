"""`yoke doctor`, on this machine and on clusters with faults that the tests put there."""

import json
import re

from control_channel import mock_server
from namespaces import Network
from nodes import KEY, SHORT_REPLY, Node, nodes_on, write_key
from paths import YOKE
from plain_checkpoint import write_checkpoint

from cli import error_of, json_of, output_of, run


def examine(network, key, *flags):
    result = network.run(0, YOKE, "doctor", "--key-file", key, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_one_machine():
    alone = json_of("doctor")
    assert (len(alone["nodes"]), alone["links"], alone["problems"]) == (1, [], [])
    assert alone["nodes"][0]["device"] in output_of("--version") and alone["nodes"][0]["memory_gb"] > 0.1

    report = json_of("doctor", "--nodes", 3, "--memory", "2GB")
    assert [node["memory_gb"] for node in report["nodes"]] == [2, 2, 2]
    assert [(link["from"], link["to"]) for link in report["links"]] == [(0, 1), (0, 2), (1, 2)]
    assert all(link["transport"] == "shm" and link["latency_us"] > 0 and link["gbs"] > 0 for link in report["links"])
    assert 16384 in [size["bytes"] for size in report["all_sums"] if size["us"] > 0]


def test_the_report_for_people():
    report = output_of("doctor", "--nodes", 2, "--transport", "tcp")
    assert re.search(r"Latency and bandwidth\n +0 +1\n +0 +- +[\d.]+ [um]s, [\d.]+ [MG]bit/s\n", report), report
    assert "0 to 1  tcp" in report and "All-sums" in report and report.endswith("Ready to run a model.\n")


def test_it_goes_on_past_bad_nodes(tmp_path, key):
    with mock_server(lambda _: None) as closed:
        pass
    other = write_key(tmp_path / "other", KEY.upper())
    key.chmod(0o644)
    with (
        Node(tmp_path / "good", "--key-file", key, "--memory", "100MB") as good,
        Node(tmp_path / "bad", "--key-file", other) as bad,
    ):
        result = run("doctor", "--key-file", key, "--peers", f"{closed},{good.address},{bad.address}", "--json")
    report = json.loads(result.stdout)
    assert result.returncode == 1 and all(problem in report["error"] for problem in report["problems"])
    assert [node["address"] for node in report["nodes"]] == [None, good.address] and report["links"][0]["gbs"] > 0
    assert re.search(f"{closed}: nothing listens.*\n.*{bad.address}: its key is not", "\n".join(report["problems"]))
    assert re.search("node 1 has 100 MB of memory.*\n.*chmod 600", "\n".join(report["advice"]))


def test_a_hostfile_that_cannot_be_written(tmp_path):
    assert "cannot write" in error_of("doctor", "--output-hostfile", tmp_path / "absent/hosts.json")


def test_its_hostfile_starts_the_same_nodes(tmp_path):
    hostfile, model = tmp_path / "hosts.json", write_checkpoint(tmp_path / "model")
    output_of("doctor", "--nodes", 2, "--output-hostfile", hostfile)
    result = run(*SHORT_REPLY, "--model", model, "--hostfile", hostfile, "--json")
    assert json.loads(result.stdout).get("tokens") == json_of(*SHORT_REPLY, "--model", model)["tokens"], result.stderr
    assert "part 2 of 2" in result.stderr and len(json_of("doctor", "--hostfile", hostfile)["nodes"]) == 2


def test_advice_on_a_badly_cabled_mesh(tmp_path, key):
    with Network(3, cables=2, rate_mbit=200, management_mbit=80) as network, nodes_on(network, [1, 2], tmp_path, key):
        network.between(0, 1)[1].cap(20)
        for cable in network.between(1, 2):
            cable.set_up(False)
        network.ip(2, "link set to0c0 mtu 9000")
        hostfile = tmp_path / "hosts.json"
        peers = ",".join(map(network.management_address, [1, 2]))
        report = examine(network, key, "--peers", peers, "--output-hostfile", hostfile)

    advice = "\n".join(report["advice"])
    assert re.findall("links of nodes (.) and (.) are unequal: tcp (to1c1)", advice) == [("0", "1", "to1c1")], advice
    assert re.findall("nodes (.) and (.) talk over the management network", advice) == [("1", "2")], advice
    assert "to0c0 of node 2 one of 9000" in advice and "nodes 1 and 2 exchange only" in advice
    if not report["nodes"][0]["rdma_devices"]:
        assert "no RDMA device on nodes 0, 1, 2" in advice
    assert report["links"][2]["gbs"] < 1.5 * 80 / 8000  # The cap bounds it however busy this machine is.
    hosts = json.loads(hostfile.read_text())["hosts"]
    assert [host["ssh"] for host in hosts] == ["127.0.0.1", "10.99.0.2", "10.99.0.3"]
    assert "10.100.1.2" in hosts[1]["ips"] and hosts[2]["ips"] == ["10.99.0.3"]


def test_a_relayed_pair(tmp_path, key):
    with Network(3, topology="line", management=False) as network, nodes_on(network, [1, 2], tmp_path, key):
        report = examine(network, key, "--discover")
    assert [(link["transport"], link["relays"]) for link in report["links"]] == [
        ("tcp", []),
        ("relayed", [1]),
        ("tcp", []),
    ]
    assert report["links"][1]["gbs"] > 0
    assert any(line.startswith("relaying through node 1 slows nodes 0 and 2") for line in report["advice"])
