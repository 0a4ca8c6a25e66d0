"""Replies are split into reasoning, content and tool calls, in the format that the template shows."""

import json

import pytest
from reply_formats import OWN, REAL, Template, call, chat, message, record, tool, whole_calls

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
WRITE = record(path=STRING, text=STRING, line=INTEGER, force={"type": "boolean"}, edits={"type": "array"})
WRITE["properties"] |= {"note": {"anyOf": [STRING, {"type": "null"}]}, "code": {"$ref": "#/$defs/code"}}
WRITE["$defs"] = {"code": STRING}
REQUEST = chat(tools=[tool("write", WRITE), tool("fs.list", record())], enable_thinking=True)
CALLS = [
    ("write", {"path": "123", "text": ' say "é" \\n <b>\n\ttrue\n', "line": -7, "force": True, "note": None}),
    ("fs.list", {}),
    ("write", {"text": "", "edits": [{"old": "}", "new": None}, 1.5], "note": "5", "code": '{"a": 1}'}),
]
XML = Template("xml")


def turn(template, calls, content="Let me see."):
    reasoning = "" if template.name == "plain" else "I wonder.\n\nYes."
    return message("assistant", content, reasoning_content=reasoning, tool_calls=[call(*entry) for entry in calls])


def xml_call(**arguments):
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"</think><tool_call>\n<function=write>\n{body}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("plain", "generic tool calls, no reasoning"),
        ("json", "json tool calls, <think> reasoning"),
        ("xml", "xml tool calls, <think> reasoning"),
        ("named", "[ARGS] tool calls, [THINK] reasoning"),
        ("list", "json list tool calls, [THINK] reasoning"),
        ("channels", "channel tool calls, channel reasoning"),
        *((name, "xml tool calls, <think> reasoning") for name in REAL[:3]),
        *((name, "[ARGS] tool calls, [THINK] reasoning") for name in REAL[3:5]),
        ("muse-spark-open", "channel tool calls, channel reasoning"),
    ],
)
def test_the_template_decides_the_format(name, description, tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"tool_parser_type": "json_tools"}')
    assert Template(name).answer(chat(), folder=str(tmp_path))["format"] == description


@pytest.mark.parametrize("name", OWN + REAL)
@pytest.mark.parametrize(("content", "calls"), [("Let me see.", CALLS), ("", CALLS[:1]), ("a < b [1]\n\n{c}", [])])
def test_a_rendered_turn_is_read_back(name, content, calls):
    template = Template(name)
    sent = turn(template, calls, content)
    reply = template.parse(REQUEST, template.reply_text(REQUEST, sent))
    assert (reply["reasoning"], reply["content"], whole_calls(reply)) == (sent["reasoning_content"], content, calls)


@pytest.mark.parametrize("name", OWN)
def test_a_reply_cut_anywhere_shows_no_markup_and_no_half_call_as_whole(name):
    template, calls = Template(name), [("write", {"text": "a\nb", "line": 12}), ("fs.list", {})]
    sent = turn(template, calls)
    text = template.reply_text(REQUEST, sent)
    replies = template.answer(REQUEST, replies=[{"text": text[:end], "cut": True} for end in range(len(text) + 1)])
    seen = set()
    for reply in replies["replies"]:
        assert sent["reasoning_content"].startswith(reply["reasoning"])
        assert sent["content"].startswith(reply["content"].strip())
        for found, expected in zip(reply["calls"], calls[: len(reply["calls"])], strict=True):
            seen.add(found["state"])
            assert found["name"] == expected[0]
            if found["state"] == "whole":
                assert json.loads(found["arguments"]) == expected[1]
            else:
                with pytest.raises(json.JSONDecodeError):
                    json.loads(found["arguments"])
    assert seen == {"whole", "cut"}


@pytest.mark.parametrize("name", ["xml", "channels"])
def test_text_arrives_byte_for_byte(name):
    script = (
        "\n  if [ \"$a\" < 'b' ]; then\r\n\techo '{\\d é' </parameter> </atem:parameter> <tool_call>\x01\nfi\n" * 45
    )
    calls = [("write", {"text": script, "line": "2026-12-25", "edits": "[1, 2", "force": "yes"})]
    template = Template(name)
    assert len(script) > 4000
    assert whole_calls(template.parse(REQUEST, template.reply_text(REQUEST, turn(template, calls)))) == calls


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("path", "null", "null"),
        ("path", '"quoted"', '"quoted"'),
        ("line", " 12 ", 12),
        ("line", "012", "012"),
        ("line", "1e999", "1e999"),
        ("line", "", ""),
        ("force", "False", False),
        ("note", "None", None),
        ("note", "true", "true"),
        ("edits", '["a\nb", "\\d"]', ["a\nb", "\\d"]),
        ("edits", "[1] and more, and more", "[1] and more, and more"),
        ("undeclared", '{"a": [1]}', {"a": [1]}),
        ("undeclared", "None", "None"),
    ],
)
def test_bare_values_are_typed_by_the_schema(key, text, value):
    assert whole_calls(XML.parse(REQUEST, xml_call(**{key: text}))) == [("write", {key: value})]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("xml", "</think>Now.\n<function=write>\n<parameter=line>\n1\n</parameter>\n</function>"),
        ("xml", "</think>Now.\n<function=write>\n<parameter=line>\n1\n</parameter>\n</function>\n</tool_call>\n"),
        ("xml", "</think>Now.<tool_call><function=write><parameter=line>1</parameter></tool_call>"),
        ("xml", "</think>Now.<tool_call>\n<function=write>\n<parameter=line>\n1\n</function>\n</tool_call>"),
        ("xml", "</think>Now.<tool_call>\n<function=write>\n<parameter=line>\n1\n</parameter>\n"),
        ("xml", '</think>Now.<function=write>{"line": 1}</function>'),
        ("xml", '</think>Now.<tool_call>{"name": "write", "arguments": {"line": 1}}</tool_call>'),
        ("xml", "Hm.\n<tool_call>\n<function=write>\n<parameter=line>\n1\n</parameter>\n</function>\n</tool_call>Now."),
        ("json", 'Now.<tool_call>{"arguments": {"line": 1}, "name": "write"}</tool_call>'),
        ("json", 'Now.<tool_call>{"name": "write", "arguments": "{\\"line\\": 1}"}</tool_call>'),
        ("json", 'Now.<tool_call>{"name": "write", "parameters": {"line": 1}</tool_call>'),
        ("json", 'Now.<tool_call>\n{"name": "write", "arguments": {"line": 1}}'),
        ("named", 'Now.[TOOL_CALLS]write{"line": 1}'),
        ("channels", ' to=commentary<|message|>Now.<|eom|><|start|>assistant to=write<|message|>{"line": 1}<|eot|>'),
    ],
)
def test_careless_calls_are_understood(name, text):
    reply = Template(name).parse(REQUEST, text)
    assert (reply["content"], whole_calls(reply)) == ("Now.", [("write", {"line": 1})])


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        ("json", '<tool_call>{"name": "write", "arguments": {"text": \'a\'}}</tool_call>', "{\"text\": 'a'}}"),
        ("named", '[TOOL_CALLS]write[ARGS]{"text": "a', '{"text": "a'),
        ("xml", "</think><tool_call>\n<function=write>\n<parameter=text>\na", '{"text": "a'),
    ],
)
def test_arguments_that_are_not_json_are_reported_as_such(name, text, arguments):
    reply = Template(name).parse(REQUEST, text)
    assert (reply["content"], reply["calls"]) == ("", [{"name": "write", "arguments": arguments, "state": "malformed"}])


@pytest.mark.parametrize(
    "text", ["Use <tool_call> tags, or <function=other>.", "It ends with </think> or <think>.", " a <", "\n", "<thin"]
)
def test_prose_about_markup_stays_prose(text):
    assert Template("json").parse(REQUEST, text) == {"reasoning": "", "content": text, "calls": []}


def test_the_parser_knows_when_the_prompt_opened_the_reasoning():
    assert XML.parse(chat(), "So") == {"reasoning": "So", "content": "", "calls": []}
    assert XML.parse(chat(enable_thinking=False), "So") == {"reasoning": "", "content": "So", "calls": []}
    assert XML.parse(chat(), "<think>\nSo\n</think>\n\nYes") == {"reasoning": "So", "content": "Yes", "calls": []}
    typed = {"messages": [message("user", "[THINK]")]}
    assert Template("named").answer(typed)["reasoning"] == "possible"


@pytest.mark.parametrize(("name", "header"), [("json", ""), ("named", ""), ("channels", " to=user<|message|>")])
def test_a_json_answer_may_hold_anything(name, header):
    answer = json.dumps({"text": "<tool_call>{ <function=write> [TOOL_CALLS] <|eom|> </think>"})
    reply = Template(name).parse(REQUEST | {"response_format": {"type": "json_object"}}, header + answer)
    assert reply == {"reasoning": "", "content": answer, "calls": []}
