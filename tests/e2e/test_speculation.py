"""Guessing never changes a reply. Drafters here are copies of the model with another output matrix."""

import collections
import concurrent.futures
import copy
import functools
import itertools
import shutil

import numpy as np
import pytest
import torch
from mlx_device import every_device, has_mlx, on_mlx
from nodes import Node, write_key
from serving import serve
from tiny_models import END, VOCABULARY, edit_json, edit_tensors, forbid, read_tensors
from transformers import AutoModel

from cli import error_of, json_of, run

MODELS = ["llama", "qwen3.5", "muse"]  # Dense; hybrid; and experts with sliding windows.
LAYOUTS = ["--nodes 1", "--nodes 2 --tensor", "--nodes 2 --pipeline", "--nodes 3 --stages 2"]
PROMPT = "The quick brown fox jumps over the lazy dog, and then over the"  # Its reply passes the end of two pages.
LENGTH = 80
OUTPUT_MATRICES = {
    "right": lambda matrix: matrix,
    "wrong": lambda matrix: -matrix,  # It proposes the least likely token.
    "mixed": lambda matrix: matrix + matrix.roll(1, 0) / 2,
}


def allow_only(tokens):
    return sorted(set(range(VOCABULARY)) - set(tokens))


def generate(model, *flags, length=LENGTH):
    prompt = ["--prompt", PROMPT, "--ignore-chat-template", "--max-tokens", length]
    return json_of("generate", "--model", model.folder, *prompt, "--precise", *flags)


@pytest.fixture(scope="module")
def drafter(tiny, tmp_path_factory):
    @functools.cache
    def build(name, kind):
        def change(tensors):
            (output,) = [key for key in tensors if key.endswith("lm_head.weight")]
            tensors[output] = OUTPUT_MATRICES[kind](tensors[output])

        folder = tmp_path_factory.mktemp("draft é") / kind
        edit_tensors(shutil.copytree(tiny(name).folder, folder), change)
        return folder

    return build


@pytest.fixture(scope="module")
def greedy(tiny):
    @functools.cache
    def reply(name, forbidden):
        model = tiny(name)
        return model.greedy(model.encode(PROMPT), LENGTH, suppress_tokens=list(forbidden))

    return lambda name, forbidden: reply(name, tuple(forbidden))


@pytest.mark.parametrize("layout", [*LAYOUTS, *on_mlx(*LAYOUTS[:3])])
@pytest.mark.parametrize("name", MODELS)
def test_greedy_replies_are_those_of_transformers(tiny, drafter, greedy, name, layout):
    flags = [*layout.split(), "--prefill-step-size", 24]
    for kind in ["mixed"] if "mlx --nodes 2" in layout else OUTPUT_MATRICES:  # MLX's ring is slow.
        drafting = ["--draft-model", drafter(name, kind), "--num-draft-tokens", 4]
        reply = generate(tiny(name), *flags, *drafting, *forbid([END]))
        assert reply["tokens"] == greedy(name, [END]), kind
        guessed, accepted = reply["guessed_tokens"], reply["accepted_tokens"]
        assert guessed > LENGTH / 2
        assert {"right": accepted == guessed, "wrong": accepted == 0, "mixed": 0 < accepted < guessed}[kind], reply

    few = allow_only([40, 41, 42])  # So the reply repeats itself.
    reply = generate(tiny(name), *flags, *forbid(few), "--speculate", "lookup", "--num-draft-tokens", 15)
    assert reply["tokens"] == greedy(name, few) and 0 < reply["accepted_tokens"] < reply["guessed_tokens"]


@every_device
@pytest.mark.parametrize(("name", "other"), [("llama", "qwen3.5"), ("qwen3.5", "muse"), ("muse", "llama")])
def test_a_draft_model_may_be_of_another_family(tiny, greedy, name, other, device):
    few = allow_only([40, 41, 42])
    drafting = ["--draft-model", tiny(other).folder, "--num-draft-tokens", 3]
    reply = generate(tiny(name), "--device", device, *forbid(few), *drafting)
    assert reply["tokens"] == greedy(name, few) and 0 < reply["accepted_tokens"] < reply["guessed_tokens"]


@pytest.mark.parametrize(
    "sampling",
    [
        "--temp 1",
        "--temp 0.8 --top-k 20",
        "--temp 1 --top-p 0.9",
        "--temp 0.7 --repetition-penalty 1.3 --penalty-context 3 --frequency-penalty 0.2",
    ],
)
def test_a_seed_gives_the_same_reply(tiny, drafter, sampling):
    flags = [*sampling.split(), "--seed", 5, "--nodes", 2, "--tensor", *forbid([END])]
    plain = generate(tiny("qwen3.5"), *flags, "--speculate", "off")
    guessing = generate(tiny("qwen3.5"), *flags, "--draft-model", drafter("qwen3.5", "mixed"), "--num-draft-tokens", 3)
    assert guessing["tokens"] == plain["tokens"] and plain["guessed_tokens"] == 0
    assert guessing["accepted_tokens"] > LENGTH / 4  # Drafts are drawn with the model's noise.


def test_sampling_keeps_its_distribution(tiny, drafter):
    model, letters, length, draws = tiny("llama"), "abc", 4, 2000
    prompt, tokens = model.encode(PROMPT), model.encode(letters)
    expected = {}
    for picks in itertools.product(range(len(tokens)), repeat=length):
        logits = model.logits(prompt + [tokens[pick] for pick in picks])[len(prompt) - 1 : -1, tokens]
        chances = torch.tensor(logits / 3).softmax(-1)[range(length), picks]
        expected["".join(letters[pick] for pick in picks)] = draws * float(chances.prod())
    assert min(expected.values()) > 1

    body = {"prompt": prompt, "max_tokens": length, "temperature": 3, "logit_bias": dict.fromkeys(tokens, 100)}
    with serve(
        model.folder, "--precise", "--draft-model", drafter("llama", "wrong"), "--num-draft-tokens", 2
    ) as server:
        replies = [server.json("/v1/completions", body | {"seed": seed})["choices"][0]["text"] for seed in range(draws)]
        assert draws / 4 < server.metric("accepted_tokens_total") < server.metric("guessed_tokens_total") - draws / 4
    counts = collections.Counter(replies)
    assert set(counts) <= set(expected)
    # With 80 degrees of freedom, chi-square is above 125 once in a thousand times.
    assert sum((counts[text] - mean) ** 2 / mean for text, mean in expected.items()) < 125


@pytest.mark.parametrize("layout", [*LAYOUTS[:3], *on_mlx(LAYOUTS[0])])
def test_a_batch_with_grammars_logprobs_and_cached_prefixes(tiny, drafter, layout):
    schema = {"type": "array", "items": {"enum": ["alpha", "beta", "gamma"]}, "minItems": 5, "maxItems": 7}
    grammar = {"response_format": {"type": "json_schema", "json_schema": {"name": "words", "schema": schema}}}
    letters = {"logit_bias": dict.fromkeys(tiny("qwen3.5").encode("abcdefgh"), 100)}
    settings = [grammar, grammar | {"temperature": 1}, letters | {"logprobs": True}, letters | {"presence_penalty": 1}]

    def converse(server, extra):
        messages, replies = [], []
        for turn in range(3):
            messages.append({"role": "user", "content": f"{PROMPT} {turn}"})
            body = {"messages": messages, "max_tokens": 70, "temperature": 0, "seed": 1} | extra
            (choice,) = server.json("/v1/chat/completions", body)["choices"]
            messages.append({"role": "assistant", "content": choice["message"]["content"]})
            logprobs = [token["logprob"] for token in (choice["logprobs"] or {"content": []})["content"]]
            replies.append((choice["message"]["content"], pytest.approx(logprobs, abs=1e-3), logprobs))
        return replies

    def conversations(*flags):
        with serve(tiny("qwen3.5").folder, "--precise", *flags) as server:
            with concurrent.futures.ThreadPoolExecutor(len(settings)) as pool:
                turns = list(itertools.chain(*pool.map(functools.partial(converse, server), settings)))
            return turns, server.metric("accepted_tokens_total"), server.metric("cached_tokens_total")

    plain, _, _ = conversations("--speculate", "off")
    drafting = ["--draft-model", drafter("qwen3.5", "mixed"), "--num-draft-tokens", 5]
    guessing, accepted, cached = conversations(*layout.split(), *drafting)
    assert [(text, found) for text, _, found in guessing] == [(text, near) for text, near, _ in plain]
    assert accepted > 100 and cached > 500


class PredictionHead:
    """Qwen's, as vLLM runs it, around a one-layer model of transformers. It is added to a copy of the checkpoint."""

    @torch.no_grad()
    def __init__(self, reference, folder):
        self.target, self.folder = reference.model, shutil.copytree(reference.folder, folder)
        config = copy.deepcopy(self.target.config.text_config)
        config.num_hidden_layers, config.layer_types = 1, ["full_attention"]
        self.block = AutoModel.from_config(config, attn_implementation="eager", experts_implementation="eager")
        self.block.float().eval()
        width, dice = config.hidden_size, torch.Generator().manual_seed(1)
        self.own = {name: torch.empty(width) for name in ("pre_fc_norm_embedding.weight", "pre_fc_norm_hidden.weight")}
        self.own["fc.weight"] = torch.empty(width, 2 * width)
        tensors = self.own | {name: each for name, each in self.block.state_dict().items() if "embed_tok" not in name}
        for tensor in tensors.values():
            tensor.copy_(
                torch.randn(tensor.shape, generator=dice) * (tensor.shape[-1] ** -0.5 if tensor.ndim > 1 else 1)
            )
        edit_tensors(folder, lambda stored: stored.update({f"mtp.{name}": each for name, each in tensors.items()}))

    def normalise(self, rows, name):
        return torch.nn.functional.rms_norm(rows, rows.shape[-1:], 1 + self.own[name], self.block.config.rms_norm_eps)

    def drafts(self, tokens, hidden, count, allowed):
        """`hidden` has a row for each token but the last."""
        tokens = list(tokens)
        for _ in range(count):
            embedded = self.target.get_input_embeddings()(torch.tensor(tokens[1:]))
            halves = [
                self.normalise(embedded, "pre_fc_norm_embedding.weight"),
                self.normalise(hidden, "pre_fc_norm_hidden.weight"),
            ]
            joined = torch.cat(halves, -1) @ self.own["fc.weight"].T
            predicted = self.block(inputs_embeds=joined[None], use_cache=False).last_hidden_state[0, -1:]
            tokens.append(allowed[int(self.target.lm_head(predicted)[0, allowed].argmax())])
            hidden = torch.cat([hidden, predicted])
        return tokens[len(tokens) - count :]

    @torch.no_grad()
    def counts(self, prompt, reply, most, allowed, spoil=lambda hidden: hidden):
        """How many guesses a reply takes, and how many of them are right."""
        tokens, known, guessed, accepted = prompt + reply, len(prompt) + 1, 0, 0
        hidden = spoil(self.target.get_decoder()(torch.tensor([tokens]), use_cache=False).last_hidden_state[0])
        while known < len(tokens):
            drafts = self.drafts(tokens[:known], hidden[: known - 1], min(most, len(tokens) - known - 1), allowed)
            right = int(np.cumprod(np.equal(drafts, tokens[known : known + len(drafts)])).sum())
            guessed, accepted, known = guessed + len(drafts), accepted + right, known + right + 1
        return guessed, accepted


@pytest.mark.parametrize("name", ["qwen3.5", "qwen3.5-moe"])
def test_the_prediction_head_guesses_as_an_independent_one_does(tiny, tmp_path, name):
    """Among three tokens a random head is often right, and the counts depend on each of its drafts."""
    model, allowed = tiny(name), [40, 41, 42]
    head, flags = PredictionHead(model, tmp_path / "model"), forbid(allow_only(allowed))
    prompt, plain = model.encode(PROMPT), generate(model, *flags, "--speculate", "off", length=200)["tokens"]
    expected = head.counts(prompt, plain, 3, allowed)
    gain = 1 + model.model.get_decoder().norm.weight
    assert head.counts(prompt, plain, 3, allowed, lambda hidden: hidden / gain) != expected, "the final norm shows"

    for layout in [*LAYOUTS, *(f"--device mlx {each}" for each in LAYOUTS[:3] if has_mlx())]:
        guessing = [*layout.split(), "--prefill-step-size", 24, "--speculate", "mtp", "--num-draft-tokens", 3]
        reply = generate(head, *flags, *guessing, length=200)
        assert (reply["tokens"], (reply["guessed_tokens"], reply["accepted_tokens"])) == (plain, expected), layout

    command = ["generate", "--model", head.folder, "--prompt", PROMPT, "--max-tokens", 30]
    assert "and the prediction head" in run(*command).stderr
    assert "prediction head" not in run(*command, "--speculate", "lookup").stderr


def test_a_draft_model_is_shipped_and_quantised_with_the_model(tiny, drafter, tmp_path):
    key, model = write_key(tmp_path / "key"), tiny("qwen3.5")
    with Node(tmp_path / "node", "--key-file", key) as node:
        for flags in ["--pipeline", "--tensor --quantize fp8"]:
            common = [*flags.split(), *forbid([END])]
            plain = generate(model, *common, "--nodes", 2, "--speculate", "off")["tokens"]
            for kind, accepted in [("right", 59), ("wrong", 0)]:  # The node must not take one for the other.
                drafting = ["--draft-model", drafter("qwen3.5", kind), "--num-draft-tokens", 3]
                reply = generate(model, *common, "--key-file", key, "--peers", node.address, *drafting)
                assert (reply["tokens"], reply["accepted_tokens"]) == (plain, accepted)


def test_refusals(tiny, real, tmp_path):
    def refusal(*flags, name="llama", status=2):
        return error_of("generate", "--model", tiny(name).folder, "--prompt", "Hi", *flags, status=status)

    message = refusal("--draft-model", real.folder)
    assert f"draft model {real.folder} has another vocabulary: it has 49152 tokens, and the model 260" in message

    def swap(tokenizer):
        vocabulary = tokenizer["model"]["vocab"]
        vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]

    swapped = shutil.copytree(tiny("llama").folder, tmp_path / "swapped")
    edit_json(swapped / "tokenizer.json", swap)
    assert 'its token 64 is "b", and the model\'s "a"' in refusal("--draft-model", swapped)
    assert "only with --speculate auto" in refusal("--draft-model", tiny("llama").folder, "--speculate", "off")
    assert "expected off, auto, lookup or mtp" in refusal("--speculate", "on")
    assert "which llama models lack" in refusal("--speculate", "mtp")
    assert "no mtp tensors" in refusal("--speculate", "mtp", name="qwen3.5-text")
    assert "mtp.norm.weight" not in read_tensors(tiny("qwen3.5").folder)
    assert "mtp." in refusal("--speculate", "mtp", name="qwen3.5", status=1)


@pytest.mark.full_speed
def test_the_real_model_copies_a_file_in_few_steps(real, tmp_path):
    source = "".join(
        f"def {name}(values):\n    return {name}(values) if values else None\n\n\n" for name in ["min", "max"]
    )
    (tmp_path / "prompt").write_text(f"Repeat this file exactly:\n\n```python\n{source}```")
    command = ["--prompt-file", tmp_path / "prompt", "--precise", "--nodes", 2, "--tensor"]
    plain, guessing = (
        json_of("generate", *command, "--max-tokens", 40, *flags) for flags in (["--speculate", "off"], [])
    )
    assert guessing["tokens"] == plain["tokens"] and guessing["accepted_tokens"] > 0

    benchmark = ["benchmark", *command, "-g", 40, "-n", 1]
    off, fixed = json_of(*benchmark), json_of(*benchmark, "--num-draft-tokens", 7)
    assert off["guessed_tokens"] == 0 and fixed["accepted_tokens"] > 10
    assert fixed["prompt_tokens"] == plain["prompt_tokens"]
