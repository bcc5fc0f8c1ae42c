"""A user's files."""

import base64
import contextlib
import io
import os
from collections.abc import Collection
from pathlib import Path
from typing import IO

from chatkeep.api import files
from chatkeep.client.caller import Caller
from chatkeep.client.requests import encode_body, text
from chatkeep.client.types import FileInfo, FileLink
from chatkeep.context.named_files import NamedFile, as_named, is_sent_as_text
from chatkeep.history.files.uploads import check_file_size
from chatkeep.model.errors import NotFound, WrongType
from chatkeep.model.files import NewUpload
from chatkeep.model.names import check_id


class AsyncFiles:
    """The files that one user uploaded, or that came inside their messages."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    async def upload(
        self,
        file: str | os.PathLike[str] | bytes | IO[bytes],
        *,
        filename: str | None = None,
        purpose: str = "user_data",
    ) -> FileInfo:
        """Upload a path, bytes, or the whole of an open file. It goes after a day unless a message names its id."""
        with contextlib.ExitStack() as opened:
            if isinstance(file, str | os.PathLike):
                filename, file = filename or Path(file).name, opened.enter_context(Path(file).open("rb"))  # noqa: ASYNC230
            source = io.BytesIO(file) if isinstance(file, bytes) else file
            if not hasattr(source, "seek") or not isinstance(source.read(0), bytes):
                raise WrongType("file must be a path, bytes, or a file that was opened in binary mode.", "file")
            check_file_size(source.seek(0, os.SEEK_END))
            upload = NewUpload(source, text(filename or "file", "filename"), text(purpose, "purpose"))
            check_id(upload.filename, "filename")  # It travels in a header of the form.
            info: FileInfo = await self._caller.ask(files.upload_file, upload=upload, is_repeatable=True)
        return info

    async def all(self, *, purpose: str | None = None) -> list[FileInfo]:
        """The uploads, newest first."""
        found: list[FileInfo] = []
        while True:
            query = {"purpose": purpose, "after": found[-1]["id"] if found else None}
            page = await self._caller.ask(files.list_files, query=query)
            found += page["data"]
            if not page["has_more"]:
                return found

    async def info(self, file_id: str) -> FileInfo:
        info: FileInfo = await self._caller.ask(files.get_file, {"file_id": file_id})
        return info

    async def read(self, file_id: str) -> bytes:
        await self._caller.send(files.get_file_content, {"file_id": file_id}, file=(content := io.BytesIO()))
        return content.getvalue()

    async def download(self, file_id: str, path: str | os.PathLike[str]) -> None:
        """Write it to a private file, whole or not at all."""
        await self._caller.download(files.get_file_content, {"file_id": file_id}, {}, path)

    async def link(self, file_id: str, *, expires_in: int = 3600) -> FileLink:
        """A path on the server that serves this one file with no credential. `expires_in` is in seconds."""
        body = encode_body({"expires_in": expires_in})
        link: FileLink = await self._caller.ask(
            files.make_file_link, {"file_id": file_id}, body=body, is_repeatable=True
        )
        return link

    async def delete(self, file_id: str) -> None:
        """Raises `Conflict` while a message uses it."""
        await self._caller.send(files.delete_file, {"file_id": file_id})


async def find_named(caller: Caller, ids: Collection[str]) -> dict[str, NamedFile]:
    """For a context that is built in this process."""
    user_files, named = AsyncFiles(caller), {}
    for file_id in ids:
        with contextlib.suppress(NotFound):
            info, content = await user_files.info(file_id), await user_files.read(file_id)
            filename = None if info["filename"] == file_id else info["filename"]
            data = base64.b64encode(content).decode()
            named[file_id] = as_named(
                info["media_type"],
                filename,
                data,
                content if is_sent_as_text(info["media_type"], len(content)) else None,
            )
    return named
