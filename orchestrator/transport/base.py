"""Sends HTTP requests to a controller, and turns its refusals into errors."""

import math
import os
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from orchestrator.model.errors import NoController, Problem, UserError, controller_went_away, error_with_status
from orchestrator.model.protocol.routes import UNAVAILABLE

if TYPE_CHECKING:
    from http.client import HTTPConnection, HTTPResponse

ANSWER_WITHIN = 60.0
RESTART_WITHIN = 60.0

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.0
_LAST_ANSWER_WITHIN = 5.0  # beyond the time at which the caller gives up
_PROXY_HAS_NO_SERVER = (502, 503, 504)


class NotServed(UserError):
    """The controller has no such route, as it is not a `serve` of this release, or is reached through a node."""


class _Refusal(msgspec.Struct):
    message: str
    remedy: str
    diagnostics: list[Problem] = []


def refusal_as_error(status: int, body: bytes) -> UserError:
    """Returns the error that a controller's refusal stands for. Raises DecodeError if the body is not one."""
    refusal = msgspec.json.decode(body, type=_Refusal)
    error = error_with_status(status, refusal.message, refusal.remedy)
    error.diagnostics = refusal.diagnostics
    return error


class Transport(ABC):
    """The way to one controller. Several threads may use it at once.

    While the controller is away, a request is tried again for `patience` seconds. With `fails_fast`, that holds only
    once the controller has been reached, so that a wrong address is reported at once.
    """

    def __init__(self, patience: float = 0, fails_fast: bool = False) -> None:
        self._patience = patience
        self._expects_controller = not fails_fast
        self._idle: list[HTTPConnection] = []
        self._pid = os.getpid()

    def close(self) -> None:
        """Closes the connections that are kept for later requests."""
        while connection := self._take_idle():
            connection.close()

    def get(self, path: str, timeout: float = ANSWER_WITHIN, give_up_at: float = math.inf) -> bytes:
        """Returns the body of the answer, or raises UserError. `give_up_at`, a monotonic time, ends patience early."""
        timeout = min(timeout, max(give_up_at - time.monotonic(), 0) + _LAST_ANSWER_WITHIN)
        return self._request(path, None, timeout, True, give_up_at)

    def post(self, path: str, body: bytes, timeout: float | None, is_repeatable: bool) -> bytes:
        """Sends a body, and returns that of the answer. Only a repeatable request is resent if it may have arrived."""
        return self._request(path, body, timeout, is_repeatable, math.inf)

    @abstractmethod
    def _connect(self) -> "HTTPConnection":
        """Returns an open connection to the controller. Raises NoController if it may be there later."""

    @abstractmethod
    def _headers(self) -> dict[str, str]:
        """Returns the headers that every request has."""

    @abstractmethod
    def _not_served(self) -> NotServed:
        """Returns the error for a route that the other end does not know."""

    def _request(
        self, path: str, body: bytes | None, timeout: float | None, is_repeatable: bool, give_up_at: float
    ) -> bytes:
        headers = self._headers()
        # The controller may have closed an idle connection, which cannot be told from a lost answer.
        if is_repeatable and (idle := self._take_idle()):
            with suppress(NoController):
                return self._exchange(idle, path, body, headers, timeout)
        pause = _FIRST_PAUSE
        while True:
            connection = None
            try:
                connection = self._connect()
                self._expects_controller = True
                return self._exchange(connection, path, body, headers, timeout)
            except NoController:
                give_up_at = min(give_up_at, time.monotonic() + self._patience)
                may_have_acted = connection is not None and not is_repeatable
                if may_have_acted or not self._expects_controller or time.monotonic() >= give_up_at:
                    raise
            time.sleep(max(min(pause, give_up_at - time.monotonic()), 0))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _exchange(
        self,
        connection: "HTTPConnection",
        path: str,
        body: bytes | None,
        headers: dict[str, str],
        timeout: float | None,
    ) -> bytes:
        from http.client import HTTPException

        is_reusable = False
        try:
            connection.sock.settimeout(timeout)
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            answer = response.read()
            is_reusable = not (response.will_close or self._idle)
        except (OSError, HTTPException):
            raise controller_went_away() from None
        finally:
            if is_reusable:
                self._idle.append(connection)
            else:
                connection.close()
        if response.status != 200:
            raise self._error_of(response, answer)
        if response.headers.get_content_type() == "text/html":  # another site, or the sign-in page of a proxy
            raise self._not_served()
        return answer

    def _error_of(self, response: "HTTPResponse", body: bytes) -> UserError:
        with suppress(msgspec.DecodeError, UnicodeError):
            return refusal_as_error(response.status, body)
        if response.status in (404, 405):
            return self._not_served()
        if response.status == UNAVAILABLE and not body:
            remedy = "see the log of `orchestrator node join`"
            return NoController("this node has no connection to its controller", remedy)
        kind = NoController if response.status in _PROXY_HAS_NO_SERVER else UserError
        return kind(f"the controller answered: {response.status} {response.reason}", "see its log")

    def _take_idle(self) -> "HTTPConnection | None":
        if self._pid != os.getpid():  # on a connection that it shares after a fork, a process gets others' answers
            self._pid = os.getpid()
            self.close()
        try:
            return self._idle.pop()
        except IndexError:
            return None
