"""Chatkeep's own format loses nothing."""

import json
import tempfile
from datetime import UTC
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatkeep import Chatkeep
from chatkeep.errors import NotFound
from chatkeep.transfer import parts
from tests.support.api import body, create, named, session_path, texts, user
from tests.support.keeps import new_name
from tests.support.stores import on_store, problems
from tests.transfer.samples import causes, counts
from tests.unit.strategies import json_values, messages, tricky_text

names = st.text("ab/ é~", min_size=1, max_size=3)
objects = st.dictionaries(tricky_text, json_values, max_size=2)
moments = st.datetimes(timezones=st.just(UTC))
bodies = st.one_of(
    st.fixed_dictionaries({"message": messages}),
    st.just({"format": "responses", "message": {"type": "reasoning", "summary": []}}),
    st.just({"format": "langchain", "message": {"type": "human", "data": {"content": "Hi"}}}),
)
fields = st.fixed_dictionaries(
    {},
    optional={
        "created_at": moments,
        "run_id": names,
        "step_id": names | st.integers(0, 9),
        "metadata": st.dictionaries(tricky_text, tricky_text, max_size=2),
        "custom_data": objects,
        "response_metadata": objects,
        "time_is_estimated": st.booleans(),
    },
)
actions = st.sampled_from(["append", "append", "branch", "branch", "delete", "move", "metric"])
steps = st.lists(st.tuples(actions, st.integers(0, 9), bodies, fields), max_size=8)
labels = st.fixed_dictionaries(
    {},
    optional={
        "title": st.sampled_from(["New Chat", "# Tog 🚆"]),
        "project": names,
        "agent_type": names,
        "metadata": st.dictionaries(names, names, max_size=2),
        "pinned": st.booleans(),
        "archived": st.booleans(),
    },
)
sessions = st.dictionaries(names, st.tuples(labels, steps, st.none() | tricky_text), min_size=1, max_size=2)


@pytest.fixture(scope="module")
def both(postgres, tmp_path_factory):
    locations = [str(tmp_path_factory.mktemp("both") / "store.db"), postgres.new_database()]
    with Chatkeep(locations[0]) as first, Chatkeep(locations[1]) as second:
        yield first, second
    assert [on_store(location, problems) for location in locations] == [[], []]


def fill(chat, changes, steps, diagram):
    chat.update(**changes)
    ids = [None]
    for action, choice, message, extra in steps:
        target = ids[choice % len(ids)]
        if action in ("append", "branch"):
            ids.append(chat.append(message | extra, **({"parent_id": target} if action == "branch" else {}))[0]["id"])
        elif action == "move":
            chat.update(head_id=target)
        elif action == "metric":
            chat.add_metric("score", extra.get("custom_data", {}), message_id=target, run_id=extra.get("run_id"))
        elif target is not None:
            chat.delete_message(target)
            ids.remove(target)
    if diagram is not None:
        chat.set_diagram("dot", diagram)


def shown(owner):
    """All that the API shows, less the numbers that a store gives out."""
    found = []
    for session in owner.sessions(order="created"):
        chat = owner.session(session["id"])
        found += [session | {"number": 0}, *(metric | {"id": 0} for metric in chat.metrics())]
        found += [[entry | {"seq": 0} for entry in chat.messages(branches=which)] for which in ("all", "current")]
        try:
            found.append(chat.diagram())
        except NotFound:
            found.append(None)
    return json.dumps(found)


@settings(max_examples=30)
@given(sessions, st.booleans(), st.sampled_from([1, 3, 2000]))
def test_export_import_on_the_other_database_and_export_again_is_equal(both, sessions, is_reversed, part_items):
    source, target = (keep.user(new_name()) for keep in (reversed(both) if is_reversed else both))
    for session_id, contents in sessions.items():
        fill(source.session(session_id), *contents)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "BATCH_ITEMS", part_items)
        first, second = Path(folder, "first"), Path(folder, "second")
        source.export(first)
        assert counts(target.import_files(first)) == {"created": len(sessions)}
        for owner in (source, target):
            assert counts(owner.import_files(first)) == {"unchanged": len(sessions)}
        target.export(second)
        assert first.read_bytes() == second.read_bytes()
    assert shown(source) == shown(target)


def test_a_message_travels_byte_for_byte_however_deep(server, api, tmp_path):
    message = b'{"z":1.50,"role":"user","big":1e999,"content":"\\u00e9\\u0000\\/","a":%b}' % (b"[" * 125 + b"]" * 125)
    create(api, "s")
    assert api.post(session_path("s", "/messages"), content=b'{"messages":[%b]}' % message).status_code == 201
    (path := tmp_path / "export").write_bytes(api.get("/v1/export").content)
    name = new_name()
    with Chatkeep(server.url, key=server.service_key) as remote:
        assert remote.user(name).import_files(path)["ok"]
    copy = server.as_user(name)
    assert message in copy.get(session_path("s", "/messages")).content
    assert body(copy.get(session_path("s")))["message_count"] == 1


def test_a_session_longer_than_a_page_and_a_batch_travels_through_every_transport(keep, tmp_path):
    source, target = keep.user(new_name()), keep.user(new_name())
    chat = source.create_session("a/b", messages=named("root", "kept"))
    for parent in ("root", "kept", "root"):
        chat.append([user("x" * 300)] * 800, parent_id=parent)
    chat.update(head_id="kept")
    chat.export(path := tmp_path / "export")
    seen = []
    assert target.import_files(path, progress=lambda *sizes: seen.append(sizes))["messages_added"] == 2402
    assert shown(source) == shown(target)
    assert seen == sorted(seen) and seen[0][0] > 0 and seen[-1] == (path.stat().st_size,) * 2
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_file_that_is_cut_or_lacks_a_line_is_named_and_only_whole_sessions_land(embedded, alice, save, tmp_path):
    for session_id in "ab":
        alice.create_session(session_id, messages=named("1", "2"))
    alice.export(path := tmp_path / "export")
    whole = path.read_bytes().splitlines(keepends=True)
    damaged = [(whole[:end], (end > 4) + (end > 8)) for end in range(1, 10)]
    damaged += [(whole[:at] + swap + whole[at + 1 :], 1) for at in range(1, 9) for swap in ([], [b'{"ent\n'])]
    damaged += [(whole[:1] + whole[5:], 1), ([b'{"chatkeep":{"version":3}}\n', *whole[1:]], 0)]
    for kept, landed in damaged:
        target = embedded.user(new_name())
        assert causes(target.import_files(save(b"".join(kept))))
        assert [texts(target.session(one["id"]).messages()) for one in target.sessions()] == [["1", "2"]] * landed
