"""Printing to a terminal. Stored text stays text: it can neither move the cursor nor pass for markup."""

import re
import sys
from collections.abc import Iterable

import msgspec

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def short_time(stamp: str | None) -> str:
    return stamp[:16].replace("T", " ") if stamp else ""


def write_bytes(data: bytes) -> None:
    sys.stdout.buffer.write(data)


def print_json(value: object) -> None:
    write_bytes(msgspec.json.encode(value) + b"\n")


def print_table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    from rich.cells import cell_len  # Rich is slow to load, and `serve` needs none of it.

    lines = [[printable(" ".join(str(cell).splitlines())) for cell in row] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(cells).rstrip())
