import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatkeep.server.web.markup import Typesetter, code_block
from tests.support.api import append, assistant, change, create, entry, named, tool_call, user
from tests.web.support import PIXEL, sign_in

PIECES = [*"<>\"'`[]()!|*#\\/\n &", "```js\n", "<script>", "javascript:", "http://a", PIXEL, "|-:|\n", " onload="]
TEXTS = st.lists(st.sampled_from(PIECES)).map("".join)
SAFE_TAG = re.compile(
    r"</?(p|br|hr|em|strong|code|pre|h\d|ul|li|blockquote|table|thead|tbody|tr|th|td|div|span|button|a)"
    r'( (class|type|tabindex|target|rel)="[\w ]*"| data-copy| href="http://[^"<>]*")*>'
    r'|<img src="data:image/png;base64,[^"<>]*" alt="[\w ]*">'
)


@given(TEXTS)
def test_markdown_yields_only_harmless_tags(text):
    assert "<" not in SAFE_TAG.sub("", str(Typesetter().prose(text)))


@given(TEXTS, st.sampled_from(["python", "js", "sql", "unknown"]))
def test_highlighting_keeps_the_code_as_it_was(code, language):
    shown = str(code_block(code, language)).partition("<code>")[2]
    assert html.unescape(re.sub("<[^>]*>", "", shown)) == code


@pytest.fixture
def client(server, key):
    return sign_in(server, key=key)[0]


def test_huge_and_pathological_messages_make_a_page_of_bounded_size(api, client):
    table = "|a" * 500 + "\n" + "|-" * 500 + "\n" + "x\n" * 500
    texts = ["word " * 400_000, "[" * 30_000, ">" * 30_000, "*a " * 10_000, "```c\n" + "/*" * 15_000, table * 10]
    calls = [tool_call("c", arguments="[" * depth + "]" * depth) for depth in (900, 15_000)]
    messages = [*map(assistant, texts), user(["a"] * 10_000), {"role": "assistant", "tool_calls": calls}]
    create(api, "s", messages=messages)
    page = client.get("/web/sessions/s")
    assert page.status_code == 200 and len(page.content) < 500_000
    assert "1,968,000 more characters" in page.text and "9,900 more parts" in page.text


def test_other_formats_are_shown(api, client):
    items = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "pondered"}]},
        {"type": "function_call", "call_id": "c", "name": "find_train", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "platform nine"},
    ]
    human = entry({"type": "human", "data": {"content": "asked"}}, format="langchain")
    create(api, "s", messages=[human, *(entry(item, format="responses") for item in items)])
    text = client.get("/web/sessions/s").text
    assert text.count("<article") == 3 and all(word in text for word in ("asked", "pondered", "platform nine"))


def test_a_call_and_its_result_are_never_split_between_windows(api, client):
    call = {"role": "assistant", "tool_calls": [tool_call("c")]}
    create(api, "s", messages=[call, {"role": "tool", "tool_call_id": "c", "content": "found"}, *[user("x")] * 49])
    newest = client.get("/web/sessions/s/messages").text
    older = client.get(re.search(r'data-more="([^"]*)"', newest)[1]).text
    assert "found" not in newest and "found" in older and older.count("<article") == 1


def test_branches_at_the_root_and_a_headless_session_can_be_read(api, client):
    create(api, "s", messages=named("one", "reply"))
    append(api, "s", *named("two"), parent_id=None)
    assert "2 / 2" in client.get("/web/sessions/s").text
    change(api, "s", head_id=None)
    assert "no messages" in client.get("/web/sessions/s").text
    assert "<p>reply</p>" in client.get("/web/sessions/s?at=one").text


@pytest.mark.parametrize("query", ["at=%00", "at=none", "before=0", "after=x", "cursor=x", "project=%00", "archived=2"])
def test_a_bad_address_is_explained(api, client, query):
    create(api, "s")
    answer = client.get(f"/web/sessions/s?{query}")
    assert answer.status_code in (404, 422) and query.partition("=")[0] in answer.text
