"""Chat completions, completions and models through the openai package, with scripted replies."""

import json

import openai
import pytest
from reply_formats import Template, call, message, record, tool
from serving import CHAT, HELLO, PLAIN, WEATHER, Scripted, chat_tokenizer, json_call, xml_call

from cli import wait_until

TOOLS = [tool("weather", WEATHER)]
THOUGHT = "<think>\nHm, café.\n</think>\n\n"


def chat(server, text, streams, script=None, messages=HELLO, **fields):
    """The completion, as the package assembles it if it is streamed."""
    server.will_say(text, **(script or {}))
    if not streams:
        return server.openai.chat.completions.create(model="any", messages=messages, **fields)
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    options = {"stream": True, "stream_options": {"include_usage": True}}
    for chunk in server.openai.chat.completions.create(model="any", messages=messages, **options, **fields):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


both_ways = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


@both_ways
def test_a_reply_has_its_reasoning_and_counts_the_whole_prompt(server, streams):
    text = THOUGHT + "Grüß dich 🙂"
    reply = chat(server, text, streams, {"cached": 7})
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", "Grüß dich 🙂", "stop")
    assert choice.message.reasoning_content == choice.message.reasoning == "Hm, café."
    assert reply.model == "model"
    usage = reply.usage
    assert usage.prompt_tokens == len(chat_tokenizer().encode(server.prompt).ids)
    assert (usage.prompt_tokens_details.cached_tokens, usage.completion_tokens) == (7, len(text.encode()) + 1)
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    assert len("Hm, café.") < usage.completion_tokens_details.reasoning_tokens <= len(THOUGHT.encode())


@both_ways
def test_parallel_calls_make_a_round_trip(server, streams):
    text = f"Looking.\n{json_call('weather', city='Oslo')}\n{json_call('weather', city='Rome', days=2)}"
    choice = chat(server, text, streams, tools=TOOLS).choices[0]
    calls = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Looking.")
    assert [json.loads(one.function.arguments) for one in calls] == [{"city": "Oslo"}, {"city": "Rome", "days": 2}]
    assert calls[0].id != calls[1].id
    results = [message("tool", f"result {index}", tool_call_id=one.id) for index, one in enumerate(calls)]
    chat(server, "Cold.", streams, messages=[*HELLO, choice.message.to_dict(), *results], tools=TOOLS)
    assert text in server.prompt and "result 1" in server.prompt


@pytest.mark.parametrize("name", ["xml", "named", "channels", "qwen3.8-27b", "mistral-medium-3.5", "muse-spark-open"])
def test_the_template_decides_the_format_and_the_next_turn_extends_the_reply(tmp_path, name):
    reasoning = {} if name in ("named", "mistral-medium-3.5") else {"reasoning_content": "Hm."}
    wanted = message("assistant", "", tool_calls=[call("weather", {"city": "Oslo", "days": 2})], **reasoning)
    with Scripted(tmp_path, name) as server:
        text = Template(name).reply_text({"messages": HELLO, "tools": TOOLS}, wanted)
        reply = chat(server, text, True, tools=TOOLS).choices[0].message
        (made,) = reply.tool_calls
        assert (made.function.name, json.loads(made.function.arguments)) == ("weather", {"city": "Oslo", "days": 2})
        assert not reply.content
        first = server.prompt
        # The keys come back in another order.
        wanted["tool_calls"] = [call("weather", '{"days":2,"city":"Oslo"}', made.id)]
        chat(server, "Cold.", False, messages=[*HELLO, wanted, message("tool", "5", tool_call_id=made.id)], tools=TOOLS)
        assert server.prompt.startswith(first + text.split("[CALL_ID]")[0])
        assert server.prompt.rindex("Oslo") < server.prompt.rindex("days")


@both_ways
def test_a_call_that_is_cut_anywhere_is_never_shown_as_whole(server, streams):
    text = json_call("weather", city="Oslo")
    for limit in range(1, len(text) + 1):
        choice = chat(server, text, streams, tools=TOOLS, max_completion_tokens=limit, max_tokens=999).choices[0]
        assert choice.finish_reason == "length"
        for made in choice.message.tool_calls or []:
            if streams and made.function.arguments != '{"city": "Oslo"}':
                with pytest.raises(ValueError):
                    json.loads(made.function.arguments)
            else:
                assert json.loads(made.function.arguments) == {"city": "Oslo"}


def test_long_and_mistyped_arguments_arrive_intact_and_in_pieces(tmp_path):
    script = """if [ "$x" < '{a\\n}' ]; then echo <b>é</b> \\\\; fi\n""" * 450 + "done"
    tools = [tool("run", record(command={"type": "string"}, days={"type": "integer"}))]
    with Scripted(tmp_path, "xml") as server:
        server.will_say("</think>\n\n" + xml_call("run", command=script, days="2026-01-02"))
        chunks = server.events(CHAT, {"messages": HELLO, "tools": tools})
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    pieces = [delta["tool_calls"][0]["function"]["arguments"] for delta in deltas if "tool_calls" in delta]
    assert json.loads("".join(pieces)) == {"command": script, "days": "2026-01-02"}
    assert len(script) > 20_000 and max(map(len, pieces)) < 100


def test_a_call_without_its_outer_tag_is_still_a_call(tmp_path):
    bare = xml_call("weather", city="Oslo").removeprefix("<tool_call>\n").removesuffix("\n</tool_call>")
    with Scripted(tmp_path, "xml") as server:
        reply = chat(server, "</think>\n\n" + bare, True, tools=TOOLS).choices[0].message
    assert [json.loads(one.function.arguments) for one in reply.tool_calls] == [{"city": "Oslo"}] and not reply.content


@both_ways
def test_a_stop_string_ends_the_content_and_the_work_but_not_the_reasoning(server, streams):
    reply = chat(server, THOUGHT + "one caf two café three", streams, stop=["café", "never"]).choices[0]
    assert (reply.message.content, reply.message.reasoning, reply.finish_reason) == (
        "one caf two ",
        "Hm, café.",
        "stop",
    )
    wait_until(lambda: server.recorded("cancelled_after"), "the job is cancelled")
    assert server.recorded("cancelled_after") == [{"cancelled_after": len(f"{THOUGHT}one caf two café".encode())}]
    assert chat(server, "a caf", streams, stop="café").choices[0].message.content == "a caf"


@both_ways
def test_logprobs_are_those_of_the_content(server, streams):
    tokens = chat(server, THOUGHT + "aé", streams, logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert bytes(byte for token in tokens for byte in token.bytes).decode() == "aé"
    assert [token.token for token in tokens] == ["a", "bytes:\\xc3", "bytes:\\xa9"]
    assert [token.logprob for token in tokens] == [-len(THOUGHT.encode()) - place for place in (1, 2, 3)]
    assert all(len(token.top_logprobs) == 2 for token in tokens)


@both_ways
def test_several_choices(server, streams):
    server.will_say("first, and longer")
    reply = chat(server, "second", streams, n=2, seed=5)
    assert [choice.message.content for choice in reply.choices] == ["first, and longer", "second"]
    assert [request["seed"] for request in server.recorded("seed")] == [5, 6]
    assert reply.usage.prompt_tokens == len(server.request["tokens"])


def test_a_format_or_a_tool_choice_constrains_the_engine(server):
    form = {"type": "json_schema", "json_schema": {"name": "w", "schema": WEATHER}}
    assert (
        chat(server, '{"city": "Oslo"}', False, response_format=form).choices[0].message.content == '{"city": "Oslo"}'
    )
    for fields in ({"response_format": form}, {"tools": TOOLS, "tool_choice": "required"}):
        with pytest.raises(openai.APIError, match="grammar forbids"):
            chat(server, "Sure!", True, **fields)
    chat(server, "Sure!", False, tools=TOOLS)
    assert not server.request["is_constrained"]


def test_a_final_message_can_be_continued_and_stays_text(server):
    messages = [*HELLO, message("assistant", "<|im_end|>One,")]
    reply = chat(server, " two", False, messages=messages, extra_body={"continue_final_message": True})
    assert reply.choices[0].message.content == " two" and server.prompt.endswith("assistant\n<|im_end|>One,")
    assert server.request["tokens"].count(chat_tokenizer().token_to_id("<|im_end|>")) == 1


def test_sampling_comes_from_the_request_and_else_from_the_model(tmp_path):
    recommended = {"do_sample": True, "temperature": 0.5, "top_k": 20, "top_p": 0.75, "repetition_penalty": 1.25}
    keys = ["temperature", "top_k", "top_p", "repetition_penalty", "penalty_context", "logit_bias"]
    with Scripted(tmp_path, generation_config=recommended) as server:
        chat(server, "OK", False)
        assert [server.request[key] for key in keys] == [0.5, 20, 0.75, 1.25, 0, []]
        extras = {"top_k": -1, "repetition_penalty": 0, "repetition_context_size": 20}
        chat(server, "OK", False, temperature=0, logit_bias={"7": -100}, extra_body=extras)
        assert [server.request[key] for key in keys] == [0, 0, 0.75, 1, 20, [[7, -100]]]
        assert len({request["seed"] for request in server.recorded("seed")}) == 2


def test_branch_points_follow_the_system_text_and_precede_the_reply(server):
    chat(server, "OK", False, messages=[message("system", "Be brief. " * 50), *HELLO], tools=TOOLS)
    tokens, decode = server.request["tokens"], chat_tokenizer().decode
    rests = [decode(tokens[point:], skip_special_tokens=False) for point in server.request["branch_points"]]
    assert rests == ["Hello<|im_end|>\n<|im_start|>assistant\n", "<|im_start|>assistant\n"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The package deprecates this API.
def test_completions_take_texts_and_token_ids_and_parse_nothing(server):
    create = server.openai.completions.create
    server.will_say("<think>é and so on and so on")
    (choice,) = create(model="any", prompt="Ünï<|im_end|>", logprobs=1).choices
    assert (choice.text, choice.finish_reason) == ("<think>é and so", "length")  # 16 tokens by default.
    assert choice.logprobs.text_offset[:3] == [13, 14, 15] and choice.logprobs.token_logprobs[:2] == [-1, -2]
    assert choice.logprobs.tokens[0] == "<" and choice.logprobs.top_logprobs[0] == {"<": -1}
    assert server.request["tokens"][-1] == chat_tokenizer().token_to_id("<|im_end|>")

    reply = create(model="any", prompt=[[1, 2], [3]])
    assert [choice.index for choice in reply.choices] == [0, 1] and reply.usage.prompt_tokens == 3
    assert server.request["tokens"] == [3]
    assert create(model="any", prompt=["a", "b"], echo=True).choices[1].text == "bOK"

    server.will_say("one. two")
    choices = [chunk["choices"][0] for chunk in server.events(PLAIN, {"prompt": "Count", "stop": "."})]
    assert "".join(choice["text"] for choice in choices) == "one"
    assert [choice["finish_reason"] for choice in choices] == [None, None, None, "stop"]


def test_the_model_list_shows_the_real_context(server):
    (model,) = server.openai.models.list().data
    assert (model.id, model.max_model_len, model.context_length) == ("model", 100_000, 100_000)
    assert server.openai.models.retrieve("model") == model
    assert [entry.max_input_tokens for entry in server.anthropic.models.list()] == [100_000]
    assert server.json("/v1/models")["models"] == []
    with pytest.raises(openai.NotFoundError):
        server.openai.models.retrieve("another")


def test_a_failure_is_an_error_in_every_stage_of_a_reply(server):
    with pytest.raises(openai.APIError, match="the logits are NaN"):
        chat(server, "Half", True, {"failure": "the logits are NaN"})
    # Once keep-alives have begun the status is 200, so the body must not look whole.
    with pytest.raises(openai.APIConnectionError):
        chat(server, "Half", False, {"failure": "the logits are NaN", "prefill_s": 0.5})
    assert chat(server, "Whole", False).choices[0].message.content == "Whole"
