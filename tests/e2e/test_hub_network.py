"""The hub client on a poor line, behind proxies, and before a hub that refuses it or answers wrongly."""

import base64
import fcntl
import json
import os
import pty
import shutil
import ssl
import subprocess
import threading
import time

import pytest
from hub_mock import MODEL, MockHub, Server, User, blob_name, files_in, index_of, small_model, tunnel_to
from paths import ROOT

from cli import wait_until

WEIGHTS = small_model()["model.safetensors"]
BLOB = blob_name("model.safetensors", WEIGHTS)


def header_values(server, name):
    return [seen.headers.get(name) for seen in server.seen]


def leave_partial_blob(user, data):
    (user.repository / "blobs").mkdir(parents=True)
    (user.repository / f"blobs/{BLOB}.incomplete").write_bytes(data)


def test_dropped_connections_resume(hub, user):
    hub.serve_large = lambda handler, data: handler.reply_file(data, cut=45_000)
    assert files_in(user.fetch()) == small_model()
    assert header_values(hub.storage, "Range") == [None] + [f"bytes={45_000 * i}-" for i in range(1, 7)]


def test_a_killed_download_resumes_and_is_not_taken_for_whole(hub, user):
    hub.serve_large = lambda handler, data: (handler.reply_file(data, cut=1000), hub.closing.wait())
    partial = user.repository / f"blobs/{BLOB}.incomplete"
    with user.start_fetch() as process:
        wait_until(lambda: partial.exists() and partial.stat().st_size == 1000, "the download has begun")
        process.kill()
    assert "it lacks model.safetensors" in user.failure(HF_HUB_OFFLINE="1")
    hub.serve_large = lambda handler, data: handler.reply_file(data)
    assert files_in(user.fetch()) == small_model()
    assert header_values(hub.storage, "Range") == [None, "bytes=1000-"]
    assert not partial.exists()


@pytest.mark.parametrize(
    ("partial", "ranges"),
    [(WEIGHTS, []), (WEIGHTS + b"x", [None]), (bytes(500), ["bytes=500-", None])],
    ids=["complete", "too long", "damaged"],
)
def test_what_an_earlier_run_left(hub, user, partial, ranges):
    leave_partial_blob(user, partial)
    assert files_in(user.fetch()) == small_model()
    assert header_values(hub.storage, "Range") == ranges


@pytest.mark.parametrize("status", [200, 206, 416])
def test_a_server_that_cannot_resume(hub, user, status):
    leave_partial_blob(user, WEIGHTS[:500])
    whole = {"Content-Range": f"bytes 0-{len(WEIGHTS) - 1}/{len(WEIGHTS)}"}
    hub.serve_large = lambda handler, data: handler.reply(status if "Range" in handler.headers else 200, data, whole)
    assert files_in(user.fetch()) == small_model()


def test_retries_are_bounded(hub, user):
    hub.serve_large = lambda handler, data: handler.reply(200, data, cut=1000)
    assert "gave up on model.safetensors" in user.failure()
    assert len(hub.storage.seen) == 5


def test_silence_and_a_busy_server_are_tried_again(hub, user):
    answers = [
        lambda handler: (handler.reply_file(WEIGHTS, cut=10), hub.closing.wait()),
        lambda handler: handler.reply(503),
    ]
    hub.serve_large = lambda handler, data: answers.pop(0)(handler) if answers else handler.reply_file(data)
    snapshot = user.fetch(HF_HUB_DOWNLOAD_TIMEOUT="0.5")
    assert files_in(snapshot) == small_model()
    hub.intercept = lambda _: hub.closing.wait()
    assert user.fetch(HF_HUB_ETAG_TIMEOUT="0.1") == snapshot
    assert "no answer" in user.log


def test_bodies_without_a_length(hub, user):
    def serve(handler, data):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (500, data[:500]))
        hub.serve_large = lambda rest, _: rest.wfile.write(
            b"HTTP/1.1 206 Partial\r\nContent-Range: bytes 500-299999/300000\r\n\r\n" + data[500:]
        )

    hub.serve_large = serve
    assert files_in(user.fetch()) == small_model()
    assert len(hub.storage.seen) == 2


@pytest.mark.parametrize(
    ("served", "message"), [(WEIGHTS[::-1], f"expected {BLOB}"), (WEIGHTS + b"x", "runs past")], ids=["wrong", "long"]
)
def test_wrong_contents_are_discarded(hub, user, served, message):
    hub.serve_large = lambda handler, _: handler.reply(200, served)
    assert message in user.failure()
    assert list(user.repository.glob(f"blobs/{BLOB}*")) == []


def test_small_files_are_checked_too(hub, user):
    hub.edit_entry = lambda entry: entry.update(oid="1" * 40)
    assert f"has the hash {blob_name('config.json', small_model()['config.json'])}" in user.failure()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"oid": "../../../outside"}, "expected a SHA-1"),
        ({"lfs": {"oid": "../" * 21 + "x"}}, "expected a SHA-1"),
        ({"lfs": {"oid": "*" * 64}}, "is gated"),
        ({"size": -1}, "no plausible size"),
        ({"size": "12"}, "no plausible size"),
        ({"size": 10**15}, "free; make room"),
    ],
)
def test_bad_listings(hub, user, change, message):
    hub.edit_entry = lambda entry: entry.update(change)
    assert message in user.failure()
    assert hub.downloads() == []


@pytest.mark.parametrize("shard", ["../../../../outside.safetensors", "{home}/outside.safetensors", "a/./b", "a\0b"])
def test_shards_outside_the_folder_are_refused(hub, user, shard):
    shard = shard.format(home=user.home)
    hub.publish(small_model() | {"model.safetensors.index.json": index_of(shard), shard: b"x"})
    assert "expected a path inside the model's folder" in user.failure()
    assert list(user.home.rglob("outside*")) == []


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": b"{}", "pytorch_model.bin": b"x"}, '(it has "pytorch_model.bin")'),
        ({"model-q4.gguf": b"x"}, "choose a repository with safetensors weights"),
        ({"model.safetensors": b"x"}, "has no config.json"),
        ({"config.json": b"{}", "model.safetensors.index.json": index_of("a.safetensors")}, "upload is incomplete"),
        ({"config.json": b"{}", "model.safetensors.index.json": b"[]"}, "has no weight_map"),
        ({"config.json": b"{}", "model.safetensors.index.json": b"{"}, "is not valid JSON"),
    ],
)
def test_repositories_without_a_usable_model(hub, user, files, message):
    hub.publish(files)
    assert message in user.failure()
    assert "incomplete" in user.failure(HF_HUB_OFFLINE="1")


@pytest.mark.parametrize(
    ("status", "headers", "body", "token", "message"),
    [
        (401, {"X-Error-Code": "GatedRepo"}, b"", "", "is gated"),
        (403, {"X-Error-Code": "GatedRepo"}, b"", "hf_secret", "with the account of your token"),
        (401, {}, b"", "", "if it is private, set HF_TOKEN"),
        (404, {"X-Error-Code": "RepoNotFound"}, b"", "hf_secret", "check the spelling"),
        (401, {"X-Error-Message": "Invalid credentials"}, b"", "hf_secret", "does not accept your token"),
        (403, {"X-Error-Message": "%1B[2J"}, b"", "", "denies access"),
        (429, {}, b"", "", "busy or failing (HTTP 429)"),
        (200, {}, b"<html>Sign in</html>", "", "does not seem to be a model hub"),
        (200, {}, json.dumps({"sha": "../.."}).encode(), "", "named no valid commit"),
        (307, {"Location": "again"}, b"", "", "redirects more than 10 times"),
        (302, {"Location": "ftp://127.0.0.1/x"}, b"", "", "not an http or https address"),
        (200, {}, b"", "hf_secret\r\nX: y", "holds characters that no token has"),
    ],
)
def test_refusals(hub, user, status, headers, body, token, message):
    hub.intercept = lambda handler: handler.reply(status, body, headers)
    assert message in user.failure(HF_TOKEN=token)
    assert "hf_secret" not in user.log and "\x1b" not in user.log
    assert not user.repository.exists()


def test_a_malformed_endpoint(user):
    assert "HF_ENDPOINT is 'mirror'" in user.failure(HF_ENDPOINT="mirror")


def test_the_token_goes_to_the_hub_alone(hub, user):
    user.cache.parent.mkdir(parents=True)
    (user.cache.parent / "token").write_text("hf_file\r\n", encoding="utf-16")
    cases = [({}, "Bearer hf_file"), ({"HF_TOKEN": " hf_set\n"}, "Bearer hf_set")]
    for settings, sent in [*cases, ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None)]:
        hub.seen.clear()
        shutil.rmtree(user.fetch(**settings).parents[1])
        assert set(header_values(hub, "Authorization")) == {sent}
    assert header_values(hub.storage, "Authorization") == [None] * 3


def test_a_mirror_under_a_path_that_redirects(hub, user):
    with Server(lambda handler: handler.reply(308, headers={"Location": hub.url + handler.path[3:]})) as mirror:
        assert files_in(user.fetch(HF_ENDPOINT=f"{mirror.url}/hf/", HF_TOKEN="hf_secret")) == small_model()
    assert set(header_values(hub, "Authorization")) == {None}


def test_concurrent_fetches_download_each_file_once(hub, user):
    release = threading.Event()
    hub.serve_large = lambda handler, data: (release.wait(60), handler.reply_file(data))
    processes = [user.start_fetch() for _ in range(4)]
    wait_until(
        lambda: hub.storage.seen and sum("/revision/" in seen.target for seen in hub.seen) == 4, "all have asked"
    )
    release.set()
    assert [files_in(user.finish(process)) for process in processes] == [small_model()] * 4
    assert sorted(hub.downloads()) == sorted(small_model())


def test_waits_for_the_lock_of_huggingface_hub(hub, user):
    lock_path = user.cache / f".locks/{user.repository.name}/{BLOB}.lock"
    lock_path.parent.mkdir(parents=True)
    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = user.start_fetch()
        assert any("Waiting for another process" in line for line in process.stderr)
        (user.repository / "blobs" / BLOB).write_bytes(WEIGHTS)
        lock_path.unlink()
    assert files_in(user.finish(process)) == small_model()
    assert hub.storage.seen == []


@pytest.mark.parametrize("flags", [[], ["--quiet"]])
def test_progress_on_a_terminal(hub, user, flags):
    def serve_slowly(handler, data):
        handler.reply(200, data, cut=1000)
        time.sleep(0.3)
        handler.wfile.write(data[1000:])

    hub.serve_large = serve_slowly
    screen, terminal = pty.openpty()
    user.finish(user.start_fetch(*flags, stderr=terminal))
    os.write(terminal, b"$")
    shown = b""
    while not shown.endswith(b"$"):
        shown += os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    if flags:
        assert shown == b"$"
    else:
        assert b"=] 100% of 300 kB, " in shown and shown.endswith(b"/s\r\n$")


def test_progress_elsewhere_is_plain_lines(user):
    user.fetch()
    assert f"Downloading the weights of {MODEL} (300 kB)\n" in user.log and "\x1b" not in user.log


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, and a server context that presents it."""
    folder = tmp_path_factory.mktemp("tls")
    openssl = shutil.which("openssl") or ROOT / ".deps/build/bin/openssl"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=hub"
    command = [openssl, *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return folder / "cert.pem", context


def test_certificates_are_verified(hub, tmp_path, certificate):
    trusted, context = certificate
    with MockHub(small_model(), context) as secure:
        user = User(tmp_path, secure.url)
        assert "cannot trust the certificate" in user.failure()
        assert "cannot load the trusted certificates" in user.failure(SSL_CERT_FILE="absent.pem")
        other_name = secure.url.replace("127.0.0.1", "localhost")
        assert "cannot trust the certificate" in user.failure(SSL_CERT_FILE=trusted, HF_ENDPOINT=other_name)
        assert secure.seen == []
        secure.intercept = lambda handler: handler.reply(302, headers={"Location": hub.url + handler.path})
        assert "not encrypted" in user.failure(SSL_CERT_FILE=trusted)
        secure.intercept = None
        assert files_in(user.fetch(SSL_CERT_FILE=trusted)) == small_model()


def test_https_through_a_proxy(tmp_path, certificate):
    trusted, context = certificate
    with MockHub(small_model(), context) as hub, Server(tunnel_to(hub, hub.storage)) as proxy:
        user = User(tmp_path, hub.url)
        address = proxy.url.replace("//", "//me:p%40ss@")
        error = user.failure(HTTPS_PROXY=address)
        assert "cannot trust the certificate" in error and "p%40ss" not in error
        proxy.seen.clear()
        assert files_in(user.fetch(SSL_CERT_FILE=trusted, HTTPS_PROXY=address, HF_TOKEN="hf_secret")) == small_model()
        assert len(proxy.seen) == len(hub.seen) + len(hub.storage.seen)
        assert set(header_values(proxy, "Proxy-Authorization")) == {"Basic " + base64.b64encode(b"me:p@ss").decode()}
        assert set(header_values(proxy, "Authorization") + header_values(hub, "Proxy-Authorization")) == {None}
        proxy.seen.clear()
        user.fetch(SSL_CERT_FILE=trusted, HTTPS_PROXY=address, NO_PROXY="localhost, 127.0.0.1")
        assert (proxy.seen, user.log) == ([], "")


def test_http_through_a_proxy(hub, user):
    with Server(hub.route) as proxy:
        user.fetch("--description", http_proxy=proxy.url)
    assert hub.seen == [] and all(seen.target.startswith(hub.url) for seen in proxy.seen)
