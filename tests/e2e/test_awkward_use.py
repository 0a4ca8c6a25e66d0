"""Flag values, streams and output paths that are easy to mishandle."""

import json
import os
import pty
import shutil
import signal
import stat
import subprocess

import numpy as np
import pytest
from paths import YOKE

from cli import HANG_GUARD_S, Run, error_of, json_of, output_of


@pytest.mark.parametrize("prompt", ["{}", "[[aabb]]", "[a,b]", "--precise", "-5", "a=b", "%%", " "])
def test_a_value_arrives_as_typed(endless, tmp_path, prompt):
    (tmp_path / "prompt").write_text(prompt)
    command = ["generate", *endless, "-m", 8, "--seed", 0]
    expected = json_of(*command, "--prompt-file", tmp_path / "prompt")
    for flags in (["-p", prompt], [f"--prompt={prompt}"], [f"-p{prompt}"]):
        found = json_of(*command, *flags)
        assert (found["prompt_tokens"], found["tokens"]) == (len(prompt), expected["tokens"])


def test_an_empty_value_does_not_swallow_the_next_flag(tiny):
    command = ["generate", "--model", tiny("llama").folder, "-p", "a", "-m", 1, "--chat-template-config", "{}"]
    assert json_of(*command, "--system-prompt=")["prompt_tokens"] == json_of(*command)["prompt_tokens"] + 2


def test_a_bracketed_stop_token_keeps_its_brackets(endless):
    assert "'[a]'" in error_of("generate", *endless, "-p", "a", "--extra-eos-token", "[a]", "[b]", status=2)


@pytest.mark.parametrize(("redirection", "status"), [(">&-", 1), ("2>&-", 0), ("<&-", 0), ("<&- >&- 2>&-", 1)])
def test_closed_standard_streams(endless, redirection, status):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", YOKE, "generate", *endless, "-p", "a", "-m", "3", "--json"]
    result = subprocess.run(command, capture_output=True, timeout=HANG_GUARD_S, check=False)
    assert result.returncode == status
    assert status != 0 or len(json.loads(result.stdout)["tokens"]) == 3


def test_logits_go_through_a_link_or_into_a_pipe(endless, tmp_path):
    command = ["score", *endless, "--tokens", "1,2", "--logits"]
    (tmp_path / "target.npy").touch()
    (tmp_path / "link.npy").symlink_to("target.npy")
    output_of(*command, tmp_path / "link.npy")
    assert np.load(tmp_path / "target.npy").shape == (2, 256)

    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        output_of(*command, tmp_path / "pipe")
        assert reader.read() == (tmp_path / "target.npy").read_bytes()
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)
    assert "Is a directory" in error_of(*command, tmp_path)


def test_an_interrupted_score_leaves_no_file(endless, tmp_path):
    (tmp_path / "text").write_text("a" * 500_000)
    (tmp_path / "out").mkdir()
    with Run("score", *endless, "--file", tmp_path / "text", "--logits", tmp_path / "out" / "logits.npy") as running:
        running.wait_until_ready()
        running.head.send_signal(signal.SIGINT)
        assert running.finish().returncode == -signal.SIGINT
    assert os.listdir(tmp_path / "out") == []


def test_a_template_that_cannot_be_read_stops_only_what_needs_it(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama").folder, tmp_path / "model")
    (folder / "chat_template.jinja").write_text('{% include "other" %}')
    command = ["generate", "--model", folder, "-p", "abc", "-m", 1]
    assert "include" in error_of(*command)
    assert json_of(*command, "--ignore-chat-template")["prompt_tokens"] == 3
    assert len(json_of("score", "--model", folder, "--file", "-", stdin="abc")["logprobs"]) == 2
    (tmp_path / "empty").touch()
    assert "is empty" in error_of(*command, "--chat-template", tmp_path / "empty")


def test_chat_refuses_a_line_that_the_terminal_cut(tiny):
    terminal, its_other_end = pty.openpty()
    command = [YOKE, "chat", "--model", tiny("llama").folder]
    with subprocess.Popen(command, stdin=its_other_end, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as chat:
        os.write(terminal, b"a" * 5000 + b"\n")
        os.write(terminal, b"/quit \n")
        output, log = chat.communicate(timeout=HANG_GUARD_S)
    os.close(terminal)
    os.close(its_other_end)
    assert (chat.returncode, output) == (0, b"")
    assert b"a terminal cuts a line at 4095 bytes" in log
