"""Stored entries as the history dialects see them: chat messages, with tool calls in the `function` form."""

import contextlib
from typing import Any, Literal, cast

import msgspec
from msgspec import Raw, Struct

from chatkeep.formats import langchain, responses
from chatkeep.formats.chat import (
    ChatMessage,
    Content,
    Function,
    Role,
    ToolCall,
    answered_call_id,
    as_function,
    parse_message,
    text_of,
)
from chatkeep.model.json_input import EMPTY_OBJECT

PREVIEW_CHARACTERS = 200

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
    seq: int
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
    time_is_estimated: bool = False
    format: str = "chat"

    @property
    def is_lone_call(self) -> bool:
        """Responses gives each of a message's parallel calls an item of its own."""
        return self.format == "responses" and bool(self.message.tool_calls)


class _UnconvertedTurn(Turn):
    message: Raw  # type: ignore[assignment]


class _RelayedMessage(ChatMessage):
    role: Role
    content: Raw = Raw(b"null")  # type: ignore[assignment]


class _RelayedTurn(Turn):
    message: _RelayedMessage


class _LangChainTurn(Turn, kw_only=True):
    message: langchain.Message  # type: ignore[assignment]
    format: Literal["langchain"]


class FunctionToolCall(Struct, gc=False):
    id: str
    type: Literal["function"]
    function: Function


_decode_turns = msgspec.json.Decoder(list[Turn]).decode
_decode_relayed = msgspec.json.Decoder(list[_RelayedTurn]).decode
_decode_content = msgspec.json.Decoder(Content).decode
_decode_unconverted = msgspec.json.Decoder(list[_UnconvertedTurn]).decode
_decode_langchain_turns = msgspec.json.Decoder(list[_LangChainTurn]).decode
_decode_langchain = msgspec.json.Decoder(langchain.Message).decode
_AS_CHAT = {"chat": parse_message, "responses": responses.as_chat, "langchain": langchain.as_chat}
# A JSON string sorts before this, and a list or null after it. Unlike bytes, a bytearray compares with `Raw`.
_AFTER_STRINGS = bytearray(b"#")


def check_as_chat(message_format: str, message: Raw, where: str) -> ChatMessage | None:
    """Raise unless the message is valid in its format. None: it has no chat form, as a reasoning item has none."""
    return _AS_CHAT[message_format](message, where)


def parse_turns(joined_entries: bytes, has_other_formats: bool = True) -> list[Turn]:
    """Entries that have no chat form are left out."""
    entries = b"[%b]" % joined_entries
    if not has_other_formats:
        return _decode_turns(entries)
    with contextlib.suppress(msgspec.ValidationError):  # A graph's thread has no other format, and takes one pass.
        return [_from_langchain(turn, turn.message) for turn in _decode_langchain_turns(entries)]
    turns = []
    for stored in _decode_unconverted(entries):
        if stored.format == "langchain":
            turns.append(_from_langchain(stored, _decode_langchain(stored.message)))
        elif message := check_as_chat(stored.format, stored.message, "message"):
            turn: Turn = stored
            turn.message = message
            turns.append(turn)
    return join_parallel_calls(turns)


def parse_to_relay(joined_entries: bytes, has_other_formats: bool) -> list[Turn]:
    """For an answer in JSON: content that is a string may be left as `Raw`, and is fit only to be encoded.

    Text outside ASCII is slow to turn into a `str` and back. `text_of` passes such content on as it is.
    """
    if has_other_formats:
        return parse_turns(joined_entries)
    turns: list[Any] = _decode_relayed(b"[%b]" % joined_entries)
    for turn in turns:
        if turn.message.content > _AFTER_STRINGS:
            turn.message.content = _decode_content(turn.message.content)
    return turns


def _from_langchain(turn: Turn, message: langchain.Message) -> Turn:
    """The entry's own fields come before those that the message has."""
    turn.message = langchain.to_chat(message)
    if turn.response_metadata is EMPTY_OBJECT:
        turn.response_metadata = langchain.response_metadata_of(message)
    if turn.message.role == "custom" and turn.custom_data is EMPTY_OBJECT:
        turn.custom_data = langchain.payload_of(message)
    return turn


def join_parallel_calls(turns: list[Turn]) -> list[Turn]:
    joined: list[Turn] = []
    for turn in turns:
        if turn.is_lone_call and joined and joined[-1].is_lone_call:
            cast(list[ToolCall], joined[-1].message.tool_calls).extend(turn.message.tool_calls or ())
        else:
            joined.append(turn)
    return joined


def preview_of(message: ChatMessage | None) -> str | None:
    """What a list shows of a message, or None for one that lists pass over."""
    if message is None or message.role not in PLAIN_ROLES:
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
