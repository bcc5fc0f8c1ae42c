"""Following a session live."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator

import msgspec
from msgspec.structs import replace

from chatkeep import sharing, sse
from chatkeep.api.endpoints import RequestContext, Stream
from chatkeep.api.native import api, explain
from chatkeep.chat.watching import Watch
from chatkeep.formats.inline_files import as_links, has_marker
from chatkeep.history.files.inlining import inlined
from chatkeep.history.replies.events import Mark, Position, find_start, read_events
from chatkeep.model.callers import Scope
from chatkeep.model.errors import ChatkeepError
from chatkeep.model.replies import EventQuery

HEARTBEAT_SECONDS = 15


@api.route("GET", "/v1/sessions/{session_id}/events", access=Scope.READ, returns=sse.MEDIA_TYPE, errors=(404, 410))
async def follow_session(call: RequestContext, session_id: str, query: EventQuery) -> Stream:
    """Follow new messages and reply chunks, as server-sent events.

    With `Last-Event-ID` it resumes after that event, and misses and repeats nothing.
    """
    event_id = call.header("last-event-id") or query.last_event_id
    position = await find_start(call.db, call.owner, session_id, event_id, query.after)
    return await Stream.begin(sse.MEDIA_TYPE, _follow(call, session_id, position, query))


async def _follow(
    call: RequestContext, session_id: str, position: Position, query: EventQuery
) -> AsyncGenerator[bytes]:
    watch = Watch(position.number, call.grant)
    with call.live.watcher.watching(call.owner, session_id, watch):
        yield position.event("open", b"{}").encode()
        try:
            while True:
                watch.news.clear()
                events, watch.mark, position = await sharing.run(functools.partial(_read, call, position))
                watch.check()
                encoded = b"".join(event.encode() for event in events)
                del events  # A slow reader keeps this frame waiting.
                if has_marker(encoded):
                    yield (
                        as_links(encoded)
                        if query.files == "links"
                        else await sharing.run(functools.partial(inlined, call.db, call.owner, encoded))
                    )
                elif encoded:
                    yield encoded
                encoded = b""
                if watch.mark is None:
                    await asyncio.sleep(0)  # Neither the read nor the send need have let others run.
                elif not query.follow:
                    return
                else:
                    while not await _has_news(watch):
                        yield sse.HEARTBEAT
                watch.check()
        except ChatkeepError as error:
            if error.status == 500:
                raise
            yield sse.Event("error", msgspec.json.encode(explain(error)[1])).encode()


async def _read(call: RequestContext, position: Position) -> tuple[list[sse.Event], Mark | None, Position]:
    moved = replace(
        position, lengths=[*position.lengths]
    )  # A read that has to start again must do so from the same place.
    return *await read_events(call.db, call.owner, moved), moved


async def _has_news(watch: Watch) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(HEARTBEAT_SECONDS):
            await watch.news.wait()
    return watch.news.is_set()
