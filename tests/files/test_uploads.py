"""Uploading, serving and naming files."""

import io
import json
import time

import openai
import pytest

from chatkeep.errors import Conflict, InvalidRequest, NotFound
from chatkeep.formats.registry import CODECS
from chatkeep.history.files.removal import expire_uploads
from chatkeep.history.files.rows import CHUNK_BYTES
from chatkeep.model import limits
from tests.files.samples import encoded, id_of, naming, path_of, pdf, picture, with_picture
from tests.support.api import body, checkpoint_update, create, error
from tests.support.servers import Server, query
from tests.support.stores import on_store


def upload(api, content, name="file", media_type="application/octet-stream"):
    return api.post("/v1/files", files={"file": (name, content, media_type)}, data={"purpose": "user_data"})


def browser_of(server, api, **options):
    return server.client(body(api.post("/v1/tokens", json=options), 201)["token"])


def test_the_openai_package_works(server, api):
    headers = {"x-on-behalf-of": api.headers["x-on-behalf-of"]}
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.service_key, default_headers=headers) as client:
        made = [client.files.create(file=(f"{at}.pdf", pdf(seed=at)), purpose="user_data") for at in range(3)]
        assert (made[0].filename, made[0].bytes, made[0].id) == ("0.pdf", len(pdf()), id_of(pdf()))
        assert client.files.wait_for_processing(made[0].id) == made[0]
        assert list(client.files.list(limit=2)) == made[::-1]
        assert list(client.files.list(order="asc", after=made[0].id)) == made[1:]
        assert list(client.files.list(purpose="vision")) == []
        assert client.files.content(made[1].id).read() == pdf(seed=1)
        assert client.files.delete(made[1].id).deleted
        with pytest.raises(openai.NotFoundError):
            client.files.retrieve(made[1].id)


def test_the_client_takes_paths_bytes_and_open_files(user, tmp_path):
    large, path = pdf(7 * limits.MIB), tmp_path / 'Résumé "final".pdf'
    path.write_bytes(large)
    made = [
        user.files.upload(path),
        user.files.upload(b"plain", filename="a.txt"),
        user.files.upload(io.BytesIO(picture())),
    ]
    assert [(one["filename"], one["media_type"]) for one in made] == [
        (path.name, "application/pdf"),
        ("a.txt", "text/plain"),
        ("file", "image/png"),
    ]
    assert user.files.all() == made[::-1]
    assert user.files.upload(large)["id"] == made[0]["id"] and len(user.files.all()) == 3
    user.files.download(made[0]["id"], tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == large
    for bad in (b"", io.StringIO("text"), 7):
        with pytest.raises(InvalidRequest, match="file"):
            user.files.upload(bad)


@pytest.mark.parametrize("format", CODECS)
def test_a_context_holds_the_bytes_of_named_files(user, format):
    ids = [user.files.upload(content, filename="notes")["id"] for content in (pdf(), picture(), "Blåbær".encode())]
    chat = user.create_session(messages=[naming(file_id) for file_id in (*ids, id_of(b"never uploaded"))])
    for counter in (None, lambda message: 1):
        shown = json.dumps(chat.context(20_000, format=format, count_tokens=counter), ensure_ascii=False)
        for expected in (encoded(pdf()), encoded(picture()), "Blåbær", "An attachment was left out"):
            assert expected in shown
        assert "file-" not in shown


def test_each_format_can_name_a_file(user):
    file_id, path = user.files.upload(picture())["id"], path_of(picture())
    uploaded = {"kind": "uploaded-file", "file_id": file_id, "provider_name": "openai"}
    for message in (
        {"type": "message", "role": "user", "content": [{"type": "input_image", "file_id": file_id}]},
        {"type": "human", "data": {"content": [{"type": "image", "file_id": file_id}]}},
        {"role": "user", "content": [{"type": "image", "source": {"type": "file", "file_id": file_id}}]},
        {"role": "user", "parts": [{"fileData": {"fileUri": path, "mimeType": "image/png"}}]},
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": [uploaded]}]},
        {"id": "u1", "role": "user", "parts": [{"type": "file", "mediaType": "image/png", "url": path}]},
        {"role": "user", "content": [{"type": "image", "image": path}]},
    ):
        chat = user.create_session(messages=[message])
        [entry] = chat.messages()
        assert entry["message"] == message
        for format in ("chat", entry["format"]):
            assert encoded(picture()) in json.dumps(chat.context(format=format)), (message, format)


def test_a_model_is_sent_the_bytes_of_a_file_that_a_browser_uploaded(server, api, scripted_model):
    browser = browser_of(server, api)
    turn = {"messages": [naming(body(upload(browser, pdf(), "terms.pdf"))["id"])]}
    body(browser.post("/v1/chat/completions", json=turn, headers={"x-session-id": "s"}))
    [part] = scripted_model.requests[-1]["messages"][0]["content"]
    assert part["file"] == {"filename": "terms.pdf", "file_data": f"data:application/pdf;base64,{encoded(pdf())}"}


def test_a_file_in_use_stays_and_an_unused_upload_expires(user, user_name, location):
    used, unused = (user.files.upload(pdf(seed=f"{user_name}{at}"))["id"] for at in range(2))
    chat = user.create_session(messages=[naming(used)])
    assert user.files.info(used)["expires_at"] is None
    assert user.files.info(unused)["expires_at"] == pytest.approx(time.time() + 86_400, abs=600)
    with pytest.raises(Conflict):
        user.files.delete(used)
    query(location, f"UPDATE files SET expires_at = '2020' WHERE id = '{unused}'")
    on_store(location, expire_uploads)
    assert [file["id"] for file in user.files.all()] == [used]
    chat.delete()
    with pytest.raises(NotFound):
        user.files.read(used)


def test_ranges_and_etags(api):
    content = pdf(10 * CHUNK_BYTES)
    body(upload(api, content))
    path, size = path_of(content), len(content)
    etag = api.get(path).headers["etag"]
    assert api.get(path, headers={"if-none-match": etag}).status_code == 304
    for asked, start, end in (("0-0", 0, 1), (f"{CHUNK_BYTES - 1}-", CHUNK_BYTES - 1, size), ("-5", size - 5, size)):
        part = api.get(path, headers={"range": f"bytes={asked}", "if-range": etag})
        assert (part.status_code, part.headers["content-range"]) == (206, f"bytes {start}-{end - 1}/{size}")
        assert part.content == content[start:end]
    beyond = api.get(path, headers={"range": f"bytes={size}-"})
    assert (beyond.status_code, beyond.headers["content-range"]) == (416, f"bytes */{size}")
    assert api.get(path, headers={"range": "bytes=0-1", "if-range": '"other"'}).content == content


@pytest.mark.parametrize("page", [b"<html><script>alert(1)</script>", b'<svg xmlns="http://www.w3.org/2000/svg"/>'])
def test_neither_a_declared_type_nor_a_filename_is_trusted(api, page):
    body(upload(api, page, "a;b=c, é.html", "text/html"))
    headers = api.get(path_of(page)).headers
    assert headers["content-type"] == "text/plain; charset=utf-8"
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''a%3Bb%3Dc%2C%20%C3%A9.html"
    assert headers["x-content-type-options"] == "nosniff" and "sandbox" in headers["content-security-policy"]


def test_a_link_serves_one_file_with_no_key_until_it_or_the_file_ends(server, api):
    create(api, "s", messages=[with_picture(picture())])
    asking, nobody = f"/v1/files/{id_of(picture())}/link", server.client()
    link = body(browser_of(server, api, expires_in=60).post(asking))
    assert link["expires_at"] <= time.time() + 60
    assert nobody.get(link["url"]).content == picture()
    start, expires_at, signature = link["url"].split(".")
    body(nobody.get(f"{start}.{int(expires_at) + 1}.{signature}"), 404)
    brief = body(api.post(asking, json={"expires_in": 1}))
    time.sleep(1)
    body(nobody.get(brief["url"]), 404)
    body(api.delete("/v1/sessions/s"))
    body(nobody.get(link["url"]), 404)


def test_a_bad_upload_is_told_why(api):
    for options, cause in (
        ({"json": {}}, "multipart"),
        ({"files": {"purpose": (None, "user_data")}}, "file is required"),
        ({"files": {"file": ("a", b"a")}, "data": {"colour": "red"}}, "colour"),
        ({"content": b"nonsense", "headers": {"content-type": "multipart/form-data; boundary=x"}}, "multipart"),
    ):
        assert cause in error(api.post("/v1/files", **options), 400)["message"]
    assert "100 MiB" in error(upload(api, bytes(limits.FILE_BYTES + 1)), 413)["message"]
    assert body(api.get("/v1/files"))["data"] == []


def test_a_browser_is_held_to_the_quota_and_a_backend_is_not(store, scripted_model):
    with Server(store, "--file-quota", 1, env=scripted_model.environment) as server:
        api = server.as_user()
        browser, first, second = browser_of(server, api), picture(600_000), picture(600_000, seed=1)
        body(upload(browser, first))
        body(upload(browser, first))
        assert "quota of 1 MiB" in error(upload(browser, second), 413)["message"]
        for content, status in ((second, 413), (first, 200)):
            turn = {"messages": [with_picture(content)]}
            body(browser.post("/v1/chat/completions", json=turn, headers={"x-session-id": "s"}), status)
        body(upload(browser_of(server, server.as_user()), second))
        body(upload(api, second))


def test_an_upload_that_only_a_graphs_state_names_is_private(server, api):
    file_id, browser = body(upload(api, pdf()))["id"], browser_of(server, api)
    body(api.put("/v1/sessions/s/checkpoints", json=checkpoint_update(file_id)))
    assert [len(body(client.get("/v1/files"))["data"]) for client in (api, browser)] == [1, 0]
    body(browser.get(path_of(pdf())), 404)
