import argparse
import dataclasses
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks import http, reporting
from benchmarks.http import contest, load, report
from benchmarks.http.operations import OPERATIONS
from benchmarks.http.ours import DATABASES, DIALECTS, Chatkeep
from benchmarks.http.peers import PEERS
from tests.support.postgres import find_programs


def positive(kind):
    def number(text):
        if (value := kind(text)) <= 0:
            raise ValueError(text)
        return value

    return number


def parse_options():
    parser = argparse.ArgumentParser(
        prog="scripts/bench http", description=http.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    for name, choices, count in (
        ("peers", PEERS, "*"),
        ("operations", OPERATIONS, "+"),
        ("databases", DATABASES, "+"),
        ("dialects", DIALECTS, "*"),
    ):
        hint = f"any of {', '.join(choices)} (default: all{'; give none for none' if count == '*' else ''})"
        add(f"--{name}", nargs=count, choices=list(choices), default=list(choices), metavar="NAME", help=hint)
    add("--seconds", type=positive(float), default=1.0, help="how long a turn sends requests (default: 1)")
    add("--rounds", type=positive(int), default=3, help="turns for each contender and operation (default: 3)")
    add("--starts", type=positive(int), default=1, help="timed starts of each server (default: 1)")
    add("--users", type=positive(int), default=8, help="users in Chatkeep's store (default: 8)")
    add("--quick", action="store_true", help="change the defaults to no peers, 2 users and one round of 0.3 seconds")
    add("--python", default="3.12", help="the Python to install the peers with (default: 3.12, from PATH)")
    # Not /tmp, which is often in memory, where a durable write costs nothing.
    add("--folder", type=Path, default=Path("/var/tmp"), help="where the stores go (default: /var/tmp)")
    add("--json", type=Path, metavar="FILE", help="save the figures of every turn")
    if parser.parse_args().quick:
        parser.set_defaults(peers=[], users=2, rounds=1, seconds=0.3)
    return parser.parse_args()


def main():
    options = parse_options()
    peers = [peer for key, peer in PEERS.items() if key in options.peers]
    if not shutil.which("wrk"):
        sys.exit(load.HOW_TO_GET)
    if ("postgres" in options.databases or any(peer.uses_postgres for peer in peers)) and not find_programs():
        sys.exit("PostgreSQL was not found. Install it, or leave out the database postgres and the peer aegra.")
    # Suspended servers would outlive us for good, so these signals too must run the clean-up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    setting = [
        reporting.hardware(options.folder) + ".",
        f"Load average before the run: {os.getloadavg()[0]:.2f}.",
        f"Medians of {options.rounds} round(s) of {options.seconds:g} s, at 32 connections unless stated.",
    ]
    with tempfile.TemporaryDirectory(prefix="chatkeep-bench-", dir=options.folder.resolve()) as name:
        folder = Path(name)
        folder.chmod(0o711)  # Under root, PostgreSQL runs as another user.
        servers = [
            Chatkeep(folder, key, options.dialects, options.users) for key in DATABASES if key in options.databases
        ]
        servers += [peer(folder, options.python) for peer in peers]
        with contest.running(servers, options.starts) as footprints:
            results = {
                key: contest.time_operation(OPERATIONS[key], servers, options.seconds, options.rounds)
                for key in options.operations
            }

    print(report.render(setting, footprints, results))
    if options.json:
        figures = {"setting": setting, "footprints": footprints, "results": results}
        options.json.write_text(json.dumps(figures, default=dataclasses.asdict, indent=1) + "\n")
    ours = {name for server in servers if isinstance(server, Chatkeep) for name in server.apis}
    if any(result.failure for found in results.values() for name, result in found.items() if name in ours):
        sys.exit("Chatkeep gave wrong answers.")


if __name__ == "__main__":
    main()
