"""Short ways to write items and to read them back."""

from urllib.parse import quote

from tests.support.api import body, entry


def sdk_options(api):
    return {
        "base_url": str(api.base_url.join("/v1")),
        "api_key": api.headers["authorization"].removeprefix("Bearer "),
        "default_headers": {"x-on-behalf-of": api.headers["x-on-behalf-of"]},
    }


def call(call_id, **fields):
    return {"type": "function_call", "call_id": call_id, "name": "find_train", "arguments": "{}", **fields}


def result(call_id, output="08:25"):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def reasoning(item_id="rs_1"):
    return {"type": "reasoning", "id": item_id, "summary": [{"type": "summary_text", "text": "secret"}]}


def as_entries(*items):
    return [entry(item, format="responses") for item in items]


def langchain(kind, content, **data):
    return entry({"type": kind, "data": {"content": content, **data}}, format="langchain")


def items_path(conversation_id):
    return f"/v1/conversations/{quote(conversation_id, safe='')}/items"


def add(api, conversation_id, *items):
    return body(api.post(items_path(conversation_id), json={"items": items}))["data"]


def listed(sdk, conversation_id, order="asc", **options):
    return [item.to_dict() for item in sdk.conversations.items.list(conversation_id, order=order, **options)]


def ids(items):
    return [item["id"] for item in items]


def words(items):
    return [item["content"][0]["text"] for item in items]
