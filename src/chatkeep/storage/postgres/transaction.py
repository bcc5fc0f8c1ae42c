"""One PostgreSQL transaction. A round trip costs more than a small write, so those that can travel together do."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from chatkeep.model import limits
from chatkeep.sharing import Work
from chatkeep.storage.database import MOST_SHORT_BYTES, MOST_SHORT_ROWS, Row

_STATEMENT_BYTES = 16 * limits.KIB
_ROW_BYTES = 256
_WRITTEN_TABLE = re.compile(r"(?:INSERT INTO|UPDATE|DELETE FROM) (\w+)")
PARAMETER = re.compile(r"\$(\d+)")


class PostgresTransaction:
    def __init__(self, connection: Any, allow_long_work: Callable[[], None], work: Work | None = None) -> None:
        self.connection = connection
        self._allow_long_work = allow_long_work
        self._work = work
        self._weight = 0
        self._held_back: dict[str, tuple[str, Sequence[object]]] = {}

    def expect_long_work(self) -> None:
        self._allow_long_work()
        self._weight = -limits.LARGEST_INTEGER
        if self._work is not None:
            self._work.turn_long()
            self._work.note_delay()

    def _weigh(self, rows: Sequence[Row] = (), count: int = 0) -> None:
        """Time on a network says little of what work costs, so statements, rows and bytes are counted instead."""
        self._weight += _STATEMENT_BYTES + count * _ROW_BYTES
        self._weight += sum(len(value) for row in rows for value in row if type(value) is bytes)
        if self._weight > MOST_SHORT_BYTES or (self._weight > 0 and self._work and self._work.is_overdue):
            self.expect_long_work()

    async def fetch(self, sql: str, *args: object) -> Sequence[Row]:
        if self._held_back:
            await self.flush()
        rows: Sequence[Row] = await self.connection.fetch(sql, *args)
        self._weigh(rows[:1], len(rows))
        return rows

    async def fetch_one(self, sql: str, *args: object) -> Row | None:
        rows = await self.fetch(sql, *args)
        return rows[0] if rows else None

    async def fetch_each(self, sql: str, *args: object, keys: Iterable[object]) -> Sequence[Row]:
        await self.flush()
        rows: Sequence[Row] = await self.connection.fetchmany(sql, [(*args, key) for key in dict.fromkeys(keys)])
        self._weigh(rows[:1], len(rows))
        return rows

    async def execute(self, sql: str, *args: object) -> int:
        self._weigh([args])
        await self.flush()
        count = (await self.connection.execute(sql, *args)).rpartition(" ")[2]
        return int(count) if count.isdigit() else 0

    async def apply(self, sql: str, *args: object) -> None:
        """The parts of one statement do not see each other's changes, so each must keep to a table of its own."""
        table = _only_table_of(sql)
        if table is None:
            await self.execute(sql, *args)
            return
        self._weigh([args])
        if table in self._held_back:
            await self.flush()
        self._held_back[table] = (sql, args)

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:
            await self.apply(sql, *rows[0])
            return
        if len(rows) > MOST_SHORT_ROWS:
            self.expect_long_work()
        else:
            self._weigh(rows)
        if rows:
            await self.flush()
            await self.connection.executemany(sql, rows)

    async def flush(self) -> None:
        if self._held_back:
            held, self._held_back = self._held_back.values(), {}
            joined = _as_one_statement(*[(sql, len(args)) for sql, args in held])
            await self.connection.executemany(joined, [[arg for _, args in held for arg in args]])


@functools.lru_cache(maxsize=512)
def _only_table_of(sql: str) -> str | None:
    written = _WRITTEN_TABLE.match(sql)
    return written[1] if written and "SELECT" not in sql else None


@functools.lru_cache(maxsize=512)
def _as_one_statement(*statements: tuple[str, int]) -> str:
    """Each comes with the number of its parameters."""
    parts, taken = [], 0
    for sql, count in statements:
        segments = PARAMETER.split(sql)
        segments[1::2] = [f"${int(number) + taken}" for number in segments[1::2]]
        parts.append("".join(segments))
        taken += count
    earlier = ", ".join(f"part{at} AS ({part})" for at, part in enumerate(parts[:-1]))
    return f"WITH {earlier} {parts[-1]}" if earlier else parts[-1]
