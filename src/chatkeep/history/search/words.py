"""What search takes for the same text, and for a word.

Folding maps each character by itself, so a text can be folded in slices, and offsets can be traced back.
"""

import functools
import re
import string
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

_TERM_CHARACTERS = 24
_SLICE_CHARACTERS = 4096
_REMEMBERED_CHARACTERS = 30_000

# Accents, Hebrew and Arabic vowel points, and what is invisible. The marks of other scripts are letters.
_IGNORED = re.compile(
    "[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670"
    "\u1ab0-\u1aff\u1dc0-\u1dff\u200c-\u200f\u2060\u20d0-\u20ff\ufb1e\ufcf2-\ufcf4\ufe00-\ufe0f\ufe20-\ufe2f"
    "\ufe70-\ufe7f\ufeff\U000e0100-\U000e01ef]"
)
# Unicode does not decompose these.
_PLAIN_FORMS = str.maketrans("øłđħı‘’“”„\u200b", 'oldhi\'\'""" ')

# Scripts in which a word can start anywhere. Folding splits a Hangul syllable into its letters.
_HANGUL_FIRSTS = "\u1100-\u115f"
_HANGUL_RESTS = "\u1160-\u11ff"
_SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_HAN_AND_KANA = "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED = _HANGUL_FIRSTS + _HANGUL_RESTS + _SOUTHEAST_ASIAN + _HAN_AND_KANA

_PUNCTUATION = frozenset(string.punctuation)
_ASCII_WORDS_ONLY = {code: chr(code) if chr(code).isalnum() else " " for code in range(128)}


class _Patterns(NamedTuple):
    word: re.Pattern[str]
    gram: re.Pattern[str]
    symbol: re.Pattern[str]


@functools.cache
def _patterns() -> _Patterns:
    """Compiled on first use, which keeps the start quick."""
    # `\w` leaves out the vowel signs of Indic scripts.
    spaced = (*range(0x700, 0xE00), *range(0xF00, 0x1000))
    marks = "".join(char for char in map(chr, spaced) if unicodedata.category(char)[0] == "M")
    more = f"[{_UNSPACED}]"
    return _Patterns(
        re.compile(f"(?:[^\\W_{_UNSPACED}]+|[{marks}]+)++"),
        re.compile(f"(?=([{_HAN_AND_KANA}]{more}?|[{_HANGUL_FIRSTS}]{more}{{,4}}|[{_SOUTHEAST_ASIAN}]{more}{{,2}}))"),
        re.compile(f"[^\\w\\s\\x00-\\x7f{_UNSPACED}{marks}]"),
    )


class _Folded(dict[int, str]):
    def __missing__(self, code: int) -> str:
        char = chr(code)
        folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", char).casefold())
        if len(folded) > 1 and unicodedata.category(char) in ("So", "Sk"):
            folded = char  # Or "Acme™" would be one word.
        folded = _IGNORED.sub("", folded).translate(_PLAIN_FORMS)
        if len(self) < _REMEMBERED_CHARACTERS:
            self[code] = folded
        return folded


_FOLDED = _Folded()


def fold(text: str) -> str:
    """Drop case, accents and width."""
    if text.isascii():
        return text.lower()
    return "".join(piece.translate(_FOLDED) for piece in _slices(text))  # Other threads run between slices.


def keeps_offsets(text: str, folded: str) -> bool:
    """Whether each character became exactly one."""
    return len(text) == len(folded) and (text.isascii() or not _IGNORED.search(text))


def folded_lengths(text: str) -> Iterator[int]:
    return map(len, map(_FOLDED.__getitem__, map(ord, text)))


def _slices(text: str) -> Iterator[str]:
    return (text[start : start + _SLICE_CHARACTERS] for start in range(0, len(text), _SLICE_CHARACTERS))


def word_end(folded: str, at: int) -> int:
    """Where the letters and digits from `at` end. Those of scripts without spaces do not count."""
    word = _patterns().word.match(folded, at)
    return word.end() if word else at


def is_inside_word(folded: str, at: int) -> bool:
    return 0 < at < len(folded) and _patterns().word.fullmatch(folded, at - 1, at + 1) is not None


def is_inside_syllable(folded: str, at: int) -> bool:
    """True between the letters of a Hangul syllable, and between a kana and its voicing mark."""
    following = folded[at : at + 1]
    return "\u1160" <= following <= "\u11ff" or following in ("\u3099", "\u309a")


class Terms(NamedTuple):
    words: list[str]
    grams: list[str]  # From each place where a word could start, in the scripts without spaces.
    symbols: set[str]


def split_terms(folded: str) -> Terms:
    symbols = {symbol for symbol in _PUNCTUATION if symbol in folded}
    if folded.isascii():
        words, grams = folded.translate(_ASCII_WORDS_ONLY).split(), []
    else:
        patterns = _patterns()
        words, grams = patterns.word.findall(folded), patterns.gram.findall(folded)
        symbols.update(patterns.symbol.findall(folded))
    if max(map(len, words), default=0) > _TERM_CHARACTERS:
        words = [word[:_TERM_CHARACTERS] for word in words]
    return Terms(words, grams, symbols)


def terms_in_slices(text: str) -> Iterator[Terms]:
    """Every term of the text, a little at a time. Words that a slice cuts add terms, which does no harm."""
    overlap = ""
    for piece in _slices(text):
        folded = overlap + fold(piece)
        yield split_terms(folded)
        overlap = folded[-_TERM_CHARACTERS:]
