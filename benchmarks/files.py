"""What files cost: room on the disk, reads that leave them out, and a large file through the server."""

import argparse
import contextlib
import itertools
import sys

from benchmarks.in_process.measuring import require, take_turns, timed
from benchmarks.limits.alone import peak_memory
from benchmarks.options import add_folder, positive, stores_folder
from benchmarks.reporting import hardware, table, verdict
from chatkeep import Chatkeep
from chatkeep.model import limits
from tests.files.samples import pdf, picture, with_picture
from tests.support.postgres import HOW_TO_GET, open_postgres
from tests.support.servers import Server, query
from tests.support.stores import files_of

LINKS_TARGET, COPIES_TARGET = 1.5, 5_000_000
WORDS = {"role": "user", "content": [{"type": "text", "text": "Look"}]}


def size_of(store):
    if store.startswith("postgres"):
        return query(store, "SELECT pg_database_size(current_database())")[0][0]
    return sum(path.stat().st_size for path in files_of(store))


def room_of_ten_copies(store):
    with Chatkeep(store) as keep:
        keep.user("reader").create_session(messages=[WORDS])
    before = size_of(store)
    with Chatkeep(store) as keep:
        for _ in range(10):
            keep.user("reader").create_session(messages=[with_picture(picture(3_000_000))])
    return size_of(store) - before


def time_reads(user, rounds):
    plain = user.create_session(messages=[WORDS] * 20)
    chat = user.create_session(messages=[with_picture(picture(2_500_000, seed)) for seed in range(2)] + [WORDS] * 18)
    light = {"plain": lambda: timed(plain.messages)[0], "links": lambda: timed(lambda: chat.messages(files="links"))[0]}
    seeds = itertools.count(2)
    heavy = {
        "inline": lambda: timed(chat.messages)[0],
        "append": lambda: timed(plain.append, with_picture(picture(3_000_000, next(seeds))))[0],
    }
    return take_turns(light, rounds) | take_turns(heavy, 9)


def time_largest_file(server, user):
    content, idle = pdf(limits.FILE_BYTES - 9), peak_memory(server)
    upload, file = timed(user.files.upload, content)
    download, read = timed(user.files.read, file["id"])
    require(read == content, "the download differs from the upload")
    return [f"{upload / 1000:.1f} s", f"{download / 1000:.1f} s", f"{idle}, then {peak_memory(server)}"]


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench files", description=__doc__)
    parser.add_argument("--rounds", type=positive(int), default=1001)
    add_folder(parser)
    options = parser.parse_args()
    reads, stores, are_met = [], [], []
    with (
        stores_folder(options.folder) as folder,
        contextlib.closing(open_postgres() or sys.exit(HOW_TO_GET)) as postgres,
    ):
        print(hardware(folder), end="\n\n")
        for database, store in (("SQLite", str(folder / "store.db")), ("PostgreSQL", postgres.new_database())):
            room = room_of_ten_copies(store)
            are_met.append(room < COPIES_TARGET)
            with Server(store) as server, Chatkeep(server.url, key=server.service_key) as remote:
                largest = time_largest_file(server, remote.user("uploader"))
                stores.append([database, f"{room / 1e6:.1f} MB", verdict(are_met[-1]), *largest])
                ways = {"over HTTP": time_reads(remote.user("remote"), options.rounds)}
            with Chatkeep(store) as embedded:
                ways["embedded"] = time_reads(embedded.user("embedded"), options.rounds)
            for way, times in ways.items():
                are_met.append((ratio := times["links"] / times["plain"]) <= LINKS_TARGET)
                light = [f"{times['plain']:.2f} ms", f"{times['links']:.2f} ms ({ratio:.2f}x)", verdict(are_met[-1])]
                reads.append([f"{database}, {way}", *light, f"{times['inline']:.0f} ms", f"{times['append']:.0f} ms"])
    header = ["20 messages", "No files", "5 MB as links", "Within 1.5x", "5 MB inline", "Appending a 3 MB photo"]
    print(table(header, reads), end="\n\n")
    header = [
        "Store",
        "Ten copies of 3 MB",
        "Under 5 MB",
        "Uploading 100 MiB",
        "Downloading it",
        "Server's peak memory",
    ]
    print(table(header, stores))
    sys.exit(not all(are_met))


if __name__ == "__main__":
    main()
