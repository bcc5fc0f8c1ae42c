import pytest

from chatkeep.langgraph import ChatkeepSaver
from tests.support.keeps import http_server, keep, keep_options, user_name  # noqa: F401


@pytest.fixture
def saver(keep, user_name):  # noqa: F811
    return ChatkeepSaver(keep, user_name)
