"""Turning a request's query and body into the types that its handler takes."""

from collections.abc import Iterable
from typing import Any, TypeVar

from chatkeep.model import limits
from chatkeep.model.errors import TooLarge
from chatkeep.model.json_input import parse_document, parse_strings
from chatkeep.sharing import in_thread

T = TypeVar("T")

LONG_PARSE_BYTES = 256 * limits.KIB


def parse_query(parameters: Iterable[tuple[str, str]], expected: type[T]) -> T:
    """`name[key]=value` parameters are gathered into a mapping under `name`."""
    values: dict[str, Any] = {}
    pairs: dict[str, dict[str, str]] = {}
    for name, value in parameters:
        if name.endswith("]") and "[" in name:
            mapping, _, key = name[:-1].partition("[")
            pairs.setdefault(mapping, {})[key] = value
        else:
            values[name] = value
    return parse_strings(pairs | values, expected)


async def parse_body(data: bytes, expected: type[T]) -> T:
    if len(data) > LONG_PARSE_BYTES:
        return await in_thread(parse_document, data, expected)
    return parse_document(data, expected)


def check_body_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        raise TooLarge(f"The request body is too large; the limit is {limits.BODY_BYTES // limits.MIB} MiB.")
