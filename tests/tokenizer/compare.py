"""Compares spool with Hugging Face's tokenizers at length. In the repository's root:

    pip install 'tokenizers==0.23.*' huggingface_hub
    python -m tests.tokenizer.compare build/tests/tokenizer/test_tokenizer [PART...]

`published` downloads seven models' tokenizer.json and tries random texts on them, `random` tries
random texts on every component, and `unicode` tries every code point. The default is all three.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download

from tests.tokenizer import variants
from tests.tokenizer.answers import TEXTS, Answers, random_texts
from tests.tokenizer.make_fixtures import record_variants

MODELS = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-MiniLM-L6-v2",
]
# Between them, these use every table and class.
BY_CODE_POINT = "BERT|NFC|NFKD|BertPreTokenizer|Whitespace|Digits|ByteLevel|by case|classes"


def published(answers: Answers) -> None:
    pages = [path.read_text() for path in sorted(Path("docs").glob("*.md"))]
    texts = TEXTS + random_texts(3000, seed=1)
    for model in MODELS:
        answers.start(model, Path(hf_hub_download(model, "tokenizer.json")).read_text())
        answers.encode(texts)
        answers.checksum(pages)
        answers.encode_plainly(texts[:300])
        answers.decode(texts[:300])
        answers.encode_pairs(zip(texts[:300], texts[1:], strict=False))


def random(answers: Answers) -> None:
    record_variants(answers, random_texts(1000, seed=2))


def unicode(answers: Answers) -> None:
    """A class's end shows in a plain run. Where scripts are dense, each also gets neighbours."""
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    texts = ["".join(characters[start : start + 1025]) for start in range(0, len(characters), 1024)]
    dense = [each for each in characters if not "\u3400" < each < "\ua000" and each < "\U00020000"]
    for start in range(0, len(dense), 256):
        texts.append("".join(f"a{each}\u0323!{each}1" for each in dense[start : start + 256]))
    for name, json in variants.text_variants():
        if name in BY_CODE_POINT.split("|"):
            answers.start(name, json)
            answers.checksum(texts)


def main() -> None:
    parts = {"published": published, "random": random, "unicode": unicode}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    answers = Answers()
    for part in arguments.parts:
        parts[part](answers)
    with tempfile.TemporaryDirectory() as folder:
        answers.write(Path(folder) / "answers.gz", level=1)
        command = [arguments.program, "--test-case=*Hugging Face*", "--abort-after=20"]
        sys.exit(subprocess.run(command, env=os.environ | {"SPOOL_FIXTURES": folder}).returncode)


if __name__ == "__main__":
    main()
