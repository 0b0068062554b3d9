"""Basic authentication with a token as the password, and acting as another user."""

import base64
import ipaddress
import re
from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from orchestrator.controller.api.requests import Requests
from orchestrator.controller.loop import log
from orchestrator.controller.threads import in_own_thread
from orchestrator.host import users
from orchestrator.hpcpack.values import User, read_user
from orchestrator.model.errors import BadRequest, ErrorCode, NotPermitted, UserError
from orchestrator.model.protocol.commands import Refusal
from orchestrator.web.guard import USER
from orchestrator.web.hpc.bodies import fault

PREFIX = "/+[Hh][Pp][Cc]"

_LOGIN = "orchestrator.login"
_AS_USER = "x-ms-as-user"


class _WrongUser(UserError):
    code = ErrorCode.NOT_AUTHENTICATED


@web.middleware
async def basic_authentication(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Passes a Basic password to the guard as a bearer token, and puts the guard's refusals in HPC Pack's form."""
    if not re.match(f"{PREFIX}(/|$)", request.path):
        return await handler(request)
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        if not _is_private(request):  # with no challenge, so that a client does not go on to send its password
            return fault(request, 403, "Basic authentication needs HTTPS", "start the controller with --tls")
        login, token = _decoded(credentials) if scheme.lower() == "basic" else ("", "")
        if not token:
            return _challenge(request)
        headers = request.headers.copy()
        headers["Authorization"] = f"Bearer {token}"
        request = request.clone(headers=headers)
        request[_LOGIN] = login
    response = await handler(request)
    if response.status == web.HTTPUnauthorized.status_code:
        return _challenge(request)
    if USER not in request and isinstance(response, web.Response) and isinstance(response.body, bytes):
        with suppress(msgspec.DecodeError):
            refusal = msgspec.json.decode(response.body, type=Refusal)
            return fault(request, response.status, refusal.message, refusal.remedy)
    return response


async def caller_of(requests: Requests, request: web.Request) -> User:
    """Returns the user whose rights a request has, with the domain under which its client signed in."""
    user: str = request[USER]
    login = read_user(request.get(_LOGIN, user))
    if user.lower() not in (login.name.lower(), login.name.lower().rpartition("@")[0], "\\".join(login).lower()):
        raise _WrongUser("the token belongs to another user")
    wanted = request.headers.get(_AS_USER, "").strip()
    if not wanted or read_user(wanted).name.lower() == user.lower():
        return User(login.domain, user)
    if not (await requests.requester(user)).is_admin:
        raise NotPermitted(f"only an administrator may send {_AS_USER}, and {user} is not one", "leave it out")
    other = await account_for(wanted)
    if request.method not in ("GET", "HEAD"):  # the job's events will name only the other user
        log.info("%s acts as %s: %s %s", user, other, request.method, request.rel_url.raw_path[:200])
    return User(login.domain or read_user(wanted).domain, other)


async def account_for(text: str) -> str:
    """Returns the account that a Windows user name stands for, in which letter case means nothing."""
    name = read_user(text).name
    if not 0 < len(name) <= 256 or not name.isprintable():
        raise BadRequest(f"{text[:80]!a} is not the name of a user", r"write it like ada or DOMAIN\ada")
    return await in_own_thread(partial(_existing_spelling, name))


def _existing_spelling(name: str) -> str:
    return next(filter(users.has_account, (name, name.lower(), name.lower().partition("@")[0])), name)


def _decoded(credentials: str) -> tuple[str, str]:
    try:
        text = base64.b64decode(credentials).decode(errors="replace")
    except ValueError:
        return "", ""
    login, _, password = text.partition(":")
    return login, password.strip() if password.strip().isprintable() else ""


def _is_private(request: web.Request) -> bool:
    """Says whether a request came over HTTPS, or from this machine, where a proxy or a tunnel may have ended that."""
    return request.secure or (request.remote is not None and ipaddress.ip_address(request.remote).is_loopback)


def _challenge(request: web.Request) -> web.Response:
    message = "the user or the token is missing, wrong or expired"
    response = fault(request, 401, message, "give your own name, and a token from `orchestrator token create`")
    response.headers["WWW-Authenticate"] = 'Basic realm="Orchestrator", charset="UTF-8"'
    return response
