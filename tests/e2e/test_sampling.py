"""The sampling flags, stop tokens and finish reasons, through the command line."""

import shutil

import numpy as np
import pytest
from tiny_models import CONTEXT, END, VOCABULARY, edit_json, forbid

from cli import error_of, json_of

PROMPT = "Once upon a time there was a tiny model."
# Vocabulary split unevenly; and a pipeline, whose first stage learns each sample from the last.
SPLITS = ["--nodes 3 --shares 1,4,2", "--nodes 3 --pipeline", "--nodes 4 --stages 2 --transport tcp"]
LAYOUTS = ["--nodes 1", *SPLITS]


@pytest.fixture
def model(tiny):
    return tiny("llama")


def generate(folder, *flags, prompt=PROMPT):
    return json_of("generate", "--model", folder, "--precise", "--ignore-chat-template", "-p", prompt, *flags)


def sample(model, flags, count=48):
    """Exactly `count` tokens."""
    tokens = generate(model.folder, "-m", count, *forbid([END]), *flags.split())["tokens"]
    assert len(tokens) == count
    return tokens


def logits_before(model, tokens):
    """The oracle's row from which each of the generated `tokens` was chosen."""
    rows = model.logits(model.encode(PROMPT) + tokens[:-1])[-len(tokens) :].astype(np.float64)
    rows[:, END] = -np.inf
    return rows


@pytest.mark.parametrize(
    "flags",
    [
        "--temp 0.9",
        "--temp 1.5 --top-k 20",
        "--temp 1 --top-k 260",
        "--temp 1 --top-p 0.8",
        "--temp 1 --min-p 0.1",
        "--temp 2 --top-k 40 --top-p 0.9 --min-p 0.05 --repetition-penalty 1.3 --frequency-penalty 0.2",
    ],
)
def test_a_seed_fixes_the_tokens_in_any_layout(model, flags):
    tokens = sample(model, f"{flags} --seed 7")
    for layout in ["--prefill-step-size 5", *SPLITS]:
        assert sample(model, f"{flags} --seed 7 {layout}") == tokens, layout
    assert sample(model, f"{flags} --seed 8") != tokens


def test_a_run_without_a_seed_reports_the_one_it_drew(model):
    flags = ["--temp", 1, "-m", 48, *forbid([END])]
    first, second = generate(model.folder, *flags), generate(model.folder, *flags)
    assert first["tokens"] != second["tokens"]
    assert generate(model.folder, *flags, "--seed", first["seed"])["tokens"] == first["tokens"]


def distributions(rows, temperature, top_k=VOCABULARY, top_p=1.0, min_p=0.0):
    """The filters act in this order after the temperature, as in transformers."""
    weights = np.exp((rows - rows.max(axis=1, keepdims=True)) / temperature)
    for row in weights:
        order = np.argsort(-row)
        row[order[top_k:]] = 0
        row[order[np.cumsum(row[order]) - row[order] >= top_p * row.sum()]] = 0
        row[row < min_p] = 0
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.6},
        {"temperature": 1.7},
        {"temperature": 2.0, "top_k": 3},
        {"temperature": 0.8, "top_p": 0.6},
        {"temperature": 1.3, "min_p": 0.3},
        {"temperature": 1.5, "top_k": 12, "top_p": 0.7, "min_p": 0.4},
    ],
    ids=str,
)
def test_draws_follow_the_distribution(model, settings):
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())
    tokens = sample(model, f"{flags} --seed 1 --nodes 2", count=450)
    rows = logits_before(model, tokens)
    chances, drawn = distributions(rows, **settings), (np.arange(len(tokens)), tokens)
    assert np.all(chances[drawn] > 0)
    # The sum of the drawn logits shows a wrong temperature, or a filter that keeps too few.
    rows[:, END] = 0
    means = np.sum(chances * rows, axis=1, keepdims=True)
    assert abs(rows[drawn].sum() - means.sum()) < 4 * np.sqrt(np.sum(chances * (rows - means) ** 2))


@pytest.mark.parametrize("flags", ["--temp 5 --top-k 1", "--temp 5 --top-p 0", "--temp 5 --min-p 1", "--top-p 0.9"])
def test_filters_that_leave_one_token_are_greedy(model, flags):
    assert sample(model, f"{flags} --nodes 2") == model.greedy(model.encode(PROMPT), 48, suppress_tokens=[END])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_repetition_penalty_and_bias_match_transformers(model, layout):
    prompt = model.encode(PROMPT)
    plain = model.greedy(prompt, 48, suppress_tokens=[END])
    penalised = model.greedy(prompt, 48, suppress_tokens=[END], repetition_penalty=1.4)
    assert sample(model, f"--repetition-penalty 1.4 {layout}") == penalised != plain

    bias = {plain[0]: -3.0, 1: 3.5, 130: 2.5, VOCABULARY - 1: 3.0}
    flags = "--logit-bias " + ",".join(f"{token}={value}" for token, value in bias.items())
    sequence_bias = [[[token], value] for token, value in bias.items()]
    both = model.greedy(prompt, 48, suppress_tokens=[END], repetition_penalty=1.4, sequence_bias=sequence_bias)
    assert sample(model, f"{flags} --repetition-penalty 1.4 {layout}") == both != penalised


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("repetition", "presence", "frequency", "context"), [(1, 0.8, 0, 0), (1, 0, 0.3, 0), (1.2, -0.5, 0.6, 9)]
)
def test_penalties_match_their_formulas(model, repetition, presence, frequency, context, layout):
    flags = f"--repetition-penalty {repetition} --presence-penalty {presence} --frequency-penalty {frequency}"
    tokens = sample(model, f"{flags} --penalty-context {context} {layout}", count=80)
    prompt, rows = model.encode(PROMPT), logits_before(model, tokens)
    assert rows.argmax(axis=1).tolist() != tokens
    for index, row in enumerate(rows):
        seen = np.unique((prompt + tokens[:index])[-context:])
        row[seen] = np.where(row[seen] > 0, row[seen] / repetition, row[seen] * repetition)
        counts = np.bincount(np.array(tokens[:index][-context:], dtype=int), minlength=VOCABULARY)
        row -= presence * (counts > 0) + frequency * counts
    assert rows.argmax(axis=1).tolist() == tokens


def up_to_a_new_token(model):
    """The start of the greedy reply, and the next token, which it does not hold."""
    tokens = model.greedy(model.encode(PROMPT), 48)
    index = next(index for index in range(5, len(tokens)) if tokens[index] not in tokens[:index])
    return tokens[:index], tokens[index]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_finish_reasons(model, layout):
    start, stop = up_to_a_new_token(model)
    flags = ["--extra-eos-token", model.tokenizer.convert_ids_to_tokens(stop), *layout.split()]
    for limit, reason in [(500, "stop"), (len(start) + 1, "stop"), (len(start), "length")]:
        reply = generate(model.folder, "-m", limit, *flags)
        assert (reply["tokens"], reply["text"], reply["finish_reason"]) == (start, model.decode(start), reason)


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
def test_the_stop_tokens_of_the_checkpoint(model, tmp_path, name):
    start, stop = up_to_a_new_token(model)
    folder = shutil.copytree(model.folder, tmp_path / "model")
    edit_json(folder / name, lambda config: config.update(eos_token_id=[END, stop]))
    reply = generate(folder)
    assert (reply["tokens"], reply["finish_reason"]) == (start, "stop")


def test_a_reply_that_stops_at_once(model):
    reply = generate(model.folder, "--logit-bias", f"{END}=100", "--nodes", 2, "--pipeline")
    assert (reply["tokens"], reply["text"], reply["finish_reason"]) == ([], "", "stop")


@pytest.mark.parametrize("layout", ["--nodes 1", "--nodes 4 --stages 2"])
@pytest.mark.parametrize("name", ["llama", "mistral-window"])
@pytest.mark.parametrize("room", [0, 1, 20])
def test_generation_ends_with_the_context(tiny, name, room, layout):
    model, prompt = tiny(name), (PROMPT * 20)[: CONTEXT - room]
    reply = generate(model.folder, *forbid([END]), *layout.split(), prompt=prompt)
    # The last position still predicts a token.
    assert reply["tokens"] == model.greedy(model.encode(prompt), room + 1, suppress_tokens=[END])
    assert reply["finish_reason"] == "length"


@pytest.mark.parametrize("flags", ["", "--temp 1", "--temp 1 --top-p 0.5", "--temp 1 --top-k 5"])
def test_forbidding_every_token_is_an_error(model, flags):
    command = ["generate", "--model", model.folder, "-p", PROMPT, "--nodes", 2, *flags.split()]
    assert "the bias forbids every token" in error_of(*command, *forbid(range(VOCABULARY)))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--temp -1", "the temperature is -1"),
        ("--temp nan", "the temperature is nan"),
        ("--temp 0,7", "found '0,7'; expected a number"),
        ("--top-p 90", "top-p is 90; expected 0 to 1"),
        ("--min-p 2", "min-p is 2"),
        ("--top-k 1.5", "--top-k: found '1.5'"),
        ("--repetition-penalty 0", "the repetition penalty is 0"),
        ("--max-tokens 0", "--max-tokens: found '0'"),
        ("--seed x", "--seed: found 'x'"),
        ("--logit-bias 5", "expected ID=BIAS"),
        ("--logit-bias 5=inf", "the bias of token 5 is inf"),
        (f"--logit-bias {VOCABULARY}=1", f"token id {VOCABULARY} is outside"),
        ("--extra-eos-token <stop>", "'<stop>' is not a token"),
    ],
)
def test_wrong_values(model, flags, message):
    assert message in error_of("generate", "--model", model.folder, "-p", PROMPT, *flags.split(), status=2)
