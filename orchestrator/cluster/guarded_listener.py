"""The listener of our own Dask scheduler, which ties what each connection may do to its certificate.

Dask unpickles what it reads, even in its handshake and before any handler is chosen. So a node's connection is read
here as plain data, and only what `permissions` allows goes on to the scheduler.
"""

import asyncio
import itertools
import weakref
from collections.abc import Callable
from typing import Any

from distributed.comm import CommClosedError
from distributed.comm.tcp import TLS, TLSListener
from distributed.core import error_message
from distributed.versions import get_versions
from msgspec import msgpack

from orchestrator.cluster import admission
from orchestrator.cluster.certificates import read_certificate
from orchestrator.cluster.packets import Endpoint
from orchestrator.cluster.permissions import Forbidden, Permissions
from orchestrator.cluster.plain_messages import read_plain_message
from orchestrator.model.invitations import NodeCertificate

_HANDSHAKE = {"compression": None, "pickle-protocol": 4}


class Guard:
    """Keeps the nodes' connections, and passes questions about their certificates to the controller."""

    def __init__(self, endpoint: Endpoint, send: Callable[[bytes], None]) -> None:
        self.endpoint = endpoint
        self.versions = get_versions()
        self.connections: weakref.WeakSet[_GuardedComm] = weakref.WeakSet()
        self.ids = itertools.count()
        self._send = send
        self._verdicts: dict[int, asyncio.Future[admission.Verdict]] = {}

    def tell(self, message: admission.FromScheduler) -> None:
        self._send(msgpack.encode(message))

    async def ask(self, certificate: NodeCertificate, node: str) -> admission.Verdict:
        question = admission.Question(next(self.ids), certificate, node)
        self._verdicts[question.id] = asyncio.get_running_loop().create_future()
        self.tell(question)
        return await asyncio.shield(self._verdicts[question.id])

    def receive(self, payload: bytes) -> None:
        """Acts on a message from the controller."""
        match msgpack.decode(payload, type=admission.ToScheduler):
            case admission.Verdict() as verdict:
                self._verdicts.pop(verdict.id).set_result(verdict)
            case admission.Expel(serials):
                for connection in list(self.connections):
                    if connection.certificate.serial in serials:
                        connection.abort()
                self.tell(admission.Expelled())


class _GuardedComm(TLS):  # type: ignore[misc]
    """A connection that Dask reads as usual if it is the gateway's, and through `Permissions` if it is any other."""

    _permissions: Permissions | None = None

    async def admit(self, guard: Guard) -> None:
        """Makes Dask's handshake. Raises CommClosedError if the certificate is refused."""
        if self.closed():
            raise CommClosedError
        self._guard = guard
        self.certificate = read_certificate(self.stream.socket.getpeercert(binary_form=True))
        self.local_info = self.handshake_info() | _HANDSHAKE
        self.handshake_options = dict(_HANDSHAKE)
        # The gateway goes by its serial number, since a node may have any name.
        if self.certificate.serial != guard.endpoint.gateway_serial:
            guard.connections.add(self)  # before the question, or a revocation could pass between the two
            verdict = await guard.ask(self.certificate, "")
            if verdict.refusal:
                await self.write(self.local_info | {admission.REFUSAL: (verdict.refusal, guard.endpoint.epoch)})
                await self.close()
                raise CommClosedError
            self._node = verdict.node
            client = f"node-connection-{next(guard.ids)}"
            self._permissions = Permissions(guard.endpoint.cluster, client, guard.versions, self._may_be)
        await self.write(self.local_info)
        await self._read_plain()  # the peer's versions and compression, of which we use none

    async def read(self, deserializers: object = None) -> Any:
        if (permissions := self._permissions) is None:
            return await super().read(deserializers)
        while True:
            message = await self._read_plain()
            try:
                allowed = await (permissions.batch(message) if permissions.is_stream else permissions.request(message))
            except Forbidden as error:
                await self._refuse(str(error), has_reply=not permissions.is_stream)
                continue
            if self.closed():  # it has been revoked meanwhile
                raise CommClosedError
            return allowed

    async def _read_plain(self) -> object:
        if self.closed():
            raise CommClosedError
        try:
            return await read_plain_message(self.stream.read_bytes)
        except ValueError as error:
            self._guard.tell(admission.Overstepped(self.certificate, str(error)))
        except OSError:
            pass
        self.abort()
        raise CommClosedError

    async def _refuse(self, why: str, has_reply: bool) -> None:
        self._guard.tell(admission.Overstepped(self.certificate, why))
        if has_reply:
            await self.write(error_message(RuntimeError(why), status="uncaught-error"))
        else:
            self.abort()

    async def _may_be(self, node: str) -> bool:
        if not self._node and self.certificate.is_for(node):
            self._node = (await self._guard.ask(self.certificate, node)).node
        return node.lower() == self._node.lower()


class GuardedListener(TLSListener):  # type: ignore[misc]
    comm_class = _GuardedComm

    def __init__(self, guard: Guard, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._guard = guard

    async def on_connection(self, comm: _GuardedComm, handshake_overrides: object = None) -> None:
        await comm.admit(self._guard)
