"""Appending any number of messages, in as many requests as they need."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from chatkeep.api import messages
from chatkeep.client.caller import Caller
from chatkeep.client.requests import encode_value
from chatkeep.model import limits
from chatkeep.model.entries import BatchPart
from chatkeep.model.names import new_id

_BYTES_PER_PART = 8 * limits.MIB


async def send_batch(caller: Caller, path: Mapping[str, str], elements: Sequence[Any], *, replace: bool = False) -> int:
    """Return how many entries were added."""
    parts: list[list[bytes]] = [[]]
    size = 0
    for encoded in map(encode_value, elements):
        if parts[-1] and (len(parts[-1]) == limits.MESSAGES_PER_APPEND or size + len(encoded) > _BYTES_PER_PART):
            parts.append([])
            size = 0
        parts[-1].append(encoded)
        size += len(encoded)
    batch_id, added = new_id("batch") if len(parts) > 1 else None, 0
    for number, part in enumerate(parts):
        has_more = number < len(parts) - 1
        body = BatchPart(Raw(b"[%b]" % b",".join(part)), batch_id, number, has_more, replace and not has_more)
        added += (await caller.ask(messages.add_batch_part, path, body=msgspec.json.encode(body)))["added"]
    return added
