"""Talks to the controller over the socket in the state folder."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from orchestrator.model import layout
from orchestrator.model.errors import (
    HTTP_STATUSES,
    BadRequest,
    ErrorCode,
    NoController,
    NotFound,
    NotPermitted,
    UserError,
    controller_went_away,
)
from orchestrator.model.invitations import Invitation
from orchestrator.model.protocol.commands import (
    AskNode,
    ControllerStatus,
    Diagnose,
    Explain,
    GetLog,
    GetLogEnds,
    ListInvitations,
    Query,
    QueryArgument,
    Reply,
    Request,
    Status,
    TokenCommand,
)
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.protocol.inspections import Diagnosis
from orchestrator.model.protocol.log_ends import LogEnd
from orchestrator.model.protocol.messages import FilesChecked, LogPiece
from orchestrator.model.protocol.named_tokens import TokenReply

T = TypeVar("T")

_STATUS_TIMEOUT = 60.0

# Gives a request to a controller in this process, and returns an HTTP status and a JSON body.
DirectCall = Callable[[bytes], tuple[int, bytes]]


class ControllerFault(UserError):
    """The controller met an internal error or a damaged database."""

    code = ErrorCode.INTERNAL_ERROR


_ERRORS_BY_STATUS = {
    HTTP_STATUSES[kind.code]: kind for kind in (BadRequest, NotPermitted, NotFound, ControllerFault, NoController)
}


def is_locked(state_dir: Path) -> bool:
    """Says whether a controller holds the state's lock, which it takes long before it can answer on a large state."""
    from orchestrator.host.files import lock_holder

    return lock_holder(state_dir / layout.CONTROLLER_LOCK) is not None


def no_controller(state_dir: Path) -> NoController:
    if is_locked(state_dir):
        return NoController(f"the controller for {state_dir} is starting or stopping", "try again in a moment")
    is_anothers = os.path.isdir(state_dir) and not os.access(state_dir, os.W_OK)
    remedy = "ask an administrator to start it" if is_anothers else "start one with: orchestrator serve DIR"
    return NoController(f"no controller is running for {state_dir}", remedy)


def send(state_dir: Path, request: Request, direct: DirectCall | None = None) -> Reply:
    try:
        return _call(state_dir, msgspec.structs.replace(request, is_checked=True), Reply, timeout=None, direct=direct)
    except KeyboardInterrupt:
        raise UserError(
            "interrupted, but the command may still take effect", "check with: orchestrator get events"
        ) from None


def explain(state_dir: Path, job: str) -> Explanation:
    return _call(state_dir, Explain(job), Explanation, _STATUS_TIMEOUT)


def controller_status(
    state_dir: Path, token_lifetime: float | None = None, direct: DirectCall | None = None
) -> ControllerStatus | None:
    try:
        return _call(state_dir, Status(token_lifetime), ControllerStatus, _STATUS_TIMEOUT, direct)
    except NoController:
        return None


def diagnose(state_dir: Path) -> Diagnosis:
    return _call(state_dir, Diagnose(), Diagnosis, _STATUS_TIMEOUT)


def get_log(state_dir: Path, request: GetLog) -> LogPiece:
    return _call(state_dir, request, LogPiece, _STATUS_TIMEOUT)


def get_log_ends(state_dir: Path, request: GetLogEnds) -> dict[int, LogEnd]:
    return _call(state_dir, request, dict[int, LogEnd], _STATUS_TIMEOUT)


def ask_node(state_dir: Path, request: AskNode) -> FilesChecked:
    return _call(state_dir, request, FilesChecked, timeout=None)


def manage_tokens(state_dir: Path, request: TokenCommand) -> TokenReply:
    return _call(state_dir, request, TokenReply, _STATUS_TIMEOUT)


def list_invitations(state_dir: Path) -> list[Invitation]:
    return _call(state_dir, ListInvitations(), list[Invitation], _STATUS_TIMEOUT)


def query(state_dir: Path, name: str, arguments: list[QueryArgument]) -> bytes:
    return _exchange(state_dir, Query(name, arguments), _STATUS_TIMEOUT)


def _call(
    state_dir: Path, request: Request, answer: type[T], timeout: float | None, direct: DirectCall | None = None
) -> T:
    return msgspec.json.decode(_exchange(state_dir, request, timeout, direct), type=answer)


def _exchange(state_dir: Path, request: Request, timeout: float | None, direct: DirectCall | None = None) -> bytes:
    """Returns the controller's answer as JSON, or raises its refusal."""
    encoded = msgspec.json.encode(request)
    status, body = direct(encoded) if direct else _post(state_dir, encoded, timeout)
    if status == 200:
        return body
    refusal = msgspec.json.decode(body)
    raise _ERRORS_BY_STATUS.get(status, UserError)(refusal["message"], refusal["remedy"])


def _post(state_dir: Path, request: bytes, timeout: float | None) -> tuple[int, bytes]:
    from orchestrator.host import sockets

    try:
        connected = sockets.connect(state_dir / layout.CONTROLLER_SOCKET)
    except (FileNotFoundError, ConnectionRefusedError):
        raise no_controller(state_dir) from None
    except PermissionError:
        raise UserError(f"{state_dir} belongs to another user", "run this as the controller's user") from None
    import http.client  # slow, and not needed to find that there is no controller

    connection = http.client.HTTPConnection("localhost")
    connection.sock = connected
    try:
        connected.settimeout(timeout)
        connection.request("POST", layout.COMMAND_ROUTE, request)
        response = connection.getresponse()
        body = response.read()
    except (OSError, http.client.HTTPException):
        raise controller_went_away() from None
    finally:
        connection.close()
    if response.status == layout.UNAVAILABLE and not body:
        raise NoController("this node has no connection to its controller", "see the log of `orchestrator node join`")
    if response.status != 200 and response.headers.get_content_type() != "application/json":
        raise UserError(f"the controller answered: {response.status} {response.reason}", "see its log")
    return response.status, body
