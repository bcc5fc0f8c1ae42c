"""The app's own route table, and a valid request for each route, aimed at one user's data."""

import base64

import msgspec
import pytest

from chatkeep import create_app
from chatkeep.api.endpoints import Access
from chatkeep.model.callers import Scope
from chatkeep.model.files import NewUpload
from tests.support.api import OPENAI_PATHS, assistant, body, checkpoint_update, session_path
from tests.support.files import by_id, form, id_of, inline, pdf, upload, with_parts

CANARY = "zqcanary"
BACKENDS = f"{CANARY}-backend"  # In what only the backend may see.
INLINE, NAMED, UNUSED = (pdf(f"{CANARY} {way}") for way in ("inline", "named", "unused"))
IN_STATE = pdf(BACKENDS)
ENDPOINTS = [endpoint for route in create_app().api_routes for endpoint in route.app.endpoints.values()]
GUARDED = [endpoint for endpoint in ENDPOINTS if endpoint.needs_credential]
FOR_ONE_USER = [endpoint for endpoint in ENDPOINTS if isinstance(endpoint.access, Scope)]


def name_of(endpoint):
    return f"{endpoint.method} {endpoint.path}"


def each(endpoints):
    return pytest.mark.parametrize("endpoint", endpoints, ids=name_of)


def shows(response, word, *files):
    """Whether the answer has the word, any of these files, or an id of theirs that the request did not bring."""
    signs = [word, *map(id_of, files), *(base64.b64encode(content).decode() for content in files)]
    return any(sign in response.text for sign in signs if sign == word or sign not in response.request.url.path)


def needs_service_key(endpoint):
    return endpoint.access in (Access.SERVICE, Access.APP) or name_of(endpoint) == "POST /v1/tokens"


def store_canaries(client, headers):
    """Give a user one of everything, and return the values by which requests name those things."""
    path = session_path("private")
    for content in (NAMED, UNUSED):
        upload(client, content, f"{CANARY}.pdf", headers)
    question = with_parts(f"{CANARY} question", inline(INLINE, f"{CANARY}.pdf"), by_id(NAMED))
    session = {
        "id": "private",
        "title": f"{CANARY} title",
        "project": f"{CANARY}-project",
        "metadata": {"plan": "free"},
        "private_metadata": {"risk": BACKENDS},
        "messages": [{"id": "opening", "message": question}, assistant(f"{CANARY} answer")],
    }
    number = body(client.post("/v1/sessions", json=session, headers=headers), 201)["number"]
    body(client.post(f"{path}/metrics", json={"type": "note", "data": {"text": BACKENDS}}, headers=headers), 201)
    body(client.post(f"{path}/metrics", json={"type": "feedback", "data": {"text": CANARY}}, headers=headers), 201)
    body(client.put(f"{path}/diagram", json={"format": "text", "content": CANARY}, headers=headers))
    body(client.put(f"{path}/summary", json={"content": CANARY, "through_id": "opening"}, headers=headers))
    body(client.put(f"{path}/checkpoints", json=checkpoint_update(CANARY), headers=headers))
    state = checkpoint_update(with_parts(BACKENDS, inline(IN_STATE))["content"])
    state |= {"checkpoint_id": "inner", "namespace": "inner"}
    body(client.put(f"{path}/checkpoints", json=state, headers=headers))
    sessions = dict.fromkeys(["session_id", "thread_id"], "private")
    sessions |= {"through_id": "opening", "max_tokens": 1000, "file_id": id_of(UNUSED)}
    return sessions | {"message_id": "opening", "run_id": "run", "q": CANARY, "number": number}


def request_for(endpoint, values):
    """Arguments for httpx. A parameter that `values` lacks is a KeyError: add it in `store_canaries`."""
    if endpoint.api.name == "Chat Sessions":
        values = values | {"session_id": values["number"]}
    request = {"method": endpoint.method, "url": endpoint.path.format_map(values)}
    if endpoint.query_type is not None:
        fields = msgspec.structs.fields(endpoint.query_type)
        request["params"] = {field.name: values[field.name] for field in fields if field.required}
        request["params"] |= {field.name: False for field in fields if field.name == "follow"}
    if endpoint.body_type is NewUpload:
        request |= form(pdf("new"))
    elif endpoint.body_type is not None:
        request["json"] = {name: values.get(name, value) for name, value in endpoint.example.items()}
    return request


def assert_refused(response, status):
    """The shapes are spelled out here, so that they are not taken from the code under test."""
    assert response.status_code == status, response.text
    path, found = response.request.url.path, response.json()
    if path.startswith(("/chat-history", "/api/v1/", "/agent/")):
        text = found["message"]
        assert found == {"status": "error", "message": text, "data": None}
    elif path.startswith("/api/"):
        text = found["error"]
        assert found == {"success": False, "error": text}
    elif path.startswith("/history"):
        text = found["detail"]
        assert found == {"detail": text}
    else:
        text = found["error"]["message"]
        openai_only = {"type"} if path.startswith(OPENAI_PATHS) else set()
        assert list(found) == ["error"] and set(found["error"]) == {"code", "message", "param"} | openai_only
    assert isinstance(text, str) and text and CANARY not in text
