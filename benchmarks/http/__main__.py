import argparse
import dataclasses
import json
import os
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks import http, reporting
from benchmarks.http import chart, contest, load, report
from benchmarks.http.operations import OPERATIONS
from benchmarks.http.ours import DATABASES, DIALECTS, Chatkeep, Floor
from benchmarks.http.peers import PEERS
from benchmarks.messages import real_texts
from benchmarks.options import add_folder, positive, stores_folder
from tests.support.postgres import find_programs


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
    add("--no-floor", action="store_true", help="leave out the bare handlers")
    add("--quick", action="store_true", help="change the defaults to no peers, 2 users and one round of 0.3 seconds")
    add("--python", default="3.12", help="the Python to install the peers with (default: 3.12, from PATH)")
    add_folder(parser)
    add("--json", type=Path, metavar="FILE", help="save the figures of every turn")
    add("--chart", type=Path, metavar="FILE", help="draw the rates as SVG")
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
    texts, source = real_texts()
    setting = [
        reporting.hardware(options.folder) + ".",
        f"Load average before the run: {os.getloadavg()[0]:.2f}.",
        f"Medians of {options.rounds} round(s) of {options.seconds:g} s, at 32 connections unless stated.",
        f"Real text: {source}, {statistics.mean(len(text.encode()) for text in texts):.0f} bytes on average.",
    ]
    with stores_folder(options.folder) as folder:
        databases = [key for key in DATABASES if key in options.databases]
        servers = [Chatkeep(folder, key, options.dialects, options.users) for key in databases]
        servers += [Floor(folder, key, [], options.users) for key in databases if not options.no_floor]
        servers += [peer(folder, options.python) for peer in peers]
        with contest.running(servers, options.starts) as footprints:
            results = {
                key: contest.time_operation(OPERATIONS[key], servers, options.seconds, options.rounds)
                for key in options.operations
            }

    print(report.render(setting, footprints, results))
    if options.chart:
        options.chart.write_text(chart.draw(results))
    if options.json:
        figures = {"setting": setting, "footprints": footprints, "results": results}
        options.json.write_text(json.dumps(figures, default=dataclasses.asdict, indent=1) + "\n")
    ours = {name for server in servers if isinstance(server, Chatkeep) for name in server.apis}
    if any(result.failure for found in results.values() for name, result in found.items() if name in ours):
        sys.exit("Chatkeep gave wrong answers.")


if __name__ == "__main__":
    main()
