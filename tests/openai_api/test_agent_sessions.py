"""`ChatkeepSession`, and the Agents SDK's own Conversations session, under real runs."""

import asyncio
import json
import operator
import subprocess
import sys
from types import SimpleNamespace

import openai
import pytest
from agents import (
    Agent,
    OpenAIConversationsSession,
    OpenAIResponsesCompactionSession,
    RunContextWrapper,
    Runner,
    SQLiteSession,
    Usage,
    function_tool,
)
from agents.extensions.memory import EncryptedSession
from agents.run_internal.session_persistence import rewind_session_items
from agents.testing import ScriptedModel, assistant_message, function_call
from cryptography.fernet import Fernet
from openai.types.responses import ResponseReasoningItem

from chatkeep.agents import ChatkeepSession
from chatkeep.client.caller import Caller
from chatkeep.client.remote import RemoteTransport
from chatkeep.errors import InvalidRequest, SessionNotFound, Unavailable
from tests.openai_api.support import call, reasoning, result, sdk_options
from tests.support.api import assistant, thread, tool_call, user
from tests.support.keeps import async_keep, http_server, keep, keep_options, user_name  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.fixture
def new_memory(async_keep, user_name):  # noqa: F811
    return lambda **options: ChatkeepSession(async_keep, user_name, "trips/oslo", **options)


@pytest.fixture
def memory(new_memory):
    return new_memory()


@pytest.fixture
def owner(keep, user_name):  # noqa: F811
    return keep.user(user_name)


@function_tool
def find_train(to: str) -> str:
    return f"08:25 to {to}"


async def converse(session, shared_id=None):
    """Two runs, each with reasoning and parallel calls. Returns what the model was given."""
    model = ScriptedModel()
    for turn in range(2):
        thought = ResponseReasoningItem(id=shared_id or f"rs_{turn}", type="reasoning", summary=[])
        calls = [
            function_call("find_train", {"to": to}, call_id=f"{to}{turn}", item_id=shared_id or f"fc_{to}{turn}")
            for to in ("Oslo", "Bergen")
        ]
        answer = assistant_message("Take the 08:25", item_id=shared_id or f"msg_{turn}")
        if shared_id:
            answer.provider_data = {"model": "scripted"}
        model.extend([[thought, *calls], [answer]])
        await Runner.run(Agent("Guide", model=model, tools=[find_train]), "Find me a train", session=session)
    return [one.input for one in model.calls]


@pytest.mark.parametrize("shared_id", [None, "__fake_id__"])
async def test_runs_leave_the_same_state_as_with_the_sdks_own_store(memory, shared_id):
    theirs = SQLiteSession("s")
    try:
        assert await converse(memory, shared_id) == await converse(theirs, shared_id)
        assert await memory.get_items() == await theirs.get_items()
        assert [await memory.pop_item() for _ in range(15)] == [await theirs.pop_item() for _ in range(15)]
    finally:
        theirs.close()


async def test_sdks_conversations_session_works_against_the_server(api):
    async with openai.AsyncOpenAI(**sdk_options(api)) as client:
        session = OpenAIConversationsSession(openai_client=client)
        inputs = await converse(session)
        turn = ["message", "reasoning", *["function_call"] * 2, *["function_call_output"] * 2, "message"]
        items = await session.get_items()
        assert [item["type"] for item in items] == turn * 2
        assert [item.get("type", "message") for item in inputs[2]] == [*turn, "message"]
        assert [one["type"] for one in thread(api, session.session_id)] == ["human", "ai", "tool", "tool", "ai"] * 2

        popped = [await session.pop_item() for _ in range(6)]
        await session.add_items(popped[::-1])
        assert await session.get_items() == items
        await session.add_items([user(str(number)) for number in range(45)])
        assert len(await session.get_items()) == 59 and len(await session.get_items(21)) == 21
        conversation_id = session.session_id
        await session.clear_session()
        assert thread(api, conversation_id) == []


async def test_first_write_creates_the_session_and_repeats_are_kept(memory, owner):
    await memory.add_items([])
    assert (await memory.get_items(), await memory.pop_item(), owner.sessions()) == ([], None, [])
    for _ in range(2):
        await memory.add_items([reasoning(), reasoning()])
    assert await memory.get_items() == [reasoning()] * 4


async def test_bad_item_fails_its_whole_batch(memory):
    await memory.add_items([user("Hi")])
    with pytest.raises(InvalidRequest):
        await memory.add_items([user("Fine"), {"type": "function_call"}])
    assert await memory.get_items() == [user("Hi")]


@pytest.mark.parametrize("keep_options", ["http"], indirect=True)
async def test_write_whose_answer_is_lost_is_stored_once(memory, monkeypatch):
    send, lost = RemoteTransport.send, set()

    async def lose_first_answer(transport, request):
        answer = await send(transport, request)
        if request.body and request.body not in lost:
            lost.add(request.body)
            raise Unavailable("lost", None, 0)
        return answer

    monkeypatch.setattr(RemoteTransport, "send", lose_first_answer)
    for text in ("creates", "appends"):
        await memory.add_items([user(text)])
    assert (len(lost), await memory.get_items()) == (2, [user("creates"), user("appends")])


async def test_run_does_not_bring_back_a_session_that_was_deleted_under_it(memory, owner):
    @function_tool
    async def forget() -> str:
        owner.session("trips/oslo").delete()
        await memory.get_items()  # As another run on the same object would.
        return "done"

    model = ScriptedModel([[function_call("forget", {}, call_id="c1")], [assistant_message("Hello")]])
    agent = Agent("Guide", model=model, tools=[forget])
    with pytest.raises(SessionNotFound):
        await Runner.run(agent, "Forget me", session=memory)
    assert owner.sessions() == []
    await Runner.run(agent, "Hi again", session=memory)
    assert len(await memory.get_items()) == 2


async def test_clearing_keeps_what_the_backend_set(memory, owner):
    chat = owner.create_session("trips/oslo", title="Oslo", project="travel", metadata={"plan": "pro"})
    before = chat.update(pinned=True)
    await memory.add_items([user("Oslo")])
    await memory.clear_session()
    assert chat.messages(branches="all") == owner.search("Oslo", role="user") == []
    assert chat.info() | {"updated_at": None} == before | {"updated_at": None}
    await memory.add_items([user("new")])
    assert await memory.get_items() == [user("new")]


def numbered(count, size=1):
    return [user(f"{number} " * size) for number in range(count)]


@pytest.mark.parametrize(("count", "size"), [(2500, 1), (5, 4_000_000)], ids=["many", "large"])
async def test_any_number_of_items_is_stored_whole_or_not_at_all(memory, count, size):
    items = numbered(count, size)
    with pytest.raises(InvalidRequest):
        await memory.add_items([*items, {"type": "function_call"}])
    assert await memory.get_items() == []
    await memory.add_items(items)
    assert await memory.get_items() == items


def compacting(session, output):
    async def compact(**_):
        return SimpleNamespace(output=output, usage=None)

    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    return OpenAIResponsesCompactionSession("s", session, client=client, compaction_mode="input")


@pytest.mark.parametrize("is_encrypted", [False, True])
async def test_a_compaction_keeps_the_labels_and_one_that_fails_keeps_the_items(
    memory, owner, monkeypatch, is_encrypted
):
    session = EncryptedSession("s", memory, Fernet.generate_key().decode()) if is_encrypted else memory
    chat = owner.create_session("trips/oslo", title="Oslo", project="travel", metadata={"plan": "pro"})
    labels = operator.itemgetter("number", "title", "project", "metadata")
    before, items, send = labels(chat.info()), numbered(1002), Caller.send
    await session.add_items(items)

    async def lose_short_writes(caller, handler, *path, body=None, **parts):
        if body and json.loads(body).get("number") == 0 and not json.loads(body)["has_more"]:
            raise ConnectionError
        return await send(caller, handler, *path, body=body, **parts)

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(Caller, "send", lose_short_writes)
        await compacting(session, [user("Gist")]).run_compaction({"force": True})
    assert await session.get_items() == items
    await compacting(session, [user("Gist")]).run_compaction({"force": True})
    assert (await session.get_items(), labels(chat.info())) == ([user("Gist")], before)


async def test_encrypted_session_runs_as_over_the_sdks_own_store(memory, owner):
    key, theirs = Fernet.generate_key().decode(), SQLiteSession("s")
    ours, expected = (EncryptedSession("s", store, key) for store in (memory, theirs))
    try:
        assert await converse(ours) == await converse(expected)
        assert await ours.get_items(3) == await expected.get_items(3)
        assert await ours.pop_item() == await expected.pop_item()
    finally:
        theirs.close()
    chat = owner.session("trips/oslo")
    assert "train" not in repr(chat.messages()) and chat.context()["messages"] == []


async def test_the_sdk_sees_the_exact_end_when_it_checks_a_write(new_memory):
    memory, run = new_memory(session_settings={"limit": 2}), RunContextWrapper(None)
    written = [result("c1"), assistant("Done")]
    await memory.add_items([user("Hi"), call("c1")])
    await memory.add_items(written, wrapper=run)
    await rewind_session_items(memory, written, wrapper=run)
    assert await new_memory().get_items() == [user("Hi"), call("c1")]

    await memory.add_items(written)
    resumed = RunContextWrapper(None, Usage(requests=1))
    assert await new_memory().get_items(2, wrapper=resumed) == written


async def test_a_limit_gives_the_model_no_call_without_its_reasoning(new_memory):
    memory, model = new_memory(session_settings={"limit": 3}), ScriptedModel([[assistant_message("Hello")]])
    await memory.add_items([user("Hi"), reasoning(), call("c1", id="fc_1"), result("c1"), assistant("Done")])
    await Runner.run(Agent("Guide", model=model), "More", session=memory)
    assert [item["content"] for item in model.calls[0].input] == ["Done", "More"]


async def test_racing_callers_each_add_and_pop_an_item_of_their_own(new_memory):
    texts = list("abcdef")
    await asyncio.gather(*(new_memory().add_items([user(text)]) for text in texts))
    popped = await asyncio.gather(*(new_memory().pop_item() for _ in range(8)))
    assert sorted(item["content"] for item in popped if item) == texts


async def test_chat_messages_come_as_items_and_pop_one_at_a_time(memory, owner):
    looking = assistant("Looking") | {"tool_calls": [tool_call("c1")]}
    answered = {"role": "tool", "tool_call_id": "c1", "content": "08:25"}
    owner.session("trips/oslo").append(user("Hi"), looking, answered, *[{"role": "custom"}] * 3)
    await memory.add_items([assistant("Done")])
    items = [user("Hi"), assistant("Looking"), call("c1"), result("c1"), assistant("Done")]
    assert (await memory.get_items(), await memory.get_items(3)) == (items, items[2:])
    assert [await memory.pop_item() for _ in range(6)] == [*items[::-1], None]


async def test_limits_and_whole_reads_reach_past_one_page(new_memory):
    memory = new_memory(session_settings={"limit": 2})
    items = [*(user(str(number)) for number in range(1100)), call("c1"), result("c1"), assistant("Done")]
    await memory.add_items(items[:1000])
    await memory.add_items(items[1000:])
    assert await new_memory().get_items() == items
    assert [await memory.get_items(limit) for limit in (None, 0, 3, 1050)] == [
        items[-1:],
        [],
        items[-3:],
        items[-1050:],
    ]


def test_missing_sdk_is_reported_with_the_install_command():
    code = "import sys; sys.modules['agents'] = None; import chatkeep.agents"
    assert (
        "pip install '.[agents]'" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.decode()
    )
