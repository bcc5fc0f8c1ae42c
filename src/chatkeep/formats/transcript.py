"""Stored entries as the history dialects see them: chat messages, with tool calls in the `function` form."""

from typing import Literal

import msgspec
from msgspec import Raw, Struct

from chatkeep.formats.chat import ChatMessage, Function, answered_call_id, as_function, text_of

PREVIEW_CHARACTERS = 200
EMPTY_OBJECT = Raw(b"{}")

# The dialects that use OpenAI's role names know only these four, and leave `custom` out.
PlainRole = Literal["system", "user", "assistant", "tool"]
PLAIN_ROLES: dict[str, PlainRole] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


class Turn(Struct, gc=False):
    """An entry with its message parsed."""

    id: str
    created_at: str
    message: ChatMessage
    run_id: str | None = None
    mission_id: str | None = None
    metadata: dict[str, str] | None = None
    response_metadata: Raw = EMPTY_OBJECT
    custom_data: Raw = EMPTY_OBJECT
    message_type: str | None = None
    step_index: int | None = None
    step_id: str | int | None = None
    html_generation_id: str | int | None = None


class FunctionToolCall(Struct, gc=False):
    id: str
    type: Literal["function"]
    function: Function


_decode_turns = msgspec.json.Decoder(list[Turn]).decode


def parse_turns(joined_entries: bytes) -> list[Turn]:
    return _decode_turns(b"[%b]" % joined_entries)


def preview_of(message: ChatMessage) -> str | None:
    """What a list shows of a message, or None for one that lists pass over."""
    if message.role not in PLAIN_ROLES:
        return None
    return text_of(message.content)[:PREVIEW_CHARACTERS].replace("\0", "\ufffd")


class ToolLinks:
    """Links calls to results along one transcript. Legacy calls have no ids, so theirs come from the entry's."""

    def __init__(self) -> None:
        self._legacy_call_id: str | None = None

    def calls(self, turn: Turn) -> list[FunctionToolCall]:
        message = turn.message
        calls = [FunctionToolCall(call.id, "function", as_function(call)) for call in message.tool_calls or ()]
        if message.function_call is not None and not calls:
            self._legacy_call_id = f"call_{turn.id}"
            calls.append(FunctionToolCall(self._legacy_call_id, "function", message.function_call))
        return calls

    def answered_id(self, turn: Turn) -> str | None:
        if turn.message.role == "function":
            return self._legacy_call_id or f"call_{turn.id}"
        return answered_call_id(turn.message)
