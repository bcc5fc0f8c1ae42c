"""Files, and the messages that hold or name them."""

import base64
import hashlib
import io

from chatkeep.history.files.uploads import upload_file
from chatkeep.model.files import NewUpload
from tests.support.api import body, user


def pdf(word, size=64):
    """Bytes that begin with `word`. No two stretches are alike, so a chunk in the wrong place shows."""
    return f"%PDF-1.7 {word} ".encode() + hashlib.shake_128(word.encode()).digest(size)


def id_of(content):
    return f"file-{hashlib.sha256(content).hexdigest()[:40]}"


def inline(content, filename="ticket.pdf"):
    data = f"data:application/pdf;base64,{base64.b64encode(content).decode()}"
    return {"type": "file", "file": {"filename": filename, "file_data": data}}


def by_id(content):
    return {"type": "file", "file": {"file_id": id_of(content)}}


def with_parts(text, *parts):
    return user([{"type": "text", "text": text}, *parts])


def form(content, filename="ticket.pdf"):
    """Arguments for httpx."""
    return {"files": {"file": (filename, content)}, "data": {"purpose": "user_data"}}


def upload(api, content, filename="ticket.pdf", headers=None):
    return body(api.post("/v1/files", **form(content, filename), headers=headers))


def download(api, content):
    """The answer to asking for the file that has these bytes."""
    return api.get(f"/v1/files/{id_of(content)}/content")


async def add_upload(db, owner, content, filename="ticket.pdf"):
    return await upload_file(db, owner, NewUpload(io.BytesIO(content), filename, "user_data"), quota=0)
