"""Whatever a model writes under a grammar's masks keeps the request's promises. jsonschema is the oracle."""

import json

import pytest
from jsonschema import Draft202012Validator
from paths import REAL_MODEL
from reply_formats import OWN, REAL, Template, call, chat, message, record, tool, whole_calls

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
BYTES = {"tokenizer": "", "vocabulary": 300, "stops": [299]}
# What a walk tries besides random tokens.
FAVOURITES = ['"', '"', "}", "]", ",", "\n", "\\", "\\ud83d", "\\ude00", "é", "null", "true", "12", "[]", "<tool_call>"]
FAVOURITES += ["</think>", "[/THINK]", "[TOOL_CALLS]", "<|eom|>", "<function=", "</tool_call>", "\n</parameter>\n"]
FAVOURITES += ["</function>", "</atem:parameter>\n", "</atem:invoke>"]


def variant(kind, **properties):
    return record(["kind", *properties], kind={"const": kind}, **properties)


SCHEMAS = {
    "scalars": record("abcde", a=STRING, b=INTEGER, c={"type": "number"}, d={"type": "boolean"}, e=NULL),
    "optional": record(
        "b", a=INTEGER, b={"type": ["string", "null"]}, c={"type": ["string", "integer"], "minimum": 50}
    ),
    "ranges": record(
        "abcdef",
        a={"type": "integer", "exclusiveMinimum": -3, "maximum": 120.5},
        b={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.25},
        c={"type": "number", "minimum": -1.5},
        d={"type": "integer", "multipleOf": 7},
        e={"type": "number", "multipleOf": 5, "minimum": -12, "maximum": 31},
        f={"type": "integer", "exclusiveMinimum": 0, "maximum": 2**53 - 1},
    ),
    "strings": record(
        "abcde",
        a={"type": "string", "minLength": 2, "maxLength": 4},
        b={"type": "string", "minLength": 3},
        c={"type": "string", "pattern": r"^[a-f\d]{2}-(?:x|\.y)+\S$|^z.$"},
        d={"type": "string", "pattern": r"^[^-a]\w?$"},
        e={"type": "string", "pattern": "12"},
    ),
    "counts": record(
        "abc",
        a={"type": "string", "pattern": "^[^a]{2,4}$"},
        b={"anyOf": [{"type": "string", "pattern": rf"^\d{{1,{most}}}$"} for most in (2, 3)]},
        c={"type": "string", "pattern": "^x{1,2}y{0,2}$"},
    ),
    "classes": record(
        "abc",
        a={"type": "string", "pattern": r"^[\S]{1,3}$"},
        b={"type": "string", "pattern": r"^[é-日_a-c-à][\u0020-\uffff]$"},
        c={"type": "string", "pattern": r"^[\D][\s\S]$"},
    ),
    "lengths": record(
        "abc",
        a={"type": "string", "maxLength": 0},
        b={"type": ["string", "null"], "maxLength": 1},
        c={"type": "array", "items": {"anyOf": [{"type": "string", "maxLength": 3}, {"const": "longer"}]}},
    ),
    "formats": record(
        ["date", "date-time", "uuid", "ipv4", "ipv6"],
        **{name: {"type": "string", "format": name} for name in ["date", "date-time", "uuid", "ipv4", "ipv6"]},
    ),
    "enums": record(
        "abc",
        a={"enum": ["é\n", 'say "x"', 2, None, {"k": [1]}]},
        b={"type": "string", "enum": ["yes", 1, "too long"], "maxLength": 3},
        c={"const": False},
    ),
    "arrays": record(
        "abcd",
        a={"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3},
        b={"type": "array", "prefixItems": [NULL, STRING], "items": False, "minItems": 1},
        c={"type": "array", "maxItems": 0},
        d={"type": "array", "prefixItems": [NULL], "items": {"enum": [1]}, "minItems": 3},
    ),
    "maps": record(
        ["a", "b", "unlisted"],
        a={"type": "object", "additionalProperties": INTEGER, "minProperties": 1, "maxProperties": 2},
        b={"type": "object", "propertyNames": {"enum": ["x", "y"]}, "additionalProperties": NULL},
        never=False,
    ),
    "recursive": record(["next"], next={"anyOf": [{"$ref": "#/$defs/a%20node"}, NULL]})
    | {"$defs": {"a node": record(["n"], n={"const": 1}, child={"$ref": "#"})}},
    "combined": {
        "allOf": [record("a", a={"type": "number", "minimum": 3}), {"$ref": "#/$defs/small"}],
        "properties": {"b": {"oneOf": [variant("x", v=INTEGER), variant("y", v=NULL), NULL]}},
        "required": ["b"],
        "type": "object",
        "$defs": {"small": record(a={"type": "integer", "maximum": 5})},
    },
}


def grammar(model=BYTES, texts=(), walks=0):
    return {"grammar": model | {"texts": texts, "walks": walks, "favourites": FAVOURITES}}


def answering(schema, **fields):
    return chat(response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}, **fields)


def walks(name, request, count, model=BYTES):
    ended = [walk for walk in Template(name).answer(request, **grammar(model, walks=count))["walks"] if walk["ended"]]
    assert len(ended) >= count / 2
    return ended


def allows(name, request, *texts, model=BYTES):
    return Template(name).answer(request, **grammar(model, texts))["allowed"]


def validate(value, schema):
    Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(value)


@pytest.fixture(scope="module")
def real_tokenizer():
    from huggingface_hub import hf_hub_download

    return {"tokenizer": hf_hub_download(REAL_MODEL, "tokenizer.json"), "vocabulary": 49200, "stops": [2]}


@pytest.mark.parametrize("kind", SCHEMAS)
def test_every_answer_fits_its_schema(kind):
    found = walks("plain", answering(SCHEMAS[kind]), 60)
    for walk in found:
        validate(json.loads(walk["content"]), SCHEMAS[kind])
    assert len({walk["content"] for walk in found}) > 10


@pytest.mark.parametrize("name", OWN)
@pytest.mark.parametrize("model", [BYTES, BYTES | {"stops": [], "vocabulary": 256}], ids=["stop", "no stop"])
def test_an_object_follows_any_reasoning(name, model):
    found = walks(name, chat(response_format={"type": "json_object"}), 20, model)
    assert all(isinstance(json.loads(walk["content"]), dict) and not walk["calls"] for walk in found)
    assert any(walk["reasoning"] for walk in found) == (name != "plain")


@pytest.mark.parametrize("name", OWN[1:])
def test_every_forced_call_fits_its_schema(name):
    tools = [tool(kind, schema, strict=True) for kind, schema in SCHEMAS.items()]
    found = [whole_calls(walk) for walk in walks(name, chat(tools=tools, tool_choice="required"), 60)]
    assert min(map(len, found)) == 1 and max(map(len, found)) > 1
    for kind, arguments in (entry for calls in found for entry in calls):
        validate(arguments, SCHEMAS[kind])


@pytest.mark.parametrize("name", OWN)
def test_tool_choice_is_kept(name):
    loose = record("ab", a=INTEGER, b={"type": "array", "uniqueItems": True})
    request = chat(tools=[tool("first", record()), tool("second", loose)])
    for walk in walks(name, request | {"tool_choice": {"type": "function", "function": {"name": "second"}}}, 15):
        [(called, arguments)] = whole_calls(walk)
        assert (called, type(arguments["a"]), "b" in arguments, walk["content"]) == ("second", int, True, "")
    assert not any(walk["calls"] for walk in walks(name, request | {"tool_choice": "none"}, 15))
    assert max(len(walk["calls"]) for walk in walks(name, request | {"parallel_tool_calls": False}, 30)) <= 1
    assert not Template(name).answer(request, **grammar())["constrained"]


@pytest.mark.parametrize("name", [name for name in OWN if name not in ("named", "list")] + REAL)
def test_the_grammar_allows_what_the_template_writes(name):
    template = Template(name)
    schema = record(["path"], path=STRING, lines={"type": "array", "items": INTEGER}, mode={"enum": ["r", "w"]})
    request = chat(tools=[tool("read", schema, strict=True)], enable_thinking=True)
    one = call("read", {"path": "a <b>\n", "lines": [1, 2], "mode": "w"})
    turns = [("Hi.", []), ("", [one]), ("Both.", [one, one]), ("", [call("read", {"mode": "w"})])]
    reasoning = "" if name == "plain" else "Hm."
    replies = [message("assistant", text, reasoning_content=reasoning, tool_calls=calls) for text, calls in turns]
    texts = [template.reply_text(request, reply) for reply in replies]
    assert allows(name, request, *texts) == [True, True, True, False]
    assert allows(name, request | {"tool_choice": "required"}, *texts) == [False, True, False, False]
    loose = request | {"tools": [tool("read", schema)], "parallel_tool_calls": False}
    assert allows(name, loose, *texts) == [True, True, False, True]


def test_the_usual_layouts_are_allowed_but_whitespace_is_bounded(real_tokenizer):
    value = {"a": [1, {"b": "日本 😀"}], "c": -0.5}
    texts = [json.dumps(value), json.dumps(value, indent=4), json.dumps(value, separators=",:", ensure_ascii=False)]
    request = chat(response_format={"type": "json_object"})
    for model in (BYTES, real_tokenizer):
        assert allows("plain", request, *texts, model=model) == [True] * 3
        assert allows("plain", request, "{" + " " * 50 + "}", "{\n\n\n}", "{}\n\n\n", "{", model=model) == [False] * 4


@pytest.mark.parametrize(("least", "most"), [(0, 300), (2, 5), (200, 300)])
def test_lengths_are_exact(least, most, real_tokenizer):
    texts = [json.dumps(("é word" * 60)[:n], ensure_ascii=False) for n in (least, most, most + 1, least - 1)]
    request = answering({"type": "string", "minLength": least, "maxLength": most})
    assert allows("plain", request, *texts, model=real_tokenizer) == [True, True, False, False]
    request = answering({"type": "string", "pattern": f"^.{{{least},{most}}}$"})
    assert allows("plain", request, *texts, model=BYTES if least > 128 else real_tokenizer) == [True] * 2 + [False] * 2


def test_a_real_vocabulary(real_tokenizer):
    schema = SCHEMAS["strings"]
    for walk in walks("plain", answering(schema), 10, real_tokenizer):
        validate(json.loads(walk["content"]), schema)
    for walk in walks("xml", chat(tools=[tool("f", schema, strict=True)], tool_choice="required"), 10, real_tokenizer):
        validate(whole_calls(walk)[0][1], schema)
    assert allows("plain", answering(STRING), '"<|im_start|>"', '"<|im"', model=real_tokenizer) == [False, True]


DOUBLING = {f"d{i}": {"allOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 8} for i in range(12)} | {"d12": {}}
NESTING = {f"d{i}": record("a", a={"$ref": f"#/$defs/d{i + 1}"}) for i in range(500)} | {"d500": {}}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (record(a={"not": NULL}), "response_format/properties/a: the keyword 'not' cannot be enforced"),
        ({"type": "array", "uniqueItems": True}, "'uniqueItems' cannot be enforced"),
        ({"type": "text"}, "'type' is \"text\""),
        ({"required": [1]}, "'required' is [1], expected an array of strings"),
        ({"properties": {"a": 3}}, "found 3, expected an object or a boolean"),
        ({"minLength": -1}, "'minLength' is -1"),
        ({"type": "array", "minItems": 1e30}, "'minItems' is 1e+30"),
        ({"$ref": "#/$defs/missing"}, "'$ref' is \"#/$defs/missing\""),
        ({"$ref": "other.json"}, "expected a part of this schema"),
        ({"$ref": "#"}, "refers to itself"),
        ({"$ref": "#/$defs/d0", "$defs": DOUBLING}, "too large"),
        ({"$ref": "#/$defs/d0", "$defs": NESTING}, "nested more than"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "options 0 and 1 of 'oneOf'"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no value can fit it"),
        ({"type": "integer", "multipleOf": 3, "minimum": 1e30}, "no value can fit it"),
        ({"type": "integer", "exclusiveMinimum": 2**53}, "no value can fit it"),
        ({"type": "string", "pattern": r"\ud83d\ude00"}, "surrogate"),
        ({"enum": []}, "no value can fit it"),
        ({"type": "number", "multipleOf": 0.1}, "'multipleOf' 0.1 cannot be enforced"),
        ({"type": "string", "format": "colour"}, "the format 'colour'"),
        ({"type": "string", "pattern": "(?=a)b"}, "look-around"),
        ({"type": "string", "pattern": r"(a)\1"}, "the escape \\1"),
        ({"type": "string", "pattern": "^(a(b{101})+){100}$"}, "repetitions written out"),
        ({"anyOf": [{"type": "string", "pattern": f"^.{{100}}{n}$"} for n in range(200)]}, "repetitions written out"),
        ({"type": "string", "pattern": "(a"}, "unbalanced"),
        ({"type": "string", "pattern": "^[z-a]$"}, "cannot be enforced"),
        ({"type": "string", "pattern": "a", "maxLength": 3}, "a length cannot be enforced together"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused(schema, words):
    assert words in Template("plain").refusal(answering(schema), **grammar())


@pytest.mark.parametrize("name", ["json", "xml"])
def test_a_strict_tool_is_refused_too(name):
    request = chat(tools=[tool("f", record(a={"not": NULL}), strict=True)])
    assert "f.parameters/properties/a: the keyword 'not'" in Template(name).refusal(request, **grammar())
