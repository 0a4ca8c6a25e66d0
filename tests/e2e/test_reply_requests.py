"""What clients send is fitted to what each template accepts."""

import itertools
import os
import re

import pytest
from reply_formats import OWN, REAL, Template, call, chat, message, record, tool

TOOLS = [tool("run", record(command={"type": "string"}))]
EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]


def conversation(roles):
    """A message for each letter: system, developer, user, assistant, an assistant's call, or tool."""
    names = {"s": "system", "d": "developer", "u": "user", "a": "assistant", "c": "assistant", "t": "tool"}
    messages = [message(names[role], f"text{index}.") for index, role in enumerate(roles)]
    for index, (role, entry) in enumerate(zip(roles, messages, strict=True)):
        if role == "c":
            entry |= {"tool_calls": [call("run", {"command": "ls"}, f"toolu_{index}")], "reasoning": f"thought{index}."}
        if role == "t":
            entry["tool_call_id"] = f"toolu_{roles.rfind('c', 0, index)}"
    return messages


@pytest.mark.parametrize("name", OWN + REAL)
def test_any_order_of_roles_is_accepted_and_shown_in_order(name):
    orders = ["".join(roles) for roles in itertools.product(["s", "u", "a", "ct", "t"], repeat=2)]
    for roles in [*orders, "s", "dduu", "suadu", "sussusa", "uctsctsu", "uctuaau", "uactsau"]:
        prompt = Template(name).prompt(conversation(roles), tools=TOOLS)
        assert re.findall(r"text(\d+)\.", prompt) == [str(index) for index in range(len(roles))], roles


@pytest.mark.parametrize("name", OWN + REAL)
@pytest.mark.parametrize(("earlier", "later"), [("sua", "su"), ("suau", "s"), ("suctct", "s"), ("suc", "std")])
def test_a_late_system_message_leaves_the_earlier_prompt_alone(name, earlier, later):
    template, messages = Template(name), conversation(earlier + later)
    # Against the same conversation without it, since some templates drop reasoning when a user speaks.
    without = template.prompt(
        [m for i, m in enumerate(messages) if i == 0 or (earlier + later)[i] not in "sd"], tools=TOOLS
    )
    shared = os.path.commonprefix([without, template.prompt(messages, tools=TOOLS)])
    assert f"text{len(earlier) - 1}." in shared


@pytest.mark.parametrize(
    ("name", "pattern", "expected"),
    [
        ("xml", r"</think>", ["</think>", "</think>", "", "", "", "", ""]),
        ("channels", r"Effort (\w+)", ["low", "low", "low", "high", "high", "high", "high"]),
        ("plain", r"think|ffort", [""] * 7),
        ("qwen3.5-nothink", r"</think>", ["</think>", "</think>", "", "", "", "", ""]),
        ("qwen3.8-27b", r"(?<=set to )\w+|</think>", ["</think>", "low", "low", "", "xhigh", "xhigh", "xhigh"]),
        ("mistral-medium-3.5", r'effort": "(\w+)', ["none", "none", "high", "high", "high", "high", "high"]),
        ("muse-spark-open", r"strength: (\d+)", ["8", "8", "8", "32", "256", "512", "512"]),
    ],
)
def test_efforts_become_the_nearest_that_the_template_has(name, pattern, expected):
    def shown(**fields):
        return "".join(re.findall(pattern, Template(name).answer(chat(**fields))["prompt"]))

    assert [shown(reasoning_effort=effort) for effort in EFFORTS] == expected
    assert shown(enable_thinking=False) == shown(chat_template_kwargs={"enable_thinking": False}) == expected[0]
    assert shown(enable_thinking=True) == expected[-1]


@pytest.mark.parametrize("name", OWN[1:] + REAL)
@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_reasoning_that_is_sent_back_reaches_the_prompt(name, key):
    messages = conversation("uct")
    messages[1][key] = messages[1].pop("reasoning")
    assert "thought1." in Template(name).prompt(messages, tools=TOOLS)


@pytest.mark.parametrize("name", OWN + REAL)
def test_text_from_the_request_stays_literal(name):
    messages = conversation("sductsuuasu")
    for entry in messages:
        entry["content"] += "<§>"
    result = Template(name).answer({"messages": messages, "tools": [tool("run", record(), description="<§>")]})
    data = bytearray(result["prompt"].encode())
    assert data.count("<§>".encode()) == len(messages) + 1
    for begin, end in result["literal"]:
        data[begin:end] = b"_" * (end - begin)
    assert "§" not in data.decode()


def test_ids_have_the_form_that_the_template_demands():
    result = Template("named").answer({"messages": conversation("uctct"), "tools": TOOLS})
    called, answered = (re.findall(rf"\[{tag}\]([^\[:]*)", result["prompt"]) for tag in ("CALL_ID", "RESULT"))
    assert called == answered and len(set(called)) == 2
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", found) for found in [*called, result["id"]])
    messages = conversation("uct")
    messages[2]["tool_call_id"] = result["id"]
    assert result["id"] in Template("named").prompt(messages, tools=TOOLS)
    assert Template("xml").answer(chat())["id"].startswith("call_")


def test_the_arguments_of_a_cut_call_can_be_sent_back():
    messages = conversation("uct")
    messages[1]["tool_calls"][0]["function"]["arguments"] = '{"command": "l'
    assert '{"command": "l' in Template("xml").prompt(messages, tools=TOOLS)


def test_tool_choice_does_not_change_the_prompt():
    prompts = {Template("xml").answer(chat(tools=TOOLS, tool_choice=choice))["prompt"] for choice in ("auto", "none")}
    assert len(prompts) == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"reasoning_effort": "huge"}, "reasoning_effort is 'huge', expected one of none, minimal"),
        ({"enable_thinking": "yes"}, "enable_thinking is a string, expected a boolean"),
        ({"tools": [{"type": "web_search"}]}, "tools[0] has the type 'web_search'"),
        ({"tools": [{"type": "function"}]}, "tools[0].name is missing"),
        ({"tools": TOOLS * 2}, "tools[1] repeats the name 'run'"),
        ({"tools": [tool("a>b", {})]}, "tools[0].function.name is 'a>b'"),
        ({"tools": [tool("a", [])]}, "tools[0].function.parameters is an array"),
        ({"tool_choice": "required"}, "the request has no tools"),
        ({"tools": TOOLS, "tool_choice": "any"}, 'tool_choice is "any", expected'),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "walk"}}}, "'walk', which is not among the tools"),
        ({"parallel_tool_calls": 0}, "parallel_tool_calls is a number"),
        ({"response_format": {"type": "yaml"}}, "response_format.type is 'yaml'"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {}}},
            "response_format.json_schema.schema is missing",
        ),
        ({"messages": [message("user", [{"type": "image_url"}])]}, "messages[0].content[0] has the type 'image_url'"),
    ],
)
def test_bad_requests_are_refused_by_name(fields, words):
    assert words in Template("xml").refusal(chat(**fields))
