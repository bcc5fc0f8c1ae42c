import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.api import body, error


def test_a_key_is_printed_alone_and_works_on_a_running_server(succeeds, server):
    printed = succeeds("keys", "create", "--db", server.store, "--user", "cli-reader", "--read-only")
    assert re.fullmatch(r"ck_\w+\n", printed)
    client = server.client(printed.strip())
    assert body(client.get("/v1/me"))["scopes"] == ["read", "private"]
    error(client.post("/v1/sessions"), 403)


def test_keys_are_listed_without_secrets_and_revoked_by_id_or_secret(succeeds, fails, store, monkeypatch):
    monkeypatch.setenv("CHATKEEP_DB", store)
    service = succeeds("keys", "create", "--service", "--app", "shop", "--app", "help", "--expires", "2999-01-02")
    ann = succeeds("keys", "create", "--user", "ann", "--expires", "30d").strip()
    succeeds("keys", "create", "--user", "kept")
    succeeds("keys", "revoke", service.rpartition("_")[0])
    succeeds("keys", "revoke", ann)
    assert "no such key" in fails("keys", "revoke", "ck_unknown")

    as_json, table = succeeds("keys", "list", "--json"), succeeds("keys", "list")
    listed = json.loads(as_json)
    assert [(key["user"], key["apps"], bool(key["revoked_at"])) for key in listed] == [
        (None, ["help", "shop"], True),
        ("ann", ["default"], True),
        ("kept", ["default"], False),
    ]
    assert listed[0]["expires_at"] == "2999-01-02T00:00:00.000000Z"
    assert timedelta(days=29) < datetime.fromisoformat(listed[1]["expires_at"]) - datetime.now(UTC) <= timedelta(30)
    assert table.splitlines()[1].split()[:4] == [listed[0]["id"], "(service)", "help,shop", "full"]
    assert ann.rpartition("_")[2] not in as_json + table


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ([], "--service"),
        (["--user", "ann", "--service"], "--service"),
        (["--user", ""], "empty"),
        (["--user", "a\nb"], "control"),
        (["--service", "--app", "shop "], "space"),
        (["--service", "--expires", "2001-01-01"], "past"),
        (["--service", "--expires", "soon"], "--expires"),
        (["--service", "--expires", "99999999w"], "100 years"),
    ],
)
def test_a_bad_key_is_refused_and_makes_no_store(fails, tmp_path, options, named):
    assert named in fails("keys", "create", *options)
    assert not list(tmp_path.iterdir())
