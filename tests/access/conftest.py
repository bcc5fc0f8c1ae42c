import secrets

import pytest
from anyio.from_thread import start_blocking_portal

pytest.register_assert_rewrite("tests.access.walker")

from chatkeep.history.accounts.keys import create_key, revoke_key  # noqa: E402
from chatkeep.history.accounts.users import find_owner_id  # noqa: E402
from chatkeep.maintenance.indexing import update_index  # noqa: E402
from chatkeep.model.callers import ALL_SCOPES, Owner  # noqa: E402
from chatkeep.storage import open_database  # noqa: E402
from chatkeep.storage.tables import TABLES  # noqa: E402

_KEYS_OF_OWNER = (
    "SELECT key_id FROM key_apps JOIN keys ON keys.id = key_id "
    "JOIN owners ON owners.user_name = keys.user_name AND owners.app = key_apps.app WHERE owners.id = $1"
)
# Every other table must have an `owner` column, or reading it fails.
_ROWS_OF_OWNER = {
    "owners": "id = $1",
    "keys": f"id IN ({_KEYS_OF_OWNER})",
    "key_apps": f"key_id IN ({_KEYS_OF_OWNER})",
}


class Admin:
    """The server's store, opened beside it as the command line does, without the cost of a process."""

    def __init__(self, portal, db):
        self._call, self._db = portal.call, db

    def key(self, user=None, apps=("default",), scopes=ALL_SCOPES, expires_at=None):
        return self._call(create_key, self._db, user, apps, scopes, expires_at)

    def revoke(self, key):
        self._call(revoke_key, self._db, key)

    def rows_of(self, user):
        async def read():
            await update_index(self._db)  # So that the index's tables have the user's rows too.
            owner_id = await find_owner_id(self._db, Owner("default", user))
            found = {}
            for table in TABLES:
                condition, order = _ROWS_OF_OWNER.get(table.name, "owner = $1"), ", ".join(table.key)
                rows = await self._db.fetch(f"SELECT * FROM {table.name} WHERE {condition} ORDER BY {order}", owner_id)
                found[table.name] = [tuple(row) for row in rows]
            return found

        return self._call(read)


@pytest.fixture(scope="module")
def admin(server):
    with start_blocking_portal() as portal:
        db = portal.call(open_database, server.store)
        yield Admin(portal, db)
        portal.call(db.close)


@pytest.fixture
def name():
    return f"user-{secrets.token_hex(6)}"


@pytest.fixture
def anonymous(server):
    client = server.client()
    yield client
    client.close()
