"""A real chat model against transformers in FP32, in every kind of layout."""

import numpy as np
import pytest
from paths import REAL_MODEL

from cli import PRECISE_TOLERANCE, comma_list, json_of, logits_of, worst_error

TEXT = (
    "The old lighthouse stood at the end of a narrow road, a mile from the nearest house. Every evening the keeper "
    "climbed the stairs, cleaned the glass and lit the lamp, and every morning he wrote down the weather and the names "
    "of the ships that had passed. In the winter of 1887 a storm broke two of the windows, and for three nights he "
    "kept the light burning by hand. Nobody in the village knew about it until the spring, when a captain came to "
    "thank him.\n\ndef average(numbers):\n    return sum(numbers) / len(numbers)\n\n"
    "The café on the corner opens at 7 in the morning and sells coffee, bread and cheese to the people who work there."
)
QUESTION = "Why is the sky blue?"
REPLY_TOKENS = 32

MORE_LAYOUTS = [
    "--nodes 2 --tensor",
    "--nodes 3 --tensor --transport tcp",
    "--nodes 4 --tensor",
    "--nodes 2 --pipeline --transport tcp",
    "--nodes 3 --pipeline",
    "--nodes 4 --pipeline",
    "--nodes 4 --stages 2",
]
LAYOUTS = [
    "--nodes 1",
    "--nodes 4 --stages 2 --transport tcp",
    *(pytest.param(layout, marks=pytest.mark.full_speed) for layout in MORE_LAYOUTS),
]


@pytest.fixture(scope="module")
def tokens(real):
    tokens = real.encode(TEXT)
    assert len(tokens) > 128  # More than one chunk.
    return tokens


@pytest.fixture(scope="module")
def expected_logits(real, tokens):
    return real.logits(tokens)


@pytest.fixture(scope="module")
def expected_perplexity(tokens, expected_logits):
    rows = expected_logits[:-1].astype(np.float64)
    return np.exp(np.mean(np.logaddexp.reduce(rows, axis=1) - rows[np.arange(len(rows)), tokens[1:]]))


@pytest.fixture(scope="module")
def expected_reply(real):
    return real.greedy(real.encode_chat([{"role": "user", "content": QUESTION}]), REPLY_TOKENS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_prefill_logits(real, tokens, expected_logits, assert_precise, layout):
    assert_precise(logits_of(real.folder, tokens, "--precise", *layout.split()), expected_logits)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_decode_logits(real, tokens, expected_logits, assert_precise, layout):
    logits = logits_of(real.folder, tokens[:70], "--precise", "--prefill-step-size", 1, *layout.split())
    assert_precise(logits, expected_logits[:70])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_greedy_text(real, expected_reply, layout):
    reply = json_of(
        "generate", "--model", real.folder, "-p", QUESTION, "-m", REPLY_TOKENS, "--precise", *layout.split()
    )
    assert reply["tokens"] == expected_reply
    assert reply["text"] == real.decode(expected_reply)


def test_a_hub_id_names_the_same_model(expected_reply):
    reply = json_of("generate", "--model", REAL_MODEL, "-p", QUESTION, "-m", 8, "--precise")
    assert reply["tokens"] == expected_reply[:8]


@pytest.mark.parametrize("flags", ["", "--prefill-step-size 1", "--nodes 2", "--nodes 4 --stages 2 --transport tcp"])
def test_the_fast_path_keeps_the_perplexity(real, tokens, expected_perplexity, flags):
    score = json_of("score", "--model", real.folder, "--tokens", comma_list(tokens), *flags.split())
    assert score["perplexity"] == pytest.approx(expected_perplexity, rel=0.02)


@pytest.fixture(scope="module")
def nvfp4_logits(real, tokens):
    return logits_of(real.folder, tokens[:40], "--quantize", "nvfp4", "--precise")


@pytest.mark.parametrize("flags", ["--nodes 3 --shares 1,2,4", "--nodes 4 --stages 2 --prefill-step-size 1"])
def test_nvfp4_is_the_same_under_any_split(real, tokens, expected_logits, nvfp4_logits, assert_precise, flags):
    assert worst_error(nvfp4_logits, expected_logits[:40]) > 100 * PRECISE_TOLERANCE
    assert_precise(
        logits_of(real.folder, tokens[:40], "--quantize", "nvfp4", "--precise", *flags.split()), nvfp4_logits
    )


@pytest.mark.full_speed
def test_nvfp4_stays_sane(real, tokens, expected_perplexity):
    def perplexity(*flags):
        command = ["score", "--model", real.folder, "--tokens", comma_list(tokens), "--quantize", "nvfp4"]
        return json_of(*command, *flags)["perplexity"]

    precise = perplexity("--precise")
    assert precise < 1.5 * expected_perplexity
    assert perplexity() == pytest.approx(precise, rel=0.03)
    assert perplexity("--nodes", 2, "--prefill-step-size", 1) == pytest.approx(precise, rel=0.03)
