"""Files as people really have them, and what is said of the bad ones."""

import codecs
import io
import json
import struct
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatkeep.model import limits
from chatkeep.transfer import json_reader, parts
from chatkeep.transfer.conversation import time_at
from tests.support.api import user
from tests.transfer.samples import (
    ANSWER,
    EXCHANGES,
    NOON,
    NOON_STAMP,
    QUESTION,
    branches_of,
    causes,
    chain,
    chatgpt,
    counts,
    lines,
    node,
    only_chat,
)
from tests.unit.strategies import json_values

ACCOUNT = {
    "export/conversations-000.json": [chain("a")],
    "export/conversations-001.json": [chain("b")],
    "export/user.json": {"email": "someone@example.com"},
    "export/export_manifest.json": {"files": []},
    "export/file-1/upload.json": [user("an upload that looks like a chat")],
    "export/image.png": "",
    "__MACOSX/export/._conversations-000.json": "",
}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, json.dumps(content))
    return buffer.getvalue()


@pytest.mark.parametrize("name", EXCHANGES)
def test_every_way_of_saving_a_chat_gives_the_same_session(alice, save, name):
    export = EXCHANGES[name]
    pretty = json.dumps(export, indent=1, ensure_ascii=False, sort_keys=True).encode()
    spellings = [
        export,
        [export],
        codecs.BOM_UTF8 + pretty,
        b"\r\n\r\n" + pretty.replace(b"\n", b"\r\n\r\n"),
        codecs.BOM_UTF8 + b"\n" + lines(export).replace(b"\n", b"\r\n\r\n"),
        lines(*export) if isinstance(export, list) else {"conversations": [export]},
    ]
    report = alice.import_files([save(spelling) for spelling in spellings])
    assert (counts(report), causes(report)) == ({"created": 1, "unchanged": 5}, [])
    assert branches_of(alice) == [[QUESTION, ANSWER]]


@pytest.mark.parametrize(
    "time",
    [
        *(NOON, NOON * 1000, NOON * 10**6, f"{NOON}", f"{NOON}.0", f"{NOON}000", {"$date": NOON_STAMP}),
        *("2026-01-01T12:00:00", "2026-01-01 13:00:00+01:00", "2026-01-01t12:00z", "Thu, 01 Jan 2026 12:00:00 GMT"),
    ],
)
def test_every_spelling_of_a_time_is_the_same_moment(time):
    assert time_at({"at": time}, "at") == NOON_STAMP


@pytest.mark.parametrize("form", [b"[%b]", b"%b\n[]\n"], ids=["array", "lines"])
def test_nan_half_an_emoji_and_nul_are_taken(alice, save, form):
    export = chatgpt(("q", None, node("user", '"NaN" \ud83d\0\ude00\\ud83d', float("nan"))), title="T\0" + "x" * 600)
    assert alice.import_files(save(form % json.dumps(export).encode()))["ok"]
    assert branches_of(alice) == [['"NaN" \ufffd\0\ufffd\\ud83d']]
    assert only_chat(alice).info()["title"] == "T\ufffd" + "x" * 510


@given(st.lists(st.tuples(json_values, st.sampled_from(["NaN", "-Infinity"])), max_size=3), st.integers(1, 9))
def test_a_document_reads_the_same_wherever_its_chunks_end(pairs, chunk_bytes):
    document = json.dumps([[value, word, float(word)] for value, word in pairs]).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_reader, "_READ_BYTES", chunk_bytes)
        found = [record.value for record in json_reader.read_records(io.BytesIO(document), b"[")]
    assert json.dumps(found, default=float) == json.dumps([[value, word, None] for value, word in pairs])


@pytest.mark.parametrize("is_unpacked", [False, True])
def test_an_accounts_export_gives_its_conversations_and_nothing_else(alice, save, tmp_path, is_unpacked):
    path = save(zipped(ACCOUNT))
    if is_unpacked:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(path := tmp_path / "unpacked")
    report = alice.import_files(path)
    assert (report["ok"], report["files_passed_over"], branches_of(alice)) == (True, 5, [["a"], ["b"]])


def test_in_a_folder_other_json_is_passed_over_and_a_cut_chat_is_named(alice, save, tmp_path):
    save({"theme": "dark"}), save(b"not JSON"), save(chain("a")), save(json.dumps(chain("b")).encode()[:-9])
    report = alice.import_files(tmp_path)
    assert (counts(report), report["files_passed_over"]) == ({"created": 1}, 2)
    assert causes(report) == [f"{tmp_path}/3.json: The file is cut short. Nothing after it was read."]


def test_a_zip_that_unpacks_past_the_limit_is_refused_even_if_it_lies(alice, save, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 2000)
    honest = zipped({"conversations.json": [chain(str(number)) for number in range(50)]})
    size_at = honest.rindex(b"PK\x01\x02") + 24
    lying = honest[:size_at] + struct.pack("<I", 1000) + honest[size_at + 4 :]
    too_large, damaged = causes(alice.import_files(save(honest), save(lying)))
    assert "unpacks to more than the limit" in too_large and "damaged" in damaged
    assert alice.sessions() == []


@pytest.mark.parametrize("write", [json.dumps, lambda chats: lines(*chats).decode()], ids=["array", "lines"])
def test_a_conversation_over_the_limit_is_named_and_the_rest_land(alice, save, monkeypatch, write):
    monkeypatch.setattr(limits, "CONVERSATION_BYTES", 100_000)
    large = chain(*map(str, range(2000)))
    report = alice.import_files(save(write([chain("a"), large, chain("b"), large, chain("c")]).encode()))
    assert [" 2: It is larger" in causes(report)[0], " 4: It is larger" in causes(report)[1]] == [True, True]
    assert branches_of(alice) == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize(
    ("rest", "last_cause"),
    [
        (" " * 500_000, "item 2: It is larger"),
        ("," + json.dumps({"x": [0] * 60_000}), "item 2: It is larger"),
        (("," + json.dumps({"x": ["x" * 1000] * 300})) * 9, "Nothing after them"),
    ],
    ids=["white space", "small values", "many large ones"],
)
def test_reading_ends_though_a_file_passes_the_limit_in_odd_ways(alice, save, monkeypatch, rest, last_cause):
    monkeypatch.setattr(limits, "CONVERSATION_BYTES", 100_000)
    report = alice.import_files(save(f"[{json.dumps(chain('a'))}{rest}]".encode()))
    assert last_cause in causes(report)[-1]
    assert branches_of(alice) == [["a"]]


def test_bad_conversations_are_named_while_good_ones_land_and_a_rerun_adds_nothing(alice, save):
    bad = {
        "mapping must be an object": {"title": "Bad", "mapping": 5},
        "form a loop": chatgpt(("a", "b", node("user", "a")), ("b", "a", node("user", "b")), title="Bad"),
        "create_time is not a time": chain("a", create_time="01/02/2026", title="Bad"),
        "author must be an object": chatgpt(("a", None, {"author": "robot"}), title="Bad"),
        "no messages in a known format": {"title": "Bad"},
        "content is invalid": {"title": "Bad", "messages": [user("fine"), user(5)]},
        "nested too deeply": {"title": "Bad", "messages": [user("a") | {"x": json.loads("[" * 130 + "]" * 130)}]},
    }
    paths = save([*bad.values(), chain("a")]), save(b'{"messages": [\n' + lines([user("b")], [user("c")]) + b"\xff\n")
    report = alice.import_files(*paths)
    for number, cause in enumerate(bad, start=1):
        assert any(f'0.json, item {number} ("Bad"): ' in one and cause in one for one in causes(report)), cause
    for cause in ("line 1: It is not valid JSON", "line 4: It is not UTF-8"):
        assert any(cause in one for one in causes(report))
    assert (report["ok"], len(report["failures"]), branches_of(alice)) == (False, 9, [["a"], ["b"], ["c"]])
    assert counts(alice.import_files(*paths)) == {"unchanged": 3}


def test_a_conversation_whose_later_part_fails_is_named_as_partial(alice, save, monkeypatch):
    monkeypatch.setattr(parts, "BATCH_ITEMS", 1)
    monkeypatch.setattr(limits, "MESSAGES_PER_SESSION", 1)
    report = alice.import_files(save(chain("a", "b", "c")))
    assert (len(report["failures"]), [one["session_id"] for one in report["partial"]]) == (1, [only_chat(alice).id])


def test_a_long_conversation_with_a_bad_end_stores_nothing(alice, save):
    report = alice.import_files(save([*[user("fine")] * 2100, user(5)]))
    assert "entries[2100]" in causes(report)[0] and alice.sessions() == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"[]", "known format"),
        (b'{"theme": "dark"}', "known format"),
        (b"zqsecret", "not valid JSON"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>zqsecret", "chat.html, not a chat export. Import the zip"),
        (b"\x89PNG\r\n\x1a\n", "a picture, not a chat export"),
        (b"\xff\xd8\xff\xe0", "a picture, not a chat export"),
        (b"\0\0\0\x18ftypheic", "a picture, not a chat export"),
        (b"%PDF-1.7 zqsecret", "a PDF, not a chat export"),
        (b'{"data_files": [{"export_url": "https://example.org/zqsecret"}]}', "Download the zips"),
        (b'[{"parts": [{"sku": 1}]}, {"type": "order", "data": {}}]', "known format"),
        (json.dumps(chain("a")).encode("utf-16"), "UTF-16"),
        ('[{"role": "user", "content": "zqsecret é"}]'.encode("latin-1"), "not UTF-8"),
        (b'[{"role": "user", "content": "a"}, {"role": "us', "cut short"),
        (b'[{"role": %b}]' % (b"[" * 3000 + b"]" * 3000), "known format"),
        (b'[{"mapping": %b}]' % (b"9" * 200_000), "mapping must be an object"),
        (b"9" * 5000, "known format"),
        (b'{"chatkeep":{"version":1}}\n{"session":{"entries":1}}\n{"entry":{}}\n{"end":{"sessions":1}}', "known field"),
        (b"[" * 100_000, "nested more than"),
        (zipped(ACCOUNT)[:-40], "zip is damaged"),
        (zipped({"image.png": ""}), "no JSON file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_chats_is_a_failure_that_names_the_cause(alice, save, content, cause):
    report = alice.import_files(save(content))
    [found] = causes(report)
    assert cause in found and "zqsecret" not in found
    assert not report["ok"] and alice.sessions() == []
