"""One connection to a Dask scheduler, used only to publish and subscribe. No command is ever a Dask task."""

import asyncio
import ssl
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import dask
from distributed import Client, Security
from distributed.comm import get_address_host_port
from distributed.versions import VersionMismatchWarning

from orchestrator.cluster.admission import REFUSAL
from orchestrator.cluster.packets import Credentials, Endpoint, topic
from orchestrator.cluster.plain_messages import read_plain_message
from orchestrator.cluster.transport import NodeRefused
from orchestrator.host.descriptors import nameless_file
from orchestrator.model.errors import UserError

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
_CLOSE_WITHIN = 3
_BATCH_BYTES = 2**16
_TRIAL = "trial"
_TRIAL_INTERVAL = 0.05
_LOST = "the connection to the Dask scheduler was lost"

# Only bytes travel, so the versions of Dask and its libraries need not agree.
warnings.filterwarnings("ignore", category=VersionMismatchWarning)


def security_of(credentials: Credentials | None, role: str = "client") -> Any:
    if credentials is None:
        return Security()
    # Given a key as text, Dask copies it to a temporary file for a moment, which a kill would leave behind.
    own = {
        f"tls_{role}_cert": nameless_file(credentials.certificate),
        f"tls_{role}_key": nameless_file(credentials.key),
    }
    return Security(require_encryption=True, tls_ca_file=credentials.authority, **own)


async def try_certificates(endpoint: Endpoint, security: Any) -> None:
    """Raises SSLError if either end's TLS refuses the other, and NodeRefused if the invitation has been revoked.

    Dask writes before it reads, and so often misses a refusal.
    """
    host, port = get_address_host_port(endpoint.address)
    async with asyncio.timeout(_CONNECT_WITHIN):
        context = security.get_connection_args("client")["ssl_context"]
        reader, writer = await asyncio.open_connection(host, port, ssl=context)
        try:
            handshake = await read_plain_message(reader.readexactly)
        finally:
            writer.transport.abort()
    if isinstance(handshake, dict) and REFUSAL in handshake:
        why, epoch = handshake[REFUSAL]
        raise NodeRefused(f"the controller refuses this node: {why}", "ask for a new invitation", epoch)


class Topics:
    """A `Connection` over Dask's publish-and-subscribe topics."""

    def __init__(self, endpoint: Endpoint, security: Any, name: str | None = None) -> None:
        self._cluster = endpoint.cluster
        self._sends_batches = bool(endpoint.gateway_serial)
        self._stream: Any = None
        self._outbox: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue()
        with dask.config.set({"distributed.client.scheduler-info-interval": "1h"}):
            self.client: Any = Client(
                endpoint.address,
                name=name,
                security=security,
                timeout=_CONNECT_WITHIN,
                asynchronous=True,
                set_as_default=False,
                heartbeat_interval="60s",
            )

    async def connect(self) -> None:
        async with asyncio.timeout(2 * _CONNECT_WITHIN):
            await self.client
        # Dask replaces a lost stream by itself, but the new one has none of our subscriptions.
        self._stream = self.client.scheduler_comm

    def subscribe(self, channel: str, on_payload: Callable[[bytes], None]) -> None:
        def on_event(event: tuple[float, object]) -> None:
            _time, payload = event
            if isinstance(payload, bytes | bytearray | memoryview):
                on_payload(bytes(payload))

        self.client.subscribe_topic(topic(self._cluster, channel), on_event)

    async def confirm_subscriptions(self) -> None:
        """Waits until the scheduler has the subscriptions made so far. Dask takes them in order, and confirms none."""
        heard = asyncio.Event()
        self.subscribe(_TRIAL, lambda payload: heard.set() if payload == self.client.id.encode() else None)
        while not heard.is_set():
            if self._stream.closed():
                raise ConnectionResetError(_LOST)
            await self.client.log_event(topic(self._cluster, _TRIAL), self.client.id.encode())
            await asyncio.sleep(_TRIAL_INTERVAL)

    def publish(self, channel: str, payload: bytes) -> None:
        self._outbox.put_nowait((channel, payload))

    async def run(self) -> None:
        """Sends what is published, in order. Raises OSError once the scheduler is lost."""
        sender = asyncio.create_task(self._send())
        try:
            while not self._stream.closed() and not sender.done():
                await asyncio.wait([sender], timeout=_CHECK_INTERVAL)
        finally:
            sender.cancel()
            await asyncio.gather(sender, return_exceptions=True)
        raise ConnectionResetError(_LOST)

    async def _send(self) -> None:
        while True:
            channel, payload = await self._outbox.get()
            if self._sends_batches:
                await self.client.scheduler.log_events(events=self._batch_with(channel, payload))
            else:
                await self.client.log_event(topic(self._cluster, channel), payload)

    def _batch_with(self, channel: str, payload: bytes) -> list[tuple[str, bytes]]:
        """Returns one batch to publish: this payload and the next ones from the outbox, each with its Dask topic.

        With a round trip for each packet, a large cluster's pings would queue up until its nodes counted as lost.
        """
        batch = [(topic(self._cluster, channel), payload)]
        size = len(payload)
        while not self._outbox.empty() and size < _BATCH_BYTES:
            channel, payload = self._outbox.get_nowait()
            batch.append((topic(self._cluster, channel), payload))
            size += len(payload)
        return batch

    async def close(self) -> None:
        # Dask swallows a cancellation that comes while it closes, so it closes in a task of its own.
        await asyncio.shield(self._close_client())

    async def _close_client(self) -> None:
        with suppress(Exception):
            await self.client.close(timeout=_CLOSE_WITHIN)
        if self.client.scheduler_comm:
            self.client.scheduler_comm.abort()


class DaskDialer:
    """A node's `Dialer` for a Dask scheduler."""

    def __init__(self, endpoint: Endpoint, security: Any) -> None:
        self.address = endpoint.address
        self._endpoint = endpoint
        self._security = security

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Topics]:
        try:
            if self._endpoint.credentials:
                await try_certificates(self._endpoint, self._security)
            topics = Topics(self._endpoint, self._security)
            try:
                await topics.connect()
                yield topics
            finally:
                await topics.close()
        except UserError:
            raise
        except Exception as error:
            _raise_if_untrusted(error, self._endpoint)
            raise


def _raise_if_untrusted(error: BaseException | None, endpoint: Endpoint) -> None:
    while error and endpoint.credentials:
        if isinstance(error, ssl.SSLCertVerificationError):
            message = f"the scheduler at {endpoint.address} is not the one that this invitation is for"
            raise UserError(f"{message} ({error.verify_message})", "ask for a new invitation, or check the clock")
        if isinstance(error, ssl.SSLError) and "ALERT" in str(error.reason):
            message = f"the scheduler at {endpoint.address} refuses this node's certificate ({error.reason})"
            raise UserError(message, "ask for a new invitation")
        error = error.__cause__ or error.__context__
