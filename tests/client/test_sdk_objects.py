from collections import deque

import pydantic
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_from_dict, messages_to_dict
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ParsedResponseFunctionToolCall, Response

from chatkeep import errors
from tests.support.api import entry, texts, tool_call, user

CALL = {"type": "function_call", "call_id": "c1", "name": "find_train", "arguments": "{}"}


def stored(chat):
    return [(one.get("format"), one["message"]) for one in chat.messages()]


def test_a_chat_completion_message_is_stored_as_the_provider_sent_it(chat):
    sent = {"role": "assistant", "content": None, "tool_calls": [{**tool_call("c1"), "signature": "c2ln"}]}
    message = ChatCompletionMessage.construct(**sent)
    chat.append(message, entry(message, run_id="r1"))
    assert stored(chat) == [(None, sent)] * 2


def test_the_output_of_a_response_is_stored_as_items(chat):
    part = {"type": "output_text", "text": "At 08:25", "annotations": []}
    sent = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"},
        CALL,
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]},
    ]
    chat.append(Response.construct(output=sent).output)
    assert stored(chat) == [("responses", item) for item in sent]
    assert chat.info()["preview"] == "At 08:25"


def test_what_the_sdk_parsed_is_left_out_because_the_provider_refuses_it(chat):
    chat.append(ParsedResponseFunctionToolCall(**CALL, parsed_arguments={}))
    assert stored(chat) == [("responses", CALL)]


@pytest.mark.parametrize("form", [deque, messages_to_dict])
def test_langchain_messages_come_back_equal(chat, form):
    sent = [
        HumanMessage("Find me a train"),
        AIMessage("", tool_calls=[{"id": "c1", "name": "find_train", "args": {"to": "Oslo"}}]),
        ToolMessage("08:25", tool_call_id="c1"),
    ]
    chat.append(form(sent))
    assert messages_from_dict([message for _, message in stored(chat)]) == sent
    assert chat.info()["preview"] == "08:25"


def test_half_an_emoji_in_an_object_is_mended(chat):
    chat.append(ChatCompletionMessage.construct(role="assistant", content="cut \ud83d"))
    assert texts(chat.messages()) == ["cut \ufffd"]


def test_a_callers_own_model_keeps_its_defaults(chat):
    class Usage(pydantic.BaseModel):
        tokens: int = 7

    assert chat.append(entry(user("Hi"), custom_data=Usage()))[0]["custom_data"] == {"tokens": 7}


def test_an_object_with_no_json_form_is_refused(chat):
    with pytest.raises(errors.WrongType):
        chat.append(ToolMessage("08:25", tool_call_id="c1", artifact=object()))


def test_nan_in_an_object_is_null_as_in_its_own_json(chat):
    [result] = chat.append(ToolMessage("08:25", tool_call_id="c1", artifact=[float("nan")]))
    assert result["message"]["data"]["artifact"] == [None]
