import argparse
import asyncio
import contextlib
import functools
import statistics
import sys
import time
from datetime import UTC, datetime, timedelta

import msgspec

from benchmarks import reporting, search
from benchmarks.messages import real_texts
from benchmarks.options import add_folder, stores_folder
from benchmarks.search import corpus
from chatkeep.history.accounts.ownership import ensure_owner
from chatkeep.history.accounts.users import find_owner_id
from chatkeep.history.search import query
from chatkeep.history.search.indexer import next_owner_with_work
from chatkeep.history.sessions.lifecycle import create_session
from chatkeep.history.sessions.rows import POSITIONS_PER_SESSION
from chatkeep.maintenance.indexing import update_index
from chatkeep.model.callers import Owner
from chatkeep.model.search import SearchQuery
from chatkeep.model.sessions import NewSession
from tests.support.postgres import Cluster, find_programs
from tests.support.stores import opened

USERS = 10
TARGET = 20
FIRST_DAY = datetime(2025, 1, 1, tzinfo=UTC)
SEARCHER = Owner("default", "0")
SCAN = "SELECT count(*) FROM messages WHERE owner = $1 AND position > 0 AND position < $3 AND "
# Each database's name, its scan, and the bytes of the index.
DATABASES = {
    "sqlite": (
        "SQLite",
        SCAN + "CAST(entry AS TEXT) LIKE $2",
        "SELECT sum(pgsize) FROM dbstat WHERE aggregate = TRUE AND name IN "
        "(SELECT name FROM sqlite_schema WHERE tbl_name LIKE 'search%')",
    ),
    "postgres": (
        "PostgreSQL",
        SCAN + "entry LIKE convert_to($2, 'UTF8')",
        "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables WHERE relname LIKE 'search%'",
    ),
}


def parse_options():
    parser = argparse.ArgumentParser(
        prog="scripts/bench search", description=search.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--messages", type=int, default=1_000_000, help="in the store; a tenth are searched (default: 1000000)")
    add("--rounds", type=int, default=5, help="turns for each word (default: 5)")
    add("--databases", nargs="+", choices=list(DATABASES), default=list(DATABASES), help="(default: both)")
    add_folder(parser)
    options = parser.parse_args()
    if options.messages < USERS or options.rounds < 1:
        parser.error(f"--messages must be at least {USERS}, and --rounds at least 1")
    return options


async def seed(db, sessions):
    """Store the searcher's sessions, and copy their rows for each other user, which is several times quicker."""
    stored = 0
    for texts in sessions:
        entries = [
            {
                "id": str(at),
                "created_at": FIRST_DAY + timedelta(minutes=at),
                "message": {"role": "user", "content": text},
            }
            for at, text in enumerate(texts, start=stored)
        ]
        await create_session(db, SEARCHER, NewSession(messages=msgspec.Raw(msgspec.json.encode(entries))))
        stored += len(texts)

    async def copy(tx, user):
        tx.expect_long_work()
        source, target = [await ensure_owner(tx, owner) for owner in (SEARCHER, Owner("default", str(user)))]
        numbers = user * len(sessions)
        shifts = {"owner": target - source, "number": numbers, "session": numbers}
        shifts |= dict.fromkeys(
            ("position", "parent", "place", "head", "preview_position"), numbers * POSITIONS_PER_SESSION
        )
        for table in ("sessions", "messages"):
            columns = await db.columns_of(tx, table)
            values = ", ".join(f"{name} + {shifts[name]}" if name in shifts else name for name in columns)
            await tx.execute(
                f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {table} WHERE owner = $1", source
            )

    for user in range(1, USERS):
        await db.write(functools.partial(copy, user=user))


async def index_all(db):
    while await next_owner_with_work(db, 0):
        await update_index(db)


async def timed(work):
    started = time.perf_counter()
    result = await work
    return time.perf_counter() - started, result


async def compare(db, scan, word, expected, rounds):
    """Return the median seconds of a search and of a scan."""
    owner_id, searches, scans = await find_owner_id(db, SEARCHER), [], []
    [(last_session,)] = await db.fetch("SELECT max(number) FROM sessions WHERE owner = $1", owner_id)
    end = (last_session + 1) * POSITIONS_PER_SESSION
    for _ in range(rounds):
        async with db.reading() as tx:
            seconds, [(count,)] = await timed(tx.fetch(scan, owner_id, f"%{word}%", end))
        scans.append(seconds)
        for _ in range(5):
            seconds, page = await timed(query.run_search(db, SEARCHER, SearchQuery(q=word)))
            searches.append(seconds)
            if [int(hit.message_id) for hit in page.data] != expected[::-1][:20] or bool(count) != bool(expected):
                sys.exit(f"Wrong answer for {word!r}.")
    return statistics.median(searches), statistics.median(scans)


async def measure(location, database, texts, options):
    """Return the database's rows for the two tables of the report."""
    name, scan, size = DATABASES[database]
    each = options.messages // USERS
    sessions = list(corpus.sessions_of(texts, each))
    own_texts = [text for session in sessions for text in session]
    async with opened(location) as db:
        print(f"{name}: storing and indexing {each * USERS:,} messages", file=sys.stderr)
        await seed(db, sessions)
        indexing, _ = await timed(index_all(db))
        if database == "postgres":
            await db.fetch("ANALYZE")  # As autovacuum soon would.
        rows = []
        for kind, word in corpus.words_to_find(texts).items():
            expected = corpus.having(word, own_texts)
            ours, theirs = await compare(db, scan, word, expected, options.rounds)
            verdict = f"{TARGET}x, {reporting.verdict(theirs / ours >= TARGET)}"
            figures = (f"{len(expected):,}", f"{ours * 1000:.2f}", f"{theirs * 1000:.1f}", f"{theirs / ours:.1f}x")
            rows.append((name, f"{word} ({kind})", *figures, verdict))
        [(index_bytes,)] = await db.fetch(size)
    text_bytes = statistics.mean(len(text.encode()) for text in own_texts)
    return rows, (name, f"{each * USERS / indexing:,.0f}", f"{index_bytes / each / USERS:.0f}", f"{text_bytes:.0f}")


def main():
    options = parse_options()
    if "postgres" in options.databases and not find_programs():
        sys.exit("PostgreSQL was not found. Install it, or pass --databases sqlite.")
    texts, source = real_texts()
    searches, costs = [], []
    for database in options.databases:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(stores_folder(options.folder))
            location = folder / "chatkeep.db"
            if database == "postgres":
                location = stack.enter_context(contextlib.closing(Cluster(folder))).new_database()
            rows, cost = asyncio.run(measure(location, database, texts, options))
        searches += rows
        costs.append(cost)
    print(f"{reporting.hardware(options.folder)}.\n{options.messages:,} messages of {USERS} users, from {source}.\n")
    print(reporting.table(("Database", "Word", "Matches", "Search, ms", "Scan, ms", "Ratio", "Target"), searches))
    print()
    print(reporting.table(("Database", "Indexed a second", "Index bytes a message", "Text bytes a message"), costs))


main()
