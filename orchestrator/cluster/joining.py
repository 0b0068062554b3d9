"""`node join`: this machine as a node of a cluster of our own. It is a Dask client only, so it opens no port."""

import asyncio
import logging
import signal
import ssl
import sys
from contextlib import suppress
from pathlib import Path

import dask
from msgspec.structs import replace

from orchestrator.cluster.certificates import read_certificate
from orchestrator.cluster.invitations import JoinFile
from orchestrator.cluster.relay import Relay, log
from orchestrator.cluster.topics import QUIET, DaskDialer, security_of
from orchestrator.host import hardware, users
from orchestrator.model.errors import UserError


def run_node(invitation: JoinFile, cores: int | None, folder: Path) -> None:
    name, endpoint, other_addresses = invitation
    assert endpoint.credentials
    dask.config.set(QUIET)
    for logger in ("tornado", "asyncio", *logging.root.manager.loggerDict):
        # The relay says what matters, once.
        logging.getLogger(logger).disabled = logger.partition(".")[0] in ("distributed", "tornado", "asyncio")
    security = security_of(endpoint.credentials)
    try:
        security.get_connection_args("client")
        certificate = read_certificate(endpoint.credentials.certificate)
    except (ssl.SSLError, ValueError):
        raise UserError("its certificates are damaged", "ask for a new invitation") from None
    if not certificate.is_for(name):
        message = f"this invitation is for {certificate.node}, and is not good for the name {name}"
        raise UserError(message, f"on the controller's machine, make another: orchestrator node invite {name} > FILE")
    addresses = [endpoint.address, *other_addresses]
    dialers = [DaskDialer(replace(endpoint, address=address), security) for address in addresses]
    found = hardware.of_node(cores)
    log.info("joining %s as %s, with %s; state in %s", " or ".join(addresses), name, found.size, folder)
    if found.account:
        log.info("every task will run as %s, whoever owns it", found.account)

    async def until_signalled() -> None:
        relay = asyncio.create_task(Relay(name, folder, found, users.task_environment()).run(*dialers))
        loop = asyncio.get_running_loop()
        if sys.platform == "win32":
            for number in (signal.SIGINT, signal.SIGBREAK):
                signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(relay.cancel))
        else:
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, relay.cancel)
        with suppress(asyncio.CancelledError):
            await relay

    asyncio.run(until_signalled())
    log.info("stopped; any running tasks go on, and their results are collected when this node joins again")
