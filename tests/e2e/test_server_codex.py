"""The real Codex program, with an empty home, in a network namespace that has only its loopback."""

import json
import os

import pytest
from codex_cli_bin import bundled_codex_path
from namespaces import Network
from serving import WINDOWED, Scripted, xml_call

from cli import HANG_GUARD_S

# As in docs/agents.md, but without retries.
SETTINGS = """
model = "local"
model_provider = "yoke"
model_context_window = 100000

[model_providers.yoke]
name = "yoke"
base_url = "{url}/v1"
wire_api = "responses"
stream_idle_timeout_ms = {idle_limit_ms}
stream_max_retries = 0
request_max_retries = 0
"""


@pytest.fixture
def network():
    with Network(1, management=False) as alone:
        yield alone


def run_codex(network, server, folder, task, idle_limit_s=HANG_GUARD_S):
    """The events that it prints."""
    for name in ("home/.codex", "work"):
        (folder / name).mkdir(parents=True)
    (folder / "home/.codex/config.toml").write_text(SETTINGS.format(url=server.url, idle_limit_ms=idle_limit_s * 1000))
    command = [bundled_codex_path(), "exec", "--json", "--skip-git-repo-check", "--sandbox", "workspace-write", task]
    done = network.run(0, *command, cwd=folder / "work", env={"HOME": str(folder / "home"), "PATH": os.defpath})
    assert done.stdout, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("nodes", [1, 2])
def test_codex_completes_a_task_with_a_tool_call(network, tmp_path, nodes):
    command = "echo $((6 * 7))-é | tee answer.txt"
    first_reply = "I need a file.\n</think>\n\n" + xml_call("exec_command", cmd=command, yield_time_ms=30000)
    with Scripted(tmp_path, "xml", prefix=network.prefix(0), nodes=nodes, config=WINDOWED) as server:
        server.will_say(first_reply)
        server.will_say("It worked.\n</think>\n\nThe answer is saved.")
        events = run_codex(network, server, tmp_path, "Save the answer.")
        first, second = server.recorded("prompt")
        assert len(server.ranks(nodes)) == nodes
    assert (tmp_path / "work/answer.txt").read_text() == "42-é\n"
    assert second["prompt"].startswith(first["prompt"] + first_reply) and "42-é" in second["prompt"]
    assert (events[-2]["item"]["text"], events[-1]["type"]) == ("The answer is saved.", "turn.completed")
    usage = events[-1]["usage"]
    assert usage["input_tokens"] == len(first["tokens"] + second["tokens"])
    assert usage["cached_input_tokens"] == len(first["tokens"]) + len(first_reply.encode())


def test_codex_outlasts_a_prefill_past_its_idle_limit(network, tmp_path):
    with Scripted(tmp_path, prefix=network.prefix(0)) as server:
        server.will_say("At last.", prefill_s=5)
        events = run_codex(network, server, tmp_path, "Hello", idle_limit_s=3)
    assert (events[-2]["item"]["text"], events[-1]["type"]) == ("At last.", "turn.completed")


def test_codex_recognises_a_context_overflow(network, tmp_path):
    with Scripted(tmp_path, context=1000, prefix=network.prefix(0)) as server:
        last = run_codex(network, server, tmp_path, "Hello")[-1]
    assert last["type"] == "turn.failed" and "Codex ran out of room" in last["error"]["message"]
