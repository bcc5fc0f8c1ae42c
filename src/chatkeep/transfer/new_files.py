"""A file on its way into the store. It waits on disk, so its size costs no memory."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator
from typing import IO

from chatkeep.formats.inline_files import id_of
from chatkeep.history.files.uploads import check_file_size
from chatkeep.model.files import NewUpload

PURPOSE = "user_data"


class NewFile:
    """Whoever is handed one stores it before asking for more, and sets `refusal` if the store would not take it."""

    def __init__(self, stream: IO[bytes], filename: str, purpose: str) -> None:
        self.upload = NewUpload(stream, filename, purpose)
        self.size = 0
        self.refusal: str | None = None
        self._digest = hashlib.sha256()

    @property
    def id(self) -> str:
        return id_of(self._digest)

    def write(self, content: bytes) -> None:
        check_file_size(self.size + len(content))
        self.size += len(content)
        self._digest.update(content)
        self.upload.file.write(content)


@contextlib.contextmanager
def new_file(filename: str, purpose: str = PURPOSE) -> Iterator[NewFile]:
    with tempfile.TemporaryFile() as stream:  # It has no name, so nothing of it outlives the process.
        yield NewFile(stream, filename, purpose)
