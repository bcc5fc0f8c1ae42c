"""Cutting the messages out of a graph's values, and putting them back."""

import base64
import copy
import dataclasses
import hashlib
import zlib
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress, count, repeat
from operator import attrgetter, not_
from typing import Any

import msgspec
import pydantic
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Send
from msgspec import Raw

from chatkeep.langgraph import messages
from chatkeep.langgraph.filling import load_filled
from chatkeep.langgraph.message_decoder import CachedMessage, make
from chatkeep.langgraph.messages import is_message
from chatkeep.model.checkpoints import FIRST_PROVISIONAL, Hole, NewPiece, Value, from_runs, to_runs

# The numbers of the pieces that a thread is known to have. A key is made from a hash, so it holds no text.
Known = dict[Hashable, int]
Path = list[str | int]

_LARGEST_INLINE_BYTES = 256
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


class Packer:
    """Packs the values of one request, and gathers the pieces that the thread is not known to have."""

    def __init__(self, serde: SerializerProtocol, known: Known, cuts_messages: bool) -> None:
        self.pieces: list[NewPiece] = []
        self.provisional: Known = {}
        self._serde = serde
        self._known = known
        self._holes: list[Hole] = []
        self._is_input = False
        self._cuts_messages = cuts_messages
        self._keeps_lengths = False

    def pack(self, value: Any, *, is_input: bool) -> Value:
        self._holes, self._is_input = [], is_input
        value_type, data = self._serde.dumps_typed(
            self._hollow(value, [], in_model=False) if self._cuts_messages else value
        )
        if len(data) <= _LARGEST_INLINE_BYTES:
            return Value(value_type, bytes(data), self._holes)
        digest = hashlib.sha256(data).hexdigest()[:32]
        number = self._find(digest)
        if number is None:
            blob = Raw(msgspec.json.encode(zlib.compress(data, level=1)))
            number = self._add(digest, NewPiece(blob, "blob", id=digest))
        return Value(value_type, b"", self._holes, number)

    def _hollow(self, value: Any, path: Path, in_model: bool) -> Any:
        """The value without its messages. The value itself is never changed.

        A Pydantic model is validated when it is loaded, so what is left inside one keeps its types.
        """
        if is_message(value):
            self._cut([value], path, None)
            return messages.blank(value) if in_model else []
        if type(value) is list or (type(value) is tuple and not in_model):
            return self._hollow_list(value, path, in_model)
        if type(value) is deque:
            return value if (rest := self._hollow_list(value, path, in_model)) is value else deque(rest, value.maxlen)
        if isinstance(value, dict):
            changes = self._hollow_members(value.items(), path, in_model)
            return value | changes if changes else value
        if isinstance(value, pydantic.BaseModel):
            return self._hollow_model(value, path)
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            lists = [(name, item) for name, item in value._asdict().items() if type(item) in (list, dict)]
            return value._replace(**self._hollow_members(lists, path, in_model))  # type: ignore[attr-defined]
        if isinstance(value, Send) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
            names = ["arg"] if isinstance(value, Send) else [field.name for field in dataclasses.fields(value)]
            if changes := self._hollow_members([(n, getattr(value, n)) for n in names if n[0] != "_"], path, in_model):
                value = copy.copy(value)
                for name, hollow in changes.items():
                    object.__setattr__(value, name, hollow)
        return value

    def _hollow_model(self, model: pydantic.BaseModel, path: Path) -> pydantic.BaseModel:
        # Computed fields are worked out as it is stored, and may look at its last message.
        outer, self._keeps_lengths = self._keeps_lengths, self._keeps_lengths or bool(type(model).model_computed_fields)
        changes = self._hollow_members(model, path, True)
        self._keeps_lengths = outer
        return model.model_copy(update=changes) if changes else model

    def _hollow_members(self, members: Iterable[tuple[Any, Any]], path: Path, in_model: bool) -> dict[Any, Any]:
        """Those that held messages."""
        return {
            name: hollow
            for name, item in members
            if type(item) not in _SCALARS
            and type(name) in (str, int)
            and (hollow := self._hollow(item, [*path, name], in_model)) is not item
        }

    def _hollow_list(self, items: Sequence[Any], path: Path, in_model: bool) -> Any:
        kinds = set(map(type, items))
        if kinds <= _SCALARS:
            return items
        if self._keeps_lengths:
            blanks = self._hollow_members(enumerate(items), path, in_model)
            return [blanks.get(place, item) for place, item in enumerate(items)] if blanks else items
        if kinds <= messages.PLAIN_CLASSES:
            self._cut(list(items), path, 0)
            return []
        holes_before = len(self._holes)
        rest: list[Any] = []
        run: list[Any] = []
        for item in items:
            if is_message(item):
                run.append(item)
                continue
            self._cut(run, path, len(rest))
            run = []
            rest.append(self._hollow(item, [*path, len(rest)], in_model))
        self._cut(run, path, len(rest))
        return rest if len(self._holes) > holes_before else items

    def _cut(self, run: list[Any], path: Path, index: int | None) -> None:
        if not run:
            return
        roles = {}
        if self._is_input:
            for place, message in enumerate(run):
                if expanded := messages.expand_shorthand(message):
                    roles[place], run[place] = message["role"], expanded
        numbers = list(map(self._known.get, messages.quick_keys(run), repeat(0)))
        repeats: Counter[Hashable] = Counter()
        for place in compress(count(), map(not_, numbers)):
            numbers[place] = self._number_of(run[place], repeats)
        self._holes.append(Hole(path, index, to_runs(numbers), roles))

    def _number_of(self, message: Any, repeats: Counter[Hashable]) -> int:
        form = messages.form_of(message, messages.quick_form(message), self._serde)
        key, occurrence = _key_of(form.id, form.content, repeats)
        return self._find(key) or self._add(key, messages.to_piece(message, form, occurrence))

    def _find(self, key: Hashable) -> int | None:
        return self._known.get(key) or self.provisional.get(key)

    def _add(self, key: Hashable, piece: NewPiece) -> int:
        self.provisional[key] = FIRST_PROVISIONAL + len(self.pieces)
        self.pieces.append(piece)
        return self.provisional[key]


class Unpacker:
    """Unpacks the values of one answer, and notes which pieces the thread has."""

    def __init__(
        self, serde: SerializerProtocol, cached: dict[int, CachedMessage], made: dict[int, Any], has_deleted: bool
    ) -> None:
        self._serde = serde
        self._cached = cached
        self._unused = made
        self._has_deleted = has_deleted
        # By channel, the calls of the last message so far, and whether a deleted message has come since.
        self._endings: dict[str, tuple[set[object], bool]] = {}
        self.known: Known = dict(zip(map(attrgetter("key"), cached.values()), cached, strict=True))
        self._has_keyless = self.known.pop(None, None) is not None

    def _take(self, number: int) -> Any:
        """Two values may hold one piece, and each gets objects of its own. None: its message was deleted."""
        if number in self._unused:
            return self._unused.pop(number)
        return make(self._cached[number], self._serde) if number in self._cached else None

    def unpack(self, packed: Value, channel: str = "") -> Any:
        """A channel's values are to be unpacked oldest first."""
        data = packed.data
        if packed.blob:
            data = zlib.decompress(base64.b64decode(self._take(packed.blob)))
            self.known[hashlib.sha256(data).hexdigest()[:32]] = packed.blob
        fillings = [(hole, self._messages_of(hole, channel)) for hole in packed.holes]
        return load_filled(self._serde, packed.type, data, fillings)

    def _messages_of(self, hole: Hole, channel: str) -> list[Any]:
        numbers = from_runs(hole.runs)
        found = list(map(self._take, numbers))
        if self._has_keyless:
            repeats: Counter[Hashable] = Counter()
            for number, message in zip(numbers, found, strict=True):
                if message is not None and (content := self._cached[number].content):
                    message_id = message.get("id") if type(message) is dict else message.id
                    self.known.setdefault(_key_of(message_id, content, repeats)[0], number)
        for place, role in hole.roles.items():
            if 0 <= place < len(found) and (message := found[place]) is not None:
                found[place] = {"role": role, "content": message.content, "id": message.id}
        return self._without_deleted(found, channel) if self._has_deleted else found

    def _without_deleted(self, found: list[Any], channel: str) -> list[Any]:
        """The results of a deleted message's calls go with it, since providers refuse a result with no call."""
        calls, follows_deleted = self._endings.get(channel, (set(), False))
        kept = []
        for message in found:
            if message is None:
                follows_deleted = True
            elif (call_id := messages.answered_call(message)) is None:
                calls, follows_deleted = messages.call_ids(message), False
                kept.append(message)
            elif call_id in calls or not follows_deleted:
                kept.append(message)
        self._endings[channel] = calls, follows_deleted
        return kept


def _key_of(message_id: object, content: bytes, repeats: Counter[Hashable]) -> tuple[Hashable, int]:
    """Also return how many equal messages without an id came before it in its list."""
    if isinstance(message_id, str) and message_id:
        return (message_id, hash(content)), 0
    occurrence = repeats[content]
    repeats[content] += 1
    return (occurrence, hash(content)), occurrence
