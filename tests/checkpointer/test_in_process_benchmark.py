"""The in-process benchmark's harness. Nothing here depends on how fast anything is."""

import pytest

from benchmarks.in_process import agent_sessions, client, graphs, history
from benchmarks.in_process.measuring import Comparison


def test_every_part_gives_its_rows(tmp_path):
    rows = [*agent_sessions.compare(tmp_path, rounds=1, calls=1), *client.compare(tmp_path, rounds=1, calls=1)]
    with graphs.Conversations(tmp_path, postgres=None) as conversations:
        rows += graphs.compare(conversations, ["sqlite"], turns=3, timed_turns=1)
        rows += history.compare(conversations, turns=3)
    assert [row.target for row in rows if row.target] == [2, 2, 2, 1, 5, 2, 2, 2, 1000]


def test_a_checkpointer_that_loses_history_ends_the_run(tmp_path):
    with graphs.Conversations(tmp_path, postgres=None) as conversations:
        conversation = conversations.get("ours", "sqlite", "plain", turns=1)
        conversation.graph.checkpointer.delete_thread("thread")
        with pytest.raises(SystemExit, match="Wrong answer"):
            conversation.turn()


@pytest.mark.parametrize(("ours", "verdict"), [(5, "met"), (5.1, "**missed**"), (-1, "lost in noise")])
def test_a_target_is_judged_by_the_ratio(ours, verdict):
    assert Comparison("read", ours, "peer", theirs=10, target=2).row()[-1] == verdict
