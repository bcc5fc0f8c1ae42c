"""Estimating what a text costs a model, without a tokenizer.

Each character has a cost, and so have a few patterns at which tokenizers cut. The costs are in fiftieths of a token,
and were fitted to come out about a fifth above o200k_base. docs/context.md has the measurements.
"""

import math
import string

_ONE_TOKEN = 50
_ASCII = bytes(range(128))
_CONSONANTS = "bcdfghjklmnpqrstvwxyz"

# First and last code point, and the cost. A later row overrides an earlier one.
_RANGE_COSTS = [
    # What is not listed costs a token for each byte of its UTF-8, which is the most that it can.
    (0x0000, 0x007F, 50),
    (0x0080, 0x07FF, 100),
    (0x0800, 0xFFFF, 150),
    (0x10000, 0x10FFFF, 200),
    (0x00A0, 0x02BF, 52),  # Accented Latin
    (0x0370, 0x03FF, 24),  # Greek
    (0x0400, 0x04FF, 84),  # Cyrillic. A letter that Russian lacks marks a language with fewer whole words.
    (0x0410, 0x044F, 17),  # Russian
    (0x0530, 0x058F, 21),  # Armenian
    (0x05D0, 0x05FF, 27),  # Hebrew, without vowel points
    (0x0600, 0x06FF, 22),  # Arabic
    (0x0900, 0x09FF, 22),  # Devanagari, Bengali
    (0x0A00, 0x0A7F, 36),  # Gurmukhi
    (0x0A80, 0x0AFF, 25),  # Gujarati
    (0x0B00, 0x0B7F, 72),  # Odia
    (0x0B80, 0x0BFF, 23),  # Tamil
    (0x0C00, 0x0C7F, 30),  # Telugu
    (0x0C80, 0x0D7F, 25),  # Kannada, Malayalam
    (0x0D80, 0x0DFF, 37),  # Sinhala
    (0x0E00, 0x0E7F, 25),  # Thai
    (0x0E80, 0x0FFF, 109),  # Lao, Tibetan
    (0x1000, 0x109F, 33),  # Myanmar
    (0x10A0, 0x10FF, 20),  # Georgian
    (0x1200, 0x139F, 118),  # Ethiopic
    (0x1780, 0x17FF, 36),  # Khmer
    (0x1E00, 0x1EFF, 20),  # Vietnamese
    (0x2000, 0x206F, 50),  # Punctuation
    (0x2070, 0x27BF, 80),  # Symbols
    (0x3000, 0x30FF, 41),  # Kana, CJK punctuation
    (0x4E00, 0x9FFF, 100),  # Chinese characters
    (0xAC00, 0xD7AF, 44),  # Hangul
    (0xFE0F, 0xFF20, 50),  # The emoji selector, full-width punctuation
    (0x1F000, 0x1FAFF, 130),  # Emoji
]
# The first level of GB 2312 is the 3,755 commonest Chinese characters.
_COMMON_CHINESE = "".join(
    bytes([row, cell]).decode("gb2312", "ignore") for row in range(0xB0, 0xD8) for cell in range(0xA1, 0xFF)
)
_CHARACTER_COSTS = {
    # The letters that English uses least mark the languages whose words are cut into most pieces.
    "cehmnoprstw": 6,
    "abdfgiluy": 21,
    "jkqvxz": 39,
    string.ascii_uppercase: 18,
    string.digits: 19,
    string.punctuation: 29,
    " ": 6,
    "\t\n\r": 30,
    "ټځڅډړږښګڼۍې": 70,  # Pashto
    "ъ": 160,  # Nearly always Bulgarian
    _COMMON_CHINESE: 49,
}


def _classes(other: str, **members: str) -> bytes:
    """A table that turns each ASCII byte into the letter of its class."""
    letters = {ord(character): ord(letter) for letter, found in members.items() for character in found}
    return bytes(letters.get(byte, ord(other)) for byte in range(256))


_SHAPES = _classes(".", l=string.ascii_lowercase, U=string.ascii_uppercase, _=" ", p=string.punctuation + string.digits)
_SOUNDS = _classes(".", c=_CONSONANTS + _CONSONANTS.upper(), v="aiou", _=" ")
_DIGITS = _classes(".", d=string.digits)


def _cost_table() -> bytes:
    costs = bytearray(0x110000)
    for first, last, cost in _RANGE_COSTS:
        costs[first : last + 1] = bytes([cost]) * (last + 1 - first)
    for characters, cost in _CHARACTER_COSTS.items():
        for character in characters:
            costs[ord(character)] = cost
    return bytes(costs)


_COSTS = _cost_table()
_ASCII_COSTS = _COSTS[:128] + bytes(128)


def estimate_text(text: str) -> int:
    data = text.encode(errors="replace")
    # Bytes translate much faster than characters, so only what is not ASCII goes the slow way.
    others = data.translate(None, _ASCII).decode()
    characters = sum(data.translate(_ASCII_COSTS)) + sum(others.translate(_COSTS).encode("latin-1"))
    shapes, sounds = data.translate(_SHAPES), data.translate(_SOUNDS)
    cuts = (
        60 * (b"." + data.translate(_DIGITS)).count(b".d")  # A number begins a token.
        + 30 * shapes.count(b"_p")  # No word takes in this space.
        + 25 * shapes.count(b"lU")  # A capital begins a word.
        + 115 * sounds.count(b"cccc")  # Keys and hashes cannot be pronounced.
        + 23 * sounds.count(b"v_")  # Few English words end so, and most in Swahili and Zulu do.
    )
    return math.ceil((characters + cuts) / _ONE_TOKEN)
