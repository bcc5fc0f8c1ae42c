"""Secrets are not stored, stored bytes are not run, and bad requests store nothing."""

import base64
import copy
import sys

import msgspec
import pytest
from cryptography.fernet import Fernet
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from chatkeep.errors import ConfigurationError, InvalidRequest
from chatkeep.langgraph import ChatkeepSaver
from tests.checkpointer.graphs import STATES, chain, echo, history_of, on, only_on, state_texts, stored_bytes, talk
from tests.support.api import body, checkpoint_update, error, thread, user

SECRETS = {
    "api_key": "zq1",
    "openaiApiKey": "zq2",
    "dsn": "postgresql://me:zq3@db/chat",
    "x-upstream": "Bearer zq4aaaaaaaaaaaaaaaaaaaa",
    "client_secret": "zq5",
    "stripe_key": "zq7f3b9c2d8e1a4f6b7c9d0e2f",
    "provider": "sk-zq8aaaaaaaaaaaaaaaaaaaaaa",
    "DB_PASSWORD": "zq9",
}
HARMLESS = {
    "tenant": "acme",
    "model": "gpt-5",
    "secretary": "Ann",
    "author": "Bo",
    "max_tokens": 5,
    "token_budget": 9,
    "cache_key": "en-GB",
    "page_token": "p2",
    "cookie_consent": "all",
    "has_password": True,
    "compass": "north",
}
PATH = "/v1/sessions/t/checkpoints"


@only_on("sqlite")
@pytest.mark.parametrize("way", ["run", "import"])
def test_secrets_are_in_no_row(keep, user_name, location, way):
    saver = ChatkeepSaver(keep, user_name, keep_configurable=["invite_token"])
    first = saver if way == "run" else InMemorySaver()

    def call_another_thread(values):
        talk(chain(first), "aside", config=on("other"))
        return echo(values)

    graph = chain(first, chain(None), call_another_thread)
    config = {**on(**SECRETS, **HARMLESS, invite_token="gold"), "metadata": {"auth_token": "zq6"}}
    talk(graph, "hi", config=config)
    graph.update_state(config, None, as_node="n1")
    if way == "import":
        saver.import_threads(first)

    assert b"zq" not in stored_bytes(location, user_name)
    kept = {**HARMLESS, "invite_token": "gold"}
    assert kept.items() <= list(saver.list(on()))[-1].metadata.items()
    assert len(list(saver.list(on(), filter=kept))) == len(list(first.list(on(), filter=kept))) > 0


@only_on("sqlite")
def test_leaving_out_a_secret_is_not_silent(saver, caplog):
    talk(chain(saver), "hi", config=on(warehouse_token="zq1"))
    assert "'warehouse_token' looks secret" in caplog.text and "zq1" not in caplog.text
    with pytest.raises(InvalidRequest, match="keep_configurable"):
        list(saver.list(on(), filter={"warehouse_token": "zq1"}))


class Cipher:
    def __init__(self):
        self._fernet = Fernet(Fernet.generate_key())

    def encrypt(self, plaintext):
        return "fernet", self._fernet.encrypt(plaintext)

    def decrypt(self, name, ciphertext):
        return self._fernet.decrypt(ciphertext)


@pytest.mark.parametrize("state", STATES)
def test_an_encrypting_serializer_leaves_no_text_and_no_transcript(keep, user_name, chat, location, state):
    saver = ChatkeepSaver(keep, user_name, serde=EncryptedSerializer(Cipher()))
    graphs = [chain(one, state=STATES[state]) for one in (saver, InMemorySaver())]
    for graph in graphs:
        talk(graph, "zq.1", "zq.2 " * 40, "zq.3", config=on(note="zq.4"))
    assert history_of(graphs[0]) == history_of(graphs[1])
    assert chat.messages() == []
    assert b"zq." not in stored_bytes(location, user_name)


@only_on("sqlite")
def test_a_thread_in_plain_text_goes_on_under_an_encrypting_serializer(keep, saver):
    talk(chain(saver), "a")
    graph = chain(ChatkeepSaver(keep, saver.user, serde=EncryptedSerializer(Cipher())))
    talk(graph, "b")
    assert state_texts(graph) == ["a", "re a", "b", "re b"]


class Verbatim(JsonPlusSerializer):
    """Stores a `bytes` value as if it were msgpack."""

    def dumps_typed(self, value):
        return ("msgpack", value) if isinstance(value, bytes) else super().dumps_typed(value)


@only_on("http")
@pytest.mark.parametrize("code", [0, 1, 2, 4, 5])
def test_what_stored_bytes_name_is_neither_imported_nor_called(keep, saver, web, tmp_path, monkeypatch, code):
    made = tmp_path / "made"
    (tmp_path / "never_imported.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    argument = {0: str(made), 1: [str(made)]}.get(code, {"name": str(made)})  # As each kind of call takes it.
    calls = [
        msgspec.msgpack.Ext(code, msgspec.msgpack.encode([module, "makedirs", argument]))
        for module in ("os", "never_imported")
    ]
    checkpoint = {**empty_checkpoint(), "channel_values": {"messages": msgspec.msgpack.encode(calls)}}
    ChatkeepSaver(keep, saver.user, serde=Verbatim()).put(on(), checkpoint, {}, {"messages": 1})

    assert thread(web, "t") == []
    saver.copy_thread("t", "copy")
    saver.prune(["t"])
    with pytest.raises(ConfigurationError, match=r"os\.makedirs"):
        saver.get_tuple(on())
    keep.user(saver.user).export(tmp_path / "export")
    assert not made.exists() and "never_imported" not in sys.modules

    JsonPlusSerializer(allowed_msgpack_modules=True).loads_typed(("msgpack", msgspec.msgpack.encode(calls[:1])))
    assert made.exists()


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[step], (*path, step))


def with_value(document, path, value):
    if not path:
        return value
    changed = copy.copy(document)
    changed[path[0]] = with_value(document[path[0]], path[1:], value)
    return changed


def full_update():
    update = checkpoint_update("hi") | {"namespace": "", "epoch": None}
    update["pieces"][0] |= {"format": "chat", "is_anonymous": False}
    update["checkpoint"] |= {"transcript_channel": "notes", "parent_id": None}
    update["writes"][0][4] = ["msgpack", "kA==", [[["key"], 0, [[10**9, 1]], {"0": "user"}]], 0]
    return update


def test_no_value_in_any_field_gives_a_server_error(api):
    odd = [None, -1, 2**64, -(2**64), "\0", "é" * 3000, "0001-01-01T00:00:00+01:00", [], {str(2**64): "x"}]
    statuses = {}
    for path in places_in(full_update()):
        for value in odd:
            session_path = f"/v1/sessions/{len(statuses)}"
            status = api.put(f"{session_path}/checkpoints", json=with_value(full_update(), path, value)).status_code
            after = api.get(f"{session_path}/checkpoints").status_code
            statuses[path, repr(value)[:30]] = (status, after)
    assert {
        key: found for key, found in statuses.items() if found not in [(200, 200), (400, 404), (410, 404), (422, 404)]
    } == {}


@pytest.mark.parametrize(
    "query", ["namespace=%00", "checkpoint_id=", "cursor=x", "limit=0", "before=%00", "keep=all", "history_of=x"]
)
def test_a_bad_query_is_refused(api, query):
    body(api.put(PATH, json=full_update()))
    for response in (api.get(f"{PATH}?{query}"), api.delete(f"{PATH}?{query}"), api.get(f"/v1/checkpoints?{query}")):
        assert response.status_code in (400, 422)


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("hi", [[10**9, 10**12]]),
        ("hi", [[10**9, 1]] + [[-1, 1]] * 50_000),
        ("x" * 10**6, [[10**9, 1]] + [[-1, 1]] * 99),
    ],
    ids=["long run", "many repeats", "large repeats"],
)
def test_a_small_request_cannot_ask_for_unbounded_work(api, text, runs):
    update = full_update() | {"writes": [], "pieces": [{"id": "m", "message": user(text), "is_anonymous": True}]}
    update["checkpoint"]["state"][2] = {"notes": ["null", "", []]}
    body(api.put(PATH, json=update))
    update["checkpoint"]["state"][2] = {"notes": ["msgpack", base64.b64encode(b"\x90").decode(), [[[], 0, runs]]]}
    update["checkpoint"]["parent_id"], update["checkpoint_id"] = "c0", "c1"

    assert error(api.put(PATH, json=update), 422)["code"] == "limit_exceeded"
    assert thread(api, "t") == []


def test_a_request_holds_the_writes_of_one_task(api):
    writes = [[task, "", 0, "notes", ["null", ""]] for task in "ab"]
    assert error(api.put(PATH, json={"checkpoint_id": "c", "writes": writes}), 422)["param"] == "writes"
