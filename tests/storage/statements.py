"""Which SQL an operation runs."""

import asyncio
import contextlib
from pathlib import Path

import pytest

from chatkeep.storage.postgres.transaction import PostgresTransaction
from chatkeep.storage.sqlite.connection import Connection


@contextlib.contextmanager
def recorded_statements(db):
    """Each statement of this store, with its last arguments. Other open stores do their upkeep meanwhile."""
    statements, loop = {}, asyncio.get_running_loop()

    def recording(method):
        def record(tx, sql, *args):
            if isinstance(tx, Connection):
                if Path(tx.raw.filename) == Path(db.name).resolve():
                    statements[sql] = args[0] if args else ()
            elif asyncio.get_running_loop() is loop:  # A PostgreSQL store belongs to one loop.
                statements[sql] = args
            return method(tx, sql, *args)

        return record

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Connection, "run", recording(Connection.run))
        for name in ("fetch", "execute", "apply"):
            patch.setattr(PostgresTransaction, name, recording(getattr(PostgresTransaction, name)))
        yield statements
