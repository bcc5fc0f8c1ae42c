"""Public conversations from tau-bench, FunctionChat-Bench, LLaMA-Factory and SWE-agent, as chat messages."""

import json

from tests.support.api import public_data

SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


def from_sharegpt(turn):
    if turn["from"] == "observation":
        return {"role": "function", "name": "tool", "content": turn["value"]}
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


def conversations_in(name):
    return READERS[name](public_data(f"transcripts/{name}").read_bytes())
