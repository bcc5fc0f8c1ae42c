"""Real exports. The published counts are of the source's messages; a comment gives the rule behind each difference."""

import json

import pytest

from tests.support.api import public_data
from tests.transfer.samples import causes, counts

# Sessions, entries on current branches, and entries in all.
EXPECTED = {
    "exports/chatgpt/librechat_chatgpt-citations.json": (1, 2, 2),
    "exports/chatgpt/librechat_chatgpt-export.json": (2, 21 - 2, 21 - 2),  # Blank system nodes.
    "exports/chatgpt/librechat_chatgpt-tree.json": (1, 7 - 1, 12 - 1),  # A blank system node.
    "exports/chatgpt/polylogue_native-conversation-v1.json": (1, 7 - 2, 8 - 2),  # Thinking joins the next reply.
    "exports/claude/ai-chat-md-export_conversations.json": (2, 8, 8),
    # A record without messages fails, a blank message is left out, and a tool's result is a message.
    "exports/claude/chatlore_conversations.json": (3 - 1, 6 - 1 + 1, 7 - 1 + 1),
    "exports/claude/claude-chat-viewer_bakery-chat.json": (1, 4, 4),
    "exports/claude/claude-chat-viewer_cooking.json": (1, 6, 6),
    "exports/langchain/chatgpt-langchain_messages.json": (1, 4, 4),
    "exports/librechat/librechat-export.json": (1, 6, 6),
    "exports/librechat/librechat-linear.json": (1, 2, 2),
    "exports/librechat/librechat-tree.json": (1, 4 + 1, 9 + 1),  # The system prompt is a message.
    "exports/openai-finetune/azureai-samples_stock-train-hallucination.jsonl": (96, 288, 288),
    "exports/openwebui/librechat_openwebui-export.json": (3, 6 + 2, 6 + 2),  # A call and its result are messages.
    "exports/sharegpt/fastchat_dummy_conversation.json": (500, 2000, 2000),
    "transcripts/llama-factory/glaive_toolcall_en_demo.json": (300, 1914, 1914),
    "transcripts/llama-factory/glaive_toolcall_zh_demo.json": (300, 1880, 1880),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_public_file_imports_with_its_counts_and_only_once(alice, name):
    report, sessions = alice.import_files(public_data(name)), alice.sessions()
    assert (len(sessions), sum(one["message_count"] for one in sessions), report["messages_added"]) == EXPECTED[name]
    assert ["Broken record" in cause for cause in causes(report)] == [True] * ("chatlore" in name)
    assert counts(alice.import_files(public_data(name))) == {"unchanged": len(sessions)}


def test_the_two_chatgpt_files_that_share_an_id_stay_apart(alice):
    assert counts(alice.import_files(public_data("exports/chatgpt"))) == {"created": 5}


@pytest.mark.parametrize(("language", "calls", "results"), [("en", 211, 211), ("zh", 216, 218)])
def test_llama_factory_results_answer_their_calls(alice, tmp_path, language, calls, results):
    alice.import_files(public_data(f"transcripts/llama-factory/glaive_toolcall_{language}_demo.json"))
    alice.export(tmp_path / "export", format="openai")
    examples = (tmp_path / "export").read_bytes().splitlines()
    messages = [(at, one) for at, line in enumerate(examples) for one in json.loads(line)["messages"]]
    made = {(at, call["id"]) for at, one in messages for call in one.get("tool_calls", ())}
    answered = {(at, one["tool_call_id"]) for at, one in messages if one["role"] == "tool"}
    assert (len(made), len(answered), made <= answered) == (calls, results, True)
