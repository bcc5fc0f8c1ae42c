"""Checking the messages that a caller sends for a turn."""

import msgspec
from msgspec import Raw, Struct

from chatkeep.context.token_estimate import estimate_tokens
from chatkeep.formats.chat import parse_message
from chatkeep.formats.drafts import check_message_size, split_list, to_draft
from chatkeep.history.replies.turns import Question
from chatkeep.history.sessions.rows import LONG_WORK_BYTES
from chatkeep.model.entries import Entry
from chatkeep.model.errors import InvalidRequest, LimitExceeded
from chatkeep.model.json_input import compact, parse_value
from chatkeep.model.names import new_id
from chatkeep.model.sessions import NewSession
from chatkeep.sharing import in_thread

INSTRUCTION_ROLES = ("system", "developer")


class Prompt(Struct):
    question: Question
    instructions: list[Raw]  # For this call alone, and never stored.
    history_tokens: int  # What the instructions leave of the budget.


async def read_prompt(session: NewSession, messages: Raw, regenerate: bool, budget: int) -> Prompt:
    if len(messages) > LONG_WORK_BYTES // 4:
        return await in_thread(_parse, session, messages, regenerate, budget)
    return _parse(session, messages, regenerate, budget)


def role_of(message: Raw) -> str:
    return msgspec.json.decode(message, type=_Role).role


class _Role(Struct):
    role: str


def _parse(session: NewSession, messages: Raw, regenerate: bool, budget: int) -> Prompt:
    question = Question(session, [], [])
    prompt, tokens = Prompt(question, [], budget), 0
    for index, item in enumerate(map(compact, split_list(messages, "messages"))):
        where = f"messages[{index}]"
        check_message_size(item, where)
        message = parse_message(item, where)
        if message.role not in (*INSTRUCTION_ROLES, "user", "tool") or message.tool_calls or message.function_call:
            raise InvalidRequest(
                f"{where} is not a user message, a tool result or a system message. The server has the history, "
                "assistant messages included, so send only what is new.",
                where,
            )
        if message.content is None or (message.role == "user" and not message.content):
            raise InvalidRequest(f"{where}.content cannot be empty.", f"{where}.content")
        cost = estimate_tokens(parse_value(item, dict, where))
        tokens += cost
        if message.role in INSTRUCTION_ROLES:
            prompt.instructions.append(item)
            prompt.history_tokens -= cost
            continue
        if message.role == "tool":
            if len(question.drafts) > len(question.results):
                raise InvalidRequest(f"{where} is a tool result, so it must come before the user messages.", where)
            question.results.append(message)
        question.drafts.append(to_draft(Entry(new_id("msg"), 0, None, "", message=item), where))
    if regenerate == bool(question.drafts):
        raise InvalidRequest("Send either new user messages or tool results, or else regenerate=true.", "messages")
    if tokens >= budget:
        raise LimitExceeded(
            f"The messages take about {tokens} tokens; the limit is {budget} (CHATKEEP_CONTEXT_TOKENS).", "messages"
        )
    return prompt
