"""One module for each program whose exports can be read. A record's keys tell which it is."""

from collections.abc import Callable
from typing import Any

from chatkeep.transfer.conversation import Conversation, Json
from chatkeep.transfer.sources import chatgpt, claude, langchain, librechat, messages, openwebui, sharegpt

Reader = Callable[[Json], Conversation]

# Several have a key `messages`, so the plainest come last.
_SOURCES = (chatgpt, claude, openwebui, librechat, sharegpt, langchain, messages)


def reader_for(record: Json) -> Reader | None:
    return next((source.read for source in _SOURCES if source.recognises(record)), None)


def is_message(value: Any) -> bool:
    """Whether this is one message, and not a conversation."""
    return isinstance(value, dict) and any(source.is_message(value) for source in (sharegpt, langchain, messages))
