"""What the hub client fetches, where it keeps it, and how it shares the cache with huggingface_hub."""

import os
import socket
from pathlib import Path

import pytest
from hub_mock import MODEL, User, blob_name, files_in, index_of, small_model, weights
from paths import REAL_MODEL


def test_huggingface_hub_takes_the_mock_for_a_real_hub(user):
    assert files_in(user.python(f"print(hf.snapshot_download('{MODEL}'))")) == small_model()


@pytest.fixture
def dead_endpoint():
    with socket.socket() as reserved:  # Bound but not listening, so connections are refused.
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def sharded_model():
    shards = {"part 1#.safetensors": weights(1), "deep/part2.safetensors": weights(2), "twin.safetensors": weights(1)}
    files = small_model() | shards | {"model.safetensors.index.json": index_of(*shards, *shards)}
    del files["model.safetensors"]
    return files


def test_fetches_only_what_is_needed(hub, user):
    needed = small_model() | {"special_tokens_map.json": b"", "chat_template.json": b"1", "hf_quant_config.json": b"2"}
    others = {"README.md": b"#", "pytorch_model.bin": b"b", "consolidated.safetensors": b"c", "onnx/config.json": b"o"}
    commit = hub.publish(needed | others)
    snapshot = user.fetch()
    assert snapshot == user.repository / "snapshots" / commit
    assert files_in(snapshot) == needed
    assert (user.repository / "refs/main").read_text() == commit
    for path, data in needed.items():
        assert os.readlink(snapshot / path) == f"../../blobs/{blob_name(path, data)}"


def test_the_index_chooses_the_shards(hub, user):
    hub.publish(sharded_model() | {"model.safetensors": b"unused", "model-00009.safetensors": b"unused too"})
    assert files_in(user.fetch()) == sharded_model()
    assert len(hub.storage.seen) == 2  # Two of the three shards are one blob.


def test_a_description_has_no_weights(hub, user):
    assert set(files_in(user.fetch("--description"))) == set(small_model()) - {"model.safetensors"}
    user.fetch("--description", HF_HUB_OFFLINE="1")
    assert "incomplete: it lacks model.safetensors" in user.failure(HF_HUB_OFFLINE="1")
    hub.seen.clear()
    assert files_in(user.fetch()) == small_model()
    assert hub.downloads() == ["model.safetensors"]


def test_a_warm_start_is_silent_and_costs_one_request_or_none(hub, user):
    snapshot = user.fetch()
    hub.seen.clear()
    assert (user.fetch(), user.log, len(hub.seen)) == (snapshot, "", 1)
    assert user.fetch(model=f"{MODEL}@{hub.commit}") == user.fetch(HF_HUB_OFFLINE="yes") == snapshot
    assert len(hub.seen) == 1


def test_revisions(hub, user):
    commit = hub.publish(sharded_model(), ref="refs/pr/1")
    assert files_in(user.fetch(model=f"{MODEL}@refs/pr/1")) == sharded_model()
    assert (user.repository / "refs/refs/pr/1").read_text() == commit
    assert files_in(user.fetch(model=f"{MODEL}@{hub.commit}")) == small_model()
    assert "no branch, tag or commit 'v9'" in user.failure(model=f"{MODEL}@v9")


def test_a_new_commit_costs_only_what_changed(hub, user):
    user.fetch()
    changed = small_model() | {"config.json": b'{"new": 1}'}
    hub.publish(changed)
    hub.seen.clear()
    assert files_in(user.fetch()) == files_in(user.fetch(HF_HUB_OFFLINE="1")) == changed
    assert hub.downloads() == ["config.json"]


def test_a_half_fetched_commit_does_not_displace_a_whole_one(hub, user):
    whole = user.fetch()
    hub.publish(small_model() | {"model.safetensors": weights(5)})
    assert user.fetch("--description") != whole
    hub.serve_large = lambda handler, _: handler.reply(404)
    assert user.fetch() == whole
    assert "Using the cached copy" in user.log
    assert user.fetch(HF_HUB_OFFLINE="1") == whole


def test_the_cache_stands_in_for_an_unreachable_hub(user, dead_endpoint):
    error = user.failure(HF_ENDPOINT=dead_endpoint)
    assert f"cannot reach {dead_endpoint}" in error and "neither a local folder nor in the cache" in error
    assert "HF_HUB_OFFLINE is set" in user.failure(HF_HUB_OFFLINE="1")
    snapshot = user.fetch()
    assert user.fetch(HF_ENDPOINT=dead_endpoint) == snapshot
    assert "Using the cached copy" in user.log


@pytest.mark.parametrize("damage", [Path.unlink, lambda blob: os.truncate(blob, 1)], ids=["deleted", "truncated"])
@pytest.mark.parametrize("path", ["chat_template.jinja", "model.safetensors.index.json", "deep/part2.safetensors"])
def test_a_partial_snapshot_is_refused_offline_and_mended_online(hub, user, path, damage):
    hub.publish(sharded_model())
    damage((user.fetch() / path).resolve())
    assert f"incomplete: it lacks {path}" in user.failure(HF_HUB_OFFLINE="1")
    hub.seen.clear()
    assert files_in(user.fetch()) == sharded_model()
    assert hub.downloads() == [path]


def test_damaged_records_are_written_again(hub, user):
    snapshot = user.fetch()
    (user.repository / "refs/main").write_text("../../..")
    (user.repository / f"trees/{hub.commit}.json").write_text('{"format_version": 1, "fi')
    assert "nor in the cache" in user.failure(HF_HUB_OFFLINE="1")
    assert user.fetch() == user.fetch(HF_HUB_OFFLINE="1") == snapshot


@pytest.mark.parametrize(
    ("settings", "cache"),
    [
        ({"XDG_CACHE_HOME": "x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "h", "HF_HUB_CACHE": "$HOME/${PART}/$UNSET", "PART": "c"}, "c/$UNSET"),
    ],
)
def test_the_cache_is_where_huggingface_hub_looks(user, settings, cache):
    theirs = user.python("from huggingface_hub import constants; print(constants.HF_HUB_CACHE)", **settings)
    assert user.home / theirs == user.home / cache
    assert user.fetch(**settings).parents[2] == user.home / cache


def test_an_unusable_cache_folder(user):
    (user.home / "file").touch()
    assert "set HF_HUB_CACHE" in user.failure(HF_HUB_CACHE="file/cache")


def test_local_paths_never_reach_the_hub(hub, user):
    (user.home / MODEL).mkdir(parents=True)
    (user.home / "model.gguf").touch()
    assert user.fetch(HF_ENDPOINT="nonsense") == Path(MODEL)
    assert "is a file" in user.failure(model="model.gguf")
    for path in ["./org/modle", "/org/model", "~/model", "a/b/c", "model", "my models/a", "", "a/b@../../c"]:
        assert f"cannot open the folder '{path}'" in user.failure(model=path)
    assert hub.seen == []


def test_huggingface_hub_uses_our_download(hub, user):
    hub.publish(sharded_model())
    snapshot = user.fetch()
    hub.seen.clear()
    code = f"""
print(hf.snapshot_download('{MODEL}', local_files_only=True))
print(hf.snapshot_download('{MODEL}'))
print(len(hf.get_cached_repo_tree('{MODEL}')), hf.scan_cache_dir().warnings)
"""
    assert user.python(code).splitlines() == [str(snapshot), str(snapshot), f"{len(sharded_model())} []"]
    assert hub.downloads() == []


def test_we_use_a_snapshot_of_huggingface_hub(hub, user):
    hub.publish(sharded_model())
    snapshot = Path(user.python(f"print(hf.snapshot_download('{MODEL}'))"))
    hub.seen.clear()
    assert user.fetch(HF_HUB_OFFLINE="1") == user.fetch() == snapshot
    assert len(hub.seen) == 1


def test_files_that_huggingface_hub_fetched_one_by_one(hub, user):
    def download(*paths):
        user.python(f"for path in {paths}: hf.hf_hub_download('{MODEL}', path)")

    download("config.json", "model.safetensors")
    assert "incomplete: it lacks tokenizer.json" in user.failure(HF_HUB_OFFLINE="1")
    download("tokenizer.json", "tokenizer_config.json")
    user.fetch(HF_HUB_OFFLINE="1")
    assert "chat_template.jinja" in user.log  # Without a listing, nobody knows whether it exists.
    hub.seen.clear()
    assert files_in(user.fetch()) == small_model()
    assert sorted(hub.downloads()) == ["chat_template.jinja", "generation_config.json"]


@pytest.fixture
def real_user(tmp_path):
    user = User(tmp_path, endpoint="")
    user.environment = {**os.environ, "HF_HUB_CACHE": tmp_path}
    return user


@pytest.mark.parametrize("flags", [["--description"], pytest.param([], marks=pytest.mark.slow)])
def test_the_real_hub(real_user, tmp_path, flags):
    ours = real_user.fetch(*flags, model=REAL_MODEL)
    paths = sorted(path.name for path in ours.iterdir())
    assert {"config.json", "tokenizer.json"} <= set(paths)
    assert ("model.safetensors" in paths) == (not flags)
    download = f"print(hf.snapshot_download('{REAL_MODEL}', allow_patterns={paths}))"
    assert real_user.python(download, HF_HUB_OFFLINE="1") == str(ours)

    theirs = Path(real_user.python(download, HF_HUB_CACHE=tmp_path / "theirs"))
    assert files_in(ours) == files_in(theirs)
    assert real_user.fetch(*flags, model=REAL_MODEL, HF_HUB_CACHE=tmp_path / "theirs", HF_HUB_OFFLINE="1") == theirs
