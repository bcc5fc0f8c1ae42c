"""Files in Chatkeep's own format: a `file` line, and then its bytes in `chunk` lines. Its id is their checksum."""

import base64
import contextlib
from collections.abc import AsyncIterator, Iterator

import msgspec
from msgspec import Struct

from chatkeep.history.files.rows import CHUNK_BYTES, FileRow, read_chunks
from chatkeep.history.files.uploads import check_file_size
from chatkeep.history.time_slices import give_way
from chatkeep.model.errors import InvalidRequest
from chatkeep.storage import Database
from chatkeep.transfer.files import Failure
from chatkeep.transfer.new_files import PURPOSE, NewFile, new_file

_DAMAGED = "The file is damaged, and was left out. Export it again."


class FileLine(Struct, forbid_unknown_fields=True):
    id: str
    bytes: int
    filename: str
    purpose: str


async def write_file(db: Database, file: FileRow) -> AsyncIterator[bytes]:
    line = FileLine(file.id, file.size, file.filename or file.id, file.purpose or PURPOSE)
    yield msgspec.json.encode({"file": line}) + b"\n"
    async for content in read_chunks(db, file):
        await give_way()
        for start in range(0, len(content), CHUNK_BYTES):
            yield b'{"chunk":"%b"}\n' % base64.b64encode(content[start : start + CHUNK_BYTES])


class ArrivingFile:
    """Takes the lines of one file. Without `line`, they are chunks whose `file` line was lost."""

    def __init__(self, where: str, line: FileLine | None) -> None:
        self._where = f'{where} ("{line.filename}")' if line else where
        self._line = line
        self._opened = contextlib.ExitStack()
        self._file = self._opened.enter_context(new_file(line.filename, line.purpose)) if line else None
        self._problem = None if line else _DAMAGED

    def add(self, chunk: str) -> None:
        if self._problem or self._file is None or self._line is None:
            return
        try:
            check_file_size(self._line.bytes)
            self._file.write(base64.b64decode(chunk))
        except InvalidRequest as error:
            self._problem = error.message
        except ValueError:
            self._problem = _DAMAGED

    def finish(self) -> Iterator[NewFile | Failure]:
        with self._opened:
            if self._problem is None and self._file and self._line and self._file.id == self._line.id:
                yield self._file
                self._problem = self._file.refusal
            else:
                self._problem = self._problem or _DAMAGED
        if self._problem:
            yield Failure(self._where, self._problem)

    def close(self) -> None:
        self._opened.close()
