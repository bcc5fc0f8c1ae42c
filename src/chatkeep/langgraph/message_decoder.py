"""Pieces back to messages. Every load needs objects of its own, so the cache holds JSON and not objects."""

import base64
from collections.abc import Hashable
from itertools import repeat
from typing import Any

import msgspec
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import Raw, Struct

from chatkeep.client.requests import decode_answer
from chatkeep.langgraph.messages import CLASSES, EXACT_KEY, PLAIN_CLASSES, key_of, plain_forms, quick_form

_FIELD_NAMES = {kind: set(kind.model_fields) for kind in PLAIN_CLASSES}


class CachedMessage(Struct, frozen=True, gc=False):
    kind: type[BaseMessage] | None
    json: bytes  # The fields of that kind of message or, with no kind, the whole piece.
    key: Hashable  # The message's, unless that depends on its list or on the serializer.
    content: bytes | None = None  # What the key is then made from.


class StoredPiece(Struct, gc=False):
    """A piece, or the entry that holds it."""

    message: Any  # A dict, or a blob's text.
    format: str = "chat"


_decode_piece = msgspec.json.Decoder(StoredPiece, float_hook=float).decode
_decode_pieces = msgspec.json.Decoder(list[StoredPiece], float_hook=float).decode


def read_pieces(joined: Raw, serde: SerializerProtocol) -> tuple[list[Any], list[CachedMessage]]:
    """Each piece's message, or blob's text, and what the cache keeps of it."""
    pieces = _decode_pieces(joined)
    made = list(map(from_piece, pieces, repeat(serde)))
    has_exact_forms = any([EXACT_KEY in piece.message for piece in pieces])  # noqa: C419 (a generator is slower)
    if not has_exact_forms and (plain := plain_forms(made)):
        return made, list(map(CachedMessage, map(type, made), *plain))
    return made, list(map(_to_cached, pieces, made, msgspec.json.decode(joined, type=list[Raw])))


def make(cached: CachedMessage, serde: SerializerProtocol) -> Any:
    if cached.kind is None:
        return from_piece(_decode_piece(cached.json), serde)
    return _assemble(cached.kind, decode_answer(cached.json))


def from_piece(piece: StoredPiece, serde: SerializerProtocol) -> Any:
    """A message, which takes the piece's objects for its own, or a blob's text."""
    stored = piece.message
    if EXACT_KEY in stored and (exact := _exact_form(piece)):
        return serde.loads_typed(exact)
    if piece.format == "chat" or piece.format == "blob":
        return stored
    kind, fields = CLASSES[stored["type"]], stored["data"]
    is_of_this_version = fields.keys() == _FIELD_NAMES[kind]  # Of LangChain.
    return _assemble(kind, fields) if is_of_this_version else kind(**fields)


def _assemble(kind: type[BaseMessage], fields: dict[str, Any]) -> BaseMessage:
    """It was valid when it was stored. Validating it again would be most of the cost of a load."""
    return kind.model_construct(**fields)


def _to_cached(piece: StoredPiece, message: Any, stored: Raw) -> CachedMessage:
    if exact := _exact_form(piece):
        return CachedMessage(None, bytes(stored), None, exact[1])
    quick = quick_form(message)
    key = key_of(quick)
    if quick and type(message) in PLAIN_CLASSES:
        return CachedMessage(type(message), quick[1], key, None if key else quick[1])
    return CachedMessage(None, bytes(stored), key, quick[1] if quick and not key else None)


def _exact_form(piece: StoredPiece) -> tuple[str, bytes] | None:
    """What the serializer made of a message that is not plain data."""
    exact = None if piece.format == "blob" else piece.message.get(EXACT_KEY)
    return None if exact is None else (exact[0], base64.b64decode(exact[1]))
