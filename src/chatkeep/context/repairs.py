"""One stored entry, in any format, as Chat Completions input. What needs its neighbours is left to `exchanges`."""

import json
import re
from typing import Any, cast

import msgspec
from msgspec import Raw, Struct

from chatkeep.formats import items, responses
from chatkeep.formats.chat import ChatMessage, Function, ToolCall, answered_call_id, without_thinking
from chatkeep.formats.transcript import check_as_chat
from chatkeep.model.context import Repair, RepairKind
from chatkeep.model.entries import Entry

Fields = dict[str, Any]

_NAME_CHARACTERS = 64
_NOT_IN_TOOL_NAMES = re.compile(r"[^a-zA-Z0-9_-]")
_NOT_IN_SPEAKER_NAMES = re.compile(r"[\s<|\\/>]")
_LONGEST_INTEGER = 4000  # Python refuses to read much longer ones.
_SIGNATURE_NAME = re.compile(r"signatures?(__)?$|^encrypted_content$", re.IGNORECASE)
_ENCRYPTED_TYPES = ("redacted_thinking", "reasoning.encrypted")
_CACHE_FIELDS = ("cache_control", "prompt_cache_breakpoint")
_COPIES_OF_CALLS = ("tool_use", "tool_call", "function_call", "invalid_tool_call", "tool_call_chunk")
_MEDIA_SOURCES = {"image_url": ("url",), "input_audio": ("data",), "file": ("file_id", "file_data")}
_REBUILT_FIELDS = frozenset({"role", "content", "name", "refusal", "audio", "tool_calls", "function_call"})
# Of a call in any format: what is rebuilt, and what only a response has.
_KNOWN_CALL_FIELDS = frozenset(
    {"id", "type", "function", "custom", "index", "call_id", "name", "arguments", "input", "args", "error"}
    | {"status", "namespace", "caller", "created_by", "parsed_arguments"}
)


class Call(Struct):
    stored_id: str | None  # None for a legacy call, which has no id.
    entry_id: str
    slot: int
    fields: Fields  # All but the id.


class Prompt(Struct):
    entry_id: str
    message: Fields  # Without its calls, or the id of the call that it answers.
    calls: list[Call]
    repairs: list[Repair]
    answers: str | None = None
    is_lone_call: bool = False  # Responses gives each of a message's parallel calls an item of its own.
    is_cut_off: bool = False

    @property
    def is_result(self) -> bool:
        return bool(self.message["role"] == "tool")

    @property
    def is_empty(self) -> bool:
        return not (self.calls or self.is_result or self.message["content"])

    def report(self, kind: RepairKind, detail: str) -> None:
        self.repairs.append(Repair(kind, self.entry_id, detail))


def to_prompt(entry: Entry) -> Prompt | None:
    """None for an entry that is not for a model."""
    if entry.status == "streaming":
        return None
    chat = check_as_chat(entry.format, entry.message, "message")
    if chat is None or chat.role == "custom":
        return None
    stored, stored_calls = _stored_fields(entry, chat)
    role = "tool" if chat.role == "function" else chat.role
    prompt = Prompt(entry.id, {"role": role}, [], [], is_cut_off=entry.status == "incomplete")
    if role == "assistant":
        _add_calls(prompt, chat, stored_calls, stored.get("function_call"))
        prompt.is_lone_call = entry.format == "responses" and bool(prompt.calls)
    prompt.message["content"] = _content(prompt, chat, stored)
    if role == "tool":
        prompt.answers = (answered_call_id(chat) or "") if chat.role == "tool" else None
    elif (name := stored.get("name")) and isinstance(name, str):
        prompt.message["name"] = _valid_name(prompt, name, _NOT_IN_SPEAKER_NAMES)
    if role == "assistant":
        prompt.message |= _signed_fields(stored)
    if prompt.is_empty:
        prompt.report("content", "The message has nothing for a model to read, so it was left out.")
    return prompt


def _decode(value: Raw) -> Any:
    return _decode_text(bytes(value).decode())


_decode_text = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < _LONGEST_INTEGER else None).decode


def _stored_fields(entry: Entry, chat: ChatMessage) -> tuple[Fields, list[Fields]]:
    """The fields that the chat form omits: the message's, and each call's."""
    stored = _decode(entry.message)
    if entry.format == "chat":
        return stored, stored.get("tool_calls") or []
    if entry.format == "responses":
        if not _is_signed(stored.get("provider_data")):  # The Agents SDK's notes on where an item came from.
            stored.pop("provider_data", None)
        return {}, [stored] if chat.tool_calls else []
    data = stored["data"]
    extras = _object(data.get("additional_kwargs"))
    from_provider = extras.get("tool_calls")
    originals = {str(_object(call).get("id")): _object(call) for call in _array(from_provider)}
    calls = [*data.get("tool_calls", ()), *data.get("invalid_tool_calls", ())]
    return extras | {"name": data.get("name")}, [originals.get(str(call.get("id")), {}) | call for call in calls]


def _add_calls(prompt: Prompt, chat: ChatMessage, stored_calls: list[Fields], legacy: object) -> None:
    for slot, (call, stored) in enumerate(zip(chat.tool_calls or (), stored_calls, strict=True)):
        prompt.calls.append(Call(call.id, prompt.entry_id, slot, _call_fields(prompt, call, stored)))
    name, arguments = _object(legacy).get("name"), _object(legacy).get("arguments", "")
    if not prompt.calls and isinstance(name, str) and isinstance(arguments, str):
        fields = _call_fields(prompt, ToolCall("", Function(name, arguments)), {"function": legacy})
        prompt.calls.append(Call(None, prompt.entry_id, 0, fields))


def _call_fields(prompt: Prompt, call: ToolCall, stored: Fields) -> Fields:
    if call.function is not None:
        kind, name, given = "function", call.function.name, {"arguments": _arguments(prompt, call.function.arguments)}
    else:
        assert call.custom is not None  # Checked when it was stored.
        kind, name, given = "custom", call.custom.name, {"input": call.custom.input}
    details = {"name": _valid_name(prompt, name, _NOT_IN_TOOL_NAMES), **given}
    return {"type": kind, kind: details | _unknown_fields(_object(stored.get(kind)))} | _unknown_fields(stored)


def _unknown_fields(call: Fields) -> Fields:
    return {name: value for name, value in call.items() if name not in _KNOWN_CALL_FIELDS and value is not None}


def _arguments(prompt: Prompt, text: str) -> str:
    try:
        msgspec.json.decode(text, type=dict[str, Raw])
    except (msgspec.DecodeError, RecursionError):
        prompt.report("arguments", "A call's arguments were not a JSON object, so they were put inside one.")
        # Closing the brackets instead would show the model, as whole, a value that was cut short.
        return msgspec.json.encode({"invalid_arguments": text} if text.strip() else {}).decode()
    return text


def _valid_name(prompt: Prompt, name: str, forbidden: re.Pattern[str]) -> str:
    valid = forbidden.sub("_", name[:_NAME_CHARACTERS]) or "unnamed"
    if valid != name:
        prompt.report("name", "A name was empty, too long or had characters that providers refuse, so it was changed.")
    return valid


def _content(prompt: Prompt, chat: ChatMessage, stored: Fields) -> str | list[Fields] | None:
    content: str | list[Fields] | None
    if isinstance(chat.content, list):
        content = [part for raw in chat.content if (part := _part(prompt, raw))]
        if not prompt.calls and all(part["type"] not in ("text", "refusal", *_MEDIA_SOURCES) for part in content):
            content = None
    else:
        content = chat.content
    if content or prompt.is_result:
        return content or ""
    # The id of a spoken reply expires, and its words do not.
    words = (stored.get("refusal"), _object(stored.get("audio")).get("transcript"))
    return next((text for text in words if text and isinstance(text, str)), None)


def _part(prompt: Prompt, raw: Raw) -> Fields | None:
    part, role = _decode(raw), prompt.message["role"]
    if isinstance(part, str):
        part = {"type": "text", "text": part}
    kind = part.setdefault("type", "text")
    if without_thinking([raw]) is None:
        return part if role == "assistant" and _is_signed(part) else None
    caching = {name: part[name] for name in _CACHE_FIELDS if part.get(name)}
    text = part.get("refusal" if kind == "refusal" else "text")
    if kind in ("text", "input_text", "output_text", "refusal") and isinstance(text, str):
        signed = _signed_fields(part)
        return {"type": "text", "text": text} | caching | signed if text or signed else None
    if kind in _COPIES_OF_CALLS and prompt.calls:
        return None
    if role == "user" and (media := _media(part)):
        return media | caching
    prompt.report("content", f"A part that a {role} message cannot carry was replaced with a note.")
    return {"type": "text", "text": "[An attachment was left out.]"}


def _media(part: Fields) -> Fields | None:
    kind = part["type"]
    details = _object(part.get(kind))
    if any(isinstance(details.get(name), str) for name in _MEDIA_SOURCES.get(kind, ())):
        return {"type": kind, kind: {name: value for name, value in details.items() if value is not None}}
    # Anthropic nests the data under `source`, and LangChain has spelt it in two ways.
    flat = part | _object(part.get("source"))
    data, media_type = flat.get("base64") or flat.get("data"), flat.get("mime_type") or flat.get("media_type")
    is_encoded = "base64" in (*flat, flat["type"], flat.get("source_type"))
    if kind == "audio" and is_encoded and isinstance(data, str):
        audio_format = "wav" if "wav" in str(media_type) else "mp3"
        return {"type": "input_audio", "input_audio": {"data": data, "format": audio_format}}
    flat |= {"type": "file" if kind == "document" else kind, "mime_type": media_type}
    as_item = items.as_part(Raw(msgspec.json.encode(flat | {"base64": data if is_encoded else None})), False)
    converted = as_item and responses.as_chat_part(
        msgspec.json.decode(msgspec.json.encode(as_item), type=responses.Part)
    )
    return cast(Fields, _decode(converted)) if converted else None


def _signed_fields(fields: Fields) -> Fields:
    """The fields that a provider needs back. Of a list of reasoning steps, only the signed ones."""
    signed = {}
    for name, value in fields.items():
        if name not in _REBUILT_FIELDS and _is_signed({name: value}):
            is_steps = isinstance(value, list) and not _SIGNATURE_NAME.search(name)
            signed[name] = list(filter(_is_signed, value)) if is_steps else value
    return signed


def _is_signed(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_is_signed, value))
    fields = _object(value)
    return fields.get("type") in _ENCRYPTED_TYPES or any(
        item and (_SIGNATURE_NAME.search(name) or _is_signed(item)) for name, item in fields.items()
    )


def _object(value: object) -> Fields:
    return value if isinstance(value, dict) else {}


def _array(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
