"""Text that a dialect relays unparsed, against the same entries parsed in full."""

import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from chatkeep.formats.chat import ROLES
from chatkeep.formats.transcript import parse_to_relay, parse_turns
from tests.unit.strategies import tricky_text

texts = tricky_text | st.sampled_from(["", "null", "#", "[]"])
parts = st.lists(texts | st.fixed_dictionaries({"type": st.just("text"), "text": texts}), max_size=3)
messages = st.fixed_dictionaries({"role": st.sampled_from(ROLES)}, optional={"content": st.none() | texts | parts})


@given(st.lists(messages, max_size=5), st.booleans(), st.sampled_from(['"content":', r'"\u0063ontent":']))
def test_relayed_turns_encode_as_parsed_ones_do(said, is_ascii, key):
    entries = [{"id": "m", "seq": 1, "created_at": "", "message": message} for message in said]
    text = json.dumps(entries, ensure_ascii=is_ascii, separators=(",", ":")).replace(',"content":', f",{key}")
    relayed, parsed = (parse(text[1:-1].encode(), False) for parse in (parse_to_relay, parse_turns))
    assert json.loads(msgspec.json.encode(relayed)) == json.loads(msgspec.json.encode(parsed))
    # The dialects look inside parts, and replace null.
    assert [isinstance(turn.message.content, msgspec.Raw) for turn in relayed] == [
        isinstance(message.get("content"), str) for message in said
    ]
