"""Input at each limit of size and nesting, in its most costly shapes."""

import base64
import io
import json
import os
import zipfile

from chatkeep.model.limits import (
    BODY_BYTES,
    CONVERSATION_BYTES,
    JSON_DEPTH,
    MESSAGE_BYTES,
    MESSAGE_PARTS,
    MESSAGE_VALUES,
    MESSAGES_PER_APPEND,
    METRIC_BYTES,
    MIB,
    QUERY_WORDS,
)

SESSION = "/v1/sessions/s"
VIEWS = [
    f"{SESSION}/messages",
    f"{SESSION}/metrics",
    f"{SESSION}/context?max_tokens=100000",
    *(f"{SESSION}/export?format={name}" for name in ("chatkeep", "openai", "markdown")),
    "/chat-history/sessions/s",
    "/api/chat-sessions",
    "/api/chat/messages/1",
    "/v1/conversations/s/items",
    "/v1/search?q=" + "+".join(f"w{number}" for number in range(QUERY_WORDS)),
]


def _filled(shape, item, size=MESSAGE_BYTES):
    """`shape` with its %b replaced by as many of `item` as fit."""
    return shape % b",".join([item] * ((size - len(shape)) // (len(item) + 1)))


def _append(*messages):
    return "POST", f"{SESSION}/messages", b'{"messages":[%b]}' % b",".join(messages)


def _said(text):
    return b'{"role":"user","content":"%b"}' % text


def _words():
    return b" ".join(b"w%d" % number for number in range(MESSAGE_BYTES // 8))[: MESSAGE_BYTES - 100]


def _most_parts():
    parts, calls = (b",".join([one] * MESSAGE_PARTS) for one in (b'{"type":"text","text":"x"}', _CALL))
    return b'{"role":"assistant","content":[%b],"tool_calls":[%b]}' % (parts, calls)


_DEEP = b"[" * (JSON_DEPTH - 4) + b"]" * (JSON_DEPTH - 4)
_CALL = b'{"id":"c","function":{"name":"f"}}'
_CHECKPOINT = {"checkpoint_id": "c", "writes": [["t", "", 0, "a", ["null", "", [[[], 0, [[1, 5_000_000]]]]]]]}
REQUESTS = {
    "A message of distinct words": lambda: _append(_said(_words())),
    "A message of Markdown's marks": lambda: _append(_said(b"*[`<" * (MESSAGE_BYTES // 4 - 25))),
    "A message of half emoji": lambda: _append(_said(rb"\ud83d" * (MESSAGE_BYTES // 6 - 25))),
    "A message of empty parts": lambda: _append(_filled(b'{"role":"user","content":[%b]}', b"{}")),
    "A message of tool calls": lambda: _append(_filled(b'{"role":"assistant","tool_calls":[%b]}', _CALL)),
    "A message with the most parts": lambda: _append(_most_parts()),
    "A message with the most values": lambda: _append(
        _filled(b'{"role":"user","content":"","x":[%b]}', _DEEP, 199 * MESSAGE_VALUES // 100)
    ),
    "A message of nesting": lambda: _append(_filled(b'{"role":"user","content":"","x":[%b]}', _DEEP)),
    "A body of messages": lambda: _append(*[_said(b"x " * (BODY_BYTES // 2100))] * MESSAGES_PER_APPEND),
    "A body of empty objects": lambda: _append(_filled(b"%b", b"{}", BODY_BYTES - 100)),
    "A body of open brackets": lambda: _append(b"[" * (BODY_BYTES - 100)),
    "A body past the limit": lambda: _append(_said(b"x" * BODY_BYTES)),
    "A body of metadata": lambda: ("PATCH", SESSION, _pairs(b'{"metadata":{%b}}')),
    "A body of sessions to import": lambda: ("POST", "/v1/import", _filled(b'{"sessions":[%b]}', b"{}", BODY_BYTES)),
    "A body of items": lambda: ("POST", "/v1/conversations/s/items", _filled(b'{"items":[%b]}', b"{}", BODY_BYTES)),
    "A metric of lists": lambda: (
        "POST",
        f"{SESSION}/metrics",
        _filled(b'{"type":"t","data":{"x":[%b]}}', b"[]", METRIC_BYTES),
    ),
    "A checkpoint of references": lambda: ("PUT", f"{SESSION}/checkpoints", json.dumps(_CHECKPOINT).encode()),
}


def _pairs(shape):
    return shape % b",".join(b'"%d":""' % number for number in range(BODY_BYTES // 14))


def _zip_of_spaces():
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", b"[" + b" " * (512 * MIB) + b"]")
    return packed.getvalue()


FILES = {
    "A conversation of short messages": lambda: _filled(b'{"messages":[%b]}', _said(b"x"), CONVERSATION_BYTES),
    "A conversation with the most messages": lambda: _filled(
        b'{"messages":[%b]}', _said(b"x"), CONVERSATION_BYTES // 4
    ),
    "A conversation of empty objects": lambda: _filled(b'{"messages":[%b]}', b"{}", CONVERSATION_BYTES),
    "A conversation past the limit": lambda: b'{"messages":[%b]}' % _said(b"x" * CONVERSATION_BYTES),
    "A file of open brackets": lambda: b"[" * CONVERSATION_BYTES,
    "A zip of 512 MiB of spaces": _zip_of_spaces,
}


def _stored(api, method, path, content):
    api.request(method, path, content=content).raise_for_status()


def _checkpoint(checkpoint_id, runs=(), metadata=("null", ""), run_id=None, **more):
    state = [["null", ""], metadata, {"messages": ["msgpack", "", [[[], 0, runs]]]}, []]
    checkpoint = {"created_at": "2027-01-01T00:00:00Z", "state": state, "run_id": run_id}
    update = {"checkpoint_id": checkpoint_id, "checkpoint": checkpoint | {"transcript_channel": "messages"}}
    return "PUT", f"{SESSION}/checkpoints", json.dumps(update | more).encode()


def _echoes(api):
    small = b'{"id":"a","message":%b}' % _said(b"x")
    _stored(api, *_append(small[:-1] + b',"custom_data":{"k":"%b"}}' % (b"x" * 15_000_000)))
    return [_append(*[small] * MESSAGES_PER_APPEND), _append(*[small] * 4)]


def _long_session(api):
    for _ in range(50):
        _stored(api, *_append(*[_said(b"hello there " * 10)] * MESSAGES_PER_APPEND))


def _forks(api):
    _long_session(api)
    return [("POST", f"{SESSION}/fork", b"{}")]


def _long_reads(api):
    _long_session(api)
    return [("GET", path, None) for path in VIEWS]


def _large_pages(api):
    for _ in range(15):
        _stored(api, *_append(_said(os.urandom(1_000_000).hex().encode())))
    return [("GET", f"{SESSION}/messages", None), ("GET", f"{SESSION}/export", None)]


def _phrases(api):
    _stored(api, *_append(_said(b"b " + b"a " * 2_000_000)))
    return [("GET", "/v1/search?q=%22" + "a+" * (QUERY_WORDS - 1) + "b%22", None)]


def _packed_checkpoints(api):
    for number in range(10):
        _stored(api, *_checkpoint(f"c{number}", metadata=["bytes", base64.b64encode(bytes(20_000_000)).decode()]))
    return [("GET", "/v1/checkpoints", None), ("GET", f"{SESSION}/checkpoints", None)]


def _repeated_pieces(api):
    pieces = [{"id": f"m{number}", "message": {"role": "user", "content": "x"}} for number in range(1000)]
    _stored(api, *_checkpoint("c0", [[10**9, 1000]], pieces=pieces))
    return [_checkpoint(f"c{times}", [[1, 1000], *[[-1000, 1000]] * times]) for times in (200, 4999)]


def _runs(api):
    for number in range(3000):
        _stored(api, *_checkpoint(f"c{number:06}", run_id=f"r{number}"))
    return [("DELETE", f"/v1/runs/r{number}/checkpoints", None) for number in range(3000)]


UNREAD = "Large pages, left unread"
# Small requests that are costly because of what is stored. Each stores that, and returns the requests.
WORKLOADS = {
    "Appends that echo a large message": _echoes,
    "Forks of 50,000 messages": _forks,
    "Views of 50,000 messages": _long_reads,
    "Large pages": _large_pages,
    UNREAD: _large_pages,
    "Phrases that nearly match": _phrases,
    "Checkpoints that unpack to 20 MB": _packed_checkpoints,
    "Checkpoints that repeat pieces": _repeated_pieces,
    "Deleting a long thread's runs": _runs,
}
