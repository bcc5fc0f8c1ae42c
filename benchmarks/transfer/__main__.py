"""Import against appending the same messages one at a time, and peak memory for a large import and export."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.messages import message_text
from benchmarks.reporting import hardware, table, verdict
from chatkeep import Chatkeep
from tests.support.servers import Server

MESSAGES_A_CHAT = 20
APPENDED = "appended"
TARGET_RATIO = 10
TARGET_MEGABYTES = 300


def messages_of(chat):
    return [
        {"role": ("user", "assistant")[at % 2], "content": message_text(chat * MESSAGES_A_CHAT + at)}
        for at in range(MESSAGES_A_CHAT)
    ]


def as_chatgpt(chat):
    ids = [f"{chat:024x}-{at:011x}" for at in range(MESSAGES_A_CHAT)]
    mapping = {
        ids[at]: {
            "id": ids[at],
            "parent": ids[at - 1] if at else None,
            "children": ids[at + 1 : at + 2],
            "message": {
                "id": ids[at],
                "author": {"role": message["role"], "name": None, "metadata": {}},
                "create_time": 1.7e9 + chat + at / 100,
                "content": {"content_type": "text", "parts": [message["content"]]},
                "status": "finished_successfully",
                "metadata": {"model_slug": "model"},
                "recipient": "all",
            },
        }
        for at, message in enumerate(messages_of(chat))
    }
    return {"id": f"chat-{chat}", "title": f"Chat {chat}", "mapping": mapping, "current_node": ids[-1]}


def write_export(path, is_enough):
    """Write a ChatGPT export until `is_enough(chats, bytes)`, and return the number of chats."""
    chats = size = 0
    with path.open("w") as file:
        while not chats or not is_enough(chats, size):
            size += file.write(("," if chats else "[") + json.dumps(as_chatgpt(chats)))
            chats += 1
        file.write("]")
    return chats


def write_sources(folder, chats):
    """The same chats in three formats, by name."""
    sources = {
        "ChatGPT": folder / "chatgpt.json",
        "Fine-tuning": folder / "tuning.jsonl",
        "Ours": folder / "ours.jsonl",
    }
    write_export(sources["ChatGPT"], lambda written, _: written == chats)
    sources["Fine-tuning"].write_text("\n".join(json.dumps({"messages": messages_of(chat)}) for chat in range(chats)))
    with Chatkeep(folder / "source.db") as keep:
        keep.user("source").import_files(sources["ChatGPT"])
        keep.user("source").export(sources["Ours"])
    return sources


def measure_rates(store, key, sources, chats, rounds):
    """Messages a second, by source. Appending and the imports take turns, each time as a new user."""
    seconds, stored = dict.fromkeys([APPENDED, *sources], 0.0), set()
    with Chatkeep(store, key=key) as keep:
        for name in [*seconds] * rounds:
            user = keep.user(os.urandom(8).hex())
            work = [(user.session(str(chat)), messages_of(chat)) for chat in range(chats if name == APPENDED else 0)]
            started = time.perf_counter()
            for session, messages in work:
                for message in messages:
                    session.append(message)
            if name != APPENDED:
                user.import_files(sources[name])
            seconds[name] += time.perf_counter() - started
            stored.add(tuple(sorted((one["preview"], one["message_count"]) for one in user.sessions())))
            user.erase()  # Or indexing them would slow the next turn.
    assert list(map(len, stored)) == [chats]
    return {name: rounds * chats * MESSAGES_A_CHAT / spent for name, spent in seconds.items()}


def peak_megabytes(*arguments):
    """Run the command, and return its peak resident memory with what it printed."""
    with subprocess.Popen([sys.executable, "-m", "chatkeep", *map(str, arguments)], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"chatkeep {arguments[0]} failed"
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, output


def measure_memory(store, folder, megabytes):
    source, exported = folder / "large.json", folder / "exported.jsonl"
    messages = MESSAGES_A_CHAT * write_export(source, lambda _, size: size >= megabytes * 1e6)
    who = ("--user", os.urandom(8).hex(), "--db", store)
    importing, report = peak_megabytes("import", source, "--json", *who)
    assert json.loads(report)["messages_added"] == messages
    exporting, _ = peak_megabytes("export", "--output", exported, *who)
    with exported.open("rb") as lines:
        assert sum(line.startswith(b'{"entry"') for line in lines) == messages
    return {
        f"Import {source.stat().st_size / 1e6:,.0f} MB, {messages:,} messages": importing,
        f"Export them, {exported.stat().st_size / 1e6:,.0f} MB": exporting,
    }


def rate_rows(door, rates):
    appended = rates.pop(APPENDED)
    for source, imported in rates.items():
        ratio = imported / appended
        figures = (f"{appended:,.0f}", f"{imported:,.0f}", f"{ratio:.1f}x", f"{TARGET_RATIO}x")
        yield door, source, *figures, verdict(ratio >= TARGET_RATIO)


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench transfer", description=__doc__)
    parser.add_argument("--db", help="a PostgreSQL URL of a scratch database; by default a temporary SQLite file")
    parser.add_argument("--chats", type=int, default=250, help="chats a turn for the rates; 0 skips them")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--megabytes", type=float, default=1000, help="the size of the large file; 0 skips it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = options.db or str(folder / "store.db")
        print(f"{hardware(folder)}, {'PostgreSQL' if options.db else 'SQLite'}\n")
        if options.megabytes:  # First, since a child's peak starts from the size of its parent.
            peaks = measure_memory(store, folder, options.megabytes)
            rows = [
                (label, f"{peak:.0f}", TARGET_MEGABYTES, verdict(peak <= TARGET_MEGABYTES))
                for label, peak in peaks.items()
            ]
            print(table(("Work", "Peak MB", "Target", "Result"), rows), end="\n\n")
        if options.chats:
            store = options.db or str(folder / "rates.db")
            work = (write_sources(folder, options.chats), options.chats, options.rounds)
            rows = [*rate_rows("Embedded", measure_rates(store, None, *work))]
            with Server(store) as server:
                rows += rate_rows("Over HTTP", measure_rates(server.url, server.service_key, *work))
            heads = ("Python API", "Format", "Appended a second", "Imported a second", "Ratio", "Target", "Result")
            print(table(heads, rows))


main()
