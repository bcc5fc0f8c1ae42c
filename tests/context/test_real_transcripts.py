"""Every public conversation, at many budgets, by each provider's rules."""

import pytest

from chatkeep import Chatkeep
from chatkeep.errors import BudgetTooSmall
from tests.context.checker import PROVIDERS
from tests.context.support import AMPLE, kinds
from tests.support.transcripts import READERS, conversations_in


def words(messages):
    return [message["content"] for message in messages if (message.get("content") or "").strip()]


@pytest.mark.parametrize("name", READERS)
def test_every_conversation_gives_valid_contexts(name, sqlite_store):
    conversations = conversations_in(name)
    trimmed = 0
    with Chatkeep(sqlite_store) as keep:
        for written in conversations:
            chat = keep.user("reader").create_session(messages=written)
            whole = chat.context(AMPLE)
            assert {"orphaned_result", "role_order"} & set(kinds(whole)) or words(whole["messages"]) == words(written)
            system = [one for one in written[:1] if one["role"] == "system"]
            fixed = keep.user("reader").create_session(messages=system).context(AMPLE)["tokens"]
            asked = [one["content"] for one in written if one["role"] == "user"][-1]
            for tenths in (1, 2, 3, 5, 7, 9, 10):
                budget = fixed + (whole["tokens"] - fixed) * tenths // 10
                for provider, (options, check) in PROVIDERS.items():
                    try:
                        found = chat.context(budget, **options)
                    except BudgetTooSmall as refusal:
                        assert f"max_tokens is {budget}" in refusal.message and tenths < 10
                        continue
                    check(found["messages"])
                    assert found["tokens"] <= budget
                    if provider == "openai":
                        check_window(found, whole, len(system), asked, len(written))
                        trimmed += found["dropped"] > 0
    assert trimmed > 2 * len(conversations)


def check_window(found, whole, system_count, asked, entry_count):
    shown, repairs = words(found["messages"]), set(kinds(found))
    assert asked in shown and found["messages"][:system_count] == whole["messages"][:system_count]
    if not {"shortened", "role_order", "orphaned_result"} & repairs:
        newest = shown[system_count + ("dropped_steps" in repairs) :]
        assert newest == words(whole["messages"])[len(words(whole["messages"])) - len(newest) :]
        assert found["dropped"] == entry_count - len(found["messages"])
