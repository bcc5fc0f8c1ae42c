"""Files in the page, over HTTP."""

import html
import json
import re

import pytest

from chatkeep.formats.registry import CODECS
from tests.support.api import assistant, create, entries, entry, user
from tests.web.attached import PDF, File, by_id, chat_part, png, questions, results, text_file
from tests.web.support import sign_in

PHOTO = png(40)


@pytest.fixture
def client(server, key):
    client, client.headers["x-csrf-token"] = sign_in(server, key=key)
    return client


def is_readable(text):
    return not any(unwanted in text for unwanted in ("~chatkeep~", PHOTO.data[:40], PDF.data[:40]))


def shown_files(client, session_id="s"):
    """The bytes of the page's images, and those of its downloads by label."""
    page = client.get(f"/web/sessions/{session_id}").text
    assert is_readable(page)
    images = re.findall(r'<img src="(/web/files/[^"]*)"', page)
    links = re.findall(r'<a href="(/web/files/[^"]*)" download="[^"]*">([^<]*)', page)
    return (
        [client.get(html.unescape(address)).content for address in images],
        {label: client.get(html.unescape(address)).content for address, label in links},
    )


@pytest.mark.parametrize("name", CODECS)
def test_a_question_shows_its_files_and_keeps_them_when_edited(api, client, name):
    create(api, "s", messages=[questions("First words", PHOTO, PDF)[name], assistant("Seen")])
    expected = ([PHOTO.content], {"ticket.pdf (2.0 KiB)": PDF.content})
    assert shown_files(client) == expected
    raw = client.get(f"/web/sessions/s/messages/{name}").text
    assert is_readable(raw) and f"/v1/files/{PDF.id}/content" in raw
    [address] = re.findall(r'data-edit="([^"]*)"', client.get("/web/sessions/s").text)
    assert client.get(address).text == "First words"

    answer = client.post("/web/sessions/s/chat", data={"text": "Other words", "replaces": name})
    assert answer.status_code == 200 and "problem" not in answer.text
    question, reply = entries(api, "s")
    assert question.get("format", "chat") == name and reply["message"]["role"] == "assistant"
    assert "Other words" in json.dumps(question) and "First words" not in json.dumps(question)
    assert api.delete(f"/v1/sessions/s/messages/{name}").is_success
    assert shown_files(client) == expected


def test_an_edit_keeps_a_document_that_was_sent_as_text(api, client):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Terms"}}
    create(api, "s", messages=[entry(user([document, {"type": "text", "text": "Old"}]), id="q", format="anthropic")])
    client.post("/web/sessions/s/chat", data={"text": "New", "replaces": "q"})
    assert entries(api, "s")[0]["message"] == user([document, {"type": "text", "text": "New"}])


def test_an_edit_that_would_lose_a_part_is_neither_offered_nor_stored(api, client):
    create(api, "s", messages=[entry(user([{"type": "text", "text": "Old"}, {"type": "novel"}]), id="q")])
    assert "data-edit" not in client.get("/web/sessions/s").text
    assert client.post("/web/sessions/s/chat", data={"text": "New", "replaces": "q"}).status_code == 422
    assert [one["id"] for one in entries(api, "s")] == ["q"]


@pytest.mark.parametrize("name", results(PDF))
def test_a_tools_result_shows_its_files(api, client, name):
    create(api, "image", messages=results(PHOTO)[name])
    create(api, "file", messages=results(PDF)[name])
    assert shown_files(client, "image") == ([PHOTO.content], {})
    assert shown_files(client, "file") == ([], {"ticket.pdf (2.0 KiB)": PDF.content})


def test_uploads_are_shown_by_id_and_by_path_but_only_to_their_owner(api, other, client):
    theirs = text_file("Theirs", "theirs.txt")
    PHOTO.upload(api), PDF.upload(api), theirs.upload(other)
    by_path = {"type": "image_url", "image_url": {"url": f"/v1/files/{PHOTO.id}/content"}}
    create(api, "s", messages=[user([by_id(PHOTO), by_path, by_id(PDF), by_id(theirs)])])
    assert shown_files(client) == ([PHOTO.content] * 2, {"ticket.pdf (2.0 KiB)": PDF.content})
    assert "Not stored here" in client.get("/web/sessions/s").text
    assert client.get(f"/web/files/{theirs.id}").status_code == 404


def test_a_file_is_served_by_its_bytes_under_a_policy_of_its_own(api, client):
    svg = File("a\r\nb: c.svg", "image/png", b'<svg xmlns="http://www.w3.org/2000/svg"><script>ran=1</script></svg>')
    create(api, "s", messages=[user([chat_part(svg)])])
    assert shown_files(client) == ([], {"text/plain (68 B)": svg.content})
    headers = client.get(f"/web/files/{svg.id}", params={"name": svg.name}).headers
    assert headers["content-type"].startswith("text/plain") and headers["x-content-type-options"] == "nosniff"
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''a%0D%0Ab%3A%20c.svg"
    assert headers["content-security-policy"].startswith("sandbox;") and headers["x-frame-options"] == "DENY"


def test_no_other_view_shows_a_marker(api, client):
    copies = [{"type": "novel", "copy": PDF.url}, {"type": "text", "text": PDF.data}]
    create(api, "s", messages=[assistant("Hi"), user([chat_part(PDF), *copies])])
    for path in ("sessions/s", "sessions/s/messages", "sessions/s/events?after=0&follow=false", "search?q=ticket"):
        text = client.get(f"/web/{path}").text
        assert "ticket" in text and is_readable(text), path
    for name in ("chatkeep", "openai"):
        text = client.get("/web/sessions/s/export", params={"format": name}).text
        assert PDF.data in text and "~chatkeep~" not in text


@pytest.mark.parametrize(("error", "shown"), [({"message": "No <b>credit"}, " No &lt;b&gt;credit"), ("odd", "")])
def test_a_failed_reply_says_why(api, client, error, shown):
    facts = {"finish_reason": "error", "error": error}
    create(api, "s", messages=[entry(assistant("Half"), status="incomplete", response_metadata=facts)])
    assert f">The model failed before it finished.{shown}</p>" in client.get("/web/sessions/s").text
