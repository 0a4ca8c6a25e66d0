"""The Messages API through the anthropic package, and in the shapes that Claude Code sends."""

import anthropic
import pytest
from serving import HELLO, MESSAGES, WEATHER, json_call

TOOLS = [{"name": "weather", "description": "A tool", "input_schema": WEATHER}]
THINKING = {"type": "enabled", "budget_tokens": -1}
THOUGHT = "<think>\nHm, café.\n</think>\n\n"
both_ways = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


def ask(server, text, streams, script=None, **fields):
    server.will_say(text, **(script or {}))
    fields = {"model": "any", "max_tokens": 1000, "messages": HELLO, **fields}
    if not streams:
        return server.anthropic.messages.create(**fields)
    with server.anthropic.messages.stream(**fields) as stream:
        return stream.get_final_message()


@both_ways
@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_thinking_text_and_calls_make_a_round_trip(server, streams, display):
    text = f"{THOUGHT}Looking.\n{json_call('weather', days=2, city='Oslo')}\n{json_call('weather', city='Rome')}"
    fields = {"tools": TOOLS, "thinking": THINKING | {"display": display}, "system": "Be brief."}
    reply = ask(server, text, streams, **fields)
    thought, said, one, two = reply.content
    assert (thought.thinking, said.text) == ("" if display == "omitted" else "Hm, café.", "Looking.")
    assert (one.input, two.input, reply.stop_reason) == ({"days": 2, "city": "Oslo"}, {"city": "Rome"}, "tool_use")
    first = server.prompt

    one.input = dict(sorted(one.input.items()))
    results = [
        {"type": "tool_result", "tool_use_id": one.id, "content": "5 degrees"},
        {"type": "tool_result", "tool_use_id": two.id, "content": [{"type": "text", "text": "down"}], "is_error": True},
    ]
    messages = [*HELLO, {"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    assert ask(server, "Cold.", streams, messages=messages, **fields).stop_reason == "end_turn"
    assert server.prompt.startswith(first + text)
    assert "tool\n5 degrees" in server.prompt and "tool\nError: down" in server.prompt


@both_ways
def test_usage_adds_up_to_the_counted_prompt_even_after_queueing(server, streams):
    fields = {"system": "Be brief.", "tools": TOOLS}
    usage = ask(server, "Hi", streams, {"cached": 40, "queue_s": 0.3}, **fields).usage
    counted = server.anthropic.messages.count_tokens(model="any", messages=HELLO, **fields).input_tokens
    assert counted == len(server.request["tokens"]) and len(server.recorded("prompt")) == 1
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (counted - 40, 40, 3)


@both_ways
def test_each_way_of_ending_has_its_reason(server, streams):
    reply = ask(server, "one, two. three", streams, stop_sequences=["!", "."])
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == ("one, two", "stop_sequence", ".")
    reply = ask(server, "one, two", streams, max_tokens=3)
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == ("one", "max_tokens", None)
    reply = ask(server, "one, two", streams, max_tokens=0)
    assert (reply.content, reply.stop_reason, reply.usage.output_tokens) == ([], "max_tokens", 0)
    with pytest.raises(anthropic.APIError, match="the logits are NaN"):
        ask(server, "Half", True, {"failure": "the logits are NaN"})


def test_a_call_that_is_cut_anywhere_is_never_stopped_or_returned(server):
    text = json_call("weather", city="Oslo")
    for limit in range(1, len(text) + 1):
        reply = ask(server, text, False, tools=TOOLS, max_tokens=limit)
        whole = [block.input for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == "max_tokens" and whole in ([], [{"city": "Oslo"}])
        server.will_say(text)
        kinds = [
            event["type"] for event in server.events(MESSAGES, {"messages": HELLO, "tools": TOOLS, "max_tokens": limit})
        ]
        assert kinds.count("content_block_stop") == len(reply.content)
        assert (kinds[0], kinds[-2:]) == ("message_start", ["message_delta", "message_stop"])


def test_thinking_is_off_unless_it_is_asked_for(server):
    for thinking, is_off in ((anthropic.omit, True), ({"type": "disabled"}, True), ({"type": "adaptive"}, False)):
        ask(server, "OK", False, thinking=thinking, output_config={"effort": "high"})
        assert server.prompt.endswith("</think>\n\n") == is_off


def test_a_final_assistant_message_is_continued(server):
    reply = ask(server, "B)", False, messages=[*HELLO, {"role": "assistant", "content": "It is ("}])
    assert reply.content[0].text == "B)" and server.prompt.endswith("</think>\n\nIt is (")


def test_formats_and_tool_choices_constrain_the_engine(server):
    form = {"output_config": {"format": {"type": "json_schema", "schema": WEATHER}}}
    assert ask(server, '{"city": "Oslo"}', False, **form).content[0].text == '{"city": "Oslo"}'
    choices = [
        {"tools": TOOLS, "tool_choice": choice} for choice in ({"type": "any"}, {"type": "tool", "name": "weather"})
    ]
    for fields in (form, *choices):
        with pytest.raises(anthropic.APIError, match="grammar forbids"):
            ask(server, "Sure!", True, **fields)


def test_claude_codes_billing_line_and_late_system_message_leave_the_prefix_alone(server):
    def post(checksum, messages):
        line = f"x-anthropic-billing-header: cc_version=2.1; cc_entrypoint=cli; cch={checksum};"
        system = [
            {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in (line, "Be brief.")
        ]
        tools = [*TOOLS, {"type": "web_search_20250305", "name": "web_search"}]
        body = {"system": system, "messages": messages, "tools": tools, "max_tokens": 9, "thinking": THINKING}
        server.json(MESSAGES + "?beta=true", body)
        return server.prompt

    first = post("1a2b3", HELLO)
    later = [
        {"role": "assistant", "content": "OK"},
        {"role": "user", "content": "More"},
        {"role": "system", "content": "Plan."},
    ]
    second = post("9f8e7", [*HELLO, *later])
    assert second.startswith(first) and "Plan." in second and "cch" not in second and "web_search" not in second
