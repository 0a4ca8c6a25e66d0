"""Four hosts in a mesh of two cables, started through a real sshd. Only host 0 has the checkpoint.

Host 4 stands for a laptop: it reaches the others over the management network, and is in no hostfile.
"""

import json
import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest
from namespaces import Network
from nodes import nodes_on, write_key
from paths import YOKE
from plain_checkpoint import write_plain_checkpoint
from ssh_hosts import SshHosts

from cli import HANG_GUARD_S, json_of, wait_until

HOSTS, LAPTOP = 4, 4


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_plain_checkpoint(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(scope="module")
def generate(model):
    return ["generate", "--model", model, "--prompt", "$(id) `id`; 'a' \"b\" \\ é\n*", "--precise", "--max-tokens", 12]


@pytest.fixture(scope="module")
def alone(generate):
    return json_of(*generate)["tokens"]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory, model):
    with Network(HOSTS + 1, cables=2) as network:
        for cable in network.cables:
            if LAPTOP in cable.hosts:
                cable.set_up(False)
        yield SshHosts(network, tmp_path_factory.mktemp("ssh"), private=model)


@pytest.fixture(autouse=True)
def nothing_is_left(hosts):
    yield
    wait_until(lambda: not any(hosts.guests(host) for host in range(HOSTS + 1)), "every process has gone")


def write_hostfile(folder, entries, **settings):
    (folder / "hostfile.json").write_text(json.dumps({"hosts": entries, **settings} if settings else entries))
    return folder / "hostfile.json"


@pytest.fixture
def jaccl_mesh(hosts, tmp_path):
    """As a Mac cluster has it, so none of its devices exists here."""
    entries = [
        {"ssh": f"host{i}", "rdma": [None if i == j else [f"rdma_en{j}", f"rdma_en{j + 4}"] for j in range(HOSTS)]}
        for i in range(HOSTS)
    ]
    entries[0]["ips"] = [hosts.network.management_address(0)]
    return write_hostfile(tmp_path, entries)


def run_on(hosts, host, *arguments, status=0):
    result = hosts.network.run(host, YOKE, *arguments, env=hosts.environment)
    assert result.returncode == status, result.stderr
    return result


def test_a_launch_from_outside_gives_the_tokens_of_one_node_without_the_named_rdma(hosts, jaccl_mesh, generate, alone):
    result = run_on(hosts, LAPTOP, "launch", "--hostfile", jaccl_mesh, "--", *generate, "--json")
    assert json.loads(result.stdout)["tokens"] == alone
    assert "The jaccl back end is for ranks on MLX" in result.stderr
    assert re.search(r"^\[rank 0 \(host0\)\] node 3: .*rdma_en0", result.stderr, re.MULTILINE)
    assert "linked by tcp" in result.stderr
    assert all(list(hosts.cache(host).glob("yoke/weights-v1/*/*")) for host in range(1, HOSTS))


@pytest.mark.parametrize("head", [2, LAPTOP])
def test_a_hostfile_on_a_model_command_runs_a_rank_on_each_host(hosts, jaccl_mesh, generate, alone, head):
    result = run_on(hosts, head, *generate, "--hostfile", jaccl_mesh, "--json")
    assert json.loads(result.stdout)["tokens"] == alone
    remote = re.findall(r"^node \d: host(\d).* part \d of 4", result.stderr, re.MULTILINE)
    assert remote == (["0", "1", "2", "3"] if head == LAPTOP else ["3", "0", "1"])


def test_cables_listed_in_crossed_order_both_carry_data(hosts, model, tmp_path):
    first, second = hosts.network.between(0, 1)
    entries = [{"ssh": "host0", "ips": [first.address(0), second.address(0)]}]
    entries += [{"ssh": "host1", "ips": [second.address(1), first.address(1)]}]
    hostfile = write_hostfile(tmp_path, entries, backend="ring")
    before = [cable.sent_bytes() for cable in (first, second)]
    command = ["benchmark", "--model", model, "-p", 2048, "-g", 1, "-n", 1, "--precise", "--json"]
    report = json.loads(run_on(hosts, 0, "launch", "--hostfile", hostfile, "--", *command).stdout)
    exchanged = sum(node["bytes_sent"] for node in report["nodes"])
    for cable, start in zip((first, second), before, strict=True):
        assert cable.sent_bytes() - start > exchanged / 5


@pytest.mark.slow
@pytest.mark.parametrize("layout", [[], ["--prefill-step-size", 8192, "--pipeline"]], ids=["tensor", "pipeline"])
def test_the_benchmark_commands_of_apples_report(hosts, jaccl_mesh, tmp_path, layout):
    model = write_plain_checkpoint(tmp_path / "model", hidden=32, middle=64)
    launch = ["launch", "--hostfile", jaccl_mesh, "--backend", "jaccl", "--env", "MLX_METAL_FAST_SYNCH=1", "--"]
    command = ["mlx_lm.benchmark", "--model", model, "-p", 8192, "-g", 128, "-b", 1, *layout]
    lines = run_on(hosts, 0, *launch, *command).stdout.splitlines()
    assert lines[:2] == ["Running warmup..", "Timing with prompt_tokens=8192, generation_tokens=128, batch_size=1."]
    assert [line.partition(":")[0] for line in lines[2:]] == [*(f"Trial {n}" for n in range(1, 6)), "Averages"]


def test_the_server_command_of_apples_report_listens_on_the_first_host(hosts, jaccl_mesh, model):
    launch = ["launch", "--hostfile", jaccl_mesh, "--backend", "jaccl", "--env", "MLX_METAL_FAST_SYNCH=1", "--"]
    command = ["mlx_lm.server", "--model", model, "--port", 8080]
    launcher = hosts.network.start(LAPTOP, YOKE, *launch, *command, env=hosts.environment)
    assert "8080" in launcher.stdout.readline(), launcher.stderr.read()
    client = """if True:
        import http.client
        server = http.client.HTTPConnection("127.0.0.1", 8080)
        server.request("POST", "/v1/completions", input(), {"Content-Type": "application/json"})
        print(server.getresponse().read().decode())"""
    reply = hosts.network.run(0, sys.executable, "-c", client, stdin=json.dumps({"prompt": "Once", "max_tokens": 3}))
    assert json.loads(reply.stdout)["usage"]["completion_tokens"] == 3
    launcher.terminate()


def start_endless(hosts, generate, *flags):
    command = [YOKE, "launch", "--hosts", "host0,host1,host2", *flags, "--", *generate, "--max-tokens", 16000]
    command += ["--speculate", "off"]  # Random weights loop, so guessing would soon be done.
    launcher = hosts.network.start(LAPTOP, *command, env=hosts.environment)
    assert launcher.stdout.read(1), launcher.stderr.read()
    return launcher


def yoke_process(hosts, host, command):
    (found,) = (p for p in map(psutil.Process, hosts.guests(host)) if p.cmdline()[:2] == [str(YOKE), command])
    return found


def test_settings_arrive_as_text_the_key_stays_hidden_and_ctrl_c_ends_all(hosts, generate, tmp_path):
    text = "a 'b' \"c\" $HOME `id` \\ ; é\n="
    launcher = start_endless(hosts, generate, "--env", f"NOTE={text}", "--cwd", tmp_path, "-p", 32323)
    assert "0.0.0.0:32325" in yoke_process(hosts, 2, "node").cmdline()
    for process in (yoke_process(hosts, 0, "generate"), yoke_process(hosts, 2, "node")):
        assert (process.environ()["NOTE"], Path(process.cwd())) == (text, tmp_path)
    inherited = "\0".join(os.environ.values())
    for host in (0, 1, 2, LAPTOP):
        for process_id in hosts.guests(host):
            visible = b"".join(Path(f"/proc/{process_id}/{part}").read_bytes() for part in ("cmdline", "environ"))
            assert all(key.decode() in inherited for key in re.findall(rb"[0-9a-f]{64}", visible))
    os.killpg(launcher.pid, signal.SIGINT)
    launcher.communicate(timeout=HANG_GUARD_S)
    assert launcher.returncode == -signal.SIGINT


def test_a_killed_launcher_leaves_nothing_on_the_hosts(hosts, generate):
    start_endless(hosts, generate).kill()
    wait_until(lambda: not any(hosts.guests(host) for host in range(HOSTS)), "the hosts are idle")


def test_the_failing_nodes_status_comes_back_through_ssh(hosts, generate):
    launcher = start_endless(hosts, generate)
    yoke_process(hosts, 2, "node").kill()
    _, log = launcher.communicate(timeout=HANG_GUARD_S)
    assert launcher.returncode == 128 + signal.SIGKILL
    assert "warning: rank 2 (host2 at " in log
    assert log.endswith("error: rank 2 (host2) was killed by signal 9 (Killed)\n")


def test_a_host_that_cannot_be_started_is_named(hosts, generate):
    refused = run_on(hosts, LAPTOP, "launch", "--hosts", "host0,nobody@host1", "--", *generate, status=1)
    assert "error: rank 1 (nobody@host1): ssh cannot log in" in refused.stderr
    absent = run_on(hosts, LAPTOP, "launch", "--hosts", "host1", "--program", "/it's $not/here!", *generate, status=1)
    assert re.search(r"error: rank 0 \(host1\): cannot run yoke there .*/it's \$not/here!.*--program", absent.stderr)


def test_the_doctor_goes_on_past_hosts_that_cannot_be_started(hosts, generate, alone, tmp_path):
    names = ["nobody@host1", "host0", "host2", "nobody@host3"]
    hostfile, usable = write_hostfile(tmp_path, [{"ssh": name} for name in names]), tmp_path / "usable.json"
    doctor = ["doctor", "--hostfile", hostfile, "--output-hostfile", usable, "--json"]
    report = json.loads(run_on(hosts, 0, *doctor, status=1).stdout)
    assert re.findall(r"cannot use (\S+): ssh cannot log in", report["error"]) == ["nobody@host3", "nobody@host1"]
    assert report["links"][0]["gbs"] > 0
    assert [host["ssh"] for host in json.loads(usable.read_text())["hosts"]] == ["127.0.0.1", "host2"]
    assert json.loads(run_on(hosts, 0, *generate, "--hostfile", usable, "--json").stdout)["tokens"] == alone
    assert "(nobody@host" in run_on(hosts, 0, *generate, "--hostfile", hostfile, status=1).stderr.splitlines()[-1]


def test_the_doctors_hostfile_starts_over_ssh_what_were_running_nodes(hosts, generate, alone, tmp_path):
    key, hostfile = write_key(tmp_path / "key"), tmp_path / "found.json"
    peers = ",".join(map(hosts.network.management_address, [1, 2]))
    with nodes_on(hosts.network, [1, 2], tmp_path, key):
        run_on(hosts, 0, "doctor", "--peers", peers, "--key-file", key, "--output-hostfile", hostfile)
    result = run_on(hosts, 0, "launch", "--hostfile", hostfile, "--", *generate, "--json")
    assert json.loads(result.stdout)["tokens"] == alone
    assert "part 3 of 3" in result.stderr and "has no active" not in result.stderr


def test_an_address_that_is_another_machines_too_does_not_hide_a_node(generate, alone, tmp_path):
    """Hosts 1 and 2 have container bridges. From host 0, that address leads to host 1, and none to host 2."""
    with Network(3, topology="line") as network:
        line = SshHosts(network, tmp_path)
        for host in (1, 2):
            network.ip(host, "address add 172.17.0.1/32 dev lo")
        network.ip(0, "route add 172.17.0.1 via 10.99.0.2", "route add unreachable 10.99.0.3")
        result = run_on(line, 1, "launch", "--hosts", "host0,host1,host2", "--", *generate, "--json")
    assert json.loads(result.stdout)["tokens"] == alone
    assert re.search("node 2: host2 at .* through ", result.stderr)
