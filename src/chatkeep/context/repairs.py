"""Making one message fit to send. What needs its neighbours is in `tool_pairs` and `alternation`."""

import re

from chatkeep.formats.codec import Codec
from chatkeep.formats.conversion import adapt
from chatkeep.formats.message import Message, Part, Reasoning, Refusal, Text, ToolCall
from chatkeep.model.context import Repair

_NAME_CHARACTERS = 64
_NOT_IN_SPEAKER_NAMES = re.compile(r"[\s<|\\/>]")


def repair(message: Message, codec: Codec) -> list[Repair]:
    """Change the message in place. One that has nothing for a model to read is left with no parts."""
    entry_id = message.entry.id
    repairs = [
        Repair("content", entry_id, f"A part that a {message.role} message cannot carry was replaced with a note.")
        for _ in range(adapt(message, codec))
    ]
    message.parts = [_as_text(part) for part in message.parts if not _is_blank(part)]
    if all(type(part) is Reasoning for part in message.parts):
        message.parts = []
        if not message.is_fragment and message.role != "tool":
            repairs.append(
                Repair("content", entry_id, "The message has nothing for a model to read, so it was left out.")
            )
        return repairs
    if message.name:
        message.name = _valid_name(message.name, _NOT_IN_SPEAKER_NAMES, entry_id, repairs)
    if (result := message.result) is not None:
        result.parts = [_as_text(part) for part in result.parts if not _is_blank(part)]
    for index, call in enumerate(message.calls):
        if not index and message.format != codec.name and codec.rules.fields_of_foreign_call:
            call.stored = codec.rules.fields_of_foreign_call
        _repair_call(call, codec, repairs)
    return repairs


def _is_blank(part: Part) -> bool:
    """Anthropic refuses a text of nothing but white space."""
    return isinstance(part, Text | Refusal) and (not part.text or part.text.isspace())


def _as_text(part: Part) -> Part:
    """Many providers read no `refusal` field."""
    return Text(part.text) if type(part) is Refusal else part


def _repair_call(call: ToolCall, codec: Codec, repairs: list[Repair]) -> None:
    if call.kind != "custom" and not call.has_valid_arguments:
        call.arguments = call.json_arguments
        detail = "A call's arguments were not a JSON object, so they were put inside one."
        repairs.append(Repair("arguments", call.entry_id, detail))
    call.name = _valid_name(call.name, codec.rules.not_in_tool_names, call.entry_id, repairs)
    if call.kind == "legacy":
        call.kind = "function"
    if call.result is not None:
        call.result.name, call.result.kind = call.name, call.kind


def _valid_name(name: str, forbidden: re.Pattern[str], entry_id: str, repairs: list[Repair]) -> str:
    valid = forbidden.sub("_", name[:_NAME_CHARACTERS]) or "unnamed"
    if valid != name:
        detail = "A name was empty, too long or had characters that providers refuse, so it was changed."
        repairs.append(Repair("name", entry_id, detail))
    return valid
