"""Local connections, in place of Unix sockets. No port stays open.

A runner waits with `select`, which takes only sockets. So a caller makes a connected pair, and hands one end over
through a named pipe that only the listener's account may open. The file at the socket's path names that pipe, and the
process that must be at its other end.
"""

import errno
import os
import secrets
import socket
import threading
from contextlib import closing, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import win32con
import win32file
import win32pipe

from orchestrator.host.identity import Identity
from orchestrator.host.windows import processes, security
from orchestrator.host.windows.errors import as_os_errors

_MESSAGE_SIZE = 4096
_FIRST_PIPE_INSTANCE = 0x80000
_REJECT_REMOTE_CLIENTS = 8


class _Listener(socket.socket):
    """A socket that can be read whenever `accept` has a connection to give."""

    def __init__(self, pipe: Any) -> None:
        own_end, self._bell = socket.socketpair()
        super().__init__(fileno=own_end.detach())
        self._calls: SimpleQueue[socket.socket] = SimpleQueue()
        threading.Thread(target=self._take_calls, args=[pipe], daemon=True).start()

    def accept(self) -> tuple[socket.socket, Any]:
        self.recv(1)
        return self._calls.get_nowait(), None

    def _take_calls(self, pipe: Any) -> None:
        while self.fileno() >= 0:
            with suppress(OSError, ValueError), as_os_errors():  # the caller went away
                win32pipe.ConnectNamedPipe(pipe, None)
                connection = socket.fromshare(_read(pipe))
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                self._calls.put(connection)
                self._bell.send(b"!")
                win32file.WriteFile(pipe, b"!")
                win32file.FlushFileBuffers(pipe)
            with suppress(OSError), as_os_errors():
                win32pipe.DisconnectNamedPipe(pipe)


def listen(path: Path) -> socket.socket:
    """Listens at a path, in place of any listener there. The caller holds the lock that makes it the only one."""
    name = rf"\\.\pipe\orchestrator-{secrets.token_hex(16)}"
    access = win32pipe.PIPE_ACCESS_DUPLEX | _FIRST_PIPE_INSTANCE
    mode = win32pipe.PIPE_TYPE_MESSAGE | win32pipe.PIPE_READMODE_MESSAGE | _REJECT_REMOTE_CLIENTS
    with as_os_errors(path):
        rights = security.private(security.own_sid())
        pipe = win32pipe.CreateNamedPipe(name, access, mode, 1, _MESSAGE_SIZE, _MESSAGE_SIZE, 0, rights)
    identity = processes.identify(os.getpid())
    assert identity
    path.write_text(f"{name} {identity.pid} {identity.start_ticks}")
    return _Listener(pipe)


def connect(path: Path) -> socket.socket:
    words = path.read_text().split()
    listener = Identity(int(words[1]), int(words[2])) if len(words) == 3 else None  # it may be half written
    if listener is None or processes.identify(listener.pid) != listener:
        raise ConnectionRefusedError(errno.ECONNREFUSED, "nothing listens there", str(path))
    ours, theirs = socket.socketpair()
    try:
        with theirs, as_os_errors(path), closing(open_pipe(words[0], is_two_way=True)) as pipe:
            win32file.WriteFile(pipe, theirs.share(listener.pid))
            _read(pipe)
    except OSError:
        ours.close()
        raise
    ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return ours


def open_pipe(name: str, is_two_way: bool) -> Any:
    """Opens a named pipe in such a way that its server cannot act as us."""
    access = win32con.GENERIC_READ | (win32con.GENERIC_WRITE if is_two_way else 0)
    anonymously = win32con.SECURITY_SQOS_PRESENT
    return win32file.CreateFile(name, access, 0, None, win32con.OPEN_EXISTING, anonymously, None)


def peek(connection: socket.socket, most: int) -> bytes:
    """Returns what has come, and leaves it to be read. Raises BlockingIOError if nothing has."""
    connection.setblocking(False)
    return connection.recv(most, socket.MSG_PEEK)


def _read(pipe: Any) -> Any:
    _, data = win32file.ReadFile(pipe, _MESSAGE_SIZE)
    return data
