"""Fixtures for the tests of the yoke program. They import torch only when used, as that takes seconds."""

import functools
from pathlib import Path

import pytest
from paths import REAL_MODEL

pytest.register_assert_rewrite("cli", "hub_mock", "reference", "template_oracle", "tiny_models")

# MLX's build for processors takes seconds for each case of these, so all but the first are marked slow.
SLOW_ON_MLX = {
    "test_a_batch_gives_what_each_request_gives_alone",
    "test_conversations_that_outgrow_a_small_memory_take_turns_and_are_then_refused",
    "test_each_of_ten_agent_turns_computes_only_what_is_new_and_equals_a_cold_run",
    "test_each_turn_of_a_chat_equals_a_cold_run",
    "test_greedy_replies_are_those_of_transformers",
    "test_greedy_tokens",
    "test_structured_output_and_forced_calls_validate_in_every_api",
    "test_the_fast_path_stays_close",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.originalname in SLOW_ON_MLX and "mlx" in item.nodeid:
            if item.originalname in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(item.originalname)


@pytest.fixture(scope="session")
def real():
    """The Reference of the real model."""
    from huggingface_hub import hf_hub_download
    from reference import Reference

    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    paths = [hf_hub_download(REAL_MODEL, name) for name in names]
    return Reference(Path(paths[0]).parent)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the Reference of a recipe, by name. Its folder is shared, so a test changes only a copy."""
    from reference import Reference
    from tiny_models import RECIPES, write_checkpoint

    @functools.cache
    def build(name):
        folder = tmp_path_factory.mktemp(name)
        write_checkpoint(RECIPES[name], folder)
        return Reference(folder)

    return build


@pytest.fixture
def endless(tmp_path):
    """The flags of a tiny model that never stops by itself, and has room for a million tokens."""
    from tiny_models import write_bare_config

    return ["--model", write_bare_config(tmp_path / "endless.json"), "--random-weights"]


@pytest.fixture
def key(tmp_path):
    from nodes import write_key

    return write_key(tmp_path / "key")


@pytest.fixture
def hub():
    from hub_mock import MockHub, small_model

    with MockHub(small_model()) as server:
        yield server


@pytest.fixture
def user(hub, tmp_path):
    from hub_mock import User

    return User(tmp_path / "a home", hub.url)


@pytest.fixture
def server(tmp_path):
    """A server over a scripted model."""
    from serving import Scripted

    with Scripted(tmp_path) as served:
        yield served


@pytest.fixture
def assert_precise(record_property):
    """Compares logits with the oracle's. The worst error of the run is printed at its end."""
    from cli import PRECISE_TOLERANCE, worst_error

    def check(logits, expected):
        error = worst_error(logits, expected)
        record_property("logit_error", error)
        assert error < PRECISE_TOLERANCE

    return check


def pytest_terminal_summary(terminalreporter):
    worst = {}
    for report in terminalreporter.stats.get("passed", []):
        for name, value in report.user_properties:
            if name == "logit_error":
                worst[report.fspath] = max(value, worst.get(report.fspath, 0))
            elif name == "graph_nodes":
                terminalreporter.write_line(value)
    for path, error in worst.items():
        terminalreporter.write_line(f"{path}: the worst relative error in a row of --precise logits was {error:.1e}")
