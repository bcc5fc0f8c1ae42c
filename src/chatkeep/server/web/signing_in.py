"""Signing in and out, and choosing whose sessions to see."""

from starlette.responses import Response

from chatkeep.api.endpoints import AppRequestContext
from chatkeep.api.users import list_users
from chatkeep.history.accounts import sign_ins
from chatkeep.history.accounts.users import UserQuery
from chatkeep.model.errors import Forbidden, Unauthenticated
from chatkeep.server.web.routing import COOKIE, VISITOR_COOKIE, Needs, Visit, route


@route("GET", "/sign-in", Needs.NOTHING)
async def show_sign_in(visit: Visit) -> Response:
    # A link is used up by its button, so that a preview of the link does not spend it.
    response = await visit.render("sign_in.html", code=visit.query.get("code"), problem=None)
    visit.set_cookie(response, VISITOR_COOKIE, visit.secret)
    return response


@route("POST", "/sign-in", Needs.NOTHING)
async def sign_in(visit: Visit) -> Response:
    try:
        if "code" in visit.form:
            cookie = await sign_ins.sign_in_with_link(visit.db, visit.form["code"])
        else:
            cookie = await sign_ins.sign_in_with_key(visit.db, visit.form.get("key", "").strip())
    except Unauthenticated as error:
        return await visit.render("sign_in.html", 401, code=None, problem=error.message)
    if replaced := visit.request.cookies.get(COOKIE):
        await sign_ins.sign_out(visit.db, replaced)
    response = visit.redirect(app=None, user=None)
    visit.set_cookie(response, COOKIE, cookie, int(sign_ins.COOKIE_LIFETIME.total_seconds()))
    return response


@route("POST", "/sign-out", Needs.SIGN_IN)
async def sign_out(visit: Visit) -> Response:
    await sign_ins.sign_out(visit.db, visit.secret)
    response = visit.redirect("sign-in", **dict.fromkeys(visit.kept))
    visit.set_cookie(response, COOKIE, "", 0)
    return response


@route("GET", "/choose", Needs.SIGN_IN)
async def choose_owner(visit: Visit) -> Response:
    assert visit.grant is not None
    app = visit.query.get("app", visit.grant.apps[0])
    if app not in visit.grant.apps:
        raise Forbidden("This key does not reach that app.")
    users = None
    if visit.grant.kind == "service":
        users = await list_users(AppRequestContext(visit.db, app), UserQuery(cursor=visit.query.get("cursor")))
    return await visit.render("choose.html", app=app, users=users)
