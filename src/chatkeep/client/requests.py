"""A request as either transport takes it, and Python values as the JSON and query text that it carries."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import datetime
from typing import IO, Any
from uuid import UUID

import msgspec
from msgspec import UNSET, Struct

from chatkeep.api.endpoints import Endpoint
from chatkeep.api.native import NativeError
from chatkeep.model import limits
from chatkeep.model.errors import ChatkeepError, LimitExceeded, MalformedJSON, Unavailable, WrongType
from chatkeep.model.files import NewUpload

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
    is_repeatable: bool = False  # Sending it twice is harmless even without a key.
    file: IO[bytes] | None = None  # Takes a streamed answer.
    upload: NewUpload | None = None  # In place of `body`.

    async def save(self, chunks: AsyncIterator[bytes]) -> bytes:
        assert self.file is not None
        self.file.seek(0)  # An earlier attempt may have written some of it.
        self.file.truncate()
        async for chunk in chunks:
            await asyncio.to_thread(self.file.write, chunk)
        return b""


class Unreachable(Unavailable):
    """No connection could be made, so the request was never sent."""


def _with_subclasses(kind: type[ChatkeepError]) -> Iterator[type[ChatkeepError]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


_ERRORS = {kind.code: kind for kind in _with_subclasses(ChatkeepError) if "code" in vars(kind)}


def error_from(answer: NativeError) -> ChatkeepError:
    return _ERRORS.get(answer.error.code, ChatkeepError)(answer.error.message, answer.error.param)


def plain(value: Any) -> Any:
    """The JSON form of a value that `json` does not know."""
    if hasattr(value, "model_dump"):
        return _dump_model(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    raise WrongType(f"A value of type {type(value).__name__} has no JSON form. Convert it first.")


def _dump_model(model: Any) -> Any:
    """An SDK's object gives what the SDK would send: what the provider set, less what the SDK parsed from it."""
    try:
        return model.model_dump(
            mode="json",
            by_alias=True,
            exclude_unset=hasattr(model, "to_dict"),
            exclude=getattr(model, "__api_exclude__", None),
            exclude_none=hasattr(model, "to_json_dict"),  # Gemini's parts have a field for each kind of part.
            warnings=False,  # They quote the message.
        )
    except (ValueError, TypeError):
        raise WrongType(f"This {type(model).__name__} holds a value with no JSON form. Convert it first.") from None


# The standard library's encoder, since msgspec would turn NaN into null and refuse half an emoji.
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain).encode


def encode_body(fields: Mapping[str, Any]) -> bytes:
    """Fields that are `UNSET` are left out."""
    return encode_value({name: value for name, value in fields.items() if value is not UNSET})


def encode_value(value: object) -> bytes:
    try:
        encoded = _encode(value)
    except RecursionError:
        raise LimitExceeded(f"The JSON is nested too deeply; the limit is {limits.JSON_DEPTH} levels.") from None
    except (ValueError, TypeError) as error:
        raise MalformedJSON(f"The value is not JSON, which has no NaN, Infinity or cycles: {error}.") from None
    return encoded.encode(errors="backslashreplace")


def encode_query(parameters: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Parameters that are None are left out."""
    pairs = []
    for name, value in parameters.items():
        if value is None:
            continue
        if isinstance(value, str):
            pairs.append((name, _mend(value)))
        elif isinstance(value, int):
            pairs.append((name, str(value).lower()))
        elif isinstance(value, datetime | UUID):
            pairs.append((name, plain(value)))
        elif isinstance(value, Mapping):
            # A pair that was dropped or misread would widen the filter.
            pairs += [(f"{name}[{_mend(text(key, name))}]", _mend(text(item, name))) for key, item in value.items()]
        else:
            raise WrongType(f"{name} cannot be of type {type(value).__name__}.", name)
    return pairs


def text(value: object, param: str) -> str:
    if not isinstance(value, str):
        raise WrongType(f"{param} must be a string, not {type(value).__name__}.", param)
    return value


def _mend(value: str) -> str:
    """Half an emoji becomes U+FFFD, as it does in a body, so that a filter finds what was stored."""
    return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
