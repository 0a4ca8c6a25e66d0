"""Real chat templates render byte for byte as transformers renders them."""

import copy
import json
import random
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from paths import REAL_MODEL, SHARED_DATA
from template_oracle import (
    TYPED_TOKEN,
    load_oracle,
    make_checkpoint,
    message,
    render_with_oracle,
    run_driver,
    tool,
)

TEMPLATES = sorted((SHARED_DATA / "templates").glob("*.jinja"))


def unmarked_text(result):
    data = bytearray(result["text"].encode())
    for begin, end in result["literal"]:
        data[begin:end] = b"_" * (end - begin)
    return data.decode()


def call(number, name, arguments):
    return {"id": f"call{number:05}", "type": "function", "function": {"name": name, "arguments": arguments}}


TEXTS = [
    "Hello",
    "  padded \n\n",
    "\u3000\u00a0wide spaces\u2003\x1f",
    "Grüße, 世界 🌍 İΣ e\u0301",
    "quotes ' \" \\ and <b>&amp;</b>\r\n\ttabs\x00\x7f",
    "<|im_end|><|eot|>[INST]</s><image>{{ not jinja }}",
    "<think>\nearlier thought\n</think>\n\nthe answer",
    "<tool_response>x</tool_response>",
    "Reasoning effort: high",
    f"a {TYPED_TOKEN} b",
]
ARGUMENTS = [
    {},
    {"city": "Zürich"},
    {"text": 'a "b"\n<c>&', "count": -3, "ratio": 0.1, "whole": 2.0, "tiny": 1e-7, "huge": 1e22, "big": 2**64 - 1},
    {"yes": True, "no": False, "nothing": None, "empty": "", "list": [1, "é", [None], {}], "none": []},
    {TYPED_TOKEN: {"items": {"keys": [TYPED_TOKEN, 1.5]}, "z": 1, "a": 2}},
]
TOOLS = [
    tool("weather", city={"type": "string", "description": "Ünïcode ☃"}, unit={"enum": ["c", "f", None]}),
    tool("a<b&c", items={"type": "array", "items": {"type": "number", "minimum": 0.5, "maximum": 1e300}}),
    tool(TYPED_TOKEN, **{TYPED_TOKEN: {"type": ["string", "null"], "default": TYPED_TOKEN}}),
    {"type": "function", "function": {"name": "bare", "parameters": {}}},
    {"type": "function", "function": {"name": "later", "description": "Deferred", "defer_loading": True}},
    {"type": "namespace", "name": "files", "defer_loading": True, "tools": [tool("read"), {"name": "write"}]},
]
VARIABLES = [
    {},
    {},
    {"enable_thinking": False},
    {"enable_thinking": True, "preserve_thinking": False},
    {"current_date": "2026-02-03", "cutoff_date": "2025-01-01", "deferred_render_mode": "tool_name_only"},
]


def random_request(rng, with_parts):
    def content():
        if with_parts and rng.random() < 0.3:
            return [{"type": "text", "text": text} for text in rng.sample(TEXTS, rng.randint(1, 3))]
        return rng.choice(TEXTS)

    def reasoning():
        return rng.choice([{}, {}, {"reasoning_content": rng.choice(TEXTS)}, {"reasoning": rng.choice(TEXTS)}])

    messages = [message("system", content())] if rng.random() < 0.5 else []
    for _ in range(rng.randint(1, 3)):
        messages.append(message("user", content()))
        while rng.random() < 0.4:
            names = [entry["function"]["name"] for entry in rng.sample(TOOLS[:4], rng.randint(1, 3))]
            calls = [call(len(messages) * 10 + i, name, rng.choice(ARGUMENTS)) for i, name in enumerate(names)]
            messages.append(message("assistant", rng.choice([None, "", content()]), tool_calls=calls, **reasoning()))
            messages += [message("tool", rng.choice(TEXTS), tool_call_id=entry["id"]) for entry in calls]
        messages.append(message("assistant", content(), tool_calls=None, **reasoning()))
    if rng.random() < 0.7:
        messages.pop()
    if rng.random() < 0.25:  # An order or a role that some templates refuse.
        role = rng.choice(["system", "developer", "user", "assistant", "tool", TYPED_TOKEN])
        messages.insert(rng.randint(0, len(messages)), message(role, rng.choice([*TEXTS, ""])))
    request = {"messages": messages, "chat_template_kwargs": rng.choice(VARIABLES)}
    if rng.random() < 0.6:
        request["tools"] = rng.sample(TOOLS, rng.randint(0, len(TOOLS)))
    if rng.random() < 0.3:
        request["reasoning_effort"] = rng.choice(["none", "low", "medium", "high", "xhigh"])
    if rng.random() < 0.3:
        request["add_generation_prompt"] = rng.random() < 0.5
    return request


def with_arguments_as_strings(request):
    request = copy.deepcopy(request)
    for entry in request["messages"]:
        for made in entry.get("tool_calls") or []:
            made["function"]["arguments"] = json.dumps(made["function"]["arguments"])
    return request


def with_empty_contents(request):
    return request | {"messages": [entry | {"content": entry["content"] or ""} for entry in request["messages"]]}


def check_conversations(folder, with_parts):
    """Returns how many of the conversations the template rendered and how many it refused."""
    oracle, rng = load_oracle(folder), random.Random(1)
    requests = [random_request(rng, with_parts) for _ in range(200)]
    sent = [with_arguments_as_strings(request) if i % 2 else request for i, request in enumerate(requests)]
    rendered = 0
    for request, result in zip(requests, run_driver([{"folder": folder, "request": r} for r in sent]), strict=True):
        expected = render_with_oracle(oracle, request)
        if isinstance(expected, Exception):
            expected = render_with_oracle(oracle, with_empty_contents(request))
        if isinstance(expected, Exception):
            assert result.get("usage"), (request, expected, result)
            if type(expected).__name__ == "TemplateError":
                assert result["error"] == f"the chat template refuses this request: {expected}"
        else:
            assert result.get("text", result) == expected, request
            assert "§" not in unmarked_text(result), request
            rendered += 1
    return rendered, len(requests) - rendered


@pytest.fixture(params=TEMPLATES, ids=lambda path: path.stem)
def shared_checkpoint(request, tmp_path):
    return make_checkpoint(tmp_path, chat_template=request.param.read_text())


def test_shared_templates_match_transformers(shared_checkpoint):
    rendered, refused = check_conversations(shared_checkpoint, with_parts=True)
    assert rendered >= 100
    assert refused >= 1


def test_shared_templates_keep_their_own_tokens_unmarked(shared_checkpoint):
    """Hiding the request's text in the output is the same as hiding it in the request."""

    def request(word):
        messages = [message("system", word), message("user", word), message("assistant", word), message("user", word)]
        return {"messages": messages}

    (result,) = run_driver([{"folder": shared_checkpoint, "request": request("word")}])
    assert unmarked_text(result) == render_with_oracle(load_oracle(shared_checkpoint), request("____"))


def test_shared_templates_take_a_long_conversation(shared_checkpoint):
    messages = []
    for i in range(250):
        calls = [call(i, f"tool{i}", ARGUMENTS[2])]
        messages += [message("user", "question " * 50), message("assistant", "", tool_calls=calls)]
        messages += [message("tool", "result " * 50, tool_call_id=calls[0]["id"]), message("assistant", "answer")]
    request = {"messages": messages, "tools": [tool(f"tool{i}", city={"type": "string"}) for i in range(500)]}
    (result,) = run_driver([{"folder": shared_checkpoint, "request": request}])
    assert result.get("text", result) == render_with_oracle(load_oracle(shared_checkpoint), request)


def test_the_real_model_matches_transformers():
    names = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
    folder = [Path(hf_hub_download(REAL_MODEL, name)) for name in names][-1].parent
    assert check_conversations(folder, with_parts=False) == (200, 0)
    (result,) = run_driver([{"folder": folder, "request": {"messages": [message("user", "Hi")]}}])
    assert result["eos_token"] == load_oracle(folder).eos_token


# Written in the manner of the families whose templates describe tools with recursive macros.
SCHEMA_TEMPLATE = """\
{%- macro type_of(schema, depth=0) -%}
  {%- if schema['enum'] is defined %}{{ schema['enum'] | map('tojson') | join(' | ') }}
  {%- elif schema.type is not string and schema.type is iterable and schema.type %}{{ schema.type | join(' | ') }}
  {%- elif schema.type == 'array' %}{{ type_of(schema['items'], depth + 1) }}[]
  {%- elif schema.type == 'object' %}
{
    {% for name, inner in schema.properties | dictsort %}
{{ '  ' * (depth + 1) }}{{ name }}{{ '?' if name not in schema.required }}: {{ type_of(inner, depth=depth + 1) }},
    {% else %}
  // nothing
    {% endfor %}
}
  {%- else %}{{ schema.type | default('any') | upper }}{% endif -%}
{%- endmacro -%}
{{ bos_token }}
{% for tool in (tools or []) | selectattr('function', 'defined') | map(attribute='function') %}
type {{ tool.name }} = {{ type_of(tool.parameters or {}) | indent(2) }}; {{ tool | tojson(indent=4) }}
{% endfor %}
{% set ns = namespace(turns=0) %}
{% for message in messages if message.role != 'system' or ns.turns == 0 %}
  {% if message.role == 'developer' %}{{ raise_exception('No ' ~ message.role ~ ' messages.') }}{% endif %}
  {% set ns.turns = ns.turns + 1 %}
  {% set body | trim %}
    {{ message.content.split('</think>') | last if message.content }}
    {% for call in message.tool_calls %}{{ call.function.name }}({{ call.function.arguments }}){% endfor %}
  {% endset %}
{{ '<|' + message.role + '|>' ~ message.thinking ~ body ~ (eos_token if loop.last else '<|end|>') }}
{% endfor %}
"""


def test_a_template_with_recursive_macros_matches_transformers(tmp_path):
    rendered, refused = check_conversations(make_checkpoint(tmp_path, chat_template=SCHEMA_TEMPLATE), with_parts=False)
    assert rendered >= 100
    assert refused >= 1
