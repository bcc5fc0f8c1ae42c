"""A file is stored once for each owner. Its id is a hash of its bytes."""

from typing import IO, Annotated, Literal

from msgspec import Meta, Struct

FILES_PATH = "/v1/files"
PLAIN_TEXT = "text/plain"

FileMode = Annotated[
    Literal["inline", "links"], Meta(description="`links` gives each stored file as its path, in place of its bytes.")
]


def content_path(file_id: str) -> str:
    return f"{FILES_PATH}/{file_id}/content"


class FilesQuery(Struct):
    files: FileMode = "inline"


class NewUpload(Struct):
    """It travels as a multipart form."""

    file: IO[bytes]
    filename: str
    purpose: str


class FileObject(Struct):
    """OpenAI's file object."""

    id: str
    object: Literal["file"]
    bytes: int
    created_at: int
    filename: str
    purpose: str
    status: Literal["processed"]
    expires_at: Annotated[int | None, Meta(description="When it goes, unless a message has named it by then.")]
    media_type: Annotated[str, Meta(description="Told from its bytes.")]


class NewLink(Struct, forbid_unknown_fields=True):
    expires_in: Annotated[int, Meta(ge=1, le=86_400, description="In seconds.")] = 3600


class Link(Struct):
    url: Annotated[str, Meta(description="A path that serves this one file, with no credential.")]
    expires_at: int
