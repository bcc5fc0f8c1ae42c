"""`AsyncChatkeep`, and its handles on a user and on a session."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, Literal, Self

from msgspec import UNSET, UnsetType
from msgspec.json import decode

from chatkeep.api import context, events, messages, records, replies, search, sessions, transfer, users
from chatkeep.api.endpoints import Handler
from chatkeep.client.batches import send_batch
from chatkeep.client.caller import Caller
from chatkeep.client.connection import Connection
from chatkeep.client.event_stream import AsyncEvents
from chatkeep.client.files import AsyncFiles
from chatkeep.client.local_context import context_counted_by
from chatkeep.client.replying import AsyncReply
from chatkeep.client.requests import encode_body
from chatkeep.client.sdk_objects import as_elements, as_message, flatten
from chatkeep.client.types import (
    Context,
    Diagram,
    Entry,
    Erasure,
    Hit,
    Me,
    Message,
    Metric,
    SessionInfo,
    Summary,
    Token,
    UserInfo,
)
from chatkeep.context.costs import Counter, counter_for
from chatkeep.model.callers import DEFAULT_APP
from chatkeep.model.entries import Format
from chatkeep.model.errors import Conflict, InvalidRequest, SessionNotFound
from chatkeep.model.files import FileMode
from chatkeep.model.replies import DEFAULT_LEASE_SECONDS
from chatkeep.model.search import DEFAULT_HITS
from chatkeep.model.transfer import ExportFormat, Imported, ImportReport


def _unless_inline(files: FileMode) -> FileMode | None:
    """The default is left out, which keeps a query short enough for the server's cache."""
    return None if files == "inline" else files


class AsyncChat:
    """One session of one user."""

    def __init__(self, caller: Caller, session_id: str) -> None:
        self.id = session_id
        self._caller = caller
        self._path = {"session_id": session_id}

    def __repr__(self) -> str:
        return f"<session {self.id!r} of {self._caller.user!r}>"

    async def append(
        self,
        *new: Message | Sequence[Message],
        parent_id: str | UnsetType | None = UNSET,
        expected_head_id: str | UnsetType | None = UNSET,
        idempotency_key: str | None = None,
    ) -> list[Entry]:
        """Append messages of any format, or entries, all or nothing. `parent_id` makes it an edit."""
        body = encode_body({"messages": as_elements(new), "parent_id": parent_id, "expected_head_id": expected_head_id})
        answer = await self._caller.ask(
            messages.append_messages, self._path, body=body, idempotency_key=idempotency_key
        )
        stored: list[Entry] = answer["data"]
        return stored

    async def extend(self, new: Sequence[Message], *, replace: bool = False) -> int:
        """Append any number of messages, all or nothing, and return how many. `replace` first deletes the old ones."""
        return await send_batch(self._caller, self._path, as_elements([new]), replace=replace)

    async def messages(
        self,
        *,
        limit: int | None = None,
        latest: int | None = None,
        branches: Literal["current", "all"] = "current",
        files: FileMode = "inline",
    ) -> list[Entry]:
        """The current branch, oldest first: all of it, its first `limit` entries, or its `latest` ones."""
        return await self._read(
            messages.list_messages, {"branches": branches, "files": _unless_inline(files)}, limit, latest
        )

    async def transcript(
        self,
        format: Format = "chat",
        *,
        limit: int | None = None,
        latest: int | None = None,
        files: FileMode = "inline",
    ) -> list[Any]:
        """The current branch as plain messages in one format, with nothing repaired."""
        return await self._read(
            messages.get_transcript, {"format": format, "files": _unless_inline(files)}, limit, latest
        )

    async def _read(self, handler: Handler, query: dict[str, Any], limit: int | None, latest: int | None) -> list[Any]:
        if latest is None:
            return list(chain.from_iterable(await self._caller.collect(handler, self._path, query, limit)))
        if limit is not None:
            raise InvalidRequest("Give limit or latest, and not both.", "limit")
        pages = await self._caller.collect(handler, self._path, query, latest, "latest")
        return list(chain.from_iterable(reversed(pages)))

    async def message(self, message_id: str, *, files: FileMode = "inline") -> Entry:
        """One entry, on any branch."""
        entry: Entry = await self._caller.ask(
            messages.get_message, {**self._path, "message_id": message_id}, query={"files": _unless_inline(files)}
        )
        return entry

    async def replace_message(self, message_id: str, message: Message, *, format: Format = "chat") -> Entry:
        """Give an entry a new message. It keeps its id, its place and its time."""
        body = encode_body({"message": as_message(message), "format": format})
        entry: Entry = await self._caller.ask(messages.put_message, {**self._path, "message_id": message_id}, body=body)
        return entry

    async def delete_message(self, message_id: str) -> None:
        """Delete one message for good. Its children join its parent."""
        await self._caller.send(messages.delete_message, {**self._path, "message_id": message_id})

    async def clear(self) -> None:
        """Delete all of the messages for good. The session keeps its number, title and other labels."""
        await self._caller.send(messages.clear_session, self._path)

    async def context(
        self,
        max_tokens: int = 4000,
        *,
        format: Format = "chat",
        alternate: bool = False,
        tokenizer: str | None = None,
        count_tokens: Callable[[dict[str, Any]], int] | None = None,
    ) -> Context:
        """The messages to send to a model.

        In place of the estimate, `tokenizer` names one to count with, or `count_tokens` gives one message's cost.
        """
        query = {"max_tokens": max_tokens, "format": format, "alternate": alternate}
        if tokenizer and count_tokens:
            raise InvalidRequest("Give tokenizer or count_tokens, not both.", "tokenizer")
        if tokenizer or count_tokens:
            counter = (
                await asyncio.to_thread(counter_for, tokenizer) if tokenizer else Counter(count_message=count_tokens)
            )
            return await context_counted_by(counter, self._caller, self._path, query)
        found: Context = await self._caller.ask(context.get_context, self._path, query=query)
        return found

    async def set_summary(self, content: str, *, through_id: str) -> Summary:
        """Have contexts show `content` in place of the messages up to `through_id`."""
        body = encode_body({"content": content, "through_id": through_id})
        stored: Summary = await self._caller.ask(context.put_summary, self._path, body=body)
        return stored

    async def summary(self) -> Summary:
        stored: Summary = await self._caller.ask(context.get_summary, self._path)
        return stored

    async def delete_summary(self) -> None:
        await self._caller.send(context.delete_summary, self._path)

    def reply(
        self,
        *,
        lease_seconds: int = DEFAULT_LEASE_SECONDS,
        run_id: str | None = None,
        mission_id: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> AsyncReply:
        """A context manager that streams an assistant message in."""
        fields = {"lease_seconds": lease_seconds, "run_id": run_id, "mission_id": mission_id, "metadata": metadata}
        return AsyncReply(self._caller, self.id, fields)

    async def cancel(self, message_id: str | None = None) -> str | None:
        """Stop the reply that is being written, and return its id if there was one."""
        answer = await self._caller.ask(replies.cancel_reply, self._path, body=encode_body({"message_id": message_id}))
        stopped: str | None = answer["message_id"]
        return stopped

    def events(
        self,
        *,
        after: int | None = None,
        last_event_id: str | None = None,
        follow: bool = True,
        files: FileMode = "inline",
    ) -> AsyncEvents:
        """Follow new messages and reply chunks: from now, after a `seq`, or after an earlier event."""
        query = {"after": after, "last_event_id": last_event_id, "follow": follow, "files": _unless_inline(files)}
        request = self._caller.request(events.follow_session, self._path, query=query)
        return AsyncEvents(self._caller.connection, request, follow)

    async def info(self) -> SessionInfo:
        info: SessionInfo = await self._caller.ask(sessions.get_session, self._path)
        return info

    async def update(
        self,
        *,
        title: str | UnsetType = UNSET,
        project: str | UnsetType | None = UNSET,
        agent_type: str | UnsetType = UNSET,
        metadata: Mapping[str, str] | UnsetType = UNSET,
        private_metadata: Mapping[str, str] | UnsetType = UNSET,
        pinned: bool | UnsetType = UNSET,
        archived: bool | UnsetType = UNSET,
        head_id: str | UnsetType | None = UNSET,
    ) -> SessionInfo:
        """Change the fields that are given. `head_id` makes another branch current."""
        labels = {"title": title, "project": project, "agent_type": agent_type}
        pairs = {"metadata": metadata, "private_metadata": private_metadata}
        body = encode_body({**labels, **pairs, "pinned": pinned, "archived": archived, "head_id": head_id})
        info: SessionInfo = await self._caller.ask(sessions.update_session, self._path, body=body)
        return info

    async def fork(
        self,
        message_id: str | None = None,
        *,
        id: str | None = None,
        title: str | None = None,
        idempotency_key: str | None = None,
    ) -> "AsyncChat":
        """Copy the branch up to a message, by default the head, into a new session."""
        body = encode_body({"message_id": message_id, "id": id, "title": title})
        made = await self._caller.ask(sessions.fork_session, self._path, body=body, idempotency_key=idempotency_key)
        return AsyncChat(self._caller, made["id"])

    async def delete(self) -> None:
        await self._caller.send(sessions.delete_session, self._path)

    async def add_metric(
        self,
        type: str,
        data: Mapping[str, Any],
        *,
        message_id: str | None = None,
        run_id: str | None = None,
        idempotency_key: str | None = None,
    ) -> Metric:
        body = encode_body({"type": type, "data": data, "message_id": message_id, "run_id": run_id})
        made: Metric = await self._caller.ask(
            records.add_metric, self._path, body=body, idempotency_key=idempotency_key
        )
        return made

    async def metrics(self) -> list[Metric]:
        """Oldest first."""
        return list(chain.from_iterable(await self._caller.collect(records.list_metrics, self._path, {}, None)))

    async def set_diagram(self, format: str, content: str) -> None:
        await self._caller.send(
            records.put_diagram, self._path, body=encode_body({"format": format, "content": content})
        )

    async def diagram(self) -> Diagram:
        diagram: Diagram = await self._caller.ask(records.get_diagram, self._path)
        return diagram

    async def export(self, path: str | os.PathLike[str], *, format: ExportFormat = "chatkeep") -> None:
        """Write this session to a private file, whole or not at all."""
        await self._caller.download(transfer.export_session, self._path, {"format": format}, path)


class AsyncUser:
    """One user of one app. Nothing reached through it belongs to anyone else."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    @property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self._caller)

    def __repr__(self) -> str:
        return f"<user {self._caller.user!r} of the app {self._caller.app!r}>"

    async def session(self, id: str, *, create: bool = True) -> AsyncChat:
        """Get the session with this id, creating it if need be."""
        chat = AsyncChat(self._caller, id)
        try:
            await chat.info()
        except SessionNotFound:
            if not create:
                raise
            try:
                await self.create_session(id)
            except Conflict:
                return chat  # Another caller got there first.
        return chat

    async def create_session(
        self,
        id: str | None = None,
        *,
        title: str | None = None,
        project: str | None = None,
        agent_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
        private_metadata: Mapping[str, str] | None = None,
        created_at: datetime | str | None = None,
        messages: Sequence[Message] = (),
        idempotency_key: str | None = None,
    ) -> AsyncChat:
        """Create a session, and raise `Conflict` if the id is taken."""
        labels = {"title": title, "project": project, "agent_type": agent_type}
        pairs = {"metadata": metadata, "private_metadata": private_metadata}
        body = encode_body({"id": id, **labels, **pairs, "created_at": created_at, "messages": as_elements([messages])})
        made = await self._caller.ask(sessions.create_session, body=body, idempotency_key=idempotency_key)
        return AsyncChat(self._caller, made["id"])

    async def sessions(
        self,
        *,
        limit: int | None = None,
        project: str | None = None,
        agent_type: str | None = None,
        metadata: Mapping[str, str] | None = None,
        private_metadata: Mapping[str, str] | None = None,
        pinned: bool | None = None,
        archived: bool | None = None,
        created_after: datetime | str | None = None,
        created_before: datetime | str | None = None,
        updated_after: datetime | str | None = None,
        updated_before: datetime | str | None = None,
        order: Literal["updated", "created"] = "updated",
    ) -> list[SessionInfo]:
        """The sessions that match, latest first."""
        query = {
            "project": project,
            "agent_type": agent_type,
            "metadata": metadata,
            "private_metadata": private_metadata,
            "pinned": pinned,
            "archived": archived,
            "created_after": created_after,
            "created_before": created_before,
            "updated_after": updated_after,
            "updated_before": updated_before,
            "order": order,
        }
        return list(chain.from_iterable(await self._caller.collect(sessions.list_sessions, None, query, limit)))

    async def search(
        self,
        q: str,
        *,
        limit: int | None = DEFAULT_HITS,
        session_id: str | None = None,
        project: str | None = None,
        role: str | None = None,
        after: datetime | str | None = None,
        before: datetime | str | None = None,
    ) -> list[Hit]:
        """The titles and messages that match, newest first. `limit=None` gives them all."""
        query = {"q": q, "session_id": session_id, "project": project, "role": role, "after": after, "before": before}
        return list(chain.from_iterable(await self._caller.collect(search.search, None, query, limit)))

    async def import_files(
        self,
        *paths: str | os.PathLike[str],
        project: str | None = None,
        dry_run: bool = False,
        progress: Callable[[int, int], object] | None = None,
    ) -> ImportReport:
        """Import export files, zips or folders. A bad conversation raises nothing, so look at the report's `ok`."""
        from chatkeep.transfer import files, importer  # Few programs import, and the parsers take time to load.

        async def send(body: bytes) -> Imported:
            return decode(await self._caller.send(transfer.import_sessions, body=body), type=Imported)

        found = files.existing_paths(flatten(paths))
        return await importer.import_paths(
            found,
            send,
            lambda new: self.files.upload(new.file, filename=new.filename, purpose=new.purpose),
            project=project,
            dry_run=dry_run,
            progress=progress,
        )

    async def export(self, path: str | os.PathLike[str], *, format: ExportFormat = "chatkeep") -> None:
        """Write all of this user's sessions to a private file, whole or not at all."""
        await self._caller.download(transfer.export_user, None, {"format": format}, path)

    async def info(self) -> Me:
        me: Me = await self._caller.ask(users.get_me)
        return me

    async def token(self, *, expires_in: int | UnsetType = UNSET, scopes: Sequence[str] | None = None) -> Token:
        """Mint a short-lived token for this user's browser. `expires_in` is in seconds."""
        token: Token = await self._caller.ask(
            users.mint_token, body=encode_body({"expires_in": expires_in, "scopes": scopes})
        )
        return token

    async def erase(self) -> Erasure:
        """Remove all of this user's data and keys."""
        erasure: Erasure = await self._caller.ask(users.erase_me)
        return erasure


class AsyncChatkeep:
    """A store: a SQLite file, a `postgresql://` URL, or a server's `http(s)://` URL with a `key`.

    `timeout` is the seconds to wait for a server. A request that fails for a passing reason is sent up to
    `retries` more times, and is never stored twice.
    """

    def __init__(
        self, location: str | os.PathLike[str], *, key: str | None = None, timeout: float = 60, retries: int = 6
    ) -> None:
        self.connection = Connection(os.fspath(location), key, timeout, retries)

    def user(self, name: str | None = None, *, app: str = DEFAULT_APP) -> AsyncUser:
        """With a user key, the name can be left out."""
        return AsyncUser(Caller(self.connection, name, app))

    async def users(self, *, app: str = DEFAULT_APP, session_id: str | None = None) -> list[UserInfo]:
        """An app's users by name, or those of them who own a session with this id."""
        pages = await Caller(self.connection, None, app).collect(
            users.list_users, None, {"session_id": session_id}, None
        )
        return list(chain.from_iterable(pages))

    async def close(self) -> None:
        """Finish the writes in progress, and disconnect."""
        if closing := self.connection.close():
            await asyncio.wrap_future(closing)

    async def __aenter__(self) -> Self:
        try:
            await self.connection.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
