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

ALTER TABLE sessions ADD COLUMN has_files BOOLEAN NOT NULL DEFAULT FALSE;

CREATE TABLE files (
    number {serial},
    owner BIGINT NOT NULL,
    id {text} NOT NULL,
    size BIGINT NOT NULL,
    media_type {text} NOT NULL,
    created_at {text} NOT NULL,
    filename {text},
    purpose {text},
    -- An upload is kept until then, even if nothing uses it.
    expires_at {text},
    link_secret {text} NOT NULL,
    -- 0: live. 1: still arriving. 2: unused, and being removed.
    state INTEGER NOT NULL
);
CREATE UNIQUE INDEX live_files ON files (owner, id) WHERE state = 0;
CREATE INDEX files_by_owner ON files (owner, id);
CREATE INDEX unsettled_files ON files (number) WHERE state > 0;
CREATE INDEX expiring_files ON files (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE file_chunks (
    owner BIGINT NOT NULL,
    file BIGINT NOT NULL,
    part INTEGER NOT NULL,
    content BYTEA NOT NULL,
    PRIMARY KEY (file, part)
);

-- A message, or a version of it that a checkpoint holds, has or names a file.
CREATE TABLE file_uses (
    owner BIGINT NOT NULL,
    session BIGINT NOT NULL,
    message_id {text} NOT NULL,
    file {text} NOT NULL,
    -- Only a graph's state holds it.
    is_private BOOLEAN NOT NULL,
    PRIMARY KEY (session, message_id, file)
);
CREATE INDEX uses_by_file ON file_uses (owner, file);
"""


async def _add_time_of_last_write(db: Database, tx: Transaction) -> None:
    """Format 1 did not record it, so retention counts from the upgrade. A constant default rewrites no row."""
    await sql(f"ALTER TABLE sessions ADD COLUMN written_at {{text}} NOT NULL DEFAULT '{times.now()}'")(db, tx)


MIGRATION = Migration(
    "times of writing, batches, private data, more message formats and files",
    [sql(_RENAMES), sql(_ADDITIONS), _add_time_of_last_write],
    [Index("stale_sessions", "sessions", "(number) WHERE is_stale")],
)
