"""How long the web page takes to open a long session, beside a short one."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.messages import message_text
from benchmarks.reporting import hardware, table, verdict
from chatkeep.model.limits import MESSAGES_PER_APPEND
from tests.support.api import append, assistant, create, user
from tests.support.servers import Server
from tests.web.support import CHROMIUM, enter_key, launch, new_key, sign_in

SHORT = 100
TARGET = 1.5


def fill(api, size):
    create(api, str(size))
    for start in range(0, size, MESSAGES_PER_APPEND):
        numbers = range(start, min(start + MESSAGES_PER_APPEND, size))
        append(api, str(size), *((assistant if number % 2 else user)(message_text(number)) for number in numbers))


def compare(name, open_session, sizes, rounds):
    """The sizes take turns, so that a busy moment falls on both. The first round only warms up."""
    seconds = {size: [] for size in sizes}
    for _ in range(rounds + 1):
        for size in sizes:
            started = time.perf_counter()
            shown = open_session(f"/web/sessions/{size}")
            seconds[size].append(time.perf_counter() - started)
            if message_text(size - 1) not in shown:
                raise SystemExit(f"The page of {size} messages lacks the newest one.")
    short, long = (statistics.median(seconds[size][1:]) * 1000 for size in sizes)
    return [
        name,
        f"{short:.1f} ms",
        f"{long:.1f} ms",
        f"{long / short:.2f}x",
        f"at most {TARGET}x: {verdict(long / short <= TARGET)}",
    ]


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench page", description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000, help="the length of the long session")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--db", help="an empty PostgreSQL database, in place of a temporary SQLite store")
    options = parser.parse_args()
    if options.messages <= SHORT or options.rounds < 1:
        parser.error(f"--messages must be above {SHORT}, and --rounds above 0")
    if CHROMIUM is None:
        parser.error("this needs chromium on PATH. On Debian: apt-get install chromium")
    sizes = (SHORT, options.messages)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(options.db or Path(folder, "store.db")) as server,
        sync_playwright() as playwright,
    ):
        key = new_key(server)
        for size in sizes:
            fill(server.client(key), size)
        client, page = sign_in(server, key=key)[0], launch(playwright).new_page()
        enter_key(page, server.url, key)

        def in_browser(path):
            page.goto(server.url + path)
            return page.locator("article").last.inner_text()

        rows = [
            compare("The server's answer", lambda path: client.get(path).text, sizes, options.rounds),
            compare("Shown in Chromium", in_browser, sizes, options.rounds),
        ]
        print(hardware(Path(folder)), end="\n\n")
        print(table(["Median time", *(f"{size:,} messages" for size in sizes), "Ratio", "Target"], rows))


if __name__ == "__main__":
    main()
