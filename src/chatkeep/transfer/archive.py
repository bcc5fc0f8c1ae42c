"""Chatkeep's own format: JSON lines, each an object whose one key says what it holds.

A file is `chatkeep`, any number of sessions, then `end`. A session is `session`, the lines that `_FIELDS` names, then
`session_end`. The two ends carry counts, so a file that was cut or lost a line shows it. An uploaded file belongs to
no session: its lines come once, anywhere before the first line that names it.
"""

import re
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import IO, Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType
from msgspec.structs import replace

from chatkeep.formats.inline_files import named_ids_in
from chatkeep.history.checkpoints.exporting import state_pages
from chatkeep.history.files.exporting import unused_uploads, visible_files
from chatkeep.history.files.rows import FileRow
from chatkeep.history.sessions.exporting import metric_pages, tree_pages
from chatkeep.model.callers import Owner
from chatkeep.model.checkpoints import ArchivedCheckpoint, ArchivedPiece
from chatkeep.model.context import Summary
from chatkeep.model.entries import decode_entries
from chatkeep.model.errors import InvalidRequest, MalformedJSON
from chatkeep.model.json_input import parse_document
from chatkeep.model.sessions import PAIR_FIELDS
from chatkeep.model.transfer import JSON_LINES
from chatkeep.sharing import in_thread
from chatkeep.storage import Database
from chatkeep.transfer.archive_files import ArrivingFile, FileLine, write_file
from chatkeep.transfer.files import Failure
from chatkeep.transfer.graph_values import readable
from chatkeep.transfer.json_reader import read_lines, too_large
from chatkeep.transfer.new_files import NewFile
from chatkeep.transfer.parts import Cutter, Part
from chatkeep.transfer.writer import Writer

VERSION = 2  # Version 1 had no summaries, pieces, checkpoints, files or private metadata.
_OPENING = b'{"chatkeep":{"version":%d}}\n' % VERSION
STARTS_ARCHIVE = re.compile(rb'\{\s*"chatkeep"\s*:')

_LABELS = ("id", "title", "project", "agent_type", *PAIR_FIELDS, "pinned", "archived", "created_at", "updated_at")
# Each kind of line, and the field of an `ImportedSession` that takes it.
_FIELDS = {
    "entry": "entries",
    "metric": "metrics",
    "diagram": "diagram",
    "summary": "summary",
    "piece": "pieces",
    "checkpoint": "checkpoints",
}
_encoder = msgspec.json.Encoder()


class _Opening(Struct):
    version: int


class _SessionEnd(Struct):
    head_id: str | None
    lines: int


class _End(Struct, omit_defaults=True):
    sessions: int
    files: int = 0


class _Line(Struct, forbid_unknown_fields=True, omit_defaults=True):
    chatkeep: _Opening | None = None
    session: dict[str, Any] | None = None
    entry: Raw | UnsetType = UNSET
    metric: Raw | UnsetType = UNSET
    diagram: Raw | UnsetType = UNSET
    summary: Raw | UnsetType = UNSET
    piece: Raw | UnsetType = UNSET
    checkpoint: Raw | UnsetType = UNSET
    readable: Raw | UnsetType = UNSET  # Beside a piece or a checkpoint, for people. An import has no use for it.
    file: FileLine | None = None
    chunk: str | None = None
    session_end: _SessionEnd | None = None
    end: _End | None = None


class ArchiveWriter(Writer):
    """Numbers that the store gives out, which are `number`, `seq` and a metric's `id`, do not travel."""

    media_type, file_name = JSON_LINES, "chatkeep.jsonl"

    def __init__(self, db: Database, owner: Owner) -> None:
        super().__init__(db, owner)
        self._written: set[str] = set()  # The ids of files.
        self._sessions = 0

    async def opening(self, is_whole_user: bool) -> AsyncIterator[bytes]:
        yield _OPENING
        if is_whole_user:
            async for text in self._files(unused_uploads(self.db, self.owner), self._written):
                yield text

    async def session(self, number: int) -> AsyncIterator[bytes]:
        db, owner = self.db, self.owner
        lines, page, edits = 0, None, 0
        written: set[str] = set()  # They count once the session is whole, since its start may yet be dropped.
        async for following in tree_pages(db, owner, number):
            if page is None:
                session, edits = following.thread.session, following.thread.edits
                shown = msgspec.to_builtins(session.public(owner.shows_private)) | {"title": session.title}
                labels = {key: shown[key] for key in _LABELS if key in shown}
                yield _encoder.encode_lines([{"session": labels}])
            page = following
            entries = decode_entries(page.joined)
            lines += len(entries)
            async for text in self._named_files((entry.message for entry in entries), written):
                yield text
            yield _encoder.encode_lines([{"entry": replace(entry, seq=UNSET)} for entry in entries])
        assert page is not None
        session = page.thread.session
        async for metrics in metric_pages(db, owner, session):
            lines += len(metrics)
            yield _encoder.encode_lines([{"metric": replace(metric, id=UNSET)} for metric in metrics])
        records: list[dict[str, object]] = [{"diagram": Raw(page.diagram)}] if page.diagram else []
        if summary := page.summary:
            records.append({"summary": Summary(summary.content.decode(), summary.through_id, summary.created_at)})
        lines += len(records)
        yield _encoder.encode_lines(records)
        if session.has_checkpoints and owner.shows_private:
            async for state in state_pages(db, owner, replace(page.thread, edits=edits)):
                lines += len(state)
                pieces = [one.content for one in state if isinstance(one, ArchivedPiece)]
                async for text in self._named_files((one.message for one in pieces if one is not UNSET), written):
                    yield text
                yield await in_thread(_encoder.encode_lines, map(_state_line, state))
        yield _encoder.encode_lines([_Line(session_end=_SessionEnd(session.head_id, lines))])
        self._written |= written
        self._sessions += 1

    def closing(self) -> bytes:
        return _encoder.encode_lines([_Line(end=_End(self._sessions, len(self._written)))])

    def _named_files(self, messages: Iterable[Raw], written: set[str]) -> AsyncIterator[bytes]:
        ids = named_ids_in(b"".join(messages)) - self._written - written
        return self._files(visible_files(self.db, self.owner, ids), written)

    async def _files(self, files: AsyncIterator[FileRow], written: set[str]) -> AsyncIterator[bytes]:
        async for file in files:
            written.add(file.id)
            async for text in write_file(self.db, file):
                yield text


def _state_line(record: ArchivedPiece | ArchivedCheckpoint) -> _Line:
    stored = Raw(msgspec.json.encode(record))
    if isinstance(record, ArchivedPiece):
        return _Line(piece=stored, readable=readable(record))
    return _Line(checkpoint=stored, readable=readable(record))


def read_archive(stream: IO[bytes], name: str) -> Iterator[Part | NewFile | Failure]:
    cutter: Cutter | None = None
    lines = sessions = 0
    is_open = is_skipping = has_failed = False
    for found in _take_files(stream, name):
        if isinstance(found, NewFile | Failure):
            yield found
            continue
        number, line = found
        try:
            if isinstance(line, InvalidRequest):
                raise line
            if line.chatkeep and not 1 <= line.chatkeep.version <= VERSION:
                version = line.chatkeep.version
                yield Failure(name, f"Its format is version {version}, and this reads up to {VERSION}. Upgrade.")
                return
            if cutter and (line.chatkeep or line.end or line.session is not None):
                yield Failure(cutter.where, "Its last lines are missing.")
                cutter, has_failed = None, True
            if line.chatkeep:
                if is_open:
                    yield Failure(f"{name}, line {number}", "The export before this line is cut short.")
                is_open, sessions = True, 0
            elif line.end:
                if line.end.sessions != sessions and not has_failed:
                    yield Failure(name, f"It holds {sessions} sessions, and should hold {line.end.sessions}.")
                is_open = False
            elif line.session is not None:
                is_skipping = False
                if unknown := line.session.keys() - set(_LABELS):
                    raise InvalidRequest(f"session.{min(unknown)} is not a known field.")
                cutter = Cutter(f'{name}, line {number} ("{line.session.get("id")}")', line.session)
                lines, sessions, is_open = 0, sessions + 1, True
            elif cutter is None:
                raise InvalidRequest("It belongs to no session.")
            elif line.session_end:
                if line.session_end.lines != lines:
                    raise InvalidRequest(f"The session has {lines} lines, and should have {line.session_end.lines}.")
                yield cutter.finish(line.session_end.head_id)
                cutter = None
            else:
                lines += 1
                for kind, field in _FIELDS.items():
                    if (item := getattr(line, kind)) is not UNSET:
                        yield from cutter.add(field, item)
        except InvalidRequest as error:
            if not is_skipping:  # The rest of a broken session is not reported line by line.
                yield Failure(cutter.where if cutter else name, f"Line {number}: {error.message}")
            cutter, is_skipping, has_failed = None, True, True
    if is_open:
        yield Failure(cutter.where if cutter else name, "The file is cut short. Export it again.")


def _take_files(stream: IO[bytes], name: str) -> Iterator[tuple[int, _Line | InvalidRequest] | NewFile | Failure]:
    """The files, and the other lines with their numbers. A damaged file takes no session with it."""
    arriving: ArrivingFile | None = None
    files, has_failed = 0, False
    try:
        for number, text in read_lines(stream):
            line = _parse_line(text)
            where = f"{name}, line {number}"
            is_broken = isinstance(line, InvalidRequest)
            chunk = line.chunk if isinstance(line, _Line) else None
            if chunk is not None or (is_broken and (text or b"").startswith(b'{"chunk"')):
                has_failed = has_failed or arriving is None
                arriving = arriving or ArrivingFile(where, None)
                arriving.add(chunk or "")  # Without these bytes, the file fails its checksum.
                continue
            if arriving:
                yield from arriving.finish()
                arriving = None
            if isinstance(line, _Line) and line.file:
                arriving, files = ArrivingFile(where, line.file), files + 1
                continue
            if is_broken and (text or b"").startswith(b'{"file"'):
                arriving, files = ArrivingFile(where, None), files + 1
                continue
            has_failed = has_failed or is_broken
            if isinstance(line, _Line) and (line.end or line.chatkeep):
                if line.end and line.end.files != files and not has_failed:
                    yield Failure(name, f"It holds {files} files, and should hold {line.end.files}.")
                files = 0
            yield number, line
        if arriving:
            yield from arriving.finish()
    finally:
        if arriving:
            arriving.close()


def _parse_line(text: bytes | None) -> _Line | InvalidRequest:
    if text is None:
        return too_large()
    try:
        return parse_document(text, _Line)
    except MalformedJSON:
        return MalformedJSON("It is not valid JSON in UTF-8.")
    except InvalidRequest as error:
        return error
