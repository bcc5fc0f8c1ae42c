"""A message's files: how the page shows one, and the route that serves it to a browser that has signed in."""

from collections.abc import Callable, Mapping

from markupsafe import Markup
from msgspec.structs import replace
from starlette.responses import Response

from chatkeep.api.endpoints import RequestContext
from chatkeep.api.file_content import download_of
from chatkeep.formats.message import Media
from chatkeep.history.files import uploads
from chatkeep.history.files.attachments import attachment_of
from chatkeep.history.files.rows import FileRow
from chatkeep.model.callers import Scope
from chatkeep.server.http.responses import download_response
from chatkeep.server.web import markup
from chatkeep.server.web.routing import Visit, route


@route("GET", "/files/{file_id}", Scope.READ)
async def get_file(visit: Visit, call: RequestContext, file_id: str) -> Response:
    """`name` is what the message calls it, since equal files are stored once whatever their names."""
    file = await uploads.get_file(call.db, call.owner, file_id)
    named = replace(file, filename=visit.query.get("name", file.filename))
    return download_response(download_of(call.db, named, call.header))


def show_media(url: Callable[..., str], files: Mapping[str, FileRow], media: Media) -> Markup:
    shown = attachment_of(media, files)
    if shown.file is not None:
        address = url("files", shown.file.id, name=shown.filename, project=None, archived=None)
        if shown.file.media_type.startswith("image/"):  # Told from its bytes, so never an SVG.
            return markup.own_image(address, shown.filename)
        return markup.download_link(address, shown.label, shown.filename)
    if media.kind == "image" and media.as_url and markup.can_show_image(media.as_url):
        return markup.image(media.as_url)
    return markup.unstored_file(media.data, media.url, shown.label, shown.filename)
