"""What a command has in place of a state folder when its controller is reached as a server."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from orchestrator.transport.base import RESTART_WITHIN, Transport
from orchestrator.transport.servers import Server

if TYPE_CHECKING:
    _ConcretePath = Path
else:
    _ConcretePath = type(Path())  # before Python 3.12, `Path` itself cannot be subclassed


class ServerState(_ConcretePath):
    """The state of a server. `client` and `open_reader` take it like any other, so most commands need not know.

    Its path is the null device, so that code which looks for the state's files finds none, and can make none.
    """

    server: Server

    @classmethod
    def of(cls, server: Server) -> Self:
        state = cls(os.devnull)
        state.server = server
        return state

    @cached_property
    def transport(self) -> Transport:
        from orchestrator.transport.remote import RemoteTransport  # TLS is slow to import

        return RemoteTransport(self.server, RESTART_WITHIN, fails_fast=True)
