"""The typed requests that commands send to their controller, on this machine or on another."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from orchestrator.cli.server_state import ServerState
from orchestrator.model.errors import NoController, UserError
from orchestrator.model.invitations import Invitation
from orchestrator.model.protocol.commands import (
    AskNode,
    ControllerStatus,
    Diagnose,
    Explain,
    GetLog,
    GetLogEnds,
    ListInvitations,
    Plan,
    PlanReply,
    Query,
    QueryArgument,
    Read,
    Reply,
    Request,
    Status,
    Submit,
    TokenCommand,
)
from orchestrator.model.protocol.explanation import Explanation
from orchestrator.model.protocol.inspections import Diagnosis
from orchestrator.model.protocol.log_ends import LogEnd
from orchestrator.model.protocol.messages import FilesChecked, LogPiece
from orchestrator.model.protocol.named_tokens import TokenReply
from orchestrator.model.protocol.routes import COMMAND_ROUTE, INTERNAL_ROUTE
from orchestrator.transport.base import ANSWER_WITHIN, Transport, refusal_as_error
from orchestrator.transport.local import LocalTransport

T = TypeVar("T")

# Gives a request to a controller in this process, and returns an HTTP status and a JSON body.
DirectCall = Callable[[bytes], tuple[int, bytes]]


def transport_to(state_dir: Path) -> Transport:
    return state_dir.transport if isinstance(state_dir, ServerState) else LocalTransport(state_dir)


def send(state_dir: Path, request: Request, direct: DirectCall | None = None) -> Reply:
    if isinstance(state_dir, ServerState) and isinstance(request, Submit) and request.idempotency_key is None:
        request = msgspec.structs.replace(request, idempotency_key=os.urandom(16).hex())
    try:
        return _call(state_dir, msgspec.structs.replace(request, is_checked=True), Reply, timeout=None, direct=direct)
    except KeyboardInterrupt:
        raise UserError(
            "interrupted, but the command may still take effect", "check with: orchestrator get events"
        ) from None


def explain(state_dir: Path, job: str) -> Explanation:
    return _call(state_dir, Explain(job), Explanation, ANSWER_WITHIN)


def controller_status(
    state_dir: Path, token_lifetime: float | None = None, direct: DirectCall | None = None
) -> ControllerStatus | None:
    """Returns the controller's status, or None if none is running. For a server that is away, it raises."""
    try:
        return _call(state_dir, Status(token_lifetime), ControllerStatus, ANSWER_WITHIN, direct)
    except NoController:
        if isinstance(state_dir, ServerState):
            raise
        return None


def server_status(state_dir: Path) -> ControllerStatus | None:
    """Returns the controller's status if it is reached as a server. Of this machine there is no need to ask."""
    return controller_status(state_dir) if isinstance(state_dir, ServerState) else None


def diagnose(state_dir: Path) -> Diagnosis:
    return _call(state_dir, Diagnose(), Diagnosis, ANSWER_WITHIN)


def get_log(state_dir: Path, request: GetLog) -> LogPiece:
    return _call(state_dir, request, LogPiece, ANSWER_WITHIN)


def get_log_ends(state_dir: Path, request: GetLogEnds) -> dict[int, LogEnd]:
    return _call(state_dir, request, dict[int, LogEnd], ANSWER_WITHIN)


def ask_node(state_dir: Path, request: AskNode) -> FilesChecked:
    return _call(state_dir, request, FilesChecked, timeout=None)


def plan(state_dir: Path, folder: str) -> PlanReply:
    return _call(state_dir, Plan(folder), PlanReply, timeout=None)


def manage_tokens(state_dir: Path, request: TokenCommand) -> TokenReply:
    return _call(state_dir, request, TokenReply, ANSWER_WITHIN)


def list_invitations(state_dir: Path) -> list[Invitation]:
    return _call(state_dir, ListInvitations(), list[Invitation], ANSWER_WITHIN)


def query(state_dir: Path, name: str, arguments: list[QueryArgument]) -> bytes:
    return _exchange(state_dir, Query(name, arguments), ANSWER_WITHIN)


def _call(
    state_dir: Path, request: Request, answer: type[T], timeout: float | None, direct: DirectCall | None = None
) -> T:
    return msgspec.json.decode(_exchange(state_dir, request, timeout, direct), type=answer)


def _exchange(state_dir: Path, request: Request, timeout: float | None, direct: DirectCall | None = None) -> bytes:
    """Returns the controller's answer as JSON, or raises its refusal."""
    encoded = msgspec.json.encode(request)
    if direct:
        status, body = direct(encoded)
        if status != 200:
            raise refusal_as_error(status, body)
        return body
    route = INTERNAL_ROUTE if isinstance(state_dir, ServerState) else COMMAND_ROUTE
    has_key = isinstance(request, Submit) and request.idempotency_key is not None
    return transport_to(state_dir).post(route, encoded, timeout, is_repeatable=has_key or isinstance(request, Read))
