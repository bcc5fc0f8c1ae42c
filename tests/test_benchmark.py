"""The HTTP benchmark's harness, on Chatkeep alone. Nothing here depends on how fast anything is."""

import dataclasses
import shutil
from xml.etree import ElementTree

import pytest

from benchmarks.http import chart, contest, load, report
from benchmarks.http.apis import Session
from benchmarks.http.operations import OPERATIONS
from benchmarks.http.ours import DIALECTS, Chatkeep, Floor, Native
from benchmarks.scale.stores import SizedStore, messages
from chatkeep import Chatkeep as Keep
from tests.support.needs import unavailable
from tests.support.stores import count, on_store, problems

BY_COUNT = {"seconds": 60, "most": 8}


@pytest.fixture(scope="module", autouse=True)
def wrk():
    return shutil.which("wrk") or unavailable(load.HOW_TO_GET)


@pytest.fixture(scope="module")
def chatkeep(tmp_path_factory):
    server = Chatkeep(tmp_path_factory.mktemp("benchmark"), "sqlite", DIALECTS, users=2)
    with contest.running([server], starts=1):
        yield server


def run(server, key):
    operation = OPERATIONS[key]
    small = dataclasses.replace(operation, sessions=operation.count if key == "list" else 2)
    return contest.time_operation(small, [server], seconds=0.01, rounds=1)


@pytest.mark.parametrize("key", OPERATIONS)
def test_every_api_passes_the_checks_and_gets_a_rate(chatkeep, key):
    results = run(chatkeep, key)
    assert {result.failure for result in results.values()} == {None}
    assert all(result.median("rate") > 0 for result in results.values())


@pytest.mark.parametrize(
    ("key", "method", "wrong_request", "reason"),
    [
        ("read-100", "read", lambda api, session: api.newest(session, 99), "read 99 messages"),
        ("rename", "rename", lambda api, session, _: api.get(session), "not stored"),
        # Only the first user's appends are real, so the sample passes and every timed answer is 2xx.
        (
            "append",
            "append",
            lambda api, session, text: api.append(session, text) if session.user == "user-0" else api.get(session),
            "are lost",
        ),
    ],
)
def test_a_wrong_answer_is_reported_in_place_of_a_rate(chatkeep, monkeypatch, key, method, wrong_request, reason):
    monkeypatch.setattr(chatkeep.api, method, lambda *args: wrong_request(Native(chatkeep), *args))
    monkeypatch.setattr(contest, "apply_load", lambda *args, **limits: load.apply_load(*args, **limits | BY_COUNT))
    results = run(chatkeep, key)
    assert reason in results[chatkeep.name].failure
    assert f"| {chatkeep.name} | failed |" in report.render([], {}, {key: results})


def test_errors_under_load_are_counted(chatkeep):
    missing = chatkeep.api.get(Session("user-0", length=0))
    with chatkeep.awake():
        turn = load.apply_load(chatkeep.port, [missing], connections=1, **BY_COUNT)
    assert turn.failure == "1 of 1 not 2xx"


def test_the_floor_passes_the_same_checks(tmp_path):
    with contest.running([floor := Floor(tmp_path, "sqlite", [], users=2)], starts=1):
        assert {key: run(floor, key)[floor.name].failure for key in OPERATIONS} == dict.fromkeys(OPERATIONS)


def test_the_chart_shows_the_rate(chatkeep):
    results = {"rename": run(chatkeep, "rename")}
    label = f"{results['rename'][chatkeep.name].median('rate'):,.0f} {chatkeep.name}"
    assert label in [shape.text for shape in ElementTree.fromstring(chart.draw(results))]


def test_a_store_that_is_filled_by_copying_is_sound_but_for_its_search_index(tmp_path):
    sized = SizedStore(tmp_path, "sqlite", 3000, long_length=20)
    sized.folder.mkdir()
    sized.prepare()
    assert count(sized.store, "messages") == 4020
    assert [problem for problem in on_store(sized.store, problems) if "index" not in problem] == []
    with Keep(sized.store) as keep:
        assert [one["message"] for one in keep.user("user-2").session("chat-1").messages()] == messages(10, 10)
