"""Writing a request in the way that a provider's profile asks for."""

import hashlib
import string
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from chatkeep.chat.profiles import Profile
from chatkeep.formats.chat import REASONING_FIELDS
from chatkeep.formats.fields import Fields, load

_ID_CHARACTERS = string.ascii_letters + string.digits


def request_body(profile: Profile, parameters: dict[str, Any], messages: Sequence[Raw]) -> bytes:
    """`parameters` have the `model`, and the cap on output as `max_tokens`."""
    body = parameters | {"messages": messages, "stream": True}
    body[profile.cap_parameter] = body.pop("max_tokens")
    if profile.takes_stream_options:
        body["stream_options"] = {"include_usage": True}
    # `store` leaves a copy with the provider, so it is sent only where it is both asked for and needed.
    may_store = body.pop("store", False)
    if profile.metadata_needs_store and (metadata := body.pop("metadata", None)) and may_store:
        body |= {"metadata": metadata, "store": True}
    if (profile.call_id_length, profile.reasoning_fields, profile.blank_reasoning) != (None, None, None):
        body["messages"] = [_adapted(profile, load(message)) for message in messages]
    return msgspec.json.encode(body)


def _adapted(profile: Profile, message: Fields) -> Fields:
    calls = message.get("tool_calls", ())
    if profile.call_id_length:
        for holder, name in [(message, "tool_call_id"), *((call, "id") for call in calls)]:
            if name in holder:
                holder[name] = _id_of_length(holder[name], profile.call_id_length)
    if profile.reasoning_fields is not None:
        for name in set(REASONING_FIELDS).difference(profile.reasoning_fields):
            message.pop(name, None)
    if calls and profile.blank_reasoning is not None:
        message["reasoning_content"] = message.get("reasoning_content") or profile.blank_reasoning
    return message


def _id_of_length(call_id: str, length: int) -> str:
    """It follows from the id alone, so a result still finds its call and the prompt's prefix never changes."""
    if len(call_id) == length and call_id.isascii() and call_id.isalnum():
        return call_id
    digest = hashlib.shake_128(call_id.encode()).digest(length)
    return "".join(_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest)
