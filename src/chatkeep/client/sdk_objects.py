"""The SDKs' message objects as JSON values, in the form that each SDK itself sends or stores."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from chatkeep.client.requests import plain


def flatten(arguments: Sequence[Any]) -> list[Any]:
    """Arguments that are each a value or a list of them, as one list."""
    return [one for given in arguments for one in (given if _is_list(given) else [given])]


def as_elements(arguments: Sequence[Any]) -> list[Any]:
    """The `messages` of a request: messages, and entries that hold them."""
    return [
        {**one, "message": as_message(one["message"])}
        if isinstance(one, Mapping) and "message" in one and "role" not in one
        else as_message(one)
        for one in flatten(arguments)
    ]


def as_message(message: Any) -> Any:
    if isinstance(message, Mapping):
        # A Gemini dict holds files and signatures as bytes, which its JSON has in base64.
        return msgspec.to_builtins(dict(message), enc_hook=plain) if "parts" in message else message
    if hasattr(message, "additional_kwargs"):
        return {"type": message.type, "data": message}
    if hasattr(message, "parts") and getattr(message, "kind", None) in ("request", "response"):
        from pydantic_ai.messages import ModelMessagesTypeAdapter  # Whoever has such an object has the package.

        return ModelMessagesTypeAdapter.dump_python([message], mode="json")[0]
    return message


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)
