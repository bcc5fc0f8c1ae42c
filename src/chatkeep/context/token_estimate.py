"""Estimating what a text costs a model, without a tokenizer. docs/context.md has the measurements."""

import math
import string


def _classes(**members: bytes) -> bytes:
    """A table that turns each byte into the letter of its class, and any other into a dot."""
    letters = {byte: ord(letter) for letter, found in members.items() for byte in found}
    return bytes(letters.get(byte, ord(".")) for byte in range(256))


_KINDS = _classes(
    l=string.ascii_lowercase.encode(),
    U=string.ascii_uppercase.encode(),
    s=b" ",
    d=string.digits.encode(),
    # These begin the UTF-8 of Cyrillic, kana and Chinese, and of Hangul, which small vocabularies merge less.
    w=bytes([0xD0, 0xD1, *range(0xE3, 0xEA)]),
    k=bytes(range(0xEA, 0xEE)),
)
_LETTERS = _classes(l=string.ascii_lowercase.encode())
_CONSONANTS = _classes(c=b"bcdfgjkmpqvwxz", h=b"hlnrst")


def estimate_text(text: str) -> int:
    """No token is shorter than a byte, so start from the bytes and take off what tokenizers nearly always merge."""
    data = text.encode(errors="replace")
    kinds, consonants = data.translate(_KINDS), data.translate(_CONSONANTS)
    words = (b"." + data.translate(_LETTERS)).count(b".l")
    # Letters that cannot be pronounced, as in keys and hashes, are cut into short tokens.
    clusters = consonants.count(b"cc") + consonants.replace(b"h", b"c").count(b"cccc")
    merged = (
        0.75 * kinds.count(b"l")
        + 0.1 * kinds.count(b"U")
        + kinds.count(b"w")
        + 0.4 * kinds.count(b"k")
        + sum(kinds.count(pair) for pair in (b"sl", b"sU"))
        + 3 * kinds.count(b"ssss")
    )
    return math.ceil(len(data) - merged + 0.6 * words + clusters)
