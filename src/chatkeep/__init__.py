"""Chatkeep: the chat-history service for AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from chatkeep import errors
from chatkeep.model.errors import ChatkeepError

if TYPE_CHECKING:
    from chatkeep.client.asynchronous import AsyncChat, AsyncChatkeep, AsyncUser
    from chatkeep.client.blocking import Chat, Chatkeep, User
    from chatkeep.client.types import (
        Context,
        Diagram,
        Entry,
        Erasure,
        Event,
        Hit,
        Me,
        Message,
        Metric,
        SessionInfo,
        Summary,
        Token,
        UserInfo,
    )
    from chatkeep.model.transfer import ImportReport
    from chatkeep.server.app import create_app

__version__ = "0.1.0"
__all__ = [
    "AsyncChat",
    "AsyncChatkeep",
    "AsyncUser",
    "Chat",
    "Chatkeep",
    "ChatkeepError",
    "Context",
    "Diagram",
    "Entry",
    "Erasure",
    "Event",
    "Hit",
    "ImportReport",
    "Me",
    "Message",
    "Metric",
    "SessionInfo",
    "Summary",
    "Token",
    "User",
    "UserInfo",
    "create_app",
    "errors",
]

# Loaded on first use, so that `import chatkeep` pulls in no server and no framework.
_MODULES = {
    **dict.fromkeys(["AsyncChat", "AsyncChatkeep", "AsyncUser"], "chatkeep.client.asynchronous"),
    **dict.fromkeys(["Chat", "Chatkeep", "User"], "chatkeep.client.blocking"),
    **dict.fromkeys(
        [
            "Context",
            "Diagram",
            "Entry",
            "Erasure",
            "Event",
            "Hit",
            "Me",
            "Message",
            "Metric",
            "SessionInfo",
            "Summary",
            "Token",
            "UserInfo",
        ],
        "chatkeep.client.types",
    ),
    "ImportReport": "chatkeep.model.transfer",
    "create_app": "chatkeep.server.app",
}


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
