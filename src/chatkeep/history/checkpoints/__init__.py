"""LangGraph's checkpoints. A thread is a session, and its `messages` channel feeds the session's transcript."""
