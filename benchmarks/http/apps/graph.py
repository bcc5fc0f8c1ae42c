"""The graph that `langgraph dev` and Aegra serve."""

from langgraph.graph import START, MessagesState, StateGraph

graph = StateGraph(MessagesState).add_node("chat", lambda state: {}).add_edge(START, "chat").compile()
