"""Files, as OpenAI's Files API has them."""

import time
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from chatkeep.api.conversations import OpenAIError, explain, retry_advice
from chatkeep.api.endpoints import Access, Api, PublicRequestContext, RequestContext
from chatkeep.api.file_content import download_of
from chatkeep.history.files import links, uploads
from chatkeep.history.files.rows import FileRow
from chatkeep.model import limits
from chatkeep.model.callers import Scope
from chatkeep.model.files import FILES_PATH, FileObject, Link, NewLink, NewUpload
from chatkeep.model.names import Id, check_ids
from chatkeep.model.transfer import Download

_FILE = FILES_PATH + "/{file_id}"
_LINKS = "/v1/file-links"
_ANY_TYPE = "*/*"


class FileQuery(Struct, forbid_unknown_fields=True):
    after: Id | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000, description=f"A page holds {limits.PAGE_ITEMS:,} at most.")] = 10_000
    order: Literal["asc", "desc"] = "desc"
    purpose: Id | None = None

    def __post_init__(self) -> None:
        check_ids(after=self.after, purpose=self.purpose)


class FileList(Struct):
    object: Literal["list"]
    data: list[FileObject]
    first_id: str | None
    last_id: str | None
    has_more: bool


class DeletedFile(Struct):
    id: str
    object: Literal["file"]
    deleted: bool


api = Api("OpenAI Files", (FILES_PATH, _LINKS), OpenAIError, explain, retry_advice)


@api.route("POST", FILES_PATH, access=Scope.CHAT, instead=Scope.APPEND, errors=(410,))
async def upload_file(call: RequestContext, body: NewUpload) -> FileObject:
    """Upload a file, so that a message can name it by its id.

    The same bytes always get the same id. A caller without `append` is held to the user's quota.
    """
    return as_object(await uploads.upload_file(call.db, call.owner, body, call.live.settings.file_quota))


@api.route("GET", FILES_PATH, access=Scope.READ, errors=(404,))
async def list_files(call: RequestContext, query: FileQuery) -> FileList:
    """List uploaded files."""
    limit = min(query.limit, limits.PAGE_ITEMS)
    found = await uploads.list_uploads(
        call.db, call.owner, query.after, limit + 1, query.order == "desc", query.purpose
    )
    data = [as_object(file) for file in found[:limit]]
    return FileList("list", data, data[0].id if data else None, data[-1].id if data else None, len(found) > limit)


@api.route("GET", _FILE, access=Scope.READ, errors=(404,))
async def get_file(call: RequestContext, file_id: str) -> FileObject:
    """Get a file's details, whether it was uploaded or came inside a message."""
    return as_object(await uploads.get_file(call.db, call.owner, file_id))


@api.route("DELETE", _FILE, access=Scope.DELETE, errors=(404, 409))
async def delete_file(call: RequestContext, file_id: str) -> DeletedFile:
    """Delete a file that no message uses."""
    await uploads.delete_file(call.db, call.owner, file_id, call.idempotency_key)
    return DeletedFile(file_id, "file", True)


@api.route("GET", _FILE + "/content", access=Scope.READ, returns=_ANY_TYPE, errors=(404,))
async def get_file_content(call: RequestContext, file_id: str) -> Download:
    """Get a file's bytes. It takes `Range` and `If-None-Match`."""
    return download_of(call.db, await uploads.get_file(call.db, call.owner, file_id), call.header)


@api.route("POST", _FILE + "/link", access=Scope.READ, errors=(404,), example={}, body_is_optional=True)
async def make_file_link(call: RequestContext, file_id: str, body: NewLink) -> Link:
    """Get an address for an `img` or a link, which serves this one file for a while with no credential.

    It ends no later than the credential that asked for it.
    """
    expires_at = int(time.time()) + body.expires_in
    expires_at = min(expires_at, _seconds(call.grant.expires_at)) if call.grant.expires_at else expires_at
    return Link(f"{_LINKS}/{links.sign(await uploads.get_file(call.db, call.owner, file_id), expires_at)}", expires_at)


@api.route("GET", _LINKS + "/{token}", access=Access.SIGNED, returns=_ANY_TYPE, errors=(404,))
async def follow_file_link(call: PublicRequestContext, token: str) -> Download:
    """Get the bytes of the file that a link was made for."""
    return download_of(call.db, await links.follow_link(call.db, token), call.header)


def as_object(file: FileRow) -> FileObject:
    expires_at = _seconds(file.expires_at) if file.expires_at else None
    labels = (file.filename or file.id, file.purpose or "user_data", "processed", expires_at, file.media_type)
    return FileObject(file.id, "file", file.size, _seconds(file.created_at), *labels)  # type: ignore[arg-type]


def _seconds(stamp: str) -> int:
    return int(datetime.fromisoformat(stamp).timestamp())
