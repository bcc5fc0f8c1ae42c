"""Moving threads in from another checkpointer, by replaying their checkpoints oldest first."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint, CheckpointMetadata, CheckpointTuple
from langgraph.constants import START

from chatkeep.model.errors import InvalidRequest, NotFound


class _Listed(NamedTuple):
    thread_id: str
    checkpoint_id: str
    namespace: str
    user: Any


class Source(NamedTuple):
    saver: BaseCheckpointSaver[Any]
    is_async: bool

    async def listing(self, config: RunnableConfig | None) -> list[_Listed]:
        """Only their names: each checkpoint holds the whole history, so together they may not fit in memory."""
        if self.is_async:
            return [_listed(one) async for one in self.saver.alist(config)]
        return await asyncio.to_thread(lambda: [_listed(one) for one in self.saver.list(config)])

    async def get(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await (
            self.saver.aget_tuple(config) if self.is_async else asyncio.to_thread(self.saver.get_tuple, config)
        )


class Target(Protocol):
    user: str | None

    async def put_moved(self, config: RunnableConfig, stored: CheckpointTuple, changed_channels: list[str]) -> None: ...

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None: ...


async def move_threads(source: Source, target: Target, thread_ids: Iterable[str] | None) -> int:
    listed: list[_Listed] = await source.listing(None) if thread_ids is None else []
    for thread_id in as_ids(() if thread_ids is None else thread_ids, "thread_ids"):
        found = await source.listing({"configurable": {"thread_id": thread_id}})
        if not found:
            raise NotFound(f"The source has no thread {thread_id!r}. Nothing was imported.", "thread_ids")
        listed += found
    listed.sort(key=lambda one: one[:3])
    threads = {thread_id: list(group) for thread_id, group in groupby(listed, lambda one: one.thread_id)}
    owners = {thread_id: target.user or _only_user(thread_id, group) for thread_id, group in threads.items()}
    for thread_id, group in threads.items():
        versions: dict[tuple[str, str], Any] = {}
        for one in group:
            place = {"thread_id": thread_id, "checkpoint_ns": one.namespace, "user_id": owners[thread_id]}
            config: RunnableConfig = {"configurable": {**place, "checkpoint_id": one.checkpoint_id}}
            if (stored := await source.get(config)) is None:
                continue
            parent_id = stored.parent_config["configurable"]["checkpoint_id"] if stored.parent_config else None
            now = versions[one.namespace, one.checkpoint_id] = stored.checkpoint["channel_versions"]
            earlier = versions.get((one.namespace, parent_id or ""), {})
            changed = [channel for channel, version in now.items() if earlier.get(channel) != version]
            await target.put_moved({"configurable": {**place, "checkpoint_id": parent_id}}, stored, changed)
            # The source does not say its tasks' paths, so made-up ones keep the order that it gives.
            for at, (task_id, writes) in enumerate(groupby(stored.pending_writes or (), lambda write: write[0])):
                await target.aput_writes(config, [write[1:] for write in writes], task_id, f"{at:08}")
    return len(threads)


def as_ids(given: Iterable[object], param: str) -> list[str]:
    if isinstance(given, str):  # Its letters would be taken for ids.
        raise InvalidRequest(f"{param} is a list of ids, and not one id.", param)
    return list(dict.fromkeys(map(str, given)))


def has_past(checkpoint: Checkpoint, metadata: CheckpointMetadata) -> bool:
    """Whether one without a parent once had one. With `durability="exit"`, a whole run may be the first."""
    last_input = checkpoint["versions_seen"].get(START, {}).get(START, 0)
    is_in_first_run = int(str(last_input).partition(".")[0]) <= 1
    return not is_in_first_run or (metadata.get("source") != "loop" and metadata.get("step", 0) > 0)


def _listed(one: CheckpointTuple) -> _Listed:
    place = one.config["configurable"]
    user = place.get("user_id") or one.metadata.get("user_id")
    return _Listed(place["thread_id"], place["checkpoint_id"], place.get("checkpoint_ns", ""), user)


def _only_user(thread_id: str, checkpoints: list[_Listed]) -> str:
    users = {str(one.user) for one in checkpoints if one.user is not None}
    if len(users) != 1:
        raise InvalidRequest(
            f"The thread {thread_id!r} names {len(users) or 'no'} users in its user_id metadata, so nothing was "
            "imported. Say whose it is: saver.for_user(name).import_threads(source, [thread_id]).",
            "user_id",
        )
    return users.pop()
