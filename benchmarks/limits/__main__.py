"""Costly input against a server with a cap on its memory: once, and then from many connections of one user."""

import argparse
import contextlib
import sys

from benchmarks.limits import alone, crowd
from benchmarks.limits.shapes import FILES, REQUESTS, WORKLOADS
from benchmarks.options import add_folder, positive, stores_folder
from benchmarks.reporting import hardware, table
from tests.support.postgres import Cluster
from tests.support.stores import files_of

_ENGINES = ("sqlite", "postgres")


def _alone(options, folder):
    cases = [
        (name, attempt) for names, attempt in ((REQUESTS, alone.try_request), (FILES, alone.try_file)) for name in names
    ]
    for number, (name, attempt) in enumerate(cases):
        if options.only in name:
            yield attempt(name, folder / f"{number}.db", options)


def _crowded(options, folder):
    for engine in [options.engine] if options.engine else _ENGINES:
        for name in (name for name in (*REQUESTS, *WORKLOADS) if options.only in name):
            with _new_store(engine, folder) as store:
                yield crowd.try_crowd(name, engine, store, options)


@contextlib.contextmanager
def _new_store(engine, folder):
    """Some shapes write gigabytes, so each store goes before the next comes."""
    if engine == "postgres":
        with contextlib.closing(Cluster(folder)) as cluster:
            yield cluster.new_database()
    else:
        yield folder / "crowd.db"
        for path in files_of(folder / "crowd.db"):
            path.unlink(missing_ok=True)


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench limits", description=__doc__)
    parser.add_argument("--memory", type=positive(int), default=1536, help="the cap, in MiB (default: 1536)")
    parser.add_argument("--seconds", type=positive(int), default=120, help="the cap on each step (default: 120)")
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    parser.add_argument("--part", choices=("alone", "crowd"), help="run only this part")
    parser.add_argument("--engine", choices=_ENGINES, help="run the crowd on this database only")
    parser.add_argument("--connections", type=positive(int), default=32, help="in the crowd (default: 32)")
    parser.add_argument("--duration", type=positive(int), default=10, help="of a crowd, in seconds (default: 10)")
    add_folder(parser)
    options = parser.parse_args()
    print(f"{hardware(options.folder)}.")
    has_faults = False
    with stores_folder(options.folder) as folder:
        for part, header, run in (("alone", alone.HEADER, _alone), ("crowd", crowd.HEADER, _crowded)):
            if options.part in (None, part):
                rows = []
                for row in run(options, folder):
                    print(*row, sep=" | ", file=sys.stderr)
                    rows.append(row)
                print(f"\n{table(header, rows)}", flush=True)
                has_faults = has_faults or any(row[-1] != "none" for row in rows)
    if has_faults:
        sys.exit("Some input broke a cap, got an answer that was no refusal, or slowed another user.")


if __name__ == "__main__":
    main()
