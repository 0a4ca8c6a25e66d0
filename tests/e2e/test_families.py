"""Tiny checkpoints of every family against transformers, and random weights against themselves under other splits."""

import functools
import json
import random
import shutil
import sys

import numpy as np
import pytest
import torch
from mlx_device import every_device, on_mlx
from reference import Reference
from safetensors.torch import load_file, save_file
from tiny_models import (
    CHAT_TEMPLATE,
    END,
    EXPERT_RECIPES,
    MEDIUM,
    MINISTRAL,
    RECIPES,
    VOCABULARY,
    edit_json,
    edit_tensors,
    forbid,
    is_beside_the_text_model,
    read_tensors,
    rope,
    set_config,
    set_text_config,
    tokens_besides_letters,
    write_bare_config,
)

from cli import PRECISE_TOLERANCE, Run, json_of, logits_of, output_of, worst_error

# Longer than every window, several pages and the default chunk.
TOKENS = random.Random(0).choices(range(VOCABULARY), k=203)

# Five ranks outnumber the layers and the KV heads of most recipes, and the query heads of one.
LAYOUTS = [
    "--nodes 1",
    "--nodes 1 --threads 3 --prefill-step-size 1",
    "--nodes 2 --shares 1,3 --prefill-step-size 37",
    "--nodes 3 --shares 5,1,2 --prefill-step-size 1",
    "--nodes 4 --stages 2 --shares 1,2,3,1 --prefill-step-size 64 --transport tcp",
    "--nodes 5 --tensor",
    "--nodes 5 --pipeline --shares 1,9,1,1,3 --prefill-step-size 7",
    "--nodes 5 --stages 2 --prefill-step-size 50",
]
# Those that MLX's ring carries. The second ends with a step of one token.
MLX_TENSOR_LAYOUTS = on_mlx("--nodes 2 --tensor --shares 1,3", "--nodes 3 --tensor --prefill-step-size 101")
MLX_LAYOUTS = MLX_TENSOR_LAYOUTS + on_mlx(
    "--nodes 1",
    "--nodes 2 --pipeline --prefill-step-size 37",
    "--nodes 3 --pipeline --prefill-step-size 101",
)


@pytest.fixture(scope="module")
def expected_logits(tiny):
    return functools.cache(lambda name: tiny(name).logits(TOKENS))


@pytest.mark.parametrize("layout", LAYOUTS + MLX_LAYOUTS)
@pytest.mark.parametrize("name", RECIPES)
def test_logits(tiny, expected_logits, assert_precise, name, layout):
    assert_precise(logits_of(tiny(name).folder, TOKENS, "--precise", *layout.split()), expected_logits(name))


@pytest.mark.parametrize("layout", [each for each in LAYOUTS[2:] if "--pipeline" not in each] + MLX_TENSOR_LAYOUTS)
@pytest.mark.parametrize("name", EXPERT_RECIPES)
def test_the_placement_of_experts_that_is_not_the_default(tiny, expected_logits, assert_precise, name, layout):
    flags = ["--experts", "split" if name.startswith("muse") else "whole", *layout.split()]
    assert_precise(logits_of(tiny(name).folder, TOKENS, "--precise", *flags), expected_logits(name))


@every_device
@pytest.mark.parametrize("name", RECIPES)
def test_greedy_tokens(tiny, name, device):
    model, prompt = tiny(name), "The quick brown fox jumps over the lazy dog. " * 2
    expected = model.greedy(model.encode(prompt), 60, suppress_tokens=[END])
    command = ["generate", "--model", model.folder, "--ignore-chat-template", "-p", prompt, "-m", 60, *forbid([END])]
    split = "--nodes 2 --tensor" if device == "mlx" else "--nodes 5 --stages 3"
    for layout in ["--nodes 1", f"{split} --prefill-step-size 16"]:
        assert json_of(*command, "--device", device, "--precise", *layout.split())["tokens"] == expected, layout


@every_device
@pytest.mark.parametrize("name", RECIPES)
def test_the_fast_path_stays_close(tiny, expected_logits, tmp_path, name, device):
    folder, expected = tiny(name).folder, expected_logits(name)
    if name in EXPERT_RECIPES:  # Rounding would send some tokens to other experts, unless all are chosen.
        folder, config = shutil.copytree(folder, tmp_path / name), RECIPES[name].config
        set_text_config(folder, num_experts_per_tok=config.get("num_experts") or config["num_local_experts"])
        expected = Reference(folder).logits(TOKENS)
    for layout in ["--prefill-step-size 1", "--nodes 3"]:
        logits = logits_of(folder, TOKENS, "--device", device, *layout.split())
        assert np.linalg.norm(logits - expected) / np.linalg.norm(expected) < 0.05, layout


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("llama", {"rms_norm_eps": 0.011}),
        ("llama3", rope("default")),
        ("llama-yarn", rope("yarn", factor=4.0, original_max_position_embeddings=128, beta_fast=8, beta_slow=2)),
        ("llama-linear", {"rope_scaling": None}),
        ("mistral-window", {"sliding_window": 46}),
        ("qwen2-old-keys", {"max_window_layers": 2}),
        ("qwen3-moe", {"norm_topk_prob": False}),
        ("qwen3-moe-mixed", {"norm_topk_prob": True}),
        ("qwen3.5", rope("default", partial_rotary_factor=0.34)),
        ("mistral3-medium", {"rope_parameters": MEDIUM["rope_parameters"] | {"mscale_all_dim": 1.0}}),
        ("ministral3", {"rope_parameters": MINISTRAL["rope_parameters"] | {"llama_4_scaling_beta": 0.27}}),
        ("muse", {"sliding_window": 30}),
        ("muse", {"layer_rope_theta": [500.0] * 4}),
        ("muse", {"post_norm_eps": 0.01}),
        ("muse", {"routed_scaling_factor": 1.0}),
        ("muse", {"residual_gate_temperature": 0.32}),
        ("muse", {"final_logit_softcapping": 1.6}),
    ],
)
def test_the_comparison_notices_a_small_change(tiny, expected_logits, tmp_path, name, change):
    folder = shutil.copytree(tiny(name).folder, tmp_path / name)
    set_text_config(folder, **change)
    assert worst_error(logits_of(folder, TOKENS, "--precise"), expected_logits(name)) > 100 * PRECISE_TOLERANCE


@pytest.mark.parametrize("layout", ["--nodes 1", "--nodes 2", "--nodes 3 --pipeline"])
@pytest.mark.parametrize(("first", "end"), [(0, 1), (1, 3)])
@pytest.mark.parametrize("name", ["qwen2-windows", "qwen3.5", "muse-mixed"])
def test_a_range_of_layers(tiny, assert_precise, name, first, end, layout):
    model = tiny(name)
    logits = logits_of(model.folder, TOKENS, "--precise", "--layers", f"{first}:{end}", *layout.split())
    assert_precise(logits, model.logits(TOKENS, layers=range(first, end)))


def test_the_frequencies_that_old_checkpoints_store_are_ignored(tiny, expected_logits, assert_precise, tmp_path):
    folder = shutil.copytree(tiny("llama").folder, tmp_path / "a modèle")
    tensors = load_file(tiny("llama").folder / "model.safetensors")
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = tensors["model.norm.weight"][:5].clone()
    save_file(tensors, folder / "model.safetensors")
    assert_precise(logits_of(folder, TOKENS, "--precise", "--nodes", 2), expected_logits("llama"))


def without(*keys):
    def change(config):
        for section in [config, config.get("text_config", {})]:
            for key in keys:
                section.pop(key, None)

    return lambda folder: edit_json(folder / "config.json", change)


def without_towers(folder):
    """transformers has no class for Muse Spark's text model with a head."""

    def change(tensors):
        kept = {name: tensor for name, tensor in tensors.items() if not is_beside_the_text_model(name)}
        tensors.clear()
        tensors.update({name.replace("language_model.", ""): tensor for name, tensor in kept.items()})

    edit_tensors(folder, change)
    text_config = json.loads((folder / "config.json").read_text())["text_config"]
    (folder / "config.json").write_text(json.dumps(text_config))


EQUIVALENT_FORMS = {
    "text alone": ("muse", without_towers),
    "no lists of layers": ("muse", without("layer_types", "layer_rope_theta", "mlp_layer_types")),
    "no list of linear layers": ("qwen3.5", without("layer_types", "partial_rotary_factor")),
    "tied by default": ("mistral3-tied", without("tie_word_embeddings")),
    "empty rope_scaling": ("ministral3", lambda folder: set_config(folder, rope_scaling={})),
}


@pytest.mark.parametrize("form", EQUIVALENT_FORMS)
def test_another_form_of_the_same_checkpoint(tiny, expected_logits, assert_precise, tmp_path, form):
    name, rewrite = EQUIVALENT_FORMS[form]
    folder = shutil.copytree(tiny(name).folder, tmp_path / name)
    rewrite(folder)
    for layout in ["--nodes 1", "--nodes 5 --stages 2 --prefill-step-size 1"]:
        assert_precise(logits_of(folder, TOKENS, "--precise", *layout.split()), expected_logits(name))


def test_the_recipes_cover_each_way_to_store_experts_and_each_prefix(tiny):
    for name, tensor in [
        ("qwen3-moe", "model.layers.1.mlp.experts.0.down_proj.weight"),
        ("qwen3-moe-mixed", "model.layers.1.mlp.experts.down_proj"),
        ("qwen3.5-moe-text", "model.layers.1.mlp.experts.0.down_proj.weight"),
        ("qwen3.5-moe", "model.language_model.layers.1.mlp.experts.down_proj"),
        ("mistral3-medium", "model.language_model.norm.weight"),
        ("mistral3-small", "language_model.model.norm.weight"),
    ]:
        assert tensor in read_tensors(tiny(name).folder)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/PID/io")
@pytest.mark.parametrize("name", ["qwen3.5-moe", "mistral3-small", "muse"])
def test_towers_and_prediction_heads_are_never_read(tiny, tmp_path, name):
    size = 1 << 20

    def enlarge(tensors):
        beside = [name for name in tensors if is_beside_the_text_model(name)]
        assert beside
        tensors.update({name: torch.full([size // 4], torch.nan) for name in beside})

    def bytes_read(folder):
        with Run("chat", "--model", folder, "--nodes", 2, "--quantize", "fp8") as chat:
            chat.wait_until_ready()
            assert not any("safetensors" in each.path for process in chat.processes() for each in process.memory_maps())
            return sum(process.io_counters().read_chars for process in chat.processes())

    folder = shutil.copytree(tiny(name).folder, tmp_path / name)
    edit_tensors(folder, enlarge)
    assert abs(bytes_read(folder) - bytes_read(tiny(name).folder)) < size / 10


# Dropping the end of earlier replies asks for a state that has been overwritten.
@pytest.mark.parametrize("content", ["m.content", "(m.content[:9] if m.role == 'assistant' else m.content)"])
@pytest.mark.parametrize("name", ["qwen3.5", "muse"])
@every_device
def test_each_turn_of_a_chat_equals_a_cold_run(tiny, tmp_path, name, content, device):
    model, template = tiny(name), CHAT_TEMPLATE.replace("m.content", content)
    lines = [
        "First question",
        "Another",
        "A third, which is a little longer",
        "/reset",
        "First question",
        "/reset",
        "F",
    ]
    banned = tokens_besides_letters(model)
    expected = model.conversation(lines, 20, chat_template=template, suppress_tokens=banned)

    (tmp_path / "template").write_text(template)
    command = ["chat", "--model", model.folder, "--precise", "--chat-template", tmp_path / "template", "-m", 20]
    command += ["--device", device]
    for layout in ["--nodes 1", "--nodes 3 --prefill-step-size 3", "--nodes 4 --stages 2 --prefill-step-size 16"]:
        assert output_of(*command, *forbid(banned), *layout.split(), stdin="\n".join(lines)) == expected, layout


@pytest.mark.parametrize("layout", LAYOUTS[1:] + MLX_TENSOR_LAYOUTS)
def test_quantising_gives_the_same_weights_under_any_split(tiny, expected_logits, assert_precise, layout):
    command = [tiny("qwen3").folder, TOKENS, "--precise", "--quantize", "nvfp4"]
    whole = logits_of(*command)
    assert worst_error(whole, expected_logits("qwen3")) > 100 * PRECISE_TOLERANCE
    assert_precise(logits_of(*command, *layout.split()), whole)


@pytest.mark.parametrize("quantize", [[], ["--quantize", "nvfp4"]], ids=["plain", "nvfp4"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_random_weights_of_a_bare_config(tmp_path, assert_precise, dtype, quantize):
    config = write_bare_config(
        tmp_path / "shape.json", model_type="qwen2", vocab_size=VOCABULARY, hidden_size=96, dtype=dtype
    )
    command = [config, TOKENS[:70], "--random-weights", "--precise", *quantize]
    whole = logits_of(*command)
    assert len(set(whole.argmax(axis=1))) > 5
    for layout in ["--nodes 3 --shares 5,1,2", "--nodes 5 --stages 2"]:
        assert_precise(logits_of(*command, *layout.split()), whole)


def test_random_weights_of_a_built_in_shape(assert_precise):
    command = ["qwen3-0.6b", [0, 151935, *TOKENS[:6]], "--random-weights", "--precise", "--layers", "3:5"]
    whole = logits_of(*command)
    assert whole.shape == (8, 151936)
    assert_precise(logits_of(*command, "--nodes", 3, "--stages", 2, "--shares", "1,3,2"), whole)


def test_random_weights_need_only_the_config_of_a_folder(tiny):
    folder = tiny("qwen2").folder
    command = [TOKENS[:5], "--random-weights", "--precise"]
    assert np.array_equal(logits_of(folder, *command), logits_of(folder / "config.json", *command))
