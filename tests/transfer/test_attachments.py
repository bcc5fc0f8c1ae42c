"""The images and attachments in an export's zip or folder."""

import base64
import io
import json
import os
import tracemalloc
import zipfile

import pytest

from chatkeep import Chatkeep
from chatkeep.model import limits
from tests.support.keeps import new_name
from tests.support.stores import count
from tests.transfer.samples import (
    DRAWING,
    PDF,
    UUID,
    WITH_FILES,
    causes,
    claude,
    counts,
    messages_of,
    named_files,
    only_chat,
    pictured,
    png,
    thread,
    zip_of,
)
from tests.web.support import sign_in, upload

CHATGPT = WITH_FILES["chatgpt"]
EXPECTED = {
    "chatgpt": [
        ("Tromsø.png", png("photo")),
        ("times.pdf", PDF),
        (f"{UUID}.webp", DRAWING),
        (f"{UUID}.png", png("generated")),
        ("file_00ef.png", png("pasted")),
    ],
    "claude": [("times.pdf", PDF), ("image.png", png("photo"))],
}
TEXTS = {
    "chatgpt": "Look\n\n[Attachment: gone.csv]",
    "claude": "Look\n\n[Attachment: times.pdf]\n06:25\n\n[Attachment: gone.png]",
}
TWO_IMAGES = {"conversations.json": [thread(pictured("user", "sediment://file_bad", "sediment://file_good", "Look"))]}


def unpacked(members, folder):
    with zipfile.ZipFile(io.BytesIO(zip_of(members))) as archive:
        archive.extractall(folder)
    return folder


def first_text(owner):
    [text] = [part["text"] for part in messages_of(owner)[0]["content"] if "text" in part]
    return text


@pytest.mark.parametrize("source", WITH_FILES)
@pytest.mark.parametrize("is_unpacked", [False, True])
def test_files_land_once_show_in_a_context_and_go_with_their_chat(keep, save, tmp_path, source, is_unpacked):
    owner, members = keep.user(new_name()), {f"export/{name}": one for name, one in WITH_FILES[source].items()}
    path = unpacked(members, tmp_path / "folder") if is_unpacked else save(zip_of(members))
    for expected in ({"created": 1}, {"unchanged": 1}):
        report = owner.import_files(path)
        assert (counts(report), causes(report), report["differing"]) == (expected, [], [])
        assert report["files"] == len(EXPECTED[source]) == len(members) - 1 - report["files_passed_over"]
        assert (named_files(owner), first_text(owner)) == (EXPECTED[source], TEXTS[source])
        assert [one["expires_at"] for one in owner.files.all()] == [None] * report["files"]
    context = json.dumps(only_chat(owner).context(max_tokens=100_000, format="anthropic"))
    assert all(base64.b64encode(content).decode() in context for _, content in EXPECTED[source])
    only_chat(owner).delete()
    assert owner.files.all() == []


def test_the_command_brings_files_and_a_dry_run_stores_none(succeeds, save, store):
    who, path = ("--user", "ann", "--db", store), save(zip_of(CHATGPT))
    succeeds("import", save(CHATGPT["conversations.json"]), *who)
    assert "1 updated.\nMessages to add: 0.\nImages and other files: 5." in succeeds("import", path, "--dry-run", *who)
    assert count(store, "files") == 0 and "file_id" not in succeeds("export", *who)
    assert "1 updated" in succeeds("import", path, *who)
    assert (count(store, "file_uses"), succeeds("check", "--db", store)) == (5, "The store is sound.\n")


def test_the_page_brings_files(http_server):
    name = new_name()
    client, csrf = sign_in(http_server, key=http_server.service_key)
    assert "New conversations" in upload(client, csrf, zip_of(CHATGPT), {"user": name}).text
    with Chatkeep(http_server.url, key=http_server.service_key) as keep:
        assert named_files(keep.user(name)) == EXPECTED["chatgpt"]


@pytest.mark.parametrize("source", WITH_FILES)
def test_a_chat_keeps_its_files_when_a_later_export_lacks_them(alice, save, source):
    alice.import_files(save(zip_of(WITH_FILES[source])))
    report = alice.import_files(save(WITH_FILES[source]["conversations.json"]))
    assert (counts(report), report["differing"], named_files(alice)) == ({"unchanged": 1}, [], EXPECTED[source])


def test_a_chat_without_message_ids_is_not_doubled_by_its_files(alice, save):
    chats = [claude({"sender": "human", "text": "Look", "files": [{"file_name": "a.png"}]})]
    alice.import_files(save(chats))
    assert counts(alice.import_files(save(zip_of({"conversations.json": chats, "files/a.png": PDF})))) == {"updated": 1}


def test_a_file_that_was_taken_out_of_a_message_here_stays_out(alice, save):
    alice.import_files(path := save(zip_of(TWO_IMAGES | {"file_bad.dat": png("a"), "file_good.dat": png("b")})))
    chat = only_chat(alice)
    chat.replace_message(chat.messages()[0]["id"], {"role": "user", "content": "Look"})
    assert (counts(alice.import_files(path)), named_files(alice)) == ({"unchanged": 1}, [])


def with_flag(archive):
    flags_at = archive.rindex(b"PK\x01\x02") + 8
    return archive[:flags_at] + b"\x01" + archive[flags_at + 1 :]


@pytest.mark.parametrize(
    ("content", "spoil", "cause"),
    [
        (png("x" * 99), lambda archive: archive, "too large"),
        (png("bad"), lambda archive: archive.replace(b"badbad", b"BADbad", 1), "damaged"),
        (png("bad"), with_flag, "encrypted"),
    ],
    ids=["large", "corrupt", "encrypted"],
)
def test_a_bad_member_is_named_and_its_chat_lands(alice, save, monkeypatch, content, spoil, cause):
    monkeypatch.setattr(limits, "FILE_BYTES", 1000)
    members = TWO_IMAGES | {"file_good-a.png": png("good"), "file_bad-b.png": content}
    report = alice.import_files(save(spoil(zip_of(members, zipfile.ZIP_STORED))))
    [found] = causes(report)
    assert "file_bad-b.png was left out" in found and cause in found
    assert [one["session_id"] for one in report["partial"]] == [only_chat(alice).id]
    assert (named_files(alice), first_text(alice)) == ([("a.png", png("good"))], "[Image: sediment://file_bad]\n\nLook")
    assert counts(alice.import_files(save(zip_of(members | {"file_bad-b.png": png("b")})))) == {"updated": 1}
    assert named_files(alice) == [("b.png", png("b")), ("a.png", png("good"))]


def test_a_member_without_a_name_is_passed_over(alice, save):
    archive = zip_of(TWO_IMAGES | {"nameless": b"x"}).replace(b"nameless", b"\0ameless")
    assert counts(alice.import_files(save(archive))) == {"created": 1}


def test_files_that_unpack_to_far_more_than_their_zip_are_left_out(alice, save, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10_000)
    report = alice.import_files(save(zip_of(TWO_IMAGES | {"file_bad.dat": bytes(8000), "file_good.dat": bytes(8001)})))
    assert ["far more" in one for one in causes(report)] == [True]
    assert named_files(alice) == [("file_bad.dat", bytes(8000))]


def test_nothing_outside_the_export_is_read(alice, tmp_path):
    (secret := tmp_path / "file_secret.txt").write_text("secret")
    names = ["../file_secret.txt", str(secret), "../../file_secret.txt", "link.txt", "pipe.txt", "beside.txt"]
    asked = {"uuid": "q", "sender": "human", "text": "Look", "files": [{"file_name": n, "uuid": n} for n in names]}
    members = {"mine/conversations.json": [claude(asked)], "mine/files/other": b"", "files/beside.txt": b"secret"}
    folder = unpacked(members, tmp_path / "folder")
    (folder / "mine/files/link.txt").symlink_to(secret)
    (folder / "mine/attachments").symlink_to(tmp_path)
    os.mkfifo(folder / "mine/files/pipe.txt")
    report = alice.import_files(folder)
    assert ["It is a link, a device" in one for one in causes(report)] == [True, True]
    assert (counts(report), alice.files.all()) == ({"created": 1}, [])


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("../../a.png", "a.png"),
        ("C:\\b\\a\r\n.png", "a.png"),
        ("..", "file.png"),
        ("é" * 300 + ".png", None),
        (5, "x.png"),
    ],
)
def test_any_filename_becomes_one_that_an_upload_may_have(keep, save, given, stored):
    owner, asked = keep.user(new_name()), pictured("user", "Look", attachments=[{"id": "file-A", "name": given}])
    assert owner.import_files(save(zip_of({"conversations.json": [thread(asked)], "../file-A-x.png": png("a")})))["ok"]
    assert named_files(owner) == [(stored or "é" * 252 + ".png", png("a"))]


def test_memory_does_not_grow_with_the_files(alice, tmp_path):
    pointers = [f"sediment://file_{number}" for number in range(2)]
    with zipfile.ZipFile(path := tmp_path / "large.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", json.dumps([thread(pictured("user", *pointers))]))
        for number in range(2):
            archive.writestr(f"file_{number}.dat", bytes([number]) * 40 * limits.MIB)
    tracemalloc.start()
    try:
        assert alice.import_files(path)["files"] == 2
        alice.export(tmp_path / "archive")
        assert alice.import_files(tmp_path / "archive")["files"] == 2
        assert tracemalloc.get_traced_memory()[1] < 30 * limits.MIB
    finally:
        tracemalloc.stop()
