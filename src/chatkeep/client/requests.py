"""A request as either transport takes it, and Python values as the JSON and query text that it carries."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec
from msgspec import UNSET, Struct

from chatkeep.api.endpoints import Endpoint
from chatkeep.model import limits
from chatkeep.model.errors import LimitExceeded, MalformedJSON, WrongType

# `float` turns a number that is too large into infinity, where msgspec alone would refuse the whole page.
decode_answer = msgspec.json.Decoder(float_hook=float).decode


class Request(Struct):
    endpoint: Endpoint
    app: str
    user: str | None
    path: Mapping[str, str]
    query: list[tuple[str, str]]
    body: bytes | None
    idempotency_key: str | None


def plain(value: Any) -> Any:
    """The JSON form of a value that `json` does not know."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True)  # Only what the provider sent.
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    raise WrongType(f"A value of type {type(value).__name__} has no JSON form. Convert it first.")


# The standard library's encoder, since msgspec would turn NaN into null and refuse half an emoji.
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain).encode


def encode_body(fields: Mapping[str, Any]) -> bytes:
    """Fields that are `UNSET` are left out."""
    try:
        text = _encode({name: value for name, value in fields.items() if value is not UNSET})
    except RecursionError:
        raise LimitExceeded(f"The JSON is nested too deeply; the limit is {limits.JSON_DEPTH} levels.") from None
    except (ValueError, TypeError) as error:
        raise MalformedJSON(f"The value is not JSON, which has no NaN, Infinity or cycles: {error}.") from None
    return text.encode(errors="backslashreplace")


def encode_query(parameters: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Parameters that are None are left out."""
    pairs = []
    for name, value in parameters.items():
        if isinstance(value, int):
            pairs.append((name, str(value).lower()))
        elif isinstance(value, Mapping):
            pairs += encode_query({f"{name}[{key}]": item for key, item in value.items()})
        elif value is not None:
            text = value.isoformat() if isinstance(value, datetime) else str(value)
            pairs.append((name.encode(errors="replace").decode(), text.encode(errors="replace").decode()))
    return pairs
