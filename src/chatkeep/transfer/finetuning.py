"""A session's current branch as one line of OpenAI's fine-tuning JSONL."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from chatkeep.formats.chat import answered_call_id, as_function, without_thinking
from chatkeep.formats.transcript import Turn, join_parallel_calls, parse_turns
from chatkeep.history.messages.transcripts import PACED_PAGE, open_transcript
from chatkeep.model.callers import Owner
from chatkeep.storage import Database
from chatkeep.transfer.conversation import TOOL_KEYS, encode


class _Extras(Struct):
    """The fields of a training message that a turn does not hold."""

    name: Raw | UnsetType = UNSET
    weight: Raw | UnsetType = UNSET
    refusal: Raw | UnsetType = UNSET


class _Entry(Struct):
    id: str
    message: _Extras


_decode_entries = msgspec.json.Decoder(list[_Entry]).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


async def write_session(db: Database, owner: Owner, number: int) -> AsyncIterator[bytes]:
    """A session with nothing to train on gives no line."""
    transcript = await open_transcript(db, owner, number, PACED_PAGE)
    tools: dict[str, Raw] | None = None
    held: list[Turn] = []  # Calls whose siblings may be on the next page.
    has_begun = False
    async for page in transcript.stored_pages():
        turns = join_parallel_calls(held + parse_turns(page.joined, page.has_other_formats))
        if tools is None and turns:
            tools = {key: value for key, value in _decode_fields(turns[0].custom_data).items() if key in TOOL_KEYS}
        held = [turns.pop()] if page.next_cursor and turns and turns[-1].is_lone_call else []
        extras = {entry.id: entry.message for entry in _decode_entries(b"[%b]" % page.joined)}
        if messages := [message for turn in turns if (message := _message(turn, extras))]:
            yield (b"," if has_begun else b'{"messages":[') + encode(messages)[1:-1]
            has_begun = True
    if has_begun:
        yield b"]%b\n" % (b"," + encode(tools)[1:] if tools else b"}")


def _message(turn: Turn, extras: dict[str, _Extras]) -> dict[str, Any] | None:
    message = turn.message
    content = without_thinking(message.content) if isinstance(message.content, list) else message.content
    fields: dict[str, Any] = {
        "tool_calls": [
            {"id": call.id, "type": "function", "function": as_function(call)} for call in message.tool_calls or ()
        ],
        "function_call": message.function_call,
    }
    if turn.format == "chat":
        fields |= msgspec.structs.asdict(extras[turn.id])
    fields = {key: value for key, value in fields.items() if value and value != Raw(b"null")}
    if message.role == "tool":
        fields["tool_call_id"] = answered_call_id(message)
    if message.role in ("tool", "function"):
        content = content or ""
    if message.role == "custom" or (content is None and fields.keys() <= {"name", "weight"}):
        return None
    return {"role": message.role, "content": content, **fields}
