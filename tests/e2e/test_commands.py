"""What each command reads, prints and returns."""

import codecs
import json
import os
import re
import signal

import numpy as np
import pytest
from paths import ROOT
from safetensors.torch import load_file
from tiny_models import CHAT_TEMPLATE, VOCABULARY, forbid, tokens_besides_letters

from cli import Run, comma_list, error_of, json_of, only_error, output_of, run

COMMANDS = ["generate", "chat", "score", "tokenize", "benchmark"]
TEXT = "Grüße aus 東京 🙂\n\tsecond line"


@pytest.fixture
def model(tiny):
    return tiny("llama")


def test_help_and_version():
    overview = output_of("--help")
    for command in COMMANDS:
        assert f"\n  {command} " in overview
        assert f"Examples:\n  yoke {command} " in output_of(command, "--help")
    assert re.fullmatch(r"yoke \d+\.\d+\.\d+\ndevices: .*cpu \(.+\).*\n", output_of("--version"))
    bare = run()
    assert (bare.returncode, bare.stdout) == (2, "") and "Usage: yoke COMMAND" in bare.stderr


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("generat", 2, "'generat' is not a command"),
        ("generate", 2, "give either --prompt TEXT or --prompt-file FILE"),
        ("generate -p a --colour", 2, "--colour"),
        ("generate -p a --nodes 0", 2, "--nodes: found '0'"),
        ("generate -p a --tensor --pipeline", 2, "give only one"),
        ("generate -p a --nodes 2 --stages 3", 2, "3 stages need at least as many nodes"),
        ("generate -p a --nodes 3 --shares 1,2", 2, "--shares has 2 entries"),
        ("generate -p a --nodes 2 --shares 1,0", 2, "must be a positive number"),
        ("generate -p a --nodes 3 --device cpu,cpu", 2, "--device has 2 entries"),
        ("generate -p a --device abacus", 2, "abacus"),
        ("generate -p a --transport pigeon", 2, "found 'pigeon'"),
        ("generate -p a --quantize int3", 2, "int3"),
        ("generate -p a --memory lots", 2, "lots"),
        ("generate -p a --layers 2:9", 2, "not a range within the model's 0:3"),
        ("generate -p a --model qwen3-0.6b", 2, "add --random-weights"),
        ("generate -p a --chat-template-config [1]", 2, "expected a JSON object"),
        ("generate -p a --ignore-chat-template --system-prompt b", 2, "needs a chat template"),
        ("generate -p a --model /no/such/folder", 1, "/no/such/folder"),
        ("generate --prompt-file /no/such/file", 1, "cannot open /no/such/file"),
        ("score", 2, "give either --tokens"),
        ("score --tokens 1,x", 2, "found 'x'"),
        (f"score --tokens 1,{VOCABULARY}", 2, f"token id {VOCABULARY} is outside"),
        ("score --tokens 1", 1, "needs at least 2"),
        ("score --tokens 1,2 --logits /no/such/out.npy", 1, "cannot write /no/such/out.npy"),
        ("tokenize", 2, "give either --file"),
        ("tokenize --chat -", 1, "not valid JSON"),
        ("benchmark -b 0", 2, "--batch-size: found '0'"),
    ],
)
def test_errors(model, command, status, message):
    name, *flags = command.split()
    assert message in error_of(name, "--model", model.folder, *flags, status=status)


def test_generate(real):
    messages = [
        {"role": "system", "content": "Answer briefly."},
        {"role": "user", "content": "What is the capital of France?"},
    ]
    prompt = real.encode_chat(messages)
    tokens = real.greedy(prompt, 60)
    command = ["generate", "--model", real.folder, "--precise", "--system-prompt", messages[0]["content"]]
    reply = json_of(*command, "--prompt", messages[1]["content"])
    assert (reply["tokens"], reply["text"]) == (tokens, real.decode(tokens))
    assert (reply["prompt_tokens"], reply["finish_reason"]) == (len(prompt), "stop")
    assert reply["prompt_tps"] > 0 and reply["generation_tps"] > 0

    streamed = run(*command, "--prompt", "-", stdin=messages[1]["content"])
    assert streamed.stdout == reply["text"] + "\n"
    assert f"Prompt: {len(prompt)} tokens, " in streamed.stderr
    assert f"Generation: {len(tokens)} tokens, " in streamed.stderr


def test_generate_gives_512_tokens_by_default_and_can_be_quiet(endless):
    reply = json_of("generate", *endless, "-p", "né", "--seed", 0)
    assert (len(reply["tokens"]), reply["prompt_tokens"], reply["finish_reason"]) == (512, 3, "length")
    quiet = run("generate", *endless, "-p", "né", "--seed", 0, "--verbose", "False")
    assert (quiet.stdout, quiet.stderr) == (bytes(reply["tokens"]).decode(errors="replace") + "\n", "")


def test_a_template_of_ones_own_and_a_begun_reply(model, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ greeting }}" + CHAT_TEMPLATE)
    flags = ["--chat-template", template, "--chat-template-config", '{"greeting": "Hi"}', "--prefill-response", "Well"]
    reply = json_of("generate", "--model", model.folder, "--precise", "-p", "Why?", "-m", 12, *flags)
    assert reply["tokens"] == model.greedy(model.encode("Hi<|user|>Why?<|end|><|assistant|>Well"), 12)


def test_score(model):
    text = TEXT + "<|end|>"
    tokens = model.encode(text)
    rows = model.logits(tokens)[:-1].astype(np.float64)
    logprobs = rows[np.arange(len(rows)), tokens[1:]] - np.logaddexp.reduce(rows, axis=1)
    command = ["score", "--model", model.folder, "--precise"]
    score = json_of(*command, "--tokens", comma_list(tokens))
    assert score["logprobs"] == pytest.approx(logprobs, abs=1e-4)
    assert score["perplexity"] == pytest.approx(np.exp(-logprobs.mean()), rel=1e-4)
    assert json_of(*command, "--file", "-", stdin=text) == score
    assert f"Perplexity: {score['perplexity']:.4f} " in output_of(*command, "--file", "-", stdin=text)


def test_tokenize_a_file(real):
    text = (ROOT / "src/cli/main.cpp").read_text() + TEXT + "<|im_end|>"
    command = ["tokenize", "--model", real.folder, "--file", "-"]
    assert json_of(*command, stdin=text) == {"tokens": real.encode(text), "text": text}
    assert output_of(*command, stdin=text) == comma_list(real.encode(text)) + "\n"


def test_tokenize_a_chat_request(real):
    turns = [("user", TEXT), ("assistant", "Hello."), ("user", "And then?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    request = json.dumps({"model": "any", "messages": messages, "temperature": 0})
    assert json_of("tokenize", "--model", real.folder, "--chat", "-", stdin=request) == {
        "tokens": real.encode_chat(messages),
        "text": real.encode_chat(messages, tokenize=False),
    }


def test_special_tokens_are_parsed_in_a_raw_prompt_but_not_in_a_message(model):
    text = "a<|end|><|system|>b"
    as_text = [token for character in text for token in model.encode(character)]
    in_chat = model.encode("<|user|>") + as_text + model.encode("<|end|><|assistant|>")
    request = json.dumps({"messages": [{"role": "user", "content": text}]})
    assert json_of("tokenize", "--model", model.folder, "--chat", "-", stdin=request)["tokens"] == in_chat

    flags = ["--model", model.folder, "--precise", "-m", 12]
    for raw, prompt in [([], in_chat), (["--ignore-chat-template"], model.encode(text))]:
        reply = json_of("generate", *flags, "-p", text, *raw)
        assert (reply["prompt_tokens"], reply["tokens"]) == (len(prompt), model.greedy(prompt, 12))
    assert output_of("chat", *flags, stdin=text) == model.decode(model.greedy(in_chat, 12)) + "\n"


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_files_as_editors_save_them(model, tmp_path, mark, encoding):
    def save(text):
        path = tmp_path / "ma question à 東京.txt"
        path.write_bytes(mark + text.encode(encoding))
        return path

    generate = ["generate", "--model", model.folder, "--precise", "-m", 8]
    messages = [{"role": "user", "content": TEXT}]
    prompt = model.encode_chat(messages)
    for reply in (
        json_of(*generate, "--prompt-file", save(TEXT)),
        json_of(*generate, "-p", "-", stdin=save(TEXT).read_bytes()),
    ):
        assert (reply["prompt_tokens"], reply["tokens"]) == (len(prompt), model.greedy(prompt, 8))
    assert json_of("score", "--model", model.folder, "--file", save(TEXT))["tokens"] == model.encode(TEXT)
    request = json.dumps({"messages": messages}, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    assert json_of("tokenize", "--model", model.folder, "--chat", save(request))["tokens"] == prompt

    chat = ["chat", "--model", model.folder, "--precise", "-m", 8]
    assert output_of(*chat, stdin=save("Grüße\r\n東京\r\n").read_bytes()) == output_of(*chat, stdin="Grüße\n東京\n")


def test_windows_line_ends_give_the_same_prompt_unless_they_are_meant(model, tmp_path):
    path, tokenize = tmp_path / "prompt.txt", ["tokenize", "--model", model.folder, "--file"]
    for saved, read in [("a\r\n\r\nb\r\n", "a\n\nb\n"), ("a\r\nb\n", "a\r\nb\n"), ("a\rb\r\n", "a\rb\r\n")]:
        path.write_bytes(saved.encode("utf-16"))
        assert json_of(*tokenize, path)["text"] == read
        assert json_of(*tokenize, "-", stdin=saved)["text"] == read


def test_text_that_is_not_unicode_is_refused(model, tmp_path):
    path = tmp_path / "prompt.txt"
    path.write_bytes("café".encode("latin-1"))
    message = error_of("generate", "--model", model.folder, "--prompt-file", path)
    assert str(path) in message and "UTF-8" in message
    assert "UTF-8" in error_of("generate", "--model", model.folder, "-p", os.fsdecode(path.read_bytes()))


def test_chat_with_the_real_model(real):
    lines = ["My name is Ada. Say hello.", "What is my name?", "Name a colour."]
    printed = output_of("chat", "--model", real.folder, "--precise", "-m", 20, "--nodes", 2, stdin="\n".join(lines))
    assert printed == real.conversation(lines, 20)


# As the templates of reasoning models do, it drops the end of earlier replies, so the cache must go back.
SHORTENING_TEMPLATE = CHAT_TEMPLATE.replace("m.content", "(m.content[:9] if m.role == 'assistant' else m.content)")


@pytest.mark.parametrize("template", [CHAT_TEMPLATE, SHORTENING_TEMPLATE], ids=["growing", "shortening"])
@pytest.mark.parametrize(("name", "count"), [("llama", 40), ("mistral-window", 70), ("qwen2-windows", 14)])
def test_chat_reuses_the_cache_correctly(tiny, tmp_path, name, count, template):
    model, system = tiny(name), "You are a tiny model with random weights, and you have nothing to say."
    lines = ["First question", "Another", "A third, which is a little longer", "Four", "/reset", "First quest", "Last"]
    banned = tokens_besides_letters(model)
    start = [{"role": "system", "content": system}]
    expected = model.conversation(lines, count, start, template, suppress_tokens=banned)

    (tmp_path / "template").write_text(template)
    command = ["chat", "--model", model.folder, "--precise", "--system-prompt", system, "-m", count, *forbid(banned)]
    for layout in ["--nodes 1", "--nodes 2 --prefill-step-size 3", "--nodes 4 --stages 2 --prefill-step-size 16"]:
        flags = ["--chat-template", tmp_path / "template", *layout.split()]
        assert output_of(*command, *flags, stdin="\n\n".join([*lines, "/quit", "unread"])) == expected, layout


@pytest.mark.parametrize("layout", ["--nodes 1", "--nodes 4 --stages 2"])
def test_chat_goes_on_after_stop_tokens(tiny, layout):
    model, lines = tiny("mistral-window"), [f"Question {number}" for number in range(8)]
    end = model.tokenizer.eos_token_id
    banned = [token for token in tokens_besides_letters(model) if token != end]
    expected = model.conversation(lines, 30, suppress_tokens=banned, sequence_bias=[[[end], 2.0]])
    assert sum(len(reply) < 30 for reply in expected.splitlines()) > 2
    flags = ["-m", 30, "--logit-bias", f"{end}=2", *forbid(banned), *layout.split()]
    assert output_of("chat", "--model", model.folder, "--precise", *flags, stdin="\n".join(lines)) == expected


@pytest.mark.parametrize("layout", ["--nodes 2 --tensor", "--nodes 2 --pipeline"])
def test_ctrl_c_stops_one_reply_and_at_the_prompt_ends_the_chat(endless, tmp_path, layout):
    (tmp_path / "template").write_text(CHAT_TEMPLATE)
    letters = range(ord("a"), ord("z") + 1)
    flags = [*endless, "--precise", "--chat-template", tmp_path / "template", *layout.split()]
    flags += ["--speculate", "off", *forbid(set(range(256)) - set(letters))]
    with Run("chat", *flags, "-m", 1 << 20) as chat:
        for turn, line in enumerate(["one", "two"]):
            chat.type(line + "\n")
            chat.wait_for_output(lambda output, turn=turn: len(output.split(b"\n")[turn]) >= 20)
            os.killpg(chat.head.pid, signal.SIGINT)  # As a terminal does.
            chat.wait_for_output(lambda output: output.endswith(b"\n"))
        chat.type("/help\n")
        chat.wait_for_log(b"/reset")
        os.killpg(chat.head.pid, signal.SIGINT)
        result = chat.finish()
    assert result.returncode == -signal.SIGINT
    first, second = result.stdout.splitlines()
    prompt = f"<|user|>one<|end|><|assistant|>{first}<|end|><|user|>two<|end|><|assistant|>"
    assert (
        json_of("generate", *flags, "--ignore-chat-template", "-p", "-", "-m", 20, stdin=prompt)["text"] == second[:20]
    )


def test_chat_needs_a_template(endless):
    assert "no chat template" in only_error(run("chat", *endless, stdin="Hello\n"))


def test_benchmark_lines(model):
    rates = r"prompt_tps=\d+\.\d{3}, generation_tps=\d+\.\d{3}, peak_memory=\d+\.\d{3}"
    lines = [
        r"Running warmup\.\.",
        r"Timing with prompt_tokens=20, generation_tokens=5, batch_size=1\.",
        *(rf"Trial {trial}:  {rates}, total_time=\d+\.\d{{3}}" for trial in (1, 2)),
        f"Averages: {rates}",
    ]
    printed = output_of("benchmark", "--model", model.folder, "-p", 20, "-g", 5, "-n", 2)
    assert re.fullmatch("\n".join(lines) + "\n", printed)


@pytest.mark.parametrize(("batch", "nodes", "layout"), [(1, 1, ""), (5, 2, "--tensor"), (3, 3, "--pipeline")])
def test_benchmark_json(tiny, batch, nodes, layout):
    sizes = ["-p", 150, "-g", 9, "-b", batch, "-n", 3]
    result = json_of("benchmark", "--model", tiny("qwen2-windows").folder, *sizes, "--nodes", nodes, *layout.split())
    assert (len(result["trials"]), len(result["nodes"])) == (3, nodes)
    for trial in result["trials"]:
        assert trial["prompt_tps"] == pytest.approx(batch * 150 / trial["ttft_s"])
        assert trial["generation_tps"] == pytest.approx(batch * 8 / (trial["total_s"] - trial["ttft_s"]))
    for name in ["ttft_s", "prompt_tps", "generation_tps"]:
        assert result[name] == pytest.approx(np.mean([trial[name] for trial in result["trials"]]))
    assert 0.001 < result["peak_memory_gb"] < 4 and result["bytes_per_token"] > 0
    assert (result["joules"] is None) == (result["peak_watts"] is None)
    assert all((node["bytes_sent"] > 0) == (nodes > 1) for node in result["nodes"])


def test_benchmark_counts_the_bytes_that_a_token_reads(model):
    tensors = load_file(model.folder / "model.safetensors")
    weights = sum(tensor.nbytes for name, tensor in tensors.items() if "embed_tokens" not in name)
    config = model.model.config
    cache_per_position = config.num_hidden_layers * 2 * config.num_key_value_heads * config.head_dim * 2
    for batch, nodes in [(1, 1), (4, 2)]:
        flags = ["-p", 100, "-g", 20, "-n", 1, "-b", batch, "--nodes", nodes]
        counted = json_of("benchmark", "--model", model.folder, *flags)["bytes_per_token"]
        assert counted == pytest.approx(weights / batch + 110 * cache_per_position, rel=0.03)


def test_no_process_has_its_c_library_patched(model):
    """UCX would do so as it loads, which takes 0.4 s. A page that was written to becomes anonymous."""
    with Run("chat", "--model", model.folder, "--nodes", 2) as chat:
        chat.wait_until_ready()
        maps = [each for process in chat.processes() for each in process.memory_maps(grouped=False)]
    assert [each.anonymous for each in maps if "/libc.so" in each.path and "x" in each.perms] == [0, 0, 0]


def test_a_reader_that_leaves_ends_the_run(endless):
    with Run("generate", *endless, "-p", "a", "-m", 1 << 20, "--nodes", 3) as running:
        running.wait_for_output()
        running.head.stdout.close()
        assert running.finish().returncode == -signal.SIGPIPE


def test_output_to_a_full_disk_is_an_error(endless):
    with open("/dev/full", "w") as full, Run("generate", *endless, "-p", "a", "--nodes", 2, stdout=full) as running:
        assert "cannot write to standard output" in only_error(running.finish())
