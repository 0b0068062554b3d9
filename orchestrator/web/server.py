"""Puts the HTTP server together."""

import asyncio
import ipaddress
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError

from orchestrator.controller.api.requests import Requests
from orchestrator.controller.loop import Loop, log
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.routes import COMMAND_ROUTE, INTERNAL_ROUTE, MAX_REQUEST
from orchestrator.web import guard
from orchestrator.web.access import Authenticator
from orchestrator.web.api import Api
from orchestrator.web.connections import Connections
from orchestrator.web.metrics import Metrics
from orchestrator.web.tokens import Tokens

if TYPE_CHECKING:
    from orchestrator.web.tls import ServerCertificate

_LOGGED_TOKEN_LIFETIME = 900  # others may come to read the log

# Anyone who can connect could otherwise fill the log, with a traceback for each request that is not HTTP.
_http_log = logging.getLogger("aiohttp.server.orchestrator")
_http_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class Tls(NamedTuple):
    """The files of the site's certificate. Without them, the server makes a private one."""

    certificate_file: Path | None = None
    key_file: Path | None = None  # by default, the key is in the certificate's file


@asynccontextmanager
async def frontend(
    state_dir: Path, address: tuple[str, int] | None, may_move: bool, tls: Tls | None, requests: Requests, loop: Loop
) -> AsyncIterator[list[web.RouteDef]]:
    """Serves the dashboard, and yields the routes that the socket serves too.

    With `may_move`, any port will do if the given one is taken.
    """
    api = Api(requests, state_dir)
    metrics = Metrics(requests)
    loop.on_saved += [metrics.count, api.changes.note]
    shared = [*api.routes(), web.get(guard.METRICS_ROUTE, metrics.answer), web.get(guard.HEALTH_ROUTE, api.health)]
    if address is None:
        yield shared
        return
    from orchestrator.web.hpc.routes import HpcRoutes
    from orchestrator.web.hpc.signing_in import basic_authentication
    from orchestrator.web.pages import Pages
    from orchestrator.web.submitting.routes import SubmitRoutes

    wanted_host, wanted_port = address
    tokens = Tokens(state_dir)
    listener = _listen(wanted_host, wanted_port, may_move)
    bound_host, port, *_ = listener.getsockname()
    bound = ipaddress.ip_address(bound_host)
    host = socket.gethostname() if bound.is_unspecified else wanted_host
    names = [host] if bound.is_loopback else [host, socket.gethostname(), socket.getfqdn()]
    names = [name.lower() for name in names]
    certificate = _certificate(tls, state_dir, names) if tls else None
    if certificate:
        host = _certified_host(certificate, names)

    def own_names() -> list[str]:
        return [*names, *certificate.names] if certificate else names

    connections = Connections()
    application = web.Application(
        middlewares=[
            connections.watch,
            basic_authentication,
            guard.guard(Authenticator(tokens, requests.tokens), own_names),
        ],
        client_max_size=MAX_REQUEST,
    )
    application.on_response_prepare.append(guard.add_headers)
    application.add_routes(HpcRoutes(requests).routes())
    application.add_routes([*shared, web.post(COMMAND_ROUTE, api.command), *Pages(requests).routes()])
    application.add_routes(SubmitRoutes(requests).routes())
    application.router.add_post(INTERNAL_ROUTE, api.remote_command)
    # A compressed body would be inflated in the controller's loop, even that of a request which has been refused.
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.2, logger=_http_log, auto_decompress=False)
    await runner.setup()
    assert runner.server
    tls_context = certificate.context if certificate else None
    tasks = [asyncio.create_task(connections.serve(listener, runner.server, tls_context))]

    def link_with(token: str) -> str:
        link = f"{'https' if certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/?token={token}"
        fingerprint = certificate.private_fingerprint if certificate else None
        return f"{link}#sha256={fingerprint}" if fingerprint else link  # `&` would end a command in a shell

    def link_for(user: str, lifetime: float) -> str:
        return link_with(tokens.issue("link", user, lifetime))

    requests.link_for = link_for
    requests.tokens.link_with = link_with
    log.info("dashboard: %s", link_for(loop.machine.user, _LOGGED_TOKEN_LIFETIME))
    if not bound.is_loopback and not certificate:
        log.warning(
            "the dashboard is plain HTTP: whoever can read this network's traffic can take its tokens; add --tls"
        )
    if certificate:
        tasks.append(asyncio.create_task(certificate.follow_renewals()))
    try:
        yield shared
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await runner.cleanup()


def _certificate(tls: Tls, state_dir: Path, names: list[str]) -> "ServerCertificate":
    from orchestrator.web.tls import ServerCertificate, private_certificate  # cryptography is slow to import

    if tls.certificate_file:
        return ServerCertificate(tls.certificate_file, tls.key_file or tls.certificate_file)
    return private_certificate(state_dir, [*names, socket.gethostname().lower()])


def _certified_host(certificate: "ServerCertificate", names: list[str]) -> str:
    """Chooses the host for links: the first of the machine's names that the certificate has, or else one of its own."""
    valid = [name for name in names if certificate.is_valid_for(name)]
    if valid:
        return valid[0]
    if certificate.private_fingerprint:
        log.warning("the certificate was not made for %s, so only `orchestrator login` will accept it there", names[0])
        return names[0]
    return next((name for name in certificate.names if "*" not in name), names[0])


def _listen(host: str, port: int, may_move: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        if may_move:
            with suppress(OSError):
                return socket.create_server((host, port), family=family)
        return socket.create_server((host, 0 if may_move else port), family=family)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        remedy = "give --http another address, or off"
        raise UserError(f"cannot serve the dashboard on {host}:{port}: {why}", remedy) from None
