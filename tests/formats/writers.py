"""One conversation as each stack would write it, spelt out here so that it is not taken from the codecs."""

import base64
import json
from typing import NamedTuple

SIGNATURE = "c2lnbmVkIGJ5IHRoZSBwcm92aWRlcg=="
THOUGHT = "zqthought"


class Turn(NamedTuple):
    question: str = "Where is this parcel?"
    picture: bytes = b"\x89PNG\xff\xfe\xfd"
    pdf: bytes = b"%PDF\xff\xfe\xfd"
    filename: str = "waybill.pdf"
    calls: tuple = (("track", {"code": "ZX81"}, "Held in Rotterdam"), ("track", {"code": "QL84"}, "Left Bergen"))
    answer: str = "It is on its way."


def b64(data):
    return base64.b64encode(data).decode()


def url(media_type, data):
    return f"data:{media_type};base64,{b64(data)}"


def numbered(turn):
    return [(f"c{at}", *call) for at, call in enumerate(turn.calls)]


def chat(turn):
    asked = [
        {"type": "text", "text": turn.question},
        {"type": "image_url", "image_url": {"url": url("image/png", turn.picture)}},
        {"type": "file", "file": {"file_data": url("application/pdf", turn.pdf), "filename": turn.filename}},
    ]
    signed = {"extra_content": {"google": {"thought_signature": SIGNATURE}}}
    calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}} | signed
        for id_, name, given, _ in numbered(turn)
    ]
    return [
        {"role": "user", "content": asked},
        {"role": "assistant", "content": None, "reasoning_content": THOUGHT, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": id_, "content": output} for id_, *_, output in numbered(turn)),
        {"role": "assistant", "content": turn.answer},
    ]


def responses(turn):
    asked = [
        {"type": "input_text", "text": turn.question},
        {"type": "input_image", "image_url": url("image/png", turn.picture), "detail": "auto"},
        {"type": "input_file", "file_data": url("application/pdf", turn.pdf), "filename": turn.filename},
    ]
    summary = [{"type": "summary_text", "text": THOUGHT}]
    said = [{"type": "output_text", "text": turn.answer, "annotations": []}]
    return [
        {"type": "message", "role": "user", "content": asked},
        {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE},
        *(
            {"type": "function_call", "call_id": id_, "name": name, "arguments": json.dumps(given)}
            for id_, name, given, _ in numbered(turn)
        ),
        *({"type": "function_call_output", "call_id": id_, "output": output} for id_, *_, output in numbered(turn)),
        {"type": "message", "id": "msg_1", "status": "completed", "role": "assistant", "content": said},
    ]


def langchain(turn):
    asked = [
        {"type": "text", "text": turn.question},
        {"type": "image", "base64": b64(turn.picture), "mime_type": "image/png"},
        {"type": "file", "base64": b64(turn.pdf), "mime_type": "application/pdf", "filename": turn.filename},
    ]
    thought = [{"type": "reasoning", "reasoning": THOUGHT, "extras": {"signature": SIGNATURE}}]
    calls = [{"name": name, "args": given, "id": id_, "type": "tool_call"} for id_, name, given, _ in numbered(turn)]
    return [
        {"type": "human", "data": {"content": asked}},
        {"type": "ai", "data": {"content": thought, "tool_calls": calls}},
        *({"type": "tool", "data": {"content": output, "tool_call_id": id_}} for id_, *_, output in numbered(turn)),
        {"type": "ai", "data": {"content": turn.answer}},
    ]


def anthropic(turn):
    def source(media_type, data):
        return {"type": "base64", "media_type": media_type, "data": b64(data)}

    asked = [
        {"type": "text", "text": turn.question},
        {"type": "image", "source": source("image/png", turn.picture)},
        {"type": "document", "source": source("application/pdf", turn.pdf), "title": turn.filename},
    ]
    calls = [{"type": "tool_use", "id": id_, "name": name, "input": given} for id_, name, given, _ in numbered(turn)]
    results = [{"type": "tool_result", "tool_use_id": id_, "content": output} for id_, *_, output in numbered(turn)]
    return [
        {"role": "user", "content": asked},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}, *calls]},
        {"role": "user", "content": results},
        {"role": "assistant", "content": turn.answer},
    ]


def gemini(turn):
    """As the Python SDK dumps it: snake case, the URL-safe alphabet, and no ids."""
    picture, pdf = (base64.urlsafe_b64encode(data).decode() for data in (turn.picture, turn.pdf))
    asked = [
        {"text": turn.question},
        {"inline_data": {"mime_type": "image/png", "data": picture}},
        {"inline_data": {"mime_type": "application/pdf", "data": pdf, "display_name": turn.filename}},
    ]
    calls = [{"function_call": {"name": name, "args": given}} for name, given, _ in turn.calls]
    calls[0]["thought_signature"] = SIGNATURE
    results = [{"function_response": {"name": name, "response": {"output": output}}} for name, _, output in turn.calls]
    return [
        {"role": "user", "parts": asked},
        {"role": "model", "parts": [{"text": THOUGHT, "thought": True}, *calls]},
        {"role": "user", "parts": results},
        {"role": "model", "parts": [{"text": turn.answer}]},
    ]


def pydantic_ai(turn):
    picture, pdf = (base64.urlsafe_b64encode(data).decode() for data in (turn.picture, turn.pdf))
    asked = [
        turn.question,
        {"kind": "binary", "data": picture, "media_type": "image/png", "identifier": "f09626"},
        {"kind": "binary", "data": pdf, "media_type": "application/pdf", "identifier": turn.filename},
    ]
    calls = [
        {"part_kind": "tool-call", "tool_name": name, "args": given, "tool_call_id": id_}
        for id_, name, given, _ in numbered(turn)
    ]
    results = [
        {"part_kind": "tool-return", "tool_name": name, "content": output, "tool_call_id": id_}
        for id_, name, _, output in numbered(turn)
    ]
    return [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": asked}]},
        {"kind": "response", "parts": [{"part_kind": "thinking", "content": THOUGHT, "signature": SIGNATURE}, *calls]},
        {"kind": "request", "parts": results},
        {"kind": "response", "parts": [{"part_kind": "text", "content": turn.answer}]},
    ]


def ai_sdk_ui(turn):
    asked = [
        {"type": "text", "text": turn.question},
        {"type": "file", "mediaType": "image/png", "url": url("image/png", turn.picture)},
        {
            "type": "file",
            "mediaType": "application/pdf",
            "url": url("application/pdf", turn.pdf),
            "filename": turn.filename,
        },
    ]
    reply = [
        {"type": "step-start"},
        {"type": "reasoning", "text": THOUGHT, "providerMetadata": {"anthropic": {"signature": SIGNATURE}}},
        *(
            {"type": f"tool-{name}", "toolCallId": id_, "state": "output-available", "input": given, "output": output}
            for id_, name, given, output in numbered(turn)
        ),
        {"type": "step-start"},
        {"type": "text", "text": turn.answer, "state": "done"},
    ]
    return [{"id": "u1", "role": "user", "parts": asked}, {"id": "a1", "role": "assistant", "parts": reply}]


def ai_sdk_model(turn):
    asked = [
        {"type": "text", "text": turn.question},
        {"type": "image", "image": b64(turn.picture), "mediaType": "image/png"},
        {"type": "file", "data": b64(turn.pdf), "mediaType": "application/pdf", "filename": turn.filename},
    ]
    thought = {"type": "reasoning", "text": THOUGHT, "providerOptions": {"anthropic": {"signature": SIGNATURE}}}
    calls = [
        {"type": "tool-call", "toolCallId": id_, "toolName": name, "input": given}
        for id_, name, given, _ in numbered(turn)
    ]
    results = [
        {"type": "tool-result", "toolCallId": id_, "toolName": name, "output": {"type": "text", "value": output}}
        for id_, name, _, output in numbered(turn)
    ]
    return [
        {"role": "user", "content": asked},
        {"role": "assistant", "content": [thought, *calls]},
        {"role": "tool", "content": results},
        {"role": "assistant", "content": turn.answer},
    ]


WRITERS = {
    writer.__name__: writer
    for writer in (chat, responses, langchain, anthropic, gemini, pydantic_ai, ai_sdk_ui, ai_sdk_model)
}
FORMATS = list(WRITERS)
