"""Telling an agent's record of what it was told and what it did from the words of a conversation."""

import re

from chatkeep.formats.chat import part_types
from chatkeep.formats.transcript import parse_turns

# Such as `tool_use`, `tool_result`, `tool-call` and `function_call`: other stacks keep these inside the content.
_TOOL_PART = re.compile(r"tool|function")


def is_agent_record(stored: bytes) -> bool:
    """Whether the entry holds more than what the user or the assistant said."""
    message = next((turn.message for turn in parse_turns(stored)), None)
    if message is None or message.role not in ("user", "assistant") or message.tool_calls or message.function_call:
        return True
    return any(map(_TOOL_PART.search, part_types(message)))
