import openai
import pytest

from tests.openai_api.support import sdk_options


@pytest.fixture
def sdk(api):
    """The official SDK, as the same user as `api`."""
    with openai.OpenAI(**sdk_options(api), http_client=openai.DefaultHttpxClient(verify=False)) as client:
        yield client
