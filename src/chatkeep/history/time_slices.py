"""Long work shares the event loop: a short SQLite read never suspends, so nothing else would make it."""

import asyncio
import time

from chatkeep import sharing

# A page of this many entries is read and converted in about one time slice.
ENTRIES_PER_SLICE = 200

_SLICE_SECONDS = 0.0005
_BACKGROUND_SLICE_SECONDS = 0.001
_BUSY_CPU_SECONDS = 0.0004
_BUSY_PAUSE_SECONDS = 0.03
_WRITE_PAUSE_SECONDS = 0.002


class Pace:
    """Ends a time slice when it is used up. Background work also pauses while the process is busy."""

    def __init__(self, is_background: bool = False) -> None:
        self._is_background = is_background
        self._slice_seconds = _BACKGROUND_SLICE_SECONDS if is_background else _SLICE_SECONDS
        self._slice_ends = time.monotonic() + self._slice_seconds

    async def rest_if_due(self) -> None:
        if time.monotonic() >= self._slice_ends:
            await (_pause_if_busy() if self._is_background else give_way())
            self._slice_ends = time.monotonic() + self._slice_seconds


async def give_way() -> None:
    """The loop takes one pass to read a request and another to answer it. A busy loop is given only one."""
    await sharing.pause()
    began = time.monotonic()
    await asyncio.sleep(0)
    if time.monotonic() - began < _SLICE_SECONDS:
        await asyncio.sleep(0)


async def let_others_write() -> None:
    """Other processes poll for SQLite's lock, and would miss it between batches that ran back to back."""
    await sharing.pause()
    await asyncio.sleep(_WRITE_PAUSE_SECONDS)


async def _pause_if_busy() -> None:
    used = time.process_time()
    await asyncio.sleep(_BACKGROUND_SLICE_SECONDS)
    if time.process_time() - used > _BUSY_CPU_SECONDS:
        await asyncio.sleep(_BUSY_PAUSE_SECONDS)
