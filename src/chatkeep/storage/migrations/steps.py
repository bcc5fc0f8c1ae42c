"""What a migration is made of."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from chatkeep.storage.database import Database, Engine, Index, Transaction

Step = Callable[[Database, Transaction], Awaitable[None]]


class Migration(NamedTuple):
    """Its steps commit together with the store's new format, so none of them may rewrite a large table."""

    name: str
    steps: Sequence[Step]
    # For tables that are already large. They only add speed, since PostgreSQL builds them while it serves.
    indexes: Sequence[Index] = ()


def sql(statements: str, only_on: Engine | None = None) -> Step:
    """A step in SQL. `{text}` and the engine's other `column_types` are filled in, and other braces stay."""

    async def run(db: Database, tx: Transaction) -> None:
        if only_on in (None, db.engine):
            await tx.execute(re.sub(r"\{(\w+)\}", lambda name: db.column_types.get(name[1], name[0]), statements))

    return run
