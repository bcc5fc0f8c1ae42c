"""An event loop on a thread of its own.

Connections live there, so callers can come from any thread or loop, a notebook's running one included.
"""

import asyncio
import atexit
import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from chatkeep.model.errors import ConfigurationError

T = TypeVar("T")

_RUNNING: set["HomeLoop"] = set()


def already_closed() -> ConfigurationError:
    return ConfigurationError("This Chatkeep has been closed.")


class _Loop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        try:
            return super().run_in_executor(executor, func, *args)
        except RuntimeError:
            # Thread pools stop when the main thread ends, which is before other threads and `atexit` are done.
            async def run_here() -> T:
                return func(*args)

            return self.create_task(run_here())


class HomeLoop:
    def __init__(self, clean_up: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._loop = _Loop()
        self._tasks: dict[concurrent.futures.Future[Any], asyncio.Task[Any]] = {}
        self._chores: set[asyncio.Task[Any]] = set()
        self._door = threading.Lock()
        self._is_closing = False
        self._closing = asyncio.Event()
        self._closed: concurrent.futures.Future[None] = _uncancellable()
        self._thread = threading.Thread(target=self._run, args=(clean_up,), name="chatkeep", daemon=True)
        _RUNNING.add(self)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        return threading.get_ident() == self._thread.ident

    @property
    def is_closing(self) -> bool:
        return self._is_closing

    def run_until_closing(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """At home, start work that may never end. Closing cancels it, where it waits for other work."""
        task = self._loop.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        if self._is_closing:
            task.cancel()
        return task

    async def unless_closing(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        try:
            return await self.run_until_closing(work())
        except asyncio.CancelledError:
            if self._is_closing:
                return None
            raise

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` at home, and block until it is done. Ctrl-C cancels it."""
        outcome = self._submit(work)
        try:
            return outcome.result()
        finally:
            if not outcome.done():
                self._cancel(outcome)

    async def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` at home. A caller that is cancelled passes that on, and waits until the work has stopped."""
        if self.is_current:
            return await work
        outcome = self._submit(work)
        mirror = asyncio.wrap_future(outcome)
        try:
            return await asyncio.shield(mirror)
        except asyncio.CancelledError:
            self._cancel(outcome)
            await asyncio.wait([mirror])
            raise
        finally:
            mirror.cancel()  # Otherwise asyncio would log an error that nobody is left to read.

    def close(self) -> concurrent.futures.Future[None]:
        """Take no more work, finish what was taken, and clean up. It does not block."""
        with self._door:
            if not self._is_closing:
                self._is_closing = True
                self._loop.call_soon_threadsafe(self._closing.set)
        return self._closed

    def _submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        outcome: concurrent.futures.Future[T] = _uncancellable()
        with self._door:
            if self._is_closing:
                work.close()
                raise already_closed()
            self._loop.call_soon_threadsafe(self._start, work, outcome)
        return outcome

    def _cancel(self, outcome: concurrent.futures.Future[Any]) -> None:
        with self._door:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(lambda: outcome in self._tasks and self._tasks[outcome].cancel())

    def _start(self, work: Coroutine[Any, Any, T], outcome: concurrent.futures.Future[T]) -> None:
        task = self._tasks[outcome] = self._loop.create_task(work)
        task.add_done_callback(functools.partial(self._settle, outcome))

    def _settle(self, outcome: concurrent.futures.Future[T], task: asyncio.Task[T]) -> None:
        self._tasks.pop(outcome, None)
        try:
            outcome.set_result(task.result())
        except BaseException as error:
            outcome.set_exception(error)

    def _run(self, clean_up: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def serve() -> None:
            await self._closing.wait()
            for chore in self._chores:
                chore.cancel()
            if running := [*self._tasks.values(), *self._chores]:
                await asyncio.wait(running)
            await clean_up()

        serving = self._loop.create_task(serve())
        self._loop.run_until_complete(asyncio.wait([serving]))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        with self._door:
            self._loop.close()
        _RUNNING.discard(self)
        self._settle(self._closed, serving)


def _uncancellable() -> concurrent.futures.Future[Any]:
    """A future that is done only once its work has really ended."""
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    return future


@atexit.register
def _close_all() -> None:
    for closed in [home.close() for home in _RUNNING.copy()]:
        closed.result()


if os.name == "posix":
    os.register_at_fork(after_in_child=_RUNNING.clear)  # Their threads stay behind in the parent.
