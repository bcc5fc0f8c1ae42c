"""`kill -9` in the middle of writing."""

import os
import random
import time
from collections import Counter

from tests.support.load import NO_ANSWER, Writers
from tests.support.servers import Server, cli, make_key
from tests.support.stores import count

ROUNDS = int(os.environ.get("CHATKEEP_TEST_KILL_ROUNDS", "3"))


def test_a_killed_server_loses_doubles_and_tears_nothing(store):
    key, chance, totals = make_key(store, "--user", "alice"), random.Random(0), Counter()
    with Server(store, "--log-level", "warning", upkeep=True) as server:
        for _ in range(ROUNDS):
            with Writers([server], key, count=32, sessions=24) as writers:
                writers.wait_for(32)
                time.sleep(chance.uniform(0, 0.2))
                server.kill()
                writers.wait_for(32, NO_ANSWER)
                server.start()
                writers.wait_for(32)
            totals["messages"] += writers.verify()
            totals["batches stored, but acknowledged only on retry"] += len(writers.replayed)
        assert count(store, "messages") == totals["messages"]
        assert cli("check", "--db", store).stdout == "The store is sound.\n"
    print(f"{ROUNDS} rounds: {dict(totals)}")
