"""Which of the newest items a limit keeps."""

import random

import pytest
from agents import RunContextWrapper

from chatkeep import AsyncChatkeep
from chatkeep.agents import ChatkeepSession
from tests.openai_api.support import call, reasoning, result
from tests.support.api import assistant, user

pytestmark = pytest.mark.anyio

_BY_CALL_ID = ["computer_call", "shell_call", "apply_patch_call", "local_shell_call", "clock_call", "program"]
PAIRS = [
    lambda id_: (call(id_), result(id_)),
    lambda id_: (
        {"type": "custom_tool_call", "call_id": id_, "name": "n", "input": ""},
        result(id_) | {"type": "custom_tool_call_output"},
    ),
    lambda id_: ({"type": "local_shell_call", "call_id": id_}, {"type": "local_shell_call_output", "id": id_}),
    lambda id_: ({"type": "tool_search_call", "call_id": id_}, {"type": "tool_search_output", "call_id": id_}),
    lambda id_: ({"type": "tool_search_call"}, {"type": "tool_search_output"}),
    lambda id_: (
        {"type": "mcp_approval_request", "id": id_},
        {"type": "mcp_approval_response", "approval_request_id": id_},
    ),
    *(
        lambda id_, kind=kind: ({"type": kind, "call_id": id_}, {"type": f"{kind}_output", "call_id": id_})
        for kind in _BY_CALL_ID
    ),
]


@pytest.fixture
async def memory(sqlite_store):
    async with AsyncChatkeep(sqlite_store) as keep:
        yield ChatkeepSession(keep, "alice", "s")


def run_input(memory, limit):
    """The read that opens a run."""
    return memory.get_items(limit, wrapper=RunContextWrapper(None))


def random_history(rng):
    """Items, and the pairs of their places that belong together."""
    items, bonds = [], []

    def model_says(item):
        for _ in range(rng.choice([0, 0, 1, 2])):
            bonds.append((len(items), len(items) + 1))
            items.append(reasoning())
        items.append(item)
        return len(items) - 1

    for _ in range(3):
        items.append(user("Hi"))
        for _ in range(rng.randrange(3)):
            pairs = [rng.choice(PAIRS[:2] + PAIRS)(rng.choice("ab")) for _ in range(rng.randint(1, 3))]
            answers = [(model_says(asked), answer) for asked, answer in pairs]
            for place, answer in rng.sample(answers, len(answers)):
                bonds.append((place, len(items)))
                items.append(answer)
        model_says(assistant("Done"))
    return items, bonds


async def test_limit_keeps_the_longest_tail_that_breaks_no_bond(memory):
    for seed in range(60):
        items, bonds = random_history(random.Random(seed))
        await memory.clear_session()
        await memory.add_items(items)
        cuts = [cut for cut in range(len(items) + 1) if not any(first < cut <= last for first, last in bonds)]
        for limit in range(1, len(items) + 2):
            cut = next(cut for cut in cuts if len(items) - cut <= limit)
            assert await run_input(memory, limit) == items[cut:], (seed, limit)
            assert await memory.get_items(limit) == items[-limit:]


async def test_result_whose_call_is_far_back_is_left_out_by_itself(memory):
    items = [call("slow"), assistant("Started"), user("Well?"), result("slow"), assistant("Done")]
    await memory.add_items(items)
    assert await run_input(memory, 4) == [items[1], items[2], items[4]]
    assert await run_input(memory, 5) == items


async def test_calls_that_a_program_made_go_with_it(memory):
    inner = call("c", caller={"type": "program", "caller_id": "p"})
    await memory.add_items([{"type": "program", "call_id": "p"}, inner, result("c"), assistant("Done")])
    assert await run_input(memory, 3) == [assistant("Done")]
