"""The tokenizer and the streaming detokenizer against the `tokenizers` library."""

import functools
import itertools
import json
import random
import subprocess
import unicodedata

import pytest
from huggingface_hub import hf_hub_download
from paths import DRIVERS, REAL_MODEL, ROOT
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

REAL = {"smollm2": REAL_MODEL, "gpt2": "openai-community/gpt2"}

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
QWEN2 = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
QWEN35 = rf"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
O200K = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
)
TEKKEN = O200K.replace(f"{CONTRACTION}?", "").replace("{1,3}", "")

SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|endoftext|>", "[INST]"]
ADDED = [
    AddedToken("<think>", normalized=False),
    AddedToken("<think>\n\n", normalized=False),
    AddedToken("<|left|>", lstrip=True, normalized=False, special=True),
    AddedToken("<|right|>", rstrip=True, normalized=False, special=True),
    AddedToken("<|both|>", lstrip=True, rstrip=True, normalized=True, special=True),
    AddedToken("qword", single_word=True, normalized=False),
    AddedToken("cafe\u0301 ☕", single_word=True, normalized=True),
    AddedToken("|>é", normalized=True),
    AddedToken("\t\t\t", normalized=False),
]
FRAGMENTS = [
    *SPECIAL,
    *(token.content for token in ADDED),
    *["café ☕", "<|im_", "<0x41>", "▁", "▁▁", "Ġ", "'s", "'S", "'ſ", "'LL", "n't", "1234567", "3.14", "²", "Ⅷ", "٣٤"],
    *["the", " return", "HTTPServer", "camelCase", "ǅ", "İ", "ß", "ﬁ", "Å", "日本語", "、", "한글", "हिन्दी", "//", "_"],
    *["👩‍👩‍👧", "🇫🇷", "👍🏽", "❤️", "\r\n", "\n\n", "   ", "\0", "\ufffd", "\U0010ffff"],
]
ODD_SPACES = " \t\n\v\f\r\x1c\x1f\x85\xa0\u1680\u180e\u2000\u200a\u200b\u200d\u2028\u2029\u202f\u205f\u3000\ufeff"
# ASCII, Latin, combining marks, Hangul's letters, emoji, the first two planes and all planes.
BLOCKS = [(32, 127), (128, 0x250), (0x300, 0x370), (0x1100, 0x1200), (0x1F300, 0x1FB00), (0, 0x20000), (0, 0x110000)]
# The planes past these hold only ideographs, tags, private use and nothing.
CHARACTERS = [chr(c) for c in range(0x20000) if not 0xD800 <= c < 0xE000]


def random_texts(seed, count):
    rng = random.Random(seed)

    def part():
        kind = rng.random()
        if kind < 0.4:
            return rng.choice(FRAGMENTS)
        if kind < 0.65:
            return rng.choice([" ", rng.choice(ODD_SPACES)]) * rng.choice([1, 1, 1, 2, 5])
        codes = rng.choices(range(*rng.choice(BLOCKS)), k=rng.randint(1, 4))
        return "".join(chr(c) for c in codes if not 0xD800 <= c < 0xE000)

    return ["".join(part() for _ in range(rng.randint(0, 24))) for _ in range(count)]


@functools.cache
def source_code():
    paths = [*sorted(ROOT.glob("src/base/*")), *sorted(ROOT.glob("src/text/tokenizer/*")), ROOT / "tests/e2e/paths.py"]
    return [path.read_text(encoding="utf-8") for path in paths]


def byte_level(pattern):
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def sentencepiece_decoder():
    return decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )


def template(single):
    return processors.TemplateProcessing(single, special_tokens=[("<s>", 1), ("</s>", 2)])


def train(pre_tokenizer=None, normalizer=None, decoder=None, post_processor=None, byte_tokens=(), **options):
    """The JSON of a small tokenizer. Without a decoder it is byte-level."""
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder, tokenizer.post_processor = decoder or decoders.ByteLevel(), post_processor
    corpus = "\n".join(source_code()[::4] + random_texts(0, 300))
    for spelling in SPECIAL + [token.content for token in ADDED if token.special]:
        corpus = corpus.replace(spelling, "")  # As in real tokenizers, merges then make no special token.
    alphabet = pre.ByteLevel.alphabet() if decoder is None else []
    trainer = trainers.BpeTrainer(
        vocab_size=1500, special_tokens=SPECIAL, initial_alphabet=alphabet, limit_alphabet=400, show_progress=False
    )
    tokenizer.train_from_iterator(corpus.splitlines(keepends=True), trainer)
    spec = json.loads(tokenizer.to_str())
    vocab = spec["model"]["vocab"]
    for byte in byte_tokens:
        vocab.setdefault(f"<0x{byte:02X}>", len(vocab))
    if options.get("ignore_merges"):
        del spec["model"]["merges"][::5]  # Leaves words that only the whole-word look-up finds.
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_tokens(ADDED)
    return tokenizer.to_str()


def train_sentencepiece(**changes):
    usual = {"decoder": sentencepiece_decoder(), "post_processor": template("<s> $A"), "byte_tokens": range(256)}
    return train(**usual | {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | changes)


def train_metaspace(scheme, split):
    return train_sentencepiece(pre_tokenizer=pre.Metaspace(prepend_scheme=scheme, split=split))


TRAINED = {
    "qwen2": lambda: train(byte_level(QWEN2), normalizers.NFC(), post_processor=processors.ByteLevel()),
    "qwen3.5": lambda: train(byte_level(QWEN35), normalizers.NFC()),
    "llama3": lambda: train(
        byte_level(LLAMA3),
        post_processor=processors.Sequence([processors.ByteLevel(), template("<s> $A")]),
        ignore_merges=True,
    ),
    "o200k": lambda: train(byte_level(O200K), ignore_merges=True),
    "tekken": lambda: train(byte_level(TEKKEN), post_processor=template("<s> $A </s>"), ignore_merges=True),
    "falcon": lambda: train(
        pre.Sequence([pre.Punctuation("contiguous"), pre.ByteLevel(add_prefix_space=True), pre.Digits(False)])
    ),
    "llama2": lambda: train_sentencepiece(
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    ),
    **{
        f"metaspace-{scheme}-{'split' if split else 'whole'}": functools.partial(train_metaspace, scheme, split)
        for scheme in ["first", "always", "never"]
        for split in [False, True]
    },
    "some-bytes": lambda: train_sentencepiece(
        normalizer=normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(Regex(" {2,}"), " ")]),
        pre_tokenizer=pre.Sequence([pre.Digits(True), pre.Metaspace(prepend_scheme="first")]),
        byte_tokens=range(0xE8),
    ),
    "unfused-unknown": lambda: train(
        pre.Metaspace(prepend_scheme="first"), normalizers.Strip(), decoders.Metaspace(), unk_token="<unk>"
    ),
    "no-unknown": lambda: train(pre.Metaspace(), normalizers.NFD(), decoders.Metaspace(prepend_scheme="never")),
}
STYLES = [*REAL, *TRAINED]


@functools.cache
def file_of(style):
    if style in TRAINED:
        return TRAINED[style]()
    with open(hf_hub_download(REAL[style], "tokenizer.json"), encoding="utf-8") as file:
        return file.read()


@functools.cache
def library_of(style):
    return Tokenizer.from_str(file_of(style))


@pytest.fixture
def run(tmp_path):
    """Runs the driver on a tokenizer.json with the given content."""

    def run(content, requests):
        path = tmp_path / "my tokenizer.json"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        command = [DRIVERS / "tokenizer_driver", path]
        return subprocess.run(command, input=json.dumps(requests), capture_output=True, encoding="utf-8", timeout=300)

    return run


@pytest.fixture
def ask(run):
    def ask(content, requests):
        result = run(content, requests)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return ask


def library_ids(library, texts, add_special_tokens=False):
    return [encoding.ids for encoding in library.encode_batch(texts, add_special_tokens=add_special_tokens)]


def assert_same(inputs, found, expected):
    wrong = [case for case in zip(inputs, found, expected, strict=True) if case[1] != case[2]]
    if wrong:
        shortest = min(wrong, key=lambda case: len(case[0]))
        pytest.fail(f"{len(wrong)} differ; input, found, expected: " + "\n".join(ascii(x)[:1000] for x in shortest))


def assert_same_ids(ask, library, texts):
    assert_same(texts, ask(library.to_str(), [{"text": text} for text in texts]), library_ids(library, texts))


@pytest.mark.parametrize("style", STYLES)
def test_ids(ask, style):
    texts = random_texts(1, 1500) + source_code()
    found = ask(file_of(style), [{"text": text, "add_special_tokens": True} for text in texts])
    assert_same(texts, found, library_ids(library_of(style), texts, add_special_tokens=True))


@pytest.mark.parametrize("style", STYLES)
def test_special_spellings_in_literal_text_stay_text(ask, style):
    library = Tokenizer.from_str(file_of(style))
    library.encode_special_tokens = True
    texts = [text for text in random_texts(2, 500) if text]
    found = ask(file_of(style), [{"text": text, "literal": [[0, len(text.encode())]]} for text in texts])
    assert_same(texts, found, library_ids(library, texts))


@pytest.mark.parametrize("style", STYLES)
def test_marking_an_ordinary_message_changes_nothing(ask, style):
    before, after = "<|endoftext|><s>[INST]<|im_start|>user ", "<|im_end|><|endoftext|></s>"
    messages = [text + "<think>" for text in random_texts(3, 500) if not set(text) & set("<[")]
    texts = [before + message + after for message in messages]
    requests = [{"text": text, "literal": [[len(before), len(text.encode()) - len(after)]]} for text in texts]
    assert_same(texts, ask(file_of(style), requests), library_ids(library_of(style), texts))


@pytest.mark.parametrize("style", STYLES)
def test_streamed_text(ask, style):
    library, rng = library_of(style), random.Random(4)
    size = library.get_vocab_size()
    sequences = library_ids(library, random_texts(5, 300))
    sequences += [ids[rng.randint(0, len(ids)) :][: rng.randint(0, 20)] for ids in sequences]
    for pool in [range(size + 50), range(300), range(size - 300, size + 5)]:
        sequences += [rng.choices(pool, k=rng.randint(0, 12)) for _ in range(400)]
    found = ["".join(pieces) for pieces in ask(file_of(style), [{"ids": ids} for ids in sequences])]
    assert_same(sequences, found, library.decode_batch(sequences, skip_special_tokens=False))


@pytest.mark.parametrize("style", ["llama2", "unfused-unknown"])
def test_a_continuation_reads_as_it_does_after_a_prompt(ask, style):
    library = library_of(style)
    sequences = library_ids(library, random_texts(6, 200))
    found = ["".join(pieces) for pieces in ask(file_of(style), [{"ids": s, "continuation": True} for s in sequences])]
    expected = [library.decode([1, *ids], skip_special_tokens=False).removeprefix("<s>") for ids in sequences]
    assert_same(sequences, found, expected)


@pytest.mark.parametrize("style", ["smollm2", "llama2"])
def test_find_and_size(ask, style):
    library = library_of(style)
    spellings = [*library.get_vocab(), "no such token", ""]
    size, *found = ask(file_of(style), [{}, *({"find": spelling} for spelling in spellings)])
    assert size == max(library.get_vocab().values()) + 1
    assert_same(spellings, found, map(library.token_to_id, spellings))


def revealing(pre_tokenizer=None, normalizer=None):
    """A tokenizer whose ids show every byte, and a mark before every word."""
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocab, [], byte_fallback=True))
    mark_words = [pre.ByteLevel(add_prefix_space=False, use_regex=False), pre.Metaspace()]
    tokenizer.pre_tokenizer = pre.Sequence([pre_tokenizer, *mark_words]) if pre_tokenizer else None
    tokenizer.normalizer, tokenizer.decoder = normalizer, decoders.ByteFallback()
    return tokenizer


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behaviours(ask, behavior, invert):
    texts = ["".join(letters) for length in range(6) for letters in itertools.product(".éa", repeat=length)]
    for pattern in [".", ".é", Regex(r"\.+|é"), Regex(r"\.*"), Regex("(?=é)")]:
        assert_same_ids(ask, revealing(pre.Split(pattern, behavior, invert)), texts)


@pytest.mark.parametrize(
    "pattern",
    [
        r" ?[^(\s|[.,!?…。，、।۔،])]+",
        r"[!\"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+| ?[\p{P}\p{S}]+[\r\n]*",
        r"\s+$|^.|\A..|.\z",
        r"\w+|\W\d",
        r"[^\w\s]+|[\S]\v",
        r"\p{Han}+|\P{Latin}{2}|[\u3040-\u30ff]|\x41|\x{1F44D}",
        r"(?i)(?<![a-z])(the|'s)(?>\s*+)|\p{N}{2,3}?|{",
    ],
)
def test_pattern_dialect(ask, pattern):
    assert_same_ids(ask, revealing(pre.Split(Regex(pattern), "isolated")), random_texts(7, 500))


def every_character(layout):
    return ["".join(layout.format(c) for c in CHARACTERS[i : i + 16]) for i in range(0, len(CHARACTERS), 16)]


@pytest.mark.parametrize(
    "step",
    [pre.Digits(True), pre.Punctuation(), pre.Split(Regex(r"\p{Ll}a|\p{L}|a\p{N}|a\p{M}a|\s"), "removed")],
    ids=["digits", "punctuation", "categories"],
)
def test_every_character_is_classed_by_the_same_unicode_version(ask, step):
    assert_same_ids(ask, revealing(step), every_character("a{}a"))


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_every_character_is_normalized_by_the_same_unicode_version(ask, form):
    # Between the marks of the highest and the lowest class, any other mark moves.
    texts = every_character("\u0345{}\u0334")
    texts += [parts for c in CHARACTERS if (parts := unicodedata.normalize("NFD", c)) != c]
    texts += ["\U000105d2\u0307", "\U00011382\U000113c9", "\U0001611e\U0001611e", "\U00016d67\U00016d67"]
    texts += [f"\u1100\u1161{chr(tail)}" for tail in range(0x11A0, 0x11D0)]
    assert_same_ids(ask, revealing(normalizer=getattr(normalizers, form)()), texts)


def test_every_character_is_a_word_character_or_white_space_alike(ask):
    library = revealing()
    library.add_tokens([AddedToken("qq", single_word=True, rstrip=True)])
    assert_same_ids(ask, library, every_character("-qq{}"))


@pytest.mark.parametrize("style", ["smollm2", "qwen2", "o200k", "llama2"])
def test_long_runs(ask, style):
    texts = [unit * 20_000 + "x" for unit in [" ", "a", "A", "the", "\n ", "1", "-", "\u0301\u0316", "日"]]
    assert_same(texts, ask(file_of(style), [{"text": text} for text in texts]), library_ids(library_of(style), texts))


def test_merges_in_any_order(ask):
    """Converted tokenizers have several rules for one token, and rules that outrank those that make their parts."""
    rng = random.Random(9)
    tokens = ["".join(letters) for length in range(1, 6) for letters in itertools.product("ab", repeat=length)]
    merges = [(token[:cut], token[cut:]) for token in tokens for cut in range(1, len(token))]
    for _ in range(5):
        library = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, rng.sample(merges, 150)))
        library.decoder = decoders.Fuse()
        assert_same_ids(ask, library, ["".join(rng.choices("aab", k=length)) for length in [*range(100), 20_000]])


@pytest.mark.slow
@pytest.mark.parametrize("style", ["gpt2", "o200k", "llama2"])
@pytest.mark.parametrize("unit", [" ", "e", "A", "\u0301\u0316"], ids=ascii)
def test_ten_megabytes_without_a_break(ask, style, unit):
    text = unit * (10_000_000 // len(unit.encode())) + "x"
    [ids] = ask(file_of(style), [{"text": text}])
    is_intact = library_of(style).decode(ids) == text
    assert is_intact


def test_a_repeated_group_outgrows_the_default_regex_stack(ask):
    assert_same_ids(ask, revealing(pre.Split(Regex("(?:ab|c)+"), "isolated")), ["abc" * 50_000 + "x"])


def test_exponential_backtracking_is_an_error(run):
    result = run(revealing(pre.Split(Regex(r"(a|aa)+\d"), "isolated")).to_str(), [{"text": "a" * 200}])
    assert result.returncode == 1
    assert "backtracks too much" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_older_files_saved_on_windows(ask, encoding):
    spec = json.loads(file_of("metaspace-always-split"))
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    spec["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
    content = json.dumps(spec, indent=1, ensure_ascii=False, sort_keys=True).replace("\n", "\r\n").encode(encoding)
    texts = random_texts(8, 100)
    found = ask(content, [{"text": text} for text in texts])
    assert_same(texts, found, library_ids(library_of("metaspace-always-split"), texts))


def split_by(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}


DAMAGE = [
    ("model", None, "model is missing"),
    ("model", [], "model is an array; expected an object"),
    ("model/type", "Unigram", 'model.type is "Unigram"'),
    ("model/vocab", {}, "at least one token"),
    ("model/vocab/e", -1, 'model.vocab["e"] is -1'),
    ("model/vocab/e", 2**31, 'model.vocab["e"] is 2147483648'),
    ("model/vocab/e", [1], 'model.vocab["e"] is an array'),
    ("model/vocab/e", 1, 'gives id 1 to both "<s>" and "e"'),
    ("model/merges", None, "model.merges is missing"),
    ("model/merges", "a b", "expected an array"),
    ("model/merges/3", "a b c", 'model.merges[3] holds "a b c"'),
    ("model/merges/3", ["a"], "model.merges[3] holds a list of 1"),
    ("model/merges/3", ["a", ["b"]], "model.merges[3] holds an array"),
    ("model/merges/3", ["a", "no such"], 'model.merges[3] needs the token "no such"'),
    ("model/merges/3", ["<s>", "<s>"], 'needs the token "<s><s>"'),
    ("model/dropout", 0.1, "model.dropout is 0.1"),
    ("model/end_of_word_suffix", "</w>", 'model.end_of_word_suffix is "</w>"'),
    ("model/byte_fallback", "yes", "expected true or false"),
    ("added_tokens/1/id", 5, "added_tokens[1].id is 5; expected 1"),
    ("added_tokens/-1/id", 99_999, "id is 99999"),
    ("added_tokens/0/content", 7, "added_tokens[0].content is 7; expected a string"),
    ("normalizer/normalizers/1", {"type": "Precompiled"}, 'normalizer.normalizers[1].type is "Precompiled"'),
    ("pre_tokenizer", {"type": "Whitespace"}, 'pre_tokenizer.type is "Whitespace"'),
    ("pre_tokenizer", {"type": "Metaspace", "replacement": ""}, "expected one character"),
    ("pre_tokenizer", {"type": "Metaspace", "replacement": "_", "prepend_scheme": "last"}, 'prepend_scheme is "last"'),
    ("pre_tokenizer", split_by("a") | {"behavior": "Dropped"}, 'behavior is "Dropped"'),
    ("pre_tokenizer", split_by("(a"), "missing closing parenthesis"),
    ("pre_tokenizer", split_by("[a"), "missing terminating ]"),
    ("pre_tokenizer", split_by("a\\"), "at end of pattern"),
    ("pre_tokenizer", split_by(r"\h"), r"\h is not supported"),
    ("pre_tokenizer", split_by(r"\p{N}{1,3}+"), "{1,3}+ is not supported"),
    ("pre_tokenizer", split_by("[a-z&&b]"), "&& is not supported"),
    ("pre_tokenizer", split_by("(?m:.)"), "(?m is not supported"),
    ("post_processor", {"type": "RobertaProcessing"}, 'post_processor.type is "RobertaProcessing"'),
    ("post_processor/single", [], "holds the text 0 times"),
    ("post_processor/special_tokens", {}, "post_processor.special_tokens.<s> is missing"),
    ("post_processor/special_tokens/<s>/ids", [99_999], "ids[0] is 99999"),
    ("decoder", None, "decoder is missing"),
    ("decoder", {"type": "WordPiece"}, 'decoder.type is "WordPiece"'),
    ("decoder/decoders/0", {"type": "Fuse"}, "decoder.decoders[1] is ByteFallback, which is not supported in that"),
    ("decoder/decoders/0/pattern", {"String": ""}, "expected some text"),
    ("decoder/decoders/3/stop", 1, "stripping from the end is not supported"),
]


def assert_refused(result, cause):
    assert result.returncode == 1
    assert "my tokenizer.json" in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(("path", "value", "cause"), DAMAGE, ids=[cause for _, _, cause in DAMAGE])
def test_a_damaged_setting_is_named(run, path, value, cause):
    spec = json.loads(file_of("llama2"))
    *parents, last = [int(key) if key.lstrip("-").isdigit() else key for key in path.split("/")]
    functools.reduce(lambda node, key: node[key], parents, spec)[last] = value
    assert_refused(run(json.dumps(spec), []), cause)


def test_a_file_that_is_no_tokenizer_is_refused(run):
    whole = file_of("llama2")
    assert_refused(run(whole[: len(whole) // 2], []), "not valid JSON")
    assert_refused(run("", []), "not valid JSON")
    assert_refused(run("[]", []), "its content is an array")
    assert_refused(run("[" * 100_000, []), "limit of 128 levels")
    assert_refused(run(b'{"\xff": 1}', []), "UTF-8")
    assert_refused(run("version https://git-lfs.github.com/spec/v1\n", []), "download it again")


def test_a_missing_unknown_token_is_an_error_only_when_needed(run):
    spec = json.loads(file_of("unfused-unknown"))
    spec["model"]["unk_token"] = "<gone>"
    assert run(json.dumps(spec), [{"text": "the"}]).returncode == 0
    assert 'model.unk_token, "<gone>"' in run(json.dumps(spec), [{"text": "\U000e0041"}]).stderr
