"""The commands in the blocks of the README and the manual that take a model.

Plans that name a model run as they are. The others are given a model that is not there, and stop at it. That shows
that their other flags exist, have valid values and leave out none that is required, but not that they suit each other
or the cluster, nor that the files they name exist.
"""

import json
import os
import re
import shlex
import shutil

import pytest
from namespaces import Network
from paths import ROOT, YOKE

ABSENT_MODEL = "./absent-model"
WITHOUT_A_MODEL = {"--version", "doctor", "node", "verify"}


def shown_commands(page):
    """The arguments of each `yoke` in a block of commands, which may follow a pipe, a variable or a launcher."""
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"^(?: {4}|\$ )(\S.*\byoke .*|yoke .*)$", text, re.MULTILINE):
        words = shlex.split(line, comments=True)
        if "yoke" in words:
            yield words[words.index("yoke") + 1 :]


SHOWN = [
    pytest.param(arguments, id=f"{page.name}: {' '.join(arguments)}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for arguments in shown_commands(page)
    if arguments[0] not in WITHOUT_A_MODEL
]
PLANS = [each for each in SHOWN if each.values[0][0] == "plan" and "--model" in each.values[0]]
OTHERS = [each for each in SHOWN if each not in PLANS]


def for_any_machine(arguments):
    arguments = [word.replace("cuda,cpu", "cpu,cpu") for word in arguments]
    if "--model" not in arguments:
        return [*arguments, "--model", ABSENT_MODEL]
    at = arguments.index("--model") + 1
    return [*arguments[:at], ABSENT_MODEL, *arguments[at + 1 :]]


@pytest.fixture(scope="module")
def alone():
    with Network(1) as network:
        yield network


def test_the_commands_are_found():
    assert PLANS and len(OTHERS) > 20


@pytest.mark.parametrize("arguments", PLANS)
def test_a_plan_is_made(arguments, alone):
    done = alone.run(0, YOKE, *arguments, cwd=ROOT)
    assert done.returncode == 0 and "Best: " in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("arguments", OTHERS)
def test_a_command_gets_as_far_as_its_model(arguments, alone, tmp_path):
    for name in ["README.md", "bench/prompts/edit.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ["hosts.json", "hostfile.json"]:
        (tmp_path / name).write_text(json.dumps([{"ssh": "localhost"}] * 4))
    environment = os.environ | {"HOME": str(tmp_path)}
    done = alone.run(0, YOKE, *for_any_machine(arguments), cwd=tmp_path, env=environment, stdin='{"messages": []}')
    assert done.returncode == 1 and ABSENT_MODEL in done.stderr, done.stderr
