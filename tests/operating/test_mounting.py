import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from chatkeep import create_app
from chatkeep.history.accounts.keys import create_key
from chatkeep.model.callers import ALL_SCOPES
from chatkeep.model.errors import ConfigurationError
from chatkeep.storage import open_database
from tests.support.api import body, error, session_path


@pytest.mark.anyio
@pytest.mark.parametrize("prefix", ["/history", "/api/chats", "/@team/café"])
async def test_the_app_works_under_a_prefix(store, prefix):
    db = await open_database(store, create=True)
    headers = {"authorization": f"Bearer {await create_key(db, 'ann', ['default'], ALL_SCOPES)}"}
    await db.close()
    chats = create_app(store)
    host = Starlette(routes=[Mount(prefix, chats)], lifespan=chats.lifespan)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(host), base_url=f"http://127.0.0.1{prefix}")
    async with host.router.lifespan_context(host), client:
        for session_id in ("a/messages", "a%2Fb", "é ?#"):
            body(await client.post("/v1/sessions", json={"id": session_id}, headers=headers), 201)
            assert body(await client.get(session_path(session_id), headers=headers))["id"] == session_id
        assert error(await client.get("/v1/sessions"), 401)["code"] == "unauthenticated"
        assert error(await client.get("/nowhere"), 404)["code"] == "not_found"
        assert body(await client.get("/api/nowhere"), 404)["success"] is False


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"max_requests": 0}, "--max-requests"),
        ({"rate_limit": -1}, "--rate-limit"),
        ({"client_timeout": float("nan")}, "--client-timeout"),
        ({"cors_origins": "https://app.test"}, "--cors-origin"),
        ({"cors_origins": ["app.test"]}, "--cors-origin"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, named):
    with pytest.raises(ConfigurationError, match=named):
        create_app(**settings)
