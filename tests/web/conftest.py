import pytest
from playwright.sync_api import sync_playwright

from tests.support.needs import unavailable
from tests.web.support import CHROMIUM, enter_key, launch, new_key


# Playwright keeps an event loop running in this thread, so it must end before any async test begins.
@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        unavailable("The web page's tests need chromium on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def key(server):
    return new_key(server)


@pytest.fixture
def api(server, key):
    return server.client(key)


@pytest.fixture
def tab(browser, server):
    """Fails its test on a script error, a breach of the policy, or a request to another origin."""
    context = browser.new_context(
        timezone_id="Asia/Tokyo", locale="en-GB", permissions=["clipboard-read", "clipboard-write"]
    )
    page, trouble = context.new_page(), []
    context.on("request", lambda sent: sent.url.startswith((f"{server.url}/", "data:")) or trouble.append(sent.url))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and trouble.append(line.text))
    yield page
    context.close()
    assert not trouble


@pytest.fixture
def page(tab, server, key):
    enter_key(tab, server.url, key)
    return tab
