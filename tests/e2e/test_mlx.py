"""What is particular to --device mlx. The tests of families, formats and the server run on it too."""

import functools
import random
import time

import psutil
import pytest
from mlx_device import has_mlx, require_mlx
from tiny_models import END, VOCABULARY, forbid

from cli import Run, error_of, json_of, logits_of, run

# Longer than every window and than the first size of the cache.
TOKENS = random.Random(0).choices(range(VOCABULARY), k=340)


@pytest.fixture
def mlx():
    require_mlx()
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
        ("qwen3.5-moe", "--prefill-step-size 1"),
        ("qwen3-biases", "--nodes 2 --tensor --shares 1,3 --prefill-step-size 1"),
        ("muse", "--nodes 2 --tensor --prefill-step-size 1"),
        ("qwen3", "--nodes 2 --pipeline --prefill-step-size 1"),
        # The ring cannot carry these.
        ("qwen3.5", "--nodes 3 --stages 2 --prefill-step-size 64"),
        ("qwen3", "--nodes 2 --tensor --device cpu,mlx --prefill-step-size 1"),
        ("muse", "--nodes 3 --tensor --device mlx,cpu,mlx --prefill-step-size 50"),
        ("qwen3", "--nodes 3 --pipeline --device mlx,cpu,mlx"),
    ],
)
def test_logits(mlx, tiny, expected_logits, assert_precise, name, layout):
    flags = layout.split() if "--device" in layout else [*mlx, *layout.split()]
    count = 80 if "--nodes" in layout and layout.endswith("size 1") else len(TOKENS)  # Each step waits for the peers.
    assert_precise(logits_of(tiny(name).folder, TOKENS[:count], "--precise", *flags), expected_logits(name)[:count])


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("qwen3.5", "--nodes 3 --pipeline"),
        ("llama-yarn", "--nodes 3 --tensor"),  # One rank has no attention head, and so no cache that needs the sums.
    ],
)
def test_greedy_tokens(mlx, tiny, name, layout):
    model, prompt = tiny(name), "The quick brown fox jumps over the lazy dog. " * 2
    command = ["generate", "--model", model.folder, "--ignore-chat-template", "-p", prompt, "-m", 40, *forbid([END])]
    reply = json_of(*command, *mlx, "--precise", "--prefill-step-size", 16, *layout.split())
    assert reply["tokens"] == model.greedy(model.encode(prompt), 40, suppress_tokens=[END])


@pytest.mark.parametrize("sampling", ["--temp 0", "--temp 1 --seed 3", "--temp 1 --seed 4 --top-k 5 --top-p 0.9"])
def test_a_team_draws_the_tokens_of_the_cpu(mlx, endless, sampling):
    command = ["generate", *endless, "--precise", "-p", "Hello", "-m", 30, *sampling.split()]
    assert json_of(*command, *mlx, "--nodes", 2, "--tensor")["tokens"] == json_of(*command, "--device", "cpu")["tokens"]


def test_a_share_runs_without_its_team(mlx, tiny):
    command = ["benchmark", "--model", tiny("muse").folder, "-p", 20, "-g", 5, "-n", 1, "--share-of", 2]
    on_mlx, on_cpu = json_of(*command, *mlx), json_of(*command, "--device", "cpu")
    assert on_mlx["generation_tps"] > 0 and on_mlx["bytes_per_token"] == on_cpu["bytes_per_token"]


@pytest.mark.slow  # Each kernel takes g++ a few seconds.
@pytest.mark.parametrize("name", ["qwen3.5-moe", "muse"])
def test_the_compiled_kernels_and_the_delta_rule_that_a_gpu_uses(
    mlx, tiny, expected_logits, assert_precise, monkeypatch, name
):
    monkeypatch.delenv("MLX_DISABLE_COMPILE", raising=False)
    monkeypatch.setenv("YOKE_MLX_FUSE", "1")
    logits = logits_of(tiny(name).folder, TOKENS[:67], *mlx, "--precise", "--prefill-step-size", 33)
    assert_precise(logits, expected_logits(name)[:67])


@pytest.mark.parametrize("layout", ["--nodes 1", "--nodes 3 --stages 2"])
def test_the_ring_is_left_out_where_it_has_no_use(mlx, endless, layout):
    result = run("generate", *endless, "-p", "a", "-m", 1, *mlx, *layout.split())
    assert result.returncode == 0 and "node 0: mlx (" in result.stderr and "ring)" not in result.stderr


@pytest.mark.parametrize(("layout", "rank"), [("--tensor", 0), ("--tensor", 1), ("--pipeline", 0), ("--pipeline", 1)])
def test_the_ring_is_on_loopback_and_a_killed_rank_is_named(mlx, endless, layout, rank):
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
        running.wait_for_log(b"Ready again")
        log = running.log.decode()
    assert sockets == [("127.0.0.1", psutil.CONN_ESTABLISHED)] * 2
    assert log.count("ring)") == 2
    assert f"warning: rank {rank}: process {victim.pid} was killed by signal 9" in log
