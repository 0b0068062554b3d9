"""Reaches the controller of a state folder through its socket, which tells it who is calling."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.model import layout
from orchestrator.model.errors import NoController, UserError
from orchestrator.transport.base import NotServed, Transport

if TYPE_CHECKING:
    from http.client import HTTPConnection


def is_locked(state_dir: Path) -> bool:
    """Says whether a controller holds the state's lock, which it takes long before it can answer on a large state."""
    from orchestrator.host.locks import lock_holder

    return lock_holder(state_dir / layout.CONTROLLER_LOCK) is not None


def no_controller(state_dir: Path) -> NoController:
    if sys.platform == "win32":
        return NoController("no server is named, and a local controller needs Linux", "use: orchestrator login")
    if is_locked(state_dir):
        return NoController(f"the controller for {state_dir} is starting or stopping", "try again in a moment")
    is_anothers = os.path.isdir(state_dir) and not os.access(state_dir, os.W_OK)
    remedy = "ask an administrator to start it" if is_anothers else "start one with: orchestrator serve DIR"
    return NoController(f"no controller is running for {state_dir}", remedy)


class LocalTransport(Transport):
    def __init__(self, state_dir: Path, patience: float = 0, fails_fast: bool = False) -> None:
        super().__init__(patience, fails_fast)
        self._state_dir = state_dir

    def _connect(self) -> "HTTPConnection":
        from orchestrator.host import sockets

        try:
            connected = sockets.connect(self._state_dir / layout.CONTROLLER_SOCKET)
        except (FileNotFoundError, ConnectionRefusedError):
            raise no_controller(self._state_dir) from None
        except PermissionError:
            raise UserError(f"{self._state_dir} belongs to another user", "run this as the controller's user") from None
        from http.client import HTTPConnection  # slow, and not needed to find that there is no controller

        connection = HTTPConnection("localhost")
        connection.sock = connected
        return connection

    def _headers(self) -> dict[str, str]:
        return {"Connection": "close"}  # a new one costs little here, and an idle one costs the controller a descriptor

    def _not_served(self) -> NotServed:
        message = f"the API is not served in {self._state_dir}"
        return NotServed(message, "it needs `orchestrator serve` of this release; on a node, set ORCHESTRATOR_SERVER")
