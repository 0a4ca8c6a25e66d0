"""`yoke node` and --peers, on the loopback."""

import codecs
import contextlib
import ctypes
import os
import re
import select
import signal
import socket
import ssl
import struct
import time

import psutil
import pytest
from control_channel import mock_server, receive, take_text, text, tls_context
from nodes import ENDLESS_REPLY, KEY, SHORT_REPLY, Node, write_key
from plain_checkpoint import write_checkpoint

from cli import HANG_GUARD_S, Run, error_of, has_gone, json_of, only_error, run, wait_until


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def expected(model):
    tokens = json_of(*SHORT_REPLY, "--model", model)["tokens"]
    assert len(set(tokens)) > 3
    return tokens


@pytest.fixture
def node(tmp_path, key):
    with Node(tmp_path / "node", "--key-file", key) as started:
        yield started


@pytest.fixture
def using(model, key):
    """Gives the flags of a head that uses all of some nodes."""

    def flags(*nodes, layout="--tensor"):
        peers = ",".join(node.address for node in nodes)
        return ["--model", model, "--key-file", key, "--peers", peers, *layout.split()]

    return flags


def test_a_node_serves_one_head_after_another(tmp_path, key, node, using, expected):
    with Node(tmp_path / "second", "--key-file", key) as second:
        for flags in ["--tensor", "--pipeline", "--nodes 2 --stages 2", "--tensor --shares 2,1,1 --transport tcp"]:
            assert json_of(*SHORT_REPLY, *using(node, second, layout=flags))["tokens"] == expected, flags
    wait_until(lambda: node.log().count("done with the head") == 4, "the node is free")
    assert node.ranks() == [] and "refused" not in node.log()


def test_random_and_quantised_weights(node, using, model):
    for flags in ["--random-weights", "--quantize nvfp4", "--random-weights --quantize affine8"]:
        alone = json_of(*SHORT_REPLY, "--model", model, *flags.split())["tokens"]
        assert json_of(*SHORT_REPLY, *using(node), *flags.split())["tokens"] == alone, flags


def test_a_node_lends_only_what_its_owner_allows(tmp_path, key, using):
    with Node(tmp_path / "node", "--key-file", key, "--threads", 3, "--memory", "1MB") as node:
        benchmark = ["benchmark", "-p", 2, "-g", 2, "-n", 1, *using(node)]
        assert "3 threads" in json_of(*benchmark)["nodes"][1]["device"]
        assert "1 thread" in json_of(*benchmark, "--threads", 1)["nodes"][1]["device"]
        assert "the memory holds a context of" in error_of(*benchmark, "-p", 5000, "--memory", "1GB")
        message = error_of(*benchmark, "-b", 100)
    assert re.search(rf"does not fit: node 1 \(.* at {node.address}\) needs .* the memory is 1(\.0+)? MB", message)


def test_a_wrong_key_is_refused_on_both_sides(tmp_path, node, using, expected):
    other = write_key(tmp_path / "other", KEY.upper())
    message = error_of(*SHORT_REPLY, *using(node), "--key-file", other)
    assert message.startswith(f"cannot use the node at {node.address}: its key is not the one in {other}")
    node.wait_for_log("refused 127.0.0.1: its key is not the one in")
    assert json_of(*SHORT_REPLY, *using(node))["tokens"] == expected


def test_strangers_learn_nothing(node):
    for context in [ssl.create_default_context(), tls_context(server=False, key=KEY.upper())]:
        with node.connect() as connection, pytest.raises(ssl.SSLError, match="ALERT"):
            context.wrap_socket(connection, server_hostname="node")
    for request in [b"GET / HTTP/1.1\r\n\r\n", text(b"yoke control 2 0.1.0")]:
        with node.connect() as connection, contextlib.suppress(ConnectionResetError):
            connection.sendall(request)
            assert len(connection.recv(1000)) <= 7  # A TLS alert at most.
    wait_until(lambda: node.log().count("refused 127.0.0.1") == 4, "the node has logged them")


def test_the_handshake_is_tls_1_3_with_a_fresh_key_share(node):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    with node.connect() as connection:
        with pytest.raises(ssl.SSLWantReadError):
            tls_context(server=False).wrap_bio(incoming, outgoing).do_handshake()
        connection.sendall(outgoing.read())
        hello = connection.recv(struct.unpack(">3xH", connection.recv(5, socket.MSG_WAITALL))[0], socket.MSG_WAITALL)
    extensions, offset = {}, 44 + hello[38]  # Past the random bytes, the session and the cipher; RFC 8446, 4.1.3.
    while offset < len(hello):
        kind, size = struct.unpack_from(">HH", hello, offset)
        extensions[kind], offset = hello[offset + 4 : offset + 4 + size], offset + 4 + size
    pre_shared_key, version, key_share = 41, 43, 51
    assert extensions[version] == b"\3\4" and pre_shared_key in extensions and len(extensions[key_share]) > 32


def test_silent_strangers_block_nobody(node, using, expected):
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(node.connect())
        assert json_of(*SHORT_REPLY, *using(node))["tokens"] == expected
        assert psutil.Process(node.process.pid).num_threads() < 100


def test_another_version_is_refused_on_both_sides(node, model, key):
    greeting = text(b"yoke control 99 7.0.0")
    with tls_context(server=False).wrap_socket(node.connect()) as head:
        head.sendall(greeting)
        assert re.fullmatch(rb"yoke control \d+ \S+", receive(head)) and receive(head) is None
    node.wait_for_log("refused 127.0.0.1: it speaks control protocol 99 (yoke 7.0.0)")

    def newer_node(connection):
        with tls_context(server=True).wrap_socket(connection, server_side=True) as secured:
            secured.sendall(greeting)
            receive(secured)

    with mock_server(newer_node) as address:
        message = error_of(*SHORT_REPLY, "--model", model, "--key-file", key, "--peers", address)
    assert "it speaks control protocol 99 (yoke 7.0.0)" in message and "install one release" in message


def test_peers_that_are_no_nodes(node, model, key):
    command = [*SHORT_REPLY, "--model", model, "--key-file", key, "--peers"]
    with mock_server(lambda connection: connection.sendall(b"SSH-2.0-mock\r\n")) as address:
        assert f"{address}: it is not a yoke node" in error_of(*command, address)
    assert f"{address}: nothing listens there; start `yoke node`" in error_of(*command, address)
    assert "name each node once" in error_of(*command, f"{node.address},{node.address}")
    for peers in ["", "a:", "7720", "a:65536", "a:b", "http://a:1", "a:1,,b:2"]:
        assert "--peers: found" in error_of(*command, peers, status=2), peers


def test_a_busy_node_and_then_a_killed_head(node, using, expected):
    with Run(*ENDLESS_REPLY, *using(node)) as first:
        first.wait_for_output()
        (rank,) = node.ranks()
        assert re.search("it is busy with the head on .*127.0.0.1", error_of(*SHORT_REPLY, *using(node)))
        assert first.head.poll() is None and node.ranks() == [rank]
        rank.suspend()  # It cannot leave by itself.
        first.head.kill()
        assert json_of(*SHORT_REPLY, *using(node))["tokens"] == expected
    assert not rank.is_running()


def warning_of(head):
    """Once the head has got over it."""
    head.wait_for_log(b"Ready again")
    return re.search("warning: (.*)", head.log.decode())[1]


@pytest.mark.parametrize("layout", ["--tensor", "--pipeline"])
def test_a_killed_rank_is_named_and_its_node_starts_another(node, using, layout):
    with Run(*ENDLESS_REPLY, *using(node, layout=layout)) as head:
        head.wait_for_output()
        (rank,) = node.ranks()
        rank.kill()
        assert re.match(
            rf"rank 1 \(.* at {node.address}\): process {rank.pid} was killed by signal 9", warning_of(head)
        )
        assert len(node.ranks()) == 1 and "done with the head" not in node.log()


def test_a_killed_node_is_named_and_takes_its_rank_along(node, using):
    with Run(*ENDLESS_REPLY, *using(node)) as head:
        head.wait_for_output()
        (rank,) = node.ranks()
        node.process.kill()
        assert re.match(rf"rank 1 \(.* at {node.address}\): the node has ended", warning_of(head))
    wait_until(lambda: has_gone(rank), "the rank has gone")


@pytest.mark.slow
def test_a_silent_node_is_left_out(node, using):
    with Run(*ENDLESS_REPLY, *using(node)) as head:
        head.wait_for_output()
        node.process.send_signal(signal.SIGSTOP)
        assert warning_of(head).endswith(f"{node.address}): the node has not answered for 5 s")


@pytest.mark.slow
def test_a_silent_head_loses_its_node_and_an_idle_one_keeps_it(tmp_path, key, node, using):
    template = tmp_path / "template"
    template.write_text("{{ messages[-1].content }}")
    chat = ["chat", "-m", 2, "--chat-template", template]
    with Node(tmp_path / "kept", "--key-file", key) as kept, Run(*chat, *using(kept)) as idle:
        idle.wait_until_ready()
        with Run(*chat, *using(node)) as silent:
            silent.wait_until_ready()
            silent.head.send_signal(signal.SIGSTOP)
            node.wait_for_log("the head was silent for 10 s")
            assert node.ranks() == []
            silent.head.send_signal(signal.SIGCONT)
            result = silent.finish(b"Hello\n")
            assert result.returncode == 0 and "on 2 of 2 nodes" in result.stderr, result.stderr
        assert idle.finish(b"Hello\n").returncode == 0


def test_a_launched_node_exits_with_its_ranks_status(tmp_path, using, expected):
    def launch():
        return Node(tmp_path / "node", "--key-stdin", "--once", stdin=KEY + "\r\n")

    with launch() as node:
        assert json_of(*SHORT_REPLY, *using(node))["tokens"] == expected
        assert (node.process.wait(HANG_GUARD_S), node.log()) == (0, "")
    with launch() as node, Run(*ENDLESS_REPLY, *using(node)) as head:
        head.wait_for_output()
        node.ranks()[0].kill()
        head.wait_for_log(b"on 2 of 2 nodes")
        head.head.send_signal(signal.SIGSTOP)  # It does not have the next one started.
        (rank,) = node.ranks()
        rank.kill()
        wait_until(lambda: not rank.is_running(), "the node has noticed")
        time.sleep(0.1)
        head.head.kill()
        assert node.process.wait(HANG_GUARD_S) == 128 + 9 and "was killed by signal 9" in node.log()


def test_a_launched_node_ends_with_its_standard_input(tmp_path, using):
    with Node(tmp_path / "node", "--key-stdin", stdin=KEY + "\n") as node, Run(*ENDLESS_REPLY, *using(node)) as head:
        head.wait_for_output()
        (rank,) = node.ranks()
        node.process.stdin.close()
        assert node.process.wait(HANG_GUARD_S) == 0 and not rank.is_running()
        assert node.address in warning_of(head)


def test_the_default_key_is_made_once_and_private(tmp_path, model, expected, monkeypatch):
    path = tmp_path / ".config/yoke/key"
    with Node(tmp_path) as node:
        made = path.read_text()
        assert re.fullmatch("[0-9a-f]{64}\n", made) and path.stat().st_mode & 0o777 == 0o600 and str(path) in node.log()
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
        assert json_of(*SHORT_REPLY, "--model", model, "--peers", node.address)["tokens"] == expected
    assert path.read_text() == made and list(path.parent.iterdir()) == [path]


def test_a_key_as_editors_save_it(tmp_path, node):
    path = tmp_path / "clé du groupe.txt"
    for content in [KEY.encode(), codecs.BOM_UTF8 + f"{KEY}\r\n".encode(), f" {KEY} \r\n\r\n".encode("utf-16")]:
        path.write_bytes(content)
        assert len(json_of("doctor", "--peers", node.address, "--key-file", path)["nodes"]) == 2


def test_what_a_node_refuses_to_start_with(tmp_path, node, key):
    def refusal(*flags, status=1, stdin=None):
        return only_error(run("node", "--listen", "127.0.0.1:0", *flags, stdin=stdin), status)

    assert "has 31 characters; expected at least 32" in refusal("--key-file", write_key(tmp_path / "short", "é" * 31))
    assert "standard input has 0 characters" in refusal("--key-stdin", stdin="")
    assert "cannot open" in refusal("--key-file", tmp_path / "absent")
    assert f"cannot listen on {node.address}" in refusal("--key-file", key, "--listen", node.address)
    assert "use only one" in refusal("--key-file", key, "--key-stdin", status=2)
    for flag in ["--cache-dir", "--models"]:
        assert f"{flag}: {key} is not a folder" in refusal("--key-file", key, flag, key, status=2)
    assert "--listen: found" in refusal("--listen", "127.0.0.1:x", status=2)


@contextlib.contextmanager
def watching(folder):
    """Gives a function that says whether anything in the folder has been opened, made or changed."""
    libc, every_event = ctypes.CDLL(None), 0xFFF
    events = libc.inotify_init()
    assert libc.inotify_add_watch(events, os.fsencode(folder), every_event) >= 0
    try:
        yield lambda: bool(select.select([events], [], [], 0)[0])
    finally:
        os.close(events)


def with_paths(message, folder):
    """A Load, or a catalog of weights, whose ModelSource names `folder`. It follows the version and the kind."""
    _, offset = take_text(message, 5)
    name, offset = take_text(message, offset)
    assert name.endswith(b"config.json")
    return message[:5] + text(os.fsencode(folder)) + text(os.fsencode(folder / "config.json")) + message[offset:]


@pytest.mark.parametrize("flags", [[], ["--random-weights"]], ids=["stored", "random"])
@pytest.mark.parametrize("forged", ["load", "catalog"])
def test_a_head_cannot_make_a_node_open_a_path(tmp_path, node, model, key, forged, flags):
    """The mock head passes on what a real one says, but puts in the paths of a checkpoint that the node could read."""
    private = write_checkpoint(tmp_path / "private")
    (private / "hf_quant_config.json").write_text("{}")
    load, parcel = 0, 5
    forgeries = []

    def forge(message):
        if forged == "load" and message[4] == load and b"model_type" in message:
            forgeries.append(with_paths(message, private))
        elif forged == "catalog" and message[4] == parcel and b"model_type" in message:
            forgeries.append(message[:5] + text(with_paths(take_text(message, 5)[0], private)))
        else:
            return message
        return forgeries[-1]

    def mock_head(connection):
        with (
            tls_context(server=True).wrap_socket(connection, server_side=True) as real_head,
            tls_context(server=False).wrap_socket(node.connect()) as victim,
        ):
            while True:
                ends = [real_head, victim]
                source = ([end for end in ends if end.pending()] or select.select(ends, [], [], HANG_GUARD_S)[0])[0]
                if (message := receive(source)) is None:
                    return
                (victim if source is real_head else real_head).sendall(text(forge(message)))

    with watching(private) as was_touched:
        with mock_server(mock_head) as address:
            result = run(*SHORT_REPLY, "--model", model, "--key-file", key, "--peers", address, "--tensor", *flags)
        assert len(forgeries) == 1 and not was_touched()
        assert result.returncode == 0 if forged == "load" else "malformed" in only_error(result), result.stderr
        (private / "config.json").read_text()
        assert was_touched()
