"""`Chatkeep`: the async API's methods, each waiting for its result."""

import functools
import os
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from chatkeep.client.asynchronous import AsyncChat, AsyncChatkeep, AsyncUser
from chatkeep.client.connection import Connection
from chatkeep.client.event_stream import AsyncEvents
from chatkeep.client.files import AsyncFiles
from chatkeep.client.replying import AsyncReply
from chatkeep.client.types import Event
from chatkeep.model.callers import DEFAULT_APP

P = ParamSpec("P")
T = TypeVar("T")
B = TypeVar("B", bound="_Bridge")


class _Bridge:
    def __init__(self, inner: Any, connection: Connection) -> None:
        self._inner = inner
        self.connection = connection

    def __repr__(self) -> str:
        return repr(self._inner)


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[_Bridge, P], T]:
    @functools.wraps(method)
    def wait(self: _Bridge, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.connection.wait_for(method(self._inner, *args, **kwargs))

    return wait


def _blocking_for_chat(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, AsyncChat]],
) -> Callable[Concatenate[_Bridge, P], "Chat"]:
    @functools.wraps(method)
    def wait(self: _Bridge, /, *args: P.args, **kwargs: P.kwargs) -> "Chat":
        return Chat(self.connection.wait_for(method(self._inner, *args, **kwargs)), self.connection)

    return wait


def _bridged(method: Callable[Concatenate[Any, P], object], kind: type[B]) -> Callable[Concatenate[_Bridge, P], B]:
    @functools.wraps(method)
    def make(self: _Bridge, /, *args: P.args, **kwargs: P.kwargs) -> B:
        return kind(method(self._inner, *args, **kwargs), self.connection)

    return make


class Reply(_Bridge):
    """A reply being written. Leaving the block finishes it: as `complete`, or after an exception as `incomplete`."""

    write = _blocking(AsyncReply.write)

    def __enter__(self) -> Self:
        self.id: str = self.connection.wait_for(self._inner.__aenter__()).id
        return self

    def __exit__(self, *failure: object) -> None:
        self.connection.wait_for(self._inner.__aexit__(*failure))


class Events(_Bridge):
    """A session's events. The first is `open`, and whatever is written after that one arrives is seen."""

    _inner: AsyncEvents

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if self._inner.is_closed or (event := self.connection.wait_for(self._inner.next())) is None:
            raise StopIteration
        return event

    def close(self) -> None:
        if not self._inner.is_closed:
            self.connection.wait_for(self._inner.aclose())


class Chat(_Bridge):
    """One session of one user."""

    def __init__(self, inner: AsyncChat, connection: Connection) -> None:
        super().__init__(inner, connection)
        self.id = inner.id

    append = _blocking(AsyncChat.append)
    extend = _blocking(AsyncChat.extend)
    messages = _blocking(AsyncChat.messages)
    transcript = _blocking(AsyncChat.transcript)
    message = _blocking(AsyncChat.message)
    replace_message = _blocking(AsyncChat.replace_message)
    delete_message = _blocking(AsyncChat.delete_message)
    clear = _blocking(AsyncChat.clear)
    context = _blocking(AsyncChat.context)
    set_summary = _blocking(AsyncChat.set_summary)
    summary = _blocking(AsyncChat.summary)
    delete_summary = _blocking(AsyncChat.delete_summary)
    reply = _bridged(AsyncChat.reply, Reply)
    cancel = _blocking(AsyncChat.cancel)
    events = _bridged(AsyncChat.events, Events)
    info = _blocking(AsyncChat.info)
    update = _blocking(AsyncChat.update)
    fork = _blocking_for_chat(AsyncChat.fork)
    delete = _blocking(AsyncChat.delete)
    add_metric = _blocking(AsyncChat.add_metric)
    metrics = _blocking(AsyncChat.metrics)
    set_diagram = _blocking(AsyncChat.set_diagram)
    diagram = _blocking(AsyncChat.diagram)
    export = _blocking(AsyncChat.export)


class Files(_Bridge):
    """The files that one user uploaded, or that came inside their messages."""

    upload = _blocking(AsyncFiles.upload)
    all = _blocking(AsyncFiles.all)
    info = _blocking(AsyncFiles.info)
    read = _blocking(AsyncFiles.read)
    download = _blocking(AsyncFiles.download)
    link = _blocking(AsyncFiles.link)
    delete = _blocking(AsyncFiles.delete)


class User(_Bridge):
    """One user of one app. Nothing reached through it belongs to anyone else."""

    session = _blocking_for_chat(AsyncUser.session)
    create_session = _blocking_for_chat(AsyncUser.create_session)
    sessions = _blocking(AsyncUser.sessions)
    search = _blocking(AsyncUser.search)
    import_files = _blocking(AsyncUser.import_files)
    export = _blocking(AsyncUser.export)
    info = _blocking(AsyncUser.info)
    token = _blocking(AsyncUser.token)
    erase = _blocking(AsyncUser.erase)

    @property
    def files(self) -> Files:
        return Files(self._inner.files, self.connection)


class Chatkeep(_Bridge):
    """`AsyncChatkeep` for code that is not async. It works from any thread, and inside a running event loop."""

    def __init__(
        self, location: str | os.PathLike[str], *, key: str | None = None, timeout: float = 60, retries: int = 6
    ) -> None:
        inner = AsyncChatkeep(location, key=key, timeout=timeout, retries=retries)
        super().__init__(inner, inner.connection)

    def user(self, name: str | None = None, *, app: str = DEFAULT_APP) -> User:
        """With a user key, the name can be left out."""
        return User(self._inner.user(name, app=app), self.connection)

    users = _blocking(AsyncChatkeep.users)

    def close(self) -> None:
        """Finish the writes in progress, and disconnect."""
        self.connection.close_and_wait()

    def __enter__(self) -> Self:
        try:
            self.connection.wait_for(self.connection.open())
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
