"""Reading and writing server-sent events."""

import codecs
from typing import NamedTuple

MEDIA_TYPE = "text/event-stream"
HEARTBEAT = b": alive\n\n"

# The standard lets these stand inside a line, but Python's own `splitlines` does not.
_LINE_SEPARATORS = [(character.encode(), rb"\u%04x" % ord(character)) for character in "\x85\u2028\u2029"]


class Event(NamedTuple):
    name: str
    data: bytes
    id: str = ""

    def encode(self) -> bytes:
        """`data` is compact JSON."""
        data = self.data
        if not data.isascii():
            for separator, escape in _LINE_SEPARATORS:
                data = data.replace(separator, escape)
        fields = ((b"id", self.id.encode()), (b"event", self.name.encode()), (b"data", data))
        return b"".join(b"%b: %b\n" % field for field in fields if field[1]) + b"\n"


class EventTooLarge(Exception):
    pass


class EventParser:
    """It works on bytes, so a read may end anywhere, even inside a character or a CRLF."""

    def __init__(self, largest_bytes: int) -> None:
        self._largest_bytes = largest_bytes
        self._line = bytearray()
        self._data = bytearray()
        self._fields: dict[bytes, str] = {}
        self._follows_return = False

    def feed(self, received: bytes) -> list[Event]:
        if not received:
            return []
        rest = received.removeprefix(b"\n") if self._follows_return else received
        self._follows_return = received.endswith(b"\r")
        events = []
        for piece in rest.splitlines(keepends=True):
            self._line += piece.rstrip(b"\r\n")
            if len(self._line) + len(self._data) > self._largest_bytes:
                raise EventTooLarge
            if piece.endswith((b"\r", b"\n")) and (event := self._end_line()):
                events.append(event)
        return events

    def _end_line(self) -> Event | None:
        line = bytes(self._line).removeprefix(codecs.BOM_UTF8)
        self._line.clear()
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data += value + b"\n"
        elif name in (b"event", b"id"):
            self._fields[name] = value.decode(errors="replace")
        elif not line:
            data, fields = bytes(self._data[:-1]), self._fields
            self._data, self._fields = bytearray(), {}
            return Event(fields.get(b"event", ""), data, fields.get(b"id", "")) if data else None
        return None
