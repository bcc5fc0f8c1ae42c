"""A LangGraph checkpointer whose threads are Chatkeep sessions."""

from importlib.util import find_spec

if find_spec("langgraph") is None:
    raise ImportError(
        "chatkeep.langgraph needs the langgraph extra. In Chatkeep's folder, run: pip install '.[langgraph]'"
    )

from chatkeep.langgraph.saver import ChatkeepSaver

__all__ = ["ChatkeepSaver"]
