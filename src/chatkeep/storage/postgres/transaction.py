"""One PostgreSQL transaction. A round trip costs more than a small write, so those that can travel together do."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from chatkeep.storage.database import Row

_WRITTEN_TABLE = re.compile(r"(?:INSERT INTO|UPDATE|DELETE FROM) (\w+)")
PARAMETER = re.compile(r"\$(\d+)")


class PostgresTransaction:
    def __init__(self, connection: Any, allow_long_work: Callable[[], None]) -> None:
        self.connection = connection
        self._allow_long_work = allow_long_work
        self._held_back: dict[str, tuple[str, Sequence[object]]] = {}

    def expect_long_work(self) -> None:
        self._allow_long_work()

    async def fetch(self, sql: str, *args: object) -> Sequence[Row]:
        if self._held_back:
            await self.flush()
        rows: Sequence[Row] = await self.connection.fetch(sql, *args)
        return rows

    async def fetch_one(self, sql: str, *args: object) -> Row | None:
        rows = await self.fetch(sql, *args)
        return rows[0] if rows else None

    async def fetch_each(self, sql: str, *args: object, keys: Iterable[object]) -> Sequence[Row]:
        await self.flush()
        rows: Sequence[Row] = await self.connection.fetchmany(sql, [(*args, key) for key in dict.fromkeys(keys)])
        return rows

    async def execute(self, sql: str, *args: object) -> int:
        await self.flush()
        count = (await self.connection.execute(sql, *args)).rpartition(" ")[2]
        return int(count) if count.isdigit() else 0

    async def apply(self, sql: str, *args: object) -> None:
        """The parts of one statement do not see each other's changes, so each must keep to a table of its own."""
        table = _only_table_of(sql)
        if table is None:
            await self.execute(sql, *args)
            return
        if table in self._held_back:
            await self.flush()
        self._held_back[table] = (sql, args)

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        if len(rows) == 1:
            await self.apply(sql, *rows[0])
        elif rows:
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
        pieces = PARAMETER.split(sql)
        pieces[1::2] = [f"${int(number) + taken}" for number in pieces[1::2]]
        parts.append("".join(pieces))
        taken += count
    earlier = ", ".join(f"part{at} AS ({part})" for at, part in enumerate(parts[:-1]))
    return f"WITH {earlier} {parts[-1]}" if earlier else parts[-1]
