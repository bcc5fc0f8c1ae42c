"""A server on a store of a given size."""

import asyncio
import sys

from benchmarks.http.apis import Session
from benchmarks.http.ours import Chatkeep, Floor
from benchmarks.messages import real_text
from chatkeep import Chatkeep as Keep
from chatkeep.history.sessions.rows import POSITIONS_PER_SESSION
from chatkeep.maintenance.indexing import update_index
from chatkeep.model.limits import MESSAGES_PER_APPEND
from chatkeep.storage import open_database
from tests.support.postgres import run_sql

SESSIONS_PER_USER = 100
SHORT = 10
MESSAGES_PER_USER = SESSIONS_PER_USER * SHORT
USER, LONG_ID = "ada", "long"
_USERS_PER_COMMIT = 100

# The columns that differ in a copy, which is the one numbered `copy`.
_SHIFT = f"copy * {SESSIONS_PER_USER}"
_MOVED = {
    "owners": {"id": "id + copy", "user_name": "'user-' || copy"},
    "sessions": {"number": f"number + {_SHIFT}", "owner": "owner + copy", "title_segment": "NULL"}
    | {name: f"{name} + {_SHIFT} * {POSITIONS_PER_SESSION}" for name in ("head", "preview_position")},
    "messages": {"session": f"session + {_SHIFT}", "owner": "owner + copy"}
    | {name: f"{name} + {_SHIFT} * {POSITIONS_PER_SESSION}" for name in ("position", "parent", "place")},
}
_FIRST_USERS = {
    "owners": "id = 1",
    "sessions": f"number <= {SESSIONS_PER_USER}",
    "messages": f"position < {(SESSIONS_PER_USER + 1) * POSITIONS_PER_SESSION}",
}


def messages(first, count):
    return [
        {"role": "assistant" if number % 2 else "user", "content": real_text(number)}
        for number in range(first, first + count)
    ]


class SizedStore(Chatkeep):
    def __init__(self, parent_folder, database, size, long_length):
        (folder := parent_folder / f"{database}-{size}").mkdir(0o711)
        super().__init__(folder, database, [], users=size // MESSAGES_PER_USER)
        self.long_length = long_length

    def prepare(self):
        print(f"Filling a store for {self.name} with {self.users * MESSAGES_PER_USER:,} messages ...", file=sys.stderr)
        super().prepare()
        self._add_user("user-0", long_length=0)
        asyncio.run(self._on_store(self._copy_first_user))
        self._add_user(USER, self.long_length)
        if self.uses_postgres:  # Or PostgreSQL would do this while it is being timed.
            run_sql(self.store, "CHECKPOINT")

    def spread(self, count):
        """Sessions from all over the store."""
        step = max(1, self.users * SESSIONS_PER_USER // count) | 1
        places = (divmod(at, SESSIONS_PER_USER) for at in range(0, self.users * SESSIONS_PER_USER, step))
        return [Session(f"user-{user}", SHORT, id=f"chat-{number}") for user, number in places]

    def _add_user(self, name, long_length):
        with Keep(self.store) as keep:
            for number in range(SESSIONS_PER_USER):
                said = messages(number * SHORT, SHORT)
                keep.user(name).create_session(f"chat-{number}", title=f"Chat {number}", messages=said)
            for first in range(0, long_length, MESSAGES_PER_APPEND):
                keep.user(name).session(LONG_ID).append(messages(first, min(MESSAGES_PER_APPEND, long_length - first)))
        asyncio.run(self._on_store(update_index))

    async def _on_store(self, work):
        db = await open_database(self.store)
        try:
            await work(db)
        finally:
            await db.close()

    async def _copy_first_user(self, db):
        for first in range(1, self.users, _USERS_PER_COMMIT):
            last = min(first + _USERS_PER_COMMIT, self.users) - 1
            async with db.filling() as tx:
                tx.expect_long_work()
                for table, moved in _MOVED.items():
                    columns = await db.columns_of(tx, table)
                    await tx.execute(
                        f"WITH RECURSIVE copies (copy) AS (SELECT CAST({first} AS BIGINT) "
                        f"UNION ALL SELECT copy + 1 FROM copies WHERE copy < {last}) "
                        f"INSERT INTO {table} SELECT {', '.join(moved.get(name, name) for name in columns)} "
                        f"FROM copies CROSS JOIN {table} WHERE {_FIRST_USERS[table]} ORDER BY 1"
                    )
        async with db.filling() as tx:
            tx.expect_long_work()
            await db.set_last_serial(tx, "owners", "id", self.users)
            await db.set_last_serial(tx, "sessions", "number", self.users * SESSIONS_PER_USER)
        if self.uses_postgres:
            await asyncio.to_thread(run_sql, self.store, "VACUUM ANALYZE")


class FloorOn(Floor):
    """The floor, on the SQLite file of a store whose own server has stopped."""

    def __init__(self, sized):
        super().__init__(sized.folder.parent, "sqlite", [], sized.users)
        self.store, self.key, self.spread = sized.store, sized.key, sized.spread

    def prepare(self):
        pass
