"""Talks to the controller over the socket in the state folder."""

from pathlib import Path
from typing import TypeVar

import msgspec

from orchestrator.model import layout
from orchestrator.model.commands import ControllerStatus, Explain, Reply, Request, Status
from orchestrator.model.errors import UserError
from orchestrator.model.explanation import Explanation

T = TypeVar("T")

_STATUS_TIMEOUT = 60.0


class NoController(UserError):
    pass


def no_controller(state_dir: Path) -> NoController:
    return NoController(f"no controller is running for {state_dir}", "start one with: orchestrator serve DIR")


def send(state_dir: Path, request: Request) -> Reply:
    return _call(state_dir, request, Reply, timeout=None)


def explain(state_dir: Path, job: str) -> Explanation:
    return _call(state_dir, Explain(job), Explanation, _STATUS_TIMEOUT)


def controller_status(state_dir: Path) -> ControllerStatus | None:
    try:
        return _call(state_dir, Status(), ControllerStatus, _STATUS_TIMEOUT)
    except NoController:
        return None


def _call(state_dir: Path, request: Request, answer: type[T], timeout: float | None) -> T:
    import http.client

    from orchestrator.host import sockets

    connection = http.client.HTTPConnection("localhost")
    try:
        connection.sock = sockets.connect(state_dir / layout.CONTROLLER_SOCKET)
    except (FileNotFoundError, ConnectionRefusedError):
        raise no_controller(state_dir) from None
    except PermissionError:
        raise UserError(f"{state_dir} belongs to another user", "run this as the controller's user") from None
    try:
        connection.sock.settimeout(timeout)
        connection.request("POST", layout.COMMAND_ROUTE, msgspec.json.encode(request))
        response = connection.getresponse()
        body = response.read()
    except (OSError, http.client.HTTPException):
        remedy = "the command may or may not have taken effect; check with: orchestrator get events"
        raise NoController("the controller went away before it answered", remedy) from None
    finally:
        connection.close()
    if response.status == 200:
        return msgspec.json.decode(body, type=answer)
    if response.headers.get_content_type() != "application/json":
        raise UserError(f"the controller answered: {response.status} {response.reason}", "see its log")
    raise UserError(**msgspec.json.decode(body))
