"""A session's current branch as one line of OpenAI's fine-tuning JSONL."""

from collections.abc import AsyncIterator

import msgspec
from msgspec import Raw

from chatkeep.formats.conversion import convert
from chatkeep.formats.fields import Fields
from chatkeep.formats.message import Message
from chatkeep.formats.registry import CHAT
from chatkeep.history.messages.transcripts import PACED_PAGE, open_transcript
from chatkeep.model.callers import Owner
from chatkeep.storage import Database
from chatkeep.transfer.conversation import TOOL_KEYS, encode

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


async def write_session(db: Database, owner: Owner, number: int) -> AsyncIterator[bytes]:
    """A session with nothing to train on gives no line."""
    transcript = await open_transcript(db, owner, number, PACED_PAGE)
    tools: dict[str, Raw] | None = None
    has_begun = False
    async for run in transcript.runs():
        if tools is None and run:
            first = _decode_fields(run[0].entry.custom_data or b"{}")
            tools = {key: value for key, value in first.items() if key in TOOL_KEYS}
        if messages := [fields for message in run if (fields := _for_training(message))]:
            yield (b"," if has_begun else b'{"messages":[') + encode(messages)[1:-1]
            has_begun = True
    if has_begun:
        yield b"]%b\n" % (b"," + encode(tools)[1:] if tools else b"}")


def _for_training(message: Message) -> Fields | None:
    """With no reasoning, signature or cache mark."""
    written = message.stored or {}
    converted = convert([message], CHAT, keeps_own=False) if message.parts else []
    if not converted:
        return None
    return converted[0] | {key: written[key] for key in ("name", "weight") if written.get(key) is not None}
