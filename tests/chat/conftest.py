import openai
import pytest

pytest.register_assert_rewrite("tests.chat.support")

from tests.support.servers import Server  # noqa: E402


@pytest.fixture(autouse=True)
def model(scripted_model):
    scripted_model.scripts.clear()
    scripted_model.requests.clear()
    return scripted_model


@pytest.fixture
def sdk(server, api):
    headers = {"x-on-behalf-of": api.headers["x-on-behalf-of"], "x-session-id": "s"}
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.service_key, default_headers=headers) as client:
        yield client


@pytest.fixture(scope="package")
def second_server(server, scripted_model):
    """Another node on the shared server's store, with tight limits."""
    options = ("--max-turns", 2, "--max-streams", 3, "--max-requests", 2, "--allowed-model", "large")
    options += ("--context-tokens", 300, "--max-output-tokens", 50, "--output-cap-parameter", "max_completion_tokens")
    with Server(server.store, *options, env=scripted_model.environment) as running:
        yield running


@pytest.fixture
def elsewhere(second_server, server, api):
    """The same user as `api`, on the other node."""
    return second_server.client(server.service_key, x_on_behalf_of=api.headers["x-on-behalf-of"])
