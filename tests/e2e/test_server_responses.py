"""The Responses API through the openai package, and in the shapes that Codex and opencode send."""

import json

import openai
import pytest
from serving import RESPONSES, WEATHER, json_call

FUNCTION = {"type": "function", "name": "weather", "parameters": WEATHER, "strict": False}
PATCHER = {
    "type": "custom",
    "name": "apply_patch",
    "description": "Edits files",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: begin hunk+ end"},
}
QUESTION = {"role": "user", "content": "Hello"}
THOUGHT = "<think>\nHm, café.\n</think>\n\n"
both_ways = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


def respond(server, text, streams, items="Hello", /, **fields):
    server.will_say(text, cached=3)
    if not streams:
        return server.openai.responses.create(model="any", input=items, **fields)
    events = list(server.openai.responses.create(model="any", input=items, stream=True, **fields))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    assert (events[0].type, events[-1].type) == ("response.created", f"response.{response.status}")
    for index, item in enumerate(response.output):
        own = [event for event in events if getattr(event, "output_index", None) == index]
        assert (own[0].type, own[0].item.id) == ("response.output_item.added", item.id)
        assert "".join(event.delta for event in own if event.type.endswith(".delta")) == text_of(item)
        if item.status == "incomplete" and item.type.endswith("call"):
            assert not any(event.type.endswith(".done") for event in own)
        else:
            assert (own[-1].type, own[-1].item) == ("response.output_item.done", item)
    return response


def text_of(item):
    if item.type.endswith("call"):
        return item.arguments if item.type == "function_call" else item.input
    return (item.content or item.summary)[0].text


@both_ways
def test_reasoning_text_and_a_call_make_a_round_trip(server, streams):
    text = f"{THOUGHT}Looking.\n{json_call('weather', city='Oslo')}"
    response = respond(server, text, streams, [QUESTION], tools=[FUNCTION], instructions="Be brief.")
    assert [(item.type, text_of(item)) for item in response.output] == [
        ("reasoning", "Hm, café."),
        ("message", "Looking."),
        ("function_call", '{"city": "Oslo"}'),
    ]
    usage, first = response.usage, server.prompt
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (len(server.request["tokens"]), 3)
    assert (response.status, usage.output_tokens) == ("completed", len(text.encode()) + 1)
    assert "system\nBe brief." in first

    items = [item.to_dict() for item in response.output]
    result = {"type": "function_call_output", "call_id": items[2]["call_id"], "output": "5 degrees"}
    only_encrypted = {"type": "reasoning", "summary": [], "encrypted_content": items[0]["encrypted_content"]}
    only_content = items[0] | {"encrypted_content": "another server's"}
    for reasoning in (only_encrypted, only_content):
        history = [QUESTION, reasoning, *items[1:], result]
        assert (
            respond(server, "Cold.", streams, history, tools=[FUNCTION], instructions="Be brief.").output_text
            == "Cold."
        )
        assert server.prompt.startswith(first + text) and "5 degrees" in server.prompt


def test_the_packages_stream_helper_follows_the_events(server):
    server.will_say(f"{THOUGHT}Looking.\n{json_call('weather', city='Oslo')}", prefill_s=0.3)
    with server.openai.responses.stream(
        model="any", input="Hi", tools=[FUNCTION], reasoning={"summary": "auto"}
    ) as stream:
        snapshots = [event.snapshot for event in stream if hasattr(event, "snapshot")]
        assert stream.get_final_response().output[0].summary[0].text == "Hm, café."
    assert "Looking." in snapshots and snapshots[-1] == '{"city": "Oslo"}'


def test_namespaced_tools_stay_callable_and_hosted_ones_are_skipped(server):
    inner = {"type": "namespace", "name": "sky", "description": "", "tools": [FUNCTION]}
    tools = [FUNCTION, inner, {"type": "web_search"}, {"type": "image_generation"}]
    text = json_call("sky.weather", city="Oslo")
    (made,) = respond(server, text, True, [QUESTION], tools=tools).output
    assert (made.namespace, made.name) == ("sky", "weather")
    assert '"sky.weather"' in server.prompt and "web_search" not in server.prompt
    result = {"type": "function_call_output", "call_id": made.call_id, "output": [{"type": "input_text", "text": "5"}]}
    respond(server, "Cold.", False, [QUESTION, made.to_dict(), result], tools=tools)
    assert text in server.prompt
    server.stop()
    assert 'skipped the tool "web_search"' in server.read_log()


@both_ways
def test_a_custom_tool_gets_raw_input_after_a_developer_item(server, streams):
    patch = '*** Begin Patch\n+print("é 🙂\\n")\n*** End Patch'
    items = [QUESTION, {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Tidy."}]}]
    text = json_call("apply_patch", input=patch)
    (made,) = respond(server, text, streams, items, tools=[PATCHER]).output
    assert (made.type, made.name, made.input) == ("custom_tool_call", "apply_patch", patch)
    first = server.prompt
    assert "start: begin hunk+ end" in first and first.index("Hello") < first.index("Tidy.")
    result = {"type": "custom_tool_call_output", "call_id": made.call_id, "output": "Applied"}
    respond(server, "Done.", streams, [*items, made.to_dict(), result], tools=[PATCHER])
    assert server.prompt.startswith(first) and "Begin Patch" in server.prompt and "Applied" in server.prompt


def test_a_call_that_is_cut_anywhere_is_never_done(server):
    text = json_call("apply_patch", input="a patch")
    for limit in range(1, len(text) + 1):
        response = respond(server, text, True, tools=[PATCHER], max_output_tokens=limit)
        assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert all(item.status == "incomplete" or text_of(item) == "a patch" for item in response.output)


@both_ways
def test_an_empty_probe_costs_nothing(server, streams):
    for empty in ([], ""):
        response = respond(server, "unused", streams, empty, max_output_tokens=1, instructions="Be brief.")
        assert (response.status, response.output) == ("completed", [])
    assert server.recorded("prompt") == []


def test_formats_choices_effort_and_logprobs_reach_the_engine(server):
    form = {"format": {"type": "json_schema", "name": "w", "schema": WEATHER}}
    assert json.loads(respond(server, '{"city": "Oslo"}', False, text=form).output_text) == {"city": "Oslo"}
    for fields in ({"text": form}, {"tools": [FUNCTION], "tool_choice": {"type": "function", "name": "weather"}}):
        with pytest.raises(openai.APIError, match="grammar forbids"):
            respond(server, "Sure!", True, **fields)
    response = respond(server, "ab", True, reasoning={"effort": "none"}, include=["message.output_text.logprobs"])
    assert server.prompt.endswith("</think>\n\n")
    assert [(token.token, token.logprob) for token in response.output[0].content[0].logprobs] == [("a", -1), ("b", -2)]


def test_a_failed_stream_ends_with_the_failed_response(server):
    server.will_say("Half", failure="the logits are NaN")
    error, failed = server.events(RESPONSES, {"input": "Hello"})[-2:]
    assert (error["type"], error["message"]) == ("error", "the logits are NaN")
    openai.types.responses.ResponseFailedEvent.model_validate(failed)
    assert failed["response"]["error"] == {"code": "server_error", "message": "the logits are NaN"}
