"""Stored threads stay readable, and `chatkeep check` names the damage that is planted in one."""

import zlib

from chatkeep import Chatkeep
from chatkeep.history.checkpoints.compression import DICTIONARY
from chatkeep.langgraph import ChatkeepSaver
from tests.checkpointer.graphs import chain, talk
from tests.support.servers import query
from tests.support.stores import on_store, problems

DAMAGE = {
    "UPDATE pieces SET held_by = held_by + 50": "piece 1 is held by a message that is missing",
    "DELETE FROM pieces": "piece 2 is missing",
    "UPDATE checkpoints SET state = substr(state, 1, 9)": "a row of checkpoints cannot be read",
    "UPDATE checkpoint_writes SET writes = substr(writes, 1, 9)": "a row of checkpoint_writes cannot be read",
}


def test_each_kind_of_damage_is_named(store):
    with Chatkeep(store) as keep:
        talk(chain(ChatkeepSaver(keep, "ada")), "hi")
    assert on_store(store, problems) == []
    for damage, expected in DAMAGE.items():
        query(store, damage)
        assert f"session 1: {expected}" in on_store(store, problems)


def test_the_text_that_stored_rows_are_compressed_against_has_not_changed():
    assert zlib.crc32(DICTIONARY) == 2535490452
