import itertools
import json

import pytest

from chatkeep import Chatkeep
from tests.cli.conftest import fails, run, succeeds  # noqa: F401
from tests.support.keeps import http_server, keep, keep_options, new_name  # noqa: F401
from tests.support.stores import on_store, problems


@pytest.fixture(scope="module")
def embedded(new_store):
    """One store for each database. Whatever the tests did to it, it must be sound at the end."""
    location = new_store()
    with Chatkeep(location) as opened:
        yield opened
    assert on_store(location, problems) == []


@pytest.fixture
def alice(embedded):
    return embedded.user(new_name())


@pytest.fixture
def save(tmp_path):
    """Write bytes, or a value as JSON, to a new file."""
    numbers = itertools.count()

    def save(content):
        path = tmp_path / f"{next(numbers)}.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    return save
