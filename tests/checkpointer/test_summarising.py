"""The summary that LangChain's `SummarizationMiddleware` writes is for the model, and is nobody's words."""

import pytest

from chatkeep import errors
from tests.checkpointer.graphs import on, only_on, state_texts, summarising_agent

SUMMARY = {"type": "human", "data": {"content": "zqgist", "additional_kwargs": {"lc_source": "summarization"}}}


@pytest.fixture
def graph(saver):
    agent = summarising_agent(saver)
    for at in range(7):
        agent.invoke({"messages": [{"role": "user", "content": f"Question {at}"}]}, on())
    return agent


def test_context_has_the_summary_in_place_of_the_history_as_the_graph_has(graph, chat):
    state, context = state_texts(graph), [one["content"] for one in chat.context()["messages"]]
    assert "zqgist 1" in state[0] and context[0].endswith(state[0]) and context[1:] == state[1:]


def test_summary_is_in_no_search_transcript_or_readable_export(graph, keep, user_name, chat, tmp_path):
    said = [f"{kind} {at}" for at in range(7) for kind in ("Question", "Answer")]
    assert [one["content"] for one in chat.transcript()] == said
    assert keep.user(user_name).search("zqgist") == []
    for format in ("markdown", "openai"):
        chat.export(tmp_path / "out", format=format)
        assert "zqgist" not in (text := (tmp_path / "out").read_text()) and "Question 0" in text


@only_on("http")
def test_summary_is_in_no_dialect(graph, web):
    assert len(web.post("/history", json={"thread_id": "t"}).json()["messages"]) == 14
    assert "zqgist" not in web.get("/chat-history/sessions/t").text


def test_deleting_the_summary_takes_it_from_the_graph_and_the_context(graph, chat):
    for one in chat.messages():
        if "zqgist" in str(one):
            chat.delete_message(one["id"])
    assert "zqgist" not in str([state_texts(graph), chat.context()])


def test_summary_that_opens_a_session_is_all_that_is_left_of_its_history(chat):
    chat.append(SUMMARY, {"role": "assistant", "content": "Yes"})
    assert [(one["role"], one["content"]) for one in chat.context()["messages"]] == [
        ("user", "zqgist"),
        ("assistant", "Yes"),
    ]


def test_message_that_a_graph_holds_is_replaced_only_through_the_graph(graph, chat):
    with pytest.raises(errors.Conflict, match="update_state"):
        chat.replace_message(chat.messages()[-1]["id"], {"role": "assistant", "content": "New"})
