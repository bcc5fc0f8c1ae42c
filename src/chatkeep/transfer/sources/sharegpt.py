"""ShareGPT: `conversations` of `from` and `value`, with the tool turns and preference pairs of LLaMA-Factory."""

import contextlib
from decimal import Decimal
from typing import Any

import msgspec

from chatkeep.transfer.builder import MessageBuilder
from chatkeep.transfer.conversation import (
    Conversation,
    Json,
    Node,
    as_text,
    first_of,
    objects_at,
    role_of,
    system_node,
)
from chatkeep.transfer.sources.messages import key_of_messages

_ROLES = {
    **dict.fromkeys(["human", "user"], "user"),
    **dict.fromkeys(["gpt", "assistant", "chatgpt", "bing", "bard", "model"], "assistant"),
    "system": "system",
    **dict.fromkeys(["function_call", "tool_call"], "call"),
    **dict.fromkeys(["observation", "tool", "tool_response", "function_response", "function"], "tool"),
}
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def is_message(value: Json) -> bool:
    return "from" in value and ("value" in value or value["from"] in ("human", "gpt", "system"))


def recognises(record: Json) -> bool:
    return record.get("conversations") == [] or _key_of_turns(record) is not None


def read(record: Json) -> Conversation:
    turns = objects_at(record, _key_of_turns(record) or "conversations")
    nodes = [_node(turn).placed(str(at), str(at - 1)) for at, turn in enumerate(turns)]
    for key in ("rejected", "chosen"):
        if isinstance(record.get(key), dict):
            nodes.append(_node(record[key]).placed(key, str(len(turns) - 1)))
    has_system_turn = bool(turns) and turns[0].get("from") == "system"
    tools = _parsed(record.get("tools"))
    return Conversation(
        "sharegpt",
        nodes,
        id=record.get("id"),
        title=record.get("title"),
        has_message_ids=False,
        last_is_current=True,
        system_prompt=None if has_system_turn else system_node(record.get("system")),
        custom_data={"tools": [_as_tool(tool) for tool in tools]} if tools and isinstance(tools, list) else None,
    )


def _key_of_turns(record: Json) -> str | None:
    return key_of_messages(record, is_message, ("conversations", "conversation", "messages", "items"))


def _node(turn: Json) -> Node:
    role, value = role_of(turn.get("from"), _ROLES), first_of(turn, "value", "text")
    builder = MessageBuilder("assistant" if role == "call" else role, turn.get("from"))
    calls = _parsed(value) if role == "call" else None
    calls = calls if isinstance(calls, list) else [calls]
    if role == "tool":
        builder.result(value)
    elif calls and all(isinstance(call, dict) and "name" in call for call in calls):
        for call in calls:
            builder.call(call["name"], call.get("arguments"))
    elif role == "call":
        builder.call(None, as_text(value))
    else:
        builder.text(value)
    return builder.node(turn)


def _parsed(value: Any) -> Any:
    if isinstance(value, str):
        with contextlib.suppress(msgspec.DecodeError):
            return _decode(value)
    return value


def _as_tool(tool: Any) -> Any:
    return {"type": "function", "function": tool} if isinstance(tool, dict) and "function" not in tool else tool
