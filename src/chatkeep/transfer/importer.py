"""Running an import: reading files in a thread, sending batches to the store, and adding up what happened."""

import contextlib
from collections.abc import Awaitable, Callable, Generator, Sequence
from pathlib import Path

import msgspec

from chatkeep.model.errors import InvalidRequest, LimitExceeded
from chatkeep.model.files import NewUpload
from chatkeep.model.names import check_ids
from chatkeep.model.transfer import Imported, ImportReport, NamedSession, Outcome
from chatkeep.sharing import in_thread
from chatkeep.transfer.attaching import Attacher
from chatkeep.transfer.file_reader import FileReader, Skipped
from chatkeep.transfer.files import Failure, Inputs, Upload
from chatkeep.transfer.new_files import NewFile
from chatkeep.transfer.parts import BATCH_BYTES, BATCH_ITEMS, BATCH_SESSIONS, Part

_MOST_FAILURES_IN_A_ROW = 10_000
_MOST_FAILURES_LISTED = 20_000
_MOST_SESSIONS_NAMED = 20_000
_LONGEST_TEXT = 1000

# Takes the body of `POST /v1/import`.
Send = Callable[[bytes], Awaitable[Imported]]
StoreFile = Callable[[NewUpload], Awaitable[object]]
Progress = Callable[[int, int], object]


async def import_paths(
    paths: Sequence[Path | Upload],
    send: Send,
    store_file: StoreFile,
    *,
    project: str | None,
    dry_run: bool,
    progress: Progress | None,
) -> ImportReport:
    """`progress` gets the bytes read and the bytes in all."""
    check_ids(project=project)
    inputs = await in_thread(Inputs, paths)
    run = _Run(inputs, send, store_file, project, dry_run)
    batches = run.batches()
    try:
        while batch := await in_thread(next, batches, None):
            await (run.store(batch) if isinstance(batch, NewFile) else run.send(batch))
            if progress:
                progress(run.bytes_read, run.bytes_in_all)
    finally:
        with contextlib.suppress(ValueError):  # After a cancellation its thread may still be reading.
            batches.close()
        inputs.close()
    if progress:
        progress(run.bytes_in_all, run.bytes_in_all)
    report = run.report
    found = report["created"] + report["updated"] + report["unchanged"] + report["files"]
    report["ok"] = not report["failures"] and found > 0
    return report


class _Run:
    def __init__(self, inputs: Inputs, send: Send, store_file: StoreFile, project: str | None, dry_run: bool) -> None:
        self.bytes_read = 0
        self.bytes_in_all = sum(file.size for file in inputs.files)
        self.report = ImportReport(
            ok=False,
            dry_run=dry_run,
            created=0,
            updated=0,
            unchanged=0,
            empty=0,
            messages_added=0,
            messages_differing=0,
            files=0,
            files_passed_over=inputs.passed_over,
            failures=[],
            differing=[],
            partial=[],
        )
        self._failure_count = 0
        self._inputs = inputs
        self._send = send
        self._store_file = store_file
        self._project = project
        self._unfinished: Outcome | None = None  # Of the last part sent, if more of its session follows.
        self._differs = False  # Of the session whose parts are being sent.
        for failure in inputs.failures:
            self._fail(failure)

    def batches(self) -> Generator[list[Part] | NewFile, None, None]:
        """A file comes before the batch that names it."""
        batch: list[Part] = []
        attacher = Attacher()
        size = items = bytes_before = 0
        for file in self._inputs.files:
            reader, in_a_row = FileReader(file, attacher), 0
            for event in reader.events():
                if isinstance(event, Failure):
                    self._fail(event)
                    if (in_a_row := in_a_row + 1) == _MOST_FAILURES_IN_A_ROW:
                        self._fail(Failure(file.name, f"The rest was not read, after {in_a_row} failures in a row."))
                        break
                elif isinstance(event, NewFile):
                    self.bytes_read = bytes_before + reader.bytes_read
                    yield event
                elif isinstance(event, Skipped):
                    self.report["empty" if event is Skipped.EMPTY_CONVERSATION else "files_passed_over"] += 1
                else:
                    in_a_row = 0
                    is_full = size + event.size > BATCH_BYTES or items + event.items > BATCH_ITEMS
                    # A session's next part needs the answer to the one before.
                    if batch and (is_full or len(batch) == BATCH_SESSIONS or not batch[-1].is_last):
                        self.bytes_read = bytes_before + reader.bytes_read
                        yield batch
                        batch, size, items = [], 0, 0
                    batch.append(event)
                    size, items = size + event.size, items + event.items
            bytes_before += file.size
        self.report["files_passed_over"] -= attacher.files_read
        if batch:
            yield batch

    async def store(self, file: NewFile) -> None:
        try:
            if not self.report["dry_run"]:
                await self._store_file(file.upload)
            self.report["files"] += 1
        except InvalidRequest as error:
            file.refusal = error.message

    async def send(self, batch: list[Part]) -> None:
        if not batch[0].is_first:
            if self._unfinished is None:  # An earlier part failed, and has been reported.
                batch = batch[1:]
            else:
                batch[0].session["resume"] = self._unfinished.resume
        earlier, self._unfinished = self._unfinished, None
        if not batch:
            return
        sessions = [part.session | ({"project": self._project} if self._project else {}) for part in batch]
        try:
            answer = await self._send(msgspec.json.encode({"sessions": sessions, "dry_run": self.report["dry_run"]}))
        except LimitExceeded as error:  # A part that is too large for a request is alone in its batch.
            answer = Imported([Outcome("failed", error=error.message)] * len(batch))
        for part, outcome in zip(batch, answer.data, strict=True):
            self.report["messages_added"] += outcome.added
            self.report["messages_differing"] += outcome.differing
            self._differs = bool(outcome.differing) or (self._differs and not part.is_first)
            if outcome.status == "failed":
                self._fail(Failure(part.where, outcome.error or ""))
                if earlier and not part.is_first:
                    _name(self.report["partial"], part, earlier)
            elif part.is_last:
                self._finish(part, outcome)
                self.report[outcome.status] += 1
            else:
                self._unfinished = outcome

    def _finish(self, part: Part, outcome: Outcome) -> None:
        if cause := outcome.error or part.left_out:
            self._fail(Failure(part.where, cause))
        if cause or part.lacks_files:
            _name(self.report["partial"], part, outcome)
        if self._differs:
            _name(self.report["differing"], part, outcome)

    def _fail(self, failure: Failure) -> None:
        failures = self.report["failures"]
        self._failure_count += 1
        if (unlisted := self._failure_count - _MOST_FAILURES_LISTED) <= 0:
            failures.append({"where": _printable(failure.where), "cause": _printable(failure.cause)})
        else:
            failures[_MOST_FAILURES_LISTED:] = [{"where": "And more", "cause": f"{unlisted} failures are not listed."}]


def _name(named: list[NamedSession], part: Part, outcome: Outcome) -> None:
    if len(named) < _MOST_SESSIONS_NAMED:
        named.append({"where": _printable(part.where), "session_id": outcome.id or ""})


def _printable(text: str) -> str:
    """A file's name may not be UTF-8, and a report must be printable as JSON."""
    return text.encode(errors="replace").decode()[:_LONGEST_TEXT]
