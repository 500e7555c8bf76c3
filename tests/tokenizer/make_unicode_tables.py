"""Writes io/tokenizer/unicode_tables.inc, by trying Hugging Face's tokenizers on every code point.

    pip install 'tokenizers==0.23.*'
    python tests/tokenizer/make_unicode_tables.py

It needs Python 3.11, whose Unicode 14 is that of the oldest PCRE2 that spool supports.
"""

import sys
import textwrap
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

from tokenizers import Regex, normalizers, pre_tokenizers

OUTPUT = Path(__file__).parents[2] / "io" / "tokenizer" / "unicode_tables.inc"
CHARACTERS = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
NOT_ASCII = CHARACTERS[128:]


def ranges(characters: Iterable[str]) -> list[str]:
    runs: list[list[int]] = []
    for code in sorted(map(ord, characters)):
        if runs and runs[-1][1] == code - 1:
            runs[-1][1] = code
        else:
            runs.append([code, code])
    return [f"{{{first:#x},{last:#x}}}" for first, last in runs]


def table(comment: str, declaration: str, rows: Iterable[str]) -> str:
    body = textwrap.fill(", ".join(rows), 98, initial_indent="  ", subsequent_indent="  ")
    return f"\n// {comment}\nconstexpr {declaration}[] = {{\n{body}}};\n"


def removed_by(change: Callable[[str], str], characters: list[str] = NOT_ASCII) -> set[str]:
    return set(characters) - set(change("".join(characters)))


def changed_by(change: Callable[[str], str], form: str = "{}") -> dict[str, str]:
    results = change("\n".join(map(form.format, NOT_ASCII))).split("\n")
    pairs = zip(NOT_ASCII, results, strict=True)
    return {before: after for before, after in pairs if after != form.format(before)}


def bert(clean: bool = False, chinese: bool = False, strip: bool = False) -> Callable[[str], str]:
    return normalizers.BertNormalizer(clean, chinese, strip, False).normalize_str


def words(splitter: pre_tokenizers.PreTokenizer, text: str) -> list[str]:
    return [word for word, _ in splitter.pre_tokenize_str(text)]


def without(pattern: str) -> Callable[[str], str]:
    return normalizers.Replace(Regex(pattern), "").normalize_str


def recent_categories() -> Iterable[str]:
    assigned = without(r"[\p{Cn}\p{Co}]+")("".join(NOT_ASCII))
    for name in sorted(set(map(unicodedata.category, assigned)) - {"Cn"}):
        members = removed_by(without(rf"\p{{{name}}}+"), list(assigned))
        for run in ranges(each for each in members if unicodedata.category(each) != name):
            yield f'{{{run},"{name}"}}'


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        sys.exit("make_unicode_tables: run it with Python 3.11")
    # NFKD moves the second mark before the first, unless a character of class 0 parts them.
    normalized = set(changed_by(normalizers.NFKD().normalize_str, "\u0345{}\u0334"))
    decomposed = removed_by(normalizers.NFD().normalize_str)
    clean = bert(clean=True)
    punctuation = pre_tokenizers.Punctuation("removed")
    digits = words(pre_tokenizers.Digits(True), "a".join(["", *NOT_ASCII, ""]))
    lower = changed_by(normalizers.Lowercase().normalize_str)
    sets = {
        "controls": (
            "What BertNormalizer cleans away.",
            {each for each in removed_by(clean) if not each.isspace() or not clean(each)},
        ),
        "chinese": (
            "What BertNormalizer puts between spaces.",
            set(changed_by(bert(chinese=True))),
        ),
        "nonspacing_marks": (
            "What BertNormalizer strips after NFD.",
            removed_by(bert(strip=True)) - decomposed,
        ),
        "marks": (
            "What StripAccents strips.",
            removed_by(normalizers.StripAccents().normalize_str),
        ),
        "punctuation": (
            "Where BertPreTokenizer and Punctuation split.",
            removed_by(lambda text: "".join(words(punctuation, text))),
        ),
        "numbers": ("Where Digits splits.", {word for word in digits if "a" not in word}),
        "normalizable": ("What has a decomposition or a combining class.", normalized),
    }
    text = "// Written by tests/tokenizer/make_unicode_tables.py. ASCII is left out.\n"
    text += "// clang-format off\n"
    for name, (comment, members) in sets.items():
        text += table(comment, f"CodeRange {name}", ranges(members))
    text += table(
        "The lower case of the capitals that are newer than Unicode 14.",
        "CasePair recent_capitals",
        (f"{{{ord(c):#x},{ord(small):#x}}}" for c, small in lower.items() if small != c.lower()),
    )
    text += table(
        "The general categories in regular expressions that are newer than Unicode 14.",
        "CategoryRange recent_categories",
        recent_categories(),
    )
    OUTPUT.write_text(text)


if __name__ == "__main__":
    main()
