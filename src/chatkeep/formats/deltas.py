"""Joining the deltas of a Chat Completions stream into a message, and finding what a reader still lacks of one."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from chatkeep.formats.chat import REASONING_FIELDS
from chatkeep.formats.fields import Fields, load, objects_at, to_raw
from chatkeep.model.entries import Entry
from chatkeep.model.errors import InvalidRequest
from chatkeep.model.json_input import parse_value
from chatkeep.model.replies import CALLS_PER_REPLY, Delta

# Text under these names arrives in fragments. Any other text, such as a signature, arrives whole.
_JOINED = frozenset({"content", "refusal", "name", "arguments", "input", "data", "transcript", *REASONING_FIELDS})
# Lists of reasoning blocks, as OpenRouter and LiteLLM send them, and the fields of a block that arrive in fragments.
_BLOCK_LISTS = ("reasoning_details", "thinking_blocks")
TEXTS_IN_BLOCKS = ("text", "summary", "thinking")
_MAY_HAVE_REASONING = re.compile("|".join(f'"{name}"' for name in REASONING_FIELDS).encode())
_TEXTS = ("content", "refusal")
_CALL_TEXTS = (("id",), ("function", "name"), ("function", "arguments"), ("custom", "name"), ("custom", "input"))
MOST_STRANDS = len(_TEXTS) + CALLS_PER_REPLY * len(_CALL_TEXTS)

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class _Fragment(Struct):
    name: str | None = None
    arguments: str | None = None
    input: str | None = None


class _CallDelta(Struct):
    index: Annotated[int, Meta(ge=0, lt=CALLS_PER_REPLY)]
    id: str | None = None
    function: _Fragment | None = None
    custom: _Fragment | None = None


class _Delta(Struct):
    role: Literal["assistant"] | None = None
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_CallDelta] | None = None
    function_call: _Fragment | None = None
    tool_call_id: None = None
    tool_call_ids: None = None


class _Fragments(list[str]):
    """Text that is joined once, at the end."""


def check_delta(delta: Delta, calls_before: int, where: str) -> int:
    """Raise unless the delta can be part of a valid message. Return how many tool calls there then are."""
    calls = calls_before
    for at, call in enumerate(parse_value(msgspec.json.encode(delta), _Delta, where).tool_calls or ()):
        if call.index > calls:
            param = f"{where}.tool_calls[{at}].index"
            raise InvalidRequest(f"{param} skips a call. Number them from 0; the next is {calls}.", param)
        calls = max(calls, call.index + 1)
    return calls


def join(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Text is joined, lists grow, objects merge, and any other value is replaced."""
    whole: dict[str, Any] = {}
    for part in parts:
        _merge(whole, part)
    return _settled(whole)


def join_deltas(deltas: list[Delta]) -> Delta:
    """One delta that says what these checked ones say."""
    calls: dict[int, list[Delta]] = {}
    for delta in deltas:
        for call in delta.get("tool_calls") or ():
            calls.setdefault(call["index"], []).append(call)
    whole = join(delta | {"tool_calls": None} for delta in deltas)
    for name in _BLOCK_LISTS:
        if fragments := objects_at(whole, name):
            whole[name] = _join_blocks(fragments)
    if calls:
        whole["tool_calls"] = [
            join(parts) | {"id": next((part["id"] for part in parts if part.get("id")), "")} for parts in calls.values()
        ]
    return whole


def to_message(deltas: list[Delta], message_id: str) -> dict[str, Any]:
    """A valid message, wherever the stream was cut."""
    message: dict[str, Any] = {"role": "assistant", "content": None} | join_deltas(deltas)
    for call in message.get("tool_calls", ()):
        index = call.pop("index")
        kind, text = ("custom", "input") if "custom" in call else ("function", "arguments")
        call.update(id=call["id"] or made_up_id(message_id, index), type=kind)
        for name in call.keys() & {"function", "custom"} | {kind}:
            call[name] = {"name": "", text: ""} | call.get(name, {})
    if "function_call" in message:
        message["function_call"] = {"name": "", "arguments": ""} | message["function_call"]
    message["content"] = message["content"] or (None if "tool_calls" in message else "")
    return message


def made_up_id(message_id: str, index: int) -> str:
    return f"call_{message_id}_{index}"


def hide_reasoning(entry: Entry) -> Entry:
    """A reply's reasoning is kept for the model alone. An entry that has none is returned itself."""
    if entry.format != "chat" or not _MAY_HAVE_REASONING.search(memoryview(entry.message)):
        return entry
    fields = _decode_fields(entry.message)
    shown = {name: value for name, value in fields.items() if name not in REASONING_FIELDS}
    if len(shown) == len(fields) or fields.get("role") != Raw(b'"assistant"'):
        return entry
    return msgspec.structs.replace(entry, message=to_raw(shown))


def as_delta(message: dict[str, Any]) -> Delta:
    calls = [{"index": index} | call for index, call in enumerate(message.get("tool_calls") or ())]
    return message | {"tool_calls": calls} if calls else message


def delta_of(entry: Entry) -> Delta:
    """A reply that has ended, as one delta. It may since have been replaced by a message of another format."""
    return as_delta(load(entry.message)) if entry.format == "chat" else {}


def advance(lengths: list[int], delta: Delta, is_whole: bool) -> Delta:
    """Return the text in `delta` that a reader has not seen, and add it to `lengths`.

    A message's texts are its strands. They only grow, so their lengths say how far a reader has got, whether
    the rest then comes from later chunks or from the finished message (`is_whole`).
    """
    unseen: Delta = {}
    calls: dict[int, Delta] = {}
    for strand, index, path, text in _strands(delta):
        lengths.extend([0] * (strand + 1 - len(lengths)))
        if is_whole:
            text = text[lengths[strand] :]
        if not text or (path == ("id",) and lengths[strand]):
            continue
        lengths[strand] += len(text)
        holder = unseen if index is None else calls.setdefault(index, {"index": index})
        (holder.setdefault(path[0], {}) if path[1:] else holder)[path[-1]] = text
    return unseen | {"tool_calls": list(calls.values())} if calls else unseen


def _strands(delta: Delta) -> Iterator[tuple[int, int | None, tuple[str, ...], str]]:
    for strand, name in enumerate(_TEXTS):
        if (text := delta.get(name)) and isinstance(text, str):
            yield strand, None, (name,), text
    for call in delta.get("tool_calls") or ():
        for strand, path in enumerate(_CALL_TEXTS, len(_TEXTS) + call["index"] * len(_CALL_TEXTS)):
            if text := ((call.get(path[0]) or {}) if path[1:] else call).get(path[-1]):
                yield strand, call["index"], path, text


def _join_blocks(fragments: list[Fields]) -> list[Fields]:
    """A signature holds only for the whole text of its block, and comes at the end of that."""
    blocks: list[Fields] = []
    newest: dict[str, Fields] = {}
    for fragment in fragments:
        if fragment.get("data"):  # An encrypted block arrives whole.
            blocks.append(fragment)
            newest.clear()
            continue
        key, signature = f"{fragment.get('type')} {fragment.get('index')}", fragment.get("signature")
        block = newest.get(key)
        if block is None or (block.get("signature") and block["signature"] != signature):
            blocks.append(block := {})
            newest[key] = block
        for name, value in fragment.items():
            if name in TEXTS_IN_BLOCKS and isinstance(value, str):
                if type(block.get(name)) is not _Fragments:
                    block[name] = _Fragments()
                if not signature or value != "".join(block[name]):  # LiteLLM repeats the text with its signature.
                    block[name].append(value)
            elif value or name not in block:
                block[name] = value
    return list(map(_settled, blocks))


def _merge(whole: dict[str, Any], part: dict[str, Any]) -> None:
    for name, value in part.items():
        kind: Any = _Fragments if isinstance(value, str) and name in _JOINED else type(value)
        if kind in (_Fragments, list, dict):
            if type(whole.get(name)) is not kind:
                whole[name] = kind()
            if isinstance(value, dict):
                _merge(whole[name], value)
            else:
                whole[name] += value if kind is list else [value]
        elif value is not None:
            whole[name] = value


def _settled(whole: dict[str, Any]) -> dict[str, Any]:
    return {
        name: "".join(value) if isinstance(value, _Fragments) else _settled(value) if isinstance(value, dict) else value
        for name, value in whole.items()
    }
