"""Renders a chat template through yoke and through transformers."""

import json
import subprocess
from pathlib import Path

from paths import DRIVERS
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
TYPED_TOKEN = "<§typed§>"  # No template has these bytes or changes them.


def run_driver(jobs):
    lines = "".join(json.dumps(job, default=str) + "\n" for job in jobs)
    done = subprocess.run([DRIVERS / "template_driver"], input=lines.encode(), capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(results) == len(jobs)
    return results


def make_checkpoint(folder: Path, **config):
    folder.mkdir(exist_ok=True)
    Tokenizer(models.BPE()).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({**TOKENS, **config}))
    return folder


def load_oracle(folder):
    return PreTrainedTokenizerFast.from_pretrained(folder)


def render_with_oracle(oracle, request, source=None):
    """The text that transformers renders, or the exception that it raises."""
    variables = {"add_generation_prompt": True}
    variables |= {key: request[key] for key in ("tools", "reasoning_effort", "add_generation_prompt") if key in request}
    variables |= request.get("chat_template_kwargs", {})
    try:
        return oracle.apply_chat_template(request["messages"], chat_template=source, tokenize=False, **variables)
    except Exception as error:
        return error


def message(role, content, **fields):
    return {"role": role, "content": content, **fields}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": f'Runs "{name}".\n{TYPED_TOKEN}', "parameters": parameters}
    return {"type": "function", "function": function}
