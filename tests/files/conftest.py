import pytest

from tests.support.keeps import http_server, keep, keep_options, user_name  # noqa: F401


@pytest.fixture
def user(keep, user_name):  # noqa: F811
    return keep.user(user_name)


@pytest.fixture
def location(request, keep_options):  # noqa: F811
    """The database behind `keep`."""
    return request.getfixturevalue("http_server").store if "key" in keep_options else keep_options["location"]
