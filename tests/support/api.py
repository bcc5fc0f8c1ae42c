"""Short ways to say the native API's common requests."""

from pathlib import Path
from urllib.parse import quote

import msgspec

from tests.support.needs import unavailable

OPENAI_PATHS = ("/v1/conversations", "/v1/chat/", "/v1/files", "/v1/file-links")
_PUBLIC_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def public_data(name):
    """The path of a public data set, which is kept beside the checkout."""
    if not (_PUBLIC_DATA / name).exists():
        unavailable(f"../shared/data/{name} is not here")
    return _PUBLIC_DATA / name


def required_query(endpoint, value):
    """The query parameters that the route cannot do without, each set to `value`."""
    fields = msgspec.structs.fields(endpoint.query_type) if endpoint.query_type else ()
    return {field.name: value for field in fields if field.required}


def body(response, status=200):
    assert response.status_code == status, response.text[:500]
    return response.json()


def error(response, status):
    return body(response, status)["error"]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def session_path(session_id, rest=""):
    return f"/v1/sessions/{quote(session_id, safe='')}{rest}"


def create(api, session_id=None, **fields):
    return body(api.post("/v1/sessions", json={"id": session_id, **fields}), 201)


def append(api, session_id, *messages, **fields):
    return body(api.post(session_path(session_id, "/messages"), json={"messages": messages, **fields}), 201)["data"]


def pages(api, path, **params):
    while True:
        page = body(api.get(path, params=params))
        yield page["data"]
        assert page["has_more"] == (page["next_cursor"] is not None)
        if not page["has_more"]:
            return
        params["cursor"] = page["next_cursor"]


def entries(api, session_id, **params):
    return [entry for page in pages(api, session_path(session_id, "/messages"), **params) for entry in page]


def texts(found):
    return [entry["message"]["content"] for entry in found]


def entry(message, **fields):
    return {"message": message, **fields}


def named(*names):
    """User messages whose ids are their texts."""
    return [entry(user(name), id=name) for name in names]


def tool_call(call_id, name="find_train", arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def session(api, session_id):
    return body(api.get(session_path(session_id)))


def change(api, session_id, **fields):
    return body(api.patch(session_path(session_id), json=fields))


def add_metric(api, session_id, kind, data, **fields):
    return body(api.post(session_path(session_id, "/metrics"), json={"type": kind, "data": data, **fields}), 201)


def thread(api, thread_id):
    return body(api.post("/history", json={"thread_id": thread_id}))["messages"]


def refusal(response, status):
    """Check that an error has exactly the shape of its path's dialect, and return its message."""
    found, path = body(response, status), response.request.url.path
    if path.startswith(("/chat-history", "/api/v1/", "/agent/")):
        message = found["message"]
        assert found == {"status": "conflict" if status == 409 else "error", "message": message, "data": None}
    elif path.startswith("/api/"):
        message = found["error"]
        assert found == {"success": False, "error": message}
    elif path.startswith("/history") and status == 422:
        [problem] = found["detail"]
        message = problem["msg"]
        assert found == {"detail": [{"loc": problem["loc"], "msg": message, "type": problem["type"]}]}
    elif path.startswith("/history"):
        message = found["detail"]
        assert found == {"detail": message}
    else:
        message = found["error"]["message"]
        assert found == {
            "error": {"code": found["error"]["code"], "message": message, "param": found["error"]["param"]}
        }
    assert isinstance(message, str) and message
    return message


def values_for_replies(api, endpoint, session_id, text, headers=None):
    """Start a reply if the route needs one. It cannot be there for all, since it keeps a new one from starting."""
    values = {"ontology_id": "travel", "reply_id": "none", "offset": 1}
    if "{reply_id}" in endpoint.path or endpoint.path.endswith("/cancel"):
        path = session_path(session_id, "/replies")
        values["reply_id"] = body(api.post(path, json={"lease_seconds": 3600}, headers=headers), 201)["id"]
        chunks = {"offset": 0, "deltas": [{"content": text}]}
        body(api.post(f"{path}/{values['reply_id']}/chunks", json=chunks, headers=headers))
    return values


def checkpoint_update(content):
    """A checkpoint of the run `run`, with a write and a piece that has `content`, and nothing for the transcript."""
    nothing, the_piece = ["null", ""], ["msgpack", "kA==", [[[], 0, [[10**9, 1]]]]]
    return {
        "checkpoint_id": "c0",
        "pieces": [{"id": "piece", "message": user(content)}],
        "checkpoint": {
            "created_at": "2026-01-01T00:00:00Z",
            "run_id": "run",
            "state": [nothing, nothing, {"notes": the_piece}, []],
        },
        "writes": [["task", "", 0, "notes", the_piece]],
    }
