"""The real `prometheux-chain` SDK against the Chat History dialect."""

import json
import subprocess
import sys

from tests.support.api import assistant, create, session, user
from tests.support.servers import clean_environment, make_key

# In a process of its own, because the SDK reads its environment once, at import.
PROGRAM = """
import json
import prometheux_chain as px

seen = {
    "all": px.list_sessions(),
    "travel": px.list_sessions("travel"),
    "newest": px.list_sessions(limit=1),
    "renamed": px.rename_session("team/trip 1", "Oslo"),
    "loaded": px.get_session("team/trip 1"),
}
px.delete_session("work")
seen["left"] = px.list_sessions()
try:
    px.get_session("work")
except Exception as error:
    seen["error"] = str(error)
print(json.dumps(seen))
"""


def test_sdk_lists_gets_renames_and_deletes(server, tmp_path):
    key = make_key(server.store, "--user", "prometheux-sdk")
    api = server.client(key)
    create(api, "team/trip 1", project="travel", messages=[user("Hi"), assistant("Hello")])
    create(api, "work")
    environment = clean_environment(JARVISPY_URL=server.url, PMTX_TOKEN=key, HOME=str(tmp_path))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    ids = {name: [one["id"] for one in seen[name]] for name in ("all", "travel", "newest", "left")}
    assert ids == {
        "all": ["work", "team/trip 1"],
        "travel": ["team/trip 1"],
        "newest": ["work"],
        "left": ["team/trip 1"],
    }
    assert seen["renamed"] == "Session renamed"
    assert seen["loaded"]["title"] == session(api, "team/trip 1")["title"] == "Oslo"
    assert [message["content"] for message in seen["loaded"]["messages"]] == ["Hi", "Hello"]
    assert "not found" in seen["error"].lower()
