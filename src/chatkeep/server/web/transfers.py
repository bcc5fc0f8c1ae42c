"""Export, and the import of an uploaded file."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import IO, TypeVar

from msgspec.structs import replace
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from chatkeep import sharing
from chatkeep.api import files, transfer
from chatkeep.api.endpoints import RequestContext, Stream
from chatkeep.api.inputs import check_body_size, parse_body
from chatkeep.history.accounts.sign_ins import verify_cookie
from chatkeep.history.accounts.users import find_owner_id
from chatkeep.model import limits
from chatkeep.model.callers import Owner, Scope
from chatkeep.model.errors import BadRequest, ChatkeepError, Overloaded, RateLimited, RequestTimeout, TooLarge
from chatkeep.model.files import FileObject, NewUpload
from chatkeep.model.transfer import JSON_LINES, ExportQuery, Import, Imported
from chatkeep.server.http.responses import download_response
from chatkeep.server.http.streams import StreamResponse
from chatkeep.server.web.routing import Visit, json_line, route
from chatkeep.transfer.files import Upload
from chatkeep.transfer.importer import import_paths

T = TypeVar("T")

UPLOAD_BYTES = limits.GIB
_MOST_IMPORTS = 4
_PROGRESS_SECONDS = 0.25
_MOST_SHOWN = 100

_importing: set[Owner] = set()


@route("GET", "/sessions/{session_id}/export", Scope.READ)
async def export_session(visit: Visit, call: RequestContext, session_id: str) -> Response:
    return download_response(await transfer.export_session(call, session_id, visit.parse(ExportQuery, "format")))


@route("POST", "/import", Scope.APPEND)
async def import_upload(visit: Visit, call: RequestContext) -> Response:
    """The body is the file. The answer is lines of progress, and then the report."""
    headers = visit.request.headers
    if not visit.has_upload:
        raise BadRequest("Send the file as the body, with the type application/octet-stream.")
    if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > UPLOAD_BYTES:
        raise TooLarge(f"The page takes files up to {UPLOAD_BYTES // limits.GIB} GiB. Use `chatkeep import`.")
    return StreamResponse(await Stream.begin(JSON_LINES, _import(visit, call)))


async def _import(visit: Visit, call: RequestContext) -> AsyncGenerator[bytes]:
    share = 0.0
    if await find_owner_id(call.db, call.owner) is not None:
        call.owner = replace(call.owner, may_be_new=False)

    def note(done: int, total: int) -> None:
        nonlocal share
        share = done / (total or 1)

    async def write(work: Callable[[], Awaitable[T]]) -> T:
        await verify_cookie(call.db, visit.secret)
        result = await work()
        call.owner = replace(call.owner, may_be_new=False)  # An erasure ends the import, and is not undone by it.
        return result

    async def store(body: bytes) -> Imported:
        check_body_size(len(body))
        return await transfer.import_sessions(call, await parse_body(body, Import))

    async def send(body: bytes) -> Imported:
        return await sharing.run(lambda: write(lambda: store(body)))

    async def store_file(new: NewUpload) -> FileObject:
        return await sharing.run(lambda: write(lambda: files.upload_file(call, new)))

    sharing.step_aside()
    # The file has no name, so nothing of it outlives the process.
    with _room_for(call.owner), tempfile.TemporaryFile() as file:
        await _spool(visit, file)
        upload = Upload(visit.query.get("name", "upload"), file)
        project = visit.kept.get("project")
        work = asyncio.create_task(
            import_paths([upload], send, store_file, project=project, dry_run=False, progress=note)
        )
        try:
            while not work.done():
                yield json_line(share=share)
                await asyncio.wait([work], timeout=_PROGRESS_SECONDS)
            report = work.result()
        except ChatkeepError as error:
            if error.status == 500:
                raise
            yield json_line(problem=error.message)
            return
        finally:
            work.cancel()
            await asyncio.wait([work])
    yield json_line(report=await visit.fill("import_report.html", report=report, most=_MOST_SHOWN))


@contextlib.contextmanager
def _room_for(owner: Owner) -> Iterator[None]:
    """Bounds the disk that uploads take, and keeps one user from taking all of it."""
    if owner in _importing or len(_importing) >= _MOST_IMPORTS:
        raise (RateLimited if owner in _importing else Overloaded)(
            "Another import is running. Retry when it has ended."
        )
    _importing.add(owner)
    try:
        yield
    finally:
        _importing.remove(owner)


async def _spool(visit: Visit, file: IO[bytes]) -> None:
    """Each MiB has to arrive within the server's client timeout."""
    clock, seconds = asyncio.get_running_loop().time, visit.settings.client_timeout
    try:
        async with asyncio.timeout(seconds) as deadline:
            due = limits.MIB
            async for chunk in visit.request.stream():
                await asyncio.to_thread(file.write, chunk)
                if file.tell() >= due:
                    due = file.tell() + limits.MIB
                    deadline.reschedule(clock() + seconds)
        await asyncio.to_thread(file.flush)
    except TimeoutError:
        raise RequestTimeout("The file arrived too slowly.") from None
    except ClientDisconnect:
        raise BadRequest("The connection closed before the file was whole.") from None
    except OSError as error:
        raise Overloaded("The server has no room for this file.") from error
