"""Checking the messages that a caller sends for a turn."""

from msgspec import Raw, Struct
from msgspec.structs import replace

from chatkeep.chat.settings import ChatSettings
from chatkeep.formats import chat
from chatkeep.formats.drafts import check_message_values, split_list, to_draft
from chatkeep.formats.message import INSTRUCTION_ROLES
from chatkeep.formats.registry import CHAT, decode
from chatkeep.history.replies.turns import Question
from chatkeep.history.sessions.rows import LONG_WORK_BYTES
from chatkeep.model.entries import Entry
from chatkeep.model.errors import InvalidRequest, LimitExceeded
from chatkeep.model.json_input import compact
from chatkeep.model.names import new_id
from chatkeep.model.sessions import NewSession
from chatkeep.sharing import in_thread


class Prompt(Struct):
    question: Question
    instructions: list[Entry]  # For this call alone, and never stored.
    keeps_reasoning: bool = True  # Of a reply that calls tools.


async def read_prompt(session: NewSession, messages: Raw, regenerate: bool, settings: ChatSettings) -> Prompt:
    if len(messages) > LONG_WORK_BYTES // 4:
        return await in_thread(_parse, session, messages, regenerate, settings)
    return _parse(session, messages, regenerate, settings)


def _parse(session: NewSession, messages: Raw, regenerate: bool, settings: ChatSettings) -> Prompt:
    budget, counter = settings.context_tokens, settings.counter
    question = Question(session, [])
    prompt, tokens = Prompt(question, []), 0
    for index, item in enumerate(map(compact, split_list(messages, "messages"))):
        where = f"messages[{index}]"
        check_message_values(item, where)
        sent = chat.check(item, where)
        if sent.role not in (*INSTRUCTION_ROLES, "user", "tool") or sent.tool_calls or sent.function_call:
            raise InvalidRequest(
                f"{where} is not a user message, a tool result or a system message. The server has the history, "
                "assistant messages included, so send only what is new.",
                where,
            )
        if sent.content is None or (sent.role == "user" and not sent.content):
            raise InvalidRequest(f"{where}.content cannot be empty.", f"{where}.content")
        draft = to_draft(Entry(new_id("msg"), 0, None, "", message=item), where)
        if draft.role == "tool":  # A context cuts a result that is too long.
            if len(question.drafts) > question.results:
                raise InvalidRequest(f"{where} is a tool result, so it must come before the user messages.", where)
            question.results += 1
        else:
            tokens += sum(counter.cost([one], CHAT) - counter.cost_of_media(one) for one in decode(draft.entry))
        if sent.role in INSTRUCTION_ROLES:
            prompt.instructions.append(replace(draft.entry, message=item))  # No file of it is stored.
        else:
            question.drafts.append(draft)
    if regenerate == bool(question.drafts):
        raise InvalidRequest("Send either new user messages or tool results, or else regenerate=true.", "messages")
    if tokens >= budget:
        raise LimitExceeded(
            f"The messages take about {tokens} tokens; the limit is {budget} (CHATKEEP_CONTEXT_TOKENS).", "messages"
        )
    return prompt
