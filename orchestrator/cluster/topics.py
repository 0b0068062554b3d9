"""One connection to a Dask scheduler, used only to publish and subscribe. No command is ever a Dask task."""

import asyncio
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import dask
from distributed import Client, Security
from distributed.versions import VersionMismatchWarning

from orchestrator.cluster.packets import Credentials, Endpoint, topic

# For the processes that are ours alone. Dask's defaults cost several percent of a core when idle.
QUIET = {
    "distributed.admin.tick.interval": "10s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.low-level-log-length": 0,  # or each topic would keep its last messages
    "distributed.worker.profile.enabled": False,
}
_CHECK_INTERVAL = 0.5
_CONNECT_WITHIN = 10

# Only bytes travel, so the versions of Dask and its libraries need not agree.
warnings.filterwarnings("ignore", category=VersionMismatchWarning)


def security_of(credentials: Credentials | None, role: str = "client") -> Any:
    if credentials is None:
        return Security()
    own = {f"tls_{role}_cert": credentials.certificate, f"tls_{role}_key": credentials.key}
    return Security(require_encryption=True, tls_ca_file=credentials.authority, **own)


class _OneConnection(Client):  # type: ignore[misc]
    async def _reconnect(self) -> None:
        """A client that reconnects has silently lost its subscriptions."""
        self.scheduler_comm = None


class Topics:
    """It is never used again once it has failed."""

    def __init__(self, endpoint: Endpoint, security: Any) -> None:
        self._cluster = endpoint.cluster
        self._outbox: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue()
        with dask.config.set({"distributed.client.scheduler-info-interval": "1h"}):
            self.client: Any = _OneConnection(
                endpoint.address,
                security=security,
                timeout=_CONNECT_WITHIN,
                asynchronous=True,
                set_as_default=False,
                heartbeat_interval="60s",
            )

    async def connect(self) -> None:
        async with asyncio.timeout(2 * _CONNECT_WITHIN):
            await self.client

    def subscribe(self, channel: str, on_payload: Callable[[bytes], None]) -> None:
        def on_event(event: tuple[float, object]) -> None:
            if isinstance(event[1], bytes | bytearray | memoryview):
                on_payload(bytes(event[1]))

        self.client.subscribe_topic(topic(self._cluster, channel), on_event)

    def publish(self, channel: str, payload: bytes) -> None:
        self._outbox.put_nowait((channel, payload))

    async def run(self) -> None:
        """Sends in order. Raises OSError once the scheduler is lost."""
        stream, sender = self.client.scheduler_comm, asyncio.create_task(self._send())
        try:
            while not stream.closed() and not (await asyncio.wait([sender], timeout=_CHECK_INTERVAL))[0]:
                pass
        finally:
            sender.cancel()
            await asyncio.gather(sender, return_exceptions=True)
        raise ConnectionResetError("the connection to the Dask scheduler was lost")

    async def _send(self) -> None:
        while True:
            channel, payload = await self._outbox.get()
            await self.client.scheduler.log_event(topic=topic(self._cluster, channel), msg=payload)

    async def close(self) -> None:
        with suppress(Exception):
            async with asyncio.timeout(2):
                await self.client._close(fast=True)
        if self.client.scheduler_comm:
            self.client.scheduler_comm.abort()
