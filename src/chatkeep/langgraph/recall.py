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
from chatkeep.langgraph.packing import Unpacker
from chatkeep.langgraph.recipes import Recipe, make, read_pieces
from chatkeep.model import limits
from chatkeep.model.checkpoints import FIRST_OTHER_NUMBER, Epoch, Loaded
from chatkeep.model.errors import SessionNotFound

_MOST_BYTES = 64 * limits.MIB
_BYTES_BESIDE_JSON = 350  # About what Python adds to a recipe.
_decode_loaded = msgspec.json.Decoder(Loaded).decode
_json_of, _content_of = attrgetter("json"), attrgetter("content")


class _Memory(NamedTuple):
    """The messages of one load. It never changes, so any thread may read it."""

    version: tuple[Epoch, int] | None
    recipes: dict[int, Recipe]
    deleted: set[int]
    newest: int
    size: int


_NOTHING = _Memory(None, {}, set(), 0, 0)


class Recall:
    """Forgetting costs only time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._memories: OrderedDict[Hashable, _Memory] = OrderedDict()
        self._size = 0

    async def load(
        self, caller: Caller, thread_id: str, query: Mapping[str, Any], serde: SerializerProtocol
    ) -> tuple[Loaded, Unpacker] | None:
        """None: there is no such thread."""
        key = (caller.user, thread_id, query["namespace"], *query.get("history_of", {}).values())
        memory = self._memories.get(key, _NOTHING)
        while True:
            try:
                loaded = await _load_whole(caller, thread_id, {**query, "from_piece": memory.newest})
            except SessionNotFound:
                self._remember(key, _NOTHING)
                return None
            needed = set(chain.from_iterable(loaded.piece_ranges()))
            numbers = msgspec.json.decode(loaded.numbers)
            made, recipes = read_pieces(loaded.pieces, serde)
            sent = dict(zip(numbers, recipes, strict=True))
            if memory is _NOTHING or _still_serves(memory, loaded, needed, sent):
                break
            memory = _NOTHING
        recalled = _only(memory.recipes, (needed & memory.recipes.keys()) - sent.keys())
        messages = dict(zip(recalled, map(make, recalled.values(), repeat(serde)), strict=True))
        messages.update(zip(numbers, made, strict=True))
        recalled |= _only(sent, needed & sent.keys())
        self._remember(key, _memory_of(loaded, needed, recalled))
        return loaded, Unpacker(serde, recalled, messages, has_deleted=len(recalled) < len(needed))

    def _remember(self, key: Hashable, memory: _Memory) -> None:
        with self._lock:
            self._size -= self._memories.pop(key, _NOTHING).size
            if 0 < memory.size <= _MOST_BYTES:
                self._memories[key] = memory
                self._size += memory.size
            while self._size > _MOST_BYTES:
                self._size -= self._memories.popitem(last=False)[1].size


def _still_serves(memory: _Memory, loaded: Loaded, needed: set[int], sent: dict[int, Recipe]) -> bool:
    # Comparing the newest piece shows a store that was restored from a backup, and has since reused its numbers.
    return not needed or (
        memory.version == (loaded.epoch, loaded.edits)
        and sent.get(memory.newest) == memory.recipes[memory.newest]
        and all(number > memory.newest for number in needed - memory.recipes.keys() - memory.deleted)
    )


def _memory_of(loaded: Loaded, needed: set[int], recipes: dict[int, Recipe]) -> _Memory:
    deleted = needed - recipes.keys()
    if max(recipes, default=0) > FIRST_OTHER_NUMBER:  # Those come with every answer.
        recipes = {number: recipe for number, recipe in recipes.items() if number < FIRST_OTHER_NUMBER}
    texts = chain(map(_json_of, recipes.values()), filter(None, map(_content_of, recipes.values())))
    size = sum(map(len, texts)) + _BYTES_BESIDE_JSON * (len(recipes) + len(deleted))
    return _Memory((loaded.epoch, loaded.edits), recipes, deleted, max(recipes), size) if recipes else _NOTHING


def _only(recipes: dict[int, Recipe], numbers: set[int]) -> dict[int, Recipe]:
    return dict(zip(numbers, map(recipes.__getitem__, numbers), strict=True))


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
