"""Writes answers.gz, which the tests replay. In the repository's root:

pip install 'tokenizers==0.23.*'
python -m tests.tokenizer.make_fixtures
"""

from itertools import product
from pathlib import Path

from tokenizers.pre_tokenizers import ByteLevel

from tests.tokenizer import variants
from tests.tokenizer.answers import TEXTS, Answers, random_texts


def record_variants(answers: Answers, texts: list[str]) -> None:
    trained = variants.train_bpe(ByteLevel.alphabet()), variants.train_word_piece()
    for name, json in variants.text_variants():
        answers.start(name, json)
        answers.encode(texts)
    for name, json in variants.model_variants(*trained):
        answers.start(name, json)
        answers.encode(texts)
        answers.encode_plainly(TEXTS[9:11])
        answers.decode(texts[::2])
    for name, json in variants.pair_variants(*trained):
        answers.start(name, json)
        answers.encode(TEXTS[:3])
        answers.encode_plainly(TEXTS[:3])
        lengths = product([0, 2, 5, 8, 14, 299], repeat=2)
        answers.encode_pairs(("a " * first, "the " * second) for first, second in lengths)


if __name__ == "__main__":
    recorded = Answers()
    record_variants(recorded, TEXTS + random_texts(10, seed=0))
    recorded.write(Path(__file__).with_name("answers.gz"), level=9)
