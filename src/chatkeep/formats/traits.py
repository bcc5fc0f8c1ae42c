"""What the store needs to know of an entry, whatever its format."""

import re

from chatkeep.formats.inline_files import FILE_ID, MARK, as_links, read_marker
from chatkeep.formats.message import Media, Message, Opaque, Part, Role, ToolCall, ToolResult

PREVIEW_CHARACTERS = 200

_ROLES_BY_RANK: tuple[Role, ...] = ("assistant", "user", "tool", "system", "developer")
_MARK = MARK.decode()
_TOOL_KIND = re.compile("tool|function")


def role_of(messages: list[Message]) -> Role:
    """The role of an entry that decodes to these: the assistant's or the user's if they speak in it.

    `custom` also covers what lists and dialects pass over, such as a reasoning item.
    """
    first = messages[0]
    if len(messages) == 1:
        return "custom" if first.is_fragment and not first.calls else first.role
    roles = {message.role for message in messages}
    return next((role for role in _ROLES_BY_RANK if role in roles), "custom")


def text_of_entry(messages: list[Message]) -> str:
    if len(messages) == 1:
        return messages[0].text
    role = role_of(messages)
    return "\n\n".join(filter(None, (message.text for message in messages if message.role == role)))


def preview_of(messages: list[Message]) -> str | None:
    """What a list shows of an entry, or None for one that lists pass over."""
    if role_of(messages) == "custom":
        return None
    return without_markers(text_of_entry(messages))[:PREVIEW_CHARACTERS].replace("\0", "\ufffd")


def is_agent_record(messages: list[Message]) -> bool:
    """Whether the entry holds more than what the user or the assistant said."""
    return any(
        message.role not in ("user", "assistant") or message.is_fragment or any(map(_is_of_a_tool, message.parts))
        for message in messages
    )


def file_id_of(media: Media) -> str | None:
    """The id of the file that it holds or names. The owner may have no such file."""
    if media.data:
        return stored[0] if (stored := read_marker(media.data)) else None
    return named[0] if (named := FILE_ID.search(media.file_id or media.url or "")) else None


def without_markers(text: str) -> str:
    """For showing text or JSON that repeats a file of its message. The file's path takes the marker's place."""
    return as_links(text.encode(errors="replace")).decode() if _MARK in text else text


def _is_of_a_tool(part: Part) -> bool:
    return isinstance(part, ToolCall | ToolResult) or (isinstance(part, Opaque) and bool(_TOOL_KIND.search(part.kind)))
