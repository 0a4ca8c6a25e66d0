"""A checkpoint's template and special tokens are found where transformers finds them."""

import json

import pytest
from template_oracle import load_oracle, make_checkpoint, message, render_with_oracle, run_driver, tool

SHOW = "{{ bos_token }} {{ eos_token }} {{ pad_token }} {{ image_token }} {{ add_bos_token }}"
REQUEST = {"messages": [message("user", "Hi")]}
NAMED = [{"name": name, "template": name + SHOW} for name in ("rag", "tool_use", "default")]
TOKEN_OBJECT = {"__type": "AddedToken", "content": "<object>", "lstrip": False, "special": True}
TOKEN_MAP = json.dumps({"eos_token": {"content": "<map>", "lstrip": False}, "pad_token": "<pad>"})

# The keys of tokenizer_config.json, and the other files.
LAYOUTS = {
    "config": ({"chat_template": "config" + SHOW, "add_bos_token": True, "pad_token": None}, {}),
    "file before config": ({"chat_template": "config"}, {"chat_template.jinja": "file\r\n" + SHOW + "\r\n"}),
    "named list": ({"chat_template": NAMED}, {}),
    "named list without tool_use": ({"chat_template": NAMED[2:]}, {}),
    "named files": (
        {"chat_template": NAMED},
        {"chat_template.jinja": "file", "additional_chat_templates/tool_use.jinja": "tools file"},
    ),
    "token objects": ({"chat_template": SHOW, "eos_token": TOKEN_OBJECT, "image_token": "<image>"}, {}),
    "extra tokens": ({"chat_template": SHOW, "extra_special_tokens": {"image_token": "<extra>"}}, {}),
    "token map": ({"chat_template": SHOW}, {"special_tokens_map.json": TOKEN_MAP}),
    "token map unused": ({"chat_template": SHOW, "added_tokens_decoder": {}}, {"special_tokens_map.json": TOKEN_MAP}),
}


def render(folder, **job):
    return run_driver([{"folder": folder, "request": REQUEST, **job}])[0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_matches_transformers(tmp_path, layout):
    config, files = LAYOUTS[layout]
    folder = make_checkpoint(tmp_path / "a model", **config)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())
    oracle = load_oracle(folder)
    for request in (REQUEST, REQUEST | {"tools": [tool("f")]}):
        result = render(folder, request=request)
        assert result["text"] == render_with_oracle(oracle, request)
        assert result["eos_token"] == oracle.eos_token


def test_a_processor_file_comes_last(tmp_path):
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": "processor"}))
    assert render(make_checkpoint(tmp_path))["text"] == "processor"
    assert render(make_checkpoint(tmp_path, chat_template="config"))["text"] == "config"


def test_a_given_source_replaces_even_a_broken_template(tmp_path):
    assert render(make_checkpoint(tmp_path, chat_template="{% if"), source="{{ eos_token }}")["text"] == "</s>"


def test_a_checkpoint_may_have_no_template(tmp_path):
    assert render(tmp_path) == {}
    assert render(make_checkpoint(tmp_path, chat_template=None)) == {}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "chat_template.jinja").write_bytes("{% if true %}\r\né{{ eos_token }}\r\n{% endif %}".encode(encoding))
    (tmp_path / "tokenizer_config.json").write_bytes('{"eos_token": "ü"}'.encode(encoding))
    assert render(tmp_path)["text"] == "éü\n"


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        (3, "chat_template holds a JSON number, expected a string"),
        (["text"], "needs a name and a template"),
        (NAMED[:2], "rag, tool_use but none named default"),
        ("\n{% include 'x' %}", "tokenizer_config.json (chat_template 'default'): line 2: unknown or unsupported tag"),
    ],
)
def test_a_faulty_checkpoint_is_named(tmp_path, template, complaint):
    result = render(make_checkpoint(tmp_path, chat_template=template))
    assert complaint in result["error"]
    assert not result["usage"]
