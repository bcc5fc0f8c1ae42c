import argparse
import contextlib
import importlib
import os
import sys

from benchmarks import in_process, reporting
from benchmarks.in_process.measuring import HEADER
from benchmarks.options import add_folder, positive, stores_folder
from tests.support.postgres import Cluster, find_programs

PARTS = ["agents", "client", "graph", "history"]
DATABASES = ["sqlite", "postgres"]


def parse_options():
    parser = argparse.ArgumentParser(
        prog="scripts/bench in_process",
        description=in_process.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="(default: all)")
    add("--databases", nargs="+", choices=DATABASES, default=DATABASES, help="for the part graph (default: both)")
    add("--turns", type=positive(int), default=500, help="turns of each graph; the targets are for 500 (default)")
    add("--rounds", type=positive(int), default=15, help="timed turns for each contender (default: 15)")
    add("--calls", type=positive(int), default=40, help="calls in one timed turn of a session (default: 40)")
    add("--quick", action="store_true", help="change the defaults to 10 turns, 2 rounds and 4 calls")
    add_folder(parser)
    if parser.parse_args().quick:
        parser.set_defaults(turns=10, rounds=2, calls=4)
    return parser.parse_args()


def run_parts(options, folder, postgres):
    def part(name):  # Loaded late, so that a part needs only its own framework.
        return importlib.import_module(f"{in_process.__name__}.{name}")

    if "agents" in options.parts:
        yield from part("agent_sessions").compare(folder, options.rounds, options.calls)
    if "client" in options.parts:
        yield from part("client").compare(folder, options.rounds, options.calls)
    if {"graph", "history"} & set(options.parts):
        with part("graphs").Conversations(folder, postgres) as conversations:
            if "graph" in options.parts:
                timed_turns = min(options.rounds, options.turns)
                yield from part("graphs").compare(conversations, options.databases, options.turns, timed_turns)
            if "history" in options.parts:
                yield from part("history").compare(conversations, options.turns)


def main():
    options = parse_options()
    needs_postgres = "graph" in options.parts and "postgres" in options.databases
    if needs_postgres and not find_programs():
        sys.exit("PostgreSQL was not found. Install it, or give --databases sqlite.")
    os.environ.update(LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1")
    setting = f"{reporting.hardware(options.folder)}.\nLoad average before the run: {os.getloadavg()[0]:.2f}."

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(stores_folder(options.folder))
        postgres = stack.enter_context(contextlib.closing(Cluster(folder))) if needs_postgres else None
        rows = [comparison.row() for comparison in run_parts(options, folder, postgres)]

    print(f"{setting}\nMedians of {options.rounds} round(s).\n\n{reporting.table(HEADER, rows)}")


if __name__ == "__main__":
    main()
