"""The route for the requests of a command line on another machine, with the limits that a token has."""

import msgspec
from aiohttp import web
from msgspec.structs import replace

from orchestrator.controller.api.encoding import decode_request
from orchestrator.controller.api.requests import Requests
from orchestrator.model.errors import NotPermitted
from orchestrator.model.protocol import commands
from orchestrator.web import params
from orchestrator.web.guard import read_only_error
from orchestrator.web.rendering import IS_READ_ONLY

# A request that is not named here is not served, so a new one is closed to tokens until someone has thought about it.
_Change = (
    commands.JobCommand
    | commands.Check
    | commands.Sync
    | commands.Plan
    | commands.Diagnose
    | commands.TestChannel
    | commands.RevokeInvitation
    | commands.RevokeToken
)


async def answer(requests: Requests, request: web.Request) -> web.Response:
    allowed = _within_a_tokens_rights(decode_request(await params.body(request)), request[IS_READ_ONLY])
    result = await requests.answer(allowed, params.user_of(request))
    return web.Response(body=msgspec.json.encode(result), content_type="application/json")


def _within_a_tokens_rights(request: commands.Request, is_read_only: bool) -> commands.Request:
    """Returns a request as it is to be carried out. No token gets another, or it would outlast its own revocation."""
    if isinstance(request, commands.Status):
        return commands.Status()  # without a link to the dashboard
    if not isinstance(request, commands.Read | _Change):
        raise NotPermitted("a token cannot be used for this", "give this command on the controller's machine")
    if is_read_only and not isinstance(request, commands.Read):
        raise read_only_error()
    return replace(request, is_checked=False)
