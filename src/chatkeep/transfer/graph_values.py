"""A graph's stored values as plain JSON, for the person who reads an export. Nothing that they name is imported."""

import base64
import zlib
from typing import Any

import msgspec
from msgspec import UNSET, Raw, UnsetType

from chatkeep.model import limits
from chatkeep.model.checkpoints import ArchivedCheckpoint, ArchivedPiece, Value
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import check_depth

_MOST_BYTES = 2 * limits.MIB  # Decoded, one byte can take seventy.
_UNREADABLE = (msgspec.MsgspecError, ValueError, TypeError, RecursionError, OverflowError, zlib.error, InvalidRequest)


def readable(record: ArchivedPiece | ArchivedCheckpoint) -> Raw | UnsetType:
    """Without messages, which have lines of their own, and without what is encrypted or too large."""
    if isinstance(record, ArchivedCheckpoint):
        state = record.state
        shown = {
            "metadata": _of_value(state.metadata),
            "values": {channel: _of_value(value) for channel, value in state.values.items()},
            "writes": [[write.channel, _of_value(write.value)] for write in record.writes],
        }
        return Raw(msgspec.json.encode(shown))
    if record.content is UNSET or record.content.format != "blob":
        return UNSET
    try:
        packed = base64.b64decode(msgspec.json.decode(record.content.message, type=str))
        return _as_json(zlib.decompressobj().decompress(packed, _MOST_BYTES + 1)) or UNSET
    except _UNREADABLE:
        return UNSET


def _of_value(value: Value) -> object:
    if value.blob:
        return {"piece": value.blob}
    return _as_json(value.data) if value.type == "msgpack" else None


def _as_json(packed: bytes) -> Raw | None:
    if len(packed) > _MOST_BYTES:
        return None
    try:
        encoded = msgspec.json.encode(_decode(packed))
        check_depth(encoded, limits.JSON_DEPTH // 2)
    except _UNREADABLE:
        return None
    return Raw(encoded) if len(encoded) <= limits.MESSAGE_BYTES else None


def _fields_of(_: int, packed: memoryview) -> Any:
    """LangGraph stores an object as its module, its class and then its content."""
    match content := _decode(packed):
        case [str(), str(), fields, *_]:
            return fields
    return content


_decode = msgspec.msgpack.Decoder(ext_hook=_fields_of).decode
