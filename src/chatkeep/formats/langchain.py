"""LangChain messages, in the `{"type", "data"}` form of its `messages_to_dict`.

They are read as plain data. Nothing here imports LangChain, or anything that a message names.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct

from chatkeep.formats import chat
from chatkeep.formats.codec import Codec
from chatkeep.formats.content_parts import read_content
from chatkeep.formats.fields import Fields, as_text, check_count, object_at, objects_at, text_at, without_none
from chatkeep.formats.message import (
    Media,
    Message,
    Part,
    Refusal,
    StableIds,
    ToolCall,
    lone_text,
    split_results,
    text_of,
)
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import parse_value

ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function"}
SUMMARY_SOURCE = "summarization"  # `SummarizationMiddleware` marks its message with this `lc_source`.

_TYPES = {"user": "human", "assistant": "ai", "system": "system", "developer": "system"}


class _Call(Struct, gc=False):
    name: str | None = None
    id: str | None = None


class _InvalidCall(_Call):
    args: str | None = None


class _Data(Struct, gc=False):
    content: str | list[Raw] | None = None
    role: str = ""
    tool_calls: tuple[_Call, ...] = ()
    invalid_tool_calls: tuple[_InvalidCall, ...] = ()
    tool_call_id: str | None = None


class _Message(Struct, gc=False):
    type: str
    data: _Data


def _check(raw: Raw, where: str) -> None:
    message = parse_value(raw, _Message, where)
    if message.type == "remove":
        raise InvalidRequest(f"{where} is a RemoveMessage, which is an instruction and not a message.", where)
    if isinstance(message.data.content, list):
        chat.check_parts(message.data.content, f"{where}.data.content")
    check_count(message.data.tool_calls + message.data.invalid_tool_calls, f"{where}.data.tool_calls")


def _decode(value: Fields) -> list[Message]:
    data = value["data"]
    role: Any = ROLES.get(value["type"]) or _other_role(value["type"], data.get("role", ""))
    extras = object_at(data, "additional_kwargs")
    calls = _read_calls(data, extras) if role == "assistant" else []
    parts = read_content(data.get("content"), bool(calls))
    if role in ("tool", "function"):
        result = chat.read_result(data, parts, is_legacy=role == "function")
        result.is_error = data.get("status") == "error"
        return [Message("tool", [result], data)]
    if extras.get("lc_source") == SUMMARY_SOURCE:
        return [Message("custom", parts, data, is_summary=True)]
    if refusal := text_at(extras, "refusal"):
        parts.append(Refusal(refusal))
    messages = split_results(role, [*parts, *calls], data)
    messages[-1].name, messages[-1].chat_fields = text_at(data, "name") or None, extras or None
    return messages


def _other_role(message_type: str, role: str) -> str:
    kind = message_type.removesuffix("MessageChunk").lower()
    if kind == "chat":
        return ROLES.get(role) or (role if role in chat.ROLES else "custom")
    return ROLES.get(kind, "custom")


def _read_calls(data: Fields, extras: Fields) -> list[ToolCall]:
    listed = [*data.get("tool_calls", ()), *data.get("invalid_tool_calls", ())]
    if not listed:
        calls = chat.read_calls(extras)
        for call in calls:
            call.chat_fields, call.stored = call.stored, None
        return calls
    originals = {text_at(call, "id"): call for call in objects_at(extras, "tool_calls")}
    return [
        ToolCall(
            call.get("id") or "",
            call.get("name") or "",
            as_text(arguments) if (arguments := call.get("args", {})) is not None else "",
            slot=slot,
            chat_fields=originals.get(call.get("id")),
        )
        for slot, call in enumerate(listed)
    ]


def _encode(run: Sequence[Message]) -> list[Fields]:
    encoded: list[Fields] = []
    ids = StableIds()  # `add_messages` would keep only one of the messages that share an id.
    for message in run:
        data = dict(message.stored or {"id": ids.next(message)})
        if (result := message.result) is not None:
            kind, parts = "tool", result.parts
            data |= without_none(tool_call_id=result.call_id, name=result.name)
            data["status"] = "error" if result.is_error else "success"
        else:
            kind, parts = _TYPES[message.role], message.parts
            data |= without_none(name=message.name)
        if kind == "ai":
            calls = [{"name": one.name, "args": one.input, "id": one.id, "type": "tool_call"} for one in message.calls]
            data |= {"tool_calls": calls, "invalid_tool_calls": []}
        encoded.append({"type": kind, "data": data | {"content": _encode_content(parts), "type": kind}})
    return encoded


def _encode_content(parts: list[Part]) -> str | list[Fields]:
    shown = [part for part in parts if type(part) is not ToolCall or part.kind == "hosted"]
    if (text := lone_text(shown) if shown else "") is not None:
        return text
    return [part.stored or _encode_part(part) for part in shown]


def _encode_part(part: Part) -> Fields:
    if not isinstance(part, Media):
        return {"type": "text", "text": text_of([part])}
    filename = part.name_to_send if part.kind == "file" and part.data else part.filename
    media_type = part.likely_type if part.data else part.media_type
    located = without_none(base64=part.data, url=part.url, file_id=part.file_id, mime_type=media_type)
    return {"type": part.kind} | located | ({"extras": {"filename": filename}} if filename else {})


CODEC = Codec(
    name="langchain",
    recognises=lambda value: "role" not in value and type(value.get("type")) is str and type(value.get("data")) is dict,
    check=_check,
    decode=_decode,
    encode=_encode,
    carries=lambda role, media: bool(media.data or media.url or media.file_id),
    has_chat_content=True,
)
