"""The program on a GPU, against itself on the CPU. tests/unit/cuda has the kernels and every family."""

import contextlib
import json
import random
import signal

import numpy as np
import pytest
from disturbances import Server, Stream, held
from nodes import Node, write_key

from cli import Run, error_of, json_of, logits_of, output_of, worst_error

COMMON = {"vocab_size": 1000, "num_hidden_layers": 4, "hidden_size": 256, "max_position_embeddings": 1 << 16}
# Wide enough for every tensor-core kernel. Tokens choose all experts, so rounding cannot change a route.
CONFIGS = {
    "dense": {"model_type": "qwen3", "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2},
    "hybrid": {
        "model_type": "qwen3_5_text",
        "intermediate_size": 512,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "full_attention_interval": 2,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "rms_norm_eps": 0.01,
    },
    "experts": {
        "model_type": "muse_spark_text",
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "sliding_window": 70,
        "qk_scale_factor": 1.5,
        "moe_hidden_size": 128,
        "moe_intermediate_size": 128,
        "num_local_experts": 4,
        "num_experts_per_tok": 4,
    },
}
TOKENS = random.Random(0).choices(range(1000), k=150)
FAST_TOLERANCE = 0.05  # As for the CPU's fast path.


def has_gpu():
    return "cuda (NVIDIA" in output_of("--version")


@pytest.fixture(scope="module")
def gpu():
    if not has_gpu():
        pytest.skip("there is no GPU to test on")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    for name, config in CONFIGS.items():
        (folder / f"{name}.json").write_text(json.dumps(COMMON | config))
    return {name: folder / f"{name}.json" for name in CONFIGS}


def logits(model, *flags, tokens=TOKENS):
    return logits_of(model, tokens, "--random-weights", *flags)


def assert_close(found, expected):
    assert np.linalg.norm(found - expected) / np.linalg.norm(expected) < FAST_TOLERANCE


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_refused(models, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = ["benchmark", "--model", models["dense"], "--random-weights", "-p", 4, "-g", 2, "-n", 1]
    assert json_of(*command)["nodes"][0]["device"].startswith("cpu")
    assert "cannot use the device 'cuda'" in error_of(*command, "--device", "cuda", status=2)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_lone_share_holds_and_counts_its_part(models, name):
    command = ["benchmark", "--model", models[name], "--random-weights", "-p", 40, "-g", 4, "-n", 1]
    whole, pair, lone = (json_of(*command, *flags) for flags in ([], ["--nodes", 2], ["--share-of", 2]))
    assert lone["share_of"] == 2 and "share_of" not in whole
    assert [node["weight_bytes"] for node in lone["nodes"]] == [pair["nodes"][0]["weight_bytes"]]
    assert lone["bytes_per_token"] == whole["bytes_per_token"] / 2
    assert ("hand_offs" in lone) == has_gpu()
    assert "one share alone" in error_of(*command, "--share-of", 2, "--nodes", 2, status=2)


@pytest.mark.parametrize("quantization", [None, "fp8", "nvfp4", "mxfp4", "affine4", "affine8"])
@pytest.mark.parametrize("name", CONFIGS)
def test_every_format(gpu, models, assert_precise, name, quantization):
    flags = ["--quantize", quantization] if quantization else []
    expected = logits(models[name], *flags, "--device", "cpu", "--precise")
    assert_precise(logits(models[name], *flags, "--device", "cuda", "--precise"), expected)
    for chunk in (1, 100):
        assert_close(logits(models[name], *flags, "--device", "cuda", "--prefill-step-size", chunk), expected)


@pytest.mark.parametrize("layout", ["--nodes 1", "--nodes 2 --tensor", "--nodes 2 --pipeline"])
@pytest.mark.parametrize(("name", "source"), [*((name, "draft") for name in CONFIGS), ("hybrid", "mtp")])
def test_guesses_are_made_and_checked_as_on_the_cpu(gpu, models, name, source, layout):
    few = ",".join(f"{token}=50" for token in (40, 41, 42))  # So that a random drafter is often right.
    command = ["generate", "--model", models[name], "--random-weights", "--prompt", "x" * 50, "--logit-bias", few]
    command += ["--max-tokens", 90, "--temp", 1, "--seed", 1, "--num-draft-tokens", 3, *layout.split(), "--threads", 2]
    command += ["--speculate", "mtp"] if source == "mtp" else ["--draft-model", models["hybrid"]]
    on_cpu, on_gpu = (json_of(*command, "--precise", "--device", device) for device in ("cpu", "cuda"))
    assert (on_gpu["tokens"], on_gpu["accepted_tokens"]) == (on_cpu["tokens"], on_cpu["accepted_tokens"])
    assert json_of(*command, "--device", "cuda")["accepted_tokens"] > on_cpu["accepted_tokens"] / 2 > 0


@pytest.mark.parametrize("layout", ["--tensor", "--pipeline"])
@pytest.mark.parametrize(("devices", "way"), [("cuda", ""), ("cuda", "flags"), ("cuda,cpu", ""), ("cpu,cuda", "")])
@pytest.mark.parametrize("name", CONFIGS)
def test_two_ranks_match_one(gpu, models, assert_precise, monkeypatch, name, devices, way, layout):
    tokens = TOKENS[:44]
    expected = logits(models[name], "--device", "cuda", "--precise", tokens=tokens)
    monkeypatch.setenv("YOKE_CUDA_EXCHANGE", way)
    flags = ["--nodes", 2, "--device", devices, layout, "--threads", 2, "--prefill-step-size"]
    assert_precise(logits(models[name], *flags, 3, "--precise", tokens=tokens), expected)
    assert_close(logits(models[name], *flags, 40, tokens=tokens), expected)


@pytest.mark.parametrize(
    "sampling", [[], ["--temp", 0.8], ["--temp", 1.5, "--top-k", 20], ["--temp", 1, "--top-p", 0.9]]
)
def test_the_same_tokens_as_the_cpu(gpu, models, sampling):
    command = ["generate", "--model", models["hybrid"], "--random-weights", "-p", "x" * 50, "-m", 30, "--seed", 1]
    command += ["--precise", "--threads", 2, *sampling]
    expected = json_of(*command, "--device", "cpu")["tokens"]
    for devices in (["--device", "cuda"], ["--nodes", 2, "--device", "cuda,cpu"]):
        assert json_of(*command, *devices)["tokens"] == expected


@contextlib.contextmanager
def second_node(monkeypatch, folder, **environment):
    """A node that NCCL takes for another machine, so that it can share this one's GPU, and the flags that use it."""
    key = ["--key-file", write_key(folder / "key")]
    for name, value in {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_HOSTID": "first"}.items():
        monkeypatch.setenv(name, value)
    with Node(folder / "node", *key, environment={"NCCL_HOSTID": "second"} | environment) as node:
        yield node, ["--peers", node.address, *key, "--tensor", "--shares", "1,1"]


@pytest.mark.parametrize("way", ["nccl", ""])
@pytest.mark.parametrize("name", ["dense", "experts"])
def test_nccl_or_whichever_is_faster(gpu, models, monkeypatch, tmp_path, name, way):
    expected = logits(models[name], "--precise")
    monkeypatch.setenv("YOKE_CUDA_EXCHANGE", way)
    with second_node(monkeypatch, tmp_path) as (_, peers):
        found = logits(models[name], *peers, "--precise", "--prefill-step-size", 4, tokens=TOKENS[:20])
        assert worst_error(found, expected[:20]) < 1e-4
        assert_close(logits(models[name], *peers), expected)
        if way:
            report = json_of(
                "benchmark", "--model", models[name], "--random-weights", "-p", 4, "-g", 3, "-n", 1, *peers
            )
            assert all("NCCL" in node["device"] for node in report["nodes"])


def test_sums_go_through_the_host_when_nccl_cannot_connect(gpu, models, monkeypatch, tmp_path, assert_precise):
    expected = logits(models["dense"], "--precise")
    with second_node(monkeypatch, tmp_path, NCCL_NET="absent") as (node, peers):
        assert_precise(logits(models["dense"], *peers, "--precise"), expected)
        assert "rank 1: NCCL failed" in node.log()


@pytest.mark.parametrize("kind", ["crash", "freeze", "node"])
@pytest.mark.parametrize("way", ["nccl", "flags", "wait"])
def test_a_reply_outlives_a_fault(gpu, models, monkeypatch, tmp_path, way, kind):
    flags = ["--model", models["hybrid"], "--random-weights", "--precise", "--speculate", "off"]
    request = {"prompt": "Hello" * 30, "max_tokens": 100, "temperature": 0.9, "seed": 1, "logprobs": 2}
    with Server(*flags, "--device", "cpu", "--threads", 1) as server:
        expected = Stream(server.ready(), request).end()
    monkeypatch.setenv("YOKE_CUDA_EXCHANGE", way)
    with (
        second_node(monkeypatch, tmp_path) as (node, peers),
        Server(*flags, *peers, "--fault-deadline", 2) as server,
    ):
        stream = Stream(server.ready(), request).wait_for_events(3)
        with held(server.process):
            victim = node.process if kind == "node" else node.ranks()[0]
            victim.send_signal(signal.SIGSTOP if kind == "freeze" else signal.SIGKILL)
        stream.assert_same_as(expected)
        assert server.faults() == [(kind, 1)], server.log()
        assert (", NCCL" in server.log()) == (way == "nccl")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_peer_is_named_and_leaves_the_gpu_usable(gpu, models, fault):
    command = ["benchmark", "--model", models["dense"], "--random-weights", "-p", 4, "-g"]
    with Run(*command, 60000, "--nodes", 2, "--device", "cuda,cpu", "--threads", 2) as running:
        running.wait_for_output()
        running.ranks(2)[1].send_signal(fault)
        running.wait_for_log(b"Ready again")
        assert b"warning: rank 1" in running.log
    assert json_of(*command, 4, "-n", 1)["nodes"][0]["device"].startswith("cuda")
