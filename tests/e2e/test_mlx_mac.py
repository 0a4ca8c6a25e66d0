"""What only a Mac has, played by a stand-in: jaccl, and a Metal GPU. All ranks are on this machine."""

import json

import pytest
from mlx_device import require_mlx
from mlx_stand_in import play
from plain_checkpoint import write_plain_checkpoint

from cli import error_of, json_of, run


@pytest.fixture(scope="module")
def generate(tmp_path_factory):
    model = write_plain_checkpoint(tmp_path_factory.mktemp("model"))
    return ["generate", "--model", model, "--prompt", "Once", "--precise", "--max-tokens", 12]


@pytest.fixture(scope="module")
def alone(generate):
    return json_of(*generate, "--device", "cpu")["tokens"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    require_mlx()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def devices(size, cables=1, *, ring=False):
    def joined(i, j):
        return i != j and (not ring or (i - j) % size in (1, size - 1))

    return [[[f"rdma_{i}to{j}c{k}" for k in range(cables)] * joined(i, j) for j in range(size)] for i in range(size)]


def launch(folder, table, backend, *command):
    hosts = [{"ssh": "127.0.0.1", "rdma": [cell or None for cell in row]} for row in table]
    (folder / "hosts").write_text(json.dumps({"backend": backend, "hosts": hosts}))
    return run("launch", "--hostfile", folder / "hosts", "--", *command, "--device", "mlx", "--json")


@pytest.mark.parametrize(
    ("backend", "listed", "layout", "expected"),
    [
        ("jaccl", devices(4), "--tensor", {"ring": False, "devices": devices(4)}),
        ("jaccl", devices(4, ring=True), "--pipeline", {"ring": True, "devices": devices(4, ring=True)}),
        ("jaccl-ring", devices(2, cables=2), "--tensor", {"ring": True, "devices": devices(2, cables=2)}),
    ],
    ids=["mesh", "ring", "two-cables"],
)
def test_jaccl_gets_its_devices_and_a_side_channel(
    generate, alone, tmp_path, monkeypatch, backend, listed, layout, expected
):
    play(monkeypatch, "jaccl", folder=tmp_path, ranks=len(listed))
    result = launch(tmp_path, listed, backend, *generate, layout)
    assert json.loads(result.stdout).get("tokens") == alone, result.stderr
    assert [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(len(listed))] == [expected] * len(
        listed
    )


def test_a_mixed_layout_says_why_it_does_without_jaccl(generate, alone, tmp_path, monkeypatch):
    play(monkeypatch, "jaccl", folder=tmp_path, ranks=3)
    result = launch(tmp_path, devices(3), "jaccl", *generate, "--stages", 2)
    assert json.loads(result.stdout).get("tokens") == alone, result.stderr
    assert "needs subgroups, which MLX cannot form" in result.stderr and not list(tmp_path.glob("*.json"))


def test_a_device_that_jaccl_lacks_is_named(generate, tmp_path, monkeypatch):
    play(monkeypatch, "jaccl-fails", folder=tmp_path, ranks=2)
    error = json.loads(launch(tmp_path, devices(2), "jaccl", *generate, "--tensor").stdout)["error"]
    assert error.startswith("rank 1") and "Could not find device rdma_en9; check that ibv_devices" in error


@pytest.mark.slow
def test_a_set_up_that_never_ends_is_given_up(generate, tmp_path, monkeypatch):
    play(monkeypatch, "jaccl-hangs", folder=tmp_path, ranks=2)
    result = launch(tmp_path, devices(2), "jaccl", *generate, "--tensor")
    assert result.returncode == 1 and "MLX's jaccl did not connect within 15 s" in json.loads(result.stdout)["error"]


@pytest.mark.parametrize(
    ("way", "flags", "message"),
    [
        ("jaccl", "--nodes 2 --tensor", "YOKE_MLX_EXCHANGE is jaccl, but no"),
        ("ring", "--nodes 3 --stages 2", "YOKE_MLX_EXCHANGE is ring, but a pipeline of tensor-parallel stages needs"),
        ("ring", "--nodes 2 --tensor --device mlx,cpu", "YOKE_MLX_EXCHANGE is ring, but node 1 runs on another device"),
        ("udp", "--nodes 2 --tensor", "YOKE_MLX_EXCHANGE is 'udp'; expected jaccl,"),
    ],
)
def test_a_forced_transport_that_cannot_serve_is_refused(generate, monkeypatch, way, flags, message):
    monkeypatch.setenv("YOKE_MLX_EXCHANGE", way)
    assert message in error_of(*generate, "--device", "mlx", *flags.split())


def test_with_a_metal_gpu_auto_means_mlx_and_its_working_set_is_the_budget(monkeypatch):
    play(monkeypatch, "metal", bytes=480 * 10**9)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (node,) = json_of("doctor")["nodes"]
    assert node["device"].startswith("mlx") and node["memory_gb"] == 472
