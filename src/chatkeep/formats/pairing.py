"""How messages belong together: a reply's fragments, and a call with its result."""

import hashlib
import re
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice

from chatkeep.formats.message import Message, ToolCall, ToolResult

ALIAS = re.compile(r"call_ck[0-9a-f]{24}")
_CALLS_TO_SEARCH = 128


def alias_of(call: ToolCall) -> str:
    """The id that a context gives a call whose own is unfit. It is the same on every turn."""
    return "call_ck" + hashlib.sha256(f"{call.slot} {call.entry_id}".encode()).hexdigest()[:24]


class ToolPairs:
    """Gives each result to the first unanswered call with its id, in the nearest earlier message that has one.

    Calls with no id are told apart by name, and then by order.
    """

    def __init__(self) -> None:
        self._open: dict[str | None, deque[ToolCall]] = {}
        self._by_alias: dict[str, ToolCall] = {}
        self._without_alias: list[ToolCall] = []

    def add(self, message: Message) -> None:
        newer: set[str | None] = set()
        for part in message.parts:
            if type(part) is ToolCall:
                for key in (part.id,) if part.has_id else (part.id, None):
                    if key not in newer:
                        newer.add(key)
                        self._open[key] = deque()
                    self._open[key].append(part)
                self._without_alias.append(part)
            elif type(part) is ToolResult and (call := self._take_call(part)):
                call.result, part.is_paired = part, True
                part.call_id, part.has_id, part.name = call.id, call.has_id, call.name
                if part.kind != "hosted" and call.kind != "hosted":
                    part.kind = call.kind

    def _take_call(self, result: ToolResult) -> ToolCall | None:
        waiting = self._open.get(result.call_id if result.has_id else None, deque())
        while waiting and waiting[0].result is not None:
            waiting.popleft()
        if not result.has_id:
            nearby = islice(waiting, _CALLS_TO_SEARCH)
            if named := next((call for call in nearby if call.name == result.name and call.result is None), None):
                return named
        if waiting:
            return waiting[0]
        if not ALIAS.fullmatch(result.call_id):
            return None
        # A caller that was shown an open call under its alias answers with that.
        self._by_alias.update((alias_of(call), call) for call in self._without_alias if call.result is None)
        self._without_alias.clear()
        call = self._by_alias.pop(result.call_id, None)
        return call if call and call.result is None else None


def paired(messages: list[Message]) -> list[Message]:
    pairs = ToolPairs()
    for message in messages:
        pairs.add(message)
    return messages


def join_fragments(messages: Iterable[Message]) -> list[Message]:
    """Make one message of a reply that was stored as several items. It keeps the first one's entry."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].is_fragment and continues(joined[-1], message) and message.role == "assistant":
            reply = joined[-1]
            reply.parts += message.parts
            reply.stored, reply.is_fragment, reply.last_seq = message.stored, message.is_fragment, message.last_seq
        else:
            joined.append(message)
    return joined


def continues(before: Message, message: Message) -> bool:
    """Whether a page that ended between these two would part a reply, or a call from its result."""
    if message.role == "tool":
        return True
    is_same_reply = before.is_fragment and message.role == "assistant" and message.format == before.format
    return is_same_reply and (message.is_fragment or not before.calls)


def start_of_last_exchange(messages: Sequence[Message]) -> int:
    """The index of the last message that begins an entry and does not continue the one before it."""
    for at in reversed(range(1, len(messages))):
        if messages[at].entry is not messages[at - 1].entry and not continues(messages[at - 1], messages[at]):
            return at
    return 0
