"""AgentOS on SQLite, with one agent whose model answers at once."""

import copy
import functools
import time
import uuid
from dataclasses import dataclass

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.os import AgentOS
from agno.session import AgentSession


@dataclass
class Stub(Model):
    id: str = "stub"

    def invoke(self, messages, **_):
        return ModelResponse(role="assistant", content=messages[-1].content[::-1])

    async def ainvoke(self, messages, **_):
        return self.invoke(messages)

    def _unused(self, *_, **__):
        raise NotImplementedError

    invoke_stream = ainvoke_stream = _parse_provider_response = _parse_provider_response_delta = _unused


db = SqliteDb(db_file="agno.db")
agent = Agent(id="chat", model=Stub(), db=db, telemetry=False)
app = AgentOS(agents=[agent], telemetry=False).get_app()


@functools.cache
def _real_run():
    return Agent(id="chat", model=Stub(), telemetry=False).run("Hello")


@app.post("/seed")
def seed(body: dict):
    """Store copies of a real run. Running the agent for each would take minutes, as every run loads all before it."""
    owner = {"session_id": body["id"], "user_id": body["user"]}
    data = {"session_name": body["title"]}
    db.upsert_session(AgentSession(**owner, agent_id=agent.id, session_data=data, created_at=int(time.time())))
    for index, texts in enumerate(zip(body["texts"][::2], body["texts"][1::2], strict=True)):
        run = copy.deepcopy(_real_run())
        run.run_id, run.session_id, run.user_id = str(uuid.uuid4()), body["id"], body["user"]
        run.input.input_content, run.content = texts
        for message, text in zip(run.messages, texts, strict=True):
            message.id, message.content = str(uuid.uuid4()), text
        db.upsert_run(run, **owner, run_index=index)
