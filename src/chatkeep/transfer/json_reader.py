"""A file's records, one at a time: the items of its array, its lines, or its one object."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice, pairwise
from typing import IO, Any, NamedTuple

import ijson

from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, LimitExceeded, MalformedJSON
from chatkeep.model.json_input import count_values, depths_along, mend_surrogates
from chatkeep.transfer.other_files import NotAnExport, explain_other_file

_READ_BYTES = 64 * limits.KIB
# LibreChat nests two levels for each message. The parser's memory grows with the square of the depth.
_DEEPEST = 5000
_LEAST_VALUE_BYTES = 32
_SLACK_BYTES = limits.MIB  # What one read can weigh, of which part may be the next record's.
_MOST_RESTARTS = 5  # Each reads the file from its start.
_LINES_TO_TRY = 20
_NOT_ENDS = ("start_map", "start_array", "map_key")
_NUMBER = re.compile(rb"(NaN|-?Infinity)|\d+(?:\.\d*)?(?:[eE][+-]?\d*)?")
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_TOO_MANY_DIGITS = b"0" * sys.int_info.str_digits_check_threshold
_decode_line = json.JSONDecoder(parse_float=Decimal, parse_constant=lambda _: None).decode


class Record(NamedTuple):
    where: str
    value: Any  # An `InvalidRequest` if it could not be read.
    size: int


def too_large() -> LimitExceeded:
    return LimitExceeded(
        f"It is larger than the limit of {limits.CONVERSATION_BYTES // limits.MIB} MiB a conversation, "
        f"where each JSON value counts as {_LEAST_VALUE_BYTES} bytes or more."
    )


def _weigh(data: bytes) -> int:
    """What it counts for against the limit. A value takes far more memory than the two bytes that can spell it."""
    return max(len(data), _LEAST_VALUE_BYTES * count_values(data, len(data) // _LEAST_VALUE_BYTES))


def read_start(stream: IO[bytes]) -> bytes:
    start = stream.read(_READ_BYTES)
    if cause := explain_other_file(start):
        raise NotAnExport(cause)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or start[:4].count(0) >= 2:
        raise MalformedJSON("The file is UTF-16, or not text. Save it as UTF-8.")
    return start.removeprefix(codecs.BOM_UTF8).lstrip()


def read_lines(stream: IO[bytes]) -> Iterator[tuple[int, bytes | None]]:
    """The lines that are not blank, with their numbers. One that is over the limit is None."""
    stream.seek(0)
    number = 0
    while line := stream.readline(limits.CONVERSATION_BYTES + 1):
        number += 1
        if len(line) > limits.CONVERSATION_BYTES:
            is_over = line.endswith(b"\n")
            del line
            yield number, None
            while not is_over:
                is_over = stream.readline(_READ_BYTES)[-1:] in (b"", b"\n")
        elif not line.removeprefix(codecs.BOM_UTF8).isspace():
            yield number, line


def read_records(stream: IO[bytes], start: bytes) -> Iterator[Record]:
    if not start:
        raise MalformedJSON("The file is empty.")
    if not _has_a_record_a_line(stream, start):
        yield from _read_document(stream, start.startswith(b"["))
        return
    for number, line in read_lines(stream):
        weight = _weigh(line or b"")
        yield Record(f"line {number}", _parse_line(line, weight), weight)


def _has_a_record_a_line(stream: IO[bytes], start: bytes) -> bool:
    def is_whole(line: bytes | None) -> bool:
        return isinstance(_parse_line(line, _weigh(line or b"")), dict | list)

    lines = (line for _, line in read_lines(stream))
    first = next(lines, None)
    if first is None and start.startswith(b"["):
        return False
    following = [is_whole(line) for line in islice(lines, _LINES_TO_TRY)]
    is_short = len(following) < _LINES_TO_TRY  # Nor does a document end on a line that is whole.
    # Two whole values in a row occur in no single document, so broken lines at the start do not mislead.
    return bool(following) and (any(map(all, pairwise([*following, is_short]))) or is_whole(first))


def _parse_line(line: bytes | None, weight: int) -> Any:
    if line is None or weight > limits.CONVERSATION_BYTES:
        return too_large()
    try:
        return _decode_line(mend_surrogates(line).decode("utf-8-sig"))
    except UnicodeDecodeError:
        return MalformedJSON("It is not UTF-8. Save the file as UTF-8.")
    except json.JSONDecodeError as error:
        return MalformedJSON(f"It is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}.")
    except (RecursionError, ValueError, ArithmeticError):
        return LimitExceeded("It is nested too deeply, or has a number that is too long.")


class _OverLimit(Exception):
    pass


class _Feed:
    """The document for ijson, whose parser refuses NaN and garbles half an emoji. It also weighs each record."""

    def __init__(self, stream: IO[bytes]) -> None:
        stream.seek(0)
        self.record_bytes = 0
        self.is_weighing = False
        self._chunks = _mended_chunks(stream)

    def read(self, size: int) -> bytes:
        if size == 0:
            return b""
        if self.is_weighing and self.record_bytes > limits.CONVERSATION_BYTES:
            raise _OverLimit
        chunk = next(self._chunks, b"")
        self.record_bytes += min(_weigh(chunk), len(chunk) + _SLACK_BYTES)
        return chunk


def _read_document(stream: IO[bytes], is_array: bool) -> Iterator[Record]:
    prefix, count = "item" if is_array else "", 0

    def where() -> str:
        return f"item {count}" if is_array or count > 1 else ""

    for _ in range(_MOST_RESTARTS):
        feed = _Feed(stream)
        try:
            if count:  # The parser cannot drop an item half-way, so start again and pass over the items so far.
                events = ijson.parse(feed, multiple_values=True)
                ends = (1 for at, kind, _ in events if at == prefix and kind not in _NOT_ENDS)
                if sum(islice(ends, count)) < count:  # What passed the limit was white space.
                    return
                feed.record_bytes = 0
                values = ijson.items(events, prefix)
            else:
                values = ijson.items(feed, prefix, multiple_values=True)
            feed.is_weighing = True
            for value in values:
                count += 1
                size, feed.record_bytes = feed.record_bytes, 0
                yield Record(where(), too_large() if size > limits.CONVERSATION_BYTES + _SLACK_BYTES else value, size)
            return
        except _OverLimit:
            count += 1
            values = None
            yield Record(where(), too_large(), 0)
        except (ijson.JSONError, ValueError, ArithmeticError, InvalidRequest) as error:
            count += 1
            yield Record(where(), MalformedJSON(f"{_explain(error)} Nothing after it was read."), 0)
            return
    yield Record("", LimitExceeded(f"{_MOST_RESTARTS} conversations are too large. Nothing after them was read."), 0)


def _explain(error: Exception) -> str:
    if isinstance(error, InvalidRequest):
        return error.message
    report = error.args[0] if isinstance(error, ijson.JSONError) else "parse error: a number or text cannot be read"
    # The report's other lines quote the text.
    cause = (report.decode(errors="replace") if isinstance(report, bytes) else report).partition("\n")[0]
    if "UTF8" in cause or isinstance(error, UnicodeError):
        return "It is not UTF-8. Save the file as UTF-8."
    if "premature EOF" in cause:
        return "The file is cut short."
    return f"It is not valid JSON: {cause.partition(': ')[2].rstrip('.')}."


def _mended_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Each chunk ends between tokens. That also spares the parser from scanning a long string again and again."""
    rest, depth = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8), 0
    while block := stream.read(max(_READ_BYTES, min(len(rest), 8 * limits.MIB))):
        data = rest + block
        masked = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        end = masked.rfind(b'"') if masked.count(b'"') % 2 else len(masked.rstrip(b"-NaInfity0123456789.+eE"))
        rest = data[end:]
        if len(rest) > limits.CONVERSATION_BYTES:
            raise too_large()
        if not end:
            continue
        depths, _ = depths_along(masked[:end], depth)
        if max(depths) > _DEEPEST:
            raise LimitExceeded(f"It is nested more than {_DEEPEST} levels deep.")
        depth = depths[-1]
        shapes = masked.translate(_DIGITS_AS_ZEROS)
        if any(odd in shapes for odd in (b"NaN", b"Infinity", _TOO_MANY_DIGITS)):
            yield mend_surrogates(_with_plain_numbers(data[:end], masked[:end].split(b'"')))
        else:
            yield mend_surrogates(data[:end])
    if rest:
        yield _NUMBER.sub(_plain_number, rest)


def _plain_number(number: re.Match[bytes]) -> bytes:
    if number[1]:
        return b"null"
    # ijson's C parser crashes on an integer that is too long for Python. With an exponent it is a Decimal.
    return number[0] + b"e0" if len(number[0]) >= len(_TOO_MANY_DIGITS) and number[0].isdigit() else number[0]


def _with_plain_numbers(data: bytes, segments: list[bytes]) -> bytes:
    """`segments` have the lengths of the stretches between `data`'s quotes; every second one is a string."""
    mended, start = [], 0
    for index, segment in enumerate(segments):
        mended.append(data[start : start + len(segment)] if index % 2 else _NUMBER.sub(_plain_number, segment))
        start += len(segment) + 1
    return b'"'.join(mended)
