"""A search's query, and the one matcher that decides what is a hit. An index only proposes texts to it."""

import functools
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from chatkeep.history.search.words import (
    fold,
    folded_lengths,
    is_inside_syllable,
    is_inside_word,
    keeps_offsets,
    split_terms,
    word_end,
)
from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, LimitExceeded
from chatkeep.model.search import Match

_SNIPPET_CHARACTERS = 200
_LEAD_CHARACTERS = 60
_STRIDE_CHARACTERS = 256
# Quotes make a phrase only as a pair that stands apart, so those of `{"a":1}` or `5"` are literal.
_PHRASE_OR_WORD = re.compile(r'"([^"]*[^"\s][^"]*)"(?!\S)|(\S+)')
_SPACE = re.compile(r"\s+")
_LONG_SPACE = re.compile(r"\s{2,}")
_ODD_SPACE = re.compile(r"\s{2,}|[^\S ]")


class Lookup(NamedTuple):
    term: str
    is_prefix: bool


class _Text:
    """Folded text. Phrases are looked for in a copy that has one space for each run of white space."""

    def __init__(self, folded: str) -> None:
        self.folded = folded

    @functools.cached_property
    def spaced(self) -> str:
        return _ODD_SPACE.sub(" ", self.folded)

    @functools.cached_property
    def _run_ends(self) -> tuple[Sequence[int], Sequence[int]]:
        """The offset after each long run of white space, in the text and in the copy."""
        in_text, in_copy = array("q", [0]), array("q", [0])
        for run in _LONG_SPACE.finditer(self.folded) if len(self.spaced) < len(self.folded) else ():
            in_copy.append(in_copy[-1] + run.start() - in_text[-1] + 1)
            in_text.append(run.end())
        return in_text, in_copy

    def to_spaced(self, offset: int) -> int:
        in_text, in_copy = self._run_ends
        at = bisect_right(in_text, offset) - 1
        shifted = in_copy[at] + offset - in_text[at]
        return min(shifted, in_copy[at + 1]) if at + 1 < len(in_copy) else shifted

    def from_spaced(self, offset: int) -> int:
        in_text, in_copy = self._run_ends
        at = bisect_right(in_copy, offset) - 1
        return in_text[at] + offset - in_copy[at]


class _Needle(NamedTuple):
    """Folded words that must follow each other, with white space between them."""

    words: list[str]
    is_prefix: bool

    def find(self, text: _Text, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The ranges that it matches, of those that begin from `start` and before `stop`."""
        if len(self.words) == 1:
            return self._find_in(text.folded, start, stop)
        found = self._find_in(text.spaced, text.to_spaced(start), text.to_spaced(stop))
        return ((text.from_spaced(low), text.from_spaced(high)) for low, high in found)

    def _find_in(self, text: str, start: int, stop: int) -> Iterator[tuple[int, int]]:
        wanted = " ".join(self.words)
        while (at := text.find(wanted, start, stop + len(wanted) - 1)) >= 0:
            end = at + len(wanted)
            is_cut_short = is_inside_syllable(text, end) or (not self.is_prefix and is_inside_word(text, end))
            if not is_cut_short and not is_inside_word(text, at):
                yield at, end
            start = max(at + 1, word_end(text, at))


class Matcher:
    def __init__(self, query: str) -> None:
        parts = _PHRASE_OR_WORD.findall(fold(query))
        self._needles = [
            _Needle((phrase or word).split(), is_prefix=bool(word) and number == len(parts))
            for number, (phrase, word) in enumerate(parts, start=1)
        ]
        count = sum(len(needle.words) for needle in self._needles)
        if not count:
            raise InvalidRequest("q cannot be blank.", "q")
        if count > limits.QUERY_WORDS:
            raise LimitExceeded(f"q has {count} words; the limit is {limits.QUERY_WORDS}.", "q")

    def lookups(self) -> list[Lookup]:
        """Terms that every matching text has, the longest first."""
        found: set[Lookup] = set()
        for needle in self._needles:
            text = " ".join(needle.words)
            words, grams, symbols = split_terms(text)
            if needle.is_prefix and word_end(text, len(text) - 1) == len(text):
                found.add(Lookup(words.pop(), True))
            found.update(Lookup(term, False) for term in (*words, *symbols))
            # The grams at the end of a run are cut short, and add nothing to the one before.
            pairs = zip(["", *grams], grams, strict=False)
            found.update(Lookup(gram, True) for before, gram in pairs if not before.endswith(gram))
        return sorted(found, key=lambda lookup: (-len(lookup.term.encode()), lookup))

    def snippet(self, text: str) -> tuple[str, list[Match]] | None:
        """The text around the first match, and the matches in it. None unless the whole query matches."""
        folded = fold(text)
        searched, first = _Text(folded), len(folded)
        for needle in self._needles:
            if (found := next(needle.find(searched, 0, len(folded)), None)) is None:
                return None
            first = min(first, found[0])
        is_aligned = keeps_offsets(text, folded)
        start = _snippet_start(text, first if is_aligned else _unfolded_offset(text, first))
        snippet = text[start : start + _SNIPPET_CHARACTERS]
        base = start if is_aligned else len(fold(text[:start]))
        ends = range(1, len(snippet) + 1) if is_aligned else list(accumulate(folded_lengths(snippet)))
        matches: list[Match] = []
        for low, high in sorted(at for needle in self._needles for at in needle.find(searched, base, base + ends[-1])):
            last = min(bisect_right(ends, high - 1 - base), len(ends) - 1)
            match = Match(bisect_right(ends, low - base), bisect_right(ends, ends[last]))  # With trailing accents.
            if matches and match.start < matches[-1].end:
                matches[-1].end = max(matches[-1].end, match.end)
            else:
                matches.append(match)
        return snippet, matches


def _unfolded_offset(text: str, folded_offset: int) -> int:
    start = 0
    while (length := len(fold(stride := text[start : start + _STRIDE_CHARACTERS]))) <= folded_offset:
        start, folded_offset = start + _STRIDE_CHARACTERS, folded_offset - length
    return start + bisect_right(list(accumulate(folded_lengths(stride))), folded_offset)


def _snippet_start(text: str, first_match: int) -> int:
    if first_match <= _LEAD_CHARACTERS:
        return 0
    space = _SPACE.search(text, first_match - _LEAD_CHARACTERS, first_match)
    return space.end() if space else first_match - _LEAD_CHARACTERS
