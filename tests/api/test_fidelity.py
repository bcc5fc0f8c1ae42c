"""A message reads back as it was written."""

import base64
import json
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.api import append, body, create, entries, session, session_path, texts, thread, user
from tests.unit.strategies import json_values, messages


def append_raw(api, message):
    return body(api.post(session_path("s", "/messages"), content=b'{"messages": [%b]}' % message), 201)


def every_view(api, made):
    paths = ["/v1/sessions", "/api/chat-sessions", f"/api/chat/messages/{made['number']}", "/chat-history/sessions"]
    return [thread(api, made["id"]), *(body(api.get(path)) for path in [*paths, f"{paths[-1]}/{made['id']}"])]


def test_nul_in_content_reads_back_and_lists_still_work(api):
    made = create(api, "s", messages=[user("a\0b")])
    assert texts(entries(api, "s")) == [every_view(api, made)[0][0]["content"]] == ["a\0b"]
    assert session(api, "s")["preview"] == "a\ufffdb"


def test_half_an_emoji_becomes_the_replacement_character(api):
    made = create(api, "s")
    append_raw(api, rb'{"role": "tool", "tool_call_id": "c", "content": "ok \ud83d\ude86 \\ud83d \ud83d"}')
    assert texts(entries(api, "s")) == [every_view(api, made)[0][0]["content"]] == ["ok 🚆 \\ud83d \ufffd"]


def test_key_order_spelling_and_unknown_fields_survive_a_read_and_a_fork(api):
    message = (
        rb'{"zz":"NaN","role":"assistant","n":[2.0,1E+2,-0,1e999,123456789012345678901234567890],"e":"\u00e9\/",'
        rb'"tool_calls":[{"id":"c1","function":{"name":"f","arguments":"{\"zz\": 1,  \"a\":2.0}"},'
        rb'"extra_content":{"google":{"thought_signature":"c2ln"}}}]}'
    )
    create(api, "s")
    append_raw(api, message)
    body(api.post(session_path("s", "/fork"), json={"id": "f"}), 201)
    for session_id in "sf":
        assert message in api.get(session_path(session_id, "/messages")).content
    assert thread(api, "s")[0]["tool_calls"][0]["function"]["arguments"] == '{"zz": 1,  "a":2.0}'


def test_inline_image_reads_back_and_lists_stay_small(api):
    url = "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(3 * 2**20)).decode()
    message = user([{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": url}}])
    assert create(api, "s", messages=[message])["preview"] == "Look"
    assert entries(api, "s")[0]["message"] == message
    for path in ("/v1/sessions", "/api/chat-sessions", "/chat-history/sessions"):
        assert len(str(body(api.get(path)))) < 1000


@settings(max_examples=30)
@given(st.lists(messages, min_size=1, max_size=5), st.dictionaries(st.text(), json_values, max_size=2))
def test_any_message_reads_back_equal_and_shows_in_every_dialect(server, sent, custom_data):
    api = server.as_user()
    made = create(api, "s", messages=sent)
    append(api, "s", *({"message": message, "custom_data": custom_data} for message in sent))
    stored = entries(api, "s")
    assert json.dumps([one["message"] for one in stored]) == json.dumps(sent * 2)
    threaded, *_ = every_view(api, made)
    assert len(threaded) == len(stored)
    assert json.dumps(threaded[-1]["custom_data"]) == json.dumps(custom_data)
    api.close()
