"""Long work shares the event loop: a short SQLite read never suspends, so nothing else would make it."""

import asyncio
import time

from chatkeep import sharing

# A page of this many entries is read and converted in about one turn.
ENTRIES_PER_TURN = 200

_TURN_SECONDS = 0.0005
_BACKGROUND_TURN_SECONDS = 0.001
_BUSY_CPU_SECONDS = 0.0004
_BUSY_PAUSE_SECONDS = 0.03


class Pace:
    """Work in the background also stands back while the process is busy."""

    def __init__(self, is_background: bool = False) -> None:
        self._is_background = is_background
        self._turn_seconds = _BACKGROUND_TURN_SECONDS if is_background else _TURN_SECONDS
        self._turn_ends = time.monotonic() + self._turn_seconds

    async def rest_if_due(self) -> None:
        if time.monotonic() >= self._turn_ends:
            await (_stand_back() if self._is_background else give_way())
            self._turn_ends = time.monotonic() + self._turn_seconds


async def give_way() -> None:
    """The loop takes one pass to read a request and another to answer it. A busy loop is given only one."""
    await sharing.pause()
    began = time.monotonic()
    await asyncio.sleep(0)
    if time.monotonic() - began < _TURN_SECONDS:
        await asyncio.sleep(0)


async def _stand_back() -> None:
    used = time.process_time()
    await asyncio.sleep(_BACKGROUND_TURN_SECONDS)
    if time.process_time() - used > _BUSY_CPU_SECONDS:
        await asyncio.sleep(_BUSY_PAUSE_SECONDS)
