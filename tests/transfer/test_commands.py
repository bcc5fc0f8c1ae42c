"""`chatkeep import` and `chatkeep export`."""

import json

from tests.support.stores import count
from tests.transfer.samples import chain, node, thread


def test_import_makes_the_store_and_export_reads_it(succeeds, fails, save, store, tmp_path):
    who, path = ("--user", "ann", "--db", store), save([chain("a", "b")])
    assert "Conversations: 1 new.\nMessages to add: 2." in succeeds("import", path, "--dry-run", *who)
    assert "no Chatkeep store" in fails("export", *who)
    assert succeeds("import", path, "--project", "old", *who) == "Conversations: 1 new.\nMessages added: 2.\n"
    assert succeeds("import", path, *who) == "Conversations: 1 already there.\nMessages added: 0.\n"
    succeeds("import", path, "--dry-run", "--user", "bob", "--db", store)
    assert count(store, "owners") == 1
    [session] = json.loads(succeeds("sessions", "--project", "old", "--json", *who))
    assert succeeds("export", "--output", "out.jsonl", *who) == ""
    assert succeeds("export", "--session", session["id"], *who) == (tmp_path / "out.jsonl").read_text()
    assert succeeds("export", "--format", "markdown", *who).startswith("# Trains\n")
    assert "no such session" in fails("export", "--session", "none", *who)


def test_the_exit_status_tells_of_a_failure_or_of_nothing_found(run, save, tmp_path):
    status, out, err = run("import", save([chain("a"), {"title": "Bad\x1b", "mapping": 1}]), "--user", "ann")
    assert (status, out) == (1, "Conversations: 1 new, 1 failed.\nMessages added: 1.\n")
    assert err.endswith('item 2 ("Bad\\x1b"): mapping must be an object.\n')
    (tmp_path / "empty").mkdir()
    status, out, err = run("import", "empty", "--user", "ann", "--json")
    assert (status, json.loads(out)["ok"]) == (1, False) and "Nothing was imported" in err


def test_conversations_that_differ_or_are_partial_are_named(run, succeeds, save):
    succeeds("import", save(thread(node("user", "Q"), node("assistant", "A"))), "--user", "ann")
    newer = thread(node("user", "Q"), node("assistant", "B"), node("user", "", content={"new": "C"}))
    status, _, err = run("import", path := save(newer), "--user", "ann")
    assert status == 1
    for label in ("Failed", "Stored in part", "Differs from what is stored"):
        assert f'{label}: {path} ("Trains"): ' in err


def test_a_mistake_in_the_arguments_makes_no_store(fails, save, tmp_path):
    path = save(chain("a"))
    assert "no file or folder" in fails("import", path, "missing.json", "--user", "ann")
    assert "user" in fails("import", path, "--user", " ann")
    assert list(tmp_path.iterdir()) == [path]


def test_export_does_not_replace_the_store(succeeds, fails, save):
    succeeds("import", save(chain("a")), "--user", "ann")
    assert "a store" in fails("export", "--user", "ann", "--output", "chatkeep.db")
    assert succeeds("check") == "The store is sound.\n"
