"""The official SDK against the Conversations routes."""

import time
import types
import typing

import httpx2
import openai
import pydantic
import pytest
from openai.types.conversations import ConversationItem
from openai.types.responses import ResponseInputItem

from tests.openai_api.support import add, call, ids, items_path, listed, reasoning, result, sdk_options, words
from tests.support.api import append, assistant, body, change, create, entries, entry, error, session, user


def test_conversation_is_a_session_whose_metadata_an_update_replaces(sdk, api):
    made = sdk.conversations.create(items=[user("Hi")], metadata={"a": "1"})
    assert made.id.startswith("conv_") and made.object == "conversation" and abs(made.created_at - time.time()) < 600
    assert sdk.conversations.retrieve(made.id) == made
    assert sdk.conversations.update(made.id, metadata={"b": "2"}).metadata == {"b": "2"}
    assert (session(api, made.id)["metadata"], session(api, made.id)["preview"]) == ({"b": "2"}, "Hi")
    assert sdk.conversations.update(made.id, metadata=None).metadata == {}
    gone = sdk.conversations.delete(made.id)
    assert gone.to_dict() == {"id": made.id, "object": "conversation.deleted", "deleted": True}
    with pytest.raises(openai.NotFoundError) as refused:
        sdk.conversations.retrieve(made.id)
    assert (refused.value.type, refused.value.code) == ("invalid_request_error", "session_not_found")


def test_items_are_added_retrieved_and_deleted_under_any_id(sdk, api):
    create(api, "trips/oslo", metadata={"k": "v"})
    items, include = sdk.conversations.items, ["reasoning.encrypted_content", "message.output_text.logprobs"]
    added = items.create("trips/oslo", items=[user("Hi") | {"id": "a/b"}, assistant("Hello")], include=include)
    assert (added.first_id, added.last_id, added.has_more) == ("a/b", added.data[1].id, False)
    assert items.retrieve("a/b", conversation_id="trips/oslo", include=include) == added.data[0]
    assert items.delete("a/b", conversation_id="trips/oslo").metadata == {"k": "v"}
    assert words(listed(sdk, "trips/oslo", include=include)) == ["Hello"]
    for method in (items.retrieve, items.delete):
        with pytest.raises(openai.NotFoundError):
            method("a/b", conversation_id="trips/oslo")


def test_pager_gives_all_of_21_items_newest_first(sdk):
    texts = [str(number) for number in range(21)]
    made = sdk.conversations.create(items=[user(text) for text in texts])
    pages = list(sdk.conversations.items.list(made.id).iter_pages())
    assert [len(page.data) for page in pages] == [20, 1]
    assert [item.content[0].text for page in pages for item in page.data] == texts[::-1]
    assert words(listed(sdk, made.id)) == texts
    assert not sdk.conversations.items.list(made.id, limit=21).has_more


def test_conversations_are_listed_in_either_order(sdk, api, other):
    made = [sdk.conversations.create().id for _ in range(3)]
    create(other)
    first = body(api.get("/v1/conversations", params={"limit": 2}))
    rest = body(api.get("/v1/conversations", params={"after": first["last_id"]}))
    assert (ids(first["data"] + rest["data"]), first["has_more"], rest["has_more"]) == (made[::-1], True, False)
    assert ids(body(api.get("/v1/conversations", params={"order": "asc", "after": made[0]}))["data"]) == made[1:]
    assert error(other.get("/v1/conversations", params={"after": made[0]}), 404)["param"] == "after"


def smallest(kind):
    """A value of one of the SDK's types, with only what the type requires."""
    origin, choices = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Literal:
        return choices[0]
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        return smallest(choices[0])
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        kind.model_rebuild()
        fields = kind.model_fields.items()
        return {field.alias or name: smallest(field.annotation) for name, field in fields if field.is_required()}
    return {list: [], dict: {}, str: "x", int: 1, float: 1.5, bool: True, object: {}}[origin or kind]


def variants(union):
    return typing.get_args(typing.get_args(union)[0])


def test_every_type_of_item_is_stored_as_written_and_listed_with_only_what_is_promised(sdk, api):
    written = [smallest(kind) for kind in variants(ResponseInputItem)] + [{"type": "future", "n": [1.5], "id": 5}]
    written = [item | {"id": f"id{at}"} if item.get("id") == "x" else item for at, item in enumerate(written)]
    made = sdk.conversations.create(items=written)
    assert len(written) > 30
    assert [(one["format"], one["message"]) for one in entries(api, made.id)] == [("responses", one) for one in written]

    promised = {smallest(kind)["type"]: set(smallest(kind)) for kind in variants(ConversationItem)}
    read = body(api.get(items_path(made.id), params={"order": "asc", "limit": 100}))["data"]
    for sent, item in zip(written, read, strict=True):
        added = {"id", "type"} | (promised.get(item["type"], set()) & {"status"})
        assert set(item) == set(sent) | added
        changed = {name for name in sent if item[name] != sent[name]}
        assert changed == ({"id"} if sent.get("id") == 5 else {"content"} if sent.get("content") == "x" else set())
    assert ids(listed(sdk, made.id)) == ids(read)


def test_text_is_listed_as_the_part_that_fits_its_role(api):
    create(api, "s")
    assert [item["content"] for item in add(api, "s", user("Hi"), assistant("Hello"))] == [
        [{"type": "input_text", "text": "Hi"}],
        [{"type": "output_text", "text": "Hello", "annotations": []}],
    ]


def test_only_the_same_item_under_the_same_real_id_is_a_repeat(sdk, api):
    create(api, "s")
    named, fake = user("named") | {"id": "m1"}, user("fake") | {"id": "__fake_id__"}
    batch = [named, named, user("plain"), fake, fake]
    first, second = add(api, "s", *batch), add(api, "s", *batch, user("changed") | {"id": "m1"})
    assert ids(first[:2] + second[:2]) == ["m1"] * 4
    add(api, "s", *first)  # As they were listed.
    found = listed(sdk, "s")
    assert words(found) == ["named", *["plain", "fake", "fake"] * 2, "changed"]
    assert len(set(ids(found))) == len(found) and "__fake_id__" not in ids(found)


def test_deleted_items_id_can_be_written_again(sdk, api):
    create(api, "s")
    for _ in range(2):
        add(api, "s", reasoning())
        sdk.conversations.items.delete("rs_1", conversation_id="s")
    error(api.post("/v1/sessions/s/messages", json={"messages": [entry(user("Hi"), id="rs_1")]}), 410)
    add(api, "s", reasoning())
    assert listed(sdk, "s") == [reasoning()]


def test_item_of_an_abandoned_branch_is_hidden_and_is_no_repeat(sdk, api):
    create(api, "s")
    add(api, "s", user("Hi") | {"id": "m1"})
    change(api, "s", head_id=None)
    error(api.get(items_path("s") + "/m1"), 404)
    add(api, "s", user("Hi") | {"id": "m1"})
    assert words(listed(sdk, "s")) == ["Hi"]


class LosesFirstAnswer(httpx2.HTTPTransport):
    requests = 0

    def handle_request(self, request):
        response = super().handle_request(request)
        self.requests += 1
        if self.requests > 1:
            return response
        response.close()
        raise httpx2.ReadError("lost")


@pytest.mark.parametrize(
    ("item", "headers", "copies"),
    [(call("c1", id="fc_1"), {}, 1), (result("c1"), {"Idempotency-Key": "k"}, 1), (result("c1"), {}, 2)],
)
def test_write_that_the_sdk_retries_is_doubled_only_when_nothing_identifies_it(api, item, headers, copies):
    create(api, "s")
    transport = LosesFirstAnswer(verify=False)
    with openai.OpenAI(**sdk_options(api), http_client=httpx2.Client(transport=transport)) as client:
        added = client.conversations.items.create("s", items=[item], extra_headers=headers)
    stored = entries(api, "s")
    assert (transport.requests, len(stored), added.last_id) == (2, copies, stored[-1]["id"])


def test_idempotency_key_covers_creating_and_updating(sdk):
    first, second = {"Idempotency-Key": "a"}, {"Idempotency-Key": "b"}
    made = sdk.conversations.create(items=[user("Hi")], extra_headers=first)
    updated = sdk.conversations.update(made.id, metadata={"n": "1"}, extra_headers=second)
    sdk.conversations.update(made.id, metadata={"n": "2"})
    assert sdk.conversations.create(items=[user("Hi")], extra_headers=first) == made
    assert sdk.conversations.update(made.id, metadata={"n": "1"}, extra_headers=second) == updated
    assert sdk.conversations.retrieve(made.id).metadata == {"n": "2"}

    with pytest.raises(openai.ConflictError) as refused:
        sdk.conversations.create(extra_headers=first)
    assert refused.value.request.headers["x-stainless-retry-count"] == "0"
    sdk.conversations.delete(made.id)
    with pytest.raises(openai.APIStatusError, match="410"):
        sdk.conversations.create(items=[user("Hi")], extra_headers=first)


@pytest.mark.parametrize(
    ("items", "param"),
    [
        ([user("Fine"), "Hi"], "items[1]"),
        ([user("Fine"), {"role": "tool", "content": "ok"}], "items[1].role"),
        ([user("Fine"), {"type": "function_call", "name": "f", "arguments": ""}], "items[1].call_id"),
        ([user("Hi")] * 1001, "items"),
        ({}, "items"),
    ],
)
def test_bad_item_is_named_and_nothing_is_stored(api, items, param):
    before = create(api, "s")
    for path in ("/v1/conversations", items_path("s")):
        assert error(api.post(path, json={"items": items}), 400)["param"] == param
    assert body(api.get("/v1/sessions"))["data"] == [before]


def test_browser_token_can_create_and_read_but_cannot_write_items(server, api):
    create(api, "s"), append(api, "s", user("Hi"))
    browser = server.client(body(api.post("/v1/tokens"), 201)["token"])
    body(browser.post("/v1/conversations", json={"items": []}))
    assert words(body(browser.get(items_path("s")))["data"]) == ["Hi"]
    for path in ("/v1/conversations", items_path("s")):
        assert error(browser.post(path, json={"items": [user("Hi")]}), 403)["type"] == "permission_error"
