import contextlib
import json
from typing import NamedTuple

from tests.support.api import body, entries, session_path, user
from tests.support.servers import query
from tests.support.stores import wait_until

COMPLETIONS = "/v1/chat/completions"


class Event(NamedTuple):
    id: str
    name: str
    data: object


def parse_events(lines):
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif data := fields.pop("data", None):
            yield Event(
                fields.pop("id", None), fields.pop("event", None), data if data == "[DONE]" else json.loads(data)
            )


@contextlib.contextmanager
def _streamed(api, method, path, **options):
    with api.stream(method, path, **options) as response:
        assert response.status_code == 200, response.read()
        yield parse_events(response.iter_lines())


def following(api, last_id=None, **params):
    headers = {"last-event-id": last_id} if last_id else {}
    return _streamed(api, "GET", session_path("s", "/events"), params=params, headers=headers)


def caught_up(api, last_id=None, **params):
    with following(api, last_id, follow="false", **params) as events:
        return list(events)[1:]


def streaming(api, text="Hi", session_id="s"):
    request = {"messages": [user(text)], "stream": True}
    return _streamed(api, "POST", COMPLETIONS, json=request, headers={"x-session-id": session_id})


def ask(api, *messages, session_id="s", key=None, **fields):
    headers = {"x-session-id": session_id} | ({"idempotency-key": key} if key else {})
    return api.post(COMPLETIONS, json={"messages": messages, **fields}, headers=headers)


def stored(api, session_id="s"):
    return [(one["message"]["content"], one.get("status", "complete")) for one in entries(api, session_id)]


def wait_for_reply(api, text, status):
    wait_until(lambda: stored(api)[-1] == (text, status))


def expire_leases(store):
    query(store, "UPDATE replies SET expires_at = '2000'")


class Reply:
    """A reply streamed in through the native API."""

    def __init__(self, api, **fields):
        self.id = body(api.post(session_path("s", "/replies"), json=fields), 201)["id"]
        self._api, self._path, self._offset = api, session_path("s", f"/replies/{self.id}"), 0

    def send(self, offset, *deltas):
        deltas = [{"content": delta} if isinstance(delta, str) else delta for delta in deltas]
        return self._api.post(f"{self._path}/chunks", json={"offset": offset, "deltas": deltas})

    def write(self, *deltas):
        self._offset = body(self.send(self._offset, *deltas))["offset"]
        return self

    def finish(self, **fields):
        return self._api.post(f"{self._path}/finish", json=fields)


def result(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "9:04"}


def facts(api):
    return entries(api, "s")[-1]["response_metadata"]


def call_delta(index, arguments, call_id=None, name=None, **fields):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return {"tool_calls": [{"index": index, "function": function, **({"id": call_id} if call_id else {}), **fields}]}
