"""What the hub and the relays need of whatever carries their packets.

A transport publishes opaque payloads on named channels. It may lose, repeat or reorder them, and need not say so:
the sessions of `packets` notice, and start again. It must not alter a payload, and it must keep out whoever may not
join the cluster. Dask is the only one, for both `--listen` and `--dask`.
"""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from orchestrator.model.errors import UserError


class NodeRefused(UserError):
    """A controller refuses the node for good. That counts only if the node has met no newer one."""

    def __init__(self, message: str, remedy: str, epoch: int) -> None:
        super().__init__(message, remedy)
        self.epoch = epoch


class Transport(Protocol):
    """The controller's end. It lasts as long as the controller, and reconnects by itself."""

    def listen(self, on_payload: Callable[[bytes], None], on_ready: Callable[[bool], None]) -> None:
        """Names who gets the payloads of the controller's channel, and who is told of each connection and its loss."""

    def publish(self, channel: str, payload: bytes) -> None:
        """Sends a payload without waiting. While there is no connection, it is lost."""


class Connection(Protocol):
    """One connection of a node. It is never used again once it has failed."""

    def subscribe(self, channel: str, on_payload: Callable[[bytes], None]) -> None:
        """Asks for the payloads of a channel. Those published in the next moments may still be missed."""

    def publish(self, channel: str, payload: bytes) -> None:
        """Sends a payload without waiting."""

    async def run(self) -> None:
        """Carries payloads until it is canceled. Raises an exception when the connection is lost."""


class Dialer(Protocol):
    """A node's end."""

    @property
    def address(self) -> str:
        """Names the other end, for messages."""

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        """Opens a connection. Raises UserError if trying again cannot help, and any other exception if it can."""
