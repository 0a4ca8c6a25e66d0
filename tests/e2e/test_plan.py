"""`yoke plan` with a --cluster file, against the results that Apple published for four M5 Ultra Mac Studios."""

import json

import pytest
from hub_mock import MODEL, MockHub, User, small_model
from paths import ROOT, YOKE
from plain_checkpoint import write_plain_checkpoint

from cli import error_of, json_of, output_of

MESH = ROOT / "examples" / "m5-ultra-mesh.json"
MUSE, MISTRAL, QWEN = "muse-spark-open", "mistral-medium-3.5", "qwen3.8-27b"
ONE, PIPELINE_2 = ("--nodes", 1), ("--nodes", 2, "--pipeline")
TENSOR_2, TENSOR_4 = ("--nodes", 2, "--tensor"), ("--nodes", 4, "--tensor")
REPORT_SETTINGS = ("--prefill-step-size", 8192, "--experts", "split")
DECODE_TABLE = {
    MUSE: {PIPELINE_2: 15.74, TENSOR_2: 24.99, TENSOR_4: 36.73},
    MISTRAL: {ONE: 7.70, PIPELINE_2: 7.70, TENSOR_2: 13.69, TENSOR_4: 23.37},
    QWEN: {ONE: 19.69, PIPELINE_2: 19.44, TENSOR_2: 33.27, TENSOR_4: 50.89},
}


def plan(model, *flags, cluster=MESH):
    return json_of("plan", "--model", model, "--cluster", cluster, *flags)


def long_ttft(model, *flags):
    return plan(model, "-p", 65536, *REPORT_SETTINGS, *flags)["chosen"]["ttft_s"]


@pytest.mark.parametrize("model", DECODE_TABLE)
def test_the_reports_decode_table(model):
    for layout, published in DECODE_TABLE[model].items():
        predicted = plan(model, "-p", 8192, *REPORT_SETTINGS, *layout)["chosen"]["generation_tps"]
        assert predicted == pytest.approx(published, rel=0.15), layout


def test_muse_spark_does_not_fit_one_machine():
    answer = plan(MUSE, *ONE)
    assert answer["chosen"] is None and [each["fits"] for each in answer["candidates"]] == [False]
    assert "node 0 needs 529 GB" in answer["reason"] and "494 GB" in answer["reason"]
    assert "more machines" in answer["reason"]


@pytest.mark.parametrize("model", [MISTRAL, QWEN])
def test_a_pipeline_reads_a_long_prompt_nearly_1_8_times_as_fast(model):
    assert long_ttft(model, *ONE) / long_ttft(model, *PIPELINE_2) == pytest.approx(1.8, rel=0.1)


def test_only_muse_sparks_pipeline_is_far_ahead_of_tensor_parallel():
    assert long_ttft(MUSE, *PIPELINE_2) < 0.8 * long_ttft(MUSE, *TENSOR_2)
    assert long_ttft(MISTRAL, *PIPELINE_2) > 0.9 * long_ttft(MISTRAL, *TENSOR_2)


def test_a_second_cable_saves_about_a_fifth():
    one, two = (long_ttft(MUSE, *TENSOR_4, "--cables", cables) for cables in (1, 2))
    assert 1 - two / one == pytest.approx(0.2, abs=0.04)


def test_eight_nodes_are_planned_and_the_best_is_explained():
    answer = plan(MUSE, "--nodes", 8, "-p", 8192)
    assert {(each["nodes"], each["stages"]) for each in answer["candidates"]} == {(8, 1), (8, 8)}
    assert answer["chosen"]["total_s"] == min(each["total_s"] for each in answer["candidates"])
    assert sum(rank["weights_gb"] for rank in answer["chosen"]["ranks"]) == pytest.approx(529, rel=0.02)

    text = output_of("plan", "--model", MUSE, "--cluster", MESH, "-p", 8192)
    assert "does not fit" in text and "Best: tensor on 4 nodes" in text and "decode by memory bandwidth" in text


def test_planning_downloads_no_weights(tmp_path):
    write_plain_checkpoint(tmp_path / "model")
    files = {**small_model(), "config.json": (tmp_path / "model" / "config.json").read_bytes()}
    with MockHub(files) as hub:
        user = User(tmp_path, hub.url)
        process = user.start(YOKE, "plan", "--model", MODEL, "--cluster", MESH, "--json")
        assert json.loads(user.finish(process))["chosen"]["fits"]
        assert "config.json" in hub.downloads() and "model.safetensors" not in hub.downloads()


def test_a_checkpoint_at_hand_gives_its_own_size(tmp_path):
    write_plain_checkpoint(tmp_path / "model")
    stored_gb = (tmp_path / "model" / "model.safetensors").stat().st_size / 1e9
    assert plan(tmp_path / "model", *ONE)["chosen"]["ranks"][0]["weights_gb"] == pytest.approx(stored_gb, rel=0.02)


def test_files_as_windows_saves_them(tmp_path):
    path = tmp_path / "mes Macs é.json"
    path.write_bytes(MESH.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert plan(QWEN, cluster=path) == plan(QWEN)


def test_refusals(tmp_path):
    command = ("plan", "--model", QWEN, "--cluster")
    assert "context of 262144" in error_of(*command, MESH, "-p", 300000)
    assert "use --tensor or --pipeline" in error_of(*command, MESH, "--stages", 2, status=2)
    assert "absent.json" in error_of(*command, tmp_path / "absent.json")
