"""What each program's export becomes."""

import html
import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    messages_from_dict,
    messages_to_dict,
)

from tests.support.api import assistant, texts, tool_call, user
from tests.transfer.samples import (
    NOON,
    NOON_STAMP,
    chatgpt,
    claude,
    counts,
    libre,
    librechat,
    messages_of,
    node,
    only_chat,
    openwebui,
    sharegpt,
)

THOUGHT = {"type": "thinking", "thinking": "Hm"}
ARGUMENTS = '{"to":"Oslo"}'


def assert_used_the_tool(messages, before=None):
    """A question, a call, its result and an answer."""
    question, call, result, answer = messages
    call_id = call["tool_calls"][0]["id"]
    assert call_id and call == assistant(before) | {"tool_calls": [tool_call(call_id, arguments=ARGUMENTS)]}
    assert (result["role"], result["tool_call_id"], result["content"]) == ("tool", call_id, "09:00")
    assert (question, answer) == (user("When?"), assistant("At nine"))


def test_chatgpt_keeps_every_branch_with_the_named_one_current_and_no_hidden_or_blank_node(alice, save):
    hidden = node("user", "Secret", None, metadata={"is_visually_hidden_from_conversation": True})
    export = chatgpt(
        ("early", "q", node("assistant", "Early", NOON - 1, metadata={"model_slug": "m"})),
        ("root", None, None),
        ("hidden", "root", hidden),
        ("q", "hidden", node("user", "Q")),
        ("late", "q", node("assistant", "Late", NOON + 5)),
        ("blank", "early", node("assistant", " ")),
        current="blank",
        is_archived=True,
    )
    alice.import_files(save([export]))
    chat = only_chat(alice)
    question, early, late = chat.messages(branches="all")
    assert chat.messages() == [question, early]
    assert [one["parent_id"] for one in (question, early, late)] == [None, question["id"], question["id"]]
    assert (question["created_at"], early["metadata"]) == (NOON_STAMP, {"model": "m"})
    info = chat.info()
    assert (info["title"], info["created_at"], info["archived"], info["preview"]) == (
        "Trains",
        NOON_STAMP,
        True,
        "Early",
    )
    assert [hit["session_id"] for hit in alice.search("late")] == [chat.id]


def test_chatgpt_without_a_current_node_takes_the_newest_leaf(alice, save):
    replies = [(str(time), "q", node("assistant", str(time), NOON + time)) for time in (1, 3, 2)]
    alice.import_files(save(chatgpt(("q", "missing", node("user", "Q")), *replies, current="missing")))
    assert texts(only_chat(alice).messages()) == ["Q", "3"]


@pytest.mark.parametrize("source", ["chatgpt", "openwebui"])
@pytest.mark.parametrize(("listed", "expected"), [("cab", "qcab"), ("", "qbca"), ("a", "qabc")])
def test_siblings_keep_their_order_when_a_file_is_saved_with_sorted_keys(alice, save, source, listed, expected):
    times = {"a": NOON + 3, "b": NOON + 1, "c": NOON + 2}
    if source == "chatgpt":
        answers = [(key, "q", node("assistant", key, time)) for key, time in times.items()]
        export = chatgpt(*answers, ("q", None, node("user", "q")))
        export["mapping"]["q"]["children"] = list(listed)
    else:
        answers = {key: assistant(key) | {"parentId": "q", "timestamp": time} for key, time in times.items()}
        export = openwebui("a", **answers, q=user("q") | {"childrenIds": list(listed)})
    alice.import_files(save([export]))
    assert texts(only_chat(alice).messages(branches="all")) == list(expected)


def test_chatgpt_thoughts_join_the_next_reply_and_calls_get_ids(alice, save):
    thoughts = {"content_type": "thoughts", "thoughts": [{"summary": "", "content": "Hm"}]}
    export = chatgpt(
        ("q", None, node("user", "When?")),
        ("t", "q", node("assistant", "", content=thoughts)),
        ("c", "t", node("assistant", "", content={"content_type": "code", "text": ARGUMENTS}, recipient="find_train")),
        ("r", "c", node("tool", "", content={"content_type": "tether_browsing_display", "result": "09:00"})),
        ("blank", "r", node("tool", "")),
        ("a", "blank", node("assistant", "At nine")),
    )
    alice.import_files(save(export))
    assert_used_the_tool(messages_of(alice), [THOUGHT])


def test_chatgpt_keeps_speech_and_names_images_and_uploads(alice, save):
    parts = [{"content_type": "image_asset_pointer", "asset_pointer": "sediment://1"}, {"text": "Look"}]
    message = node("user", "", content={"parts": parts}, metadata={"attachments": [{"name": "a.pdf"}]})
    alice.import_files(save(chatgpt(("q", None, message))))
    assert messages_of(alice) == [user("[Image: sediment://1]\n\nLook\n\n[Attachment: a.pdf]")]


def test_claude_blocks_become_messages_and_win_over_text(alice, save):
    blocks = [
        THOUGHT,
        {"type": "tool_use", "name": "find_train", "input": {"to": "Oslo"}},
        {"type": "tool_result", "content": [{"type": "text", "text": "09:00"}]},
        {"type": "text", "text": "At nine"},
    ]
    question = {"uuid": "q", "sender": "human", "text": "When?", "content": [{"type": "text", "text": ""}]}
    alice.import_files(save(claude(question, {"uuid": "a", "sender": "assistant", "text": "Hm", "content": blocks})))
    assert_used_the_tool(messages_of(alice), [THOUGHT])


def test_claude_keeps_branches_attachments_and_hides_inline_thinking(alice, save):
    attachments = [{"file_name": "a.txt", "extracted_content": "Inside"}]
    export = claude(
        {"uuid": "q", "parent_message_uuid": "0", "sender": "human", "text": "Read", "attachments": attachments},
        {"uuid": "a", "parent_message_uuid": "q", "sender": "assistant", "text": "<antThinking>Hm</antThinking>Done"},
        {"uuid": "b", "parent_message_uuid": "q", "sender": "assistant", "text": "Other"},
        current_leaf_message_uuid="a",
    )
    assert alice.import_files(save(export))["messages_added"] == 3
    assert messages_of(alice) == [
        user("Read\n\n[Attachment: a.txt]\nInside"),
        assistant([THOUGHT, {"type": "text", "text": "Done"}]),
    ]
    assert {(one["created_at"], one["time_is_estimated"]) for one in only_chat(alice).messages()} == {
        (NOON_STAMP, True)
    }


_CALL = (
    f'<details type="tool_calls" done="true" id="c" name="find_train" arguments="{html.escape(json.dumps(ARGUMENTS))}"'
)
_REASONING = '<details type="reasoning" done="true">\n<summary>Thought</summary>\n&gt; Hm\n</details>\n'
_OUTPUT = [
    {"type": "reasoning", "content": [{"type": "output_text", "text": "Hm"}]},
    {"type": "function_call", "call_id": "c", "name": "find_train", "arguments": ARGUMENTS},
    {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "09:00"}]},
    {"type": "message", "content": [{"type": "output_text", "text": "At nine"}]},
]


@pytest.mark.parametrize(
    "reply",
    [
        {"content": f'{_REASONING}{_CALL} result="&quot;09:00&quot;">\n<summary>Ran</summary>\n</details>\nAt nine'},
        {"content": f"{_REASONING}{_CALL}>\n<summary>Ran</summary>\n&quot;09:00&quot;\n</details>\nAt nine"},
        {"content": f"{_REASONING}At nine", "output": _OUTPUT},
    ],
    ids=["result as attribute", "result as body", "output"],
)
def test_open_webui_tools_and_reasoning_leave_the_text(alice, save, reply):
    export = openwebui(
        "a",
        q={"role": "user", "content": "When?"},
        a={"role": "assistant", "parentId": "q", **reply},
        b={"role": "assistant", "parentId": "q", "content": "Other"},
    )
    assert alice.import_files(save([export]))["messages_added"] == 5
    assert_used_the_tool(messages_of(alice), [THOUGHT])


@pytest.mark.parametrize(
    "call",
    [
        {"name": "find_train", "args": ARGUMENTS, "output": "09:00"},
        {"id": "c", "type": "function", "function": {"name": "find_train", "arguments": ARGUMENTS, "output": "09:00"}},
    ],
    ids=["agent", "assistant"],
)
def test_librechat_takes_the_last_child_and_reads_content_parts(alice, save, call):
    parts = [{"type": "think", "think": "Hm"}, None, {"type": "tool_call", "tool_call": call}]
    parts.append({"type": "text", "text": {"value": "At nine"}})
    tree = libre("q", True, "When?", children=[libre("old", False, "Other"), libre("a", False, content=parts)])
    alice.import_files(save(librechat(recursive=True, messagesTree=[tree], options={"promptPrefix": "Be brief"})))
    prompt, *rest = messages_of(alice)
    assert prompt == {"role": "system", "content": "Be brief"}
    assert_used_the_tool(rest, [THOUGHT])


def test_librechat_nested_deeper_than_pythons_stack_is_read(alice, save):
    nested = "".join(f'{{"messageId":"{at}","isCreatedByUser":true,"text":"x","children":[' for at in range(1200))
    assert alice.import_files(save(f'{{"messagesTree":[{nested}{"]}" * 1201}'.encode()))["ok"]
    assert only_chat(alice).info()["message_count"] == 1200


def test_sharegpt_pairs_calls_with_observations_and_keeps_the_tools(alice, save):
    call = json.dumps({"name": "find_train", "arguments": {"to": "Oslo"}})
    turns = [("human", "When?"), ("function_call", call), ("observation", "09:00"), ("gpt", "At nine"), ("gpt", "")]
    alice.import_files(save([sharegpt(*turns, tools='[{"name": "find_train"}]')]))
    assert_used_the_tool(messages_of(alice))
    first = only_chat(alice).messages()[0]
    assert first["custom_data"] == {"tools": [{"type": "function", "function": {"name": "find_train"}}]}
    assert first["time_is_estimated"]


def test_sharegpt_parallel_calls_are_answered_in_order(alice, save):
    calls = json.dumps([{"name": "a", "arguments": {}}, {"name": "b", "arguments": {}}])
    alice.import_files(save(sharegpt(("function_call", calls), ("observation", "1"), ("observation", ""))))
    call, first, second = messages_of(alice)
    assert [one["id"] for one in call["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]]
    assert first["tool_call_id"] != second["tool_call_id"]


def test_sharegpt_preference_pair_is_two_branches_with_the_chosen_one_current(alice, save):
    pair = {key: {"from": "gpt", "value": key} for key in ("chosen", "rejected")}
    assert alice.import_files(save(sharegpt(("human", "Q"), system="S", **pair)))["messages_added"] == 4
    assert texts(only_chat(alice).messages()) == ["S", "Q", "chosen"]


def test_openai_messages_stay_as_written(alice, save):
    messages = [
        {"content": "When?", "role": "user", "unknown": {"z": 1, "a": 2.5}},
        {"role": "assistant", "function_call": {"name": "f", "arguments": '{"a":  1}'}, "weight": 0},
        {"role": "function", "name": "f", "content": ""},
    ]
    alice.import_files(save({"messages": messages}))
    assert json.dumps(messages_of(alice)) == json.dumps(messages)


@pytest.mark.parametrize(
    "dump", [messages_to_dict, dumpd, lambda found: [one.model_dump() for one in found]], ids=["dict", "dumpd", "model"]
)
def test_langchain_messages_as_langchain_writes_them(alice, save, dump):
    call = AIMessage([], tool_calls=[{"name": "find_train", "args": {"to": "Oslo"}, "id": "c"}])
    found = [
        SystemMessage("S"),
        HumanMessage("When?"),
        call,
        ToolMessage("09:00", tool_call_id="c"),
        AIMessage("At nine"),
    ]
    alice.import_files(save(dump(found)))
    assert {entry["format"] for entry in only_chat(alice).messages()} == {"langchain"}
    assert messages_from_dict(messages_of(alice)) == found


@pytest.mark.parametrize(
    "export",
    [[{"role": "user"}, assistant("A")], {"conversations": [{"from": "human"}, {"from": "GPT ", "value": "A"}]}],
)
def test_a_first_message_without_its_text_does_not_hide_the_format(alice, save, export):
    alice.import_files(save(export))
    assert messages_of(alice) == [assistant("A")]


def test_conversations_with_nothing_to_show_are_counted_and_are_no_success(alice, save):
    report = alice.import_files(save([claude(), claude({"uuid": "q", "sender": "human", "text": ""})]))
    assert (counts(report), report["ok"], alice.sessions()) == ({"empty": 2}, False, [])
