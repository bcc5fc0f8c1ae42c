"""Chatkeep: the chat-history service for AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chatkeep.server.app import create_app

__version__ = "0.1.0"
__all__ = ["create_app"]

# Loaded on first use, so that `import chatkeep` pulls in no server and no framework.
_HOMES = {"create_app": "chatkeep.server.app"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
