"""Format 2. It is not released yet, so it may still be reshaped."""

from chatkeep.model import times
from chatkeep.storage.database import Database, Index, Transaction
from chatkeep.storage.migrations.steps import Migration, sql

# Format 1's code reads one of these in every operation, so a process that still runs it fails before it writes.
_RENAMES = """
ALTER TABLE owners RENAME COLUMN name TO user_name;
ALTER TABLE sessions RENAME COLUMN shown TO preview_position;
ALTER TABLE purges RENAME COLUMN largest_entry TO entry_bytes;
"""

_ADDITIONS = """
-- A caller set the title. Any other may be a copy of the first message, and then goes with it.
ALTER TABLE sessions ADD COLUMN has_own_title BOOLEAN NOT NULL DEFAULT FALSE;
-- A caller set `archived`, so a newer export of the chat does not change it.
ALTER TABLE sessions ADD COLUMN has_own_archived BOOLEAN NOT NULL DEFAULT FALSE;
-- A model wrote the title, from the messages up to this `seq`.
ALTER TABLE sessions ADD COLUMN title_through INTEGER;
-- How far the session has been looked at for a title or a summary, and when that may next be done.
ALTER TABLE sessions ADD COLUMN reviewed_seq INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN review_after {text} NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN has_batches BOOLEAN NOT NULL DEFAULT FALSE;

ALTER TABLE sessions ADD COLUMN private_metadata {text} NOT NULL DEFAULT '{}';
-- Keys keep what they could do. Browser tokens do not.
UPDATE keys SET scopes = scopes || ' private' WHERE kind <> 'token';

-- Format 1 read other stacks' messages as chat messages. Upkeep renews the roles and previews of a stale session.
ALTER TABLE sessions ADD COLUMN is_stale BOOLEAN NOT NULL DEFAULT TRUE;
-- Search reads more of a message now. An outdated segment proposes all of its documents until it is rebuilt.
UPDATE search_segments SET state = 2 WHERE state < 2;

-- The early parts of an append that is too large for one request. They wait here for its last part.
CREATE TABLE batch_parts (
    owner BIGINT NOT NULL,
    session BIGINT NOT NULL,
    batch {text} NOT NULL,
    part INTEGER NOT NULL,
    created_at {text} NOT NULL,
    messages BYTEA NOT NULL,
    PRIMARY KEY (session, batch, part)
);
"""


async def _add_time_of_last_write(db: Database, tx: Transaction) -> None:
    """Format 1 did not record it, so retention counts from the upgrade. A constant default rewrites no row."""
    await sql(f"ALTER TABLE sessions ADD COLUMN written_at {{text}} NOT NULL DEFAULT '{times.now()}'")(db, tx)


MIGRATION = Migration(
    "times of writing, batches, private data and more message formats",
    [sql(_RENAMES), sql(_ADDITIONS), _add_time_of_last_write],
    [Index("stale_sessions", "sessions", "(number) WHERE is_stale")],
)
