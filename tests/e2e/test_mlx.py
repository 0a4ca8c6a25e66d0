"""--device mlx against transformers: alone, over MLX's ring, and in the layouts that the ring cannot carry."""

import functools
import random
import time

import numpy as np
import psutil
import pytest
from tiny_models import END, VOCABULARY, forbid

from cli import Run, error_of, json_of, logits_of, only_error, output_of, run

# Longer than every window and than the first size of the cache.
TOKENS = random.Random(0).choices(range(VOCABULARY), k=270)
DENSE = ["qwen3", "qwen3-biases", "qwen2-windows", "llama-biases", "llama3", "mistral-window"]


@functools.cache
def has_mlx():
    return "mlx (" in output_of("--version")


@pytest.fixture
def mlx():
    if not has_mlx():
        pytest.skip("this build has no MLX")
    return ["--device", "mlx"]


@pytest.fixture(scope="module")
def expected_logits(tiny):
    return functools.cache(lambda name: tiny(name).logits(TOKENS))


def test_a_build_without_mlx_refuses_it():
    if has_mlx():
        pytest.skip("this build has MLX")
    assert "no device 'mlx'" in error_of("generate", "-p", "a", "--device", "mlx", status=2)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *((name, "--prefill-step-size 100") for name in DENSE),
        ("qwen3", "--prefill-step-size 1"),
        ("qwen3", "--nodes 2 --tensor"),
        ("qwen3", "--nodes 2 --tensor --prefill-step-size 1"),
        ("qwen3", "--nodes 2 --pipeline --prefill-step-size 37"),
        ("qwen3", "--nodes 2 --pipeline --prefill-step-size 1"),
        ("qwen3-biases", "--nodes 2 --shares 1,3 --prefill-step-size 1"),
        ("llama-biases", "--nodes 3"),  # The second rank holds parts of both KV heads.
        ("qwen3", "--nodes 3 --stages 2 --prefill-step-size 64"),
        ("qwen3", "--nodes 2 --device cpu,mlx --prefill-step-size 1"),
        ("qwen3", "--nodes 3 --pipeline --device mlx,cpu,mlx"),
    ],
)
def test_logits(mlx, tiny, expected_logits, assert_precise, name, layout):
    flags = layout.split() if "--device" in layout else [*mlx, *layout.split()]
    assert_precise(logits_of(tiny(name).folder, TOKENS, "--precise", *flags), expected_logits(name))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("qwen3", "--nodes 1"),
        ("qwen3", "--nodes 2 --tensor"),
        ("qwen3", "--nodes 3 --pipeline"),
        ("llama-yarn", "--nodes 3 --tensor"),  # One rank has no attention head, and so no cache that needs the sums.
    ],
)
def test_greedy_tokens(mlx, tiny, name, layout):
    model, prompt = tiny(name), "The quick brown fox jumps over the lazy dog. " * 2
    command = ["generate", "--model", model.folder, "--ignore-chat-template", "-p", prompt, "-m", 40, *forbid([END])]
    reply = json_of(*command, *mlx, "--precise", "--prefill-step-size", 16, *layout.split())
    assert reply["tokens"] == model.greedy(model.encode(prompt), 40, suppress_tokens=[END])


@pytest.mark.parametrize("layout", ["--nodes 1", "--nodes 2", "--nodes 2 --pipeline"])
def test_the_fast_path_stays_close(mlx, tiny, expected_logits, layout):
    logits, expected = logits_of(tiny("qwen3").folder, TOKENS, *mlx, *layout.split()), expected_logits("qwen3")
    assert 1e-3 < np.linalg.norm(logits - expected) / np.linalg.norm(expected) < 0.05


def test_quantised_weights_give_the_logits_of_the_cpu(mlx, tiny, assert_precise):
    command = [tiny("qwen3").folder, TOKENS[:70], "--precise", "--quantize", "nvfp4"]
    assert_precise(logits_of(*command, *mlx, "--nodes", 2), logits_of(*command))


@pytest.mark.parametrize("layout", ["--nodes 1", "--nodes 3 --stages 2"])
def test_the_ring_is_left_out_where_it_has_no_use(mlx, endless, layout):
    result = run("generate", *endless, "-p", "a", "-m", 1, *mlx, *layout.split())
    assert result.returncode == 0 and "node 0: mlx (" in result.stderr and "ring)" not in result.stderr


@pytest.mark.parametrize(("layout", "rank"), [("--tensor", 0), ("--tensor", 1), ("--pipeline", 0), ("--pipeline", 1)])
def test_the_ring_is_on_loopback_and_a_killed_rank_gives_one_error(mlx, endless, layout, rank):
    flags = ["--nodes", 2, layout, "--transport", "shm"]  # So any TCP connection is the ring's.
    with Run("generate", *endless, "-p", "a", "-m", 1_000_000, *mlx, *flags) as running:
        running.wait_for_output()
        victim = running.ranks(2)[rank]
        sockets = [(socket.laddr.ip, socket.status) for socket in victim.net_connections("inet")]
        # With the head held, the other rank meets the broken ring before the head can end it.
        head = psutil.Process(running.head.pid)
        for act in [victim.suspend, head.suspend, victim.kill]:
            act()
            time.sleep(0.1)
        head.resume()
        result = running.finish()
    assert sockets == [("127.0.0.1", psutil.CONN_ESTABLISHED)] * 2
    assert result.stderr.count("ring)") == 2
    assert only_error(result).startswith(f"rank {rank}: process {victim.pid} was killed by signal 9")
