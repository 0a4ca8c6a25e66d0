"""Plans from measurements of real nodes. Where a test depends on a speed, the difference is far beyond any noise."""

import json
import platform
import re

import pytest
from namespaces import Network
from nodes import SHORT_REPLY, Node, nodes_on
from paths import ROOT, YOKE
from plain_checkpoint import CONFIG, write_checkpoint

from cli import error_of, json_of, only_error, output_of, run

WIDE = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 4, "dtype": "bfloat16"}  # 34 MB of weights.
WIDE |= {"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 64}
HYBRID = {"model_type": "qwen3_5_text", "head_dim": 16, "linear_conv_kernel_dim": 4, "linear_num_key_heads": 2}
HYBRID |= {"linear_num_value_heads": 6, "linear_key_head_dim": 18, "linear_value_head_dim": 22}
MB = 1e6


def write_bare_config(path, **values):
    path.write_text(json.dumps(CONFIG | values))
    return path


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def wide(tmp_path):
    return ["--model", write_bare_config(tmp_path / "wide.json", **WIDE), "--random-weights"]


@pytest.mark.parametrize(
    "values, flags",
    [
        (HYBRID, ["--precise"]),
        ({"model_type": "qwen3_moe", "num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}, []),
        *((WIDE | {"num_hidden_layers": 2}, ["--quantize", name]) for name in ["fp8", "nvfp4", "mxfp4", "affine4"]),
    ],
)
def test_like_nodes_get_equal_shares_for_any_kind_of_model(tmp_path, values, flags):
    config = write_bare_config(tmp_path / "config.json", **values)
    plan = json_of("plan", "--model", config, "--nodes", 2, "--device", "cpu", *flags)
    assert {(each["nodes"], each["stages"]) for each in plan["candidates"]} == {(2, 1), (2, 2)}
    for candidate in plan["candidates"]:
        assert candidate["fits"] and candidate["ttft_s"] > 0 and candidate["generation_tps"] > 0
        assert [rank["width"] for rank in candidate["ranks"]] == [candidate["stages"] / 2] * 2
    first, second = plan["measured"]["nodes"]
    assert first == second and len(plan["measured"]["links"]) == 1


def test_mlx_is_measured_like_any_device(tmp_path):
    if "mlx (" not in output_of("--version"):
        pytest.skip("this build has no MLX")
    config = write_bare_config(tmp_path / "config.json")
    text = output_of("plan", "--model", config, "--nodes", 2, "--device", "mlx,cpu", "-p", 16)
    assert re.search(r"^0 to 1 +[\d.]+ [um]s +[\d.]+ .bit/s +1$", text, re.MULTILINE) and "Best: " in text


def test_described_machines_cannot_be_mixed_with_real_ones():
    command = ["plan", "--model", "qwen3-0.6b", "--cluster", ROOT / "examples" / "m5-ultra-mesh.json"]
    assert "--cluster describes machines" in error_of(*command, "--memory", "1GB", status=2)


def test_a_planned_run_gives_one_nodes_tokens_and_writes_its_plan_down(tmp_path, key):
    model = write_checkpoint(tmp_path / "model")
    expected = json_of(*SHORT_REPLY, "--model", model)["tokens"]
    with Node(tmp_path / "node", "--key-file", key) as node:
        flags = ["--model", model, "--peers", node.address, "--key-file", key, "--json"]
        named = run(*SHORT_REPLY, *flags, "--tensor")
        assert "Plan:" not in named.stderr and node.log().count("serving the head") == 1
        result = run(*SHORT_REPLY, *flags)
    assert json.loads(result.stdout)["tokens"] == expected
    assert re.match(r"Plan: .*; expect .* tokens/s\nPlan: Prefill is limited by ", result.stderr)
    assert len(list((tmp_path / "cache" / "yoke" / "plans").iterdir())) == 1


def test_too_little_memory_is_refused_before_any_rank_starts(tmp_path, key, wide):
    """Field report 26."""
    with Node(tmp_path / "node", "--key-file", key, "--memory", "5MB") as node:
        command = [*SHORT_REPLY, *wide, "--peers", node.address, "--key-file", key]
        message = only_error(run(*command, "--tensor", "--shares", "1,3"))
        pattern = (
            rf"does not fit: node 1 \(.* at {node.address}\) needs ([\d.]+) MB .* the memory is 5 MB; use .*quantize"
        )
        assert float(re.search(pattern, message)[1]) == pytest.approx(34 * 3 / 4, abs=1.5)
        assert "does not fit" in only_error(run(*command, "--memory", "10MB"))
        assert "serving the head" not in node.log()


@pytest.mark.full_speed
def test_a_nodes_memory_follows_the_plan_up_to_the_full_context(tmp_path):
    """Field report 27."""
    context = 1024
    heads = {"hidden_size": 64, "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128}
    config = write_bare_config(tmp_path / "config.json", max_position_embeddings=context, num_hidden_layers=4, **heads)
    flags = ["--model", config, "--random-weights", "--nodes", 2, "--tensor", "--prefill-step-size", 64, "-g", 1]
    flags += ["--device", "cpu"]

    def planned_and_taken(prompt):
        ranks = json_of("plan", *flags, "-p", prompt)["chosen"]["ranks"]
        nodes = json_of("benchmark", *flags, "-p", prompt, "-n", 1)["nodes"]
        return [
            (rank["memory_gb"] * 1e9, node["peak_memory_gb"] * 1e9) for rank, node in zip(ranks, nodes, strict=True)
        ]

    for short, full in zip(planned_and_taken(64), planned_and_taken(context), strict=True):
        planned_growth, growth = full[0] - short[0], full[1] - short[1]
        assert planned_growth == pytest.approx((context - 64) * 4 * 2 * 16 * 128 * 2)
        assert planned_growth / 2 <= growth <= planned_growth + 8 * MB  # Huge pages round it up.


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an instruction set of x86")
def test_an_old_machine_gets_less_or_nothing_and_the_log_says_why(tmp_path, key, wide):
    """Field report 31. bench/planner.py times the result."""
    if "AVX-512" not in output_of("--version"):
        pytest.skip("this processor is not several times faster than it is with SSE2")
    flags = ["--key-file", key, "--threads", 1, "--device", "cpu"]
    with Node(tmp_path / "node", *flags, environment={"YOKE_ISA": "SSE2"}) as node:
        result = run("generate", "-p", "a", "-m", 2, *wide, *flags, "--peers", node.address)
    assert result.returncode == 0, result.stderr
    assert re.search(r"^Plan: It (leaves out|gives) node 1 .* times slower than node 0", result.stderr, re.MULTILINE)


@pytest.mark.parametrize("is_launched", [False, True])
def test_nodes_that_are_started_for_the_run_are_measured_too(tmp_path, wide, is_launched):
    hostfile = tmp_path / "hosts.json"
    hostfile.write_text(json.dumps([{"ssh": "127.0.0.1", "ips": ["127.0.0.1"]}] * 2))
    generate = ["generate", "-p", "a" * 600, "-m", 2, *wide, "--device", "cpu"]
    starting = ["--hostfile", hostfile]
    result = run("launch", *starting, "--", *generate) if is_launched else run(*generate, *starting)
    assert result.returncode == 0 and re.search("Plan: .*; expect .* to read 1024 tokens", result.stderr), result.stderr
    assert not is_launched or " on 2 nodes; expect" in result.stderr


def test_without_measuring_a_layout_is_found_that_holds_the_context(tmp_path):
    """With one KV head, each rank of a tensor split would keep the whole cache."""
    config = write_bare_config(tmp_path / "config.json", num_key_value_heads=1, head_dim=256, num_hidden_layers=4)
    flags = ["--model", config, "--random-weights", "--device", "cpu", "--nodes", 2, "--memory", "5MB", "-p", 1000]
    flags += ["-g", 2, "-n", 1, "--prefill-step-size", 16]
    assert "the memory holds a context of" in error_of("benchmark", *flags, "--tensor")
    assert json_of("benchmark", *flags)["layout"] == "pipeline"


@pytest.mark.full_speed
def test_over_a_slow_link_the_plan_is_a_pipeline(tmp_path, key, wide):
    """Neither node holds the model alone."""
    with Network(2, rate_mbit=10, management=False) as network, nodes_on(network, [1], tmp_path, key):
        flags = [*wide, "--peers", network.between(0, 1)[0].address(1), "--key-file", key, "--memory", "30MB"]
        plan = json.loads(network.run(0, YOKE, "plan", *flags, "-p", 256, "-g", 4, "--json").stdout)
        log = network.run(0, YOKE, "generate", "-p", "a", "-m", 2, *flags).stderr
    assert (plan["chosen"]["nodes"], plan["chosen"]["stages"]) == (2, 2)
    assert "link bandwidth" in plan["reason"]
    assert 3 < plan["measured"]["links"][0]["gbs"] * 8000 < 15  # In Mbit/s.
    assert "Plan: pipeline on 2 nodes" in log and "node 1: " in log
