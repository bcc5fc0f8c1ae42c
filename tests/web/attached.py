"""Files, and messages that hold them in each format."""

import base64
import hashlib
import struct
import zlib
from typing import NamedTuple

from tests.support.api import assistant, body, entry, tool_call, user


class File(NamedTuple):
    name: str
    media_type: str
    content: bytes

    @property
    def id(self):
        return "file-" + hashlib.sha256(self.content).hexdigest()[:40]

    @property
    def data(self):
        return base64.b64encode(self.content).decode()

    @property
    def url(self):
        return f"data:{self.media_type};base64,{self.data}"

    @property
    def is_image(self):
        return self.media_type.startswith("image/")

    def upload(self, api):
        return body(api.post("/v1/files", files={"file": (self.name, self.content)}, data={"purpose": "user_data"}))


def png(width):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, 24, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + b"\x20\x80\xc0" * width) * 24)
    return File("photo.png", "image/png", b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND"))))


def text_file(text, name="notes.txt"):
    """Long enough to be moved out of a message."""
    return File(name, "text/plain", text.ljust(60).encode())


PDF = File("ticket.pdf", "application/pdf", b"%PDF-1.4 platform " + b"." * 2030)


def by_id(file):
    return {"type": "file", "file": {"file_id": file.id}}


def chat_part(file):
    if file.is_image:
        return {"type": "image_url", "image_url": {"url": file.url}}
    return {"type": "file", "file": {"filename": file.name, "file_data": file.url}}


def _responses_part(file):
    if file.is_image:
        return {"type": "input_image", "image_url": file.url}
    return {"type": "input_file", "filename": file.name, "file_data": file.url}


def _anthropic_part(file):
    source = {"type": "base64", "media_type": file.media_type, "data": file.data}
    return {"source": source} | ({"type": "image"} if file.is_image else {"type": "document", "title": file.name})


def _langchain_part(file):
    return {"type": "file", "base64": file.data, "mime_type": file.media_type, "extras": {"filename": file.name}}


def _gemini_part(file):
    return {"inlineData": {"mimeType": file.media_type, "data": file.data, "displayName": file.name}}


def _pydantic_part(file):
    data = base64.urlsafe_b64encode(file.content).decode()
    return {"kind": "binary", "data": data, "media_type": file.media_type, "identifier": file.name}


def questions(text, *files):
    """An entry for each format, by the format's name, which is also its id."""
    said = {"type": "text", "text": text}
    labels = [{"type": "file", "mediaType": one.media_type, "filename": one.name} for one in files]
    messages = {
        "chat": user([said, *map(chat_part, files)]),
        "responses": user([{"type": "input_text", "text": text}, *map(_responses_part, files)]),
        "anthropic": user([said, *map(_anthropic_part, files)]),
        "langchain": {"type": "human", "data": {"content": [said, *map(_langchain_part, files)], "id": "langchain"}},
        "gemini": {"role": "user", "parts": [{"text": text}, *map(_gemini_part, files)]},
        "pydantic_ai": {
            "kind": "request",
            "parts": [{"part_kind": "user-prompt", "content": [text, *map(_pydantic_part, files)]}],
        },
        "ai_sdk_ui": {
            "id": "ai_sdk_ui",
            "role": "user",
            "parts": [said, *(label | {"url": one.url} for label, one in zip(labels, files, strict=True))],
        },
        "ai_sdk_model": user([said, *(label | {"data": one.data} for label, one in zip(labels, files, strict=True))]),
    }
    return {name: entry(message, id=name, format=name) for name, message in messages.items()}


def results(file):
    """A call, and an entry for each format in which its result can hold a file."""
    item = {"type": "file-data", "data": file.data, "mediaType": file.media_type, "filename": file.name}
    output = {"toolCallId": "c", "toolName": "look", "output": {"type": "content", "value": [item]}}
    response = {"id": "c", "name": "look", "response": {}, "parts": [_gemini_part(file)]}
    returned = {"part_kind": "tool-return", "tool_name": "look", "tool_call_id": "c", "content": _pydantic_part(file)}
    messages = {
        "chat": {"role": "tool", "tool_call_id": "c", "content": [chat_part(file)]},
        "responses": {"type": "function_call_output", "call_id": "c", "output": [_responses_part(file)]},
        "anthropic": user([{"type": "tool_result", "tool_use_id": "c", "content": [_anthropic_part(file)]}]),
        "langchain": {"type": "tool", "data": {"tool_call_id": "c", "content": [_langchain_part(file)]}},
        "gemini": {"role": "user", "parts": [{"functionResponse": response}]},
        "pydantic_ai": {"kind": "request", "parts": [returned]},
        "ai_sdk_model": {"role": "tool", "content": [{"type": "tool-result"} | output]},
    }
    call = assistant(None) | {"tool_calls": [tool_call("c", "look")]}
    return {name: [call, entry(message, id=name, format=name)] for name, message in messages.items()}
