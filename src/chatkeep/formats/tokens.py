"""Estimating what a chat message costs a model, without a tokenizer."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw


def estimate_tokens(message: Mapping[str, Any] | Raw) -> int:
    return 4 + len(msgspec.json.encode(message)) // 2
