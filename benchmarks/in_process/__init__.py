"""Chatkeep inside a program, beside the stores that the Agents SDK and LangGraph come with.

The contenders take turns, with their default settings, on stores in one folder. Every answer is checked, and
a wrong one ends the run. A floor does only what no implementation on Chatkeep's tables could leave out. The parts:

  agents    ChatkeepSession against the SDK's SQLiteSession on a file: reads and appends.
  client    AsyncChatkeep's appends to a server, against the same requests made with HTTPX.
  graph     The time of a LangGraph turn late in a long thread, and the size of the store at that turn.
  history   A thread's messages with their times: POST /history against a walk of the checkpoints.
"""
