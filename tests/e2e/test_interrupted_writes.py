"""Whatever yoke writes, neither a kill at any moment nor a full disk leaves a file that later reads as whole."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import safetensors
from hub_mock import MODEL, MockHub, User, files_in, small_model, weights
from nodes import SHORT_REPLY, Node, write_key
from paths import DRIVERS, YOKE
from plain_checkpoint import write_checkpoint

from cli import HANG_GUARD_S, json_of, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults are made with Linux's means")

PAGE = 4096
NO_ROOM = re.compile("No space left|B free;")
# The disk is mounted for the command alone. What it holds at the end is copied to the folder beneath it.
ON_A_SMALL_DISK = """
disk=$1 room=$2; shift 2
mount -t tmpfs -o size=$((room + 4096)) none "$disk" && cp -a "$disk.before/." "$disk" || exit 99
head -c $(($(df -B1 --output=avail "$disk" | tail -1) - room)) /dev/zero >"$disk/filler"
trap : TERM; "$@"; status=$?
rm -r "$disk/filler" "$disk.before" && cp -a "$disk" "$disk.before" && umount "$disk" && cp -a "$disk.before/." "$disk"
exit $status
"""


def kill_at(change, folder):
    # A sanitizer wants its own library to be the first.
    settings = {"LD_PRELOAD": DRIVERS / "libkill_on_write.so", "ASAN_OPTIONS": "verify_asan_link_order=0"}
    settings |= {"KILL_IN_FOLDER": folder, "KILL_AT_CHANGE": change + 1}
    return ["env", *(f"{name}={value}" for name, value in settings.items())]


def fill_after(pages, folder):
    before = Path(f"{folder}.before")
    shutil.rmtree(before, ignore_errors=True)
    folder.rename(before)
    folder.mkdir()
    return ["unshare", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh", str(folder), str(pages * PAGE)]


@pytest.fixture(params=[kill_at, fill_after], ids=["killed", "full disk"])
def disturb(request, tmp_path):
    """Calls `attempt(folder, prefix)` with an empty folder and a fault that comes later each time, until it returns
    True to say that it was not harmed. `prefix()` goes before the command."""
    mount = ["unshare", "--mount", "mount", "-t", "tmpfs", "none", tmp_path]
    if request.param is fill_after and subprocess.run(mount, capture_output=True).returncode != 0:
        pytest.skip("mounting a small disk needs root")

    def sweep(attempt):
        moment = 0
        while moment < 1000:
            folder = tmp_path / f"disk {moment}"
            folder.mkdir()
            if attempt(folder, lambda: request.param(moment, folder)):  # noqa: B023
                assert moment > 0, "the fault never struck"
                return
            moment += 1 + moment // (12 if request.param is kill_at else 2)
        pytest.fail("the command never finished")

    return sweep


def succeeds(*command):
    """Otherwise it must have been killed, or have said that the disk is full."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=HANG_GUARD_S)
    assert done.returncode in (0, -signal.SIGKILL) or NO_ROOM.search(done.stderr), done.stderr
    return done.returncode == 0


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("model"), num_hidden_layers=1, intermediate_size=64)


@pytest.mark.parametrize("output", ["logits", "hostfile"])
def test_an_output_file_is_the_old_one_or_the_new(disturb, model, tmp_path, output):
    score = ["score", "--model", model, "--tokens", "1,2,3,4,5", "--threads", 1, "--logits"]
    command = [YOKE, *(score if output == "logits" else ["doctor", "--output-hostfile"])]
    assert succeeds(*command, tmp_path / "expected")

    def attempt(folder, prefix):
        (folder / "output").write_bytes(b"old")
        is_unharmed = succeeds(*prefix(), *command, folder / "output")
        assert (folder / "output").read_bytes() == ((tmp_path / "expected").read_bytes() if is_unharmed else b"old")
        return is_unharmed

    disturb(attempt)


def test_the_default_key_is_whole_or_absent(disturb, tmp_path):
    with Node(tmp_path / "node", "--key-file", write_key(tmp_path / "key")) as other:

        def attempt(folder, prefix):
            # It makes the key, and then stops because the port is taken.
            command = [*prefix(), "env", f"XDG_CONFIG_HOME={folder}", YOKE, "node", "--listen", other.address]
            log = subprocess.run(command, capture_output=True, text=True, timeout=HANG_GUARD_S).stderr
            if "cannot listen" not in log:
                assert not (folder / "yoke/key").exists() and (not log or NO_ROOM.search(log)), log
                return False
            assert re.fullmatch("[0-9a-f]{64}\n", (folder / "yoke/key").read_text())
            return True

        disturb(attempt)


def test_a_conversion_leaves_only_whole_shards_and_no_model(disturb, model, tmp_path):
    command = [YOKE, "convert", "--model", model, "--quantize", "affine4", "--max-shard-size", "20KB", "--output"]
    assert succeeds(*command, tmp_path / "expected")
    expected = files_in(tmp_path / "expected")

    def attempt(disk, prefix):
        folder = disk / "converted"
        is_unharmed = succeeds(*prefix(), *command, folder)
        for name, content in files_in(folder).items():
            if name.endswith(".safetensors") and content != expected[name]:
                with pytest.raises(safetensors.SafetensorError):
                    safetensors.deserialize(content)
            elif name in expected:
                assert content == expected[name]
        assert (folder.exists() and run("score", "--model", folder, "--tokens", "1,2").returncode == 0) == is_unharmed
        return is_unharmed

    disturb(attempt)


def test_a_download_is_refused_offline_until_it_is_whole(disturb):
    files = small_model() | {"model.safetensors": weights(0, 20_000)}
    with MockHub(files) as hub:

        def attempt(folder, prefix):
            user = User(folder, hub.url)
            fetch = user.start(*prefix(), DRIVERS / "hub_driver", MODEL, PATH=os.environ["PATH"])
            log = fetch.communicate(timeout=HANG_GUARD_S)[1]
            assert fetch.returncode <= 0 or NO_ROOM.search(log), log
            offline = user.start_fetch(HF_HUB_OFFLINE="1")
            snapshot = offline.communicate(timeout=HANG_GUARD_S)[0].strip()
            assert offline.returncode == 1 or files_in(snapshot) == files
            assert files_in(user.fetch()) == files
            return fetch.returncode == 0

        disturb(attempt)


def serve_once(model, *flags, prefix=()):
    """The reply of a server that is then told to stop, and whether it did so without trouble."""
    command = [str(word) for word in (*prefix, YOKE, "serve", "--port", 0, "--model", model, "--precise", *flags)]
    body = json.dumps({"prompt": list(range(70)), "max_tokens": 4, "logprobs": 1, "temperature": 0}).encode()
    reply = None
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as server:
        try:
            url = server.stdout.readline().strip()
            with contextlib.suppress(OSError):
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                reply = json.load(opener.open(f"{url}/v1/completions", body, HANG_GUARD_S))
        finally:
            os.killpg(server.pid, signal.SIGTERM)
        log = server.communicate(timeout=HANG_GUARD_S)[1]
    assert server.returncode in (0, -signal.SIGKILL), log
    return reply, server.returncode == 0


def test_the_cache_folder_gives_a_right_reply_or_none(disturb, model):
    def logprobs(reply):
        return reply["choices"][0]["logprobs"]["token_logprobs"]

    expected = logprobs(serve_once(model)[0])

    def attempt(folder, prefix):
        _, has_survived = serve_once(model, "--cache-dir", folder, prefix=prefix())
        reply, _ = serve_once(model, "--cache-dir", folder)
        assert logprobs(reply) == pytest.approx(expected, abs=1e-4)
        return has_survived and reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 0

    disturb(attempt)


def test_shipped_weights_are_sent_again(disturb, model, tmp_path):
    key = write_key(tmp_path / "key")
    generate = [*SHORT_REPLY, "--model", model, "--key-file", key, "--json", "--tensor", "--peers"]
    expected = json_of(*SHORT_REPLY, "--model", model)["tokens"]

    def load(folder, prefix=()):
        node = Node(tmp_path / "node", "--key-file", key, "--cache-dir", folder, prefix=["setsid", *prefix])
        with node:
            try:
                return run(*generate, node.address)
            finally:
                os.killpg(node.process.pid, signal.SIGTERM)
                node.process.wait(HANG_GUARD_S)

    def attempt(folder, prefix):
        first, second = load(folder, prefix()), load(folder)
        assert first.returncode == 1 or json.loads(first.stdout)["tokens"] == expected
        assert json.loads(second.stdout)["tokens"] == expected
        return "sent no weights" in second.stderr

    disturb(attempt)
