import pytest

from chatkeep import Chatkeep
from tests.client.proxy import Proxy
from tests.support.keeps import async_keep, http_server, keep, keep_options, user_name  # noqa: F401


@pytest.fixture
def alice(keep, user_name):  # noqa: F811
    return keep.user(user_name)


@pytest.fixture
def chat(alice):
    return alice.session("trip")


@pytest.fixture
def proxy(http_server):  # noqa: F811
    with Proxy(http_server.port) as running:
        yield running


@pytest.fixture
def proxied(proxy, http_server):  # noqa: F811
    with Chatkeep(proxy.url, key=http_server.service_key) as opened:
        yield opened
