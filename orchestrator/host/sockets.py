"""Unix sockets at paths of any length. An address holds only 107 bytes, so it goes by way of the open folder."""

import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from orchestrator.host.open_flags import O_PATH

# On Windows all tasks have one account, so a socket could not tell whose task is calling.
CAN_NAME_CALLERS = sys.platform != "win32"


def listen(path: Path) -> socket.socket:
    """Listens at a path, in place of any socket there. The caller holds the lock that makes it the only listener."""
    path.unlink(missing_ok=True)
    listener = _open(path, socket.socket.bind)
    path.chmod(0o600)
    listener.listen(128)
    return listener


def listen_for_commands(path: Path) -> socket.socket:
    """Listens for commands. Under root any user may connect, and the socket says who is calling."""
    listener = listen(path)
    if os.geteuid() == 0:
        path.chmod(0o666)
    return listener


def connect(path: Path) -> socket.socket:
    return _open(path, socket.socket.connect)


def connected_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair()


def peek(connection: socket.socket, most: int) -> bytes:
    """Returns what has come, and leaves it to be read. Raises BlockingIOError if nothing has."""
    return connection.recv(most, socket.MSG_PEEK | socket.MSG_DONTWAIT)


def _open(path: Path, attach: Callable[[socket.socket, str], None]) -> socket.socket:
    folder = os.open(path.parent, O_PATH | os.O_DIRECTORY)
    end = socket.socket(socket.AF_UNIX)
    try:
        attach(end, f"/proc/self/fd/{folder}/{path.name}")
    except OSError:
        end.close()
        raise
    finally:
        os.close(folder)
    return end


if sys.platform == "win32":
    from orchestrator.host.windows.sockets import (  # noqa: F401
        connect,
        listen,
        peek,
    )
