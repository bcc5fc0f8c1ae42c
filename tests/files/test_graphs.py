"""Files in a LangGraph thread."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph

from chatkeep.errors import NotFound
from chatkeep.langgraph import ChatkeepSaver
from chatkeep.model import limits
from tests.files.samples import encoded, id_of, pdf, picture
from tests.support.servers import query
from tests.support.stores import on_store, problems

THREAD = {"configurable": {"thread_id": "t"}}


def graph_of(keep, user_name):
    builder = StateGraph(MessagesState).add_node("answer", lambda state: {"messages": [AIMessage("Seen")]})
    return builder.add_edge(START, "answer").compile(ChatkeepSaver(keep, user_name))


def holding(content, **fields):
    return HumanMessage([{"type": "file", "base64": encoded(content), "mime_type": "application/pdf"}], **fields)


def test_a_pdf_of_25_mib_is_saved_once_and_loads_whole(keep, user, user_name):
    content = pdf(25 * limits.MIB)
    graph_of(keep, user_name).invoke({"messages": [holding(content)]}, THREAD)
    assert graph_of(keep, user_name).get_state(THREAD).values["messages"][0].content == holding(content).content
    assert user.files.info(id_of(content))["bytes"] == len(content)


def test_a_file_stays_while_an_earlier_checkpoint_holds_it(keep, user, user_name, location):
    graph, old, new = graph_of(keep, user_name), picture(), picture(seed=1)
    graph.invoke({"messages": [holding(old, id="m")]}, THREAD)
    earlier = graph.get_state(THREAD).config
    graph.update_state(THREAD, {"messages": [holding(new, id="m")]})
    graph.checkpointer.copy_thread("t", "copy")
    assert graph_of(keep, user_name).get_state(earlier).values["messages"][0] == holding(old, id="m")
    for thread in ("t", "copy"):
        assert user.files.read(id_of(old)) == old
        graph.checkpointer.prune([thread])
    with pytest.raises(NotFound):
        user.files.read(id_of(old))
    assert user.files.read(id_of(new)) == new
    assert on_store(location, problems) == []


@pytest.mark.parametrize("keep_options", ["sqlite"], indirect=True)
def test_a_turn_does_not_read_160_mb_of_images_again(keep, user_name, location):
    graph = graph_of(keep, user_name)
    graph.invoke({"messages": [holding(picture(4_000_000, seed)) for seed in range(40)]}, THREAD)
    for _ in range(2):  # A load repeats the newest piece of the one before, which at first may be an image.
        graph.invoke({"messages": ["Go on"]}, THREAD)
    query(location, "ALTER TABLE file_chunks RENAME TO out_of_reach")
    try:
        assert len(graph.invoke({"messages": ["And again"]}, THREAD)["messages"]) == 47
    finally:
        query(location, "ALTER TABLE out_of_reach RENAME TO file_chunks")
