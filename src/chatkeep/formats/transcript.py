"""Stored entries as the history dialects show them: chat messages, with tool calls in the `function` form.

Plain chat and LangChain messages are relayed, which is several times quicker than going through the model.
"""

import contextlib
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from chatkeep.formats import langchain
from chatkeep.formats.chat import Function
from chatkeep.formats.content_parts import is_thinking
from chatkeep.formats.conversion import convert
from chatkeep.formats.fields import object_at, to_raw
from chatkeep.formats.message import Media, Message, Part, Role, ToolCall, ToolResult
from chatkeep.formats.pairing import ToolPairs
from chatkeep.formats.registry import CHAT, CODECS, decode
from chatkeep.model.entries import Entry, Format
from chatkeep.model.json_input import EMPTY_OBJECT

# The dialects that use OpenAI's role names know only these four, and leave `custom` out.
PlainRole = Literal["system", "user", "assistant", "tool"]
PLAIN_ROLES: dict[str, PlainRole] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}
Content = str | list[Any] | None

_NULL = Raw(b"null")
# A JSON string sorts before this, and a list or null after it. Unlike bytes, a bytearray compares with `Raw`.
_AFTER_STRINGS = bytearray(b"#")


class FunctionToolCall(Struct, kw_only=True, gc=False):
    id: str
    type: Literal["function"]
    function: Function


class ShownMessage(Struct, gc=False):
    """A string may be left as `Raw`, fit only to be encoded: text outside ASCII is slow to make a `str` of."""

    role: Role
    content: Content = None
    tool_calls: list[FunctionToolCall] | None = None
    tool_call_id: str | None = None
    text: str | None = None  # Set unless it is the same as `content`.


class ParsedEntry(Struct, gc=False):
    """One message of an entry, with the entry's fields."""

    id: str
    seq: int
    created_at: str
    message: ShownMessage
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
    is_lone_call: bool = False  # Responses gives each of a message's parallel calls an item of its own.


class _PlainChat(ShownMessage):
    """Decoding fails for a message that needs more than relaying."""

    content: Raw = _NULL  # type: ignore[assignment]
    text: None = None
    function_call: None = None
    tool_call_ids: None = None
    refusal: None = None
    audio: None = None
    parts: None = None


class _ChatEntry(ParsedEntry):
    message: _PlainChat
    format: Literal["chat"] = "chat"


class _LangChainCall(Struct, gc=False):
    name: str
    id: str
    args: Raw


class _LangChainExtras(Struct, gc=False):
    lc_source: None = None
    refusal: None = None
    function_call: None = None


class _LangChainData(Struct, gc=False):
    content: str
    tool_calls: tuple[_LangChainCall, ...] = ()
    invalid_tool_calls: tuple[()] = ()
    tool_call_id: str | None = None
    response_metadata: Raw = EMPTY_OBJECT
    additional_kwargs: _LangChainExtras | None = None


class _PlainLangChain(Struct, gc=False):
    type: Literal["human", "ai", "system", "tool"]
    data: _LangChainData


class _LangChainEntry(ParsedEntry, kw_only=True):
    message: _PlainLangChain  # type: ignore[assignment]
    format: Literal["langchain"]


class _AnyEntry(ParsedEntry):
    message: Raw  # type: ignore[assignment]
    format: Format = "chat"


_decode_chat_entries = msgspec.json.Decoder(list[_ChatEntry]).decode
_decode_langchain_entries = msgspec.json.Decoder(list[_LangChainEntry]).decode
_decode_any_entries = msgspec.json.Decoder(list[_AnyEntry]).decode
_decode_chat = msgspec.json.Decoder(_PlainChat).decode
_decode_langchain = msgspec.json.Decoder(_PlainLangChain).decode


def shown_text(message: ShownMessage) -> str:
    return message.text or ("" if isinstance(message.content, list) else message.content or "")


class EntryParser:
    """Parses the pages of one transcript. What the dialects have no form for, such as reasoning, is left out."""

    def __init__(self) -> None:
        self._pairs = ToolPairs()

    def parse(self, joined_entries: bytes, has_other_formats: bool) -> list[ParsedEntry]:
        page = b"[%b]" % joined_entries
        with contextlib.suppress(msgspec.ValidationError):
            if has_other_formats:  # A graph's thread has only LangChain's messages.
                return [_from_langchain(entry, entry.message) for entry in _decode_langchain_entries(page)]
            entries: list[Any] = _decode_chat_entries(page)
            if all(_settle(entry.message) for entry in entries if entry.message.content > _AFTER_STRINGS):
                return entries
        return join_parallel_calls([shown for entry in _decode_any_entries(page) for shown in self._parse_one(entry)])

    def _parse_one(self, entry: Any) -> list[ParsedEntry]:
        try:
            if entry.format == "langchain":
                return [_from_langchain(entry, _decode_langchain(entry.message))]
            if entry.format == "chat":
                plain: Any = _decode_chat(entry.message)
                if not plain.content > _AFTER_STRINGS or _settle(plain):
                    entry.message = plain
                    return [entry]
        except msgspec.ValidationError:
            pass
        messages = decode(Entry(entry.id, entry.seq, None, "", message=entry.message, format=entry.format))
        return [self._from_model(entry, message) for message in messages if _is_shown(message)]

    def _from_model(self, entry: ParsedEntry, message: Message) -> ParsedEntry:
        calls, result = message.calls, message.result
        if not all(call.has_id for call in calls):
            self._pairs = ToolPairs()  # Only the newest calls without ids are held, however long the transcript.
            self._pairs.add(message)
        elif result and not result.has_id:
            self._pairs.add(message)
        stored = message.stored or {}
        shown = ShownMessage(message.role, text=message.text, tool_call_id=result.call_id if result else None)
        shown.tool_calls = [_as_function(call) for call in calls] or None
        shown.content = _content_of(message)
        parsed = replace(entry, message=shown, is_lone_call=message.is_fragment)
        if message.format == "langchain":  # The entry's own fields come before those that the message has.
            if parsed.response_metadata is EMPTY_OBJECT:
                parsed.response_metadata = to_raw(object_at(stored, "response_metadata"))
            match stored.get("content"):
                case [dict(payload), *_] if message.role == "custom" and parsed.custom_data is EMPTY_OBJECT:
                    parsed.custom_data = to_raw(payload)
        return parsed


def _settle(message: _PlainChat) -> bool:
    """For content that is not a string. False: it is a list."""
    if message.content != _NULL:
        return False
    message.content = None  # type: ignore[assignment]
    return True


def _from_langchain(entry: Any, message: _PlainLangChain) -> ParsedEntry:
    data = message.data
    calls = None
    if data.tool_calls:
        calls = [
            FunctionToolCall(id=call.id, type="function", function=Function(call.name, bytes(call.args).decode()))
            for call in data.tool_calls
        ]
    entry.message = ShownMessage(langchain.ROLES[message.type], data.content, calls, data.tool_call_id)  # type: ignore[arg-type]
    if entry.response_metadata is EMPTY_OBJECT and memoryview(data.response_metadata)[0] == ord("{"):
        entry.response_metadata = data.response_metadata
    parsed: ParsedEntry = entry
    return parsed


def _is_shown(message: Message) -> bool:
    if message.role == "tool":
        return message.result is not None
    return bool(message.calls) if message.is_fragment else not message.is_summary


def _as_function(call: ToolCall) -> FunctionToolCall:
    arguments = call.json_arguments if call.kind == "custom" else call.arguments
    return FunctionToolCall(id=call.id, type="function", function=Function(call.name, arguments))


def _content_of(message: Message) -> Content:
    text = message.text
    assert message.format is not None
    written = (message.stored or {}).get("content")
    if CODECS[message.format].has_chat_content:
        if not isinstance(written, list):
            return text or written
        return [part for part in written if not is_thinking(part)] or (None if written else [])
    parts = message.result.parts if message.result else message.parts
    content: list[Part] = [part for part in parts if not isinstance(part, ToolCall | ToolResult)]
    if not any(isinstance(part, Media) for part in content):
        return text or ("" if message.result else None)
    converted: Content = convert([Message("user", content)], CHAT)[0]["content"]
    return converted


def join_parallel_calls(entries: list[ParsedEntry]) -> list[ParsedEntry]:
    joined: list[ParsedEntry] = []
    for entry in entries:
        if entry.is_lone_call and joined and joined[-1].is_lone_call and (calls := joined[-1].message.tool_calls):
            calls += entry.message.tool_calls or ()
        else:
            joined.append(entry)
    return joined
