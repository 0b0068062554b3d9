"""Starting our own helper processes. Windows cannot fork, so a helper is a new Python that is sent its work."""

import os
import pickle
import select
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from orchestrator.host.children import Child, Forked
from orchestrator.host.windows import command_lines
from orchestrator.model.spec.systems import CMD

_helpers: dict[int, Child] = {}  # by pid. Holding a process's handle keeps its pid from being used again


def fork_connected(main: Callable[[socket.socket], None]) -> Forked:
    """Runs `main`, which must be picklable, in a new process with a hidden console and a connection to us."""
    ours, theirs = socket.socketpair()
    with theirs:
        flags = subprocess.CREATE_NO_WINDOW
        helper = _start("orchestrator.host.windows.helper", [], flags, stdin=subprocess.PIPE, stdout=2, stderr=2)
        _helpers[helper.pid] = helper
        assert helper.stdin
        with suppress(OSError), helper.stdin:  # if it has died already, the connection will say so
            pickle.dump(theirs.share(helper.pid), helper.stdin)
            pickle.dump(main, helper.stdin)
    ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return Forked(helper.pid, ours)


def reap(pid: int, wait: bool) -> bool:
    """Forgets a helper if it has exited. Returns whether it is gone."""
    helper = _helpers.get(pid)
    if helper and (helper.wait() if wait else helper.poll()) is None:
        return False
    _helpers.pop(pid, None)
    return True


def start_detached(module: str, arguments: list[str], output: IO[bytes]) -> Child:
    """Runs a Python module with no console and, if that is allowed, outside our job, so that our end spares it."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
    try:
        return _start(module, arguments, subprocess.DETACHED_PROCESS | subprocess.CREATE_BREAKAWAY_FROM_JOB, **streams)
    except PermissionError:
        return _start(module, arguments, subprocess.DETACHED_PROCESS, **streams)


def _start(module: str, arguments: list[str], flags: int, **streams: Any) -> Child:
    # A virtual environment's python.exe only starts the real one, whose pid we need. This is how it does that.
    python = getattr(sys, "_base_executable", sys.executable)
    environment = os.environ | ({} if python == sys.executable else {"__PYVENV_LAUNCHER__": sys.executable})
    command = [python, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, cwd=command_lines.system_folder(), env=environment, creationflags=flags, **streams)


def run_shell(command: str, folder: str, environment: dict[str, str], timeout: float) -> int | None:
    """Runs a command line with `cmd` and drops its output. Returns its exit code, or None if the time ran out."""
    program, line = command_lines.prepare([*CMD, command], environment, folder)
    silent: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    try:
        return subprocess.call(line, executable=program, cwd=folder, env=environment, timeout=timeout, **silent)
    except subprocess.TimeoutExpired:
        return None


def remove_in_background(folder: Path) -> None:
    """Starts deleting a folder and all that is in it, and does not wait."""
    threading.Thread(target=shutil.rmtree, args=[folder, True], daemon=True).start()


def receive_now(connection: socket.socket, most: int) -> bytes:
    """Reads from a blocking socket without waiting. Raises BlockingIOError if nothing has come."""
    if not select.select([connection], [], [], 0)[0]:
        raise BlockingIOError
    return connection.recv(most)


class Waiter:
    """Waits until one of some sockets can be read. Windows cannot wait for pipes or children in the same call."""

    def __init__(self) -> None:
        self._sockets: set[int] = set()

    def watch(self, descriptor: int) -> None:
        self._sockets.add(descriptor)

    def unwatch(self, descriptor: int) -> None:
        self._sockets.discard(descriptor)

    def wait(self, seconds: float | None) -> list[int]:
        """Returns the sockets that can be read. It may return early, and with none."""
        readable, _, _ = select.select(self._sockets, [], [], None if seconds is None else min(max(seconds, 0), 3600))
        return readable
