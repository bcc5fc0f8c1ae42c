import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from chatkeep.model.callers import Scope
from tests.support.api import (
    add_metric,
    append,
    assistant,
    body,
    change,
    create,
    entry,
    named,
    session,
    tool_call,
    user,
)
from tests.support.model import DROP, Refusal, Stall
from tests.support.servers import Server
from tests.web.attached import PDF, File, by_id, chat_part, png, questions, results
from tests.web.support import PIXEL, enter_key, new_key

expect.set_options(timeout=20_000)

HOSTILE = '<img src=x onerror="ran=1"><script>ran=1</script>'


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    """A browser cannot tell the databases apart. The tests over HTTP run on both."""
    with Server(tmp_path_factory.mktemp("web") / "store.db", env=scripted_model.environment) as running:
        yield running


@pytest.fixture
def model(scripted_model):
    scripted_model.scripts.clear()
    return scripted_model


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def assert_inert(page):
    expect(page.locator("body script, [onerror]")).to_have_count(0)
    assert page.evaluate("window.ran") is None


def show(page, server, path):
    page.goto(f"{server.url}/web/sessions/{path}")


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()


def act(page, name):
    page.get_by_text("Actions").click()
    press(page, name)


def test_the_first_link_signs_in_once_and_an_empty_store_says_what_to_do(tab, server):
    [link] = re.findall(r"http\S+code=\w+", server.output)
    tab.goto(link)
    press(tab, "Continue")
    expect(tab.locator(".code")).to_contain_text(f"curl {server.url}/v1/sessions")
    press(tab, "Sign out")
    tab.goto(link)
    press(tab, "Continue")
    expect(tab.get_by_role("alert")).to_contain_text("has been used")


def test_a_service_key_picks_a_user(tab, server):
    create(server.as_user("ann"), title="Ann's trip")
    enter_key(tab, server.url, server.service_key)
    press(tab, "ann", "link")
    press(tab, "Ann's trip", "link")
    act(tab, "Pin")
    expect(tab.locator("#sessions h2")).to_have_text(["Pinned"])


def test_the_sidebar_groups_by_local_day_filters_and_loads_on_scroll(page, api):
    for number in range(60):
        create(api, title=f"Old {number}", created_at="2024-03-01T20:00:00Z")
    change(api, create(api, title="Kept", created_at="2020-01-01T00:00:00Z")["id"], pinned=True)
    create(api, project="rail", messages=[user("Opening words"), assistant("Reply")])
    page.reload()
    page.get_by_role("link", name="Old 11").scroll_into_view_if_needed()
    expect(page.locator(".session")).to_have_count(62)
    expect(page.locator("#sessions h2")).to_have_text(["Pinned", "Today", "2 Mar 2024"])
    page.locator(".projects summary").click()
    press(page, "rail", "link")
    expect(page.locator(".session")).to_have_text(["Opening words"])


def test_a_transcript_shows_markdown_code_images_tools_times_json_and_a_chart(page, api, server):
    picture = user([{"type": "image_url", "image_url": {"url": PIXEL}}])
    messages = [
        entry(picture, created_at="2024-03-01T20:00:00Z"),
        {"role": "assistant", "tool_calls": [tool_call("c")]},
        {"role": "tool", "tool_call_id": "c", "content": '{"leaves": "08:02"}'},
        assistant("**Done**\n\n|a|\n|-:|\n|1|\n\n```python\nreturn 1 < 2\n```"),
    ]
    create(api, "s", messages=messages)
    add_metric(api, "s", "usage", {"usage": {"prompt_tokens": 1200, "completion_tokens": 30}, "latency_ms": 800})
    add_metric(api, "s", "odd", {"latency_ms": "slow"})
    show(page, server, "s")
    expect(page.locator("article img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator("time").first).to_have_text("2 Mar 2024, 05:00")
    expect(page.locator("strong, .prose .keyword, td.right")).to_have_text(["Done", "1", "return"])
    expect(page.locator("figcaption b")).to_have_text(["1,200 in · 30 out", "up to 800 ms"])
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("status")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "return 1 < 2"
    expect(page.get_by_text("08:02")).to_be_hidden()
    page.get_by_text("find_train").click()
    expect(page.get_by_text("08:02")).to_be_visible()
    page.get_by_role("link", name="JSON").last.click()
    expect(page.locator(".raw")).to_contain_text('"seq": 4')


def test_a_long_session_opens_at_its_end_or_at_a_message_and_loads_on_scroll(page, api, server):
    names = [f"m{number}" for number in range(130)]
    create(api, "s", messages=named(*names))
    for query, first_seen, edge in (("", "m129", "[data-older]"), ("?at=m5", "m5", "#messages .more")):
        show(page, server, f"s{query}")
        expect(page.get_by_text(first_seen, exact=True)).to_be_in_viewport()
        for _ in range(2):
            count = page.locator("article").count()
            page.eval_on_selector(edge, "button => button.scrollIntoView()")
            expect(page.locator("article")).not_to_have_count(count)
        expect(page.locator(".prose")).to_have_text(names)


def test_another_branch_can_be_read_and_then_made_current(page, api, server):
    create(api, "s", messages=named("question", "first", "more"))
    append(api, "s", *named("second"), parent_id="question")
    show(page, server, "s")
    press(page, "Previous branch", "link")
    expect(page.locator(".prose")).to_have_text(["question", "first", "more"])
    assert session(api, "s")["head_id"] == "second"
    press(page, "Make it current")
    assert session(api, "s")["head_id"] == "more"


def test_a_session_is_archived_forked_restarted_and_deleted(page, api, server):
    create(api, "a/b", messages=named("question", "answer"))
    show(page, server, "a%2Fb")
    act(page, "Archive")
    expect(page.locator(".session")).to_have_count(0)
    press(page, "Archived", "link")
    press(page, "question", "link")
    act(page, "Fork")
    expect(page.locator(".prose")).to_have_text(["question", "answer"])
    act(page, "New chat from the opening message")
    expect(page.locator(".prose")).to_have_text(["question"])
    page.get_by_text("Actions").click()
    page.get_by_role("button", name="Delete").click()
    assert len(body(api.get("/v1/sessions"))["data"]) == 3
    press(page, "Delete for good")
    assert [one["message_count"] for one in body(api.get("/v1/sessions"))["data"]] == [2, 2]


def test_a_session_is_opened_and_renamed_by_keyboard_alone(page, api):
    create(api, "s")
    page.reload()
    for keys in ("j Enter", "Shift+Tab Enter Tab Enter ControlOrMeta+a O k Enter"):
        with page.expect_navigation():
            for one in keys.split():
                page.keyboard.press(one)
    assert session(api, "s")["title"] == "Ok"


def test_a_phone_shows_the_list_or_the_conversation(page, api):
    create(api, title="Wide", messages=[assistant("x" * 500 + "\n```\n" + "y" * 500)])
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    press(page, "Wide", "link")
    expect(page.locator("aside")).to_be_hidden()
    assert page.eval_on_selector_all("html, #content", "all => all.map(one => one.scrollWidth <= 360)") == [True] * 2
    press(page, "All conversations", "link")
    expect(page.locator("aside")).to_be_visible()


def test_a_read_only_key_can_export_and_sees_no_other_controls(tab, server):
    create(server.as_user("reader"), "s", messages=[user("question"), assistant("answer")])
    enter_key(tab, server.url, new_key(server, "reader", [Scope.READ]))
    show(tab, server, "s")
    expect(tab.locator("button")).to_have_text(["Sign out"])
    tab.get_by_text("Actions").click()
    files = set()
    for name in ("Markdown", "OpenAI messages", "a Chatkeep archive"):
        with tab.expect_download() as download:
            tab.get_by_role("link", name=f"Export as {name}").click()
        files.add(download.value.path().read_text())
    assert len(files) == 3 and "question" in max(files, key=len)


def test_hostile_text_runs_no_script_and_fetches_nothing(page, api, server):
    elsewhere = f"http://localhost:{server.port}/health"  # Another origin, and still this test's own server.
    tags = f'"\'></title></pre><script>ran=1</script><img src="{elsewhere}" onerror="ran=1">'
    markdown = f"{tags}\n\n![a]({elsewhere}) [b](javascript:ran=1) ![c](data:image/svg+xml,x)\n```{tags}\n{tags}\n```"
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in (elsewhere, "javascript:ran=1", PIXEL + tags)]
    messages = [
        entry(user(markdown), id=tags),
        user([*parts, {"type": tags}]),
        {"role": "assistant", "tool_calls": [tool_call(tags, tags, tags)]},
        {"role": "tool", "tool_call_id": tags, "content": markdown},
    ]
    create(api, tags, title=tags, project=tags, messages=messages)
    page.reload()
    press(page, tags, "link")
    page.locator(".call summary").click()
    page.get_by_role("link", name="JSON").first.click()
    expect(page.locator(".raw")).to_contain_text("<script>")
    expect(page.locator("h1")).to_have_text(tags)
    expect(page.locator("body script, main img, [onerror], [href^=javascript]")).to_have_count(0)
    assert page.evaluate("window.ran") is None


def test_search_marks_its_matches_and_jumps_to_the_message(page, api, server):
    filler = named(*(f"m{number}" for number in range(70)))
    create(api, "s", title=HOSTILE, messages=[user(f"🚆🚆 Tromsø {HOSTILE}"), *filler])
    page.keyboard.type("/troms")
    expect(page.locator(".hit mark")).to_have_text(["Troms"])
    expect(page.locator(".hit b")).to_have_text([HOSTILE])
    assert_inert(page)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".target")).to_contain_text("Tromsø")
    expect(page.locator(".target")).to_be_in_viewport()
    page.get_by_role("searchbox").fill("absent")
    expect(page.locator("#hits")).to_have_text("Nothing matches.")
    page.get_by_role("searchbox").fill("")
    expect(page.locator(".session")).to_be_visible()


def test_new_messages_late_results_and_new_branches_appear_live(page, api, server):
    create(api, "s")
    show(page, server, "s")
    append(api, "s", *named("question"), {"role": "assistant", "tool_calls": [tool_call("c")]})
    page.get_by_text("find_train").click()
    append(api, "s", {"role": "tool", "tool_call_id": "c", "content": HOSTILE})
    expect(page.locator(".call[open] section")).to_contain_text(HOSTILE)
    expect(page.locator("#facts")).to_contain_text("3 messages")
    assert_inert(page)
    append(api, "s", *named("other"), parent_id="question")
    expect(page.locator("article .prose, .call")).to_have_text(["question", "other"])
    api.delete("/v1/sessions/s")
    expect(page.get_by_role("status")).to_contain_text("deleted")


def test_a_new_chat_survives_a_reload_and_is_stopped_regenerated_and_edited(page, model):
    first, second, prose = Stall(), Stall(), page.locator(".prose")
    model.will(f"One {HOSTILE}", first, " two", second)
    press(page, "New chat", "link")
    say(page, "Count")
    expect(prose).to_have_text(["Count", f"One {HOSTILE}"])
    page.reload()
    first.released.set()
    expect(prose).to_have_text(["Count", f"One {HOSTILE} two"])
    assert_inert(page)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("article .note")).to_have_text(["Stopped."])
    assert second.abandoned.wait(20)
    page.get_by_role("button", name="Regenerate").click()
    expect(prose).to_have_text(["Count", "Hello"])
    expect(page.locator(".assistant .branches")).to_contain_text("2 / 2")
    expect(page.locator("figcaption b").first).to_have_text("11 in · 2 out")
    page.get_by_role("button", name="Edit").click()
    expect(page.get_by_label("Edited message")).to_have_value("Count")
    page.get_by_label("Edited message").fill("Greet")
    page.get_by_role("button", name="Save and send").click()
    expect(prose).to_have_text(["Greet", "Hello"])
    assert model.requests[-1]["messages"] == [user("Greet")]


def test_errors_are_shown_and_a_message_that_was_not_stored_stays_in_the_box(page, model):
    alert, box = page.get_by_role("alert"), page.get_by_label("Message", exact=True)
    model.will(Refusal(400, json.dumps({"error": {"message": HOSTILE}}).encode()))
    model.will("Half", DROP)
    press(page, "New chat", "link")
    with page.expect_navigation():
        say(page, "First")
    expect(alert).to_contain_text("<script>")
    expect(alert).not_to_contain_text("POST")
    assert_inert(page)
    say(page, "Second")
    expect(page.locator("article .note")).to_have_text([re.compile(r"failed before it finished\. \w")] * 2)
    expect(alert).to_contain_text("model")
    expect(box).to_have_value("")
    say(page, "word " * 30_000)
    expect(alert).to_contain_text("CHATKEEP_CONTEXT_TOKENS")
    assert len(box.input_value()) == 150_000


def test_an_export_is_imported_from_a_drop_or_the_file_button(page):
    chats = json.dumps([{"title": "Ferry", "messages": [user("Hi")]}, {"title": HOSTILE}])
    files = page.evaluate_handle(
        "text => { const files = new DataTransfer(); files.items.add(new File([text], '<b>.json')); return files }",
        chats,
    )
    page.dispatch_event("main", "drop", {"dataTransfer": files})
    reports = page.locator("#import section")
    expect(reports).to_contain_text("New conversations 1 Failed 1")
    expect(reports.locator(".problem")).to_contain_text(re.compile("^<b>.json.*<script>"))
    assert_inert(page)
    page.get_by_label("Export files").set_input_files({"name": "again", "mimeType": "", "buffer": chats.encode()})
    expect(reports.last).to_contain_text("Already here 1")
    press(page, "Done")
    expect(page.locator(".session")).to_have_text(["Ferry"])


def test_images_of_every_format_load_and_a_file_downloads_under_its_name(page, api, server):
    create(api, "s", messages=[*questions("Look", png(40), PDF).values()])
    show(page, server, "s")
    call, result = results(png(41))["chat"]
    append(api, "s", call, result["message"], user([chat_part(png(width)) for width in range(42, 72)]))
    images = page.locator("article img")
    expect(images).to_have_count(39)
    expect(images.last).to_have_js_property("naturalWidth", 71)
    widths = images.evaluate_all("all => Promise.all(all.map(one => one.decode().then(() => one.naturalWidth)))")
    assert widths == [40] * 8 + list(range(41, 72))
    with page.expect_download() as download:
        page.get_by_role("link", name="ticket.pdf (2.0 KiB)").first.click()
    assert (download.value.suggested_filename, Path(download.value.path()).read_bytes()) == (PDF.name, PDF.content)


def test_a_file_never_runs_or_fetches_and_its_name_stays_text(page, api, server):
    markup = File(f'">{HOSTILE}', "text/html", HOSTILE.encode() * 2)
    svg = File("a.svg", "image/svg+xml", b'<svg xmlns="http://www.w3.org/2000/svg"><script>ran=1</script></svg>')
    remote = {"type": "input_file", "file_url": f"http://localhost:{server.port}/a.pdf", "filename": markup.name}
    named_image = {"type": "file", "file": {"file_data": png(9).url, "filename": markup.name}}
    tiny = File("tiny.html", "text/html", b"<script>ran=1</script>")
    create(api, "s", messages=[user([*map(chat_part, (markup, svg, tiny)), remote, named_image])])
    show(page, server, "s")
    labels = [f"{markup.name} (98 B)", "text/plain (68 B)", "tiny.html (22 B)", f"Remote file: {markup.name}"]
    expect(page.locator(".file")).to_have_text(labels)
    expect(page.locator("article img")).to_have_attribute("alt", markup.name)
    for index, file in enumerate((markup, svg, tiny)):
        with page.expect_download() as download:
            page.locator(".file a").nth(index).click()
        assert Path(download.value.path()).read_bytes() == file.content
    with page.expect_download():  # Even when its address is opened.
        page.evaluate("address => location.assign(address)", f"/web/files/{svg.id}?name=a.svg")
    assert_inert(page)


def test_an_edited_question_is_sent_with_its_files(page, api, server, model):
    PDF.upload(api)
    create(api, "s", messages=[user([{"type": "text", "text": "Old"}, chat_part(png(40)), by_id(PDF)])])
    show(page, server, "s")
    page.get_by_role("button", name="Edit").click()
    expect(page.get_by_label("Edited message")).to_have_value("Old")
    page.get_by_label("Edited message").fill("New")
    page.get_by_role("button", name="Save and send").click()
    expect(page.locator(".prose")).to_have_text([re.compile(r"New\s*ticket\.pdf"), "Hello"])
    expect(page.locator("article img")).to_have_js_property("naturalWidth", 40)
    assert model.requests[-1]["messages"] == [user([{"type": "text", "text": "New"}, *map(chat_part, (png(40), PDF))])]
