"""The caller, an app's users, browser tokens and erasure."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from chatkeep.api.endpoints import Access, AppRequestContext, RequestContext
from chatkeep.api.native import api
from chatkeep.history.accounts import erasure, keys, users
from chatkeep.model.callers import CredentialKind, Scope
from chatkeep.model.pages import Page


class Me(Struct):
    app: str
    user: str
    id: Annotated[int | None, Meta(description="The user's number; null until they have a key or any data.")]
    credential: CredentialKind
    scopes: list[Scope]


class Erasure(Struct):
    app: str
    user: str
    status: Annotated[
        Literal["erased", "pending"],
        Meta(description="`pending`: the data is out of reach, and leaves the files once a backup ends."),
    ]


@api.route("GET", "/v1/me", access=Scope.READ)
async def get_me(call: RequestContext) -> Me:
    """Say who the caller is."""
    scopes = [scope for scope in Scope if scope in call.grant.scopes]
    return Me(
        call.owner.app,
        call.owner.user,
        await users.find_owner_id(call.db, call.owner),
        call.grant.kind,
        scopes,
    )


@api.route("DELETE", "/v1/me", access=Scope.ERASE)
async def erase_me(call: RequestContext) -> Erasure:
    """Erase all of this user's data and keys, in this app."""
    is_scrubbed = await erasure.erase_user(call.db, call.owner, call.idempotency_key)
    call.forget_credentials()
    return Erasure(call.owner.app, call.owner.user, "erased" if is_scrubbed else "pending")


@api.route("GET", "/v1/users", access=Access.APP)
async def list_users(call: AppRequestContext, query: users.UserQuery) -> Page[users.User]:
    """List an app's users by name."""
    return await users.list_users(call.db, call.app, query)


@api.route(
    "POST",
    "/v1/tokens",
    access=Scope.READ,
    status=201,
    errors=(409,),
    example={"expires_in": 900},
    body_is_optional=True,
)
async def mint_token(call: RequestContext, body: keys.NewToken) -> keys.Token:
    """Mint a short-lived token for one user's browser.

    It needs a service key, and stops working when that key does.
    """
    call.grant.require_service_key()
    return await keys.mint_token(call.db, call.grant, call.credential, call.owner, body, call.idempotency_key)
