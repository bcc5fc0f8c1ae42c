"""A session's current branch as Markdown. What people and models wrote is fenced, so it cannot pass for structure."""

import re
from collections.abc import AsyncIterator

import msgspec

from chatkeep.formats.chat import Content, text_of, without_thinking
from chatkeep.formats.transcript import ToolLinks, Turn
from chatkeep.history.messages.transcripts import PACED_PAGE, open_transcript
from chatkeep.history.time_slices import Pace
from chatkeep.model.callers import Owner
from chatkeep.storage import Database

_MARKUP = re.compile(r"[\\`*_\[\]<>#&|~!$]")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _Part(msgspec.Struct):
    type: str = ""


async def write_session(db: Database, owner: Owner, number: int) -> AsyncIterator[bytes]:
    transcript = await open_transcript(db, owner, number, PACED_PAGE)
    session, links, pace = transcript.session, ToolLinks(), Pace()
    yield f"# {_inline(session.title)}\n\nSession {_inline(session.id)}, begun {_time(session.created_at)}\n\n".encode()
    async for turns in transcript.pages():
        for turn in turns:
            await pace.rest_if_due()
            yield _turn(turn, links).encode()


def _turn(turn: Turn, links: ToolLinks) -> str:
    text = text_of(turn.message.content)
    blocks = [_fenced(text)] if text.strip() else []
    blocks += [f"Not shown: {_inline(kind)}" for kind in _other_parts(turn.message.content)]
    for call in links.calls(turn):
        blocks += [f"Calls {_inline(call.function.name)}:", _fenced(call.function.arguments)]
    if not blocks:
        return ""
    when = "" if turn.time_is_estimated else f", {_time(turn.created_at)}"
    return "\n\n".join([f"## {turn.message.role.capitalize()}{when}", *blocks, ""])


def _other_parts(content: Content) -> list[str]:
    parts = without_thinking(content) or () if isinstance(content, list) else ()
    kinds = [msgspec.json.decode(part, type=_Part).type for part in parts if memoryview(part)[0] == ord("{")]
    return [kind for kind in kinds if not kind.endswith("text")]


def _fenced(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("```+", text)), default=2))
    return f"{fence}text\n{_printable(text)}\n{fence}"


def _inline(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _printable(" ".join(text.split())))


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def _time(stamp: str) -> str:
    return f"{stamp[:10]} {stamp[11:19]} UTC"
