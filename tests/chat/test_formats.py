"""The pure parts: the SSE parser, joining deltas, and the operator's settings."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatkeep.chat.settings import ChatSettings
from chatkeep.errors import ConfigurationError, InvalidRequest
from chatkeep.formats.chat import check
from chatkeep.formats.deltas import advance, as_delta, check_delta, to_message
from chatkeep.sse import Event, EventParser

TEXT = st.text("aé\u2028😀", max_size=3)
VALUES = st.none() | TEXT | st.lists(st.integers(), max_size=1)
FRAGMENTS = st.none() | st.dictionaries(st.sampled_from(["name", "arguments", "input"]), st.none() | TEXT)
CALLS = st.fixed_dictionaries(
    {"index": st.integers(0, 1)}, optional={"id": TEXT, "function": FRAGMENTS, "custom": FRAGMENTS, "type": VALUES}
)
DELTAS = st.fixed_dictionaries(
    {}, optional={"content": VALUES, "tool_calls": st.lists(CALLS, max_size=2), "function_call": FRAGMENTS, "x": VALUES}
)


@given(st.lists(TEXT), st.sampled_from([b"\n", b"\r", b"\r\n"]), st.integers(1, 9))
def test_events_survive_any_line_ending_and_any_split(texts, ending, size):
    wire = b"".join(b": note\n" + Event("e", msgspec.json.encode(text), "1").encode() for text in texts)
    wire, parser = wire.replace(b"\n", ending), EventParser(100)
    events = [event for at in range(0, len(wire), size) for event in parser.feed(wire[at : at + size])]
    assert [(name, msgspec.json.decode(data), id_) for name, data, id_ in events] == [("e", one, "1") for one in texts]


@given(st.lists(DELTAS, max_size=6))
def test_accepted_deltas_make_a_valid_message_of_which_a_reader_lacks_only_made_up_ids(deltas):
    accepted, calls, lengths = [], 0, []
    for delta in deltas:
        try:
            calls = check_delta(delta, calls, "delta")
        except InvalidRequest:
            continue
        accepted.append(delta)
        advance(lengths, delta, is_whole=False)
    message = to_message(accepted, "m")
    assert len(check(msgspec.Raw(msgspec.json.encode(message)), "message").tool_calls or ()) == calls
    for call in (unseen := advance(lengths, as_delta(message), is_whole=True)).pop("tool_calls", ()):
        assert call == {"index": call["index"], "id": f"call_m_{call['index']}"}
    assert unseen == {}


@pytest.mark.parametrize(
    "fields",
    [
        {"model": None},
        {"model_url": "http://u:secret@127.0.0.1"},
        {"model_url": "http://127.0.0.1:99999"},
        {"model_url": "http://127.0.0.1/v1?api-version=1&api-key=secret"},
        {"model_provider": "secret"},
        {"model_key": "secret\n"},
        {"max_turns": 0},
    ],
)
def test_a_bad_setting_is_refused_without_being_quoted(fields):
    with pytest.raises(ConfigurationError) as raised:
        ChatSettings(**{"model_url": "http://127.0.0.1/v1", "model": "m"} | fields)
    assert "secret" not in raised.value.message
