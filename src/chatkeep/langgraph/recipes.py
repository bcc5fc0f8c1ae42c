"""Pieces back to messages. Every load needs objects of its own, and a recipe makes them without the store's help."""

import base64
from collections.abc import Hashable
from itertools import repeat
from typing import Any

import msgspec
import pydantic
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import Raw, Struct

from chatkeep.client.requests import decode_answer
from chatkeep.langgraph.messages import CLASSES, EXACT_KEY, PLAIN_CLASSES, key_of, plain_forms, quick_form

_FIELD_NAMES = {kind: set(kind.model_fields) for kind in PLAIN_CLASSES}
_new, _set = object.__new__, object.__setattr__
_set_extra, _set_names, _set_private = (
    vars(pydantic.BaseModel)[f"__pydantic_{slot}__"].__set__ for slot in ("extra", "fields_set", "private")
)


class Recipe(Struct, frozen=True, gc=False):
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


def read_pieces(joined: Raw, serde: SerializerProtocol) -> tuple[list[Any], list[Recipe]]:
    """Each piece's message, or blob's text, and the recipe for another."""
    pieces = _decode_pieces(joined)
    made = list(map(from_piece, pieces, repeat(serde)))
    has_exact_forms = any([EXACT_KEY in piece.message for piece in pieces])  # noqa: C419 (a generator is slower)
    if not has_exact_forms and (plain := plain_forms(made)):
        return made, list(map(Recipe, map(type, made), *plain))
    return made, list(map(_recipe_of, pieces, made, msgspec.json.decode(joined, type=list[Raw])))


def make(recipe: Recipe, serde: SerializerProtocol) -> Any:
    if recipe.kind is None:
        return from_piece(_decode_piece(recipe.json), serde)
    return _assemble(recipe.kind, decode_answer(recipe.json))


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
    """It was valid when it was stored. Validating it again would be most of the cost of a turn."""
    message = _new(kind)
    _set(message, "__dict__", fields)
    _set_extra(message, {})
    _set_names(message, _FIELD_NAMES[kind].copy())
    _set_private(message, None)
    return message


def _recipe_of(piece: StoredPiece, message: Any, stored: Raw) -> Recipe:
    if exact := _exact_form(piece):
        return Recipe(None, bytes(stored), None, exact[1])
    quick = quick_form(message)
    key = key_of(quick)
    if quick and type(message) in PLAIN_CLASSES:
        return Recipe(type(message), quick[1], key, None if key else quick[1])
    return Recipe(None, bytes(stored), key, quick[1] if quick and not key else None)


def _exact_form(piece: StoredPiece) -> tuple[str, bytes] | None:
    """What the serializer made of a message that is not plain data."""
    exact = None if piece.format == "blob" else piece.message.get(EXACT_KEY)
    return None if exact is None else (exact[0], base64.b64decode(exact[1]))
