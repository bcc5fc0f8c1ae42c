import pytest

from chatkeep.langgraph import ChatkeepSaver
from tests.support.keeps import http_server, keep, keep_options, user_name  # noqa: F401


@pytest.fixture
def saver(keep, user_name):  # noqa: F811
    return ChatkeepSaver(keep, user_name)


@pytest.fixture
def chat(keep, user_name):  # noqa: F811
    """The session of the thread "t"."""
    return keep.user(user_name).session("t")


@pytest.fixture
def location(request, keep_options):  # noqa: F811
    """The database behind `keep`."""
    return request.getfixturevalue("http_server").store if "key" in keep_options else keep_options["location"]


@pytest.fixture
def web(http_server, user_name):  # noqa: F811
    """An HTTP client of the same user, for tests that run over HTTP."""
    client = http_server.as_user(user_name)
    yield client
    client.close()
