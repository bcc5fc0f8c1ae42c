"""Two small database engines behind one interface, and the schema that they share."""

import os
import re

from chatkeep.model import limits
from chatkeep.model.errors import ConfigurationError, StoreError
from chatkeep.storage.database import Database, Row, SessionKey, Transaction, missing_store
from chatkeep.storage.migrations import migrate, read_format

__all__ = ["Database", "Row", "SessionKey", "Transaction", "open_database"]

_URL_SCHEME = re.compile(r"([A-Za-z][\w+.-]*)://")
_MISTYPED_CONNECTION = re.compile(r"://|^postgres(ql)?:|password\s*=", re.IGNORECASE)


async def open_database(location: str | os.PathLike[str], *, create: bool = False, migrates: bool = True) -> Database:
    """Open the store in a SQLite file or at a PostgreSQL URL. Without `migrates` it keeps the format that it has."""
    # glibc hands large freed blocks back to the kernel, then faults them in again for the next long read, which
    # halves its speed. Freeing one block raises that threshold to the block's size (see mallopt(3)).
    bytes(8 * limits.MIB)
    database = await _connect(os.fspath(location), create)
    try:
        async with database.reading() as tx:
            database.format = await read_format(database, tx)
        if not (database.format or create):
            raise missing_store(database.name)
        if migrates:
            database.is_new = await migrate(database) == 0
    except BaseException:
        await database.close()
        raise
    return database


async def _connect(location: str, create: bool) -> Database:
    url = _URL_SCHEME.match(location)
    if url and url[1].partition("+")[0] in ("postgresql", "postgres"):  # SQLAlchemy adds its driver's name.
        try:
            from chatkeep.storage.postgres import PostgresDatabase
        except ModuleNotFoundError as error:
            raise StoreError(
                "PostgreSQL needs the postgres extra. In Chatkeep's folder, run: pip install '.[postgres]'"
            ) from error
        return await PostgresDatabase.connect(location)
    if url or location in ("", ":memory:"):
        given = f"a {url[1]}:// URL" if url else repr(location)
        raise ConfigurationError(f"A store is a file path or a postgresql:// URL, not {given}.")
    if _MISTYPED_CONNECTION.search(location):  # Taken for a path, its password would be shown and put in a file name.
        raise ConfigurationError("A store is a file path, or a URL that starts with exactly postgresql://.")
    from chatkeep.storage.sqlite import SqliteDatabase

    return await SqliteDatabase.connect(location, create)
