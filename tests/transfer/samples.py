"""Small exports in each program's format, and ways to look at what an import stored."""

import io
import json
import zipfile

from tests.support.api import assistant, user

NOON = 1_767_268_800
NOON_STAMP = "2026-01-01T12:00:00.000000Z"


def node(role, text, time=NOON, content=None, **fields):
    content = content or {"content_type": "text", "parts": [text]}
    return {"author": {"role": role}, "create_time": time, "content": content, **fields}


def chatgpt(*nodes, current=None, **fields):
    """A node is (id, parent, message)."""
    mapping = {key: {"id": key, "parent": parent, "message": message} for key, parent, message in nodes}
    return {"id": "c1", "title": "Trains", "create_time": NOON, "mapping": mapping, "current_node": current, **fields}


def chain(*words, **fields):
    """A ChatGPT chat without branches, whose messages' ids are their texts."""
    nodes = [
        (word, words[at - 1] if at else None, node(("user", "assistant")[at % 2], word, NOON + at))
        for at, word in enumerate(words)
    ]
    return chatgpt(*nodes, current=words[-1], **fields)


def thread(*messages, **fields):
    """A ChatGPT chat without branches."""
    nodes = [(f"n{at}", f"n{at - 1}", message) for at, message in enumerate(messages)]
    return chatgpt(*nodes, current=nodes[-1][0], **fields)


def tool_node(name, text, **metadata):
    return node("tool", text, metadata=metadata) | {"author": {"role": "tool", "name": name}}


def claude(*messages, **fields):
    return {"uuid": "c1", "name": "Trains", "created_at": NOON_STAMP, "chat_messages": list(messages), **fields}


def openwebui(current, **messages):
    history = {"currentId": current, "messages": messages}
    return {"id": "c1", "title": "Trains", "created_at": NOON, "chat": {"history": history, "messages": []}}


def libre(message_id, is_user, text="", **fields):
    return {"messageId": message_id, "isCreatedByUser": is_user, "text": text, **fields}


def librechat(**fields):
    return {"conversationId": "c1", "title": "Trains", "exportAt": "20:33:31 GMT", "branches": True, **fields}


def sharegpt(*turns, **fields):
    return {"conversations": [{"from": who, "value": value} for who, value in turns], **fields}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


# The same exchange in every format.
QUESTION, ANSWER = "Tog til Tromsø?", "Nei 🚆"
EXCHANGES = {
    "chatgpt": chain(QUESTION, ANSWER),
    "claude": claude(
        {"uuid": "q", "sender": "human", "text": QUESTION, "created_at": NOON_STAMP},
        {"uuid": "a", "sender": "assistant", "text": ANSWER, "created_at": NOON_STAMP},
    ),
    "openwebui": openwebui(
        "a",
        q={"role": "user", "content": QUESTION, "timestamp": NOON},
        a={"role": "assistant", "content": ANSWER, "parentId": "q", "timestamp": NOON},
    ),
    "librechat": librechat(
        messages=[libre("q", True, QUESTION, createdAt=NOON_STAMP), libre("a", False, ANSWER, parentMessageId="q")]
    ),
    "sharegpt": sharegpt(("human", QUESTION), ("gpt", ANSWER)),
    "fine-tuning": {"messages": [user(QUESTION), assistant(ANSWER)]},
    "messages": [user(QUESTION), assistant(ANSWER)],
    "langchain": [{"type": "human", "data": {"content": QUESTION}}, {"type": "ai", "data": {"content": ANSWER}}],
}


def _chatgpt_upload(name):
    parts = [{"content_type": "image_asset_pointer", "asset_pointer": f"sediment://{name}"}, "Look"]
    asked = node("user", "", content={"parts": parts}, metadata={"attachments": [{"name": name}]})
    return thread(asked, node("assistant", "Yes"), asked)


# A chat that opens with an upload of the given name.
WITH_UPLOAD = {
    "chatgpt": _chatgpt_upload,
    "claude": lambda name: claude({"uuid": "q", "sender": "human", "text": "Look", "files": [{"file_name": name}]}),
    "openwebui": lambda name: openwebui("q", q=user("Look") | {"files": [{"name": name}]}) | {"id": ""},
    "librechat": lambda name: librechat(messages=[libre("q", True, "Look", files=[{"filename": name}])]),
}
CODE_BLOCK = (
    '<details type="code_interpreter" done="true" output="{&quot;stdout&quot;: &quot;2&quot;}">\n'
    "<summary>Analyzed</summary>\n```python\nprint(1 < 2 and '&amp;')\n```\n</details>"
)


def png(seed):
    return b"\x89PNG\r\n\x1a\n" + seed.encode() * 20


def zip_of(members, method=zipfile.ZIP_DEFLATED):
    """What is not bytes is written as JSON."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return buffer.getvalue()


def pictured(role, *parts, **metadata):
    """A ChatGPT message, in which each address is an image."""
    parts = [{"content_type": "image_asset_pointer", "asset_pointer": one} if "://" in one else one for one in parts]
    return node(role, "", content={"content_type": "multimodal_text", "parts": parts}, metadata=metadata)


PDF, DRAWING = b"%PDF-1.7 timetable", b"RIFF\0\0\0\0WEBP a drawing"
UUID = "0f6e1a52-7c1d-4b8e-9a30-5d2c4e6f8a1b"
_CHATGPT_UPLOADS = [
    {"id": "file-Photo", "name": "Tromsø.png", "mime_type": "image/png"},
    {"id": "file-Gone", "name": "gone.csv", "mime_type": "text/csv"},
    {"id": "file_00ab", "name": "times.pdf", "mime_type": "application/pdf"},
]
_CLAUDE_UPLOADS = {
    "attachments": [{"file_name": "times.pdf", "extracted_content": "06:25"}],
    "files": [{"file_name": "image.png", "file_uuid": UUID}, {"file_name": "gone.png"}],
}
# The members of an account's zip.
WITH_FILES = {
    "chatgpt": {
        "conversations.json": [
            thread(
                pictured("user", "file-service://file-Photo", "Look", attachments=_CHATGPT_UPLOADS),
                node("assistant", "Draw", recipient="dalle.text2im"),
                pictured("tool", "file-service://file-Drawn", "sediment://file_00cd"),
                node("assistant", "There"),
                pictured("user", "sediment://file_00ef"),
            )
        ],
        "user.json": {},
        "file-Photo-Tromsø.png": png("photo"),
        "file-PhotoOfAnother-x.png": png("other"),
        "file_00ab.dat": PDF,
        f"dalle-generations/file-Drawn-{UUID}.webp": DRAWING,
        f"user-Xy1/file_00cd-{UUID}.png": png("generated"),
        "file_00ef.dat": png("pasted"),
    },
    "claude": {
        "conversations.json": [claude({"uuid": "q", "sender": "human", "text": "Look", **_CLAUDE_UPLOADS})],
        "users.json": [],
        "attachments/times.pdf": PDF,
        f"attachments/{UUID}.png": png("photo"),
    },
}


def named_files(owner):
    """The filename and the bytes of each `file` part of the only chat."""
    parts = [part for one in messages_of(owner) if isinstance(one["content"], list) for part in one["content"]]
    return [(part["file"]["filename"], owner.files.read(part["file"]["file_id"])) for part in parts if "file" in part]


def openwebui_reply(**reply):
    return openwebui("a", q=user("Q") | {"timestamp": NOON}, a={"role": "assistant", "parentId": "q", **reply})


def librechat_reply(*parts):
    return librechat(messages=[libre("q", True, "Q"), libre("a", False, parentMessageId="q", content=list(parts))])


def widget_state(report, **metadata):
    return json.dumps({"status": "completed", "report_message": node("assistant", report, metadata=metadata)})


def only_chat(owner):
    [session] = owner.sessions()
    return owner.session(session["id"], create=False)


def messages_of(owner):
    return [entry["message"] for entry in only_chat(owner).messages()]


def branches_of(owner):
    """The texts on each session's current branch."""
    branches = [owner.session(session["id"]).messages() for session in owner.sessions()]
    return sorted([entry["message"].get("data", entry["message"])["content"] for entry in one] for one in branches)


def counts(report):
    return {key: report[key] for key in ("created", "updated", "unchanged", "empty") if report[key]}


def causes(report):
    return [f"{failure['where']}: {failure['cause']}" for failure in report["failures"]]
