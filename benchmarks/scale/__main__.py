import argparse
import os
import shutil
import sys

from benchmarks import reporting, scale
from benchmarks.http import contest, load
from benchmarks.http.ours import DATABASES
from benchmarks.options import add_folder, positive, stores_folder
from benchmarks.scale import beside, doors, growth
from benchmarks.scale.stores import MESSAGES_PER_USER, SHORT, FloorOn, SizedStore

PARTS = {"doors": doors, "growth": growth, "beside": beside}
_SMALL = 10_000


def parse_options():
    parser = argparse.ArgumentParser(
        prog="scripts/bench scale", description=scale.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=list(PARTS), default=list(PARTS), help="(default: all)")
    add("--databases", nargs="+", choices=list(DATABASES), default=list(DATABASES), help="(default: both)")
    add("--messages", type=positive(int), default=10_000_000, help="in the large store (default: 10,000,000)")
    add("--long", type=positive(int), default=100_000, help="messages in its long session (default: 100,000)")
    add("--seconds", type=positive(float), default=1.0, help="how long a turn sends requests (default: 1)")
    add("--rounds", type=positive(int), default=3, help="turns of load; a door gets five times as many (default: 3)")
    add("--quick", action="store_true", help="change the defaults to SQLite, 200,000 messages and one round")
    add_folder(parser)
    if parser.parse_args().quick:
        parser.set_defaults(databases=["sqlite"], messages=200_000, long=20_000, rounds=1)
    options = parser.parse_args()
    if options.messages < _SMALL + MESSAGES_PER_USER or options.long < SHORT:
        parser.error(f"--messages must be at least {_SMALL + MESSAGES_PER_USER}, and --long at least {SHORT}")
    return options


def main():
    options = parse_options()
    if not shutil.which("wrk"):
        sys.exit(load.HOW_TO_GET)
    os.environ.update(LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1")
    rows = {name: [] for name in PARTS}
    for database in options.databases:
        label, timing = DATABASES[database], (options.seconds, options.rounds)
        with stores_folder(options.folder) as folder:
            stores = [
                SizedStore(folder, database, *sizes) for sizes in ((_SMALL, SHORT), (options.messages, options.long))
            ]
            with contest.running(stores, starts=1):
                if "growth" in options.parts:
                    rows["growth"] += growth.compare(label, stores, growth.READS, *timing)
                if "doors" in options.parts:
                    rows["doors"] += doors.compare(label, stores, 5 * options.rounds)
                if "beside" in options.parts:
                    rows["beside"] += beside.compare(label, stores[1], *timing)
                if "growth" in options.parts:  # Last, since these make the small store large.
                    rows["growth"] += growth.compare(label, stores, growth.APPENDS, *timing)
            if "growth" in options.parts and database == "sqlite":
                floors = list(map(FloorOn, stores))
                with contest.running(floors, starts=1):
                    growth.add_floor([row for row in rows["growth"] if row[0] == label], floors, *timing)
    print(f"{reporting.hardware(options.folder)}.\nSmall: {_SMALL:,} messages. Large: {options.messages:,}.")
    for name in options.parts:
        print(f"\n## {name}\n\n{reporting.table(PARTS[name].HEADER, rows[name])}")


if __name__ == "__main__":
    main()
