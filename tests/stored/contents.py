"""What the kept stores hold. `python -m tests.stored.contents` writes the folder of today's format, if it is new."""

import contextlib
import gzip
import json
import operator
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import interrupt

from chatkeep import Chatkeep
from chatkeep.history.accounts import keys, sign_ins
from chatkeep.history.messages import batches
from chatkeep.history.replies import streaming
from chatkeep.langgraph import ChatkeepSaver
from chatkeep.maintenance.indexing import update_index
from chatkeep.model.callers import ALL_SCOPES
from chatkeep.model.entries import BatchPart
from chatkeep.model.replies import Chunks, NewReply
from chatkeep.storage.migrations import MIGRATIONS
from tests.support.api import assistant, user
from tests.support.files import by_id, inline, pdf, with_parts
from tests.support.postgres import Cluster, find_programs
from tests.support.servers import query
from tests.support.stores import ALICE, on_store, request

FOLDER = Path(__file__).parent
THREAD = {"configurable": {"thread_id": "graph"}}
FIRST_ANSWER = {"role": "assistant", "content": "Take the 08:25 to Tromsø"}
# Carol's, since format 2. The first takes two chunks.
SENT, IN_STATE = pdf("sent") * 3000, pdf("in state")
UPLOADS = {"named 票.pdf": pdf("named"), "unused.pdf": pdf("unused")}
WITH_FILES = with_parts("My tickets", inline(SENT), by_id(UPLOADS["named 票.pdf"]))
_FAR_AHEAD = "'2999-01-01T00:00:00.000000Z'"


def _add_all(notes, batches):
    return [*notes, *(note for batch in batches for note in batch)]


class State(TypedDict):
    messages: Annotated[list, add_messages]
    notes: Annotated[list, DeltaChannel(_add_all)]
    asides: Annotated[list, operator.add]


def graph_on(keep, name="alice"):
    def answer(state):
        # Bytes are not JSON, and the note is too large to lie inside a checkpoint.
        reply = AIMessage("Noted", additional_kwargs={"raw": b"\xff"})
        return {"messages": reply, "notes": ["A long note. " * 50], "asides": [user("No id")]}

    def confirm(state):
        return {"messages": [("user", interrupt("Book it?"))]} if len(state["notes"]) > 1 else None

    builder = StateGraph(State).add_sequence([answer, confirm]).add_edge(START, "answer")
    return builder.compile(ChatkeepSaver(keep, name))


def write_everything(store):
    """Return the credentials that it made."""
    with Chatkeep(store) as keep:
        labels = {"title": "Trains 火车", "project": "travel", "metadata": {"plan": "pro"}}
        chat = keep.user("alice").create_session("trip", **labels)
        question, _, regretted = chat.append(user("Find me a train"), assistant("No"), user("Zanzibar"))
        chat.delete_message(regretted["id"])
        [answer] = chat.append(FIRST_ANSWER, parent_id=question["id"], idempotency_key="once")
        chat.append({"type": "function_call", "call_id": "c", "name": "book", "arguments": "{}"})
        chat.append({"type": "function_call_output", "call_id": "c", "output": "Booked"})
        chat.add_metric("usage", {"total_tokens": 13}, message_id=answer["id"])
        chat.set_diagram("mermaid", "graph LR; Oslo --> Tromsø")
        chat.set_summary("They want a train.", through_id=question["id"])
        chat.update(pinned=True)
        keep.user("bob", app="shop").create_session("trip", messages=[user("Find me a ferry")])
        _add_files(keep)
        for text in ("Hello", "Go on"):
            graph_on(keep).invoke(
                {"messages": [user(text)]}, {"configurable": THREAD["configurable"] | {"run_id": text}}
            )
    on_store(store, update_index)
    with Chatkeep(store) as keep:
        keep.user("alice").session("live").append(user("A train that is not indexed yet"))
    credentials = on_store(store, _add_what_servers_write)
    for statement in (
        "INSERT INTO purges (owner, session, entry_bytes) VALUES (1, 99, 0)",  # As a crash leaves it.
        f"UPDATE replies SET expires_at = {_FAR_AHEAD}",
        f"UPDATE batch_parts SET created_at = {_FAR_AHEAD}",
        f"UPDATE files SET expires_at = {_FAR_AHEAD} WHERE expires_at IS NOT NULL",
        f"UPDATE retries SET created_at = {_FAR_AHEAD}",
        f"UPDATE keys SET expires_at = {_FAR_AHEAD} WHERE expires_at IS NOT NULL",
    ):
        query(store, statement)
    return credentials


def _add_files(keep):
    carol = keep.user("carol")
    for filename, content in UPLOADS.items():
        carol.files.upload(content, filename=filename)
    carol.create_session("files", messages=[WITH_FILES])
    graph_on(keep, "carol").invoke({"asides": [with_parts("Aside", inline(IN_STATE))]}, THREAD)


async def _add_what_servers_write(db):
    reply = await streaming.start_reply(db, ALICE, "live", NewReply(3600), None)
    await streaming.add_chunks(db, ALICE, "live", reply.id, Chunks(0, [{"content": "So far"}]), None)
    await batches.add_part(db, ALICE, "live", request(BatchPart, id="b", messages=[user("Wait")], has_more=True), None)
    made = {name: await keys.create_key(db, "alice", ["default"], ALL_SCOPES) for name in ("user", "revoked")}
    made["service"] = await keys.create_key(db, None, ["default", "shop"], ALL_SCOPES)
    await keys.revoke_key(db, made["revoked"])
    made["link"] = await sign_ins.make_link(db, made["user"])
    return made | {"cookie": await sign_ins.sign_in_with_key(db, made["user"])}


def read_everything(keep):
    """What users see of it, as JSON."""
    found = {}
    for app, name in (("default", "alice"), ("shop", "bob")):
        owner = keep.user(name, app=app)
        found[name] = {"sessions": owner.sessions(), "hits": owner.search("train") + owner.search("火车")}
        for info in owner.sessions():
            chat = owner.session(info["id"])
            found[name][chat.id] = [chat.messages(), chat.messages(branches="all"), chat.metrics()]
    trip = keep.user("alice").session("trip")
    found["records"] = [trip.diagram(), trip.summary()]
    found["states"] = [
        [
            [[one.id, one.content, repr(one.additional_kwargs)] for one in state.values.get("messages", [])],
            [state.values.get("notes"), state.values.get("asides")],
            [state.created_at, [*state.next], [one.value for one in state.interrupts]],
        ]
        for state in graph_on(keep).get_state_history(THREAD)
    ]
    return found


def _keep(store, name, dump):
    credentials = write_everything(store)
    (folder := FOLDER / str(len(MIGRATIONS))).mkdir(exist_ok=True)
    with (folder / f"{name}.gz").open("xb") as file:  # A released format's files never change.
        file.write(gzip.compress(dump(), mtime=0))
    with Chatkeep(store) as keep:
        recorded = {"credentials": credentials, "contents": read_everything(keep)}
    (folder / f"{name}.json").write_text(json.dumps(recorded, ensure_ascii=False) + "\n")


def _dump_postgres(url):
    command = [find_programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    return re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", subprocess.check_output(command))  # Those are for psql alone.


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Cluster()) as cluster:
        _keep(str(path := Path(scratch, "store.db")), "sqlite", path.read_bytes)
        _keep(url := cluster.new_database(), "postgres", lambda: _dump_postgres(url))
