"""The formats, and reading an entry of any of them."""

from collections.abc import Iterable

from chatkeep.formats import ai_sdk_model, ai_sdk_ui, anthropic, chat, gemini, langchain, pydantic_ai, responses
from chatkeep.formats.codec import Codec
from chatkeep.formats.fields import Fields, load
from chatkeep.formats.message import Message, ToolCall, ToolResult
from chatkeep.model.entries import Entry, Format

# The first that recognises a message is its format, so the plainest come last.
_MODULES = (pydantic_ai, langchain, gemini, ai_sdk_ui, ai_sdk_model, anthropic, responses, chat)
CODECS: dict[Format, Codec] = {module.CODEC.name: module.CODEC for module in _MODULES}
CHAT = CODECS["chat"]

# A graph's plain dicts, and whatever format 1 stored, have the label `chat` even when they are in one of these.
_PASS_FOR_CHAT = [CODECS[name] for name in ("gemini", "ai_sdk_ui", "ai_sdk_model", "anthropic")]
_PLAIN_KEYS = {"role", "content"}


def recognise(value: Fields) -> Codec | None:
    """The format of a message that does not name one."""
    if value.keys() == _PLAIN_KEYS and type(value["content"]) is str:
        return CHAT
    return next((codec for codec in CODECS.values() if codec.recognises(value)), None)


def codec_of(label: Format, value: Fields) -> Codec:
    """The format of a stored message."""
    if label == "chat":
        if type(value.get("content")) is not list and "parts" not in value and "providerOptions" not in value:
            return CHAT
        return next((codec for codec in _PASS_FOR_CHAT if codec.recognises(value)), CHAT)
    if label == "responses" and "stop_reason" in value and anthropic.CODEC.recognises(value):
        return anthropic.CODEC  # Format 1 took Anthropic's response for an item.
    return CODECS[label]


def decode(entry: Entry, value: Fields | None = None) -> list[Message]:
    """There is always at least one. `value` is the entry's message, if the caller has loaded it."""
    if value is None:
        value = load(entry.message)
    codec = codec_of(entry.format, value)
    messages = codec.decode(value)
    slot = 0
    for message in messages:
        message.entry, message.last_seq, message.format = entry, entry.seq, codec.name
        for part in message.parts:
            if type(part) is ToolCall:
                part.entry_id, part.slot = entry.id, part.slot or slot
                if not part.has_id:
                    part.id = f"call_{entry.id}_{slot}" if slot else f"call_{entry.id}"
                slot += 1
            elif type(part) is ToolResult and not part.has_id:
                part.call_id = f"call_{entry.id}"  # Until it is paired.
    return messages


def decode_all(entries: Iterable[Entry]) -> list[Message]:
    return [message for entry in entries for message in decode(entry)]
