"""What the expert, hybrid and multimodal families cannot run is refused by name, and never read as something else."""

import shutil

import pytest
import torch
from paths import SHARED_DATA
from safetensors.torch import save_file
from tiny_models import is_beside_the_text_model, read_tensors, rope, set_config, set_text_config

from cli import error_of

LARGEST = 2**31 - 1


def refusal(model, *flags):
    return error_of("score", "--model", model, "--tokens", "1,2,3", "--nodes", 2, *flags)


@pytest.fixture
def refusal_of_tensors(tiny, tmp_path):
    def refuse(name, tensors):
        shutil.copy(tiny(name).folder / "config.json", tmp_path)
        save_file(tensors, tmp_path / "model.safetensors")
        return refusal(tmp_path)

    return refuse


FAMILIES = ["qwen3-moe", "qwen3-moe-mixed", "qwen3.5", "qwen3.5-moe", "ministral3", "mistral3-small", "muse"]


def one_tensor_of_each_kind(tensors):
    kinds = {"".join(filter(str.isalpha, name)): name for name in sorted(tensors) if not is_beside_the_text_model(name)}
    return kinds.values()


@pytest.mark.parametrize("name", FAMILIES)
def test_each_missing_tensor(tiny, refusal_of_tensors, name):
    tensors = read_tensors(tiny(name).folder)
    for missing in one_tensor_of_each_kind(tensors):
        message = refusal_of_tensors(name, {key: tensor for key, tensor in tensors.items() if key != missing})
        assert f"lacks tensor {missing}" in message


@pytest.mark.parametrize("name", FAMILIES)
def test_each_wrong_shape(tiny, refusal_of_tensors, name):
    tensors = read_tensors(tiny(name).folder)
    for wrong in one_tensor_of_each_kind(tensors):
        tensor = tensors[wrong]
        is_square = tensor.ndim == 1 or tensor.shape[0] == tensor.shape[-1]
        changed = tensor[1:] if is_square else tensor.transpose(0, -1)  # The latter keeps the count of values.
        message = refusal_of_tensors(name, tensors | {wrong: changed.contiguous()})
        assert f"{wrong} has shape {list(changed.shape)}" in message


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("qwen3-moe", "model.layers.0.mlp.experts.11.up_proj.weight"),
        ("qwen3-moe", "model.layers.0.mlp.gate.e_score_correction_bias"),
        ("qwen3-moe-mixed", "model.layers.3.mlp.gate.weight"),
        ("qwen3.5", "model.language_model.layers.0.linear_attn.conv1d.bias"),
        ("qwen3.5", "score.weight"),
        ("qwen3.5-moe", "model.language_model.layers.4.input_layernorm.weight"),
        ("ministral3", "model.layers.2.self_attn.q_proj.bias"),
        ("mistral3-small", "language_model.lm_head.bias"),
        ("mistral3-small", "language_model.model.layers.1.vision_gate.weight"),
        ("muse", "model.language_model.layers.1.self_attn.q_norm.weight"),
        ("muse", "model.output_adapter.weight"),
    ],
)
def test_an_extra_tensor(tiny, refusal_of_tensors, name, extra):
    tensors = read_tensors(tiny(name).folder) | {extra: torch.ones(60)}
    assert f"has tensor {extra}, for which config.json has no place" in refusal_of_tensors(name, tensors)


@pytest.fixture
def refusal_of_config(tiny, tmp_path):
    """With random weights, so that no tensor's shape can stand in for a check of the config."""

    def refuse(name, **values):
        shutil.copy(tiny(name).folder / "config.json", tmp_path)
        set_text_config(tmp_path, **values)
        return refusal(tmp_path, "--random-weights")

    return refuse


@pytest.mark.parametrize("name", FAMILIES)
def test_features_that_no_family_has(refusal_of_config, name):
    for key, change in {
        "hidden_act": {"hidden_act": "gelu"},
        "is_causal": {"is_causal": False},
        "per_layer_config": {"per_layer_config": {"1": {"rms_norm_eps": 0.5}}},
        "rotary_dim": {"rotary_dim": 4},
        "rope_type": rope("dynamic", factor=2.0),
        "full_attention": {"rope_parameters": {"full_attention": {"rope_theta": 500.0}}},
        "layer_types": {"layer_types": ["chunked_attention"] * 4, "num_hidden_layers": 4},
    }.items():
        assert f"{key} is " in refusal_of_config(name, **change)


MIXED_LAYERS = {"layer_types": ["full_attention", "sliding_attention", "full_attention"], "sliding_window": 9}


@pytest.mark.parametrize(
    ("name", "key", "change"),
    [
        ("qwen3-moe", "num_experts_per_tok", {"num_experts_per_tok": 12}),
        ("qwen3-moe", "decoder_sparse_step", {"decoder_sparse_step": 0}),
        ("qwen3-moe", "layer_types", MIXED_LAYERS | {"use_sliding_window": True}),
        ("qwen3-moe", "partial_rotary_factor", {"partial_rotary_factor": 0.5}),
        ("qwen3.5", "attn_output_gate", {"attn_output_gate": False}),
        ("qwen3.5", "output_gate_type", {"output_gate_type": "sigmoid"}),
        ("qwen3.5", "linear_num_key_heads", {"linear_num_key_heads": 4}),
        ("qwen3.5", "layer_types", {"layer_types": ["linear_attention"] * 3}),
        ("qwen3.5", "partial_rotary_factor", rope("default", partial_rotary_factor=0.3)),
        ("qwen3.5-moe", "mlp_only_layers", {"mlp_only_layers": [1]}),
        ("qwen3.5-moe", "norm_topk_prob", {"norm_topk_prob": False}),
        ("ministral3", "rope_parameters", {"rope_parameters": None}),
        ("ministral3", "layer_types", MIXED_LAYERS),
        ("mistral3-small", "layer_types", MIXED_LAYERS),
        ("mistral3-small", "model_type", {"model_type": "mistral4"}),
        ("muse", "num_shared_experts", {"num_shared_experts": 1}),
        ("muse", "layer_rope_theta", {"layer_rope_theta": [500.0, 0, 100.0, 0]}),
        ("muse", "layer_rope_theta", {"layer_rope_theta": [500.0]}),
        ("muse", "rope_theta", {"rope_parameters": {"rope_type": "default"}, "layer_rope_theta": None}),
        ("muse", "mlp_layer_types", {"mlp_layer_types": ["sparse", "sparse", "hash", "sparse"]}),
        ("muse", "final_logit_softcapping", {"final_logit_softcapping": None}),
        ("muse", "residual_gate_temperature", {"residual_gate_temperature": 0}),
        ("muse", "layer_types", {"sliding_window": None}),
    ],
)
def test_a_feature_that_one_family_lacks(refusal_of_config, name, key, change):
    assert f"{key} is " in refusal_of_config(name, **change)


SIZES = ["num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim"]
EXPERT_SIZES = ["num_experts", "num_experts_per_tok", "moe_intermediate_size"]
DELTA_NET_SIZES = [f"linear_{end}" for end in ["num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim"]]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("mistral3-small", [*SIZES, "intermediate_size"]),
        (
            "qwen3.5-moe",
            [*SIZES, *EXPERT_SIZES, *DELTA_NET_SIZES, "linear_conv_kernel_dim", "shared_expert_intermediate_size"],
        ),
        ("muse", ["num_local_experts", "moe_hidden_size"]),
    ],
)
def test_an_absurd_size(refusal_of_config, name, keys):
    for key in keys:
        for value in [0, LARGEST - 1, 2**64]:
            assert f"{key} is " in refusal_of_config(name, **{key: value})


def test_sizes_that_are_absurd_together(refusal_of_config):
    assert "num_experts is 16384" in refusal_of_config("qwen3-moe", num_hidden_layers=4096, num_experts=16384)
    widths = dict.fromkeys(["hidden_size", "moe_intermediate_size", "moe_hidden_size"], 1 << 20)
    assert "does not fit" in refusal_of_config("muse", vocab_size=LARGEST, num_local_experts=4096, **widths)


@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs the real configs")
@pytest.mark.parametrize("path", sorted(SHARED_DATA.glob("configs/*.json")), ids=lambda path: path.stem)
def test_a_real_config_is_refused_only_for_its_size(path):
    assert "does not fit" in refusal(path, "--random-weights", "--memory", "1MB")


def test_the_outer_config_decides_whether_the_head_is_tied(tiny, tmp_path):
    folder = shutil.copytree(tiny("mistral3-tied").folder, tmp_path / "untied")
    set_config(folder, tie_word_embeddings=False)
    assert "lm_head.weight" in refusal(folder)
