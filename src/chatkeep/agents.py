"""`ChatkeepSession`: conversation memory for the OpenAI Agents SDK."""

import contextlib
import weakref
from collections import Counter
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from chatkeep.api import conversations, messages, sessions
from chatkeep.client.batches import send_batch
from chatkeep.client.caller import Caller
from chatkeep.client.requests import decode_answer, encode_body
from chatkeep.formats.items import Item, items_of
from chatkeep.model.callers import DEFAULT_APP
from chatkeep.model.entries import Entry
from chatkeep.model.errors import Conflict, LimitExceeded, NotFound, SessionNotFound
from chatkeep.model.limits import PAGE_ITEMS
from chatkeep.model.pages import Page

try:
    from agents import RunContextWrapper, SessionSettings, TResponseInputItem
    from agents.memory.session import SessionABC
    from agents.memory.session_settings import coerce_session_settings, resolve_session_limit
except ImportError as error:
    raise ImportError("ChatkeepSession needs the OpenAI Agents SDK. Install it: pip install '.[agents]'") from error

if TYPE_CHECKING:
    from chatkeep.client.asynchronous import AsyncChatkeep
    from chatkeep.client.blocking import Chatkeep

__all__ = ["ChatkeepSession"]

_Run = RunContextWrapper[Any]


class _ItemEntry(Struct, gc=False):
    message: Any
    format: Literal["responses"]


class _ItemPage(Struct, gc=False):
    data: list[_ItemEntry]
    next_cursor: str | None


class _Page(NamedTuple):
    answer: bytes
    items: list[Any] | None  # None: they have to be converted.
    next_cursor: str | None


_decode_item_page = msgspec.json.Decoder(_ItemPage, float_hook=float).decode
_decode_any_page = msgspec.json.Decoder(Page[Entry]).decode


class ChatkeepSession(SessionABC):
    """One session of one user. The first write creates it.

    The SDK passes `wrapper`, its run's context, so that a run that outlives its session cannot bring it back.
    """

    def __init__(
        self,
        keep: "Chatkeep | AsyncChatkeep",
        user: str | None,
        session_id: str,
        *,
        app: str = DEFAULT_APP,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings = coerce_session_settings(session_settings or SessionSettings())
        self._caller = Caller(keep.connection, user, app)
        self._path = {"session_id": session_id}
        self._exists: bool | None = None  # As last seen.
        self._runs_that_saw_it: weakref.WeakSet[_Run] = weakref.WeakSet()

    async def get_items(self, limit: int | None = None, *, wrapper: _Run | None = None) -> list[TResponseInputItem]:
        """The newest `limit` items, oldest first.

        For a model's input there are fewer where the cut would part items that belong together. The SDK's other reads
        compare the session's end with what it wrote, so they get the exact count.
        """
        opens_run = wrapper is not None and not wrapper.usage.requests and wrapper not in self._runs_that_saw_it
        is_for_model = limit is None or opens_run
        limit = resolve_session_limit(limit, self.session_settings)
        if limit is not None and limit <= 0:
            return []
        try:
            # The item before the cut shows whether the first one has lost its reasoning.
            items = await (self._read_all() if limit is None else self._read_newest(limit + is_for_model))
        except SessionNotFound:
            self._exists = False
            return []
        self._note_existence(wrapper)
        if limit is None:
            return items
        return _newest_that_stand_alone(items, limit) if is_for_model else items[-limit:]

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: _Run | None = None) -> None:
        """Store the items, all or nothing. Raises `SessionNotFound` if the session was deleted since it was read."""
        if not items:
            return
        entries = _as_entries(items)
        may_create = not self._exists and (wrapper is None or wrapper not in self._runs_that_saw_it)
        if may_create and self._exists is False:
            await self._create(entries)
        else:
            try:
                await send_batch(self._caller, self._path, entries)
            except SessionNotFound:
                if not may_create:
                    raise
                await self._create(entries)
        self._note_existence(wrapper)

    async def pop_item(self, *, wrapper: _Run | None = None) -> TResponseInputItem | None:
        """Remove the newest item and return it. Callers that race each get an item of their own."""
        with contextlib.suppress(SessionNotFound):
            while newest := await self._find_newest():
                with contextlib.suppress(NotFound):  # Another caller took it first.
                    await self._caller.send(conversations.delete_item, {**self._path, "message_id": newest.id})
                    item: TResponseInputItem = decode_answer(newest.written)
                    return item
        return None

    async def clear_session(self, *, wrapper: _Run | None = None) -> None:
        """Delete the items. The session keeps its number, title and other labels."""
        with contextlib.suppress(SessionNotFound):
            await self._caller.send(messages.clear_session, self._path)

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """The SDK's compaction calls this in place of a clear and a write, between which a crash would lose all."""
        if not self._exists:
            return False
        await send_batch(self._caller, self._path, _as_entries(items), replace=True)
        return True

    def _note_existence(self, run: _Run | None) -> None:
        self._exists = True
        if run is not None:
            self._runs_that_saw_it.add(run)

    async def _create(self, entries: list[Any]) -> None:
        try:
            body = encode_body({"id": self.session_id, "messages": entries})
            await self._caller.send(sessions.create_session, body=body)
        except (Conflict, LimitExceeded):  # Another caller got there first, or they need several requests.
            with contextlib.suppress(Conflict):
                await self._caller.send(sessions.create_session, body=encode_body({"id": self.session_id}))
            await send_batch(self._caller, self._path, entries)

    async def _read_all(self) -> list[Any]:
        pages = [await self._read_page({"limit": PAGE_ITEMS})]
        while pages[-1].next_cursor is not None:
            pages.append(await self._read_page({"cursor": pages[-1].next_cursor}))
        return _items_in(pages)

    async def _read_newest(self, at_least: int) -> list[Any]:
        pages = [await self._read_page({"latest": min(at_least, PAGE_ITEMS)})]
        while len(items := _items_in(pages)) < at_least and pages[0].next_cursor is not None:
            pages.insert(0, await self._read_page({"cursor": pages[0].next_cursor, "limit": PAGE_ITEMS}))
        return items

    async def _read_page(self, query: dict[str, Any]) -> _Page:
        answer = await self._caller.send(messages.list_messages, self._path, query=query)
        try:
            page = _decode_item_page(answer)
        except msgspec.ValidationError:  # It holds entries of another format.
            return _Page(answer, None, _decode_any_page(answer).next_cursor)
        return _Page(answer, [entry.message for entry in page.data], page.next_cursor)

    async def _find_newest(self) -> Item | None:
        cursor = None
        while True:
            query = {"latest": 1, "cursor": cursor}
            page = _decode_any_page(await self._caller.send(messages.list_messages, self._path, query=query))
            if items := [item for of_entry in items_of(page.data) for item in of_entry]:
                return items[-1]
            if (cursor := page.next_cursor) is None:
                return None


def _items_in(pages: list[_Page]) -> list[Any]:
    if all(page.items is not None for page in pages):
        return list(chain.from_iterable(page.items or () for page in pages))
    entries = [entry for page in pages for entry in _decode_any_page(page.answer).data]
    return [decode_answer(item.written) for of_entry in items_of(entries) for item in of_entry]


def _as_entries(items: list[TResponseInputItem]) -> list[Any]:
    return [{"message": item, "format": "responses"} for item in items]


# Any other result's type is that of its call, followed by "_output".
_CALL_TYPES = {"tool_search_output": "tool_search_call", "mcp_approval_response": "mcp_approval_request"}

_Call = tuple[str, str | None]  # A call's type and id.


def _newest_that_stand_alone(items: list[Any], limit: int) -> list[Any]:
    """Move the cut forward until it parts no result from its call, and no item from its reasoning.

    It never passes a user's message: a result beyond that whose call is missing is left out by itself.
    """
    start = max(0, len(items) - limit)
    if start:
        opening = next((at for at in range(start, len(items)) if items[at].get("role") == "user"), len(items))
        start = _first_clean_cut(items, start, opening)
    kept = []
    calls: set[_Call] = set()
    for item in items[start:]:
        if "role" not in item:
            if any(call not in calls for call in (_answered_call(item), _owning_program(item)) if call):
                continue
            calls.update(_names_as_call(item))
        kept.append(item)
    return kept


def _first_clean_cut(items: list[Any], start: int, end: int) -> int:
    cut = end
    awaited: Counter[_Call] = Counter()  # Counted, since parallel calls can share an id.
    for at in reversed(range(start, end)):
        item = items[at]
        if call := next((name for name in _names_as_call(item) if awaited[name]), None):
            awaited[call] -= 1
        if call := _answered_call(item):
            awaited[call] += 1
        if program := _owning_program(item):
            awaited[program] = 1
        if not awaited.total() and items[at - 1].get("type") != "reasoning":
            cut = at
    return cut


def _names_as_call(item: Any) -> tuple[_Call, ...]:
    """The ways a result can name this item. One that gives no id answers any call of its type."""
    kind = item.get("type")
    own_id = item.get("id" if kind == "mcp_approval_request" else "call_id")
    return ((kind, own_id), (kind, None)) if isinstance(own_id, str) else ((kind, None),)


def _answered_call(item: Any) -> _Call | None:
    kind = item.get("type") or ""
    if kind not in _CALL_TYPES and not kind.endswith("_output"):
        return None
    call_id = item.get("approval_request_id" if kind == "mcp_approval_response" else "call_id")
    if call_id is None and kind == "local_shell_call_output":
        call_id = item.get("id")
    return _CALL_TYPES.get(kind) or kind.removesuffix("_output"), call_id if isinstance(call_id, str) else None


def _owning_program(item: Any) -> _Call | None:
    caller = item.get("caller")
    if isinstance(caller, dict) and caller.get("type") == "program" and isinstance(caller.get("caller_id"), str):
        return "program", caller["caller_id"]
    return None
