"""Serves the command line's socket: the controller's own, and the one that stands in for it on each node."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.host import users
from orchestrator.model.protocol.routes import COMMAND_ROUTE

if TYPE_CHECKING:
    from aiohttp.web import RouteDef

_MAX_REQUEST = 2**29

Handler = Callable[[bytes, str], Awaitable[tuple[int, bytes]]]  # from a request and its user to a status and JSON


async def load_http_server() -> None:
    """Imports the HTTP library in a thread, since that is slow."""
    await asyncio.to_thread(import_module, "aiohttp.web")


@asynccontextmanager
async def serving_api(
    listener: socket.socket, handler: Handler, routes: Iterable["RouteDef"] = ()
) -> AsyncIterator[None]:
    await load_http_server()  # a runner can start in the time that this takes
    from aiohttp import web

    async def handle(request: web.Request) -> web.Response:
        user = users.peer_name(request.get_extra_info("socket"))
        status, body = await handler(await request.read(), user)
        return web.Response(status=status, body=body, content_type="application/json")

    application = web.Application(client_max_size=_MAX_REQUEST)
    application.router.add_post(COMMAND_ROUTE, handle)
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()


@asynccontextmanager
async def serving_api_on_demand(listener: socket.socket, handler: Handler) -> AsyncIterator[None]:
    """Starts serving when the first client connects, so that a short run which has none never loads the HTTP server."""

    async def serve() -> None:
        await _wait_for_client(listener)
        async with serving_api(listener, handler):
            await asyncio.Event().wait()

    with listener:
        async with asyncio.TaskGroup() as group:
            serving = group.create_task(serve())
            yield
            serving.cancel()


async def _wait_for_client(listener: socket.socket) -> None:
    has_client = asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_reader(listener, has_client.set)
    try:
        await has_client.wait()
    finally:
        loop.remove_reader(listener)
