"""Accepts the HTTP server's connections, and drops those that are slow, so that no client can crowd others out.

The controller needs its descriptors for its database and its nodes, and aiohttp limits neither the number of
connections nor the time that a request may take to arrive.
"""

import asyncio
import os
import socket
import ssl
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from orchestrator.model.errors import ErrorCode
from orchestrator.model.protocol.commands import Refusal
from orchestrator.web.guard import USER

ARRIVE_WITHIN = 10.0  # seconds for a request's handshake and headers, and for the start of its body
IDLE_WITHIN = 75.0  # seconds between the requests of a client that has shown a token
SLOWEST_RATE = 2**14  # bytes a second, of a body

_SWEEP_INTERVAL = 1.0
_ACCEPT_PAUSE = 0.1
_MOST_DISCARDED_PIECES = 64


def most_connections() -> int:
    return min(os.sysconf("SC_OPEN_MAX") // 2, 2048)


@dataclass
class _Connection:
    socket: socket.socket
    client: str  # its address, until it has shown a token, and then its user
    deadline: float  # for the next request or, during one, for the start of its body
    request: web.Request | None = None

    @property
    def owner(self) -> str:
        return f"user {self.request[USER]}" if self.request is not None and USER in self.request else self.client

    def is_late(self, now: float) -> bool:
        if self.request is None:
            return now > self.deadline
        body = self.request.content
        return not body.is_eof() and now > self.deadline + body.total_bytes / SLOWEST_RATE


class Connections:
    """The open connections. Its `watch` must be the application's first middleware."""

    def __init__(self, most: int | None = None) -> None:
        self._most = most or most_connections()
        self._open: dict[asyncio.BaseProtocol, _Connection] = {}  # the oldest first

    async def serve(
        self, listener: socket.socket, make_protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        """Accepts connections until it is canceled, and then closes the listener."""
        listener.setblocking(False)
        with listener:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._drop_the_slow())
                while True:
                    try:
                        accepted, (address, *_) = await asyncio.get_running_loop().sock_accept(listener)
                    except OSError:  # the client has gone, or there is no descriptor just now
                        await asyncio.sleep(_ACCEPT_PAUSE)
                        continue
                    self._make_room()
                    protocol = make_protocol()
                    self._open[protocol] = _Connection(accepted, address, time.monotonic() + ARRIVE_WITHIN)
                    group.create_task(_start(accepted, protocol, tls))
                    await asyncio.sleep(0)  # a flood of connections must not keep the loop from its other work

    @web.middleware
    async def watch(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = self._open.get(request.protocol)
        if connection is None:  # it has been dropped
            return await handler(request)
        connection.request = request
        connection.deadline = time.monotonic() + ARRIVE_WITHIN
        length = 0
        try:
            response = await handler(request)
            length = response.content_length or 0
            return response
        finally:
            connection.client = connection.owner
            connection.request = None
            idle_time = IDLE_WITHIN if USER in request else ARRIVE_WITHIN
            connection.deadline = time.monotonic() + length / SLOWEST_RATE + idle_time  # the answer is yet to be sent

    async def _drop_the_slow(self) -> NoReturn:
        while True:
            due_at = time.monotonic() + _SWEEP_INTERVAL
            await asyncio.sleep(_SWEEP_INTERVAL)
            # If we have been too busy to read, that is not the clients' fault, so they get another interval.
            if time.monotonic() < due_at + _SWEEP_INTERVAL:
                self._forget_the_closed()
                for protocol in [protocol for protocol, one in self._open.items() if one.is_late(due_at)]:
                    self._drop(protocol)

    def _make_room(self) -> None:
        """Drops a connection of whoever has the most, if there are too many. An idle one goes first."""
        if len(self._open) >= self._most:
            self._forget_the_closed()
        if len(self._open) >= self._most:
            ((greediest, _),) = Counter(one.owner for one in self._open.values()).most_common(1)
            theirs = (protocol for protocol, one in self._open.items() if one.owner == greediest)
            self._drop(min(theirs, key=lambda protocol: self._open[protocol].request is not None))

    def _forget_the_closed(self) -> None:
        self._open = {protocol: one for protocol, one in self._open.items() if one.socket.fileno() >= 0}

    def _drop(self, protocol: asyncio.BaseProtocol) -> None:
        """Ends a connection at any stage, even before its handshake. Its transport then closes the socket."""
        with suppress(OSError):
            self._open.pop(protocol).socket.shutdown(socket.SHUT_RDWR)
        if isinstance(protocol, web.RequestHandler) and protocol.transport:
            protocol.transport.abort()  # it may have stopped reading, and so would not notice


async def _start(accepted: socket.socket, protocol: asyncio.Protocol, tls: ssl.SSLContext | None) -> None:
    try:
        if tls and (await _first_byte(accepted)).isalpha():  # as the name of an HTTP method is
            await _refuse_plain_http(accepted)
        else:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, accepted, ssl=tls)
    except OSError:  # such as a failed handshake
        accepted.close()


async def _first_byte(accepted: socket.socket) -> bytes:
    """Waits for the first byte that a client sends, and leaves it to be read again."""
    loop = asyncio.get_running_loop()
    is_readable = asyncio.Event()
    loop.add_reader(accepted, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(accepted)
    return accepted.recv(1, socket.MSG_PEEK)


async def _refuse_plain_http(accepted: socket.socket) -> None:
    """Says that the port needs HTTPS. A client that got no answer would take the controller to be restarting."""
    loop = asyncio.get_running_loop()
    refusal = Refusal("this port speaks only HTTPS", "write https:// in place of http://", ErrorCode.BAD_REQUEST)
    body = msgspec.json.encode(refusal)
    head = b"HTTP/1.0 400 Bad Request\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
    with accepted:
        await loop.sock_sendall(accepted, head + body)
        accepted.shutdown(socket.SHUT_WR)
        for _ in range(_MOST_DISCARDED_PIECES):  # to close with unread data would reset the connection
            if not await loop.sock_recv(accepted, 2**16):
                break
