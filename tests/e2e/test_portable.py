"""What `make test-portable` asks of the program. It holds for every build."""

import json
import signal

import pytest

from cli import PRECISE_TOLERANCE, Run, json_of, logits_of, wait_until, worst_error

CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 96,
    "intermediate_size": 192,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "max_position_embeddings": 1 << 20,
    "eos_token_id": None,
}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    return tmp_path / "config.json"


def start_endless(model):
    return Run("generate", "--model", model, "--random-weights", "-p", "a", "-m", 1_000_000, "--nodes", 2, "--tensor")


def ranks_of(running):
    running.wait_for_output()
    return [process for process in running.processes() if process.cmdline()[1:2] == ["rank"]]


@pytest.mark.parametrize("layout", ["--tensor", "--pipeline"])
@pytest.mark.parametrize("nodes", [2, 3])
def test_several_nodes_give_what_one_does(model, nodes, layout):
    alone = ["--random-weights", "--precise", "--device", "cpu", "--threads", 1]
    split = [*alone, "--nodes", nodes, layout]
    tokens = range(200)  # Their sums are too large for one direct exchange.
    assert worst_error(logits_of(model, tokens, *split), logits_of(model, tokens, *alone)) < PRECISE_TOLERANCE

    generate = ["generate", "--model", model, "-p", "hello", "-m", 16, "--temp", 1, "--seed", 1]
    expected = json_of(*generate, *alone)["tokens"]
    assert len(expected) == 16 and json_of(*generate, *split)["tokens"] == expected


def test_a_frozen_rank_does_not_outlive_a_killed_head(model):
    with start_endless(model) as running:
        ranks = ranks_of(running)
        assert len(ranks) == 2
        ranks[1].send_signal(signal.SIGSTOP)
        running.head.kill()
        wait_until(lambda: not running.processes(), "the ranks have gone")


def test_a_killed_rank_is_named_and_restarted(model):
    with start_endless(model) as running:
        ranks_of(running)[1].kill()
        running.wait_for_log(b"Ready again")
        assert b"warning: rank 1" in running.log
        before = len(running.output)
        running.wait_for_output(lambda output: len(output) > before + 1000)
