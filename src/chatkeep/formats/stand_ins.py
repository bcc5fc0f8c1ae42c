"""What a graph's state holds in place of a tool result that is gone. Providers refuse a call with no result."""

import msgspec
from msgspec import Raw

from chatkeep.model.checkpoints import Piece
from chatkeep.model.entries import Entry

REMOVED_RESULT = "This result was removed."

_KEPT_FIELDS = ("role", "id", "name", "tool_call_id")
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def stand_in_for(result: Entry) -> bytes:
    """The JSON of a piece that answers the same call, and says nothing of what the result said."""
    fields = _decode_fields(result.message)
    if result.format == "langchain":
        message = {"type": "tool", "data": _without_content(_decode_fields(fields["data"]))}
        return msgspec.json.encode(Piece(Raw(msgspec.json.encode(message)), "langchain"))
    return msgspec.json.encode(Piece(Raw(msgspec.json.encode(_without_content(fields)))))


def _without_content(fields: dict[str, Raw]) -> dict[str, object]:
    return {**{name: fields[name] for name in _KEPT_FIELDS if name in fields}, "content": REMOVED_RESULT}
