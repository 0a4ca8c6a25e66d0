"""Small chat templates in each reply format, the real ones where they are at hand, and the driver that runs them."""

import json
import subprocess
from dataclasses import dataclass

import pytest
from paths import DRIVERS, SHARED_DATA

PLAIN = """
{%- for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

# It takes system messages only at the start, and shows reasoning only after the last user message.
TAGGED = """
{%- set last = namespace(user=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set last.user = loop.index0 %}{% endif %}{% endfor %}
{%- if tools %}<|im_start|>tools
{{ tools | tojson }}<|im_end|>
{% endif %}
{%- for m in messages %}
{%- if m.role == 'developer' or (m.role == 'system' and not loop.first) %}{{ raise_exception('misplaced') }}{% endif %}
<|im_start|>{{ m.role }}
{% if m.role == 'assistant' and loop.index0 > last.user %}<think>
{{ m.reasoning_content }}
</think>

{% endif %}{{ m.content }}
{%- for c in m.tool_calls %}{{ '\\n' if m.content or not loop.first }}<tool_call>
CALL
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think>

</think>

{% else %}OPENING{% endif %}{% endif %}"""
JSON_CALL = '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
XML_CALL = """<function={{ c.function.name }}>
{% for key, value in c.function.arguments | items %}<parameter={{ key }}>
{{ value if value is string else value | tojson }}
</parameter>
{% endfor %}</function>"""

# Roles must alternate, ids have nine characters, and reasoning is a part of the content.
BRACKETED = """
{%- set turn = namespace(of_user=true) %}
{%- if tools %}[TOOLS]{{ tools | tojson }}[/TOOLS]{% endif %}
{%- for m in messages %}
{%- if m.role in ['user', 'assistant'] and not m.tool_calls %}
{%- if (m.role == 'user') != turn.of_user %}{{ raise_exception('roles must alternate') }}{% endif %}
{%- set turn.of_user = not turn.of_user %}
{%- endif %}
{%- if m.role == 'system' and loop.first %}[SYSTEM]{{ m.content }}[/SYSTEM]
{%- elif m.role == 'user' %}[INST]{{ m.content }}[/INST]
{%- elif m.role == 'tool' %}
{%- if m.tool_call_id | length != 9 %}{{ raise_exception('bad id') }}{% endif -%}
[RESULT]{{ m.tool_call_id }}:{{ m.content }}[/RESULT]
{%- elif m.role == 'assistant' %}
{%- if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}
{{- part.text if part.type == 'text' else '[THINK]' + part.thinking + '[/THINK]' }}{% endfor %}{% endif %}CALLS</s>
{%- else %}{{ raise_exception('misplaced') }}{% endif %}
{%- endfor %}"""
NAMED_CALLS = (
    "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}"
    "[ARGS]{{ c.function.arguments | tojson }}{% endfor %}"
)
LISTED_CALLS = (
    "{% for c in m.tool_calls %}{{ '[TOOL_CALLS] [' if loop.first else ', ' }}"
    "{{ dict(c.function, id=c.id) | tojson }}{{ ']' if loop.last }}{% endfor %}"
)

CHANNELS = """
{%- if reasoning_effort | default('high') not in ['low', 'high'] %}{{ raise_exception('bad effort') }}{% endif -%}
<|start|>system<|message|>Effort {{ reasoning_effort | default('high') }}. {{ tools | tojson if tools }}<|eot|>
{%- for m in messages %}
{%- if m.role != 'assistant' %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|eot|>{% continue %}{% endif %}
{%- if m.reasoning_content %}<|start|>assistant to=self<|message|>{{ m.reasoning_content }}<|eom|>{% endif %}
{%- if not m.tool_calls %}<|start|>assistant to=user<|message|>{{ m.content }}<|eot|>
{%- elif m.content %}<|start|>assistant to=commentary<|message|>{{ m.content }}<|eom|>{% endif %}
{%- for c in m.tool_calls %}<|start|>assistant to={{ c.function.name }}<|message|><atem:function_calls>
<atem:invoke name="{{ c.function.name }}">
{% for key, value in c.function.arguments | items -%}
<atem:parameter name="{{ key }}">{{ value if value is string else value | tojson }}</atem:parameter>
{% endfor %}</atem:invoke>
</atem:function_calls>{{ '<|eot|>' if loop.last else '<|eom|>' }}{% endfor %}
{%- endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}"""

SOURCES = {
    "plain": PLAIN,
    "json": TAGGED.replace("CALL", JSON_CALL).replace("OPENING", ""),
    "xml": TAGGED.replace("CALL", XML_CALL).replace("OPENING", "<think>\n"),
    "named": BRACKETED.replace("CALLS", NAMED_CALLS),
    "list": BRACKETED.replace("CALLS", LISTED_CALLS),
    "channels": CHANNELS,
}
OWN = list(SOURCES)
REAL = ["qwen3.5-think", "qwen3.5-nothink", "qwen3.8-27b", "ministral-3-14b-reasoning", "mistral-medium-3.5"]
REAL += ["muse-spark-open"]


def source_of(name):
    path = SHARED_DATA / "templates" / f"{name}.jinja"
    if name not in SOURCES and not path.exists():
        pytest.skip("the real templates are not here")
    return SOURCES[name] if name in SOURCES else path.read_text()


@dataclass
class Template:
    name: str

    def run(self, request, **extras):
        """The driver's answer, which may be an error."""
        job = {"folder": "", "source": source_of(self.name), "request": request, **extras}
        done = subprocess.run(
            [DRIVERS / "reply_driver"], input=json.dumps(job).encode(), capture_output=True, timeout=300
        )
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    def answer(self, request, **extras):
        result = self.run(request, **extras)
        assert "error" not in result, result["error"]
        return result

    def refusal(self, request, **extras):
        result = self.run(request, **extras)
        assert result.get("usage"), result
        return result["error"]

    def prompt(self, messages, **fields):
        return self.answer({"messages": messages, **fields})["prompt"]

    def parse(self, request, text, cut=False):
        """The driver also checks that no way of cutting the stream changes the result."""
        return self.answer(request, replies=[{"text": text, "cut": cut}])["replies"][0]

    def reply_text(self, request, reply):
        """What a model would generate for the assistant message `reply`, without the stop token."""
        prompt = self.answer(request)["prompt"]
        whole = self.answer(request | {"messages": [*request["messages"], reply], "add_generation_prompt": False})[
            "prompt"
        ]
        assert whole.startswith(prompt)
        return whole[len(prompt) :].removesuffix("<|im_end|>\n").removesuffix("</s>").removesuffix("<|eot|>")


def message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def tool(name, parameters, **fields):
    return {"type": "function", "function": {"name": name, "description": "A tool", "parameters": parameters, **fields}}


def call(name, arguments, call_id="call_1"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def whole_calls(reply):
    assert all(entry["state"] == "whole" for entry in reply["calls"]), reply
    return [(entry["name"], json.loads(entry["arguments"])) for entry in reply["calls"]]


def chat(**fields):
    return {"messages": [message("user", "Hello")], **fields}
