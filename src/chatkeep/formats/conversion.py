"""Writing messages in another format."""

from collections.abc import Iterable
from itertools import groupby

from msgspec import Raw

from chatkeep.formats.codec import Codec
from chatkeep.formats.fields import Fields
from chatkeep.formats.message import Media, Message, Opaque, Part, Refusal, Role, Text, ToolCall, ToolResult
from chatkeep.formats.pairing import join_fragments, paired
from chatkeep.formats.registry import CHAT, decode_all
from chatkeep.model.entries import Entry


def adapt(message: Message, codec: Codec, keeps_own: bool = True) -> int:
    """Leave in the message only what the format can hold. Return how many parts became a note.

    This is the one place that keeps a provider's signatures, cache marks and reasoning from another format.
    Without `keeps_own`, its own are left out too.
    """
    is_own = keeps_own and message.format == codec.name
    lends = keeps_own and codec is CHAT
    if not is_own:
        message.stored = message.chat_fields if lends else None
    parts = message.parts
    if message.role == "tool" and not is_own and message.result is None:
        message.parts = []
        return 0
    if len(parts) == 1 and type(parts[0]) is Text:
        if not is_own:
            parts[0].stored = None
        return 0
    notes: list[Text] = []
    message.parts = _adapted(parts, message.role, codec, is_own, notes)
    if lends and not is_own:
        for call in message.calls:
            call.stored = call.chat_fields
    return len(notes)


def _adapted(parts: list[Part], role: Role, codec: Codec, is_own: bool, notes: list[Text]) -> list[Part]:
    kept: list[Part] = []
    for part in parts:
        if not is_own:
            part.stored = None
        if type(part) is Text or type(part) is Refusal:
            kept.append(part)
        elif type(part) is ToolResult and part.kind != "hosted":
            part.parts = _adapted(part.parts, "tool", codec, is_own, notes)
            kept.append(part)
        elif type(part) is ToolCall and part.kind != "hosted":
            if role == "assistant":
                kept.append(part)
        elif (part.stored and codec.replays(role, part)) or (type(part) is Media and codec.carries(role, part)):
            kept.append(part)
        elif type(part) is Media or (type(part) is Opaque and part.is_content):
            notes.append(note_for(part))
            kept.append(notes[-1])
    return kept


def note_for(part: Media | Opaque) -> Text:
    name = part.filename if isinstance(part, Media) else None
    return Text(f"[An attachment was left out: {name}]" if name else "[An attachment was left out.]")


def convert(run: Iterable[Message], codec: Codec, keeps_own: bool = True) -> list[Fields]:
    """Paired messages in the format, with nothing repaired. Those of which it can hold nothing are left out."""
    kept = []
    for message in run:
        had_parts = bool(message.parts)
        adapt(message, codec, keeps_own)
        if message.role != "custom" and (message.parts or not had_parts):
            kept.append(message)
    return codec.encode(kept)


def to_transcript(entries: list[Entry], codec: Codec) -> list[Raw | Fields]:
    """Entries that are in the format already pass through as they were stored."""
    converted: list[Raw | Fields] = []
    messages = paired([message for message in decode_all(entries) if not message.is_summary])
    for is_own, run in groupby(messages, lambda message: message.format == codec.name):
        if not is_own:
            converted += convert(join_fragments(run), codec)
            continue
        for _, of_entry in groupby(run, lambda message: message.entry.seq):
            entry, stored = (first := next(of_entry)).entry, first.stored or {}
            has_other_id = codec.has_own_id and stored.get("id") != entry.id
            converted.append(stored | {"id": entry.id} if has_other_id else entry.message)
    return converted
