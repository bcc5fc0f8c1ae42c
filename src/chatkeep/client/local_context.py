"""Building a context in the caller's process, since a counter of theirs cannot be sent to a server."""

import functools
from collections.abc import Mapping

import msgspec

from chatkeep.api import context, messages
from chatkeep.api.inputs import parse_query
from chatkeep.client.caller import Caller
from chatkeep.client.files import find_named
from chatkeep.client.requests import decode_answer, encode_query
from chatkeep.client.types import Context
from chatkeep.context.costs import Counter
from chatkeep.context.fitting import fit_context
from chatkeep.context.window import ContextRequest
from chatkeep.model.context import ContextQuery, ContextSource
from chatkeep.model.entries import Entry
from chatkeep.model.pages import Page


async def context_counted_by(
    counter: Counter, caller: Caller, path: Mapping[str, str], asked: Mapping[str, object]
) -> Context:
    async def read_page(cursor: str, size: int) -> tuple[list[Entry], str | None]:
        answer = await caller.send(messages.list_messages, path, query={"cursor": cursor, "limit": size})
        page = msgspec.json.decode(answer, type=Page[Entry])
        return page.data, page.next_cursor

    query = parse_query(encode_query(asked), ContextQuery)
    source = msgspec.json.decode(await caller.send(context.get_context_source, path), type=ContextSource)
    fitted = await fit_context(
        source, read_page, functools.partial(find_named, caller), ContextRequest.of(query, counter)
    )
    found: Context = decode_answer(msgspec.json.encode(fitted))
    return found
