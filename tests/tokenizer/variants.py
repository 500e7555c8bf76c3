"""Small tokenizers, trained on the text below, that between them have every component."""

import json
from collections.abc import Iterator
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

CORPUS = """
The weaver winds the thread on a spool, and the spool isn't empty until the weaving is done.
We'll spin 120 threads of wool, they're dyeing 3456 more, and I've sold the yarn; don't wait!
    Two   spools,  a bobbin -- and a naïve café owner's wwwwwwww web of strings.
Нитка и игла лежат на столе. 糸と針を使う。실과 바늘 🧵🧵
""".splitlines(keepends=True)

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SYMBOLS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
PATTERNS = {
    "llama 3": "|".join([CONTRACTIONS, LEAD + r"\p{L}+", r"\p{N}{1,3}", SYMBOLS, SPACES]),
    "by case": rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SPACES}",
    "classes": r"\w+|\d+|[\p{P}\p{S}]+|[^\S\n]+|\P{L}",
    "nested": r" ?[^(\s|[.,!?…。^-])]+",
    "intervals": r"\p{N}{1,3}+|w{2}?e|o{,2}l|(?:ab|-){2,}|{|\u00e9|\x41|\x{1f9f5}|\v",
    "anchors": r"^\s|\s+$|\by|n\B|\A.|.\z",
    "empty matches": r"w*",
    "a repeated group": r"(?:w|\s\s)+",
}
NORMALIZERS = {
    "BERT": norm.BertNormalizer(),
    "BERT cased": norm.BertNormalizer(lowercase=False),
    "BERT accents": norm.BertNormalizer(False, False, strip_accents=False),
    "NFC": norm.NFC(),
    "NFD": norm.NFD(),
    "NFKC": norm.NFKC(),
    "NFKD": norm.Sequence([norm.NFKD(), norm.Sequence([norm.StripAccents(), norm.Lowercase()])]),
    "Strip": norm.Sequence([norm.Strip(False, True), norm.Prepend("_"), norm.Replace("a-", "$0")]),
    "Replace": norm.Sequence([norm.Replace(Regex(r"\s+|x"), " "), norm.Strip(True, False)]),
}
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
PRE_TOKENIZERS = {
    "BertPreTokenizer": pre.BertPreTokenizer(),
    "Whitespace": pre.Whitespace(),
    "Digits": pre.Sequence([pre.Digits(True), pre.WhitespaceSplit()]),
    "Punctuation": pre.Sequence([pre.Digits(False), pre.Punctuation("merged_with_next")]),
    **{name: pre.Split(Regex(pattern), "isolated") for name, pattern in PATTERNS.items()},
    **{name: pre.Split("-", name) for name in BEHAVIORS},
    **{f"{name}, inverted": pre.Split(Regex("[- ]"), name, invert=True) for name in BEHAVIORS},
}
ADDED = [
    AddedToken("yarn", single_word=True, normalized=False),
    AddedToken("Bobbín", normalized=True),
    AddedToken("<left>", lstrip=True),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("<both>", lstrip=True, rstrip=True, special=True),
    *(AddedToken(text, normalized=False) for text in ["\n\n", "\t", "<|end", "<|end|>", "纺线"]),
]
AS_BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)


def changed(tokenizer: Tokenizer, **parts: Any) -> Tokenizer:
    copy = Tokenizer.from_str(tokenizer.to_str())
    for name, part in parts.items():
        setattr(copy, name, part)
    return copy


def edited(tokenizer: Tokenizer, **model_fields: Any) -> str:
    """A field of None is left out."""
    file = json.loads(tokenizer.to_str())
    fields = (file["model"] | model_fields).items()
    return json.dumps(file | {"model": {key: value for key, value in fields if value is not None}})


def train_bpe(alphabet: list[str], **options: Any) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=len(alphabet) + 170,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>"],
        initial_alphabet=alphabet,
        show_progress=False,
        **{key: value for key, value in options.items() if key.endswith("fix")},
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def train_word_piece() -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = norm.BertNormalizer()
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    special = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]
    trainer = trainers.WordPieceTrainer(vocab_size=200, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 1), ("[SEP]", 2)]
    )
    return tokenizer


def text_variants() -> Iterator[tuple[str, str]]:
    """One for each normaliser and pre-tokenizer. Their ids show every byte and every word's end."""
    alphabet = sorted(pre.ByteLevel.alphabet())
    tokens = alphabet + [byte + "$" for byte in alphabet]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    base = Tokenizer(models.BPE(vocabulary, [], end_of_word_suffix="$"))
    for name, normalizer in NORMALIZERS.items():
        yield name, changed(base, normalizer=normalizer, pre_tokenizer=AS_BYTES).to_str()
    for name, splitter in PRE_TOKENIZERS.items():
        yield name, changed(base, pre_tokenizer=pre.Sequence([splitter, AS_BYTES])).to_str()
    yield "ByteLevel", changed(base, pre_tokenizer=pre.ByteLevel(add_prefix_space=True)).to_str()


def model_variants(bpe: Tokenizer, word_piece: Tokenizer) -> Iterator[tuple[str, str]]:
    yield "BPE", bpe.to_str()
    yield "WordPiece", word_piece.to_str()
    merges = json.loads(bpe.to_str())["model"]["merges"]
    yield "old BPE", edited(bpe, type=None, merges=[" ".join(pair) for pair in merges])
    yield "old WordPiece", edited(word_piece, type=None, max_input_chars_per_word=5)
    yield "ignore_merges", edited(bpe, ignore_merges=True, merges=merges[::2])
    yield "merges backwards", edited(bpe, merges=merges[::-1] + merges[:9])
    yield "missing bytes", train_bpe([]).to_str()
    yield "unk_token", train_bpe([], unk_token="<unk>", continuing_subword_prefix="@").to_str()
    yield "fuse_unk", train_bpe([], unk_token="<unk>", fuse_unk=True).to_str()
    yield "no decoder", json.dumps(json.loads(word_piece.to_str()) | {"decoder": None})
    yield "no cleanup", changed(word_piece, decoder=decoders.WordPiece(cleanup=False)).to_str()
    for name, tokenizer in [("BPE", bpe), ("WordPiece", word_piece)]:
        extended = changed(tokenizer)
        extended.add_tokens(ADDED)
        yield f"{name} with added tokens", extended.to_str()


def pair_variants(bpe: Tokenizer, word_piece: Tokenizer) -> Iterator[tuple[str, str]]:
    """Templates, truncation and padding."""
    swapped = processors.TemplateProcessing("<s> $A:1", "$B:2 <s> <s>:1 $A", [("<s>", 0)])
    for name, processor in {
        "ByteLevel processor": processors.ByteLevel(),
        "BertProcessing": processors.BertProcessing(("</s>", 2), ("<s>", 0)),
        "RobertaProcessing": processors.RobertaProcessing(("</s>", 2), ("<s>", 0)),
        "Sequence of processors": processors.Sequence([processors.ByteLevel(), swapped]),
    }.items():
        yield name, changed(bpe, post_processor=processor).to_str()
    for strategy, limit, side, padding in [
        ("longest_first", 12, "right", {"length": 12}),
        ("longest_first", 11, "left", {"pad_to_multiple_of": 4}),
        ("longest_first", 3, "right", {}),
        ("only_first", 12, "right", {"length": 7, "pad_to_multiple_of": 3}),
        ("only_second", 300, "left", {"pad_type_id": 1, "length": 9}),
    ]:
        limited = changed(word_piece)
        limited.enable_truncation(limit, strategy=strategy, direction=side)
        limited.enable_padding(direction=side, pad_id=3, **padding)
        yield f"{strategy} to {limit}", limited.to_str()
