"""The Dask scheduler of `serve --listen`. It only passes messages on: no worker joins it, and it runs no task."""

from collections.abc import AsyncIterator
from typing import Any

import dask
from distributed import Scheduler

from orchestrator.cluster.helper import Send, run_helper
from orchestrator.cluster.packets import Endpoint, Envelope
from orchestrator.cluster.topics import security_of
from orchestrator.host import users

_NOTHING_ELSE = {
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.events-cleanup-delay": "1s",
}


async def _serve(endpoint: Endpoint, _: AsyncIterator[Envelope], send: Send) -> None:
    dask.config.set(_NOTHING_ELSE)
    security = security_of(endpoint.credentials, "scheduler")
    scheduler: Any = Scheduler(
        host=endpoint.address, security=security, dashboard=False, dashboard_address="127.0.0.1:0"
    )
    scheduler.http_server.stop()
    await scheduler
    users.give_up_root()
    send("")
    await scheduler.finished()


if __name__ == "__main__":
    run_helper(_serve)
