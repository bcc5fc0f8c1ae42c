"""An event loop on a thread of its own.

Connections live there, so callers can come from any thread or loop, a notebook's running one included.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from chatkeep.model.errors import ConfigurationError

T = TypeVar("T")

_RUNNING: set["LoopThread"] = set()
_ENDING_THREADS: deque[int] = deque(maxlen=256)  # The kernel's ids for the loop threads that closed last.
_THREAD_END_SECONDS = 2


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


class _Mailbox:
    """Callbacks for a loop, from other threads. A burst of them wakes it once, since each waking swaps threads."""

    def __init__(self) -> None:
        self._waiting: deque[Callable[[], object]] = deque()
        self._is_due = False

    def post(self, callback: Callable[[], object]) -> bool:
        """Return whether the caller has to get `deliver` run."""
        self._waiting.append(callback)
        was_due, self._is_due = self._is_due, True
        return not was_due

    def deliver(self) -> None:
        self._is_due = False
        while self._waiting:
            self._waiting.popleft()()


class _Caller(threading.local):
    """A thread's running loop, with the mailbox for its answers."""

    loop: asyncio.AbstractEventLoop | None = None
    answers: _Mailbox


class LoopThread:
    def __init__(self, clean_up: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._loop = _Loop()
        self._thread_ids: list[int] = []
        self._loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(initializer=self._note_thread))
        self._tasks: dict[object, asyncio.Task[Any]] = {}
        self._chores: set[asyncio.Task[Any]] = set()
        self._door = threading.Lock()
        self._inbox = _Mailbox()
        self._caller = _Caller()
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
        """On this loop, start work that may never end. Closing cancels it, where it waits for other work."""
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
        """Run `work` on this loop, and block until it is done. Ctrl-C cancels it."""
        outcome: concurrent.futures.Future[T] = _uncancellable()
        self._submit(work, outcome, functools.partial(_copy_outcome, outcome))
        try:
            return outcome.result()
        finally:
            if not outcome.done():
                self._cancel(outcome)

    async def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on this loop. A cancelled caller passes that on, and waits until the work has stopped."""
        if self.is_current:
            return await work
        loop, caller = asyncio.get_running_loop(), self._caller
        if caller.loop is not loop:
            caller.loop, caller.answers = loop, _Mailbox()
        answers, ticket = caller.answers, object()
        ended: list[asyncio.Task[T]] = []
        waiter = loop.create_future()

        def wake(task: asyncio.Task[T]) -> None:
            ended.append(task)
            if not waiter.done():
                waiter.set_result(None)

        def answer(task: asyncio.Task[T]) -> None:
            if answers.post(functools.partial(wake, task)):
                self._loop.call_soon(_wake, loop, answers)  # After the other answers of this commit.

        self._submit(work, ticket, answer)
        try:
            await waiter
        except asyncio.CancelledError:
            if not ended:
                self._cancel(ticket)
                waiter = loop.create_future()
                await waiter
            raise
        return ended[0].result()

    def close(self) -> concurrent.futures.Future[None]:
        """Take no more work, finish what was taken, and clean up. It does not block."""
        with self._door:
            if not self._is_closing:
                self._is_closing = True
                self._loop.call_soon_threadsafe(self._closing.set)
        return self._closed

    def _submit(self, work: Coroutine[Any, Any, T], ticket: object, on_end: Callable[[asyncio.Task[T]], None]) -> None:
        with self._door:
            if self._is_closing:
                work.close()
                raise already_closed()
            if self._inbox.post(functools.partial(self._start, work, ticket, on_end)):
                self._loop.call_soon_threadsafe(self._inbox.deliver)

    def _cancel(self, ticket: object) -> None:
        with self._door:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(lambda: ticket in self._tasks and self._tasks[ticket].cancel())

    def _start(self, work: Coroutine[Any, Any, T], ticket: object, on_end: Callable[[asyncio.Task[T]], None]) -> None:
        def end(task: asyncio.Task[T]) -> None:
            del self._tasks[ticket]
            if not task.cancelled():
                task.exception()  # Otherwise asyncio would log an error that a cancelled caller never reads.
            on_end(task)

        task = self._tasks[ticket] = self._loop.create_task(work)
        task.add_done_callback(end)

    def _note_thread(self) -> None:
        self._thread_ids.append(threading.get_native_id())

    def _run(self, clean_up: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def serve() -> None:
            await self._closing.wait()
            for chore in self._chores:
                chore.cancel()
            if running := [*self._tasks.values(), *self._chores]:
                await asyncio.wait(running)
            await clean_up()

        self._note_thread()
        serving = self._loop.create_task(serve())
        self._loop.run_until_complete(asyncio.wait([serving]))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        _ENDING_THREADS.extend(self._thread_ids)
        with self._door:
            self._loop.close()
        _RUNNING.discard(self)
        _copy_outcome(self._closed, serving)


def _wake(loop: asyncio.AbstractEventLoop, mailbox: _Mailbox) -> None:
    with contextlib.suppress(RuntimeError):  # The caller's loop has closed.
        loop.call_soon_threadsafe(mailbox.deliver)


def _copy_outcome(outcome: concurrent.futures.Future[T], task: asyncio.Task[T]) -> None:
    try:
        outcome.set_result(task.result())
    except BaseException as error:
        outcome.set_exception(error)


def _uncancellable() -> concurrent.futures.Future[Any]:
    """A future that is done only once its work has really ended."""
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()
    return future


@atexit.register
def _close_all() -> None:
    for closed in [loop_thread.close() for loop_thread in _RUNNING.copy()]:
        closed.result()


def _let_threads_end() -> None:
    """OpenSSL holds a process-wide lock as a thread ends, and a child that is forked just then hangs on it.

    Before Python 3.13, `join` returns earlier than that, so this asks the kernel.
    """
    deadline = time.monotonic() + _THREAD_END_SECONDS
    for thread_id in _ENDING_THREADS.copy():
        while Path(f"/proc/self/task/{thread_id}").exists() and time.monotonic() < deadline:
            time.sleep(0.001)


if os.name == "posix":
    os.register_at_fork(before=_let_threads_end)
    os.register_at_fork(after_in_child=_RUNNING.clear)  # Their threads stay behind in the parent.
