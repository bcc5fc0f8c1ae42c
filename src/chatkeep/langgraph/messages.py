"""One message to its piece. Each step of a graph does this for the whole history, so the usual case is kept lean."""

import contextlib
import hashlib
import json
import math
from collections.abc import Hashable, Iterator
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec
from langchain_core import messages as lc
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import Raw

from chatkeep.formats.chat import ROLES
from chatkeep.formats.registry import CODECS
from chatkeep.model import limits
from chatkeep.model.checkpoints import LONGEST_PIECE_ID, OCCURRENCE_MARK, NewPiece, Piece
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import parse_document
from chatkeep.model.names import check_id

CLASSES: dict[str, type[lc.BaseMessage]] = {
    kind.model_fields["type"].default: kind
    for kind in (
        *(lc.HumanMessage, lc.AIMessage, lc.SystemMessage, lc.ToolMessage, lc.FunctionMessage, lc.ChatMessage),
        *(lc.AIMessageChunk, lc.RemoveMessage),
    )
}
PLAIN_CLASSES = frozenset(CLASSES.values())
_SHORTHAND_CLASSES: dict[str, type[lc.BaseMessage]] = {
    "user": lc.HumanMessage,
    "human": lc.HumanMessage,
    "assistant": lc.AIMessage,
    "ai": lc.AIMessage,
    "system": lc.SystemMessage,
}
_DICT_ROLES = (*ROLES, "human", "ai")
_SHOWN_FIELDS = (
    "content",
    "id",
    "name",
    "role",
    "tool_calls",
    "invalid_tool_calls",
    "tool_call_id",
    "response_metadata",
)
EXACT_KEY = "chatkeep_exact"
_DEEPEST_JSON = limits.JSON_DEPTH // 2  # The request around a message counts too.
_NOT_JSON = (TypeError, ValueError, OverflowError, RecursionError)
_extra_fields, _id_field = attrgetter("__pydantic_extra__"), itemgetter("id")
_encode = msgspec.json.Encoder().encode


class Form(NamedTuple):
    """A message as it stands now. Graphs change messages in place, so only its content can tell if it is new."""

    id: object
    content: bytes
    exact_type: str | None = None  # Set where `content` is the serializer's, because JSON would lose something.


def is_message(value: object) -> bool:
    if isinstance(value, dict):
        if "role" in value:
            return (
                isinstance(value["role"], str)
                and value["role"] in _DICT_ROLES
                and ("content" in value or "tool_calls" in value)
            )
        return "id" in value and "content" in value and isinstance(value.get("type"), str) and value["type"] in CLASSES
    return isinstance(value, lc.BaseMessage)


def answered_call(message: Any) -> object:
    return message.get("tool_call_id") if isinstance(message, dict) else getattr(message, "tool_call_id", None)


def call_ids(message: Any) -> set[object]:
    fields = message if isinstance(message, dict) else vars(message)
    calls = [*(fields.get("tool_calls") or ()), *(fields.get("invalid_tool_calls") or ())]
    return {call.get("id") for call in calls if isinstance(call, dict)}


def expand_shorthand(message: Any) -> lc.BaseMessage | None:
    """The message that `add_messages` will make of a plain input dict, so that the two share one piece."""
    if type(message) is not dict or message.keys() != {"role", "content", "id"}:
        return None
    kind = _SHORTHAND_CLASSES.get(message["role"])
    is_plain = isinstance(message["id"], str) and type(message["content"]) is str
    return kind(content=message["content"], id=message["id"]) if kind and is_plain else None


def quick_form(message: Any) -> tuple[object, bytes] | None:
    """Its id and JSON, if it may be plain data. `form_of` settles that, once, before it is stored."""
    fields = message if type(message) is dict else None
    if type(message) in PLAIN_CLASSES and not message.__pydantic_extra__:
        fields = message.__dict__
    try:
        return None if fields is None else (fields.get("id"), _encode(fields))
    except _NOT_JSON:
        return None


def plain_forms(run: list[Any]) -> tuple[list[bytes], list[Hashable]] | None:
    """Each one's JSON and key, if all are LangChain's own messages and have ids. No step of this runs in Python."""
    if PLAIN_CLASSES.issuperset(map(type, run)) and not any(map(_extra_fields, run)):
        with contextlib.suppress(KeyError, *_NOT_JSON):
            fields = list(map(vars, run))
            ids = list(map(_id_field, fields))
            if set(map(type, ids)) == {str} and all(ids):
                contents = list(map(_encode, fields))
                return contents, list(zip(ids, map(hash, contents), strict=True))
    return None


def quick_keys(run: list[Any]) -> list[Hashable]:
    """For each message, its id and the hash of its JSON, or None if it lacks either."""
    return plain[1] if (plain := plain_forms(run)) else list(map(key_of, map(quick_form, run)))


def key_of(quick: tuple[object, bytes] | None) -> Hashable:
    return (quick[0], hash(quick[1])) if quick and quick[0] and type(quick[0]) is str else None


def form_of(message: Any, quick: tuple[object, bytes] | None, serde: SerializerProtocol) -> Form:
    fields = message if isinstance(message, dict) else message.__dict__
    if quick and _is_json(fields) and _can_be_shown(_wrapped(message, quick[1])):
        return Form(*quick)
    exact_type, content = serde.dumps_typed(message)
    return Form(fields.get("id"), content, exact_type)


def blank(message: Any) -> Any:
    """A message of the same type that says nothing."""
    if isinstance(message, dict):
        return {name: value for name, value in message.items() if name != "tool_calls"} | {"content": ""}
    required = {
        name: getattr(message, name) for name, field in type(message).model_fields.items() if field.is_required()
    }
    return type(message).model_construct(**required | {"content": ""})


def to_piece(message: Any, form: Form, occurrence: int) -> NewPiece:
    """`occurrence` tells apart equal messages that have no id."""
    if form.exact_type is None:
        piece = _wrapped(message, form.content)
    else:
        piece = next(filter(_can_be_shown, _likenesses(message)))
        exact = _encode([form.exact_type, form.content])
        piece.message = Raw(b'%b,"%b":%b}' % (bytes(piece.message)[:-1], EXACT_KEY.encode(), exact))
    is_anonymous = not (isinstance(form.id, str) and form.id)
    return NewPiece(
        piece.message,
        piece.format,
        id=f"{_made_up_id(form.content)}{OCCURRENCE_MARK}{occurrence}" if is_anonymous else _usable_id(str(form.id)),
        is_anonymous=is_anonymous,
    )


def _is_json(value: object, depth: int = 0) -> bool:
    """Whether JSON gives it back with the same types."""
    if depth > _DEEPEST_JSON:
        return False
    if type(value) is dict:
        return all(type(name) is str and _is_json(item, depth + 1) for name, item in value.items())
    if type(value) is list:
        return all(_is_json(item, depth + 1) for item in value)
    return value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))


def _wrapped(message: Any, fields: bytes) -> Piece:
    return Piece(Raw(fields)) if isinstance(message, dict) else _as_langchain(message.type, fields)


def _as_langchain(kind: str, fields: bytes) -> Piece:
    return Piece(
        Raw(b'{"type":%b,"data":%b}' % (_encode(kind), fields)), "removal" if kind == "remove" else "langchain"
    )


def _likenesses(message: Any) -> Iterator[Piece]:
    """What the transcript might show for a message that is not plain data, best first. The last always does."""
    if isinstance(message, dict):
        fields = message
        yield Piece(Raw(_as_much_as_is_json(fields)))
        kind = "chat" if "role" in message else message["type"]
    else:
        fields = {name: getattr(message, name) for name in _SHOWN_FIELDS if hasattr(message, name)}
        kind = message.type
    yield _as_langchain(kind, _as_much_as_is_json(fields))
    content = fields.get("content")
    texts = (
        [part.get("text") if isinstance(part, dict) else part for part in content]
        if type(content) is list
        else [content]
    )
    text = "".join(one for one in texts if isinstance(one, str))
    yield _as_langchain(kind, _as_much_as_is_json(fields | {"content": text}))
    yield _as_langchain(kind, _as_much_as_is_json({"content": text, "role": str(fields.get("role", ""))}))


def _can_be_shown(piece: Piece) -> bool:
    if piece.format == "chat" or piece.format == "langchain":
        try:
            CODECS[piece.format].check(parse_document(bytes(piece.message), Raw), "message")
        except InvalidRequest:
            return False
    return True


def _as_much_as_is_json(fields: dict[Any, Any]) -> bytes:
    members = []
    for name, value in fields.items():
        try:
            members.append(f"{json.dumps(str(name))}:{json.dumps(value, default=str, allow_nan=False)}")
        except _NOT_JSON:
            members.append(f"{json.dumps(str(name))}:null")
    return f"{{{','.join(members)}}}".encode()


def _usable_id(message_id: str) -> str:
    with contextlib.suppress(InvalidRequest):
        check_id(message_id, "id")
        if len(message_id) <= LONGEST_PIECE_ID:
            return message_id
    return _made_up_id(message_id.encode(errors="backslashreplace"))


def _made_up_id(content: bytes) -> str:
    return f"msg_{hashlib.sha256(content).hexdigest()[:24]}"
