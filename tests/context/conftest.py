import pytest

pytest.register_assert_rewrite("tests.context.checker")

from tests.support.keeps import async_keep, http_server, keep, keep_options, user_name  # noqa: E402, F401


@pytest.fixture
def chat(keep, user_name):  # noqa: F811
    return keep.user(user_name).session("trip")
