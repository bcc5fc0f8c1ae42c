"""A session's current branch as Markdown. What people and models wrote is fenced, so it cannot pass for structure."""

import re
from collections.abc import AsyncIterator
from itertools import groupby

from chatkeep.formats.message import Media, Opaque, Part, Refusal, Text, ToolCall, ToolResult, text_of
from chatkeep.formats.traits import without_markers
from chatkeep.history.messages.transcripts import PACED_PAGE, open_transcript
from chatkeep.history.time_slices import Pace
from chatkeep.transfer.writer import Writer

_MARKUP = re.compile(r"[\\`*_\[\]<>#&|~!$]")
# In a data URL, or in the JSON of a hosted tool's result.
_BASE64 = re.compile(r'(;base64,|"data":")[A-Za-z0-9+/]{256,}+={,2}')
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class MarkdownWriter(Writer):
    media_type, file_name = "text/markdown", "chatkeep.md"

    async def session(self, number: int) -> AsyncIterator[bytes]:
        transcript = await open_transcript(self.db, self.owner, number, PACED_PAGE)
        session, pace = transcript.session, Pace()
        yield f"# {_inline(session.title)}\n\n".encode()
        yield f"Session {_inline(session.id)}, begun {_time(session.created_at)}\n\n".encode()
        async for run in transcript.runs():
            for message in run:
                await pace.rest_if_due()
                if blocks := _blocks(message.result.parts if message.result else message.parts):
                    when = "" if message.entry.time_is_estimated else f", {_time(message.entry.created_at)}"
                    yield "\n\n".join([f"## {message.role.capitalize()}{when}", *blocks, ""]).encode()


def _blocks(parts: list[Part]) -> list[str]:
    blocks = []
    for is_said, group in groupby(parts, lambda part: isinstance(part, Text | Refusal)):
        if not is_said:
            blocks += [block for part in group for block in _other_blocks(part)]
        elif (text := text_of(list(group))).strip():
            blocks.append(_fenced(text))
    return blocks


def _other_blocks(part: Part) -> list[str]:
    match part:
        case ToolCall():
            return [f"Calls {_inline(part.name)}:", _fenced(part.arguments)]
        case ToolResult():
            return ["Result:", *_blocks(part.parts)] if part.parts else []
        case Media():
            return [f"Not shown: {_inline(part.filename or part.kind)}"]
        case Opaque(is_content=True):
            return [f"Not shown: {_inline(part.kind)}"]
    return []


def _fenced(text: str) -> str:
    text = _BASE64.sub(r"\1(not shown)", without_markers(text))
    fence = "`" * (1 + max(map(len, re.findall("```+", text)), default=2))
    return f"{fence}text\n{_printable(text)}\n{fence}"


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _printable(" ".join(text.split())))


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))


def _time(stamp: str) -> str:
    return f"{stamp[:10]} {stamp[11:19]} UTC"
