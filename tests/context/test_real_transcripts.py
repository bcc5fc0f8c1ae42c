"""Public conversations from tau-bench, FunctionChat-Bench, LLaMA-Factory and SWE-agent, at many budgets."""

import json

import pytest

from chatkeep import Chatkeep
from chatkeep.context.token_estimate import estimate_tokens
from chatkeep.errors import BudgetTooSmall
from tests.context.checker import check_rules
from tests.context.support import AMPLE
from tests.support.api import public_data

SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "function"}


def from_sharegpt(turn):
    if turn["from"] != "function_call":
        return {"role": SHAREGPT_ROLES[turn["from"]], "content": turn["value"]}
    call = json.loads(turn["value"])
    return {"role": "assistant", "function_call": {"name": call["name"], "arguments": json.dumps(call["arguments"])}}


def glaive(text):
    return [list(map(from_sharegpt, one["conversations"])) for one in json.loads(text)]


def functionchat(text):
    last_turns = [json.loads(line)["turns"][-1] for line in text.splitlines()]
    return [[*turn["query"], turn["ground_truth"]] for turn in last_turns]


READERS = {
    "tau-bench/gpt-4o-airline.json": lambda text: [run["traj"] for run in json.loads(text)],
    "functionchat-bench/FunctionChat-Dialog.jsonl": functionchat,
    "llama-factory/glaive_toolcall_en_demo.json": glaive,
    "llama-factory/glaive_toolcall_zh_demo.json": glaive,
    "swe-agent/marshmallow-1867.traj": lambda text: [json.loads(text)["history"]],
}


def words(messages):
    return [message["content"] for message in messages if message.get("content")]


@pytest.mark.parametrize("name", READERS)
def test_every_conversation_gives_valid_contexts(name, sqlite_store):
    conversations = READERS[name](public_data(f"transcripts/{name}").read_bytes())
    trimmed = 0
    with Chatkeep(sqlite_store) as keep:
        for written in conversations:
            chat = keep.user("reader").create_session(messages=written)
            whole = chat.context(AMPLE)
            check_rules(whole["messages"])
            orphans = sum(one["kind"] == "orphaned_result" for one in whole["repairs"])
            assert len(words(whole["messages"])) == len(words(written)) - orphans
            assert orphans or words(whole["messages"]) == words(written)
            system = [one for one in whole["messages"][:1] if one["role"] == "system"]
            fixed = sum(map(estimate_tokens, system))
            for tenths in (1, 2, 3, 5, 7, 9, 10):
                budget = fixed + (whole["tokens"] - fixed) * tenths // 10
                try:
                    found = chat.context(budget)
                except BudgetTooSmall as refusal:
                    assert f"max_tokens is {budget}" in refusal.message and tenths < 10
                    continue
                check_rules(found["messages"])
                newest = words(found["messages"][len(system) :])
                assert found["messages"][: len(system)] == system and found["tokens"] <= budget
                assert newest == words(whole["messages"])[len(words(whole["messages"])) - len(newest) :]
                assert orphans or found["dropped"] == len(written) - len(found["messages"])
                trimmed += found["dropped"] > 0
    assert trimmed > 2 * len(conversations)
