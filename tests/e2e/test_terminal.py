"""What a person at a terminal gets: editing, progress and suggestions."""

import fcntl
import os
import pty
import re
import select
import signal
import subprocess
import termios

import pytest
from paths import YOKE
from plain_checkpoint import write_chat_checkpoint

from cli import HANG_GUARD_S, error_of, output_of

UP, LEFT, BACKSPACE, LINE_START, END_OF_INPUT = "\x1b[A", "\x1b[D", "\x7f", "\x01", "\x04"
CTRL_SPACE = "\x00"
LAUNCH = ["launch", "--"]


class Terminal:
    """Runs a command whose input and log are a terminal. Its output is a pipe.

    With a `script`, a shell with job control owns the terminal, and has the command as "$@".
    """

    def __init__(self, *arguments, script=None):
        self.keyboard, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (24, 100))
        shell = ["bash", "-mc", script, "bash"] if script else []
        self.process = subprocess.Popen(
            [str(word) for word in (*shell, YOKE, *arguments)],
            stdin=self.device,
            stdout=subprocess.PIPE,
            stderr=self.device,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C"},
            start_new_session=bool(script),
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if script else None,
        )
        self.screen = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
        os.close(self.keyboard), os.close(self.device)

    def is_editing(self):
        return not termios.tcgetattr(self.device)[3] & termios.ICANON

    def wait_for(self, pattern):
        while not (match := re.search(pattern, self.screen)):
            assert select.select([self.keyboard], [], [], HANG_GUARD_S)[0], self.screen
            self.screen += os.read(self.keyboard, 1 << 16)
        self.screen = self.screen[match.end() :]

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def type_at_prompt(self, keys):
        self.wait_for(rb">> ")
        self.type(keys)

    def output_at_end(self):
        output = self.process.communicate(timeout=HANG_GUARD_S)[0].decode()
        assert self.process.returncode == 0 and not self.is_editing()
        return output


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    folder = write_chat_checkpoint(tmp_path_factory.mktemp("model"))
    return ["chat", "--model", folder, "--precise", "-m", 12]


def test_chat_edits_lines_and_recalls_them(chat):
    typed = {f"cafè{BACKSPACE}é": "café", f"{UP}{LEFT}f{LINE_START}un ": "un caffé", UP + UP: "café"}
    with Terminal(*chat) as terminal:
        for keys in typed:
            terminal.type_at_prompt(keys + "\r")
            terminal.wait_for(rb"\n")
        terminal.type_at_prompt(END_OF_INPUT)
        assert terminal.output_at_end() == output_of(*chat, stdin="\n".join(typed.values()))


@pytest.mark.parametrize("prefix", [[], LAUNCH])
@pytest.mark.parametrize("lines", ["", "Hello\nAnd then?\n"])
def test_ctrl_d_typed_while_the_model_loads_ends_chat_in_its_turn(chat, prefix, lines):
    with Terminal(*prefix, *chat) as terminal:
        terminal.type(lines + END_OF_INPUT)
        assert terminal.output_at_end() == output_of(*chat, stdin=lines)


def test_ctrl_space_does_not_end_chat(chat):
    with Terminal(*chat) as terminal:
        terminal.type_at_prompt(f"{CTRL_SPACE}Hello\r")
        terminal.wait_for(rb"\n")
        terminal.type_at_prompt(END_OF_INPUT)
        assert terminal.output_at_end() == output_of(*chat, stdin="Hello")


@pytest.mark.parametrize("keys", ["", f"Hel{END_OF_INPUT * 2}lo\n"])
def test_a_launched_chat_ends_at_ctrl_d_only_on_an_empty_line(chat, keys):
    with Terminal(*LAUNCH, *chat) as terminal:
        terminal.type_at_prompt(keys + END_OF_INPUT)
        assert terminal.output_at_end() == output_of(*chat, stdin=keys.replace(END_OF_INPUT, ""))


def test_a_chat_launched_in_the_background_waits_for_the_terminal(chat, tmp_path):
    script = f'"$@" & until [ -e "{tmp_path}/fg" ]; do sleep 0.01; done; fg >&2'
    with Terminal(*LAUNCH, *chat, script=script) as terminal:
        terminal.type("Hello\n")
        terminal.type_at_prompt(END_OF_INPUT)
        (tmp_path / "fg").touch()
        output = terminal.process.communicate(timeout=HANG_GUARD_S)[0].decode()
    assert (terminal.process.returncode, output) == (0, output_of(*chat, stdin="Hello"))


def test_ctrl_c_at_the_prompt_gives_the_terminal_back(chat):
    with Terminal(*chat) as terminal:
        terminal.type_at_prompt("half a line")
        terminal.wait_for(b"half a line")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.wait(HANG_GUARD_S) == -signal.SIGINT and not terminal.is_editing()


def test_a_long_prompt_shows_its_rate_and_the_time_left(endless, tmp_path):
    (tmp_path / "prompt").write_text("a" * 500_000)
    with Terminal("generate", *endless, "--prompt-file", tmp_path / "prompt", "--prefill-step-size", 64) as terminal:
        terminal.wait_for(rb"Reading the prompt \[=* +\] \d+% of 500000 tokens, \d+ tokens/s, \d+ \w+ left")


@pytest.mark.parametrize(
    ("command", "suggestion"),
    [
        ("generate --max-token 5", "--max-tokens"),
        ("serve --pipleine", "--pipeline"),
        ("benchmark --quantise=fp8", "--quantize"),
        ("genrate", "generate"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion(command, suggestion):
    assert error_of(*command.split(), status=2).endswith(f"; did you mean {suggestion}?")


def test_a_word_like_no_other_gets_none():
    assert "did you mean" not in error_of("generate", "--zebra", status=2)


def test_every_command_has_help_with_an_example():
    commands = re.findall(r"^  ([a-z]+)  +\S", output_of("--help"), re.MULTILINE)
    assert len(commands) == 12
    for command in commands:
        assert f"  yoke {command}" in output_of(command, "--help").partition("Example")[2], command
