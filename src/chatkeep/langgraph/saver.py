"""`ChatkeepSaver`. Each method is written once, as async; the sync ones wait for it."""

import contextlib
import copy
from collections.abc import AsyncIterator, Collection, Coroutine, Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self, TypeVar, cast

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.constants import START

from chatkeep.api import checkpoints, sessions
from chatkeep.client.asynchronous import AsyncChatkeep
from chatkeep.client.blocking import Chatkeep
from chatkeep.client.caller import Caller
from chatkeep.client.requests import encode_body
from chatkeep.langgraph import importer
from chatkeep.langgraph.message_cache import MessageCache
from chatkeep.langgraph.metadata import is_secret, metadata_to_keep
from chatkeep.langgraph.serializer import DataOnlySerializer, hides_text
from chatkeep.langgraph.values import Packer, Unpacker
from chatkeep.langgraph.writer import Start, ThreadWriter
from chatkeep.model.callers import DEFAULT_APP
from chatkeep.model.checkpoints import (
    CheckpointHeader,
    CheckpointUpdate,
    Loaded,
    NewCheckpoint,
    State,
    Value,
    Write,
)
from chatkeep.model.errors import InvalidRequest, SessionNotFound
from chatkeep.model.pages import Page

T = TypeVar("T")

_KEEP_BY_STRATEGY = {"keep_latest": "latest", "delete": "none"}


class ChatkeepSaver(BaseCheckpointSaver[str | int | float]):  # type: ignore[type-var]
    """A checkpointer for sync and async graphs, on either kind of `keep`.

    The owner of a thread is `user`, or else each run's `configurable["user_id"]`. The channel `messages_key`
    feeds the session's transcript. What looks secret in a config is stored only if `keep_configurable` names it.
    With a `serde` that encrypts, messages are encrypted like all else, and there is no transcript.
    """

    def __init__(
        self,
        keep: Chatkeep | AsyncChatkeep,
        user: str | None = None,
        *,
        app: str = DEFAULT_APP,
        messages_key: str | None = "messages",
        keep_configurable: Collection[str] = (),
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(serde=serde or DataOnlySerializer())
        self.user = user
        self._keep = keep
        self._app = app
        is_encrypted = hides_text(self.serde)
        self._messages_key = None if is_encrypted else messages_key
        self._keep_configurable = keep_configurable
        self._threads = ThreadWriter(cuts_messages=not is_encrypted)
        self._cache = MessageCache()

    def for_user(self, user: str) -> Self:
        """This saver for one user, as the calls that take no config need it."""
        saver = copy.copy(self)
        saver.user = user
        return saver

    def get_next_version(self, current: str | int | float | None, channel: None) -> str | int | float:
        # Padded text, as LangGraph's own savers have it, so that a thread moved from one of them carries on.
        if isinstance(current, int | float):
            return current + 1
        return f"{int((current or '0').partition('.')[0]) + 1:032}"

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        caller, thread_id, namespace = self._locate(config)
        starts_run = not namespace and _run_key(config) is not None
        answer = await self._load(config)
        if starts_run:
            self._threads.begin_run((caller.user, thread_id), _run_key(config), answer[0] if answer else None)
        if answer is None:
            return None
        loaded, unpacker = answer
        found = None
        if stored := loaded.checkpoint:
            values = {channel: unpacker.unpack(value, channel) for channel, value in stored.state.values.items()}
            found = CheckpointTuple(
                _config_of(caller, thread_id, namespace, stored.id),
                cast(Checkpoint, {**unpacker.unpack(stored.state.frame), "id": stored.id, "channel_values": values}),
                unpacker.unpack(stored.state.metadata),
                _config_of(caller, thread_id, namespace, stored.parent_id) if stored.parent_id else None,
                [
                    (write.task_id, write.channel, unpacker.unpack(write.value, write.channel))
                    for write in stored.writes
                ],
            )
        if starts_run or not self._threads.knows((caller.user, thread_id), loaded.epoch):
            self._threads.learn((caller.user, thread_id), loaded.epoch, unpacker.known, afresh=True)
        return found

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for name, value in (filter or {}).items():
            if name not in self._keep_configurable and is_secret(name, value):
                problem = f"{name!r} looks secret, so no checkpoint has it. Name it in keep_configurable to store it."
                raise InvalidRequest(problem, "filter")
        wanted = config.get("configurable", {}) if config else {}
        caller = self._caller({"user_id": (filter or {}).get("user_id"), **wanted})
        query = {
            "session_id": wanted.get("thread_id"),
            "namespace": wanted.get("checkpoint_ns"),
            "checkpoint_id": wanted.get("checkpoint_id") or None,
            "before": (before["configurable"].get("checkpoint_id") or None) if before else None,
            "limit": 500 if filter or limit is None else min(max(limit, 1), 500),
        }
        while limit is None or limit > 0:
            answer = await caller.send(checkpoints.list_checkpoints, query=query)
            page = msgspec.json.decode(answer, type=Page[CheckpointHeader])
            for header in page.data:
                metadata = self.serde.loads_typed((header.metadata.type, header.metadata.data)) if filter else {}
                if any(metadata.get(name) != value for name, value in (filter or {}).items()):
                    continue
                if found := await self.aget_tuple(_config_of(caller, header.session_id, header.namespace, header.id)):
                    yield found
                    if (limit := limit and limit - 1) == 0:
                        return
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._put(config, checkpoint, metadata, new_versions, is_moved=False)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        caller, thread_id, namespace = self._locate(config)
        checkpoint_id = config["configurable"]["checkpoint_id"]

        def build(packer: Packer, _: Start | None) -> CheckpointUpdate:
            packed = [
                Write(
                    task_id, task_path, WRITES_IDX_MAP.get(channel, index), channel, packer.pack(value, is_input=True)
                )
                for index, (channel, value) in enumerate(writes)
            ]
            return CheckpointUpdate(checkpoint_id, namespace, writes=packed)

        await self._threads.save(caller, thread_id, self.serde, build, run_key=_run_key(config), starts_thread=False)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
        if channels and (
            answer := await self._load(config, history_of={str(at): name for at, name in enumerate(channels)})
        ):
            loaded, unpacker = answer
            for ancestor in reversed(loaded.ancestors):
                for channel, seed in ancestor.values.items():
                    histories[channel]["seed"] = unpacker.unpack(seed, channel)
                for write in ancestor.writes:
                    histories[write.channel]["writes"].append(
                        (write.task_id, write.channel, unpacker.unpack(write.value, write.channel))
                    )
            caller, thread_id, _ = self._locate(config)
            self._threads.learn((caller.user, thread_id), loaded.epoch, unpacker.known)
        return histories

    async def adelete_thread(self, thread_id: str) -> None:
        """Delete the thread's session, with its transcript."""
        with contextlib.suppress(SessionNotFound):
            await self._caller({}).send(sessions.delete_session, {"session_id": str(thread_id)})

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Remove these runs' checkpoints. Their messages stay in the transcript."""
        caller = self._caller({})
        for run_id in importer.as_ids(run_ids, "run_ids"):
            await caller.send(checkpoints.delete_run, {"run_id": run_id})

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread to an id that no session has."""
        body = encode_body({"id": str(target_thread_id)})
        await self._caller({}).send(checkpoints.copy_thread, {"session_id": str(source_thread_id)}, body=body)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Remove old checkpoints, or all with `strategy="delete"`. The transcript stays."""
        if strategy not in _KEEP_BY_STRATEGY:
            raise InvalidRequest('strategy is "keep_latest" or "delete".', "strategy")
        caller, query = self._caller({}), {"keep": _KEEP_BY_STRATEGY[strategy]}
        for thread_id in importer.as_ids(thread_ids, "thread_ids"):
            with contextlib.suppress(SessionNotFound):
                await caller.send(checkpoints.prune_checkpoints, {"session_id": thread_id}, query=query)

    async def aimport_threads(self, source: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None = None) -> int:
        """Copy threads from another checkpointer, by default all, with their times. Returns how many."""
        return await importer.move_threads(importer.Source(source, is_async=True), self, thread_ids)

    async def put_moved(
        self, config: RunnableConfig, stored: CheckpointTuple, changed_channels: Collection[str]
    ) -> None:
        """Store another checkpointer's checkpoint, whose parent may have been pruned there."""
        await self._put(config, stored.checkpoint, stored.metadata, changed_channels, is_moved=True)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._wait_for(self.aget_tuple(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        found = self.alist(config, filter=filter, before=before, limit=limit)

        async def take() -> CheckpointTuple | None:
            return await anext(found, None)

        while one := self._wait_for(take()):
            yield one

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._wait_for(self.aput(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._wait_for(self.aput_writes(config, writes, task_id, task_path))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._wait_for(self.aget_delta_channel_history(config=config, channels=channels))

    def delete_thread(self, thread_id: str) -> None:
        self._wait_for(self.adelete_thread(thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._wait_for(self.adelete_for_runs(run_ids))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._wait_for(self.acopy_thread(source_thread_id, target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        self._wait_for(self.aprune(thread_ids, strategy=strategy))

    def import_threads(self, source: BaseCheckpointSaver[Any], thread_ids: Iterable[str] | None = None) -> int:
        """`aimport_threads`, for a source with sync methods."""
        return self._wait_for(importer.move_threads(importer.Source(source, is_async=False), self, thread_ids))

    def _wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        return self._keep.connection.wait_for(work)

    async def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: Collection[str],
        *,
        is_moved: bool,
    ) -> RunnableConfig:
        caller, thread_id, namespace = self._locate(config)
        kept = metadata_to_keep(config, metadata, self._keep_configurable)
        parent_id = config["configurable"].get("checkpoint_id") or None
        is_first = parent_id is None or metadata.get("step", 0) < 0
        run_id = kept.get("run_id") or config["configurable"].get("run_id") or config.get("run_id")
        frame = {name: value for name, value in checkpoint.items() if name not in ("id", "channel_values")}
        created_at = datetime.fromisoformat(checkpoint["ts"])

        def build(packer: Packer, start: Start | None) -> CheckpointUpdate:
            # No node has run yet, so none can have changed a message in place.
            is_untouched = metadata.get("source") == "input" and start and start.checkpoint_id == parent_id
            as_loaded = start.lists if start and is_untouched else {}
            state = State(
                Value(*self.serde.dumps_typed(frame)),
                Value(*self.serde.dumps_typed(kept)),
                {
                    name: as_loaded[name]
                    if name in as_loaded and name not in new_versions
                    else packer.pack(value, is_input=name == START)
                    for name, value in checkpoint["channel_values"].items()
                },
                [*metadata.get("counters_since_delta_snapshot", ())],
            )
            new = NewCheckpoint(
                created_at.replace(tzinfo=created_at.tzinfo or UTC),
                state,
                parent_id,
                str(run_id) if run_id else None,
                self._messages_key,
                changes_transcript=self._messages_key in new_versions,
                needs_parent=not (is_first or is_moved),
                has_lost_past=is_moved and parent_id is None and importer.has_past(checkpoint, metadata),
            )
            return CheckpointUpdate(checkpoint["id"], namespace, checkpoint=new)

        await self._threads.save(
            caller,
            thread_id,
            self.serde,
            build,
            run_key=_run_key(config),
            starts_thread=is_moved or (is_first and not metadata.get("parents") and _run_key(config) is None),
        )
        return _config_of(caller, thread_id, namespace, checkpoint["id"])

    async def _load(self, config: RunnableConfig, **more: object) -> tuple[Loaded, Unpacker] | None:
        caller, thread_id, namespace = self._locate(config)
        query = {"namespace": namespace, "checkpoint_id": config["configurable"].get("checkpoint_id") or None, **more}
        return await self._cache.load(caller, thread_id, query, self.serde)

    def _locate(self, config: RunnableConfig) -> tuple[Caller, str, str]:
        configurable = config["configurable"]
        if configurable.get("thread_id") is None:
            raise InvalidRequest('A checkpointer needs config["configurable"]["thread_id"].', "thread_id")
        return self._caller(configurable), str(configurable["thread_id"]), configurable.get("checkpoint_ns") or ""

    def _caller(self, configurable: Mapping[str, Any]) -> Caller:
        user = self.user if self.user is not None else configurable.get("user_id")
        if user is None:
            raise InvalidRequest(
                'Whose thread is this? Put "user_id" in config["configurable"], give ChatkeepSaver a user, '
                "or call this on saver.for_user(name).",
                "user_id",
            )
        return Caller(self._keep.connection, str(user), self._app)


def _config_of(caller: Caller, thread_id: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    place = {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    return {"configurable": {**place, "user_id": caller.user}}


def _run_key(config: RunnableConfig) -> Hashable:
    """The one object that a run shares with its subgraphs. `get_state` and `update_state` have none."""
    return getattr(config["configurable"].get("__pregel_runtime"), "control", None)
