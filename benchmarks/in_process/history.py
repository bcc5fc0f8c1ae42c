"""Every message of a thread, with the time of the checkpoint that first held it."""

import json

from benchmarks.in_process.graphs import THREAD
from benchmarks.in_process.measuring import Comparison, require, take_turns, timed
from tests.support.servers import Server

_REQUESTS = 50


def _walk(saver):
    """The saver's own listing, which is quicker than the graph's `get_state_history`."""
    latest, times = None, {}
    for stored in saver.list(THREAD):
        messages = stored.checkpoint["channel_values"].get("messages", [])
        latest = latest or messages
        times.update((message.id, stored.checkpoint["ts"]) for message in messages)
    return [(message.content, times[message.id]) for message in latest]


def compare(conversations, turns):
    ours, theirs = (conversations.get(who, "sqlite", "plain", turns) for who in ("ours", "peer"))
    expected = [(text, time[:19]) for text, time in _walk(ours.graph.checkpointer)]

    with Server(ours.location) as server:
        client = server.as_user("ada")

        def ask():
            spent, answer = timed(lambda: json.loads(client.post("/history", json=THREAD["configurable"]).content))
            found = [(one["content"], one["created_at"][:19]) for one in answer["messages"]]
            require(found == expected, "POST /history disagrees with the checkpoints")
            return spent

        before = take_turns({"ours": ask}, _REQUESTS)["ours"]
        walk, walked = timed(_walk, theirs.graph.checkpointer)  # Once: it takes many seconds.
        after = take_turns({"ours": ask}, _REQUESTS)["ours"]
    require([text for text, _ in walked] == [text for text, _ in expected], "the walk found other messages")
    operation = f"{2 * turns:,} messages with created_at, over HTTP and parsed"
    yield Comparison(operation, (before + after) / 2, "Walking SqliteSaver", walk, 1000)
