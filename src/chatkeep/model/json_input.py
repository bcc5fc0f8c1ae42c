"""Reading callers' JSON into types, with errors that name the field or the limit."""

import codecs
import functools
import re
from itertools import accumulate
from typing import Annotated, Any, TypeVar, cast

import msgspec
from msgspec import Meta, Raw

from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, LimitExceeded, MalformedJSON, MissingField, WrongType

T = TypeVar("T")

# Kept as bytes, so that key order and the spelling of numbers survive.
RawObject = Annotated[Raw, Meta(extra_json_schema={"type": "object"})]
EMPTY_OBJECT = Raw(b"{}")

_SURROGATE_HINT = re.compile(rb"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][0-9a-fA-F]{2}))")
_SCAN_BYTES = 4 * limits.KIB  # No other thread runs during one slice.
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_BEFORE_A_VALUE = b"[{,"
_NOT_BEFORE_A_VALUE = bytes(set(range(256)) - set(_BEFORE_A_VALUE + b'"'))
_STRING = re.compile(rb'"[^"]*"')
_PROBLEM_AT_PATH = re.compile(r"(.*?)(?: - at `(?:key` in `)?\$([^`]*)`)?", re.DOTALL)
_NAMED_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*)`", re.DOTALL)
_LONGEST_QUOTE = 80
_LARGE_BYTES = 2 * limits.MIB


def parse_document(data: bytes, expected: type[T]) -> T:
    """Parse a whole JSON document that came from outside."""
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        data.decode()  # msgspec does not look inside the strings that it keeps raw.
    except UnicodeDecodeError as error:
        raise MalformedJSON(f"The JSON is not UTF-8 (byte {error.start}). Send it as UTF-8.") from None
    check_depth(data, limits.JSON_DEPTH + getattr(expected, "extra_depth", 0))
    data = mend_surrogates(data)
    try:
        return parse_value(data, expected)
    except msgspec.DecodeError as error:
        raise _malformed(data, str(error)) from None


def mend_surrogates(data: bytes) -> bytes:
    """JavaScript makes half an emoji by cutting a string, and strict parsers refuse it."""
    if _SURROGATE_HINT.search(data):
        return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data)
    return data


def parse_value(data: bytes | Raw, expected: type[T], where: str = "") -> T:
    """Parse the part of a document that lies at the path `where`."""
    try:
        if len(data) > _LARGE_BYTES and "metadata" in getattr(expected, "__struct_fields__", ()):
            _check_pairs(data)
        value: T = _decoder(expected).decode(data)  # type: ignore[arg-type]
        return value
    except msgspec.ValidationError as error:
        raise _invalid(str(error), where) from None


class _Pairs(msgspec.Struct):
    metadata: Raw = Raw()
    private_metadata: Raw = Raw()


def _check_pairs(data: bytes | Raw) -> None:
    """Before they are decoded, which takes forty times their size."""
    for name, pairs in msgspec.structs.asdict(msgspec.json.decode(data, type=_Pairs)).items():
        if len(pairs) > _LARGE_BYTES:
            raise LimitExceeded(f"{name} is too large; the limit is {limits.METADATA_PAIRS} short pairs.", name)


def parse_strings(values: dict[str, Any], expected: type[T]) -> T:
    """Parse values that arrived as text, such as a query string's."""
    try:
        return msgspec.convert(values, expected, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(str(error), "") from None


def compact(value: Raw) -> Raw:
    """Drop the white space between tokens, and change nothing else."""
    return Raw(msgspec.json.format(value, indent=-1))


def compact_object(value: Raw, param: str) -> Raw:
    if memoryview(value)[0] != ord("{"):
        raise WrongType(f"{param} must be a JSON object.", param)
    return compact(value)


@functools.cache
def _decoder(expected: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(expected)


def check_depth(data: bytes, deepest: int) -> None:
    if data.count(b"[") + data.count(b"{") <= deepest:
        return
    unescaped = _without_escaped_quotes(data)
    depth, in_string = 0, 0
    for start in range(0, len(unescaped), _SCAN_BYTES):
        depths, in_string = depths_along(unescaped[start : start + _SCAN_BYTES], depth, in_string)
        if max(depths) > deepest:
            raise LimitExceeded(f"The JSON is nested too deeply; the limit is {limits.JSON_DEPTH} levels.")
        depth = depths[-1]


def count_values(data: bytes, if_above: int) -> int:
    """About how many values the JSON text holds, or 0 if a quick look shows that it has no more than `if_above`."""
    if len(data) <= if_above or sum(map(data.count, _BEFORE_A_VALUE)) <= if_above:
        return 0
    marks = _without_escaped_quotes(data).translate(None, _NOT_BEFORE_A_VALUE).replace(b'""', b"")
    return len(_STRING.sub(b"", marks))


def _without_escaped_quotes(data: bytes) -> bytes:
    return data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data


def depths_along(text: bytes, depth: int, in_string: int = 0) -> tuple[list[int], int]:
    """The depth at each bracket of JSON text that has no escaped quotes, and 1 if it ends inside a string."""
    # Most strings hold no bracket, and dropping their two quotes leaves the rest in or out of strings as it was.
    segments = text.translate(_BRACKETS_AS_STEPS, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
    steps = memoryview(b"".join(segments[in_string::2])).cast("b")
    return list(accumulate(steps, initial=depth)), (in_string + len(segments) - 1) % 2


def _malformed(data: bytes, problem: str) -> MalformedJSON:
    if not data.strip():
        return MalformedJSON("The request body is missing. Send a JSON object.")
    at = re.search(r"\(byte (\d+)\)", problem)
    if at and data.startswith((b"NaN", b"Infinity", b"-Infinity"), int(at[1])):
        return MalformedJSON(f"JSON has no NaN or Infinity (byte {at[1]}). Send null or a string.")
    return MalformedJSON(f"The body is not valid JSON: {problem.removeprefix('JSON is malformed: ')}.")


def _invalid(report: str, where: str) -> InvalidRequest:
    problem, path = cast(re.Match[str], _PROBLEM_AT_PATH.fullmatch(report)).groups("")
    param = (where + path.replace("[...]", "")).lstrip(".")
    if field := _NAMED_FIELD.fullmatch(problem):
        param = f"{param}.{field[2][:_LONGEST_QUOTE]}".lstrip(".")
        if field[1] == "missing required":
            return MissingField(f"{param} is required.", param)
        return InvalidRequest(f"{param} is not a known field.", param)
    kind = WrongType if "`, got `" in problem else InvalidRequest
    problem = problem[0].lower() + problem[1 : 2 * _LONGEST_QUOTE].replace("`", "")
    return kind(f"{param or 'The body'} is invalid: {problem}.", param or None)
