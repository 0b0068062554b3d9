"""Serves the command line's requests on the state folder's socket."""

import socket
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from orchestrator.host import users
from orchestrator.model import layout
from orchestrator.model.commands import Request
from orchestrator.model.errors import UserError

_MAX_REQUEST = 2**29


async def serve_api(listener: socket.socket, answer: Callable[[Request, str], Awaitable[object]]) -> web.AppRunner:
    decoder: msgspec.json.Decoder[Request] = msgspec.json.Decoder(Request)

    async def handle(request: web.Request) -> web.Response:
        user = users.peer_name(request.get_extra_info("socket"))
        try:
            status, body = 200, await answer(decoder.decode(await request.read()), user)
        except UserError as error:
            status, body = 409, {"message": error.message, "remedy": error.remedy}
        except msgspec.DecodeError as error:
            message = f"the controller does not understand this request: {error}"
            status, body = 400, {"message": message, "remedy": "if you have upgraded, restart the controller"}
        return web.Response(status=status, body=msgspec.json.encode(body), content_type="application/json")

    application = web.Application(client_max_size=_MAX_REQUEST)
    application.router.add_post(layout.COMMAND_ROUTE, handle)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner
