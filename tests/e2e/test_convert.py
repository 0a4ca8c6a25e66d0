"""yoke convert, whose checkpoints mlx-lm, transformers and yoke itself must read."""

import functools
import json
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest
import torch
from paths import YOKE
from quantized_models import (
    TOKENS,
    fp8,
    load_in_mlx,
    mlx,
    mlx_logits,
    modelopt_fused,
    modelopt_mixed,
    mx,
    plain_model,
    read_weight,
    write_as_mlx_lm_holds_it,
    write_variant,
)
from reference import Reference
from safetensors import safe_open
from tiny_models import edit_tensors, read_tensors, set_config

from cli import Run, error_of, json_of, logits_of, output_of, run, wait_until

FAMILIES = ["llama", "qwen2", "mistral3", "mistral3-tied", "qwen3-moe", "qwen3.5", "qwen3.5-moe", "muse"]
WITH_EXPERTS = ["qwen3-moe", "qwen3.5-moe", "muse"]
FOR_MLX = [(family, "affine4") for family in FAMILIES] + [(family, "nvfp4") for family in ["qwen2", *WITH_EXPERTS]]
FOR_MLX += [("qwen3.5-moe", "mxfp4"), ("qwen3-moe", "affine8")]


@pytest.fixture
def plain(tmp_path_factory):
    return lambda name, dtype=torch.float32: plain_model(tmp_path_factory, name, dtype)


@pytest.fixture
def convert(tmp_path):
    """Converts into a new folder, and returns it and the log."""

    def into_new_folder(source, *flags):
        folder = tmp_path / f"converted {len(list(tmp_path.iterdir()))}"
        result = run("convert", "--model", source, "--output", folder, *flags)
        assert result.returncode == 0, result.stderr
        return folder, result.stderr

    return into_new_folder


def precise_logits(folder, *flags):
    return logits_of(folder, TOKENS, "--precise", *flags)


@pytest.mark.parametrize(("family", "quantize"), FOR_MLX)
def test_mlx_lm_reads_it_as_yoke_does(plain, convert, family, quantize, tmp_path, assert_precise):
    folder, log = convert(plain(family), "--quantize", quantize)
    logits = precise_logits(folder)
    if family == "muse":
        assert_precise(logits, precise_logits(write_as_mlx_lm_holds_it(folder, tmp_path / "held")))
    else:
        assert_precise(logits, mlx_logits(folder, TOKENS))
    assert ("no global scale" in log) == (quantize == "nvfp4")
    if quantize == "nvfp4":
        logits = precise_logits(convert(plain(family), "--quantize", quantize, "--all-global-scales")[0])
    np.testing.assert_array_equal(logits, precise_logits(plain(family), "--quantize", quantize))


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_reads_fp8_as_yoke_does(plain, convert, family, tmp_path, assert_precise):
    flags = ["--quantize", "fp8"]
    if family == "muse":  # transformers ignores the scales of its experts.
        assert "wrong answers" in error_of("convert", "--model", plain(family), *flags, "--output", tmp_path / "new")
        flags.append("--all-global-scales")
    folder, _ = convert(plain(family), *flags)
    logits = precise_logits(folder)
    np.testing.assert_array_equal(logits, precise_logits(plain(family), "--quantize", "fp8"))
    if family != "muse":
        assert_precise(logits, Reference(folder).logits(TOKENS))


def test_nvfp4_without_global_scales_beats_mlx_lms_own(plain, convert, tmp_path):
    source = plain("dense", torch.bfloat16)
    folder, originals = convert(source, "--quantize", "nvfp4")[0], read_tensors(source)
    for name, theirs in mlx(source, tmp_path / "mlx", q_mode="nvfp4").items():
        exact, ours = originals[name].float().numpy(), read_weight(folder, name, theirs.shape)[1]
        assert np.linalg.norm(ours - exact) < np.linalg.norm(theirs.numpy() - exact)


def test_quantised_experts_carry_over(plain, convert, tmp_path, assert_precise):
    modelopt_fused(plain("muse"), tmp_path / "release")
    folder, log = convert(tmp_path / "release", "--quantize", "affine8")
    assert "already nvfp4; kept as it is" in log
    assert_precise(precise_logits(folder), precise_logits(tmp_path / "release", "--quantize", "affine8"))
    assert_precise(precise_logits(folder), precise_logits(write_as_mlx_lm_holds_it(folder, tmp_path / "held")))


def test_an_mlx_checkpoint_keeps_its_widths_and_cannot_become_fp8(plain, convert, tmp_path, assert_precise):
    mlx(plain("qwen3.5-moe"), tmp_path / "mlx", q_bits=3)
    folder, _ = convert(tmp_path / "mlx", "--quantize", "mxfp4")
    assert_precise(mlx_logits(folder, TOKENS), precise_logits(tmp_path / "mlx"))
    message = error_of("convert", "--model", folder, "--quantize", "fp8", "--output", tmp_path / "fp8")
    assert "written by MLX" in message and not (tmp_path / "fp8").exists()


@pytest.mark.parametrize("writer", [functools.partial(fp8, block=[128, 128]), modelopt_mixed], ids=["fp8", "modelopt"])
def test_what_mlx_lm_cannot_load_is_quantised_again(plain, convert, tmp_path, writer, assert_precise):
    source = plain("dense")
    decoded = write_variant(source, tmp_path / "decoded", read_tensors(source) | writer(source, tmp_path / "release"))
    folder, log = convert(tmp_path / "release", "--quantize", "affine8")
    assert "decoded and stored as affine8" in log
    assert_precise(mlx_logits(folder, TOKENS), precise_logits(folder))
    np.testing.assert_array_equal(precise_logits(folder), precise_logits(decoded, "--quantize", "affine8"))


def test_it_narrows_wider_formats_and_says_what_it_wrote(plain, convert, tmp_path):
    wide, _ = convert(plain("dense"), "--quantize", "affine8")
    narrow = json_of("convert", "--model", wide, "--quantize", "affine4", "--output", tmp_path / "narrow")
    assert (
        narrow["format"]
        == read_weight(narrow["output"], "lm_head.weight", read_tensors(plain("dense"))["lm_head.weight"].shape)[0]
        == "affine4"
    )
    kept = json_of("convert", "--model", narrow["output"], "--quantize", "affine8", "--output", tmp_path / "kept")
    assert kept["format"] == "affine4"


def test_block_fp8_is_not_rounded_again(plain, tmp_path):
    fp8(plain("dense"), tmp_path / "release", block=[128, 128])
    command = ["convert", "--model", tmp_path / "release", "--quantize", "fp8", "--output", tmp_path / "new"]
    assert "already in FP8" in error_of(*command)


def test_ctrl_c_leaves_nothing(real, tmp_path):
    with Run("convert", "--model", real.folder, "--quantize", "nvfp4", "--output", tmp_path / "new") as running:
        wait_until((tmp_path / "new").exists, "the conversion has begun")
        running.head.send_signal(signal.SIGINT)
        assert "interrupted" in running.finish().stderr
    assert not (tmp_path / "new").exists()


def test_a_tied_model_that_also_stores_its_head(plain, convert, tmp_path, assert_precise):
    source = shutil.copytree(plain("dense"), tmp_path / "tied")
    set_config(source, tie_word_embeddings=True)
    folder, _ = convert(source, "--quantize", "affine8")
    assert_precise(mlx_logits(folder, TOKENS), precise_logits(source, "--quantize", "affine8"))


def test_shards_index_metadata_and_other_files(plain, tmp_path):
    source = plain("qwen3.5", torch.bfloat16)
    report = json_of(
        "convert", "--model", source, "--quantize", "affine4", "--output", tmp_path, "--max-shard-size", "50KB"
    )
    index, shards = json.loads((tmp_path / "model.safetensors.index.json").read_text()), {}
    for path in tmp_path.glob("*.safetensors"):
        with safe_open(path, "pt") as shard:
            assert f"yoke {shard.metadata()['yoke_version']}\n" in output_of("--version")
            assert sum(shard.get_tensor(name).nbytes for name in shard.keys()) <= 50_000  # noqa: SIM118
            shards |= dict.fromkeys(shard.keys(), path.name)
    assert index["weight_map"] == shards and report["shards"] == len(set(shards.values())) > 3
    tensors = read_tensors(tmp_path)
    assert index["metadata"]["total_size"] == report["bytes"] == sum(tensor.nbytes for tensor in tensors.values())
    assert set(read_tensors(source)) < set(tensors)  # The vision tower and the prediction head too.
    for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json"]:
        assert (tmp_path / name).read_bytes() == (source / name).read_bytes()
    np.testing.assert_array_equal(precise_logits(tmp_path), precise_logits(source, "--quantize", "affine4"))
    head = load_in_mlx(tmp_path).language_model.lm_head
    assert head.bits == 4 and head.scales.dtype == mx.bfloat16


@pytest.mark.parametrize(("bits", "group"), [(2, 32), (3, 128), (5, 64), (6, 32)])
def test_the_spellings_of_mlx_lm(plain, tmp_path, bits, group):
    source, name = plain("dense", torch.bfloat16), "lm_head.weight"
    flags = ["--quantize" if bits == 2 else "-q", "--q-bits", bits, "--q-group-size", group]
    output_of("convert", "--hf-path", source, "--mlx-path", tmp_path / "ours", *flags)
    theirs, exact = (
        mlx(source, tmp_path / "mlx", q_bits=bits, q_group_size=group)[name],
        read_tensors(source)[name].float(),
    )
    found, ours = read_weight(tmp_path / "ours", name, exact.shape)
    assert found == f"affine{bits}" and np.linalg.norm(ours - exact.numpy()) < torch.dist(theirs, exact)
    for folder in ["ours", "mlx"]:
        settings = json.loads((tmp_path / folder / "config.json").read_text())["quantization"]
        assert settings == {"bits": bits, "group_size": group, "mode": "affine"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--quantize F"),
        ("--quantize int3", "int3"),
        ("-q --q-bits 7", "--q-bits is 7"),
        ("-q --q-mode mxfp8", "mxfp8"),
        ("-q --q-mode nvfp4 --q-group-size 32", "groups of 16"),
        ("--quantize affine4 --q-bits 8", "leave out"),
        ("-q --dequantize", "--dequantize"),
    ],
)
def test_wrong_usage(tmp_path, flags, message):
    assert message in error_of("convert", "--model", tmp_path, "--output", tmp_path / "new", *flags.split(), status=2)


def test_it_overwrites_nothing(plain, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for output in [tmp_path, tmp_path / "notes"]:
        assert "already exists" in error_of("convert", "--model", plain("dense"), "-q", "--output", output)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_damaged_last_tensor_leaves_nothing(plain, tmp_path):
    source = shutil.copytree(plain("dense"), tmp_path / "source")
    edit_tensors(source, lambda tensors: tensors["model.layers.1.self_attn.v_proj.weight"][-1].fill_(torch.inf))
    message = error_of("convert", "--model", source, "-q", "--output", tmp_path / "new", "--max-shard-size", "50KB")
    assert "v_proj.weight holds an infinity" in message and not (tmp_path / "new").exists()


def test_a_failed_write_leaves_nothing(plain, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [YOKE, "convert", "--model", plain("dense"), "-q", "--output", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_files, timeout=60)
    assert result.returncode == 1 and "cannot write" in result.stderr and not list(tmp_path.iterdir())
