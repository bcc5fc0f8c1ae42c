"""Text that a dialect relays unparsed, against the same entries parsed in full."""

import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from chatkeep.formats.transcript import EntryParser, shown_text
from tests.unit.strategies import tricky_text

texts = tricky_text | st.sampled_from(["", "null", "#", "[]"])
roles = st.sampled_from(["system", "user", "assistant", "custom"])
parts = st.lists(texts | st.fixed_dictionaries({"type": st.just("text"), "text": texts}), max_size=3)
messages = st.fixed_dictionaries({"role": roles}, optional={"content": st.none() | texts | parts})


def shown(said, is_ascii, key, **extra):
    entries = [{"id": "m", "seq": 1, "created_at": "", "message": message | extra} for message in said]
    text = json.dumps(entries, ensure_ascii=is_ascii, separators=(",", ":")).replace(',"content":', f",{key}")
    parsed = [entry.message for entry in EntryParser().parse(text[1:-1].encode(), False)]
    return parsed, json.loads(msgspec.json.encode([[one.role, one.content, shown_text(one)] for one in parsed]))


@given(st.lists(messages, max_size=5), st.booleans(), st.sampled_from(['"content":', r'"\u0063ontent":']))
def test_relayed_entries_show_as_those_read_through_the_model_do(said, is_ascii, key):
    relayed, expected = shown(said, is_ascii, key)
    decoded, found = shown(said, is_ascii, key, tool_call_ids=[])  # This field keeps a message from being relayed.
    assert found == expected
    assert not any(isinstance(message.content, msgspec.Raw) for message in decoded)
    assert [isinstance(message.content, msgspec.Raw) for message in relayed] == [
        isinstance(message.get("content"), str) for message in said
    ]
