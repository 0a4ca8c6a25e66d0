"""The benchmark's accounts, sweeps and outputs. test_commands.py has its lines, and test_energy.py its energy."""

import csv
import io
import json
import socket
import statistics
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from nodes import Node, write_key
from plain_checkpoint import CONFIG

from cli import error_of, json_of, output_of, run

WIDTH, LAYERS = 256, CONFIG["num_hidden_layers"]
SHORT = ["-p", 8, "-g", 3, "-n", 1]
AWKWARD_NAME = '=1+1,"é" <img src=x onerror=alert(1)> &amp; \x1b[31m.json'
SHOWN_NAME = AWKWARD_NAME.replace("\x1b", " ")


@pytest.fixture
def benchmark(tmp_path, monkeypatch):
    """The start of a command, in a folder of its own, with a model whose name is awkward."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shape = {"hidden_size": WIDTH, "intermediate_size": 2048, "max_position_embeddings": 2048}
    (tmp_path / AWKWARD_NAME).write_text(json.dumps(CONFIG | shape))
    return ["benchmark", "--model", AWKWARD_NAME, "--random-weights", "--device", "cpu"]


def spans_of(path):
    """For each process, in order."""
    events = json.loads(path.read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    return [[span for span in spans if span["pid"] == pid] for pid in sorted({event["pid"] for event in events})]


def named(spans, *names):
    return [span for span in spans if span["name"] in names]


def test_the_spread_is_that_of_the_trials(benchmark):
    result = json_of(*benchmark, "-p", 8, "-g", 3, "-n", 4, "-qa", "--trust-remote-code", "--delay", 0)
    for name, spread in result["spread"].items():
        values = [trial[name] for trial in result["trials"]]
        middle, deviation = statistics.median(values), statistics.stdev(values)
        assert spread == pytest.approx({"min": min(values), "median": middle, "max": max(values), "stdev": deviation})
    assert json_of(*benchmark, *SHORT)["spread"]["ttft_s"]["stdev"] is None


def test_a_pipelines_accounts_hold_its_messages_and_its_waits(benchmark):
    prompt, reply = 100, 40
    result = json_of(*benchmark, "-p", prompt, "-g", reply, "-n", 2, "--nodes", 2, "--pipeline")
    first, last = result["nodes"]
    assert [first[phase]["bytes_sent"] for phase in ("prefill", "decode")] == [
        4 * WIDTH * n for n in (prompt, reply - 1)
    ]
    assert [last[phase]["bytes_sent"] for phase in ("prefill", "decode")] == [4, 4 * (reply - 1)]
    # With the warm-up and a few bytes for loading, but without those of the accounts themselves.
    assert first["bytes_sent"] == pytest.approx(3 * 4 * WIDTH * (prompt + reply - 1), abs=100)
    for node in (first, last):
        parts = [
            node[phase][f"{part}_s"]
            for phase in ("prefill", "decode")
            for part in ("computing", "exchanging", "waiting")
        ]
        assert min(parts) > 0 and sum(parts) <= 1.2 * result["total_s"]
        assert node["read_gbs"] > 0 and node["device_memory_gb"] is None


@pytest.mark.parametrize("layout", [["--nodes", 2, "--tensor"], ["--nodes", 4, "--stages", 2]], ids=["tensor", "mixed"])
def test_the_trace_agrees_with_the_accounts(benchmark, tmp_path, layout):
    sizes = ["-p", 200, "-g", 6, "-n", 1, "--prefill-step-size", 64]
    result = json_of(*benchmark, *sizes, *layout, "--trace", "trace.json")
    for node, spans in zip(result["nodes"], spans_of(tmp_path / "trace.json"), strict=True):
        steps = named(spans, "prefill", "decode")
        assert sum(step["args"]["tokens"] for step in named(steps, "prefill")) == 200
        assert [step["args"]["tokens"] for step in named(steps, "decode")] == [1] * 5
        first, end = node["layers"]
        assert len(named(spans, "all-sum")) >= 2 * (end - first) * len(steps)
        exchanges = [span for span in spans if span["cat"] == "exchange"]
        for span in exchanges:
            assert any(0 <= span["ts"] - step["ts"] <= step["dur"] - span["dur"] + 1e-3 for step in steps)
        computing_us = sum(step["dur"] for step in steps) - sum(span["dur"] for span in exchanges)
        assert node["prefill"]["computing_s"] + node["decode"]["computing_s"] == pytest.approx(computing_us / 1e6, 1e-3)


def test_a_node_with_another_clock_is_put_on_the_same_timeline(benchmark, tmp_path):
    elsewhere = ["unshare", "--time", "--monotonic", "100000"]
    if subprocess.run(["sh", "-c", " ".join([*elsewhere, "true"])], capture_output=True, check=False).returncode != 0:
        pytest.skip("time namespaces are not available")
    key = ["--key-file", write_key(tmp_path / "key")]
    with Node(tmp_path / "node", *key, "--device", "cpu", prefix=elsewhere) as node:
        output_of(*benchmark, *SHORT, "--peers", node.address, *key, "--tensor", "--trace", "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    errors = [event["args"]["clock_error_s"] for event in named(events, "process_name")]
    assert errors[0] == 0 < errors[1] < 1
    here, there = (named(spans, "all-sum") for spans in spans_of(tmp_path / "trace.json"))
    for one, other in zip(here, there, strict=True):  # Neither ends a sum before the other has begun it.
        assert max(one["ts"], other["ts"]) <= min(one["ts"] + one["dur"], other["ts"] + other["dur"]) + errors[1] * 1e6


def test_a_sweep_runs_each_combination_once_and_goes_on_after_a_misfit(benchmark):
    flags = ["-p8,4000", "-g", 2, "-n", 1, "--batch-size=1,2", "--nodes", "1,2", "--tensor", "--pipeline"]
    runs = json_of(*benchmark, *flags)["runs"]
    made = [(run["batch_size"], len(run["nodes"]), run["layout"]) for run in runs if run["prompt_tokens"] == 8]
    assert made == [(batch, *setup) for batch in (1, 2) for setup in [(1, "single"), (2, "tensor"), (2, "pipeline")]]
    misfits = [run for run in runs if run["prompt_tokens"] == 4000]
    assert misfits[-1]["swept"] == {"nodes": "2", "layout": "pipeline"}
    assert all("past the model's context" in run["error"] and "ttft_s" not in run for run in misfits)
    assert "no run of the sweep" in json.loads(run(*benchmark, "-p", "4000,5000", "--json").stdout)["error"]


def test_the_tables_follow_a_sweep_and_stay_out_of_a_single_runs_lines(benchmark):
    single = run(*benchmark, *SHORT)
    assert single.stdout.splitlines()[-1].startswith("Averages:") and "First token" in single.stderr
    assert "First token" in output_of(*benchmark, *SHORT, "--table")
    printed = output_of(*benchmark, *SHORT, "-p", "8,4000", "--quantize", "fp8,affine4")
    assert printed.count("Averages:") == 2 and printed.count("not run: the prompt") == 2 and "affine4" in printed


def test_the_csv_has_the_figures_of_the_json_and_no_formula(benchmark, tmp_path):
    runs = json_of(*benchmark, *SHORT, "-p", "4000,8", "--nodes", 2, "--tensor", "--csv", "my results.csv")["runs"]
    with (tmp_path / "my results.csv").open(newline="", encoding="utf-8") as file:
        misfit, whole, *nodes = csv.DictReader(file)
    assert whole["model"] == "'" + SHOWN_NAME and runs[1]["model"] == AWKWARD_NAME
    assert (misfit["error"], misfit["ttft_s"], whole["error"]) == (runs[0]["error"], "", "")
    assert float(whole["generation_tps"]) == runs[1]["generation_tps"]
    for row, node in zip(nodes, runs[1]["nodes"], strict=True):
        assert (row["run"], row["scope"], row["host"]) == ("2", "node", node["host"])
        assert float(row["decode_waiting_s"]) == node["decode"]["waiting_s"]
    printed = output_of(*benchmark, *SHORT, "--csv", "-")
    assert [row["scope"] for row in csv.DictReader(io.StringIO(printed))] == ["cluster", "node"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_needs_no_other_file_and_keeps_names_as_text(benchmark, tmp_path):
    host = "<script>a&b</script>"
    rename = "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
    elsewhere = ["unshare", "--uts", sys.executable, "-c", rename, host]
    if subprocess.run(["sh", "-c", "unshare --uts true"], capture_output=True, check=False).returncode != 0:
        elsewhere, host = [], socket.gethostname()
    key = ["--key-file", write_key(tmp_path / "key")]
    with Node(tmp_path / "node", *key, "--device", "cpu", prefix=elsewhere) as node:
        sweep = ["-p", "8,16,4000", "--peers", node.address, *key, "--first", "1,2", "--tensor"]
        runs = json_of(*benchmark, *SHORT, *sweep, "--report", "report.html")["runs"]
    assert [run.get("node_count") for run in runs] == [1, 2, 1, 2, None, None]
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href", "onerror"}
    assert {SHOWN_NAME, f"1 ({host})", f"node 1, {host}", "2 nodes, tensor", "not run: " + runs[-1]["error"]} <= set(
        page.texts
    )
    figures = [float(text) for text in page.texts if text.replace(".", "", 1).isdigit()]
    for each in runs[:4]:
        assert pytest.approx(each["generation_tps"], rel=0.005) in figures


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["-p", "8,"], 2, "--prompt-tokens: found '8,'"),
        (["-p", "1,024"], 2, "no thousands marked"),
        (["--nodes", "1,two"], 2, "--nodes: found 'two'"),
        (["--price", "nan"], 2, "the price of a kWh"),
        (["--csv", "-"], 2, "each take standard output"),
        (["--first", 3], 2, "--first is 3, but there are only 1"),
        (["--report", "absent/report.html"], 1, "absent/report.html"),
    ],
)
def test_bad_flags_are_refused_before_any_run(benchmark, flags, status, message):
    assert message in error_of(*benchmark, *flags, status=status)


def test_the_share_of_bandwidth_is_of_a_measured_rate(benchmark, tmp_path):
    (tmp_path / "large.json").write_text(json.dumps(CONFIG | {"hidden_size": 512, "intermediate_size": 4096}))
    result = json_of(*benchmark, *SHORT, "--model", "large.json", "--threads", 1)
    (node,) = result["nodes"]
    seconds = sum(node["decode"][f"{part}_s"] for part in ("computing", "exchanging", "waiting"))
    assert node["read_gbs"] == pytest.approx(2 * result["bytes_per_token"] / seconds / 1e9)
    assert node["bandwidth_share"] == pytest.approx(node["read_gbs"] / node["bandwidth_gbs"])
    small = json_of(*benchmark, *SHORT)
    assert small["nodes"][0]["bandwidth_share"] is None and "bandwidth was not measured" in small["notes"][-1]


def test_a_lone_share_is_held_against_its_nodes_bandwidth(benchmark, tmp_path):
    (tmp_path / "large.json").write_text(json.dumps(CONFIG | {"hidden_size": 512, "intermediate_size": 32768}))
    result = json_of(*benchmark, *SHORT, "--model", "large.json", "--threads", 1, "--share-of", 4)
    (node,) = result["nodes"]
    assert result["share_of"] == 4 and node["bandwidth_share"] > 0


def test_a_hostfile_can_be_swept_but_a_launchers_nodes_cannot(benchmark, tmp_path):
    (tmp_path / "hosts.json").write_text(json.dumps([{"ssh": "localhost"}] * 3))
    runs = json_of(*benchmark, *SHORT, "--hostfile", "hosts.json", "--first", "1,2,3", "--pipeline")["runs"]
    assert [each["stages"] for each in runs] == [1, 2, 3]
    launched = run("launch", "-n", 2, "--", *benchmark, "-p", "4,8")
    assert launched.returncode == 2 and "sweep with --hostfile" in launched.stderr
