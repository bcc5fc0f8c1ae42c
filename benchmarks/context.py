"""How well contexts use a prompt cache and their budget, and what converting a transcript costs.

The conversations are public ones from ../shared, joined end to end into long sessions.
"""

import argparse
import json
import statistics
import sys
from itertools import islice, pairwise
from os.path import commonprefix

from benchmarks.in_process.measuring import take_turns, timed
from benchmarks.options import add_folder, positive, stores_folder
from benchmarks.reporting import hardware, table, verdict
from chatkeep import Chatkeep
from chatkeep.formats.registry import CODECS
from tests.support.servers import Server
from tests.support.transcripts import conversations_in

SESSIONS = {
    "Airline support, with tools": "tau-bench/gpt-4o-airline.json",
    "Short chats, with tools": "llama-factory/glaive_toolcall_en_demo.json",
    "A coding agent's loop": "swe-agent/marshmallow-1867.traj",
}
CACHED_TARGET, USED_TARGET, CONVERTED_TARGET = 0.85, 0.7, 1 / 3
TARGET_BUDGET = 16_000


def long_session(name, size):
    conversations = conversations_in(name)
    system = [one for one in conversations[0][:1] if one["role"] == "system"]
    rest = (one for _ in range(size) for each in conversations for one in each if one["role"] != "system")
    return [*system, *islice(rest, size - len(system))]


def cache_use(chat, messages, budget):
    """Ask for a context wherever a model would be called. Return the mean shares, over those that were trimmed."""
    cached, used, before = [], [], ""
    for message, following in pairwise(messages):
        chat.append(message)
        if following["role"] == "assistant" and message["role"] != "assistant":
            found = chat.context(budget)
            prompt = json.dumps(found["messages"], ensure_ascii=False)
            if found["dropped"]:
                cached.append(len(commonprefix([before, prompt])) / len(prompt))  # noqa: RUF071 (text, not paths)
                used.append(found["tokens"] / budget)
            before = prompt
    return len(cached), statistics.mean(cached), statistics.mean(used)


def report_cache(user, size):
    rows, is_met = [], True
    for label, name in SESSIONS.items():
        for budget in (8000, TARGET_BUDGET, 32_000):
            count, cached, used = cache_use(user.create_session(), long_session(name, size), budget)
            is_good = cached >= CACHED_TARGET and used >= USED_TARGET
            is_judged = budget == TARGET_BUDGET and label.startswith("Airline")
            is_met = is_met and (is_good or not is_judged)
            rows.append([label, f"{budget:,}", count, f"{cached:.0%}", f"{used:.0%}", verdict(is_good) * is_judged])
    print(table(["Session", "Budget", "Trimmed contexts", "Repeats the last prefix", "Budget used", "Target"], rows))
    return is_met


def report_conversion(keeps, rounds):
    messages, columns = long_session(next(iter(SESSIONS.values())), 1000), {}
    for way, keep in keeps.items():
        chat = keep.user("reader").create_session(messages=messages)
        reads = {"messages()": lambda chat=chat: timed(chat.messages)[0]}
        reads |= {name: lambda chat=chat, name=name: timed(chat.transcript, name)[0] for name in CODECS}
        reads["context(16_000)"] = lambda chat=chat: timed(chat.context, TARGET_BUDGET)[0]
        columns[way] = take_turns(reads, rounds)
    rows = []
    for name in reads:
        shares = [times["messages()"] / times[name] for times in columns.values()]
        cells = [f"{times[name]:.1f} ms ({share:.2f}x)" for times, share in zip(columns.values(), shares, strict=True)]
        rows.append([name, *cells, verdict(min(shares) >= CONVERTED_TARGET) if name in CODECS else ""])
    print(table(["1,000 chat messages, read as", *columns, "A third of the rate"], rows))


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench context", description=__doc__)
    parser.add_argument("--part", choices=["cache", "conversion"])
    parser.add_argument("--messages", type=positive(int), default=2000, help="in each session (default: 2,000)")
    parser.add_argument("--rounds", type=positive(int), default=31)
    add_folder(parser)
    options = parser.parse_args()
    with stores_folder(options.folder) as folder, Chatkeep(folder / "embedded.db") as embedded:
        print(hardware(folder), end="\n\n")
        is_met = options.part == "conversion" or report_cache(embedded.user("reader"), options.messages)
        if options.part != "cache":
            with Server(folder / "served.db") as server, Chatkeep(server.url, key=server.service_key) as remote:
                print()
                report_conversion({"Embedded": embedded, "Over HTTP": remote}, options.rounds)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
