"""How a segment is stored.

Its documents are numbered newest first, and `search_keys` lists their keys in that order. Its terms are sorted and
cut into pages of lines. A line is a term, a tab, and one character for each document that has the term.
"""

import functools
import heapq
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from chatkeep.history.search.documents import Document, Key
from chatkeep.history.search.invalidation import State
from chatkeep.history.search.matching import Lookup
from chatkeep.history.search.words import terms_in_slices
from chatkeep.history.time_slices import Pace
from chatkeep.model import limits
from chatkeep.storage import Database, Transaction

# So that a document's character takes at most two bytes of UTF-8.
MAX_DOCUMENTS = 2000
MAX_WEIGHT = limits.MIB

_FIRST_CHARACTER = ord(" ")
_ALL_DOCUMENTS = "".join(chr(_FIRST_CHARACTER + number) for number in range(MAX_DOCUMENTS))
_LAST_CHARACTER = "\U0010ffff"
_TERMS_PER_DOCUMENT = 50_000
_TERMS_PER_SORT = 4000
_PAGE_CHARACTERS = 800
_KEY = struct.Struct(">qq")
_KEYS_PER_ROW = 32
KEY_ROWS_PER_SEGMENT = 64


class Segment(NamedTuple):
    id: int
    size: int
    weight: int
    newest: int
    oldest: int
    state: int
    unindexed: str  # The documents that had too many terms, which every search is offered.

    @property
    def documents(self) -> str:
        return _ALL_DOCUMENTS[: self.size]

    @property
    def needs_scanning(self) -> bool:
        return self.state >= State.OUTDATED


SEGMENT_COLUMNS = ", ".join(Segment._fields)


def role_term(role: str) -> str:
    """No text has a term that starts with a space."""
    return f" {role}"


class Builder:
    """Gathers documents into a segment."""

    def __init__(self, pace: Pace) -> None:
        self.weight = 0
        self._pace = pace
        self._terms: dict[Key, tuple[str, ...] | None] = {}

    @property
    def size(self) -> int:
        return len(self._terms)

    @property
    def keys(self) -> list[Key]:
        return sorted(self._terms, reverse=True)

    @property
    def unindexed(self) -> str:
        return "".join(char for char, key in zip(_ALL_DOCUMENTS, self.keys, strict=False) if self._terms[key] is None)

    async def add(self, document: Document) -> None:
        terms = {role_term(document.role)} if document.role else set()
        for words, grams, symbols in terms_in_slices(document.text):
            terms.update(words, grams, symbols)
            if len(terms) > _TERMS_PER_DOCUMENT:
                break
            await self._pace.rest_if_due()
        self._terms[document.key] = tuple(terms) if len(terms) <= _TERMS_PER_DOCUMENT else None
        self.weight += min(len(document.text), MAX_WEIGHT // 4)

    async def pages(self) -> list[tuple[str, str]]:
        """Each page's last term, and its lines."""
        postings: defaultdict[str, list[str]] = defaultdict(list)
        for char, key in zip(_ALL_DOCUMENTS, self.keys, strict=False):
            for term in self._terms[key] or ():
                postings[term].append(char)
            await self._pace.rest_if_due()
        terms, runs = list(postings), []
        for start in range(0, len(terms), _TERMS_PER_SORT):  # One sort of them all would stall the event loop.
            runs.append(sorted(terms[start : start + _TERMS_PER_SORT]))
            await self._pace.rest_if_due()
        pages, page, last_term = [], "", ""
        for term in heapq.merge(*runs):
            line = f"\n{term}\t{''.join(postings.pop(term))}"
            if page and len(page) + len(line) > _PAGE_CHARACTERS:
                pages.append((last_term, page))
                page = ""
                await self._pace.rest_if_due()
            page, last_term = page + line, term
        return [*pages, (last_term, page)] if page else pages


async def insert_segment(
    tx: Transaction, owner_id: int, built: Builder, pages: Sequence[tuple[str, str]] | None
) -> int:
    keys = built.keys
    [(segment,)] = await tx.fetch(
        "INSERT INTO search_segments (owner, size, weight, newest, oldest, state, unindexed) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id",
        *(owner_id, len(keys), built.weight, keys[0][0], keys[-1][0]),
        *(int(State.BARE if pages is None else State.BUILT), built.unindexed),
    )
    await tx.execute_many(
        "INSERT INTO search_keys (id, owner, packed) VALUES ($1, $2, $3)",
        [
            (_key_row(segment, at), owner_id, b"".join(_KEY.pack(*key) for key in keys[at : at + _KEYS_PER_ROW]))
            for at in range(0, len(keys), _KEYS_PER_ROW)
        ],
    )
    if pages:
        await tx.execute_many(
            "INSERT INTO search_pages (owner, segment, last_term, body) VALUES ($1, $2, $3, $4)",
            [(owner_id, segment, *page) for page in pages],
        )
    return int(segment)


async def delete_segment(tx: Transaction, owner_id: int, segment: int) -> bool:
    """Return whether it was still there."""
    was_there = await tx.execute("DELETE FROM search_segments WHERE owner = $1 AND id = $2", owner_id, segment)
    await tx.apply("DELETE FROM search_pages WHERE owner = $1 AND segment = $2", owner_id, segment)
    rows = (_key_row(segment, 0), _key_row(segment + 1, 0))
    await tx.apply("DELETE FROM search_keys WHERE owner = $1 AND id >= $2 AND id < $3", owner_id, *rows)
    return bool(was_there)


def _key_row(segment: int, number: int) -> int:
    return segment * KEY_ROWS_PER_SEGMENT + number // _KEYS_PER_ROW


async def read_keys(reader: Database | Transaction, owner_id: int, wanted: Mapping[int, str]) -> dict[int, list[Key]]:
    """The keys of these documents, by segment. Those of a segment that is gone are left out."""
    numbers = {segment: [ord(char) - _FIRST_CHARACTER for char in chars] for segment, chars in wanted.items()}
    ids = list({_key_row(segment, number) for segment in numbers for number in numbers[segment]})
    sql = "SELECT id, packed FROM search_keys WHERE owner = $1 AND id = ANY($2)"
    rows = {row[0]: row[1] for row in await reader.fetch(sql, owner_id, ids)} if ids else {}
    return {
        segment: [
            _KEY.unpack_from(packed, number % _KEYS_PER_ROW * _KEY.size)
            for number in numbers[segment]
            if (packed := rows.get(_key_row(segment, number)))
        ]
        for segment in numbers
    }


async def propose(
    db: Database, owner_id: int, segments: Iterable[Segment], lookups: Sequence[Lookup], pace: Pace
) -> dict[int, str]:
    """Each segment's documents that may have all of the terms, newest first. A segment that is gone offers them all."""
    by_id = {segment.id: segment for segment in segments}
    proposed = {segment.id: segment.documents for segment in by_id.values()}
    if by_id and lookups:
        args = [
            arg
            for lookup in lookups
            for arg in (lookup.term, lookup.term + _LAST_CHARACTER * lookup.is_prefix, _line_start(lookup))
        ]
        for segment, *pages in await db.fetch(_pages_sql(len(lookups)), owner_id, list(by_id), *args):
            await pace.rest_if_due()
            found = _with_all_terms(lookups, pages).union(by_id[segment].unindexed)
            proposed[segment] = "".join(sorted(found))
    return proposed


def _line_start(lookup: Lookup) -> str:
    return f"\n{lookup.term}" if lookup.is_prefix else f"\n{lookup.term}\t"


@functools.cache
def _pages_sql(lookups: int) -> str:
    """For each range of terms, the pages that end inside it, and the one after them if it has any."""
    pages = "FROM search_pages WHERE segment = search_segments.id AND last_term >="
    columns = ", ".join(
        f"(SELECT string_agg(body, '') {pages} ${low} AND last_term < ${low + 1}), "
        f"(SELECT CASE WHEN strpos(body, ${low + 2}) > 0 THEN body END {pages} ${low + 1} ORDER BY last_term LIMIT 1)"
        for low in range(3, 3 + 3 * lookups, 3)
    )
    usable = f"owner + 0 = $1 AND id = ANY($2) AND state < {State.OUTDATED:d}"
    return f"SELECT id, {columns} FROM search_segments WHERE {usable}"


def _with_all_terms(lookups: Sequence[Lookup], pages: Sequence[str | None]) -> set[str]:
    postings = []
    for number, lookup in enumerate(lookups):
        lines = (pages[2 * number] or "") + (pages[2 * number + 1] or "")
        starts = lines.split(_line_start(lookup))[1:]
        if not starts:
            return set()
        postings.append("".join(start.partition("\n")[0].rpartition("\t")[2] for start in starts))
    shortest, *others = sorted(postings, key=len)
    return set(shortest).intersection(*others)
