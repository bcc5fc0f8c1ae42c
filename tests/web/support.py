"""Using the page over HTTP and in a browser."""

import re
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor

from chatkeep.history.accounts.keys import create_key
from chatkeep.model.callers import ALL_SCOPES
from tests.support.stores import on_store

PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=[*_QUIET, "--disable-gpu", "--no-first-run"])


def new_key(server, user=None, scopes=ALL_SCOPES, apps=("default",)):
    name = user or f"user-{secrets.token_hex(6)}"
    with ThreadPoolExecutor(1) as thread:  # Playwright's event loop may be running in this one.
        return thread.submit(on_store, server.store, create_key, name, apps, scopes).result()


def csrf_of(response):
    return re.search(r'name="csrf" value="(\w+)"', response.text)[1]


def sign_in(server, **form):
    """A client with the cookie, and the token that its forms need."""
    client = server.client()
    answer = client.post("/web/sign-in", data={"csrf": csrf_of(client.get("/web/sign-in")), **form})
    assert answer.status_code == 303, answer.text
    return client, csrf_of(client.get("/web/choose"))


def upload(client, csrf, content, params=None, headers=None):
    headers = {"x-csrf-token": csrf.encode(), "content-type": "application/octet-stream"} | (headers or {})
    return client.post("/web/import", content=content, params=params, headers=headers)


def enter_key(page, address, key):
    page.goto(address)
    page.get_by_label("Key").fill(key)
    with page.expect_navigation():
        page.keyboard.press("Enter")
