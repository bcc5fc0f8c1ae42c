"""What Chatkeep knows about one message format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Raw

from chatkeep.formats.fields import Fields
from chatkeep.formats.message import Media, Message, Part, Role
from chatkeep.model.entries import Format


@dataclass(frozen=True, kw_only=True)
class PromptRules:
    """What the format's provider asks of a prompt. The defaults are OpenAI's."""

    keeps_system_apart: bool = False
    # "merge": no two neighbours have one role. "strict": nor does a user's message follow a tool's result.
    alternation: Literal["merge", "strict"] | None = None
    call_id: re.Pattern[str] = re.compile(r".{1,40}", re.DOTALL)
    not_in_tool_names: re.Pattern[str] = re.compile(r"[^a-zA-Z0-9_-]")
    # Given to a reply's first call, if another format made it.
    fields_of_foreign_call: Fields = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Codec:
    name: Format
    recognises: Callable[[Fields], bool]
    # Raises unless a caller's message is valid. The second argument names it in the error.
    check: Callable[[Raw, str], object]
    # Never fails, since an older release may have stored the message unchecked. One entry can be several messages.
    decode: Callable[[Fields], list[Message]]
    # Takes adapted messages, with their calls and results paired.
    encode: Callable[[Sequence[Message]], list[Fields]]
    # Whether a message of this role can hold the media.
    carries: Callable[[Role, Media], bool]
    # Whether a part that it decoded can be sent back as it was stored.
    replays: Callable[[Role, Part], bool] = lambda role, part: True
    has_own_id: bool = False  # A message's `id` is its entry's.
    has_chat_content: bool = False  # A message's `content` can be shown as that of a chat message.
    rules: PromptRules = PromptRules()
