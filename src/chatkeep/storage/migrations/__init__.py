"""Bringing a store up to date. Its format is the number of migrations that it has had."""

from chatkeep.model.errors import StoreError
from chatkeep.storage.database import Database, Transaction, foreign_tables
from chatkeep.storage.migrations import format_1, format_2
from chatkeep.storage.tables import TABLES

MIGRATIONS = [format_1.MIGRATION, format_2.MIGRATION]


def latest_format() -> int:
    return len(MIGRATIONS)


async def read_format(db: Database, tx: Transaction) -> int:
    """0: the database holds no store yet."""
    names = {name for (name,) in await tx.fetch(db.table_names_sql)}
    if not {"schema_version", "owners", "key_apps"} <= names:
        if names & {"schema_version", *(table.name for table in TABLES)}:
            raise foreign_tables(db.name, db.engine)
        return 0
    found: int = (await tx.fetch("SELECT version FROM schema_version"))[0][0]
    _refuse_newer(db, found)
    return found


async def migrate(db: Database, to_format: int | None = None) -> int:
    """Apply the missing migrations, all or nothing. Return the format that the store had."""
    wanted = to_format or latest_format()

    async def apply_missing(tx: Transaction) -> int:
        had = await read_format(db, tx)  # Another process may have got here first.
        for migration in MIGRATIONS[had:wanted]:
            for step in migration.steps:
                await step(db, tx)
            if not (had and db.builds_indexes_concurrently):
                for index in migration.indexes:
                    await tx.execute(f"CREATE INDEX {index.name} ON {index.table} {index.definition}")
        if had < wanted:
            await tx.execute("UPDATE schema_version SET version = $1", wanted)
        return had

    had = db.format if db.format >= wanted else await db.change_schema(apply_missing)
    db.format = max(had, wanted)
    return had


async def build_indexes(db: Database) -> None:
    """Build those that a migration left for later, or that a crash left half built."""
    for migration in MIGRATIONS:
        for index in migration.indexes:
            await db.build_index(index)


async def check_ready(db: Database) -> None:
    """Raise unless the store takes writes, and no later release has upgraded it since it was opened."""
    _refuse_newer(db, await db.ping())


def require_latest_format(db: Database) -> None:
    if db.format < latest_format():
        raise StoreError(
            f"{db.name} has format {db.format}, and this command reads format {latest_format()} and changes nothing. "
            "Upgrade the store with `chatkeep migrate`, or make an upgraded copy of it with `chatkeep copy`."
        )


def _refuse_newer(db: Database, found: int) -> None:
    if found > latest_format():
        raise StoreError(
            f"{db.name} was written by a newer Chatkeep: its format is {found}, and this version reads "
            f"up to {latest_format()}. Upgrade Chatkeep, or restore an earlier backup."
        )
