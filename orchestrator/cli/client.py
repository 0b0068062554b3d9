"""Talks to the controller over the socket in the state folder."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec

from orchestrator.model import layout
from orchestrator.model.errors import (
    CHECK_OUTCOME,
    HTTP_STATUSES,
    BadRequest,
    ErrorCode,
    NotFound,
    NotPermitted,
    UserError,
)
from orchestrator.model.protocol.commands import (
    AskNode,
    ControllerStatus,
    Explain,
    GetLog,
    GetLogEnds,
    Query,
    QueryArgument,
    Reply,
    Request,
    Status,
)
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.protocol.log_ends import LogEnd
from orchestrator.model.protocol.messages import FilesChecked, LogPiece

T = TypeVar("T")

_STATUS_TIMEOUT = 60.0


class NoController(UserError):
    code = ErrorCode.NO_CONTROLLER


class ControllerFault(UserError):
    """The controller met an internal error or a damaged database."""

    code = ErrorCode.INTERNAL_ERROR


_ERRORS_BY_STATUS = {
    HTTP_STATUSES[kind.code]: kind for kind in (BadRequest, NotPermitted, NotFound, ControllerFault, NoController)
}


def no_controller(state_dir: Path) -> NoController:
    is_anothers = os.path.isdir(state_dir) and not os.access(state_dir, os.W_OK)
    remedy = "ask an administrator to start it" if is_anothers else "start one with: orchestrator serve DIR"
    return NoController(f"no controller is running for {state_dir}", remedy)


def send(state_dir: Path, request: Request) -> Reply:
    try:
        return _call(state_dir, msgspec.structs.replace(request, is_checked=True), Reply, timeout=None)
    except KeyboardInterrupt:
        raise UserError(
            "interrupted, but the command may still take effect", "check with: orchestrator get events"
        ) from None


def explain(state_dir: Path, job: str) -> Explanation:
    return _call(state_dir, Explain(job), Explanation, _STATUS_TIMEOUT)


def controller_status(state_dir: Path, token_lifetime: float | None = None) -> ControllerStatus | None:
    try:
        return _call(state_dir, Status(token_lifetime), ControllerStatus, _STATUS_TIMEOUT)
    except NoController:
        return None


def get_log(state_dir: Path, request: GetLog) -> LogPiece:
    return _call(state_dir, request, LogPiece, _STATUS_TIMEOUT)


def get_log_ends(state_dir: Path, request: GetLogEnds) -> dict[int, LogEnd]:
    return _call(state_dir, request, dict[int, LogEnd], _STATUS_TIMEOUT)


def ask_node(state_dir: Path, request: AskNode) -> FilesChecked:
    return _call(state_dir, request, FilesChecked, timeout=None)


def query(state_dir: Path, name: str, arguments: list[QueryArgument]) -> bytes:
    return _exchange(state_dir, Query(name, arguments), _STATUS_TIMEOUT)


def _call(state_dir: Path, request: Request, answer: type[T], timeout: float | None) -> T:
    return msgspec.json.decode(_exchange(state_dir, request, timeout), type=answer)


def _exchange(state_dir: Path, request: Request, timeout: float | None) -> bytes:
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
        raise NoController("the controller went away before it answered", CHECK_OUTCOME) from None
    finally:
        connection.close()
    if response.status == 200:
        return body
    if response.status == layout.UNAVAILABLE and not body:
        raise NoController("this node has no connection to its controller", "see the log of `orchestrator node join`")
    if response.headers.get_content_type() != "application/json":
        raise UserError(f"the controller answered: {response.status} {response.reason}", "see its log")
    refusal = msgspec.json.decode(body)
    raise _ERRORS_BY_STATUS.get(response.status, UserError)(refusal["message"], refusal["remedy"])
