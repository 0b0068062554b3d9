"""Reaches a controller through its HTTP server, with a token. Over HTTPS, the server is verified before it is sent."""

import hashlib
import re
import socket
import ssl
from contextlib import suppress
from functools import cached_property
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection

from orchestrator.model.errors import NoController, NotAuthenticated, UserError, request_too_large
from orchestrator.model.protocol.routes import MAX_REQUEST
from orchestrator.transport.base import NotServed, Transport
from orchestrator.transport.servers import Server

_CONNECT_WITHIN = 10.0
# With these, a server that has lost its power or its network is noticed within a minute.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_HOW_TO_LOG_IN = "give `orchestrator login` the link that `orchestrator status` prints on the controller's machine"


class RemoteTransport(Transport):
    def __init__(self, server: Server, patience: float = 0, fails_fast: bool = False) -> None:
        super().__init__(patience, fails_fast)
        self._server = server

    def post(self, path: str, body: bytes, timeout: float | None, is_repeatable: bool) -> bytes:
        if len(body) > MAX_REQUEST:
            raise request_too_large(MAX_REQUEST)
        return super().post(path, body, timeout, is_repeatable)

    def _connect(self) -> HTTPConnection:
        url = self._server.url
        address = url.partition("://")[2]
        connection = (
            HTTPSConnection(address, timeout=_CONNECT_WITHIN, context=self._tls_context)
            if self._server.is_https
            else HTTPConnection(address, timeout=_CONNECT_WITHIN)
        )
        try:
            connection.connect()
            self._check_fingerprint(connection.sock)
            _keep_alive(connection.sock)
        except (OSError, UserError) as error:
            connection.close()
            raise (error if isinstance(error, UserError) else _failure_to_connect(url, error)) from None
        connection.auto_open = False  # it would connect again without checking the fingerprint
        return connection

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        if self._server.fingerprint:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE  # `_check_fingerprint` verifies it instead
            return context
        try:
            return ssl.create_default_context(cafile=self._server.ca_file or None)
        except OSError as error:
            why = "it has no certificate in PEM format" if isinstance(error, ssl.SSLError) else error.strerror
            remedy = "ORCHESTRATOR_CA is the file of the authority that issued the server's certificate"
            raise UserError(f"cannot use {self._server.ca_file} to verify the server: {why}", remedy) from None

    def _check_fingerprint(self, connected: socket.socket) -> None:
        if not (self._server.fingerprint and isinstance(connected, ssl.SSLSocket)):
            return
        if hashlib.sha256(connected.getpeercert(binary_form=True) or b"").hexdigest() != self._server.fingerprint:
            message = f"the certificate of {self._server.url} does not have the expected fingerprint"
            raise UserError(message, f"someone may be posing as the server; if it has a new one, {_HOW_TO_LOG_IN}")

    def _headers(self) -> dict[str, str]:
        server = self._server
        if not server.token:
            message = f"there is no token for {server.url}"
            raise NotAuthenticated(message, f"{_HOW_TO_LOG_IN}, or set ORCHESTRATOR_TOKEN")
        if not re.fullmatch("[!-~]{1,4000}", server.token):
            raise NotAuthenticated(f"the token for {server.url} is malformed", "copy the whole token, and nothing else")
        if not server.is_https and (server.fingerprint or server.ca_file):
            message = f"{server.url} is plain HTTP, so it cannot be verified"
            raise UserError(message, "write https://, or leave out the fingerprint and ORCHESTRATOR_CA")
        return {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}

    def _error_of(self, response: HTTPResponse, body: bytes) -> UserError:
        error = super()._error_of(response, body)
        if isinstance(error, NotAuthenticated):  # the server's remedy is for those who write their own requests
            message = f"the token for {self._server.url} is wrong or expired, or has been revoked"
            return NotAuthenticated(message, f"{_HOW_TO_LOG_IN}, or check ORCHESTRATOR_TOKEN")
        return error

    def _not_served(self) -> NotServed:
        remedy = "check the address; if the controller is of an earlier release, upgrade it"
        return NotServed(f"{self._server.url} does not serve this part of the API", remedy)


def _keep_alive(connected: socket.socket) -> None:
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        with suppress(AttributeError, OSError):  # not every system has each of them
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _failure_to_connect(url: str, error: OSError) -> UserError:
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = f"for a private certificate, {_HOW_TO_LOG_IN}; for your site's own authority, set ORCHESTRATOR_CA"
        return UserError(f"the certificate of {url} is not trusted: {error.verify_message}", remedy)
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return UserError(f"{url} does not speak TLS ({error.reason})", "start it with: orchestrator serve --tls")
    why = error.strerror or "there is no answer"
    return NoController(f"cannot reach the controller at {url}: {why}", "check the address, and that it is running")
