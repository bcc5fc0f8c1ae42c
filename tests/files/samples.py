"""Files, and a message that holds one in each format."""

import base64
import hashlib
import random

from chatkeep.formats.inline_files import markers_in, spell


def picture(size=3000, seed=0):
    return b"\x89PNG\r\n\x1a\n" + random.Random(seed).randbytes(size)


def pdf(size=3000, seed=0):
    return b"%PDF-1.7\n" + random.Random(seed).randbytes(size)


def id_of(content):
    return "file-" + hashlib.sha256(content).hexdigest()[:40]


def path_of(content):
    return f"/v1/files/{id_of(content)}/content"


def encoded(content):
    return base64.b64encode(content).decode()


def put_back(stored, files):
    for marker in reversed(markers_in(stored)):
        stored = stored[: marker.start] + spell(files[marker.file_id], marker.spelling) + stored[marker.end :]
    return stored


def with_picture(content):
    return in_each_format(content)["chat"]


def with_pdf(content):
    file = {"filename": "terms.pdf", "file_data": f"data:application/pdf;base64,{encoded(content)}"}
    return {"role": "user", "content": [{"type": "text", "text": "Read this"}, {"type": "file", "file": file}]}


def naming(file_id):
    return {"role": "user", "content": [{"type": "file", "file": {"file_id": file_id}}]}


def in_each_format(content):
    data, kind, text = encoded(content), "image/png", {"type": "text", "text": "Look"}
    url, url_safe = f"data:{kind};base64,{data}", base64.urlsafe_b64encode(content).decode()
    source = {"type": "base64", "media_type": kind, "data": data}
    binary = {"kind": "binary", "data": url_safe, "media_type": kind}
    block = {"type": "image", "base64": data, "mime_type": kind}
    result = {"type": "tool_result", "tool_use_id": "call", "content": [{"type": "image", "source": source}]}
    return {
        "chat": {"role": "user", "content": [text, {"type": "image_url", "image_url": {"url": url}}]},
        "responses": {"type": "message", "role": "user", "content": [{"type": "input_image", "image_url": url}]},
        "generated": {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": data},
        "langchain": {"type": "human", "data": {"type": "human", "content": [text, block]}},
        "anthropic": {"role": "user", "content": [text, {"type": "image", "source": source}]},
        "tool result": {"role": "user", "content": [result]},
        "gemini": {"role": "user", "parts": [{"inline_data": {"mime_type": kind, "data": url_safe}}]},
        "pydantic_ai": {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": ["Look", binary]}]},
        "ai_sdk_ui": {"id": "u1", "role": "user", "parts": [text, {"type": "file", "mediaType": kind, "url": url}]},
        "ai_sdk_model": {"role": "user", "content": [text, {"type": "image", "image": data, "mediaType": kind}]},
    }
