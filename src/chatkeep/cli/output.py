"""Printing to a terminal. Stored text stays text: it can neither move the cursor nor pass for markup."""

import re
import sys
from collections.abc import Iterable

import msgspec

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# The same, in UTF-8, less those that JSON always escapes.
_UNPRINTABLE_IN_JSON = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(" ".join(text.splitlines()))


def short_time(stamp: str | None) -> str:
    return stamp[:16].replace("T", " ") if stamp else ""


def write_json(data: bytes) -> None:
    sys.stdout.buffer.write(_UNPRINTABLE_IN_JSON.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data))


def print_json(value: object) -> None:
    write_json(msgspec.json.encode(value) + b"\n")


def print_table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    from rich.cells import cell_len  # Rich is slow to load, and `serve` needs none of it.

    lines = [[one_line(str(cell)) for cell in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())
