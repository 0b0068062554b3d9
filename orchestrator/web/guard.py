"""Decides whose request it is, and turns away those that a browser was tricked into making."""

import ipaddress
from collections.abc import Callable, Collection
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from orchestrator.controller.api.encoding import refusal_of
from orchestrator.model.errors import ErrorCode, NotPermitted, request_too_large
from orchestrator.model.protocol.commands import Refusal
from orchestrator.model.protocol.routes import API, INTERNAL_ROUTE, MAX_REQUEST
from orchestrator.web.access import Access, Authenticator
from orchestrator.web.rendering import IS_READ_ONLY, render
from orchestrator.web.tokens import Fault

HEALTH_ROUTE = "/healthz"
METRICS_ROUTE = "/metrics"
USER = "orchestrator.user"

_COOKIE_KEPT_FOR = 365 * 86400  # beyond its token, so that the sign-in page can say that it has expired
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_SIGN_IN_ASSETS = ("/static/dashboard.css", "/static/logo.svg", "/static/theme.js")


def guard(authenticator: Authenticator, own_names: Callable[[], Collection[str]]) -> Middleware:
    """Returns the middleware that checks each request. `own_names` gives the host names to answer to, in lower case."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _is_our_host(request, own_names()):
            message = "this dashboard does not answer to that host name"
            return refuse(Refusal(message, "use the link that status prints", ErrorCode.WRONG_HOST))
        if request.path == HEALTH_ROUTE or request.rel_url.raw_path in _SIGN_IN_ASSETS:
            return await handler(request)
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        token = bearer.strip() if scheme.lower() == "bearer" else request.query.get("token")
        by_cookie = authenticator.check_cookie(request.cookies.get(_cookie_name(request, authenticator), ""))
        access = by_cookie if token is None else authenticator.check_token(token)
        is_page = request.method == "GET" and not request.path.startswith((API, METRICS_ROUTE))
        if is_page and "token" in request.query and (isinstance(access, Access) or isinstance(by_cookie, Access)):
            return _without_token(request, authenticator, access)
        if not isinstance(access, Access):
            return _unauthenticated(request, access, is_page)
        if refusal := _refusal_of_change(request, access, has_token=token is not None):
            return refuse(refusal)
        if (request.content_length or 0) > MAX_REQUEST:
            return refuse(refusal_of(request_too_large(MAX_REQUEST)))
        request[USER] = access.user
        request[IS_READ_ONLY] = access.is_read_only
        with authenticator.until_revoked(access, request.transport):
            try:
                return await handler(request)
            except ConnectionError:
                if request.transport and not request.transport.is_closing():
                    raise
                return _unauthenticated(request, "wrong", is_page)  # nobody is left to read it

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


def refuse(refusal: Refusal) -> web.Response:
    return web.json_response(msgspec.to_builtins(refusal), status=refusal.status)


def read_only_error() -> NotPermitted:
    return NotPermitted("this token is read-only", "use one that was made without --read-only")


def _refusal_of_change(request: web.Request, access: Access, has_token: bool) -> Refusal | None:
    """Refuses a request that may change something, unless it is entitled to. No GET or HEAD changes anything."""
    if request.method in ("GET", "HEAD"):
        return None
    if not _is_from_our_page(request, may_be_a_program=has_token):
        message = "this request did not come from the dashboard"
        return Refusal(message, "a program must send a token, not a cookie", ErrorCode.NOT_PERMITTED)
    if access.is_read_only and request.rel_url.raw_path != INTERNAL_ROUTE:  # its handler tells reads from changes
        return refusal_of(read_only_error())
    return None


def _unauthenticated(request: web.Request, fault: Fault, is_page: bool) -> web.Response:
    if is_page:
        text = render("sign_in.html", request, {"fault": fault})
        response = web.Response(text=text, content_type="text/html", status=401)
    else:
        remedy = "send one from `orchestrator token create` or `orchestrator status`, as Authorization: Bearer TOKEN"
        response = refuse(Refusal("the token is missing, wrong or expired", remedy, ErrorCode.NOT_AUTHENTICATED))
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _without_token(request: web.Request, authenticator: Authenticator, access: Access | Fault) -> web.Response:
    place = request.rel_url.with_query([(key, value) for key, value in request.query.items() if key != "token"])
    response = web.Response(status=303, headers={"Location": "/" + str(place).lstrip("/\\")})
    if isinstance(access, Access):
        response.set_cookie(
            _cookie_name(request, authenticator),
            authenticator.cookie_for(access),
            max_age=_COOKIE_KEPT_FOR,
            secure=request.secure,
            httponly=True,
            samesite="Lax",
        )
    return response


def _cookie_name(request: web.Request, authenticator: Authenticator) -> str:
    """Names the cookie. A browser lets only this host set one with the prefix, and only over HTTPS."""
    return f"__Host-{authenticator.cookie_name}" if request.secure else authenticator.cookie_name


def _is_our_host(request: web.Request, names: Collection[str]) -> bool:
    """Says whether the Host header names this server. The port is ignored, since a tunnel may change it.

    Another name that resolves to us would give its site's scripts our origin.
    """
    with suppress(ValueError):
        name = urlsplit("//" + request.headers.get("Host", "")).hostname or ""
        own_address, *_ = request.get_extra_info("sockname", [""])
        return name in (*names, "localhost", own_address) or ipaddress.ip_address(name).is_loopback
    return False


def _is_from_our_page(request: web.Request, may_be_a_program: bool) -> bool:
    """Checks the Origin header, since SameSite alone would let in pages from the host's other ports."""
    origin = request.headers.get("Origin")
    if origin is None:
        return may_be_a_program
    _scheme, _, host = origin.partition("://")
    return host.lower() == request.host.lower()
