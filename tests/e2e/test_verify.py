"""`yoke verify`, which must pass a sound device and fail a faulty one."""

import json

import pytest
from mlx_device import require_mlx
from mlx_stand_in import play
from nodes import Node, write_key
from plain_checkpoint import write_plain_checkpoint

from cli import error_of, json_of, output_of, run


def results(report):
    return [(check["ranks"], check["stages"], check["result"]) for check in report["checks"]]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "mlx"])
def test_every_family_and_format_passes(device):
    if device == "mlx":
        require_mlx()
    families = ["llama", "mistral", "ministral3", "qwen2", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_moe", "muse_spark"]
    formats = ["f16", "f32", "fp8", "fp8-block", "mxfp8", "nvfp4", "mxfp4", *(f"affine{n}" for n in (2, 3, 4, 5, 6, 8))]
    for name in families + formats:
        report = json_of("verify", "--device", device, "--only", name)
        assert report["passed"] + report["unsupported"] == 3
        assert report["unsupported"] == 0 or (device, name) == ("mlx", "fp8-block")


def test_without_a_gpu_the_cpu_does_not_pass_in_its_place():
    if "cuda (NVIDIA" in output_of("--version"):
        pytest.skip("there is a GPU")
    assert "found no GPU to check" in error_of("verify", status=2)


def test_the_table_has_a_row_for_each_model_and_split():
    lines = output_of("verify", "--device", "cpu", "--only", "muse_spark,affine3").splitlines()
    assert [(*line.split()[:3], line.split()[-1]) for line in lines[2:8]] == [
        (*model, ranks, "ok") for model in [("muse_spark", "bf16"), ("qwen3_moe", "affine3")] for ranks in "122"
    ]
    assert lines[-1] == "6 passed, 0 failed, 0 unsupported."


def test_a_checkpoint_passes_on_mlx_with_a_running_node(tmp_path):
    require_mlx()
    model, key = write_plain_checkpoint(tmp_path / "model"), write_key(tmp_path / "key")
    with Node(tmp_path / "node", "--key-file", key, "--device", "mlx") as node:
        report = json_of("verify", "--device", "mlx", "--model", model, "--peers", node.address, "--key-file", key)
    assert results(report) == [(1, 1, "ok"), (2, 1, "ok"), (2, 2, "ok")]
    for check in report["checks"]:  # Each comparison is of two computations, and the fast one does round.
        assert check["device"].startswith("mlx") and all(0 < error < 1e-4 for error in check["precise"].values())
        assert all(1e-4 < error < 0.05 for error in check["fast"].values())


def test_a_fault_in_decode_alone_is_found_there(monkeypatch):
    play(monkeypatch, "wrong-decode")
    result = run("verify", "--device", "mlx", "--only", "qwen3", "--json")
    report = json.loads(result.stdout)
    assert result.returncode == 1 and report["error"] == "3 of 3 checks against the CPU failed"
    assert all(check["precise"]["prefill"] < 1e-4 < check["precise"]["decode"] for check in report["checks"])


def test_a_fault_in_the_sums_fails_the_tensor_split_alone(monkeypatch):
    play(monkeypatch, "wrong-sum")
    result = run("verify", "--device", "mlx", "--only", "qwen3")
    rows = result.stdout.splitlines()[2:5]
    assert [(row.split()[-1], "*" in row) for row in rows] == [("ok", False), ("FAILED", True), ("ok", False)]
    assert result.returncode == 1 and result.stderr.endswith("error: 1 of 3 checks against the CPU failed\n")


def test_a_run_that_ends_in_an_error_fails_with_its_message(monkeypatch):
    require_mlx()
    monkeypatch.setenv("YOKE_MLX_EXCHANGE", "jaccl")
    result = run("verify", "--device", "mlx", "--only", "qwen3", "--json")
    report = json.loads(result.stdout)
    assert result.returncode == 1 and results(report) == [(1, 1, "ok"), (2, 1, "failed"), (2, 2, "failed")]
    assert "YOKE_MLX_EXCHANGE is jaccl, but" in report["checks"][1]["problem"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--only gpt2", "--only: found 'gpt2'; expected affine2,"), ("--quantize fp8", "name it with --model")],
)
def test_wrong_usage(flags, message):
    assert message in error_of("verify", *flags.split(), status=2)
