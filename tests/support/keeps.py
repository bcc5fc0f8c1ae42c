"""Fixtures that give a store of each kind: embedded on SQLite, embedded on PostgreSQL, and over HTTP.

Name this module in `pytest_plugins`, or import the fixtures that a test uses together with those they rest on.
"""

import secrets

import pytest

from chatkeep import AsyncChatkeep, Chatkeep
from tests.support.servers import Server

KINDS = ["sqlite", "postgres", "http"]


def new_name():
    return f"user-{secrets.token_hex(6)}"


@pytest.fixture(scope="session")
def http_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served") / "store.db") as running:
        yield running


@pytest.fixture(scope="session", params=KINDS)
def keep_options(request, tmp_path_factory):
    """The arguments that open one shared store. Each test works as users of its own."""
    if request.param == "http":
        server = request.getfixturevalue("http_server")
        return {"location": server.url, "key": server.service_key}
    if request.param == "postgres":
        return {"location": request.getfixturevalue("postgres").new_database()}
    return {"location": str(tmp_path_factory.mktemp("embedded") / "store.db")}


@pytest.fixture(scope="module")
def keep(keep_options):
    with Chatkeep(**keep_options) as opened:
        yield opened


@pytest.fixture(scope="module")
def async_keep(keep_options):
    """It belongs to no event loop, so every test's loop can use it."""
    unopened = AsyncChatkeep(**keep_options)
    yield unopened
    unopened.connection.close_and_wait()


@pytest.fixture
def user_name():
    return new_name()
