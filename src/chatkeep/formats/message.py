"""The one message model. It is computed from an entry on each read, and never stored.

A part keeps the JSON that it was read from in `stored`, with whatever its provider needs back, such as a signature.
`conversion.adapt` clears that for any other format, so a codec that is given a part with `stored` wrote it.
"""

import mimetypes
import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal, Self

import msgspec
from msgspec import Raw, Struct

from chatkeep.formats.fields import Fields, as_text, load
from chatkeep.formats.inline_files import marker_for, read_marker
from chatkeep.model.entries import Entry, Format
from chatkeep.model.files import FILES_PATH

Role = Literal["system", "developer", "user", "assistant", "tool", "custom"]
MediaKind = Literal["image", "audio", "video", "file"]
# A custom tool takes free text. A hosted one is the provider's own. A legacy call is OpenAI's `function_call`.
ToolKind = Literal["function", "custom", "hosted", "legacy"]

INSTRUCTION_ROLES = ("system", "developer")
_NO_ENTRY = Entry("", 0, None, "1970-01-01T00:00:00.000000Z", message=Raw(b"{}"))
UNKNOWN_MEDIA_TYPE = "application/octet-stream"

_DATA_URL_START = re.compile(r"data:([^;,]*)(?:;[^;,]*){,8}?;base64,")
_MEDIA_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_LONGEST_URL_PATH = 2048
_check_object = msgspec.json.Decoder(dict[str, Raw]).decode


class Text(Struct, gc=False):
    text: str
    stored: Fields | None = None


class Refusal(Struct, gc=False):
    text: str
    stored: Fields | None = None


class Reasoning(Struct, gc=False):
    text: str
    stored: Fields | None = None


class Opaque(Struct, gc=False):
    """A part that no other format has. If it is content, a note takes its place there."""

    kind: str
    stored: Fields | None = None
    is_content: bool = False


class Media(Struct, gc=False):
    kind: MediaKind
    stored: Fields | None = None
    media_type: str | None = None
    data: str | None = None  # Base64, in the standard alphabet, or the marker of a stored file.
    url: str | None = None
    file_id: str | None = None  # OpenAI's, or ours.
    filename: str | None = None
    detail: str | None = None

    @classmethod
    def of(
        cls,
        stored: Fields,
        kind: MediaKind | None = None,
        *,
        media_type: str | None = None,
        data: str | None = None,
        url: str | None = None,
        filename: str | None = None,
    ) -> Self:
        """Either `data` or `url` may be a data URL. Without `kind`, the media type tells it."""
        if start := _DATA_URL_START.match(source := data or url or ""):
            media_type, data, url = start[1] or media_type, source[start.end() :], None
        if data and (stored_file := read_marker(data)):
            data = marker_for(*stored_file)
        elif data and data.startswith(FILES_PATH + "/file-"):  # As `files=links` gave it.
            data, url = None, data
        elif data and ("-" in data or "_" in data):
            data = data.replace("-", "+").replace("_", "/")
        if not media_type and (name := filename or url):
            media_type = mimetypes.guess_type(name[:_LONGEST_URL_PATH].partition("?")[0].rpartition("/")[2])[0]
        kind = kind or _MEDIA_KINDS.get((media_type or "").partition("/")[0], "file")
        return cls(kind, stored, media_type, data or None, url or None, None, filename)

    @property
    def size(self) -> int | None:
        if self.data is None:
            return None
        return stored_file[1] if (stored_file := read_marker(self.data)) else len(self.data) * 3 // 4

    @property
    def likely_type(self) -> str:
        """For the formats that require a media type."""
        if self.media_type and "/" in self.media_type and "*" not in self.media_type:
            return self.media_type
        return "image/jpeg" if self.kind == "image" else UNKNOWN_MEDIA_TYPE

    @property
    def as_url(self) -> str | None:
        return f"data:{self.likely_type};base64,{self.data}" if self.data else self.url

    @property
    def name_to_send(self) -> str:
        """OpenAI refuses a file's bytes without a name."""
        return self.filename or "file" + (mimetypes.guess_extension(self.likely_type) or "")


class ToolResult(Struct, gc=False):
    call_id: str
    parts: list["Part"]
    stored: Fields | None = None
    name: str | None = None
    kind: ToolKind = "function"
    is_error: bool = False
    has_id: bool = True  # False: its format gave it none, and `call_id` is made up.
    is_paired: bool = False

    @property
    def text(self) -> str:
        return text_of(self.parts)


class ToolCall(Struct, gc=False):
    id: str
    name: str
    arguments: str  # JSON text, which a model may have cut off, or a custom tool's free text.
    stored: Fields | None = None
    kind: ToolKind = "function"
    has_id: bool = True  # False: its format gave it none, and `id` is made up.
    slot: int = 0  # Its number among the calls of its entry.
    entry_id: str = ""
    chat_fields: Fields | None = None  # The Chat Completions call that a wrapper such as LangChain kept.
    result: ToolResult | None = None

    @property
    def has_valid_arguments(self) -> bool:
        try:
            _check_object(self.arguments)
        except (msgspec.DecodeError, RecursionError):
            return False
        return True

    @property
    def json_arguments(self) -> str:
        """The arguments as a JSON object, which is all that most formats take."""
        if self.kind == "custom":
            return as_text({"input": self.arguments})
        if self.has_valid_arguments:
            return self.arguments
        # Closing the brackets instead would show the model, as whole, a value that was cut short.
        return as_text({"invalid_arguments": self.arguments} if self.arguments.strip() else {})

    @property
    def input(self) -> Fields:
        fields: Fields = load(Raw(self.json_arguments))
        return fields


Part = Text | Media | Reasoning | Refusal | ToolCall | ToolResult | Opaque


class Message(Struct, gc=False):
    """A message with the role `tool` holds one result at most. A hosted tool's result is a part of the reply."""

    role: Role
    parts: list[Part]
    stored: Fields | None = None
    name: str | None = None
    chat_fields: Fields | None = None  # The Chat Completions fields that a wrapper such as LangChain kept.
    is_summary: bool = False  # A framework wrote it, to stand in for earlier messages.
    is_fragment: bool = False  # Responses gives a reply's reasoning, and each of its calls, an item of its own.
    format: Format | None = None
    entry: Entry = msgspec.field(default_factory=lambda: _NO_ENTRY)
    last_seq: int = 0  # Of its entry, or of the last of the fragments that were joined to it.

    @property
    def text(self) -> str:
        """What was said, or what a tool returned."""
        return text_of(self.parts)

    @property
    def calls(self) -> list[ToolCall]:
        """Those that the caller has to answer."""
        return [part for part in self.parts if type(part) is ToolCall and part.kind != "hosted"]

    @property
    def result(self) -> ToolResult | None:
        return next((part for part in self.parts if type(part) is ToolResult), None) if self.role == "tool" else None


def text_of(parts: list[Part]) -> str:
    if len(parts) == 1 and type(parts[0]) is Text:
        return parts[0].text
    return "".join(
        part.text
        for part in parts
        if isinstance(part, Text | Refusal) or (type(part) is ToolResult and part.kind != "hosted")
    )


def media_in(parts: list[Part]) -> Iterator[Media]:
    for part in parts:
        if type(part) is Media:
            yield part
        elif type(part) is ToolResult:
            yield from media_in(part.parts)


def lone_text(parts: list[Part]) -> str | None:
    """The text of parts that are best written as one string."""
    return parts[0].text if len(parts) == 1 and type(parts[0]) is Text and parts[0].stored is None else None


def split_results(role: Role, parts: list[Part], stored: Fields | None = None) -> list[Message]:
    """Give each result a message of its own, in order."""
    messages: list[Message] = []
    for part in parts:
        if type(part) is ToolResult and part.kind != "hosted":
            messages.append(Message("tool", [part], stored))
        elif messages and messages[-1].result is None:
            messages[-1].parts.append(part)
        else:
            messages.append(Message(role, [part], stored))
    return messages or [Message(role, [], stored)]


class StableIds:
    """For formats whose messages have ids: the entry's, and for its further messages one made from that."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def next(self, message: Message) -> str:
        entry_id = message.entry.id or "context"
        self._counts[entry_id] += 1
        return entry_id if self._counts[entry_id] == 1 else f"{entry_id}-{self._counts[entry_id]}"
