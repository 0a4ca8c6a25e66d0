"""The graph of a decode step, against mlx-lm's for the same checkpoint. MLX itself writes both."""

import io
import re
from collections import Counter

import pytest
import torch
from mlx_device import needs_mlx
from quantized_models import load_in_mlx, mlx, mx, plain_model

from cli import json_of

pytestmark = needs_mlx
STEPS = 6


def primitives_in(graph):
    return Counter(re.findall(r'label ="([^"]+)", shape=rectangle', graph))


def products_in(primitives):
    return primitives["QuantizedMatmul"] + primitives["GatherQMM"]


def mlx_lm_decode_graph(folder, monkeypatch):
    """What its own loop hands to MLX for one token."""
    from mlx_lm.generate import generate_step

    graphs, async_eval = [], mx.async_eval

    def record(*arrays):
        mx.export_to_dot(text := io.StringIO(), *arrays)
        graphs.append(primitives_in(text.getvalue()))
        async_eval(*arrays)

    monkeypatch.setattr(mx, "async_eval", record)
    list(generate_step(mx.array([1, 2, 3]), load_in_mlx(folder), max_tokens=3))
    return graphs[-1]


def our_graphs(model, prompt_tokens, folder, monkeypatch):
    folder.mkdir()
    monkeypatch.setenv("YOKE_MLX_GRAPHS", str(folder))
    command = ["generate", "--model", model, "--device", "mlx", "--ignore-chat-template", "-p", "a" * prompt_tokens]
    reply = json_of(*command, "-m", 1 + STEPS, "--speculate", "off")
    assert (reply["prompt_tokens"], len(reply["tokens"])) == (prompt_tokens, 1 + STEPS)
    return [primitives_in(path.read_text()) for path in sorted(folder.iterdir())]


@pytest.mark.parametrize("name", ["dense", "qwen3.5", "qwen3-moe"])
def test_a_decode_step_is_one_evaluation_of_no_more_nodes_at_any_context(
    tmp_path_factory, tmp_path, monkeypatch, record_property, name
):
    source, model = plain_model(tmp_path_factory, name, torch.bfloat16), tmp_path / "model"
    mlx(source, model)
    for path in source.glob("tokenizer*"):
        (model / path.name).write_bytes(path.read_bytes())
    theirs = mlx_lm_decode_graph(model, monkeypatch)
    short, long = (our_graphs(model, tokens, tmp_path / str(tokens), monkeypatch) for tokens in (3, 140))

    # The prompt, the steps, and the one that was started in case there were more.
    assert len(short) == 1 + STEPS + 1
    ours = short[-1]
    assert short[-STEPS:] == long[-STEPS:] == [ours] * STEPS
    assert products_in(ours) >= products_in(theirs) > 0  # So nothing was evaluated on the side.
    assert ours.total() <= theirs.total()
    record_property("graph_nodes", f"{name}: {ours.total()} nodes in a decode step, and {theirs.total()} in mlx-lm's")
