"""`yoke serve` with the real model, on one node and on two, against transformers."""

import functools
import json

import jsonschema
import numpy as np
import pytest
from paths import REAL_MODEL
from reply_formats import message, record, tool
from serving import serve

QUESTION = [message("user", "What is the capital of France?")]
TOKENS = 12
CITY = record(["city"], city={"type": "string", "maxLength": 12}) | {"additionalProperties": False}


@pytest.fixture(scope="module", params=[1, 2], ids=["one node", "two nodes"])
def server(request, real):
    with serve(real.folder, "--precise", "--nodes", request.param, "--threads", 1) as served:
        yield served


@functools.cache
def expected(real):
    """The prompt, the reply and the log-probabilities of its tokens."""
    prompt = real.encode_chat(QUESTION)
    reply = real.greedy(prompt, TOKENS)
    logits = real.logits(prompt + reply)[len(prompt) - 1 : -1].astype(np.float64)
    return prompt, reply, logits[range(len(reply)), reply] - np.logaddexp.reduce(logits, axis=1)


def test_every_api_gives_the_reply_of_transformers(server, real):
    prompt, reply, logprobs = expected(real)
    text = real.decode(reply)
    chat = server.openai.chat.completions.create(model="any", messages=QUESTION, max_tokens=TOKENS, logprobs=True)
    assert (chat.model, chat.usage.prompt_tokens, chat.choices[0].message.content) == (REAL_MODEL, len(prompt), text)
    assert [token.logprob for token in chat.choices[0].logprobs.content] == pytest.approx(logprobs, abs=1e-3)

    events = list(server.openai.responses.create(model="any", input=QUESTION, max_output_tokens=TOKENS, stream=True))
    assert events[-1].response.output_text == text
    assert events[-1].response.usage.input_tokens_details.cached_tokens == len(prompt) - 1
    with server.anthropic.messages.stream(model="any", messages=QUESTION, max_tokens=TOKENS) as stream:
        assert "".join(stream.text_stream) == text
    assert server.json("/v1/completions", {"prompt": prompt, "max_tokens": TOKENS})["choices"][0]["text"] == text


def test_a_model_that_knows_no_tools_makes_a_required_call_and_reads_its_result(server):
    create = functools.partial(
        server.openai.chat.completions.create, model="any", tools=[tool("look_up", CITY, strict=True)]
    )
    first = create(messages=QUESTION, tool_choice={"type": "function", "function": {"name": "look_up"}}, max_tokens=60)
    said = first.choices[0].message
    (made,) = said.tool_calls
    jsonschema.validate(json.loads(made.function.arguments), CITY)
    messages = [*QUESTION, said.to_dict(), message("tool", "Paris", tool_call_id=made.id)]
    second = create(messages=messages, tool_choice="none", max_tokens=4)
    assert second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens
