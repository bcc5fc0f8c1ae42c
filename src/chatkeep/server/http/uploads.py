"""Reading an uploaded file from a multipart form, onto the disk."""

import contextlib
import errno
from collections.abc import AsyncGenerator, AsyncIterator

from starlette.datastructures import Headers as FormHeaders
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from chatkeep.history.files.uploads import check_file_size
from chatkeep.model import limits
from chatkeep.model.errors import BadRequest, DiskFull, MissingField, Overloaded
from chatkeep.model.files import NewUpload
from chatkeep.server.http.requests import Body, Headers

_FORM_BYTES = 16 * limits.KIB  # Beside the file.


@contextlib.asynccontextmanager
async def read_upload(headers: Headers, body: Body) -> AsyncIterator[NewUpload]:
    """The file has no name on the disk, so a crash leaves nothing of it."""
    content_type = headers.first("content-type") or ""
    if not content_type.lower().startswith("multipart/form-data") or not content_type.isascii():
        raise BadRequest("Send a multipart form, with the fields file and purpose.", "file")
    check_file_size(int(headers.first("content-length") or 0) - _FORM_BYTES)

    async def within_limit() -> AsyncGenerator[bytes]:
        while not body.is_whole:
            chunk = await body.next_chunk()
            check_file_size(body.received - _FORM_BYTES)
            yield chunk

    form_headers = FormHeaders({"content-type": content_type})
    try:
        form = await MultiPartParser(
            form_headers, within_limit(), max_files=1, max_fields=8, max_part_size=limits.KIB
        ).parse()
    except (MultiPartException, ValueError):
        raise BadRequest("The body is not a multipart form of one file and a few short fields.", "file") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFull(
                "The disk is full, so the upload was not stored. Free some space and retry.", None, 30
            ) from error
        raise Overloaded("There is no room for the upload. Retry shortly.") from error
    try:
        file, purpose = form.get("file"), form.get("purpose", "user_data")
        if not isinstance(file, UploadFile) or not isinstance(purpose, str):
            raise MissingField("file is required, with a filename.", "file")
        if unknown := form.keys() - {"file", "purpose"}:
            raise BadRequest(f"{min(unknown)[:80]} is not a known field. An unused upload expires after a day.")
        yield NewUpload(file.file, file.filename or "file", purpose)
    finally:
        await form.close()
