"""Each expectation here holds embedded on both databases and over HTTP."""

import inspect
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chatkeep
from chatkeep import Chatkeep, errors
from chatkeep.api.native import api as native_api
from chatkeep.client.caller import Caller
from chatkeep.server.routes import all_endpoints
from tests.support.api import assistant, named, texts, user
from tests.support.servers import make_key

MAY = datetime(2026, 5, 6, 14, tzinfo=timezone(timedelta(hours=2)))


def ids(found):
    return [one["id"] for one in found]


def test_every_native_route_is_reached_and_answers_with_its_declared_fields(
    keep, alice, user_name, monkeypatch, tmp_path
):
    reached, request = set(), Caller.request
    monkeypatch.setattr(
        Caller,
        "request",
        lambda self, handler, *path, **rest: reached.add(handler) or request(self, handler, *path, **rest),
    )
    chat = alice.session("trip")
    [entry] = chat.append(named("a"))
    assert chat.replace_message("a", user("a")) == chat.message("a") == entry
    assert chat.transcript() == [user("a")]
    chat.set_diagram("mermaid", "graph LR")
    assert chat.set_summary("Gist", through_id="a") == chat.summary()
    chat.delete_summary()
    assert chat.context()["messages"] == chat.context(count_tokens=len)["messages"] == [user("a")]
    metric = chat.add_metric("score", {"value": 1.5}, message_id="a", run_id="r")
    assert chat.metrics() == [metric]
    assert chat.diagram() == {"format": "mermaid", "content": "graph LR"}
    assert chat.fork(id="copy").messages() == [entry]
    chat.export(tmp_path / "trip.jsonl")
    alice.export(tmp_path / "all.jsonl")
    report = alice.import_files(tmp_path)
    with chat.reply() as reply:
        reply.write("Hi")
    assert chat.cancel() is None
    [opened] = chat.events(follow=False)
    chat.delete_message("a")
    assert chat.extend(named("b", "c")) == 2
    chat.clear()
    chat.delete()
    copy = alice.session("copy", create=False)
    assert [copy.update(title="B")] == alice.sessions()
    [listed] = [one for one in keep.users(session_id="copy") if one["user"] == user_name]
    assert listed["id"] == alice.info()["id"]
    for result, kind in [
        (entry, chatkeep.Entry),
        (opened, chatkeep.Event),
        (metric, chatkeep.Metric),
        (alice.search("a")[0], chatkeep.Hit),
        (report, chatkeep.ImportReport),
        (listed, chatkeep.UserInfo),
        (copy.info(), chatkeep.SessionInfo),
        (alice.info(), chatkeep.Me),
        (alice.token(), chatkeep.Token),
        (erasure := alice.erase(), chatkeep.Erasure),
    ]:
        assert result.keys() - {"private_metadata"} == kind.__required_keys__
    assert erasure == {"app": "default", "user": user_name, "status": "erased"}
    assert alice.sessions() == []
    unreached = {one.handler for one in all_endpoints() if one.api is native_api} - reached
    assert {handler.__module__ for handler in unreached} <= {"chatkeep.api.checkpoints"}  # The checkpointer's.


@pytest.mark.parametrize("name", ["Chatkeep", "User", "Chat"])
def test_sync_and_async_have_the_same_methods_and_parameters(name):
    def methods(kind):
        found = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(method).parameters for name, method in found if name[0] != "_"}

    assert methods(getattr(chatkeep, name)) == methods(getattr(chatkeep, f"Async{name}"))


def test_branches_are_made_read_and_switched(chat):
    chat.append(*named("a", "b"))
    chat.append(named("c"), parent_id="a", expected_head_id="b")
    assert ids(chat.messages()) == ["a", "c"]
    assert ids(chat.messages(branches="all")) == ["a", "b", "c"]
    assert ids(chat.fork("b").messages()) == ["a", "b"]
    chat.append(named("d"), parent_id=None)
    assert ids(chat.messages()) == ["d"]
    assert chat.update(head_id="b")["message_count"] == 2


def test_update_changes_only_what_is_given(alice):
    chat = alice.create_session(title="T", project="p", created_at=MAY, messages=[user("Hi")])
    before = chat.info()
    assert (before["created_at"], before["preview"]) == ("2026-05-06T12:00:00.000000Z", "Hi")
    assert chat.update(project=None, pinned=True) == {**before, "project": None, "pinned": True}


def test_each_filter_narrows_the_list(alice):
    odd = {"a[b]&=": "+ %20é", "": "", "cut": "\ud83d"}
    alice.create_session("old", project="null", agent_type="x", metadata=odd, created_at=MAY).update(archived=True)
    alice.create_session("new").update(pinned=True)
    later = MAY + timedelta(seconds=1)
    for only_old in [
        {"project": "null"},
        {"agent_type": "x"},
        {"metadata": odd},
        {"archived": True},
        {"pinned": False},
        {"created_before": later},
        {"updated_before": later.astimezone(UTC).isoformat()},
    ]:
        assert ids(alice.sessions(**only_old)) == ["old"], only_old
    for only_new in [{"created_after": later}, {"updated_after": later}, {"limit": 1, "order": "created"}]:
        assert ids(alice.sessions(**only_new)) == ["new"], only_new


@pytest.mark.parametrize(
    "name", ["a/b", "/", "../me", "a/../b", "%2F", "100%", "a?b#c", "{x}", "a  b+", "æ日本🚆", "🚆" * 240]
)
def test_odd_names_work_for_users_sessions_messages_and_keys(keep, user_name, name):
    owner = keep.user(f"{user_name[-12:]}{name}")
    chat = owner.session(name)
    chat.append(named(name, "kept"), idempotency_key=name)
    chat.delete_message(name)
    assert (ids(owner.sessions()), ids(chat.messages())) == ([name], ["kept"])
    assert owner.info()["user"] == f"{user_name[-12:]}{name}"


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=25)
@given(value=_VALUES)
def test_any_json_comes_back_as_it_went_in(chat, value):
    message = {**user("Hi"), "extra": value}
    chat.append(message)
    assert repr(chat.messages(latest=1)[0]["message"]) == repr(message)


def test_half_an_emoji_becomes_a_replacement_character(chat):
    chat.append(user("cut \ud83d"), user("\\\ude00"))
    assert texts(chat.messages()) == ["cut \ufffd", "\\\ufffd"]


def test_reads_page_by_themselves_in_both_directions(chat):
    numbers = [str(number) for number in range(2100)]
    for start in range(0, 2100, 700):
        chat.append([assistant(number) for number in numbers[start : start + 700]])
    assert texts(chat.messages()) == numbers
    for count in (0, 1, 1000, 1001, 2050, 5000):
        assert texts(chat.messages(limit=count)) == numbers[:count]
        assert texts(chat.messages(latest=count)) == numbers[max(0, 2100 - count) :]


def test_the_other_lists_page_by_themselves(keep, alice, user_name, monkeypatch):
    monkeypatch.setattr("chatkeep.client.caller.PAGE_ITEMS", 2)
    chats = [alice.session(name) for name in "abcde"]
    metrics = [chats[0].add_metric("n", {"n": number}) for number in range(5)]
    owners = [f"{user_name}-{number}" for number in range(3)]
    for owner in owners:
        keep.user(owner).session(user_name)
    assert ids(alice.sessions()) == list("edcba")
    assert ids(alice.sessions(limit=3)) == list("edc")
    assert chats[0].metrics() == metrics
    assert [one["user"] for one in keep.users(session_id=user_name)] == owners


def test_a_user_key_needs_no_name_and_reaches_nobody_else(http_server, user_name, monkeypatch):
    monkeypatch.setenv("CHATKEEP_KEY", make_key(http_server.store, "--user", user_name))
    with Chatkeep(http_server.url) as keep:
        assert keep.user().info()["user"] == user_name
        for refused in (keep.user("other").sessions, keep.user(app="other").sessions, keep.users):
            with pytest.raises(errors.Forbidden):
                refused()


def test_an_embedded_store_and_a_live_server_share_one_file(http_server, user_name):
    with Chatkeep(http_server.url, key=http_server.service_key) as remote:
        far = remote.user(user_name).session("trip")
        with Chatkeep(http_server.store) as embedded:
            near = embedded.user(user_name).session("trip")
            near.append(user("near"))
            far.append(user("far"))
            assert near.messages() == far.messages()
            token = embedded.user(user_name).token()["token"]
        far.append(user("after"))
    with Chatkeep(http_server.url, key=token) as browser:
        assert texts(browser.user().session("trip").messages()) == ["near", "far", "after"]
