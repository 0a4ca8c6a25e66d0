"""Damaged checkpoints, limits and dying processes: a message that names the cause, and nothing left running."""

import ipaddress
import os
import re
import shutil
import signal
import time

import psutil
import pytest
import torch
from safetensors.torch import load, save_file
from tiny_models import CONTEXT, edit_json, set_config

from cli import Run, comma_list, error_of, json_of, only_error, run, wait_until

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
TENSOR = "model.layers.1.mlp.up_proj.weight"


def truncate(name, size):
    """A negative size counts from the end."""
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:size])


def replace(name, content):
    return lambda folder: (folder / name).write_bytes(content)


def remove(name):
    return lambda folder: (folder / name).unlink()


def configure(**values):
    return lambda folder: set_config(folder, **values)


def edit_tensors(change):
    def damage(folder):
        tensors = load((folder / WEIGHTS).read_bytes())
        change(tensors)
        save_file(tensors, folder / WEIGHTS)

    return damage


def edit_tensor(change):
    return edit_tensors(lambda tensors: tensors.update({TENSOR: change(tensors[TENSOR]).contiguous()}))


def second_shard(folder):
    return sorted(folder.glob("model-*.safetensors"))[1]


def mention_a_tensor_in_the_index(folder):
    edit_json(folder / INDEX, lambda index: index["weight_map"].update(ghost=second_shard(folder).name))


SINGLE_FILE_DAMAGE = {
    "one byte short": (truncate(WEIGHTS, -1), "model.safetensors is truncated"),
    "cut in the header": (truncate(WEIGHTS, 100), "model.safetensors is truncated"),
    "empty": (truncate(WEIGHTS, 0), "has only 0 bytes"),
    "a pointer": (replace(WEIGHTS, b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
    "a web page": (replace(WEIGHTS, b"<!DOCTYPE html><html></html>"), "is not a safetensors file"),
    "bad header": (replace(WEIGHTS, (2).to_bytes(8, "little") + b"{]"), "header of .* is not valid JSON"),
    "no weights": (remove(WEIGHTS), "has neither model.safetensors nor"),
    "missing tensor": (edit_tensors(lambda tensors: tensors.pop(TENSOR)), f"lacks tensor {TENSOR}"),
    "missing head": (edit_tensors(lambda tensors: tensors.pop("lm_head.weight")), "lacks tensor lm_head.weight"),
    "transposed": (edit_tensor(lambda tensor: tensor.T), rf"{TENSOR} has shape \[60, 101\], .* implies \[101, 60\]"),
    "integers": (edit_tensor(lambda tensor: tensor.to(torch.int8)), f"{TENSOR} is I8"),
    "more layers than the config": (configure(num_hidden_layers=2), r"has tensor model\.layers\.2\..* no place"),
    "fewer layers than the config": (configure(num_hidden_layers=4), r"lacks tensor model\.layers\.3\."),
    "another width": (configure(intermediate_size=100), "but config.json implies"),
    "biases promised": (configure(mlp_bias=True), r"lacks tensor .*\.bias"),
    "no config": (remove("config.json"), "config.json"),
    "cut config": (truncate("config.json", -20), "config.json is not valid JSON"),
    "config of another kind": (replace("config.json", b"[]"), "config.json holds a JSON array"),
    "unknown architecture": (configure(model_type="mamba"), 'model_type is "mamba"; .* llama'),
    "unknown rope": (configure(rope_scaling={"rope_type": "longrope"}), 'rope_type is "longrope"'),
    "unknown activation": (configure(hidden_act="relu6"), 'hidden_act is "relu6"'),
    "unknown quantisation": (configure(quantization_config={"quant_method": "bitnet"}), "bitnet"),
    "no size": (configure(hidden_size=None), "hidden_size is missing"),
    "no heads": (configure(num_attention_heads=0), "num_attention_heads is 0"),
    "uneven heads": (configure(num_key_value_heads=4), "num_key_value_heads is 4"),
    "cut generation config": (truncate("generation_config.json", 9), "generation_config.json is not valid JSON"),
    "no tokenizer": (remove("tokenizer.json"), "has no tokenizer.json"),
    "cut tokenizer": (truncate("tokenizer.json", 900), "tokenizer.json: it is not valid JSON"),
}
SHARDED_DAMAGE = {
    "missing shard": (lambda folder: second_shard(folder).unlink(), "cannot open .*model-00002-of-"),
    "cut shard": (lambda folder: os.truncate(second_shard(folder), 5000), "model-00002-of-.* is truncated"),
    "cut index": (truncate(INDEX, 50), "index.json is not valid JSON"),
    "index without a map": (replace(INDEX, b"{}"), "lacks a weight_map"),
    "index of another checkpoint": (mention_a_tensor_in_the_index, "puts tensor ghost in model-00002"),
}


@pytest.mark.parametrize("case", SINGLE_FILE_DAMAGE | SHARDED_DAMAGE)
def test_a_damaged_checkpoint(tiny, tmp_path, case):
    folder = shutil.copytree(tiny("mistral" if case in SHARDED_DAMAGE else "llama").folder, tmp_path / "model")
    damage, pattern = (SINGLE_FILE_DAMAGE | SHARDED_DAMAGE)[case]
    damage(folder)
    message = error_of("generate", "--model", folder, "-p", "Hello", "--nodes", 2)
    assert re.search(pattern, message), message


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize(
    "name",
    ["model.layers.0.self_attn.k_proj.weight", TENSOR, "model.layers.2.input_layernorm.weight", "lm_head.weight"],
)
def test_one_weight_that_is_not_a_number(tiny, tmp_path, name, value):
    folder = shutil.copytree(tiny("llama").folder, tmp_path / "model")
    edit_tensors(lambda tensors: tensors[name].view(-1)[-7].fill_(value))(folder)
    for command in [
        "score --tokens 1,2,3,4,5,6,7,8 --nodes 2",
        "generate -p Hello --precise",
        "generate -p Hello --prefill-step-size 1 --temp 1",
        "generate -p Hello --nodes 4 --stages 2 --temp 1 --top-p 0.9",
    ]:
        assert "the weights are probably damaged" in error_of(*command.split(), "--model", folder), command


@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.weight", "model.layers.1.input_layernorm.weight"])
def test_quantising_does_not_hide_a_nan(tiny, tmp_path, name):
    folder = shutil.copytree(tiny("qwen3").folder, tmp_path / "model")
    edit_tensors(lambda tensors: tensors[name].view(-1)[-7].fill_(torch.nan))(folder)
    for step in [1, 64]:
        flags = ["--quantize", "nvfp4", "--prefill-step-size", step]
        assert "damaged" in error_of("generate", "--model", folder, "-p", "Hello", *flags)


def test_a_failed_score_leaves_no_file(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama").folder, tmp_path / "model")
    edit_tensor(lambda tensor: tensor * torch.nan)(folder)
    error_of("score", "--model", folder, "--tokens", "1,2,3", "--logits", tmp_path / "logits.npy")
    assert list(tmp_path.iterdir()) == [folder]


def test_text_past_the_context(tiny):
    model = ["--model", tiny("llama").folder, "--nodes", 2]
    past = f"has {CONTEXT + 1} tokens, past the model's context of {CONTEXT}"
    assert past in error_of("generate", *model, "--ignore-chat-template", "-p", "a" * (CONTEXT + 1))
    assert past in error_of("score", *model, "--tokens", comma_list([1] * (CONTEXT + 1)))
    assert past in error_of("benchmark", *model, "-p", CONTEXT, "-g", 2)
    assert past in only_error(run("chat", *model, stdin="a" * (CONTEXT - 2)))


def test_too_little_memory(tiny):
    command = ["generate", "--model", tiny("llama").folder, "--ignore-chat-template", "--memory", "200kB"]
    assert re.search("does not fit: node 0 needs .* the memory is 200 kB", error_of(*command, "-p", "a"))
    command += ["--nodes", 2, "--precise"]
    message = error_of(*command, "-p", "a" * CONTEXT)
    room = int(re.search(r"the memory holds a context of (\d+)", message)[1])
    reply = json_of(*command, "-p", "a" * (room - 2), "--logit-bias", "5=100")
    assert (reply["tokens"], reply["finish_reason"]) == ([5, 5, 5], "length")


class Phases:
    """Starts a run on three nodes and holds it in one phase for far longer than a test needs."""

    def __init__(self, endless, folder):
        (folder / "long.txt").write_text("a" * 1_000_000)
        self.arguments = {
            "loading": ["--model", "qwen3-0.6b", "--random-weights", "-p", "a"],
            "prefill": [*endless, "--prompt-file", folder / "long.txt"],
            "decode": [*endless, "-p", "a", "-m", 1_000_000],
        }

    def start(self, phase, *flags):
        return Run("generate", *self.arguments[phase], "--nodes", 3, *flags)

    @staticmethod
    def reach(phase, running, rank):
        """Gives the rank's process once it is at work in that phase."""
        process = running.ranks(3)[rank]
        if phase == "loading":
            wait_until(lambda: process.memory_info().rss > 80e6, "weights arrive")
        elif phase == "prefill":
            running.wait_until_ready()
            start = process.cpu_times().user
            wait_until(lambda: process.cpu_times().user > start + 0.02, "the prompt is being read")
        else:
            running.wait_for_output()
        return process


@pytest.fixture
def phases(endless, tmp_path):
    return Phases(endless, tmp_path)


def assert_goes_on(running, phase, warning):
    """The first thing that goes wrong is named, and then the run is ready, for the first time or again."""
    running.wait_for_log(b"Ready in" if phase == "loading" else b"Ready again")
    assert re.search("warning: (.*)", running.log.decode())[1].startswith(warning), running.log
    assert len(running.ranks(3)) == 3


@pytest.mark.parametrize(("rank", "transport"), [(0, "shm"), (1, "tcp"), (2, "shm")])
@pytest.mark.parametrize("layout", ["--tensor", "--pipeline"])
@pytest.mark.parametrize("phase", [pytest.param("loading", marks=pytest.mark.slow), "prefill", "decode"])
def test_a_killed_rank(phases, phase, layout, transport, rank):
    with phases.start(phase, layout, "--transport", transport) as running:
        victim = phases.reach(phase, running, rank)
        victim.kill()
        assert_goes_on(running, phase, f"rank {rank}: process {victim.pid} was killed by signal 9")


def test_a_rank_that_is_killed_whenever_it_loads_ends_the_run(phases):
    """As one does that the system finds too large."""
    with Run("generate", *phases.arguments["loading"]) as running:
        victims = []
        for _ in range(3):
            wait_until(lambda: set(running.processes()[1:]) - set(victims), "there is a new rank")
            victims.append(running.processes()[-1])
            victims[-1].kill()
        result = running.finish()
    assert result.returncode == 1 and f"error: rank 0: process {victims[-1].pid} was killed" in result.stderr


def test_a_rank_killed_between_two_messages(tiny):
    command = ["chat", "--model", tiny("llama").folder, "--nodes", 2, "--precise", "-m", 8]
    with Run(*command) as chat:
        chat.wait_until_ready()
        chat.ranks(2)[1].kill()
        result = chat.finish(b"Hello\n")
    assert result.stdout == run(*command, stdin="Hello\n").stdout
    assert re.search(r"warning: rank 1: process \d+ was killed by signal 9", result.stderr)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phase", "flags"), [("decode", "--tensor"), ("prefill", "--pipeline --transport tcp"), ("loading", "--tensor")]
)
def test_a_stopped_rank(phases, phase, flags):
    with phases.start(phase, *flags.split()) as running:
        victim = phases.reach(phase, running, 1)
        victim.suspend()
        assert_goes_on(running, phase, f"rank 1: process {victim.pid} has not answered for 5 s")


@pytest.mark.slow
def test_a_run_that_is_suspended_as_a_whole_goes_on(phases):
    with phases.start("decode") as running:
        phases.reach("decode", running, 0)
        os.killpg(running.head.pid, signal.SIGSTOP)
        time.sleep(7)  # Longer than a rank may be silent.
        os.killpg(running.head.pid, signal.SIGCONT)
        running.wait_for_output(lambda output: len(output) > 5000)
        running.head.kill()
        assert "warning" not in running.finish().stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP], ids=signal.strsignal)
@pytest.mark.parametrize("phase", ["loading", "prefill", "decode"])
def test_ranks_never_outlive_the_head(phases, phase, number):
    with phases.start(phase) as running:
        phases.reach(phase, running, 1).suspend()  # It cannot notice anything by itself.
        running.head.send_signal(number)
        assert running.finish().returncode == -number


@pytest.mark.parametrize("transport", ["auto", "shm", "tcp"])
def test_ranks_listen_on_loopback_only(phases, transport):
    with phases.start("decode", "--transport", transport) as running:
        running.wait_for_output()
        sockets = [socket for process in running.processes() for socket in process.net_connections("inet")]
    assert all(ipaddress.ip_address(socket.laddr.ip).is_loopback for socket in sockets), sockets
    assert transport != "tcp" or any(socket.status == psutil.CONN_ESTABLISHED for socket in sockets)


@pytest.mark.parametrize(
    ("layout", "most"), [("--tensor", [0.36] * 3), ("--shares 1,4,1", [0.25, 0.62, 0.25]), ("--pipeline", [0.44] * 3)]
)
def test_a_rank_reads_only_its_share(real, layout, most):
    """In a pipeline both ends hold the tied embedding, a fifth of this file. Three KV heads cannot be split 1:4:1."""
    with Run("chat", "--model", real.folder, "--nodes", 3, *layout.split()) as chat:
        chat.wait_until_ready()
        size = (real.folder / WEIGHTS).stat().st_size
        head, *ranks = (process.io_counters().read_chars / size for process in chat.processes())
    assert head < 0.02 and sum(ranks) > 0.999
    assert all(read < limit for read, limit in zip(ranks, most, strict=True)), ranks
