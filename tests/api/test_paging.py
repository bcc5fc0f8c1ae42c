"""Cursors over a session's messages."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import (
    append,
    body,
    change,
    create,
    entries,
    error,
    named,
    pages,
    session_path,
    texts,
    user,
)

MESSAGES = session_path("s", "/messages")


@pytest.fixture(autouse=True)
def seven(api):
    create(api, "s", messages=named(*"abcdefg"))


def paged(api, **params):
    return ["".join(texts(page)) for page in pages(api, MESSAGES, **params)]


def cursor_after(api, **params):
    return body(api.get(MESSAGES, params=params))["next_cursor"]


def delete(api, names):
    for name in names:
        body(api.delete(f"{MESSAGES}/{name}"))


def test_pages_run_forwards_and_latest_runs_backwards(api):
    assert paged(api, limit=3) == ["abc", "def", "g"]
    assert paged(api, latest=3) == paged(api, latest=5, limit=3) == ["efg", "bcd", "a"]
    assert paged(api, limit=7) == paged(api, latest=7) == paged(api, latest=1000) == ["abcdefg"]


def test_default_page_is_100(api):
    append(api, "s", *[user("x")] * 94)
    assert [len(page) for page in paged(api)] == [100, 1]


def test_cursor_alone_keeps_direction_and_size_and_limit_changes_the_size(api):
    assert paged(api, cursor=cursor_after(api, latest=2)) == ["de", "bc", "a"]
    assert paged(api, cursor=cursor_after(api, latest=2), limit=4) == ["bcde", "a"]


def test_whole_tree_pages_in_stored_order_without_deleted_messages(api):
    append(api, "s", *named(*"xy"), parent_id="b")
    delete(api, "d")
    assert paged(api, branches="all", limit=3) == ["abc", "efg", "xy"]
    assert paged(api, branches="all", latest=3) == ["gxy", "cef", "ab"]
    assert paged(api, limit=3) == ["abx", "y"]
    assert paged(api, latest=3) == ["bxy", "a"]


def test_forward_cursor_follows_appends_and_backward_one_ignores_them(api):
    forward, backward = cursor_after(api, limit=3), cursor_after(api, latest=3)
    append(api, "s", *named(*"hij"))
    assert paged(api, cursor=forward) == ["def", "ghi", "j"]
    assert paged(api, cursor=backward) == ["bcd", "a"]


@pytest.mark.parametrize("parent", [None, "a", "c", "f"])
def test_cursors_stay_on_an_abandoned_branch(api, parent):
    forward, backward = cursor_after(api, limit=2), cursor_after(api, latest=2)
    append(api, "s", *named(*"xyz"), parent_id=parent)
    assert paged(api, cursor=forward) == ["cd", "ef", "g"]
    assert paged(api, cursor=backward) == ["de", "bc", "a"]


def test_cursors_stay_on_their_branch_when_an_older_one_becomes_current(api):
    append(api, "s", *named(*"wxyz"), parent_id="b")
    forward, backward = cursor_after(api, limit=1), cursor_after(api, latest=1)
    change(api, "s", head_id="g")
    assert "".join(paged(api, cursor=forward)) == "bwxyz"
    assert "".join(paged(api, cursor=backward)) == "yxwba"


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_cursors_pass_over_deleted_messages(api, is_abandoned):
    forward, backward = cursor_after(api, limit=2), cursor_after(api, latest=2)
    if is_abandoned:
        append(api, "s", user("x"), parent_id="a")
    delete(api, "ceg")
    assert paged(api, cursor=forward) == ["df"]
    assert paged(api, cursor=backward) == ["bd", "a"]


def test_forward_cursor_reaches_what_followed_its_deleted_last_message(api):
    cursor = cursor_after(api, limit=6)
    append(api, "s", *named(*"hi"))
    delete(api, "g")
    assert paged(api, cursor=cursor) == ["hi"]


def test_forward_cursor_skips_nothing_when_its_branch_is_cut_back_into_an_older_one(api):
    append(api, "s", *named(*"xy"), parent_id="e")
    cursor = cursor_after(api, limit=6)
    delete(api, "xy")
    change(api, "s", head_id="g")
    assert paged(api, cursor=cursor) == ["fg"]


def test_reader_beside_writers_sees_no_gap_and_no_repeat(api):
    with ThreadPoolExecutor(3) as pool:
        writes = [pool.submit(append, api, "s", user("x"), user("y")) for _ in range(45)]
        while True:
            is_last_pass = all(write.done() for write in writes)
            forward = [one["seq"] for one in entries(api, "s", limit=4)]
            backward = [one["seq"] for page in pages(api, MESSAGES, latest=4) for one in reversed(page)]
            assert forward == list(range(1, len(forward) + 1))
            assert backward == list(range(len(backward), 0, -1))
            if is_last_pass:
                break
    assert len(forward) == len(backward) == 97


def test_cursor_of_another_list_or_a_deleted_namesake_is_refused(api):
    create(api, "else", messages=named(*"ab"))
    own, of_sessions = cursor_after(api, limit=1), body(api.get("/v1/sessions?limit=1"))["next_cursor"]
    body(api.delete(session_path("s")))
    create(api, "s", messages=named(*"ab"))
    for path, cursor in [
        (MESSAGES, own),
        (MESSAGES, of_sessions),
        (MESSAGES, ""),
        (session_path("else", "/messages"), own),
        (session_path("s", "/metrics"), own),
        ("/v1/sessions", own),
    ]:
        assert error(api.get(path, params={"cursor": cursor}), 422)["param"] == "cursor"


def test_page_of_large_entries_ends_early_and_loses_none(api):
    create(api, "large")
    for letter in "abc":
        append(api, "large", user(letter * 11 * 2**20))
    for params, expected in [({"limit": 10}, ["ab", "c"]), ({"latest": 10}, ["bc", "a"])]:
        found = pages(api, session_path("large", "/messages"), **params)
        assert ["".join(text[0] for text in texts(page) if len(text) == 11 * 2**20) for page in found] == expected
    body(api.delete(session_path("large")))
