"""The first schema. It has been released, so it never changes.

Every row of user data carries its owner. Times are the text of `model.times`. JSON that callers wrote is
kept as bytes, because `jsonb` refuses NUL and reorders keys.
"""

from chatkeep.storage.migrations.steps import Migration, sql

_SCHEMA = """
CREATE TABLE schema_version (version INTEGER NOT NULL);
INSERT INTO schema_version VALUES (0);

CREATE TABLE owners (
    id {serial},
    app {text} NOT NULL,
    name {text},  -- NULL while the owner is being erased
    UNIQUE (app, name)
);
-- Upkeep finds unfinished erasures, and the command line a name's apps.
CREATE INDEX owners_by_name ON owners (name);

CREATE TABLE keys (
    id {text} PRIMARY KEY,
    hash {text} NOT NULL UNIQUE,
    kind {text} NOT NULL,
    user_name {text},  -- NULL for a service key
    scopes {text} NOT NULL,
    minted_by {text},  -- the service key that a browser token dies with
    created_at {text} NOT NULL,
    expires_at {text},
    revoked_at {text}
);
-- Erasure finds a user's keys.
CREATE INDEX keys_by_user ON keys (user_name);
-- Upkeep drops expired browser tokens.
CREATE INDEX tokens_by_expiry ON keys (expires_at) WHERE minted_by IS NOT NULL;

CREATE TABLE key_apps (
    key_id {text} NOT NULL REFERENCES keys ON DELETE CASCADE,
    app {text} NOT NULL,
    PRIMARY KEY (key_id, app)
) {keyed};

CREATE TABLE sessions (
    number {serial},
    owner BIGINT NOT NULL REFERENCES owners,
    id {text} NOT NULL,
    title {text},
    project {text},
    agent_type {text} NOT NULL,
    metadata {text} NOT NULL,
    pinned BOOLEAN NOT NULL,
    archived BOOLEAN NOT NULL,
    preview {text},
    message_count BIGINT NOT NULL,
    head_id {text},
    created_at {text} NOT NULL,
    updated_at {text} NOT NULL,
    head BIGINT,  -- the position of the current branch's tip
    shown BIGINT,  -- the position of the message that lists show
    last_seq BIGINT NOT NULL,
    written_bytes BIGINT NOT NULL,  -- with largest_entry, bounds the size of a page before it is read
    largest_entry BIGINT NOT NULL,
    latest_metric BIGINT,
    reply BIGINT,  -- the position of the entry that is streaming
    has_checkpoints BOOLEAN NOT NULL DEFAULT FALSE,
    has_other_formats BOOLEAN NOT NULL DEFAULT FALSE,  -- than Chat Completions, which reads without conversion
    indexed_seq BIGINT NOT NULL DEFAULT 0,  -- later messages are the search index's backlog
    title_segment BIGINT DEFAULT 0,  -- 0 while the title is in the backlog, and NULL when there is none to index
    edits BIGINT NOT NULL DEFAULT 0,  -- how often a message was replaced or deleted
    message_pieces INTEGER NOT NULL DEFAULT 0,  -- like the next three, for a session that LangGraph uses
    other_pieces INTEGER NOT NULL DEFAULT 0,
    sweeps INTEGER NOT NULL DEFAULT 0,
    synced {text},
    UNIQUE (id, owner)  -- id first, so that it also finds the owners of an id
);
-- The orders that lists come in.
CREATE INDEX sessions_by_activity ON sessions (owner, updated_at, number);
CREATE INDEX sessions_by_creation ON sessions (owner, created_at, number);
CREATE INDEX sessions_by_project ON sessions (owner, project, updated_at, number) WHERE project IS NOT NULL;
-- What search has to scan, and upkeep to index.
CREATE INDEX sessions_with_backlog ON sessions (owner, number) WHERE (indexed_seq < last_seq OR title_segment = 0);

CREATE TABLE messages (
    position {row_key},  -- session number * 10^8 + seq, so a session's messages lie together, in order
    owner BIGINT NOT NULL,
    session BIGINT NOT NULL,
    parent BIGINT,  -- a position
    place BIGINT,  -- the position again while on the current branch, and NULL otherwise
    id {text} NOT NULL,
    role {text},  -- NULL, like entry, once deleted; the row stays so that the id cannot come back
    entry BYTEA,  -- the JSON that the native API returns
    UNIQUE (session, id)
);
-- Any page of the current branch is one range of this index.
CREATE INDEX current_branches ON messages (place) WHERE place IS NOT NULL;

-- The replies that are being written now.
CREATE TABLE replies (
    session {row_key},
    owner BIGINT NOT NULL,
    message_id {text} NOT NULL,
    is_turn BOOLEAN NOT NULL,  -- the server's model writes it, and not a caller
    deltas BIGINT NOT NULL,  -- like calls and size, what its chunks hold
    calls BIGINT NOT NULL,
    size BIGINT NOT NULL,
    lease_seconds BIGINT NOT NULL,
    expires_at {text} NOT NULL
);
-- A new turn counts its user's running ones.
CREATE INDEX replies_by_owner ON replies (owner);

CREATE TABLE reply_chunks (
    owner BIGINT NOT NULL,
    session BIGINT NOT NULL,
    through BIGINT NOT NULL,  -- how many deltas the reply has with this batch
    deltas BYTEA NOT NULL,
    PRIMARY KEY (session, through)
);

CREATE TABLE metrics (
    id {serial},
    owner BIGINT NOT NULL,
    session BIGINT NOT NULL,
    type {text} NOT NULL,
    message_id {text},
    run_id {text},
    created_at {text} NOT NULL,
    data BYTEA NOT NULL
);
CREATE INDEX metrics_by_session ON metrics (session, id);

CREATE TABLE diagrams (
    session {row_key},
    owner BIGINT NOT NULL,
    diagram BYTEA NOT NULL
);

CREATE TABLE summaries (
    session {row_key},
    owner BIGINT NOT NULL,
    through BIGINT NOT NULL,  -- the position of the last message that it covers
    through_id {text} NOT NULL,
    covers BIGINT NOT NULL,  -- how many messages; deleting one of them deletes the summary
    created_at {text} NOT NULL,
    content BYTEA NOT NULL
);

CREATE TABLE pieces (
    position {row_key},  -- session number * 10^8 + the piece's number
    owner BIGINT NOT NULL,
    session BIGINT NOT NULL,
    held_by BIGINT,  -- the position of the entry that has its JSON, in place of body
    is_anonymous BOOLEAN NOT NULL,
    message_id {text} NOT NULL,
    digest BYTEA NOT NULL,
    body BYTEA
);
-- Finds the versions of a message, to share or to delete them.
CREATE INDEX pieces_by_message ON pieces (session, message_id);

CREATE TABLE checkpoints (
    owner BIGINT NOT NULL,
    session BIGINT NOT NULL,
    tip_seq INTEGER NOT NULL,  -- the transcript's head as of this checkpoint
    is_hidden BOOLEAN NOT NULL,  -- removed, but a delta channel is still rebuilt from it
    namespace {text} NOT NULL,
    id {text} NOT NULL,
    parent_id {text},
    run_id {text},
    state BYTEA NOT NULL,
    PRIMARY KEY (session, namespace, id)
);
CREATE INDEX checkpoints_by_run ON checkpoints (owner, run_id) WHERE run_id IS NOT NULL;

CREATE TABLE checkpoint_writes (
    owner BIGINT NOT NULL,
    session BIGINT NOT NULL,
    namespace {text} NOT NULL,
    checkpoint_id {text} NOT NULL,  -- writes can arrive before their checkpoint
    task_id {text} NOT NULL,
    writes BYTEA NOT NULL,
    PRIMARY KEY (session, namespace, checkpoint_id, task_id)
) {keyed};

-- The search index, which history/search describes.
CREATE TABLE search_segments (
    id {serial},
    owner BIGINT NOT NULL,
    size INTEGER NOT NULL,
    weight BIGINT NOT NULL,  -- about the characters of its documents
    newest BIGINT NOT NULL,  -- microseconds since 1970
    oldest BIGINT NOT NULL,
    state INTEGER NOT NULL,
    unindexed {text} NOT NULL
);
CREATE INDEX search_segments_by_owner ON search_segments (owner);
-- Upkeep finds those to rebuild.
CREATE INDEX flagged_search_segments ON search_segments (owner, state) WHERE state > 0;

CREATE TABLE search_keys (
    id {row_key},  -- segment * 64 + the row's number
    owner BIGINT NOT NULL,
    packed BYTEA NOT NULL
);

CREATE TABLE search_pages (
    owner BIGINT NOT NULL,
    segment BIGINT NOT NULL,
    last_term {text} NOT NULL,
    body {text} NOT NULL,
    PRIMARY KEY (segment, last_term)
);

-- Which segments have a session's documents. The cascade saves each delete a statement.
CREATE TABLE search_spans (
    session BIGINT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    segment BIGINT NOT NULL REFERENCES search_segments ON DELETE CASCADE,
    owner BIGINT NOT NULL,
    first_seq INTEGER NOT NULL,  -- both are 0 for a title alone
    last_seq INTEGER NOT NULL,
    PRIMARY KEY (session, segment)
) {keyed};
-- A segment's spans go with it.
CREATE INDEX search_spans_by_segment ON search_spans (segment);

-- Deleted sessions whose rows are still being removed, a batch at a time.
CREATE TABLE purges (
    session {row_key},
    owner BIGINT NOT NULL,
    largest_entry BIGINT NOT NULL
);

-- Idempotency keys. A row holds hashes and row numbers, never text, and outlives what it points to.
CREATE TABLE retries (
    owner BIGINT NOT NULL,
    key_hash BYTEA NOT NULL,
    request_hash BYTEA NOT NULL,
    receipt BYTEA,
    created_at {text} NOT NULL,
    PRIMARY KEY (owner, key_hash)
) {keyed};
-- Upkeep drops expired keys.
CREATE INDEX retries_by_age ON retries (created_at);
"""

MIGRATION = Migration("the first schema", [sql(_SCHEMA)])
