"""Editing a question: its words change, and its files stay."""

from msgspec import Raw
from msgspec.structs import replace

from chatkeep.formats.fields import to_raw
from chatkeep.formats.message import Media, Message, Part, Text
from chatkeep.formats.registry import CODECS, decode
from chatkeep.model import times
from chatkeep.model.entries import Entry
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.names import new_id

_TYPES_OF_WORDS = (None, "text", "input_text")


def words_of(messages: list[Message]) -> Text | None:
    """What the user wrote in an entry. None unless it is one text, with nothing beside it but files."""
    first = messages[0]
    if len(messages) > 1 or first.role != "user" or first.is_summary:
        return None
    match [part for part in first.parts if not _is_file(part)]:
        case [Text() as words]:
            return words
    return None


def require_words(messages: list[Message]) -> Text:
    if (words := words_of(messages)) is None:
        raise InvalidRequest("Only a user's message with one text, and perhaps files, can be edited.", "replaces")
    return words


def edited(old: Entry, text: str) -> Raw:
    """The list of messages to append. One with files stays in its format, since another may have no place for them."""
    messages = decode(old)
    words, message = require_words(messages), messages[0]
    if len(message.parts) == 1:
        return to_raw([{"role": "user", "content": text}])
    assert message.format is not None
    entry = replace(old, id=new_id("msg"), created_at=times.now())
    parts = [Text(text) if part is words else part for part in message.parts]
    [new] = CODECS[message.format].encode([Message("user", parts, format=message.format, entry=entry)])
    return to_raw([{"id": entry.id, "message": new, "format": old.format}])


def _is_file(part: Part) -> bool:
    """A document that was sent as text is decoded as text."""
    if isinstance(part, Text) and part.stored:
        return part.stored.get("type") not in _TYPES_OF_WORDS
    return isinstance(part, Media)
