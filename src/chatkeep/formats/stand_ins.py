"""What a graph's state holds in place of a tool result that is gone. Providers refuse a call with no result."""

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from chatkeep.formats.fields import to_raw
from chatkeep.formats.message import Text
from chatkeep.formats.registry import CODECS, decode
from chatkeep.model.checkpoints import Piece
from chatkeep.model.entries import Entry

REMOVED_RESULT = "This result was removed."

_KEPT_FIELDS = ("role", "id", "name", "tool_call_id")
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def stand_in_for(entry: Entry) -> bytes:
    """The JSON of a piece that answers the same calls, and says nothing of what the results said."""
    fields, messages = _decode_fields(entry.message), decode(entry)
    assert messages[0].format is not None
    codec = CODECS[messages[0].format]
    if codec.name == "langchain":
        message = {"type": "tool", "data": _without_content(_decode_fields(fields["data"]))}
        return msgspec.json.encode(Piece(to_raw(message), "langchain"))
    if codec.name == "chat":
        return msgspec.json.encode(Piece(to_raw(_without_content(fields))))
    answers = [one for one in messages if one.result]
    for one in answers:
        assert one.result is not None
        one.stored, one.parts = None, [replace(one.result, parts=[Text(REMOVED_RESULT)], stored=None)]
    return msgspec.json.encode(Piece(to_raw((codec.encode(answers) or [_without_content(fields)])[0])))


def _without_content(fields: dict[str, Raw]) -> dict[str, object]:
    return {**{name: fields[name] for name in _KEPT_FIELDS if name in fields}, "content": REMOVED_RESULT}
