"""Files that come inside messages."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatkeep import Chatkeep
from chatkeep.errors import NotFound, TooLarge
from chatkeep.formats.inline_files import move_out, spell
from chatkeep.formats.registry import CODECS
from chatkeep.maintenance.upgrading import refresh_stale_sessions
from chatkeep.model import limits
from tests.files.samples import encoded, id_of, in_each_format, path_of, pdf, picture, put_back, with_pdf, with_picture
from tests.support.api import append, body, create, pages, session_path
from tests.support.released import released_environment
from tests.support.servers import clean_environment, query
from tests.support.stores import files_of, on_store, problems

PICTURE = picture()
MESSAGES = in_each_format(PICTURE)


def messages_of(entries):
    return [entry["message"] for entry in entries]


@pytest.mark.parametrize("kind", MESSAGES)
def test_it_moves_out_and_reads_back_as_sent(user, kind):
    chat, message = user.session("s"), MESSAGES[kind]
    [entry] = chat.append(message)
    assert entry["message"] == chat.message(entry["id"])["message"] == message
    assert messages_of(chat.messages()) == messages_of(chat.fork().messages()) == [message]
    assert user.files.read(id_of(PICTURE)) == PICTURE
    for linked in (chat.messages(files="links"), chat.message(entry["id"], files="links")):
        assert f'"{path_of(PICTURE)}"' in json.dumps(linked) and len(json.dumps(linked)) < 1000


@pytest.mark.parametrize("format", CODECS)
def test_it_reaches_every_format_in_standard_base64(user, format):
    chat = user.create_session(messages=[MESSAGES["pydantic_ai" if format == "gemini" else "gemini"]])
    for shown in (chat.transcript(format), chat.context(format=format)):
        assert encoded(PICTURE) in json.dumps(shown)
    assert f'"{path_of(PICTURE)}"' in json.dumps(chat.transcript(format, files="links"))


def test_a_message_that_was_read_as_links_can_be_appended_and_still_holds_its_file(user):
    first = user.create_session(messages=[MESSAGES["anthropic"]])
    second = user.create_session(messages=messages_of(first.messages(files="links")))
    first.delete()
    assert encoded(PICTURE) in json.dumps(second.context())


@pytest.mark.parametrize("spelling", [lambda data: data.replace("/", "\\/"), lambda data: data.replace("A", "\\u0041")])
def test_its_bytes_read_back_exactly_and_another_spelling_is_a_repeat(api, spelling):
    create(api, "s")
    message = json.dumps(MESSAGES["chat"], separators=(",", ":")).replace(encoded(PICTURE), spelling(encoded(PICTURE)))
    body(api.post(session_path("s", "/messages"), content=f'{{"messages":[{{"id":"m","message":{message}}}]}}'), 201)
    assert message in api.get(session_path("s", "/messages")).text
    assert append(api, "s", {"id": "m", "message": MESSAGES["chat"]})[0]["seq"] == 1


@settings(max_examples=200)
@given(st.lists(st.tuples(st.binary(max_size=120), st.sampled_from([b"s", b"u", b"e"]), st.booleans()), max_size=4))
def test_moving_out_can_be_undone(found):
    strings = [
        (b"data:x/y;base64," if is_url else b"") + spell(content, spelling) for content, spelling, is_url in found
    ]
    message = b'{"parts":["%b"]}' % b'","'.join(strings)
    stored, files = move_out(message, [encoded(content) for content, _, _ in found])
    assert set(files.values()) >= {content for content, _, _ in found if len(content) >= 36}
    assert put_back(stored, files) == message


@pytest.mark.parametrize("tildes", [1, 99, 100, 101])
def test_a_file_is_found_after_any_number_of_tildes(user, tildes):
    sent = [{"role": "user", "content": "~" * tildes}, MESSAGES["chat"]]
    assert messages_of(user.create_session(messages=sent).messages()) == sent


def test_every_door_gives_the_bytes_or_the_path(api):
    create(api, "s", messages=[{"id": "m", "message": MESSAGES["chat"]}])
    reads = ["/messages?", "/messages/m?", "/transcript?", "/context?max_tokens=9000&", "/events?after=0&follow=false&"]
    paths = [session_path("s", read) for read in reads] + ["/v1/conversations/s/items?", "/v1/conversations/s/items/m?"]
    for path in [*paths, "/chat-history/sessions/s?"]:
        assert f"data:image/png;base64,{encoded(PICTURE)}" in api.get(path).text, path
        assert f'"{path_of(PICTURE)}"' in api.get(path + "files=links").text, path
    for path in ("/v1/export", "/v1/export?format=openai", session_path("s", "/context/source")):
        assert encoded(PICTURE) in api.get(path).text, path


def test_what_leaves_a_file_out_does_not_load_it(server, api):
    lost = picture(seed=id(api))
    later = [{"role": role, "content": "Go on"} for role in ("assistant", "user")]
    create(api, "s", messages=[with_picture(lost), *later])
    of_file = f"(SELECT number FROM files WHERE id = '{id_of(lost)}')"
    query(server.store, f"UPDATE file_chunks SET part = part + 100 WHERE file = {of_file}")
    try:
        reads = ["/messages?files=links", "/messages?latest=2", "/context?max_tokens=100"]
        for path in ["/v1/sessions", "/v1/search?q=look", *(session_path("s", read) for read in reads)]:
            body(api.get(path))
        body(api.get(session_path("s", "/messages")), 410)
    finally:
        query(server.store, f"UPDATE file_chunks SET part = part - 100 WHERE file = {of_file}")


def test_ten_copies_of_a_photo_take_the_room_of_one(sqlite_store):
    with Chatkeep(sqlite_store) as keep:
        for _ in range(10):
            keep.user("alice").create_session(messages=[with_picture(picture(3_000_000))])
    assert sum(path.stat().st_size for path in files_of(sqlite_store)) < 5_000_000


def test_a_pdf_of_25_mib_goes_through_each_door_and_pages_end_early(api, scripted_model):
    content = pdf(25 * limits.MIB)
    message, data = with_pdf(content), encoded(content)
    assert body(api.post("/v1/chat/completions", json={"messages": [message]}, headers={"x-session-id": "s"}))
    assert scripted_model.requests.pop()["messages"] == [message]
    item = {"role": "user", "content": [{"type": "input_file", **message["content"][1]["file"]}]}
    assert data in api.post("/v1/conversations/s/items", json={"items": [item]}).text
    assert append(api, "s", message)[0]["message"] == message
    assert [json.dumps(page).count(data) for page in pages(api, session_path("s", "/messages"))] == [1, 0, 1, 1]
    assert api.get("/chat-history/sessions/s").text.count(data) == 3


def test_text_is_still_held_to_the_limit_on_a_message(user):
    with pytest.raises(TooLarge, match="16 MiB"):
        user.session("s").append({"role": "user", "content": "word " * (limits.MESSAGE_BYTES // 5 + 1)})


def test_a_file_goes_with_its_last_use(user):
    chat = user.session("s")
    first, second = chat.append(MESSAGES["chat"], MESSAGES["anthropic"])
    fork = chat.fork()
    chat.delete_message(first["id"])
    chat.replace_message(second["id"], {"role": "user", "content": "Never mind"})
    assert user.files.read(id_of(PICTURE)) == PICTURE
    fork.clear()
    with pytest.raises(NotFound):
        user.files.info(id_of(PICTURE))


def test_another_owner_cannot_reach_a_file_by_its_marker_or_its_id(api, other):
    create(api, "s", messages=[MESSAGES["chat"]])
    marker = f"~chatkeep~{id_of(PICTURE)}~{len(PICTURE)}~s~"
    sent = json.loads(json.dumps(MESSAGES["chat"]).replace(encoded(PICTURE), marker))
    create(other, "s")
    assert append(other, "s", sent)[0]["message"] == sent
    assert encoded(PICTURE) not in other.get(session_path("s", "/context?max_tokens=9000")).text
    body(other.get(path_of(PICTURE)), 404)


_WRITE = """
import json, sys, chatkeep
with chatkeep.Chatkeep(sys.argv[1]) as keep:
    keep.user("alice").create_session("s", messages=json.load(sys.stdin))
"""


def test_what_the_first_release_stored_inline_reads_the_same_and_as_links(store, tmp_path):
    sent = [{"id": kind, "message": MESSAGES[kind]} for kind in ("chat", "anthropic", "ai_sdk_model")]
    environment = clean_environment(**released_environment(1, tmp_path))
    subprocess.run(
        [sys.executable, "-c", _WRITE, store], input=json.dumps(sent), text=True, env=environment, check=True
    )
    on_store(store, refresh_stale_sessions)
    with Chatkeep(store) as keep:
        chat = keep.user("alice").session("s")
        assert messages_of(chat.messages()) == messages_of(chat.append(sent)) == messages_of(sent)
        assert json.dumps(chat.messages(files="links")).count(path_of(PICTURE)) == 3
    assert on_store(store, problems) == []
