"""A session's current branch as one line of OpenAI's fine-tuning JSONL."""

from collections.abc import AsyncIterator

import msgspec
from msgspec import Raw

from chatkeep.context.named_files import attach_files
from chatkeep.formats.conversion import convert
from chatkeep.formats.fields import Fields
from chatkeep.formats.inline_files import named_ids_in
from chatkeep.formats.message import Message
from chatkeep.formats.registry import CHAT
from chatkeep.history.files.inlining import find_named
from chatkeep.history.messages.transcripts import PACED_PAGE, open_transcript
from chatkeep.model.transfer import JSON_LINES
from chatkeep.transfer.conversation import TOOL_KEYS, encode
from chatkeep.transfer.writer import Writer

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class FineTuningWriter(Writer):
    media_type, file_name = JSON_LINES, "openai.jsonl"

    async def session(self, number: int) -> AsyncIterator[bytes]:
        """A session with nothing to train on gives no line."""
        transcript = await open_transcript(self.db, self.owner, number, PACED_PAGE)
        tools: dict[str, Raw] | None = None
        has_begun = False
        async for run in transcript.runs():
            if tools is None and run:
                first = _decode_fields(run[0].entry.custom_data or b"{}")
                tools = {key: value for key, value in first.items() if key in TOOL_KEYS}
            if ids := named_ids_in(b"".join(message.entry.message for message in run)):  # OpenAI knows none of them.
                attach_files(run, await find_named(self.db, self.owner, ids))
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
