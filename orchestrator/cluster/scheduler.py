"""The Dask scheduler of `serve --listen`. It only passes messages on: no worker joins it, and it runs no task."""

import asyncio
import errno
from collections.abc import AsyncIterator
from typing import Any

import dask
from distributed import Scheduler
from distributed.comm import parse_address

from orchestrator.cluster.guarded_listener import Guard, GuardedListener
from orchestrator.cluster.helper import Send, drop_privileges, run_helper
from orchestrator.cluster.packets import Endpoint, Envelope, Notice
from orchestrator.cluster.topics import security_of
from orchestrator.host import descriptors

_NOTHING_ELSE = {
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.events-cleanup-delay": "1s",
}


class _GuardedScheduler(Scheduler):  # type: ignore[misc]
    guard: Guard

    async def listen(self, address: str, **options: Any) -> None:
        _, place = parse_address(address)
        self.listeners.append(await GuardedListener(self.guard, place, self.handle_comm, self.deserialize, **options))

    def log_events(self, events: list[tuple[str, bytes]]) -> None:
        """Publishes several payloads in order, each on its topic. Only the gateway is permitted to call this."""
        for topic, payload in events:
            self.log_event(topic, payload)


async def start_scheduler(endpoint: Endpoint, send: Send) -> _GuardedScheduler:
    """Starts a scheduler that listens at the endpoint, and puts its questions to the controller through `send`."""
    security = security_of(endpoint.credentials, "scheduler")
    scheduler = _GuardedScheduler(
        host=endpoint.address, security=security, dashboard=False, dashboard_address="127.0.0.1:0"
    )
    scheduler.guard = Guard(endpoint, send)
    scheduler.handlers["log_events"] = scheduler.log_events
    scheduler.http_server.stop()
    await scheduler
    return scheduler


async def _serve(endpoint: Endpoint, envelopes: AsyncIterator[Envelope], send: Send) -> None:
    limit = descriptors.raise_limit()  # each node keeps two connections open, and this process has no children
    dask.config.set(_NOTHING_ELSE)
    scheduler = await start_scheduler(endpoint, send)
    drop_privileges()
    send("")
    _warn_when_full(limit, send)
    async for envelope in envelopes:
        scheduler.guard.receive(envelope.payload)


def _warn_when_full(limit: int, send: Send) -> None:
    """Says once that descriptors have run out. Tornado would log a traceback for every try at accepting."""
    remedy = "raise the controller's hard limit (ulimit -Hn, or LimitNOFILE in its unit) and restart it"
    unsent = [Notice(f"no more nodes can join: the Dask scheduler is at its limit of {limit} open files; {remedy}")]

    def on_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if getattr(context.get("exception"), "errno", None) != errno.EMFILE:
            loop.default_exception_handler(context)
        elif unsent:
            send(unsent.pop())

    asyncio.get_running_loop().set_exception_handler(on_exception)


if __name__ == "__main__":
    run_helper(_serve)
