"""`yoke serve` itself, on one node and on two, with tiny random models."""

import json
import shutil
import string
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import openai
import pytest
from nodes import Node, write_key
from paths import REAL_MODEL
from reply_formats import message, record, tool
from serving import (
    CHAT,
    DENSE,
    HELLO,
    HYBRID,
    MESSAGES,
    PLAIN,
    WINDOWED,
    chat_tokenizer,
    events_in,
    serve,
    write_model,
)

from cli import json_of, wait_until

LAYOUTS = {"one": [], "tensor": ["--nodes", 2], "pipeline": ["--nodes", 2, "--pipeline"]}
TINY = ["--random-weights", "--threads", 1, "--precise", "--max-context", 16384]
# Whatever a random model does, it ends such a value soon.
CLOSED = record(["unit", "days"], unit={"enum": ["C", "F"]}, days={"type": "integer", "minimum": 0, "maximum": 99})
CLOSED["additionalProperties"] = False
TOOLS = [tool("weather", CLOSED, strict=True)]
FORCED = {"tool_choice": "required", "parallel_tool_calls": False}
# Letters alone, so that a reply is text that encodes to the same tokens.
LETTERS = {"logit_bias": {str(token): 100 for token in chat_tokenizer().encode(string.ascii_letters).ids}}
NO_THINKING = {"reasoning_effort": "none"}
HEADER_TOKENS = len(chat_tokenizer().encode("<|im_start|>assistant\n<think>\n\n</think>\n\n").ids)
ENDLESS = {"prompt": "Hello", "max_tokens": 100_000, "ignore_eos": True, "stream": True}

every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@pytest.fixture(scope="module", params=LAYOUTS.values(), ids=LAYOUTS)
def server(request, tmp_path_factory):
    with serve(write_model(tmp_path_factory.mktemp("hybrid"), config=HYBRID), *TINY, *request.param) as served:
        yield served
        served.stop()


def cached_in(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def gist(reply):
    """What must not depend on the cache or the batch, with the log-probabilities apart."""
    choice = reply["choices"][0]
    calls = [made["function"] for made in choice["message"].get("tool_calls", [])]
    return (choice["message"]["content"], calls), [token["logprob"] for token in choice["logprobs"]["content"]]


def assert_same(reply, expected):
    assert gist(reply)[0] == gist(expected)[0]
    assert gist(reply)[1] == pytest.approx(gist(expected)[1], abs=1e-3)


def test_structured_output_and_forced_calls_validate_in_every_api(server):
    gpt, claude = server.openai, server.anthropic
    for seed in range(3):
        hot = {"model": "any", "extra_body": {"seed": seed, "temperature": 2}}
        form = {"type": "json_schema", "name": "w", "schema": CLOSED}
        chat = {"messages": HELLO, **NO_THINKING, **hot}
        response = {"input": "Hello", "reasoning": {"effort": "none"}, **hot}
        asked = {"messages": HELLO, "max_tokens": 500, **hot}
        function = {"type": "function", **TOOLS[0]["function"]}
        with gpt.responses.stream(**response, tools=[function], **FORCED) as stream:
            streamed_call = stream.get_final_response().output[0].arguments
        texts = [
            gpt.chat.completions.create(**chat, response_format={"type": "json_schema", "json_schema": form})
            .choices[0]
            .message.content,
            gpt.chat.completions.create(**chat, tools=TOOLS, **FORCED)
            .choices[0]
            .message.tool_calls[0]
            .function.arguments,
            gpt.responses.create(**response, text={"format": form}).output_text,
            streamed_call,
            claude.messages.create(**asked, output_config={"format": {"type": "json_schema", "schema": CLOSED}})
            .content[0]
            .text,
        ]
        tools = [{"name": "weather", "input_schema": CLOSED, "strict": True}]
        with claude.messages.stream(**asked, tools=tools, tool_choice={"type": "tool", "name": "weather"}) as stream:
            values = [stream.get_final_message().content[0].input, *map(json.loads, texts)]
        for value in values:
            jsonschema.validate(value, CLOSED)


def test_a_model_without_a_stop_token_ends_with_its_schema(tmp_path):
    model = write_model(tmp_path, "plain", DENSE | {"eos_token_id": None})
    (model / "tokenizer_config.json").write_text("{}")
    form = {"type": "json_schema", "json_schema": {"schema": CLOSED}}
    with serve(model, *TINY) as server:
        reply = server.json(CHAT, {"messages": HELLO, "response_format": form, "max_tokens": 500})
    (choice,) = reply["choices"]
    jsonschema.validate(json.loads(text := choice["message"]["content"]), CLOSED)
    assert (choice["finish_reason"], reply["usage"]["completion_tokens"]) == ("stop", len(text) + 1)


def test_a_schema_whose_masks_take_minutes_fails_alone(tmp_path):
    from huggingface_hub import hf_hub_download

    model = write_model(tmp_path, "plain", DENSE | {"vocab_size": 49152, "eos_token_id": 2})
    shutil.copy(hf_hub_download(REAL_MODEL, "tokenizer.json"), model)
    form = {"type": "json_schema", "json_schema": {"schema": {"type": "string", "pattern": "^(.{0,50}){50}z$"}}}
    with serve(model, *TINY) as server:
        assert "too slow" in server.events(CHAT, {"messages": HELLO, "response_format": form})[-1]["error"]["message"]
        reply = server.json(CHAT, {"messages": HELLO, "response_format": {"type": "json_object"}, "max_tokens": 3})
        assert reply["choices"][0]["message"]["content"].startswith("{")
        server.stop()


@every_layout
@pytest.mark.parametrize("config", [HYBRID, WINDOWED], ids=["hybrid", "windowed"])
def test_each_of_ten_agent_turns_computes_only_what_is_new_and_equals_a_cold_run(tmp_path, config, layout):
    model, bodies, replies = write_model(tmp_path, config=config), [], []
    messages = [message("system", "You are a careful agent. " * 20), *HELLO]
    with serve(model, *TINY, *layout) as server:
        reusable = 0
        for turn in range(10):
            style = FORCED if turn % 2 == 0 else LETTERS | {"max_tokens": 12}
            body = {"messages": list(messages), "tools": TOOLS, "logprobs": True, **NO_THINKING, **style}
            before = server.metric("prefilled_tokens_total")
            reply = server.json(CHAT, body)
            prompt_tokens = reply["usage"]["prompt_tokens"]
            assert cached_in(reply) >= reusable
            assert server.metric("prefilled_tokens_total") - before == prompt_tokens - cached_in(reply)
            bodies.append(body)
            replies.append(reply)
            messages.append(said := reply["choices"][0]["message"])
            if turn % 2 == 0:
                messages.append(message("tool", f"Result {turn}. " * 9, tool_call_id=said["tool_calls"][0]["id"]))
                reusable = user_turn_end = prompt_tokens - HEADER_TOKENS
            else:
                messages.append(message("user", f"Question {turn}"))
                reusable = user_turn_end  # The template now drops the reasoning since the last question.
            server.json(CHAT, {"messages": [message("user", f"Write title {turn}")], "max_tokens": 3})
    with serve(model, *TINY) as cold:
        for body, reply in zip(bodies, replies, strict=True):
            expected = cold.json(CHAT, body | {"cache_prompt": False})
            assert cached_in(expected) == 0
            assert_same(reply, expected)


def test_a_call_sent_back_with_sorted_keys_or_other_reasoning_keeps_the_cache(server):
    body = {"messages": [message("user", "Rain? " * 40)], "tools": TOOLS, **NO_THINKING, **FORCED}
    first = server.json(CHAT, body)
    (made,) = first["choices"][0]["message"]["tool_calls"]
    turn = [message("assistant", None, tool_calls=[made]), message("tool", "5", tool_call_id=made["id"])]
    server.json(CHAT, body | {"messages": body["messages"] + turn})

    made["function"]["arguments"] = json.dumps(json.loads(made["function"]["arguments"]), sort_keys=True)
    resorted = server.json(CHAT, body | {"messages": body["messages"] + turn})
    assert cached_in(resorted) >= resorted["usage"]["prompt_tokens"] - HEADER_TOKENS

    turn[0]["reasoning_content"] = "Not what it thought."
    rethought = server.json(CHAT, body | {"messages": body["messages"] + turn})
    assert cached_in(rethought) >= first["usage"]["prompt_tokens"] - HEADER_TOKENS


def test_a_changing_billing_line_and_another_task_reuse_the_system_text(server):
    def usage(checksum, task):
        system = f"x-anthropic-billing-header: cch={checksum};\n" + "Mind the tests. " * 250
        return server.json(MESSAGES, {"system": system, "messages": [message("user", task)], "max_tokens": 1})["usage"]

    assert usage("1a2b3", "Fix it")["cache_read_input_tokens"] < 100
    again = usage("9f8e7", "Fix it")
    assert again["cache_read_input_tokens"] > 99 * again["input_tokens"]
    assert usage("00000", "Another task")["cache_read_input_tokens"] > 4000


def test_a_batch_gives_what_each_request_gives_alone(server):
    settings = {"max_tokens": 150, "logprobs": True, "cache_prompt": False, "temperature": 1, **NO_THINKING, **LETTERS}
    bodies = [{"messages": [message("user", f"Story {n}. " * 9 * n)], "seed": n, **settings} for n in range(1, 9)]
    alone = [server.json(CHAT, body) for body in bodies]
    steps = server.metric("steps_total")
    connections = [server.send(CHAT, body) for body in bodies]
    for connection, expected in zip(connections, alone, strict=True):
        assert_same(json.load(connection.getresponse()), expected)
    assert server.metric("steps_total") - steps < 8 * 150


def test_a_retry_resumes_the_prefill_that_its_client_left(tmp_path):
    with serve(write_model(tmp_path, config=HYBRID), *TINY, "--prefill-step-size", 1) as server:
        body = {"prompt": "long " * 3000, "max_tokens": 1}
        connection = server.send(PLAIN, body | {"stream": True})
        assert connection.getresponse().status == 200
        wait_until(lambda: server.metric("prefilled_tokens_total") > 200, "the prefill is under way")
        connection.close()
        wait_until(lambda: server.metric("requests_cancelled_total") == 1, "the job stops")
        progress = server.metric("prefilled_tokens_total")
        assert progress < 15_000 and cached_in(server.json(PLAIN, body)) == progress


def test_the_cache_folder_survives_a_restart_and_damage(tmp_path):
    command = [write_model(tmp_path / "model", config=HYBRID), *TINY, "--nodes", 2, "--cache-dir", tmp_path / "é cache"]
    body = {"messages": [message("user", "Remember. " * 100)], "max_tokens": 8, "logprobs": True, **LETTERS}

    def reply_after_a_start():
        with serve(*command) as server:
            reply = server.json(CHAT, body)
            assert server.metric("prefilled_tokens_total") == reply["usage"]["prompt_tokens"] - cached_in(reply)
            server.stop()
            return reply

    cold, warm = reply_after_a_start(), reply_after_a_start()
    assert cached_in(cold) == 0 and cached_in(warm) >= warm["usage"]["prompt_tokens"] - HEADER_TOKENS
    assert_same(warm, cold)
    # The end of a file is the last rank's part. One of the oldest pages is one that the prompt needs.
    page = min((tmp_path / "é cache").rglob("*.kv-page"), key=lambda path: path.stat().st_mtime_ns)
    damaged = bytearray(page.read_bytes())
    damaged[-5] ^= 1
    page.write_bytes(damaged)
    recomputed = reply_after_a_start()
    assert cached_in(recomputed) < cached_in(warm)
    assert_same(recomputed, cold)


@pytest.mark.parametrize("split", ["--tensor", "--pipeline"])
@pytest.mark.parametrize("heads", [4, pytest.param(320, marks=pytest.mark.slow)], ids=["small", "state of 168 MB"])
def test_the_cache_folder_survives_a_restart_with_a_remote_node(tmp_path, split, heads):
    state = {"linear_num_value_heads": heads, "linear_key_head_dim": 256, "linear_value_head_dim": 256}
    model, key = write_model(tmp_path / "model", config=HYBRID | state), write_key(tmp_path / "key")
    body = {"messages": [message("user", "Remember. " * 8)], "max_tokens": 2, "logprobs": True, **LETTERS}
    replies = []
    for _ in range(2):
        with Node(tmp_path / "node", "--key-file", key) as node:
            flags = ["--peers", node.address, "--key-file", key, split, "--cache-dir", tmp_path / "cache"]
            with serve(model, *TINY, *flags) as server:
                replies.append(server.json(CHAT, body))
                server.stop()
    cold, warm = replies
    assert cached_in(cold) == 0 and cached_in(warm) >= warm["usage"]["prompt_tokens"] - HEADER_TOKENS
    assert_same(warm, cold)


@every_layout
def test_conversations_that_outgrow_a_small_memory_take_turns_and_are_then_refused(tmp_path, layout):
    with serve(write_model(tmp_path), *TINY, "--memory", "600KB", *layout) as server:
        context = server.json("/v1/models")["data"][0]["context_length"]
        assert server.metric("cache_capacity_tokens") == context < 5000

        def converse(name):
            messages, lengths = [], []
            while True:
                messages.append(message("user", name * (context // 8)))
                body = {"messages": messages, "max_tokens": 40, **LETTERS}
                reply = json.loads(server.fetch(CHAT, body).body)
                if "error" in reply:
                    return reply["error"]["code"], lengths[-1] > context * 0.7
                assert server.metric("cache_used_tokens") <= context
                messages.append(reply["choices"][0]["message"])
                lengths.append(reply["usage"]["prompt_tokens"])

        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(converse, "abcd")) == [("context_length_exceeded", True)] * 4
        assert server.metric("cache_evictions_total") > 0 and server.metric("requests_failed_total") == 0


def test_a_reply_ends_with_the_context_and_equals_that_of_generate(tmp_path):
    model = write_model(tmp_path, config=DENSE | {"max_position_embeddings": 100})
    with serve(model, *TINY, "--served-model-name", "mine", "--max-tokens", 7) as server:
        reply = server.json(PLAIN, {"prompt": "Hello", "model": "someone/else", "logprobs": 0})
        flags = ["--model", model, "--random-weights", "--precise", "--ignore-chat-template", "--max-tokens", 7]
        assert (reply["model"], reply["choices"][0]["text"]) == (
            "mine",
            json_of("generate", *flags, "-p", "Hello")["text"],
        )
        reply = server.json(PLAIN, ENDLESS | {"stream": False})
        assert (reply["usage"]["total_tokens"], reply["choices"][0]["finish_reason"]) == (101, "length")
        reply = server.json(MESSAGES, {"messages": HELLO, "max_tokens": 500, "ignore_eos": True})
        assert reply["stop_reason"] == "model_context_window_exceeded"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The package deprecates plain completions.
def test_a_full_queue_gives_429_and_draining_ends_what_takes_too_long(tmp_path):
    flags = ["--decode-concurrency", 1, "--max-queue", 1, "--drain-timeout", 0, "--max-context", 100_000]
    flags += ["--speculate", "off"]
    with serve(write_model(tmp_path), *TINY, *flags) as server:
        streams = [server.send(PLAIN, ENDLESS).getresponse() for _ in range(2)]
        with pytest.raises(openai.RateLimitError, match="queue is full"):
            server.openai.completions.create(model="any", prompt="Hello")
        server.head.terminate()
        assert all("shut down" in events_in(stream.read())[-1]["error"]["message"] for stream in streams)
        server.wait_for_exit()


def test_health_and_the_cluster_report_a_fault(tmp_path):
    with serve(write_model(tmp_path), *TINY, "--nodes", 2, "--pipeline", "--max-context", 100_000) as server:
        cluster = server.json("/v1/cluster")
        assert [node["state"] for node in cluster["nodes"]] == ["ready", "ready"]
        assert cluster["plan"]["stages"] == [{"layers": [0, 1], "nodes": [0]}, {"layers": [1, 2], "nodes": [1]}]
        assert server.json("/health") == {"status": "ok"}
        server.ranks(2)[1].kill()
        wait_until(lambda: server.metric("recoveries_total") == 1, "the idle server has recovered")
        assert server.json("/health") == {"status": "ok"}
        assert server.json("/v1/cluster")["faults"][0]["message"].startswith("rank 1: process")
        server.stop()
