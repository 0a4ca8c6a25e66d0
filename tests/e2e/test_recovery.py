"""A fault is a pause: local ranks and nodes on the loopback are killed, frozen and stalled under running requests."""

import contextlib
import json
import math
import os
import random
import re
import select
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import test_cuda
from disturbances import Server, Stream, held, stalled
from nodes import Node, write_key
from paths import YOKE
from plain_checkpoint import write_chat_checkpoint, write_checkpoint
from safetensors.numpy import load_file, save_file

from cli import HANG_GUARD_S, Run, error_of, has_gone, json_of, output_of, wait_until

DEADLINE = ["--fault-deadline", 2]
LONG = {"prompt": "Hello", "max_tokens": 600, "temperature": 0.9, "seed": 1, "presence_penalty": 0.5, "logprobs": 2}
SHORT = LONG | {"max_tokens": 20}
ENDLESS = {"prompt": "Hello", "max_tokens": 1_000_000}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def flags(model):
    return ["--model", model, "--precise", "--threads", 1]


@pytest.fixture(scope="module")
def undisturbed(flags):
    """Gives the stream of a request on one node."""
    with Server(*flags) as server:
        yield lambda *request: Stream(server.ready(), *request).end()


@pytest.fixture
def key(tmp_path):
    return ["--key-file", write_key(tmp_path / "key")]


@contextlib.contextmanager
def mid_stream(server, *request):
    """Holds the head, for the block, in the middle of a stream."""
    stream = Stream(server, *request).wait_for_events()
    with held(server.process):
        yield stream


@pytest.mark.parametrize("layout", ["--tensor", "--pipeline --transport tcp"])
def test_a_killed_rank_is_restarted_and_the_others_keep_their_weights(flags, undisturbed, layout):
    schema = {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 99}, "minItems": 60}
    form = {"type": "json_schema", "json_schema": {"name": "numbers", "schema": schema | {"maxItems": 60}}}
    chat = {"messages": [{"role": "user", "content": "Count"}], "response_format": form, "temperature": 1, "seed": 2}
    constrained = [chat | {"ignore_eos": False}, "/v1/chat/completions"]
    with Server(*flags, "--nodes", 3, *layout.split()) as server:
        first, victim, last = server.ready().ranks()
        read = first.io_counters().read_chars
        plain = Stream(server, LONG).wait_for_events()
        with mid_stream(server, *constrained) as formed:
            victim.kill()
        plain.assert_same_as(undisturbed(LONG))
        formed.assert_same_as(undisturbed(*constrained))
        assert len(json.loads(formed.outcome()[0]["text"])) == 60
        assert server.ranks()[:2] == [first, last] and first.io_counters().read_chars - read < read / 2
        (fault,) = server.cluster()["faults"]
        assert (fault["kind"], fault["node"]) == ("crash", 1)
        assert fault["message"] == f"rank 1: process {victim.pid} was killed by signal 9 (Killed)"
        assert server.metric("faults_total") == server.metric("recoveries_total") == server.metric("up") == 1
        assert server.metric("generated_tokens_total") == 600 + formed.outcome()[0]["usage"][1]
        assert server.metric("prefilled_tokens_total") > 10  # The two prompts, and then the replay.


def test_a_hiccup_passes_and_a_frozen_rank_is_named(flags, undisturbed):
    with Server(*flags, "--nodes", 3, "--fault-deadline", 3, "--keep-alive", 0.2) as server:
        victim = server.ready().ranks()[2]
        with mid_stream(server, LONG) as stream:
            victim.suspend()
        time.sleep(1)
        victim.resume()
        stream.assert_same_as(undisturbed(LONG))
        assert server.faults() == []

        with mid_stream(server, LONG) as stream:
            victim.suspend()
        stream.assert_same_as(undisturbed(LONG))
        assert stream.comments > 2 and has_gone(victim) and server.faults() == [("freeze", 2)]
        assert f"rank 2: process {victim.pid} has not answered for 3 s" in server.log()


def test_overlapping_requests_with_cancels_and_then_a_stalled_compute_thread(flags, undisturbed):
    dice = random.Random(1)
    requests = [(SHORT | {"seed": dice.randrange(4)}, dice.random() < 0.4) for _ in range(200)]
    expected = [undisturbed(SHORT | {"seed": seed}) for seed in range(4)]
    with Server(*flags, "--nodes", 2, *DEADLINE) as server:

        def ask(request, cancels):
            if not cancels:
                return Stream(server, request).assert_same_as(expected[request["seed"]])
            with server.open("/v1/completions", ENDLESS | {"stream": True, "ignore_eos": True}) as response:
                return response.readline()

        victim = server.ready().ranks()[1]
        with ThreadPoolExecutor(12) as clients:
            list(clients.map(ask, *zip(*requests, strict=True)))
        assert server.faults() == []
        with stalled(victim):
            stream = Stream(server, LONG)
            while (health := server.json("/health"))[0] == 200:
                assert stream.is_alive(), "/health never showed the stall"
            assert health[1]["status"] == "recovering" and health[1]["reason"].startswith("rank 1: its compute thread")
            stream.assert_same_as(undisturbed(LONG))
            assert server.faults() == [("stall", 1)] and "rank 1: its compute thread has not run" in server.log()


def test_ranks_that_are_stuck_inside_mlx_are_started_afresh(flags):
    if "mlx (" not in output_of("--version"):
        pytest.skip("this build has no MLX")
    request = LONG | {"max_tokens": 60}
    with Server(*flags, "--nodes", 2, "--device", "mlx", *DEADLINE) as server, contextlib.ExitStack() as stack:
        ranks = server.ready().ranks()
        expected = Stream(server, request).end()
        stream = Stream(server, request).wait_for_events(3)
        stack.enter_context(stalled(ranks[1]))
        stream.assert_same_as(expected)
        assert [kind for kind, _ in server.faults()] == ["stall"] and all(map(has_gone, ranks))


@contextlib.contextmanager
def proxy_to(port, cut_after_bytes=math.inf):
    """Gives an address, and an event that makes its connections stay open but carry nothing."""
    is_cut, is_over, others = threading.Event(), threading.Event(), {}

    def forward():
        carried = 0
        while not is_over.is_set():
            for end in select.select([listener, *others], [], [], 0.05)[0]:
                if is_cut.is_set():
                    is_over.wait()
                elif end is listener:
                    near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                    others.update({near: far, far: near})
                elif end in others:
                    with contextlib.suppress(OSError):
                        if data := end.recv(1 << 16):
                            others[end].sendall(data)
                            if (carried := carried + len(data)) > cut_after_bytes:
                                is_cut.set()
                            continue
                    for each in (end, others.pop(end)):
                        others.pop(each, None)
                        each.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=forward)
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}", is_cut
        finally:
            is_over.set()
            thread.join()
            for end in others:
                end.close()


def test_a_connection_that_stays_open_but_carries_nothing(tmp_path, flags, key, undisturbed):
    with (
        Node(tmp_path / "node", *key) as node,
        proxy_to(node.port) as (address, is_cut),
        Server(*flags, *key, "--peers", address, "--tensor", *DEADLINE) as server,
    ):
        with mid_stream(server.ready(), LONG) as stream:
            is_cut.set()
        stream.assert_same_as(undisturbed(LONG))
        assert server.states() == ["ready", "lost"] and server.faults() == [("node", 1)]
        assert "the node has not answered for 2 s" in server.cluster()["nodes"][1]["reason"]


def test_sigterm_ends_ranks_that_wait_for_a_dead_connection(tmp_path, flags, key):
    """The deadline is longer than the test waits for anything."""
    with (
        Node(tmp_path / "node", *key) as node,
        proxy_to(node.port) as (address, is_cut),
        Server(*flags, *key, "--peers", address, "--tensor", "--fault-deadline", 999, "--drain-timeout", 0) as server,
    ):
        with mid_stream(server.ready(), ENDLESS) as stream:
            is_cut.set()
        ranks = server.ranks() + node.ranks()
        server.head.terminate()
        assert server.head.wait(HANG_GUARD_S) == 0 and "shut down" in stream.error()
        node.process.terminate()
        wait_until(lambda: all(map(has_gone, ranks)), "the ranks have gone")


def test_a_signal_to_the_whole_group_lets_the_server_drain(flags, undisturbed):
    with Server(*flags, "--nodes", 2) as server:
        with mid_stream(server.ready(), LONG) as stream:
            os.killpg(server.head.pid, signal.SIGTERM)
        stream.assert_same_as(undisturbed(LONG))
        assert server.head.wait(HANG_GUARD_S) == 0 and "warning" not in server.log()


def test_a_request_whose_logits_are_not_finite_fails_alone(tmp_path, undisturbed):
    """The embedding of "~" is damaged, and the other request is kept from sampling it."""
    tilde = ord("~") - ord("!")
    weights = write_checkpoint(tmp_path / "model", eos_token_id=0) / "model.safetensors"
    tensors = load_file(weights)
    tensors["model.embed_tokens.weight"][tilde] = np.nan
    save_file(tensors, weights)
    sound = LONG | {"logit_bias": {str(tilde): -100}}
    with Server("--model", weights.parent, "--precise", "--nodes", 2) as server:
        with mid_stream(server.ready(), sound) as stream:
            damaged = Stream(server, {"prompt": "a~"})
        assert "not finite" in damaged.error() and damaged.times[-1] < stream.end().times[-1]
        stream.assert_same_as(undisturbed(sound))
        assert server.json("/health")[0] == 200 and server.faults() == []


def test_a_request_that_kills_its_rank_every_time_fails_alone(flags, undisturbed):
    """A rank is killed whenever the long prompt is being read, and always sooner than the time before."""
    with Server(*flags, "--nodes", 2, "--prefill-step-size", 64) as server:
        with mid_stream(server.ready(), LONG) as innocent:
            poison = Stream(server, {"prompt": "a" * 100_000, "max_tokens": 1})
        for attempt, tokens in enumerate([4000, 1500, 700]):
            start = server.metric("prefilled_tokens_total")
            wait_until(lambda least=start + tokens: server.metric("prefilled_tokens_total") > least, "it is being read")
            server.ranks()[0].kill()
            wait_until(lambda done=attempt: server.metric("recoveries_total") > done, "the ranks are back")
        assert re.search("given up, as a rank failed at each of 3 attempts; rank .* killed", poison.error())
        innocent.assert_same_as(undisturbed(LONG))
        assert server.json("/health")[0] == 200


def test_a_model_that_no_longer_fits_is_an_outage_until_the_node_returns(tmp_path, flags, key, undisturbed):
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(Node(tmp_path / "node", *key))
        server = stack.enter_context(Server(*flags, *key, "--peers", node.address, "--tensor", "--memory", "700kB"))
        kept = server.ready().ranks()
        with mid_stream(server, SHORT | {"max_tokens": 200}) as stream:
            node.process.kill()
        reason = stream.error()
        assert re.match(rf"rank 1 \(.* at {node.address}\): the node has ended.* the model does not fit", reason)
        assert server.json("/health") == (503, {"status": "failed", "reason": reason})
        status, body = server.json("/v1/completions", SHORT)
        assert (status, body["error"]["message"]) == (503, reason)
        assert server.states() == ["unused", "lost"] and (server.metric("up"), server.metric("nodes_lost")) == (0, 1)

        stack.enter_context(Node(tmp_path / "node", *key, listen=node.address))
        server.wait_until_whole()
        Stream(server, SHORT).assert_same_as(undisturbed(SHORT))
        assert server.json("/health")[0] == 200 and server.ranks() == kept


def test_shares_stages_and_the_cache_folder_follow_the_nodes(tmp_path, flags, key, undisturbed):
    """A node that returns is left alone for as long as a request runs."""
    with contextlib.ExitStack() as stack:
        lost, other = (stack.enter_context(Node(tmp_path / name, *key)) for name in "ab")
        layout = ["--peers", f"{lost.address},{other.address}", "--pipeline", "--shares", "3,2,1"]
        server = stack.enter_context(Server(*flags, *key, *layout, "--cache-dir", tmp_path / "cache"))
        with mid_stream(server.ready(), LONG) as stream:
            lost.process.kill()
        stream.assert_same_as(undisturbed(LONG))
        cluster = server.cluster()
        assert [(node["rank"], node["share"]) for node in cluster["nodes"]] == [(0, 3), (None, 0), (1, 1)]
        assert [stage["nodes"] for stage in cluster["plan"]["stages"]] == [[0], [2]]
        wait_until(lambda: server.metric("cache_disk_bytes") > 0, "the prefix is on the disk")

        with server.open("/v1/completions", ENDLESS | {"stream": True, "ignore_eos": True}):
            stack.enter_context(Node(tmp_path / "a", *key, listen=lost.address))
            time.sleep(2.5)
            assert server.states() == ["ready", "lost", "ready"]
        server.wait_until_whole()
        Stream(server, LONG).assert_same_as(undisturbed(LONG))


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_checkpoint_that_has_changed_is_not_mixed_with_the_old_one(tmp_path, is_replaced):
    weights = write_checkpoint(tmp_path / "model") / "model.safetensors"
    with Server("--model", weights.parent, "--nodes", 2) as server:
        victim = server.ready().ranks()[1]
        tuned = {name: tensor + 0.1 for name, tensor in load_file(weights).items()}
        weights.unlink()
        if is_replaced:
            save_file(tuned, weights)
        victim.kill()
        wait_until(lambda: server.json("/health")[1]["status"] == "failed", "the server has given up")
        status, body = server.json("/v1/completions", SHORT)
        assert status == 503 and f"the weights in {weights.parent} have changed" in body["error"]["message"]


def test_a_smaller_context_fails_a_reply_and_a_long_prompt_gets_its_node_back(tmp_path, flags, key):
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(Node(tmp_path / "node", *key))
        small = ["--memory", "1500kB", "--speculate", "off"]  # Guessing would end the reply before the fault.
        server = stack.enter_context(Server(*flags, *key, "--peers", node.address, "--tensor", *small))
        context = server.ready().cluster()["plan"]["context"]
        with mid_stream(server, {"prompt": "Hello", "max_tokens": context - 10}) as stream:
            node.process.kill()
        assert "the nodes that are left hold a context of" in stream.error()

        stack.enter_context(Node(tmp_path / "node", *key, listen=node.address))
        long_prompt = {"prompt": "a" * (context - 10), "max_tokens": 1}
        wait_until(lambda: server.json("/v1/completions", long_prompt)[0] == 200, "the retries succeed")


def test_a_node_that_is_lost_while_loading_does_not_shrink_the_context_for_good(tmp_path, flags, key):
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(Node(tmp_path / "node", *key))
        address, is_cut = stack.enter_context(proxy_to(node.port, cut_after_bytes=100_000))
        server = stack.enter_context(
            Server(*flags, *key, "--peers", address, "--tensor", "--memory", "1500kB", *DEADLINE)
        )
        assert server.ready().states() == ["ready", "lost"] and is_cut.is_set()
        shrunk = server.cluster()["plan"]["context"]
        assert server.json("/v1/models")[1]["data"][0]["max_model_len"] > shrunk + 20
        assert Stream(server, {"prompt": "a" * (shrunk + 20)}).error().endswith("when the others are back")


def test_a_measured_plan_is_made_again_over_the_survivors(tmp_path, flags, key, undisturbed):
    """No node holds the model alone, and no layout is named."""
    request = LONG | {"max_tokens": 100}
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(Node(tmp_path / name, *key)) for name in "abc"]
        peers = ",".join(node.address for node in nodes)
        server = stack.enter_context(Server(*flags, *key, "--peers", peers, "--memory", "800kB"))
        used = server.ready().states().index("ready", 1)
        with mid_stream(server, request) as stream:
            nodes[used - 1].process.kill()
        stream.assert_same_as(undisturbed(request))
        assert server.faults() == [("node", used)] and server.log().count("; expect ") == 2


@pytest.mark.parametrize("family", ["hybrid", "experts"])
def test_recurrent_state_and_sliding_windows_are_replayed(tmp_path, family):
    (tmp_path / "config.json").write_text(json.dumps(test_cuda.COMMON | test_cuda.CONFIGS[family]))
    flags = ["--model", tmp_path / "config.json", "--random-weights", "--precise", "--threads", 1]
    request = LONG | {"prompt": "Hello" * 30, "max_tokens": 100}
    with Server(*flags, "--nodes", 2, "--prefill-step-size", 32) as server:
        expected = Stream(server.ready(), request).end()
        with mid_stream(server, request) as stream:
            server.ranks()[0].kill()
        stream.assert_same_as(expected)
        assert server.faults() == [("crash", 0)]


@pytest.mark.parametrize("loses_the_node", [False, True])
def test_a_benchmark_repeats_a_disturbed_trial_and_fails_without_its_node(tmp_path, flags, key, loses_the_node):
    benchmark = ["benchmark", *flags, *key, "--tensor", "-p", 8, "-g", 20, "-n", 2, "--delay", 1]
    with Node(tmp_path / "node", *key) as node:
        command = [str(word) for word in (YOKE, *benchmark, "--peers", node.address)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as head:
            next(line for line in head.stdout if line.startswith("Trial 1"))
            (node.process if loses_the_node else node.ranks()[0]).kill()
            log = head.communicate(timeout=HANG_GUARD_S)[1]
    assert head.returncode == loses_the_node
    assert ("error: a node was lost" if loses_the_node else "The trial met a fault, and is repeated") in log


def test_a_head_and_a_node_start_again_at_once_on_their_ports_after_kills(tmp_path, flags, key, undisturbed):
    expected, address, port = undisturbed(SHORT), "127.0.0.1:0", 0
    for _ in range(50):
        with (
            Node(tmp_path / "node", *key, listen=address) as node,
            Server(*flags, *key, "--peers", node.address, "--tensor", port=port) as server,
        ):
            Stream(server.ready(), SHORT).assert_same_as(expected)
            address, port, ranks = node.address, server.port, server.ranks() + node.ranks()
        wait_until(lambda left=ranks: all(map(has_gone, left)), "the ranks have gone")


def test_fifty_kills_leak_nothing_and_then_the_cluster_sleeps(tmp_path, flags, key, undisturbed):
    def settled():
        Stream(server, SHORT).assert_same_as(expected)
        wait_until(lambda: len(server.process.net_connections()) == 2, "the head has only its listener and its node")
        return [server.process, owner, *server.ranks(), *node.ranks()]

    expected = undisturbed(SHORT)
    with Node(tmp_path / "node", *key) as node, Server(*flags, *key, "--peers", node.address, "--tensor") as server:
        owner = psutil.Process(node.process.pid)
        server.ready()
        before = [process.num_fds() for process in settled()]
        for kill in range(50):
            (node if kill % 10 else server).ranks()[0].kill()
            wait_until(lambda done=kill: server.metric("recoveries_total") > done, "the rank is back")
        processes = settled()
        assert [process.num_fds() for process in processes] == before
        with open("/proc/sysvipc/shm") as segments:
            makers = [line.split()[4] for line in segments]
        assert not set(re.findall(r"process (\d+) was killed", server.log())) & set(makers)

        busy_s = -sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(1)
        assert busy_s + sum(sum(process.cpu_times()[:2]) for process in processes) < 0.1


def test_generate_and_score_go_on_after_a_kill(tmp_path, flags):
    generate = ["generate", *flags, "-p", "Hello", "-m", 1500, "--temp", 1, "--seed", 1, "--logit-bias", "0=-100"]
    with Run(*generate, "--nodes", 2) as running:
        running.wait_for_output()
        running.ranks(2)[0].kill()
        result = running.finish()
    assert result.stdout == output_of(*generate) and "Ready again" in result.stderr

    (tmp_path / "text").write_text("".join(random.Random(1).choices("abcdefgh", k=3000)))
    score = ["score", *flags, "--file", tmp_path / "text", "--prefill-step-size", 2, "--json"]
    with Run(*score, "--nodes", 2, "--pipeline") as running:
        running.wait_until_ready()
        victim = running.ranks(2)[1]
        start = victim.cpu_times().user
        wait_until(lambda: victim.cpu_times().user > start + 0.02, "the text is being scored")
        victim.kill()
        result = running.finish()
    assert json.loads(result.stdout)["logprobs"] == pytest.approx(json_of(*score[:-1])["logprobs"], abs=1e-3)
    assert "Ready again" in result.stderr


@pytest.mark.slow
def test_a_step_that_takes_longer_than_the_deadline_is_no_fault(tmp_path):
    """The second stage waits for the first, and then the first has nothing to do."""
    model = write_checkpoint(tmp_path / "model", num_hidden_layers=2)
    with Server(
        "--model", model, "--precise", "--nodes", 2, "--pipeline", "--prefill-step-size", 60_000, *DEADLINE
    ) as server:
        for length in [5, 60_000]:
            stream = Stream(server.ready(), {"prompt": "ab" * (length // 2), "max_tokens": 2})
            assert stream.outcome()[0]["reason"] == "length"
        assert stream.comments > 4 and server.faults() == []


def test_the_deadline_must_leave_room_for_a_hiccup(flags):
    assert "expected 2 to 86400 seconds" in error_of("generate", *flags, "-p", "a", "--fault-deadline", 1, status=2)
