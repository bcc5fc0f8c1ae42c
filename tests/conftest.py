import contextlib
import itertools
import os

import hypothesis
import pytest

from tests.support.model import ScriptedModel
from tests.support.needs import unavailable
from tests.support.postgres import HOW_TO_GET, Cluster, find_programs, open_postgres

pytest.register_assert_rewrite("tests.support.api", "tests.support.load", "tests.support.servers")

from tests.support import pgbouncer  # noqa: E402
from tests.support.servers import Server  # noqa: E402

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")

# The SDKs under test must talk to our loopback servers and to nothing else.
os.environ.update(
    DO_NOT_TRACK="1",
    OTEL_SDK_DISABLED="true",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    NO_PROXY="127.0.0.1",
)
# Background upkeep changes rows under a test. A test that is about it asks for it, with `upkeep`.
os.environ["CHATKEEP_TEST_UPKEEP"] = "off"


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def upkeep(monkeypatch):
    """Stores that the test opens in its own process do their upkeep."""
    monkeypatch.delenv("CHATKEEP_TEST_UPKEEP")


@pytest.fixture(scope="session")
def postgres():
    server = open_postgres() or unavailable(HOW_TO_GET)
    yield server
    server.close()


@pytest.fixture(scope="session")
def new_cluster():
    """Call as `with new_cluster() as cluster`, for a PostgreSQL server that the test may stop or reconfigure."""
    if find_programs() is None:
        unavailable(f"{HOW_TO_GET} This test needs initdb itself.")
    return lambda: contextlib.closing(Cluster())


@pytest.fixture(scope="session")
def pooled():
    """Call as `with pooled(url, server_connections) as url`, to put PgBouncer in front of a database."""
    return pgbouncer.pooled if pgbouncer.find_pgbouncer() else unavailable(pgbouncer.HOW_TO_GET)


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def new_store(request, tmp_path_factory):
    """Call for the location of a store that does not exist yet. Tests that use it run on both databases."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database
    folder, numbers = tmp_path_factory.mktemp("stores"), itertools.count()
    return lambda: str(folder / f"{next(numbers)}.db")


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture
def sqlite_store(tmp_path):
    return str(tmp_path / "store.db")


@pytest.fixture(scope="session")
def scripted_model():
    with ScriptedModel() as running:
        yield running


@pytest.fixture(scope="session")
def server(new_store, scripted_model):
    """One server with a model and default settings, shared by the tests. Each test works as users of its own."""
    with Server(new_store(), env=scripted_model.environment) as running:
        yield running


@pytest.fixture
def api(server):
    """A client for a new user."""
    client = server.as_user()
    yield client
    client.close()


@pytest.fixture
def other(server):
    """A client for a second new user."""
    client = server.as_user()
    yield client
    client.close()
