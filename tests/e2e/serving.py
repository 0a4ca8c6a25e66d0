"""Servers for the tests, over a real engine or a script, and the small models that they run."""

import http.client
import json
import signal
import subprocess
import tempfile
from pathlib import Path

import anthropic
import openai
from paths import DRIVERS, YOKE
from plain_checkpoint import byte_tokenizer
from reply_formats import record, source_of

from cli import HANG_GUARD_S, Run

STOP = "<|im_end|>"
SPECIAL_TOKENS = [STOP, "<|im_start|>"]  # They follow one token for each byte.
DENSE = {
    "model_type": "llama",
    "vocab_size": 258,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1 << 17,
    "eos_token_id": 256,
}
HYBRID = DENSE | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "full_attention_interval": 2,
    "head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_conv_kernel_dim": 4,
    "rms_norm_eps": 0.01,
}
WINDOWED = DENSE | {"model_type": "mistral", "sliding_window": 100}

HELLO = [{"role": "user", "content": "Hello"}]
WEATHER = record(["city"], city={"type": "string"}, days={"type": "integer"})
CHAT, PLAIN, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
SMALLEST_BODIES = {
    CHAT: {"messages": HELLO},
    PLAIN: {"prompt": "Hello"},
    RESPONSES: {"input": "Hello"},
    MESSAGES: {"messages": HELLO, "max_tokens": 100},
}


def chat_tokenizer():
    return byte_tokenizer(SPECIAL_TOKENS)


def write_model(folder, template="json", config=DENSE, generation_config=None):
    """For random weights. Each byte is a token."""
    folder.mkdir(exist_ok=True)
    chat_tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(source_of(template))
    # Some checkpoints name a parser that their template contradicts.
    metadata = {"bos_token": "", "eos_token": STOP, "tool_parser_type": "json_tools"}
    (folder / "tokenizer_config.json").write_text(json.dumps(metadata))
    if generation_config:
        (folder / "generation_config.json").write_text(json.dumps(generation_config))
    return folder


def json_call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def xml_call(name, **arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def events_in(stream):
    """The data of each server-sent event."""
    lines = stream.decode().split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ") and line != "data: [DONE]"]


class Served(Run):
    """A server that has printed its URL. Its log goes to a file, as a pipe would fill."""

    def __init__(self, *command, env=None):
        self.command = [str(word) for word in command]
        self.log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.head = subprocess.Popen(
            self.command, stdout=subprocess.PIPE, stderr=self.log_file, start_new_session=True, env=env
        )
        self.url = self.head.stdout.readline().decode().strip()
        assert self.url.startswith("http://127.0.0.1:"), self.read_log()
        self.port = int(self.url.rsplit(":", 1)[1])
        # Under strict validation the packages check every reply and event against their types.
        options = {"api_key": "key", "max_retries": 0, "timeout": HANG_GUARD_S, "_strict_response_validation": True}
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1", http_client=openai.DefaultHttpxClient(trust_env=False), **options
        )
        self.anthropic = anthropic.Anthropic(
            base_url=self.url, http_client=anthropic.DefaultHttpxClient(trust_env=False), **options
        )

    def __exit__(self, *_):
        self.openai.close()
        self.anthropic.close()
        super().__exit__()
        self.log_file.close()

    def read_log(self):
        return Path(self.log_file.name).read_text()

    def stop(self):
        self.head.send_signal(signal.SIGTERM)
        self.wait_for_exit()

    def wait_for_exit(self):
        assert self.head.wait(HANG_GUARD_S) == 0, self.read_log()
        assert self.processes() == []

    def send(self, path, body=None, headers=None, method=None):
        """Gives the connection, without waiting for the response."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=HANG_GUARD_S)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def fetch(self, path, body=None, headers=None, method=None):
        """Gives the response, with its `body`."""
        connection = self.send(path, body, headers, method)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def json(self, path, body=None, status=200, headers=None):
        response = self.fetch(path, body, headers)
        assert response.status == status, response.body
        return json.loads(response.body)

    def events(self, path, body, headers=None):
        response = self.fetch(path, body | {"stream": True}, headers)
        assert (response.status, response.headers["content-type"]) == (200, "text/event-stream"), response.body
        return events_in(response.body)

    def metric(self, name):
        lines = self.fetch("/metrics").body.decode().splitlines()
        return float(dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))[f"yoke_{name}"])


# For every server that serve() starts. A module that runs another's tests on its own device fills it meanwhile.
DEVICE_FLAGS = []


def serve(model, *flags, **options):
    return Served(YOKE, "serve", "--port", 0, "--model", model, *DEVICE_FLAGS, *flags, **options)


class Scripted(Served):
    """The real server over a model that says what it is told to. drivers/server_driver.cpp lists the settings."""

    def __init__(self, folder, template="json", context=100_000, prefix=(), nodes=None, **model):
        self.script, self.record = folder / "script.jsonl", folder / "record.jsonl"
        self.script.touch()
        arguments = [write_model(folder / "model", template, **model), folder, context]
        super().__init__(*prefix, DRIVERS / "server_driver", *arguments, *([YOKE, nodes] if nodes else []))

    def will_say(self, text, **settings):
        with self.script.open("a") as script:
            script.write(json.dumps({"text": text, **settings}) + "\n")

    def recorded(self, key):
        lines = self.record.read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if key in entry]

    @property
    def request(self):
        """What the server last asked of the engine."""
        return self.recorded("prompt")[-1]

    @property
    def prompt(self):
        return self.request["prompt"]
