"""The Python API against a server, beside the same requests written by hand with HTTPX."""

import asyncio
import contextlib
import functools
import time

import httpx

from benchmarks.in_process.measuring import Comparison, require, take_turns
from benchmarks.messages import real_text
from chatkeep import AsyncChatkeep
from tests.support.servers import Server

_TASKS = {"alone": 1, "from 32 tasks": 32}


async def _append(append, session_ids, calls):
    async def append_all(session_id):
        for number in range(calls):
            message = {"role": "user", "content": real_text(number)}
            [entry] = await append(session_id, message)
            require(entry["message"] == message, "an append answered with another message")

    start = time.perf_counter()
    await asyncio.gather(*map(append_all, session_ids))
    return (time.perf_counter() - start) * 1000 / (calls * len(session_ids))


def compare(folder, rounds, calls):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server(folder / "served.db"))
        run = stack.enter_context(asyncio.Runner()).run
        keep = AsyncChatkeep(server.url, key=server.service_key)
        headers = {"authorization": f"Bearer {server.service_key}", "x-on-behalf-of": "ada"}
        plain = httpx.AsyncClient(base_url=server.url, headers=headers, trust_env=False)
        stack.callback(lambda: (run(keep.close()), run(plain.aclose())))
        chats = {name: run(keep.user("ada").session(name)) for name in map(str, range(max(_TASKS.values())))}

        async def ours(session_id, message):
            return await chats[session_id].append(message)

        async def by_hand(session_id, message):
            return (await plain.post(f"/v1/sessions/{session_id}/messages", json={"messages": [message]})).json()[
                "data"
            ]

        def once(append, tasks):
            return run(_append(append, list(chats)[:tasks], calls if tasks == 1 else max(1, calls // 4)))

        for title, tasks in _TASKS.items():
            times = take_turns({append: functools.partial(once, append, tasks) for append in (ours, by_hand)}, rounds)
            yield Comparison(f"Append over HTTP, {title}", times[ours], "HTTPX, by hand", times[by_hand], None)
