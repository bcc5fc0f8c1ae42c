"""Loading a thread without reading again the messages that its last load held.

The store is asked every time. It sends the pieces from the newest remembered one on, and says whether older ones can
have changed.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import Raw

from chatkeep.api import checkpoints
from chatkeep.client.caller import Caller
from chatkeep.langgraph.message_decoder import CachedMessage, make, read_pieces
from chatkeep.langgraph.values import Unpacker
from chatkeep.model import limits
from chatkeep.model.checkpoints import FIRST_OTHER_NUMBER, Epoch, Loaded
from chatkeep.model.errors import SessionNotFound

_MOST_BYTES = 64 * limits.MIB
_LARGE_BYTES = 8 * limits.MIB
_MOST_BYTES_OF_LARGE = 512 * limits.MIB
_BYTES_BESIDE_JSON = 350  # About what Python adds to a cached message.
_decode_loaded = msgspec.json.Decoder(Loaded).decode
_json_of, _content_of = attrgetter("json"), attrgetter("content")


class _Load(NamedTuple):
    """The messages of one load. It never changes, so any thread may read it."""

    version: tuple[Epoch, int] | None
    cached: dict[int, CachedMessage]
    deleted: set[int]
    newest: int
    size: int


_NOTHING = _Load(None, {}, set(), 0, 0)


class _Recent:
    """The loads that were made last, up to a size."""

    def __init__(self, most_bytes: int) -> None:
        self.loads: OrderedDict[Hashable, _Load] = OrderedDict()
        self._most_bytes, self._size = most_bytes, 0

    def put(self, key: Hashable, last: _Load) -> None:
        self._size -= self.loads.pop(key, _NOTHING).size
        if 0 < last.size <= self._most_bytes:
            self.loads[key] = last
            self._size += last.size
        while self._size > self._most_bytes:
            self._size -= self.loads.popitem(last=False)[1].size


class MessageCache:
    """Forgetting costs only time. Large threads, which are those with files, do not push the others out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._small, self._large = _Recent(_MOST_BYTES), _Recent(_MOST_BYTES_OF_LARGE)

    async def load(
        self, caller: Caller, thread_id: str, query: Mapping[str, Any], serde: SerializerProtocol
    ) -> tuple[Loaded, Unpacker] | None:
        """None: there is no such thread."""
        key = (caller.user, thread_id, query["namespace"], *query.get("history_of", {}).values())
        last = self._small.loads.get(key) or self._large.loads.get(key, _NOTHING)
        while True:
            try:
                loaded = await _load_whole(caller, thread_id, {**query, "from_piece": last.newest})
            except SessionNotFound:
                self._remember(key, _NOTHING)
                return None
            needed = set(chain.from_iterable(loaded.piece_ranges()))
            numbers = msgspec.json.decode(loaded.numbers)
            made, cached = read_pieces(loaded.pieces, serde)
            sent = dict(zip(numbers, cached, strict=True))
            if last is _NOTHING or _still_serves(last, loaded, needed, sent):
                break
            last = _NOTHING
        kept = _only(last.cached, (needed & last.cached.keys()) - sent.keys())
        messages = dict(zip(kept, map(make, kept.values(), repeat(serde)), strict=True))
        messages.update(zip(numbers, made, strict=True))
        kept |= _only(sent, needed & sent.keys())
        self._remember(key, _load_of(loaded, needed, kept))
        return loaded, Unpacker(serde, kept, messages, has_deleted=len(kept) < len(needed))

    def _remember(self, key: Hashable, last: _Load) -> None:
        with self._lock:
            self._small.put(key, last if last.size < _LARGE_BYTES else _NOTHING)
            self._large.put(key, _NOTHING if last.size < _LARGE_BYTES else last)


def _still_serves(last: _Load, loaded: Loaded, needed: set[int], sent: dict[int, CachedMessage]) -> bool:
    # Comparing the newest piece shows a store that was restored from a backup, and has since reused its numbers.
    return not needed or (
        last.version == (loaded.epoch, loaded.edits)
        and sent.get(last.newest) == last.cached[last.newest]
        and all(number > last.newest for number in needed - last.cached.keys() - last.deleted)
    )


def _load_of(loaded: Loaded, needed: set[int], cached: dict[int, CachedMessage]) -> _Load:
    deleted = needed - cached.keys()
    if max(cached, default=0) > FIRST_OTHER_NUMBER:  # Those come with every answer.
        cached = {number: one for number, one in cached.items() if number < FIRST_OTHER_NUMBER}
    texts = chain(map(_json_of, cached.values()), filter(None, map(_content_of, cached.values())))
    size = sum(map(len, texts)) + _BYTES_BESIDE_JSON * (len(cached) + len(deleted))
    return _Load((loaded.epoch, loaded.edits), cached, deleted, max(cached), size) if cached else _NOTHING


def _only(cached: dict[int, CachedMessage], numbers: set[int]) -> dict[int, CachedMessage]:
    return dict(zip(numbers, map(cached.__getitem__, numbers), strict=True))


async def _load_whole(caller: Caller, thread_id: str, query: dict[str, Any]) -> Loaded:
    """Pieces that are too large for one answer come in several, which must all be of one moment."""

    async def ask(**more: object) -> Loaded:
        parameters = query | more | {"in_parts": True}
        return _decode_loaded(
            await caller.send(checkpoints.load_checkpoint, {"session_id": thread_id}, query=parameters)
        )

    def moment(answer: Loaded) -> object:
        return answer.epoch, answer.edits, answer.piece_ranges()

    whole = part = await ask()
    if not whole.has_more:
        return whole
    pieces: dict[int, Raw] = {}
    while True:
        numbers = msgspec.json.decode(part.numbers, type=list[int])
        pieces.update(zip(numbers, msgspec.json.decode(part.pieces, type=list[Raw]), strict=True))
        if not part.has_more:
            break
        part = await ask(checkpoint_id=whole.checkpoint_id, from_piece=max(numbers))
        if moment(part) != moment(whole):
            whole = part = await ask()
            pieces.clear()
    whole.numbers, whole.pieces = (
        Raw(msgspec.json.encode(list(pieces))),
        Raw(msgspec.json.encode(list(pieces.values()))),
    )
    return whole
