"""The floor of a LangGraph turn."""

import msgspec
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from chatkeep.client.loop_thread import LoopThread
from chatkeep.langgraph.message_decoder import CachedMessage, make
from chatkeep.storage import open_database


class FloorSaver(BaseCheckpointSaver):
    """The least that a durable checkpointer can do on Chatkeep's engines, for one thread of messages.

    It keeps the graph's own objects in memory, and stores none of them. Each call to save commits one empty row. Each
    call to load runs one query, and makes new objects of the messages, as a run may change those that it is given.
    """

    def __init__(self, location):
        super().__init__()
        self._home = LoopThread(lambda: self._db.close())
        self._db = self._home.wait_for(self._open(location))
        self._checkpoints, self._writes, self._recipes = {}, {}, {}

    async def _open(self, location):
        db = await open_database(location, create=True)
        db.dedicate_loop()
        await db.write(lambda tx: tx.execute("CREATE TABLE floor (unused INTEGER)"))
        return db

    def close(self):
        self._home.close().result()

    def put(self, config, checkpoint, metadata, new_versions):
        self._checkpoints[checkpoint["id"]] = (checkpoint, metadata, _id_in(config))
        self._commit()
        return _config_of(checkpoint["id"])

    def put_writes(self, config, writes, task_id, task_path=""):
        self._writes.setdefault(_id_in(config), []).extend((task_id, *write) for write in writes)
        self._commit()

    def get_tuple(self, config):
        self._query()
        if not self._checkpoints:
            return None
        checkpoint, metadata, parent_id = next(reversed(self._checkpoints.values()))
        values = {channel: self._renew(value) for channel, value in checkpoint["channel_values"].items()}
        latest = checkpoint | {"channel_values": values}
        return CheckpointTuple(_config_of(checkpoint["id"]), latest, metadata, _config_of(parent_id), [])

    def get_delta_channel_history(self, *, config, channels):
        self._query()
        history = {"writes": []}
        at = _id_in(config) and self._checkpoints[_id_in(config)][2]
        while at and "seed" not in history:
            writes = [write for write in self._writes.get(at, ()) if write[1] == "messages"]
            history["writes"][:0] = [(task_id, channel, self._renew(value)) for task_id, channel, value in writes]
            checkpoint, _, at = self._checkpoints[at]
            if snapshot := checkpoint["channel_values"].get("messages"):
                history["seed"] = self._renew(snapshot.value)
        return {"messages": history}

    def _renew(self, value):
        if type(value) is not list:
            return value
        return [make(self._recipes.get(message.id) or self._learn(message), None) for message in value]

    def _learn(self, message):
        recipe = self._recipes[message.id] = CachedMessage(type(message), msgspec.json.encode(vars(message)), None)
        return recipe

    def _query(self):
        self._home.wait_for(self._db.fetch("SELECT 1 FROM floor LIMIT 1"))

    def _commit(self):
        self._home.wait_for(self._db.write(lambda tx: tx.execute("INSERT INTO floor VALUES (NULL)")))


def _id_in(config):
    return config["configurable"].get("checkpoint_id")


def _config_of(checkpoint_id):
    return {"configurable": {"thread_id": "thread", "checkpoint_ns": "", "checkpoint_id": checkpoint_id}}
