"""Records the answers of Hugging Face's tokenizers, for hugging_face.cpp to replay.

The file is gzip. A record is a kind and its fields; the byte FE ends a field and FF a record, since
UTF-8 has neither. A `file` record holds the tokenizer.json that the next records are about.
"""

import gzip
import random
import zlib
from array import array
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Encoding, Tokenizer

TEXTS = [
    "",
    " ",
    "The weaver's loom isn't idle; WE'LL wind 1234567 threads, don't you think?",
    "  two  spaces,\ta tab \r\n\r\n and   \n  line ends \n",
    "Café naïve Ångström cafe\u0301 İstanbul ΟΔΥΣΣΕΥΣ Straße ǅ ﬁne ①②³ ½ Ⅷ it'ſ",
    "Нитка и игла. 糸と針、纺线。실과 바늘 \u1109\u1175\u11af 가\u11a7 خيط ٣٤ धागा ด้าย",
    "🧵👩\u200d👩\u200d👧🇫🇷 \U0001fae9 \ua7cb\u1c89's \U00011bf1\U00031350's x\u0897y \U000105c9",
    "\x00a\x04b\x1cc\x7fd\x85e\xa0f\xadg\u180e h\u200bi\u2028\u3000k\ufeffl\ufffdm\ue000\U0010ffff",
    "a\u0315\u0300\u05ae\u0323b q\u0307\u0323 \u0301 \u0344 \U00011935\U00011930 \u1dfa\u0323 ﷺ",
    "<s>wool</s> <mask> [MASK]x [SEP][sep] <|end|><|end <|endoftext|> <|im_start|>user\n",
    "yarn yarns _yarn éyarn (yarn) ²yarn YARN Bobbin BOBBÍN  <left>  <right>  \n\n\t\t <both> .",
    "a--b-c---d- $5+^`~| «x» — ¿y? ' s do not . ##ing #",
    "w" * 100 + " " + "w" * 101,
]
# What random texts are made of, besides random characters.
PARTS = sorted({word for text in TEXTS[:-1] for word in text.split(" ")} | set("".join(TEXTS)))


def random_texts(count: int, seed: int) -> list[str]:
    generator = random.Random(seed)

    def part() -> str:
        if generator.random() < 0.1:
            code = generator.randrange(generator.choice([0x80, 0x800, 0xD800, 0x20000]))
            return "?" if 0xD800 <= code < 0xE000 else chr(code)
        return generator.choice(generator.choice([PARTS, PARTS, [" ", "  ", "\n", "'s", "1"]]))

    return ["".join(part() for _ in range(generator.randrange(12))) for _ in range(count)]


def listed(*lists: Iterable[int]) -> str:
    return " | ".join(" ".join(map(str, numbers)) for numbers in lists)


def columns(encoding: Encoding) -> str:
    return listed(encoding.ids, encoding.attention_mask, encoding.type_ids)


class Answers:
    def __init__(self) -> None:
        self.records: list[bytes] = []

    def add(self, *fields: str) -> None:
        self.records.append(b"".join(field.encode() + b"\xfe" for field in fields) + b"\xff")

    def start(self, name: str, json: str) -> None:
        self.add("file", name, json)
        self.json = json
        self.tokenizer = Tokenizer.from_str(json)
        self.add("size", str(self.tokenizer.get_vocab_size()))
        for number, token in self.tokenizer.get_added_tokens_decoder().items():
            self.add("token", token.content, str(number), self.tokenizer.id_to_token(number))

    def encode(self, texts: list[str]) -> None:
        for text in texts:
            self.add("encode", text, listed(self.tokenizer.encode(text).ids))

    def encode_plainly(self, texts: list[str]) -> None:
        """With no special tokens, from the template or from the text."""
        plain = Tokenizer.from_str(self.json)
        plain.encode_special_tokens = True
        for text in texts:
            self.add("plain", text, listed(plain.encode(text, add_special_tokens=False).ids))

    def encode_pairs(self, pairs: Iterable[tuple[str, str]]) -> None:
        for first, second in pairs:
            try:
                answer = columns(self.tokenizer.encode(first, second))
            except Exception:  # the library has no class of its own
                answer = "error"
            self.add("pair", first, second, answer)

    def checksum(self, texts: list[str]) -> None:
        """For texts whose ids are too many to list."""
        for text, encoding in zip(texts, self.tokenizer.encode_batch_fast(texts), strict=True):
            self.add("checksum", text, str(zlib.crc32(array("q", encoding.ids))))

    def decode(self, texts: list[str]) -> None:
        """The texts' ids, and the same backwards, which breaks up their characters."""
        for text in texts:
            ids = self.tokenizer.encode(text).ids
            for order in (ids, ids[::-1]):
                answers = (self.tokenizer.decode(order, skip) for skip in (True, False))
                self.add("decode", listed(order), *answers)

    def write(self, path: Path, level: int) -> None:
        path.write_bytes(gzip.compress(b"".join(self.records), level, mtime=0))
