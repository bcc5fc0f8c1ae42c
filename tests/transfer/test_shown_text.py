"""What a person saw is kept, or the report names it."""

import json

import pytest

from chatkeep.transfer import parts
from chatkeep.transfer.sources.chatgpt_markers import without_markers
from tests.support.api import assistant, texts, user
from tests.transfer.samples import (
    CODE_BLOCK,
    branches_of,
    causes,
    claude,
    counts,
    libre,
    librechat,
    librechat_reply,
    messages_of,
    node,
    only_chat,
    openwebui_reply,
    sharegpt,
    thread,
    tool_node,
    widget_state,
)

ASKED = node("user", "Q")
CLAUDE_ASKED = {"uuid": "q", "sender": "human", "text": "Q"}
SENTENCE = "zqsecret is what was said"
PAGE = {"title": "Rain [mm]", "url": "https://example.org/a_(b)"}
LINK = r"[Rain \[mm\]](https://example.org/a_%28b%29)"


def marker(*fields):
    return "\ue200" + "\ue202".join(fields) + "\ue201"


CITE, CITY = marker("cite", "turn0search2"), marker("entity", '["city","Bergen","Norway"]')


@pytest.mark.parametrize(
    ("text", "references", "expected"),
    [
        (f"See {CITY}.{CITE}", [{"type": "entity"}, {"items": [PAGE]}], f"See Bergen. ({LINK})"),
        (f"{CITY} {CITE}", [{"items": [PAGE]}, {"type": "sources_footnote"}], f"Bergen ({LINK})"),
        (f"A{marker('cite', 'turn1view0')} {CITE}", [PAGE | {"matched_text": CITE}], f"A ({LINK})"),
        (f"A{CITE} B{CITE}", [PAGE], f"A B\n\nSources: {LINK}"),
        (f"\ue203Wet\ue204{CITE}\ue206", [], "Wet"),
        (marker("filecite", "turn0file0", "L1-L9"), [{"type": "file", "name": "a.pdf"}], "(a.pdf)"),
        (marker("url", "Yr", "https://example.org"), [], "[Yr](https://example.org)"),
        (marker("url", "Yr", "turn0search1"), [{"item": {"url": "https://example.org"}}], "[Yr](https://example.org)"),
        (marker("navlist", "News", "turn0news1"), [{"items": [PAGE]}], f"News, {LINK}"),
        (marker("genui", '{"math": {"type": "block", "content": "x^2"}}'), [], "x^2"),
        ("A" + marker("image_group", '{"query": ["fjord"]}'), [], "A"),
        ("Cut off\ue200cite\ue202turn0sea", [], "Cut off"),
        ("【注意】 Smith† died", [], "【注意】 Smith† died"),
    ],
)
def test_markers_become_names_and_links(text, references, expected):
    assert without_markers(text, {"content_references": references}) == expected


@pytest.mark.parametrize(
    ("text", "citations", "expected"),
    [
        ("🚆【13†source】", [{"start_ix": 2, "metadata": PAGE}], f"🚆 ({LINK})"),
        ("A【1†source】B【3:4†L1-L2】", [{"start_ix": 12, "metadata": PAGE}], f"AB ({LINK})"),
        ("A【4:0†notes.pdf】", [], "A (notes.pdf)"),
    ],
)
def test_older_citations_become_links(text, citations, expected):
    assert without_markers(text, {"citations": citations}) == expected


def test_markers_leave_replies_and_stay_in_what_the_user_pasted(alice, save):
    alice.import_files(save(thread(node("user", CITY), node("assistant", CITY))))
    assert messages_of(alice) == [user(CITY), assistant("Bergen")]


STATE = widget_state(f"Hornbeam {CITE}", content_references=[PAGE])
HIDDEN = {"is_visually_hidden_from_conversation": True}
IN_METADATA = tool_node("api_tool", "{}", chatgpt_sdk={"widget_state": STATE})
IN_TEXT = tool_node("api_tool", f"The latest state of the widget is: {STATE}", **HIDDEN)
IN_RESPONSE = tool_node("t", "", chatgpt_sdk={"tool_response_metadata": {"venus_widget_state": json.loads(STATE)}})


@pytest.mark.parametrize("carriers", [[IN_METADATA], [IN_TEXT], [IN_RESPONSE], [IN_METADATA, IN_TEXT]])
def test_a_deep_research_report_is_one_reply(alice, save, carriers):
    assert alice.import_files(save(thread(ASKED, *carriers, node("user", "Thanks"))))["ok"]
    spoken = [message for message in messages_of(alice) if message["role"] != "tool"]
    assert spoken == [user("Q"), assistant(f"Hornbeam ({LINK})"), user("Thanks")]


def test_reasoning_filed_as_a_tool_is_thinking(alice, save):
    alice.import_files(save(thread(ASKED, tool_node("a8km123", "Hm"), node("assistant", "A"))))
    thought = {"type": "thinking", "thinking": "Hm"}
    assert messages_of(alice) == [user("Q"), assistant([thought, {"type": "text", "text": "A"}])]


def test_what_code_printed_is_taken_from_the_record_of_its_run(alice, save):
    printed = tool_node("python", "", aggregate_result={"code": "print(2)", "messages": [{"text": "2"}]})
    alice.import_files(save(thread(node("assistant", "print(2)", recipient="python"), printed)))
    assert messages_of(alice)[1]["content"] == "2"


def test_a_steer_is_the_users_message_within_the_reply(alice, save):
    steer = {"type": "steer", "steer": "By boat", "files": [{"filename": "a.pdf"}]}
    export = librechat_reply({"type": "text", "text": "A"}, steer, {"type": "text", "text": "B"})
    assert alice.import_files(save(export))["ok"]
    assert messages_of(alice) == [user("Q"), assistant("A"), user("By boat\n\n[Attachment: a.pdf]"), assistant("B")]


@pytest.mark.parametrize("items", [1, 2000])
def test_open_webuis_code_is_a_call_with_its_result(alice, save, monkeypatch, items):
    monkeypatch.setattr(parts, "BATCH_ITEMS", items)
    alice.import_files(save(openwebui_reply(content=f"A\n{CODE_BLOCK}\n{CODE_BLOCK}\nB")))
    _, call, result, *_ = messages_of(alice)
    assert texts(only_chat(alice).messages()) == ["Q", "A", '{"stdout": "2"}', None, '{"stdout": "2"}', "B"]
    assert json.loads(call["tool_calls"][0]["function"]["arguments"]) == {"code": "print(1 < 2 and '&amp;')"}
    assert result["tool_call_id"] == call["tool_calls"][0]["id"]


@pytest.mark.parametrize("reply", [{"error": {"content": "A"}}, {"merged": {"content": "A"}}])
def test_open_webuis_errors_and_merged_replies_are_kept(alice, save, reply):
    alice.import_files(save(openwebui_reply(content="", **reply)))
    assert messages_of(alice) == [user("Q"), assistant("A")]


@pytest.mark.parametrize(
    "export",
    [
        thread(ASKED, node("critic", "A")),
        claude(CLAUDE_ASKED, {"uuid": "a", "sender": "critic", "text": "A"}),
        openwebui_reply(role="critic", content="A"),
        sharegpt(("human", "Q"), ("critic", "A")),
        [user("Q"), {"role": "critic", "content": "A"}],
        [user("Q"), {"role": "critic", "parts": [{"text": "A"}]}],
    ],
)
def test_an_unknown_role_is_kept_as_a_custom_message(alice, save, export):
    assert alice.import_files(save(export))["ok"]
    assert messages_of(alice) == [user("Q"), {"role": "custom", "name": "critic", "content": "A"}]


@pytest.mark.parametrize(
    ("place", "export"),
    [
        ("content.card of message n1", thread(ASKED, node("assistant", "", content={"card": "zqsecret"}))),
        ("content.parts[1].words", thread(node("user", "", content={"parts": ["Q", {"words": "zqsecret"}]}))),
        ("metadata.new.*", thread(ASKED, tool_node("t", "", new={"zqsecret key": SENTENCE}))),
        ("content[0].quote", claude(CLAUDE_ASKED | {"content": [{"type": "new", "quote": "zqsecret"}]})),
        ("note", claude(CLAUDE_ASKED, {"uuid": "a", "sender": "assistant", "text": "", "note": SENTENCE})),
        ("output[0].poll", openwebui_reply(output=[{"type": "new", "poll": "zqsecret"}])),
        ("reply", openwebui_reply(content="", reply="请把发票寄到上海办公室")),
        ("content[0].new", librechat_reply({"type": "new", "new": "zqsecret"})),
        ("content", {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "content": "zqsecret"}]}),
        ("text", [user("Q"), {"role": "assistant", "text": "zqsecret"}]),
        ("data.text", [{"type": "human", "data": {"content": "Q"}}, {"type": "ai", "data": {"text": "zqsecret"}}]),
        ("choices[0].message.content", {"messages": [user("Q")], "choices": [{"message": assistant("zqsecret")}]}),
    ],
)
def test_text_in_an_unknown_place_is_named_and_the_rest_lands(alice, save, place, export):
    report = alice.import_files(save(export))
    [cause] = causes(report)
    assert f"left out: {place}" in cause and "zqsecret" not in cause
    assert (report["ok"], counts(report), branches_of(alice)) == (False, {"created": 1}, [["Q"]])
    assert report["partial"] == [{"where": report["failures"][0]["where"], "session_id": only_chat(alice).id}]


def test_a_chat_whose_only_text_is_in_an_unknown_place_is_not_called_empty(alice, save):
    report = alice.import_files(save(librechat(messages=[libre("q", True, body="Hello")])))
    assert (counts(report), report["partial"], len(causes(report))) == ({}, [], 1)


def test_the_labels_of_a_blank_message_are_not_text(alice, save):
    searched = tool_node("web.run", "", search_result_groups=[{"entries": [{"snippet": SENTENCE}]}])
    waited = tool_node("a8km123", "", finished_text="Thought for a few seconds", model_slug="o1", request_id="a b c d")
    sound = node("user", "", content={"parts": [{"content_type": "audio_asset_pointer", "asset_pointer": "a://b"}]})
    hidden = node("system", "", content={"new": SENTENCE}, metadata=HIDDEN)
    assert alice.import_files(save(thread(ASKED, searched, waited, sound, hidden)))["ok"]
