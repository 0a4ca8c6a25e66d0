"""What all the APIs share: refusals, keep-alives, disconnects, access and shutting down."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import openai
import pytest
from paths import YOKE
from serving import (
    CHAT,
    HELLO,
    MESSAGES,
    PLAIN,
    RESPONSES,
    SMALLEST_BODIES,
    WEATHER,
    Scripted,
    events_in,
    serve,
    write_model,
)

from cli import HANG_GUARD_S, only_error, run, wait_until

CONTEXT = 2000


@pytest.fixture
def server(tmp_path):
    with Scripted(tmp_path, context=CONTEXT) as served:
        yield served


def with_part(part):
    return [{"role": "user", "content": [part]}]


REFUSALS = [
    (CHAT, {"messages": with_part({"type": "image_url", "image_url": {"url": "data:,"}})}, "image_url"),
    (CHAT, {"messages": with_part({"type": "input_audio"})}, "input_audio"),
    (CHAT, {"modalities": ["text", "audio"]}, "audio"),
    (CHAT, {"functions": [{"name": "f"}]}, "functions"),
    (CHAT, {"xtc_probability": 0.5}, "xtc_probability"),
    (CHAT, {"adapters": "./folder"}, "adapters"),
    (CHAT, {"messages": []}, "messages"),
    (CHAT, {"messages": "Hello"}, "messages"),
    (CHAT, {"temperature": "hot"}, "temperature"),
    (CHAT, {"temperature": -1}, "temperature"),
    (CHAT, {"max_tokens": -1}, "max_tokens"),
    (CHAT, {"max_tokens": 1.5}, "max_tokens"),
    (CHAT, {"n": 1000}, "n is 1000"),
    (CHAT, {"top_logprobs": 21}, "top_logprobs"),
    (CHAT, {"logit_bias": {"the": 1}}, "logit_bias"),
    (CHAT, {"logit_bias": {"999": 1}}, "999"),
    (CHAT, {"stop": ["x"] * 65}, "limit"),
    (CHAT, {"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos"),
    (PLAIN, {"prompt": ""}, "empty"),
    (PLAIN, {"prompt": [1, 999]}, "999"),
    (PLAIN, {"suffix": "end"}, "suffix"),
    (PLAIN, {"best_of": 2}, "best_of"),
    (PLAIN, {"echo": True, "logprobs": 1}, "echo"),
    (RESPONSES, {"input": with_part({"type": "input_image", "image_url": "data:,"})}, "input_image"),
    (RESPONSES, {"input": [{"type": "item_reference", "id": "x"}]}, "item_reference"),
    (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
    (RESPONSES, {"background": True}, "background"),
    (RESPONSES, {"input": None}, "input"),
    (RESPONSES, {"tools": [{"type": "namespace", "name": "n" * 1000, "tools": []}]}, "tools[0].name"),
    (MESSAGES, {"messages": with_part({"type": "image"})}, "image"),
    (
        MESSAGES,
        {"messages": with_part({"type": "tool_result", "tool_use_id": "a", "content": [{"type": "document"}]})},
        "document",
    ),
    (MESSAGES, {"messages": [{"role": "robot", "content": "Hi"}]}, "robot"),
    (MESSAGES, {"tools": [{"name": "f"}]}, "input_schema"),
]


def test_what_is_unsupported_or_malformed_is_refused_by_name(server):
    for path, fields, name in REFUSALS:
        body = server.json(path, SMALLEST_BODIES[path] | fields | {"stream": True}, 400)
        assert name in body["error"]["message"] and body["error"]["type"] == "invalid_request_error", fields
        assert (body.get("type") == "error") == (path == MESSAGES)
    assert server.recorded("prompt") == []


def with_each_value_replaced(value):
    yield from (None, True, -1, "x", [], [None], {})
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        for variant in with_each_value_replaced(member):
            changed = value.copy()
            changed[key] = variant
            yield changed


def test_no_value_of_the_wrong_type_gets_past_a_400(server):
    shared = {"stop": ["x"], "seed": 1, "logit_bias": {"1": 1}, "chat_template_kwargs": {"a": 1}, "top_k": 1}
    text, function = {"type": "text", "text": "Hi"}, {"name": "f", "arguments": "{}"}
    turn = {"role": "assistant", "content": [text], "tool_calls": [{"id": "a", "function": function}]}
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {}},
    ]
    result = {"type": "tool_result", "tool_use_id": "a", "content": [text]}
    items = [
        {"role": "user", "content": [text]},
        {"type": "reasoning", "summary": [text], "encrypted_content": "s"},
        {"type": "function_call", "call_id": "a", "namespace": "n", **function},
        {"type": "function_call_output", "call_id": "a", "output": "5"},
    ]
    bodies = {
        CHAT: shared
        | {
            "messages": [*HELLO, turn, *HELLO],
            "stream_options": {"include_usage": True},
            "continue_final_message": False,
        },
        PLAIN: {"prompt": [[1], "a"], "logprobs": 1, "n": 1, "echo": False},
        RESPONSES: {
            "input": items,
            "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "f", "format": {}}]}],
            "reasoning": {"effort": "low", "summary": "auto"},
            "text": {"format": {"type": "text"}},
            "include": ["x"],
            "tool_choice": "auto",
        },
        MESSAGES: {
            "system": [text],
            "messages": [*HELLO, {"role": "assistant", "content": blocks}, *with_part(result)],
            "tools": [{"name": "f", "input_schema": WEATHER}],
            "tool_choice": {"type": "auto"},
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "low"},
        },
    }
    for path, body in bodies.items():
        server.json(path, body)
        for variant in with_each_value_replaced(body):
            response = server.fetch(path, json.dumps(variant))
            assert response.status in (200, 400), (variant, response.body)


def test_broken_and_oversized_requests_harm_nobody_else(server):
    server.will_say("undisturbed " * 10, token_s=0.01)
    bystander = server.send(CHAT, {"messages": HELLO})
    wait_until(lambda: server.recorded("prompt"), "the bystander has begun")
    many_keys = json.dumps({"messages": HELLO, "metadata": dict.fromkeys(map(str, range(100_000)), 0)})
    long_keys = json.dumps({"messages": HELLO, "metadata": {f"{n:01000}": 0 for n in range(10_000)}})
    made = {"function": {"name": "f", "arguments": json.dumps(dict.fromkeys(map(str, range(15_000)), 0))}}
    keys_in_calls = json.dumps({"messages": [*HELLO, {"role": "assistant", "tool_calls": [made] * 2}]})
    for body, status, named in [
        (b"", 400, "JSON"),
        (b'{"messages": [', 400, "JSON"),
        (b'{"messages": "\xff"}', 400, "JSON"),
        (b"[]", 400, "object"),
        (b"[" * 100_000, 400, "128"),
        (many_keys, 400, "too many keys"),
        (long_keys, 400, "too many keys"),
        (keys_in_calls, 400, "too many keys"),
        (b"[" + b"0," * 3_000_000 + b"0]", 400, "limit"),
        (b" " * (32 * 2**20 + 1), 413, "32 MiB"),
        (iter([b" " * 2**20] * 33), 413, "32 MiB"),  # Chunked.
    ]:
        assert named in server.json(CHAT, body, status)["error"]["message"]
    assert server.json(CHAT, b"x", 415, {"Content-Type": "multipart/form-data; boundary=x"})["error"]
    assert server.json("/v1/embeddings", {}, 404)["error"]["code"] == "unknown_url"
    assert server.fetch(CHAT).headers["allow"] == "POST"
    for request in (b"HELLO\r\n\r\n", f"POST {CHAT} HTTP/1.1\r\n\r\n".encode()):
        with socket.create_connection(("127.0.0.1", server.port), HANG_GUARD_S) as connection:
            connection.sendall(request)
            assert connection.recv(100).startswith(b"HTTP/1.1 400 ")
    assert json.load(bystander.getresponse())["choices"][0]["message"]["content"].startswith("undisturbed")


def test_bodies_have_a_limit_in_all_which_spares_small_ones(server):
    large = json.dumps({"messages": HELLO}).encode().ljust(32 * 2**20)
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), HANG_GUARD_S))
            stalled.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {len(large)}\r\n\r\n".encode() + large[:-1])
        wait_until(lambda: unread_bytes(server.port) == 0, "the server holds the bodies")
        refused = server.fetch(CHAT, large)
        assert (refused.status, refused.headers["retry-after"]) == (429, "1") and b"256 MiB" in refused.body
        assert json.loads(refused.body)["error"]["code"] == "rate_limit_exceeded"
        assert server.json(CHAT, {"messages": HELLO})
    wait_until(lambda: server.read_log().count(" 400: ") == 8, "the stalled requests have ended")
    assert server.json(CHAT, large)


def unread_bytes(port):
    """In the kernel's queues, at both ends of the connections to a port."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    queues = [row[4] for row in rows if f"0100007F:{port:04X}" in row[1:3]]
    return sum(int(count, 16) for queue in queues for count in queue.split(":"))


def test_a_large_request_is_not_multiplied_in_memory(server):
    def peak_bytes():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.head.pid}/status").read_text())[1]) * 1024

    text, before = "x" * 2**21, peak_bytes()
    turn = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": text}}]}
    results = [{"role": "tool", "tool_call_id": "a", "content": "5"}] * 200
    tools = [{"type": "namespace", "name": text, "tools": [{"type": "function", "name": "f"}] * 200}]
    server.json(CHAT, {"messages": [*HELLO, turn, *results]}, 400)
    server.json(RESPONSES, {"input": "Hello", "tools": tools}, 400)
    server.json(PLAIN, {"prompt": text * 3, "echo": True, "n": 64}, 400)
    counted = server.json(MESSAGES + "/count_tokens", {"messages": [{"role": "user", "content": text * 3}]})
    assert counted["input_tokens"] == pytest.approx(3 * len(text), rel=0.01)
    assert "sanitize" in str(YOKE) or peak_bytes() - before < 200 * 2**20  # The sanitizer holds on to freed memory.


def test_the_body_of_a_refused_request_is_not_read_as_another(server):
    inner = f'POST {PLAIN} HTTP/1.1\r\nContent-Length: 15\r\n\r\n{{"prompt":"Hi"}}'
    outer = f"POST {PLAIN} HTTP/1.1\r\nOrigin: http://site.example\r\nContent-Length: {len(inner)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), HANG_GUARD_S) as connection:
        connection.sendall(outer.encode())
        wait_until(lambda: " 403: " in server.read_log(), "it is refused")
        connection.sendall(inner.encode())
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as responses:
            assert responses.read().startswith(b"HTTP/1.1 403 ")
    assert server.recorded("prompt") == []


def test_bodies_as_curl_and_windows_send_them_are_read(server):
    body = "\ufeff" + json.dumps({"messages": HELLO, "user": "x" * 10_000}, indent=1).replace("\n", "\r\n")
    assert server.json(
        "/chat/completions", body.encode(), headers={"Content-Type": "application/x-www-form-urlencoded"}
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The package deprecates plain completions.
def test_a_prompt_past_the_context_gets_each_apis_own_error(server):
    long = [{"role": "user", "content": "x" * CONTEXT}]
    for stream in (False, True):
        for create, fields in [
            (server.openai.chat.completions.create, {"messages": long}),
            (server.openai.completions.create, {"prompt": "x" * (CONTEXT + 1)}),
            (server.openai.responses.create, {"input": long, "truncation": "auto"}),
        ]:
            with pytest.raises(openai.BadRequestError, match=f"maximum context length is {CONTEXT} tokens") as caught:
                create(model="any", stream=stream, **fields)
            assert caught.value.code == "context_length_exceeded"
        with pytest.raises(anthropic.BadRequestError, match=rf"prompt is too long: 20\d\d tokens > {CONTEXT} maximum"):
            server.anthropic.messages.create(model="any", stream=stream, messages=long, max_tokens=1)
    vast = server.json(PLAIN, {"prompt": "€" * 2_000_000}, 400)["error"]["message"]
    assert "resulted in 6000000 tokens" in vast and "estimate" in vast
    assert server.anthropic.messages.count_tokens(model="any", messages=long).input_tokens > CONTEXT
    assert server.recorded("prompt") == []
    server.json(PLAIN, {"prompt": "x" * CONTEXT, "max_tokens": 32_000})


def test_a_client_with_a_short_read_timeout_outlasts_the_queue_and_the_prefill(server):
    gpt, claude = server.openai.with_options(timeout=3), server.anthropic.with_options(timeout=3)
    calls = [
        (gpt.chat.completions.create, {"messages": HELLO}),
        (gpt.responses.create, {"input": "Hello"}),
        (claude.messages.create, {"messages": HELLO, "max_tokens": 9}),
    ]

    def wait(create, fields, stream):
        reply = create(model="any", stream=stream, **fields)
        return repr(list(reply) if stream else reply)

    jobs = [(*call, stream) for call in calls for stream in (False, True)]
    for _ in jobs:
        server.will_say("§", queue_s=3.5, prefill_s=3.5)
    with ThreadPoolExecutor(len(jobs)) as pool:
        assert all("§" in reply for reply in pool.map(wait, *zip(*jobs, strict=True)))


@pytest.mark.parametrize(
    ("path", "stream", "sign_of_life"),
    [
        (CHAT, True, b": keepalive 3/"),
        (RESPONSES, True, b"response.in_progress"),
        (MESSAGES, True, b"event: ping"),
        (CHAT, False, b" "),
    ],
)
def test_a_long_prefill_shows_signs_of_life_and_ends_when_the_client_leaves(server, path, stream, sign_of_life):
    server.will_say("never", prefill_s=10 * HANG_GUARD_S, cached=3)
    connection = server.send(path, SMALLEST_BODIES[path] | {"stream": stream})
    response, seen = connection.getresponse(), b""
    while seen.count(sign_of_life) < 2:
        seen += response.read1()
    connection.close()
    wait_until(lambda: server.recorded("cancelled_after"), "the job is cancelled")
    wait_until(lambda: " 499: " in server.read_log(), "the request is logged")


def test_a_client_of_http_1_0_gets_no_chunks(server):
    server.will_say("late", prefill_s=0.5)
    body = json.dumps({"prompt": "Hello"})
    with socket.create_connection(("127.0.0.1", server.port), HANG_GUARD_S) as connection:
        connection.sendall(f"POST {PLAIN} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        with connection.makefile("rb") as response:
            assert json.loads(response.read().split(b"\r\n\r\n")[1])["choices"][0]["text"] == "late"


def test_a_client_that_stalls_cannot_hold_up_the_exit(server):
    with socket.create_connection(("127.0.0.1", server.port), HANG_GUARD_S) as connection:
        connection.sendall(f"POST {PLAIN} HTTP/1.1\r\nContent-Length: 1000\r\n\r\n".encode())
        server.json("/health")
        server.head.terminate()
        for _ in range(HANG_GUARD_S * 5):  # A byte at a time, so that no read times out.
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.head.wait(0.2)
                break
            with contextlib.suppress(ConnectionError):
                connection.sendall(b" ")
        assert server.head.returncode == 0


def test_many_streams_run_at_once(server):
    for _ in range(200):
        server.will_say("never", prefill_s=10 * HANG_GUARD_S)
    connections = [server.send(CHAT, {"messages": HELLO, "stream": True}) for _ in range(200)]
    assert all(connection.getresponse().status == 200 for connection in connections)
    assert server.metric("requests_running") == 200
    for connection in connections:
        connection.close()
    wait_until(lambda: server.metric("requests_running") == 0, "all are cancelled")


def test_the_log_and_the_metrics_count_requests_without_their_text(server):
    server.will_say("a secret reply", cached=2)
    server.json(CHAT, {"messages": [{"role": "user", "content": "a secret"}], "model": "secret"})
    wait_until(lambda: " 200: " in server.read_log(), "the request is logged")
    server.json(CHAT, b'{"secret', 400)
    server.json("/a%0Aforged%20line", status=404)
    assert server.metric(f'http_responses_total{{route="{CHAT}",status="400"}}') == 1
    assert server.metric('first_token_seconds_bucket{le="+Inf"}') == server.metric("first_token_seconds_count") == 1
    lines = [line for line in server.read_log().splitlines() if not line.startswith("Serving")]
    assert len(lines) == 3 and "secret" not in server.read_log()
    assert lines[0].startswith(
        f"127.0.0.1 POST {CHAT} 200: {len(server.request['tokens'])} prompt tokens (2 cached), 15 "
    )


def test_sigterm_lets_a_reply_finish_and_refuses_new_ones(server):
    server.will_say("finished", prefill_s=1)
    running = server.send(CHAT, {"messages": HELLO, "stream": True}).getresponse()
    server.will_say("never", prefill_s=10 * HANG_GUARD_S)
    lingering = server.send(CHAT, {"messages": HELLO, "stream": True}).getresponse()
    server.head.send_signal(signal.SIGTERM)
    wait_until(lambda: "Shutting down" in server.read_log(), "it drains")
    assert server.json("/health", status=503)["status"] == "draining"
    assert server.json(CHAT, {"messages": HELLO}, 503)["error"]["type"] == "server_error"
    chunks = events_in(running.read())
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == "finished"
    lingering.close()
    server.wait_for_exit()


def test_a_second_signal_ends_it_at_once(server):
    server.will_say("never", prefill_s=10 * HANG_GUARD_S)
    running = server.send(CHAT, {"messages": HELLO, "stream": True}).getresponse()
    server.head.send_signal(signal.SIGINT)
    wait_until(lambda: "Shutting down" in server.read_log(), "it drains")
    server.head.send_signal(signal.SIGTERM)
    assert server.head.wait(HANG_GUARD_S) == -signal.SIGTERM
    with pytest.raises(http.client.IncompleteRead):
        running.read()


def test_other_sites_and_names_are_kept_out_by_default(server):
    for headers in ({"Origin": "http://site.example"}, {"Origin": "null"}, {"Host": "site.example"}):
        for method in ("POST", "OPTIONS"):
            response = server.fetch(CHAT, {"messages": HELLO}, headers, method)
            assert response.status == 403 and "access-control-allow-origin" not in response.headers
    assert server.recorded("prompt") == []
    for headers in ({"Origin": server.url}, {"Host": "LOCALHOST:1"}, {"Host": "[::1]:1"}):
        server.json("/v1/models", headers=headers)


def test_keys_origins_and_hosts_that_are_allowed(tmp_path):
    flags = ["--allowed-origins", "http://a.example/, http://b.example", "--allowed-hosts", "box.example"]
    with serve(write_model(tmp_path), "--random-weights", *flags, env=os.environ | {"YOKE_API_KEY": "key"}) as server:
        assert server.openai.models.list().data and server.anthropic.models.list().data
        with pytest.raises(openai.AuthenticationError):
            server.openai.with_options(api_key="ke").models.list()
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            server.anthropic.with_options(api_key="keys").models.list()
        assert [server.fetch(path).status for path in ("/health", "/metrics", "/v1/cluster")] == [200, 401, 401]

        asking = {"Origin": "http://a.example", "Access-Control-Request-Headers": "authorization"}
        response = server.fetch(CHAT, None, asking, "OPTIONS")
        assert (response.status, response.headers["access-control-allow-headers"]) == (204, "authorization")
        allowed = {"Origin": "http://b.example", "Host": "box.example:80", "Authorization": "bearer key"}
        response = server.fetch(CHAT, {"messages": HELLO, "max_tokens": 1, "stream": True}, allowed)
        assert (response.status, response.headers["access-control-allow-origin"]) == (200, "http://b.example")
        assert server.fetch("/health", None, {"Origin": "http://c.example"}).status == 403

        taken = run("serve", "--model", tmp_path, "--random-weights", "--port", server.port)
        assert f"port {server.port}: Address already in use" in only_error(taken)


@pytest.mark.parametrize("flags", [["--api-key", ""], ["--port", "70000"], ["--temp", "-1"], ["--keep-alive", "0"]])
def test_bad_flags_are_wrong_usage(tmp_path, flags):
    command = [YOKE, "serve", "--model", write_model(tmp_path), "--random-weights", "--port", "0", *flags]
    assert only_error(subprocess.run(command, capture_output=True, text=True, timeout=HANG_GUARD_S), 2)
