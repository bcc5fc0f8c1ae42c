"""A damaged export is imported or named as a failure. Nothing raises, and what lands can be read and exported."""

import io
import json
import zipfile

import pytest

from tests.formats.writers import WRITERS, Turn
from tests.fuzz.mutating import chances, mutate_bytes, mutate_json
from tests.support.keeps import new_name
from tests.transfer.conftest import embedded, save  # noqa: F401
from tests.transfer.samples import (
    CODE_BLOCK,
    EXCHANGES,
    NOON,
    NOON_STAMP,
    chatgpt,
    claude,
    libre,
    librechat,
    librechat_reply,
    lines,
    node,
    only_chat,
    openwebui,
    openwebui_reply,
    sharegpt,
    thread,
    tool_node,
    widget_state,
)

CALL = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
PICTURE = {"content_type": "multimodal_text", "parts": [{"content_type": "image_asset_pointer"}, "Look"]}
BLOCKS = [
    {"type": "thinking", "thinking": "Hm"},
    {"type": "tool_use", "id": "c", "name": "find", "input": {"to": "Oslo"}},
    {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "9:04"}]},
    {"type": "text", "text": "At 9:04"},
]
SAMPLES = EXCHANGES | {
    "chatgpt with tools": chatgpt(
        ("q", None, node("user", "", content=PICTURE, metadata={"attachments": [{"name": "a.png"}]})),
        ("c", "q", node("assistant", "", content={"content_type": "code", "text": "1"}, recipient="python")),
        ("r", "c", node("tool", "", content={"content_type": "execution_output", "text": "1"})),
        ("a", "q", node("assistant", "One", metadata={"model_slug": "m"})),
        current="r",
    ),
    "claude with tools": claude(
        {"uuid": "q", "sender": "human", "text": "Hi", "attachments": [{"file_name": "a", "extracted_content": "b"}]},
        {"uuid": "a", "parent_message_uuid": "q", "sender": "assistant", "content": BLOCKS, "created_at": NOON_STAMP},
    ),
    "openwebui with tools": openwebui(
        "a",
        q={"role": "user", "content": "Hi", "files": [{"type": "image", "url": "data:,"}], "timestamp": NOON},
        a={"role": "assistant", "parentId": "q", "output": [{"type": "function_call", "call_id": "c", "name": "find"}]},
    ),
    "librechat with tools": librechat(
        messagesTree=[
            libre("q", True, "Hi", children=[libre("a", False, content=[{"type": "tool_call", "tool_call": CALL}])])
        ]
    ),
    "sharegpt with tools": sharegpt(
        ("human", "Hi"), ("function_call", '{"name": "find", "arguments": {}}'), ("observation", "9:04"), tools="[]"
    ),
    "fine-tuning with tools": {
        "messages": [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c", "content": ""}],
        "tools": [{"type": "function"}],
    },
}
REFERENCES = [{"type": "grouped_webpages", "items": [{"title": "T", "url": "https://example.org"}]}]
CITATIONS = [{"start_ix": 1, "metadata": {"url": "https://example.org"}}]
MARKED = "A【1†source】 \ue200cite\ue202turn0search0\ue201"
SAMPLES |= {
    "chatgpt with markers": thread(
        node("assistant", MARKED, metadata={"content_references": REFERENCES, "citations": CITATIONS}),
        tool_node("api_tool", "", chatgpt_sdk={"widget_state": json.loads(widget_state("Report"))}),
        tool_node("python", "", aggregate_result={"messages": [{"text": "1"}]}),
    ),
    "openwebui with code": openwebui_reply(content=f"Before {CODE_BLOCK} after"),
    "librechat with a steer": librechat_reply({"type": "text", "text": "A"}, {"type": "steer", "steer": "No"}),
    **{f"{name} messages": {"system": "S", "messages": write(Turn())} for name, write in WRITERS.items()},
}


def try_import(keep, path):
    owner = keep.user(new_name())
    report = owner.import_files(path)
    assert report["created"] == len(owner.sessions())
    assert report["created"] or not report["ok"]
    assert all(failure["cause"] for failure in report["failures"])
    if report["created"]:
        assert owner.import_files(path)["created"] == 0
        for name in ("markdown", "openai", "chatkeep"):
            owner.export(exported := path.with_suffix(".out"), format=name)
        assert keep.user(new_name()).import_files(exported)["created"] == report["created"]
    return report


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("conversations.json"), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


@pytest.mark.parametrize("name", SAMPLES)
def test_other_programs_exports(embedded, save, name):  # noqa: F811
    assert try_import(embedded, save([SAMPLES[name]]))["ok"]
    for chance in chances(name):
        try_import(embedded, save([mutate_json(SAMPLES[name], chance)]))


@pytest.mark.parametrize("wrap", [lambda one: json.dumps([one]).encode(), lines, lambda one: zipped(json.dumps([one]))])
def test_damaged_files(embedded, save, wrap):  # noqa: F811
    for chance in chances("bytes"):
        try_import(embedded, save(mutate_bytes(wrap(chance.choice(list(SAMPLES.values()))), chance)))


def test_our_own_export(embedded, save):  # noqa: F811
    owner, path = embedded.user(new_name()), save(SAMPLES["chatgpt with tools"])
    owner.import_files(path)
    chat = only_chat(owner)
    chat.add_metric("usage", {"tokens": 1}, message_id=chat.messages()[0]["id"])
    chat.set_diagram("mermaid", "graph")
    owner.export(path)
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    for chance in chances("archive"):
        at = chance.randrange(len(records))
        try_import(embedded, save(lines(*records[:at], mutate_json(records[at], chance), *records[at + 1 :])))
