"""The headers that say which app and which user a request is for."""

from chatkeep.model.callers import Grant
from chatkeep.model.errors import BadRequest, Forbidden, InvalidRequest, Unauthenticated
from chatkeep.model.names import check_name
from chatkeep.server.http.requests import Headers

_USER_HEADERS = "X-On-Behalf-Of or X-External-User-Id"
_SUBJECT = f"The user in {_USER_HEADERS}"


def bearer_credential(headers: Headers) -> str:
    values = headers.all("authorization")
    scheme, _, credential = values[0].partition(" ") if len(values) == 1 else ("", "", "")
    if scheme.lower() != "bearer" or not credential.strip():
        raise Unauthenticated("Send one header of the form: Authorization: Bearer <key>")
    return credential.strip()


def named_apps(grant: Grant, headers: Headers) -> set[str]:
    named = set(headers.all("x-app-id"))
    if not named.issubset(grant.apps):
        raise Forbidden("This credential does not reach the app in X-App-Id.", "X-App-Id")
    return named


def chosen_app(grant: Grant, headers: Headers) -> str:
    candidates = named_apps(grant, headers) or grant.apps
    if len(candidates) != 1:
        raise BadRequest("This credential reaches several apps. Name one in X-App-Id.", "X-App-Id")
    return next(iter(candidates))


def chosen_user(grant: Grant, headers: Headers) -> str:
    named = {*headers.all("x-on-behalf-of"), *headers.all("x-external-user-id")}
    if grant.user is not None:
        if named - {grant.user, ""}:
            raise Forbidden(f"This credential is one user's, and cannot name another in {_USER_HEADERS}.")
        return grant.user
    # A forgotten header must never pool users' chats.
    if not named or "" in named:
        raise BadRequest(f"A service key must name the user in {_USER_HEADERS}.", "X-On-Behalf-Of")
    if len(named) > 1:
        raise BadRequest(f"The {_USER_HEADERS} headers name different users.", "X-On-Behalf-Of")
    user = named.pop()
    try:
        check_name(user, _SUBJECT)
    except InvalidRequest as error:
        raise BadRequest(error.message, "X-On-Behalf-Of") from None
    return user
