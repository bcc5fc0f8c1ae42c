"""The floor: Chatkeep's own SQL and commits, with no auth, checks, routing table, logs, metrics or search index.

As an ASGI app it answers the native routes that `scripts/bench http` times, on the store in CHATKEEP_DB.
"""

import asyncio
import os

import msgspec

from chatkeep.formats.drafts import Draft
from chatkeep.history.accounts.ownership import lock_session, session_key, set_columns
from chatkeep.history.messages import reading
from chatkeep.history.messages.appending import extend_branch
from chatkeep.history.sessions import deletion, lifecycle, listing
from chatkeep.history.sessions.rows import save_branch
from chatkeep.model import times
from chatkeep.model.callers import Owner
from chatkeep.model.entries import Entry, EntryQuery
from chatkeep.model.errors import NotFound
from chatkeep.model.names import new_id
from chatkeep.model.sessions import NewSession, SessionQuery
from chatkeep.storage import open_database

_decode_append = msgspec.json.Decoder(dict[str, list[msgspec.Raw]]).decode
_HEADERS = [(b"content-type", b"application/json")]


async def append(db, owner, session_id, message):
    """Store one message's JSON, unread. Return its entry."""
    draft = Draft(Entry(new_id("msg"), 0, None, "", message=message), "user", bytes(message)[:200].decode("latin-1"))

    async def write(tx):
        session = await lock_session(tx, owner, session_id)
        [(_, entry)] = await extend_branch(tx, session, [draft], times.now(), {})
        await save_branch(tx, session)
        return entry

    return await db.write(write, session_key(owner, session_id))


class App:
    db = None

    async def __call__(self, scope, receive, send):
        if self.db is None:
            self.db = await open_database(os.environ["CHATKEEP_DB"], create=True)
            self.analyzing = asyncio.create_task(self._keep_statistics_fresh())
        body, has_more = b"", scope["method"] in ("POST", "PATCH")
        while has_more:
            message = await receive()
            body, has_more = body + message["body"], message["more_body"]
        try:
            status, answer = 200, await self._answer(scope, body)
        except NotFound:
            status, answer = 404, None
        answer = answer if isinstance(answer, bytes) else msgspec.json.encode(answer)
        headers = [*_HEADERS, (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": answer})

    async def _keep_statistics_fresh(self):
        while True:
            await self.db.refresh_statistics()
            await asyncio.sleep(2)

    async def _answer(self, scope, body):
        db, owner = self.db, Owner("default", dict(scope["headers"]).get(b"x-on-behalf-of", b"nobody").decode())
        name, _, count = scope["query_string"].decode().partition("=")
        match scope["method"], *scope["path"].split("/")[2:]:
            case "POST", _, session_id, _:
                return b'{"data":[%b]}' % await append(db, owner, session_id, _decode_append(body)["messages"][0])
            case "GET", _, session_id, _:
                _, page = await reading.read_entries(db, owner, session_id, EntryQuery(**{name: int(count)}))
                return b'{"data":[%b]}' % page.joined
            case "GET", _:
                return await listing.list_sessions(db, owner, SessionQuery(limit=int(count)))
            case "PATCH", _, session_id:
                columns, key = msgspec.json.decode(body), session_key(owner, session_id)
                return (await db.write(lambda tx: set_columns(tx, owner, session_id, columns), key)).public()
            case "DELETE", _, session_id:
                return await deletion.delete_session(db, owner, session_id)
            case "GET", _, session_id:
                return await lifecycle.get_session(db, owner, session_id)
            case "POST", _:
                return await lifecycle.create_session(db, owner, msgspec.json.decode(body, type=NewSession))
        return None


app = App()
