"""Several writes in one transaction. Those that are at the same statement send it in one round trip."""

import functools
import types
from collections import defaultdict
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any

from chatkeep.storage.database import Row, Write
from chatkeep.storage.postgres.transaction import PARAMETER, PostgresTransaction

# Runs one statement with the rows of arguments that each write gave, and returns an answer for each write.
_Send = Callable[[Any, str, list[Sequence[Row]]], Awaitable[Sequence[Any]]]


class Member:
    """One write, and what its transaction takes for a connection."""

    def __init__(self, operation: Write[Any]) -> None:
        self.result: Any = None
        self.has_failed = self.has_written = False
        self.statement: tuple[_Send, str] | None = None  # The one that it is waiting at.
        self.rows: Sequence[Row] = ()
        self._steps = self._run(operation)
        self.advance(None)

    def advance(self, answer: object) -> None:
        self.statement = None
        try:
            self._steps.send(answer)
            self.has_failed = self.statement is None  # It awaits something else.
        except StopIteration:
            pass
        except Exception:
            self.has_failed = True

    async def _run(self, operation: Write[Any]) -> None:
        tx = PostgresTransaction(self, _refuse_long_work)
        self.result = await operation(tx)
        await tx.flush()

    @types.coroutine
    def _wait_at(self, send: _Send, sql: str, rows: Sequence[Row]) -> Generator[None, Any, Any]:
        self.statement, self.rows = (send, sql), rows
        self.has_written = self.has_written or not sql.startswith("SELECT")
        return (yield)

    def fetch(self, sql: str, *args: object) -> Awaitable[Sequence[Row]]:
        return self._wait_at(_fetch, sql, [args])

    def fetchmany(self, sql: str, rows: Sequence[Row]) -> Awaitable[Sequence[Row]]:
        return self._wait_at(_fetch, sql, rows)

    def execute(self, sql: str, *args: object) -> Awaitable[str]:
        return self._wait_at(_execute, sql, [args])

    def executemany(self, sql: str, rows: Sequence[Row]) -> Awaitable[None]:
        return self._wait_at(_apply, sql, rows)


async def take_step(connection: Any, members: Sequence[Member]) -> None:
    """Run the statement that each is waiting at."""
    at_statement: defaultdict[tuple[_Send, str], list[Member]] = defaultdict(list)
    for member in members:
        if member.statement:
            at_statement[member.statement].append(member)
    for (send, sql), waiting in at_statement.items():
        answers = await send(connection, sql, [member.rows for member in waiting])
        for member, answer in zip(waiting, answers, strict=True):
            member.advance(answer)


def _refuse_long_work() -> None:
    raise RuntimeError("Long work would hold up the other writes.")


async def _fetch(connection: Any, sql: str, asked: list[Sequence[Row]]) -> list[list[Row]]:
    found: list[list[Row]] = [[] for _ in asked]
    numbered = [(*args, asker) for asker, rows in enumerate(asked) for args in rows]
    for row in await connection.fetchmany(_naming_asker(sql), numbered):
        found[row[0]].append(row[1:])
    return found


@functools.lru_cache(maxsize=512)
def _naming_asker(sql: str) -> str:
    """The driver returns all rows in one list, so each has to say whose it is."""
    asker = max(map(int, PARAMETER.findall(sql)), default=0) + 1
    return f"WITH asked AS ({sql}) SELECT ${asker}::int, * FROM asked"


async def _apply(connection: Any, sql: str, asked: list[Sequence[Row]]) -> list[None]:
    await connection.executemany(sql, [args for rows in asked for args in rows])
    return [None] * len(asked)


async def _execute(connection: Any, sql: str, asked: list[Sequence[Row]]) -> list[str]:
    """The driver reports how many rows were changed only for a statement that is sent by itself."""
    return [await connection.execute(sql, *args) for [args] in asked]
