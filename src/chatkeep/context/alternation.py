"""The order of roles that providers and chat templates ask for."""

from itertools import groupby

from msgspec.structs import replace

from chatkeep.formats.message import INSTRUCTION_ROLES, Message, Part, Text, text_of
from chatkeep.model.context import Repair

_OPENING = "[The conversation begins.]"
_NO_REPLY = "[No reply was given.]"


def open_on_user(messages: list[Message], repairs: list[Repair]) -> list[Message]:
    at = next((at for at, message in enumerate(messages) if message.role not in INSTRUCTION_ROLES), None)
    if at is None or messages[at].role == "user":
        return messages
    detail = "No user message comes before this one, so a note was put there."
    repairs.append(Repair("role_order", messages[at].entry.id, detail))
    return [*messages[:at], Message("user", [Text(_OPENING)]), *messages[at:]]


def with_one_system_message(messages: list[Message]) -> list[Message]:
    instructions = [replace(message, role="system") for message in messages if message.role in INSTRUCTION_ROLES]
    return _merged(instructions) + [message for message in messages if message.role not in INSTRUCTION_ROLES]


def alternate(messages: list[Message], is_strict: bool, repairs: list[Repair]) -> list[Message]:
    """If strict, the assistant also speaks between a tool's result and the user."""
    alternating: list[Message] = []
    for message in _merged(messages):
        if is_strict and message.role == "user" and alternating and alternating[-1].role == "tool":
            detail = "The message follows a tool's result, so a note from the assistant was put between them."
            repairs.append(Repair("role_order", message.entry.id, detail))
            alternating.append(Message("assistant", [Text(_NO_REPLY)]))
        alternating.append(message)
    return alternating


def _merged(messages: list[Message]) -> list[Message]:
    merged = []
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        if role == "tool" or len(run) == 1:
            merged += run
            continue
        parts: list[Part] = []
        every_part = (part for message in run for part in message.parts)
        for is_plain, same in groupby(every_part, lambda part: type(part) is Text and part.stored is None):
            alike = list(same)
            parts += [Text("\n\n".join(text_of([part]) for part in alike))] if is_plain else alike
        name = run[0].name if all(message.name == run[0].name for message in run) else None
        merged.append(replace(run[-1], parts=parts, name=name))
    return merged
