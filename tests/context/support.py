"""Short ways to write conversations and to ask for their contexts."""

import asyncio
import json

import msgspec

from chatkeep.context.costs import Counter
from chatkeep.context.fitting import fit_context
from chatkeep.context.window import ContextRequest
from chatkeep.formats.drafts import parse_drafts
from chatkeep.formats.registry import CODECS
from chatkeep.model.context import ContextSource
from tests.files.samples import put_back
from tests.support.api import body, create, session_path, tool_call

SYSTEM = {"role": "system", "content": "Be brief."}
GO = {"role": "user", "content": "Go"}
AMPLE = 10**9
NOW = "2027-01-01T00:00:00.000000Z"


def calling(*call_ids, **fields):
    return {"role": "assistant", "content": None, "tool_calls": [tool_call(one, **fields) for one in call_ids]}


def result(call_id, text="ok"):
    return {"role": "tool", "content": text, "tool_call_id": call_id}


def one_each(message):
    return 1


def by_length(message):
    return len(json.dumps(message)) // 4


def context(api, session_id="s", max_tokens=AMPLE, **query):
    return body(api.get(session_path(session_id, "/context"), params={"max_tokens": max_tokens, **query}))


def context_of(api, *messages):
    """The context of messages that follow a question, less that question."""
    found = context(api, create(api, messages=[GO, *messages])["id"])
    assert found["messages"].pop(0) == GO
    return found


def contents(found):
    return [message["content"] for message in found["messages"]]


def kinds(found):
    return [repair["kind"] for repair in found["repairs"]]


def as_entries(messages):
    """Checked as an append checks them, with their places as ids unless they chose one."""
    drafts = parse_drafts(msgspec.Raw(json.dumps(messages).encode()))
    return [
        msgspec.structs.replace(
            draft.entry,
            message=msgspec.Raw(put_back(bytes(draft.entry.message), draft.files)),
            id=draft.entry.id if draft.has_chosen_id else f"m{at}",
            seq=at + 1,
            created_at=NOW,
        )
        for at, draft in enumerate(drafts)
    ]


def fit(entries, max_tokens=AMPLE, count=one_each, page_size=3, format="chat", alternate=False):
    """The context of entries that begin with no system message, with no store. `count=None` is the estimate."""

    async def read_page(cursor, size):
        start = max(0, int(cursor) - page_size)
        return entries[start : int(cursor)], str(start) if start else None

    source = ContextSource([], None, len(entries), [], str(len(entries)))
    request = ContextRequest(max_tokens, CODECS[format], alternate, Counter(count_message=count))
    return json.loads(msgspec.json.encode(asyncio.run(fit_context(source, read_page, None, request))))
