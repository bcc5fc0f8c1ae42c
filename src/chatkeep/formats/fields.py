"""Reading stored JSON whose shape is not certain. A value of the wrong type counts as missing."""

import json
from collections.abc import Sized
from typing import Any

import msgspec
from msgspec import Raw

from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, LimitExceeded

Fields = dict[str, Any]

_LONGEST_INTEGER = 4000  # Python refuses to read much longer ones.
_decode = msgspec.json.Decoder(float_hook=float).decode
_decode_any = json.JSONDecoder(parse_int=lambda digits: int(digits) if len(digits) < _LONGEST_INTEGER else None).decode
_encode = msgspec.json.Encoder().encode


def load(stored: Raw) -> Any:
    try:
        return _decode(stored)
    except msgspec.ValidationError:
        return _decode_any(bytes(stored).decode())


def to_raw(value: object) -> Raw:
    return Raw(_encode(value))


def as_text(value: object) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else _encode(value).decode()


def text_at(fields: Fields, *names: str) -> str | None:
    for name in names:
        if type(value := fields.get(name)) is str:
            return value
    return None


def object_at(fields: Fields, name: str) -> Fields:
    return value if type(value := fields.get(name)) is dict else {}


def objects_at(fields: Fields, name: str) -> list[Fields]:
    return [one for one in values if type(one) is dict] if type(values := fields.get(name)) is list else []


def typed_parts(message: Fields) -> list[Fields]:
    """Its `content`, if that is a list of objects that each have a `type`."""
    parts = message.get("content")
    return parts if type(parts) is list and all(type(one) is dict and text_at(one, "type") for one in parts) else []


def without_none(**fields: object) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}


def check_count(parts: Sized, where: str) -> None:
    """Each view of a message takes a step in Python for each of its parts and calls."""
    if len(parts) > limits.MESSAGE_PARTS:
        raise LimitExceeded(f"{where} has too many items; the limit is {limits.MESSAGE_PARTS}.", where)


def check_role(role: str, roles: tuple[str, ...], where: str) -> None:
    if role not in roles:
        raise InvalidRequest(f"{where}.role must be one of: {', '.join(roles)}.", f"{where}.role")
