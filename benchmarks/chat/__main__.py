"""Measure time to first token beside a direct call, and the memory of open event streams on one worker."""

import argparse
import contextlib
import resource
import tempfile
from pathlib import Path

from benchmarks.chat import first_token, streams
from benchmarks.reporting import hardware
from tests.support.model import ScriptedModel
from tests.support.postgres import Cluster
from tests.support.servers import Server


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench chat", description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--turns", type=int, default=500, help="timed calls of each kind")
    parser.add_argument("--history", type=int, default=20, help="messages in a session before its turn")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--folder", type=Path, help="where the store goes; it should be on a real disk")
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, options.streams + 1024), most_files))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chatkeep-bench-", dir=options.folder)))
        store = folder / "store.db"
        if options.database == "postgres":
            store = stack.enter_context(contextlib.closing(Cluster(options.folder))).new_database()
        model = stack.enter_context(ScriptedModel())
        print(f"{hardware(folder)}; {options.database}\n")
        with Server(store, env=model.environment) as server:
            print(first_token.measure(server, model, options.turns, options.history), end="\n\n")
        # A fresh process, whose heap has no room left over from the turns.
        with Server(store, "--max-streams", options.streams) as server:
            print(streams.measure(server, options.streams))


if __name__ == "__main__":
    main()
