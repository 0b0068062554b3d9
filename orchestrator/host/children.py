"""Starting our own helper processes, talking to them, and waiting for them."""

import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from orchestrator.host import processes

Child = subprocess.Popen[bytes]

_OUTPUT_KEPT = 400


class Forked(NamedTuple):
    pid: int
    connection: socket.socket


def fork_connected(main: Callable[[socket.socket], None]) -> Forked:
    """Runs `main` in a copy of this process, which must have one thread, and gives it a connection to us."""
    ours, theirs = socket.socketpair()
    with theirs:
        return Forked(processes.fork_session(lambda: main(theirs), theirs.fileno()), ours)


def reap(pid: int, wait: bool) -> bool:
    """Collects a forked child if it has exited. Returns whether it is gone."""
    with suppress(ChildProcessError):
        reaped, _ = os.waitpid(pid, 0 if wait else os.WNOHANG)
        return reaped != 0
    return True


def start_connected(module: str) -> tuple[Child, socket.socket]:
    """Runs a Python module in a session of its own. It finds the other end with `parent_connection`."""
    ours, theirs = socket.socketpair()
    with theirs:
        child = subprocess.Popen([sys.executable, "-m", module], cwd="/", stdin=theirs.fileno(), start_new_session=True)
    return child, ours


def parent_connection() -> socket.socket:
    """Returns the connection to the process that started this one with `start_connected`."""
    return socket.socket(fileno=0)


def start_detached(module: str, arguments: list[str], output: IO[bytes]) -> Child:
    """Runs a Python module in a session of its own, so that neither Ctrl-C nor our end reaches it."""
    return subprocess.Popen(
        [sys.executable, "-m", module, *arguments],
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def start_waiting(module: str, arguments: list[str]) -> Child:
    """Runs a Python module as `start_detached` does, but with no output, and with a pipe as its standard input."""
    command = [sys.executable, "-m", module, *arguments]
    silence = subprocess.DEVNULL
    return subprocess.Popen(
        command, cwd="/", stdin=subprocess.PIPE, stdout=silence, stderr=silence, start_new_session=True, bufsize=0
    )


def wait_for_exit(child: Child, seconds: float) -> None:
    """Waits until the child has exited, or the time is up."""
    with suppress(subprocess.TimeoutExpired):
        child.wait(seconds)


def run_shell(command: str, folder: str, environment: dict[str, str], timeout: float) -> int | None:
    """Runs a command line and drops its output. Returns its exit code, or None if the time ran out."""
    silent = subprocess.DEVNULL
    try:
        return subprocess.call(
            ["sh", "-c", command], cwd=folder, env=environment, stdout=silent, stderr=silent, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        return None


def remove_in_background(folder: Path) -> None:
    """Starts deleting a folder and all that is in it, and does not wait."""
    subprocess.Popen(["rm", "-rf", "--", folder], stderr=subprocess.DEVNULL)


def receive_now(connection: socket.socket, most: int) -> bytes:
    """Reads from a blocking socket without waiting. Raises BlockingIOError if nothing has come."""
    return connection.recv(most, socket.MSG_DONTWAIT)


class Waiter:
    """Waits until a child of this process exits or a descriptor can be read. A process may have only one."""

    def __init__(self) -> None:
        self._child_exits, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        self._poller = select.poll()
        self.watch(self._child_exits)

    def watch(self, descriptor: int) -> None:
        self._poller.register(descriptor, select.POLLIN)

    def unwatch(self, descriptor: int) -> None:
        """Stops watching a descriptor, if it was watched."""
        with suppress(KeyError):
            self._poller.unregister(descriptor)

    def wait(self, seconds: float | None) -> list[int]:
        """Returns the descriptors that can be read. It may return early, and with none."""
        milliseconds = None if seconds is None else min(max(seconds, 0), 3600) * 1000
        readable = [descriptor for descriptor, _ in self._poller.poll(milliseconds)]
        if self._child_exits in readable:
            os.read(self._child_exits, 4096)
        return readable


def is_readable_within(connection: socket.socket, seconds: float) -> bool:
    readable, _, _ = select.select([connection], [], [], seconds)
    return bool(readable)


def run_with_input(argv: list[str], folder: str, data: bytes, seconds: float) -> subprocess.CompletedProcess[bytes]:
    """Runs a program to its end, and returns the last of what it printed. Raises OSError, or TimeoutError.

    Its process group is killed if it takes too long, or if this process exits meanwhile.
    """
    import atexit
    import tempfile

    # Files never block, whereas a pipe would if the program read nothing, or left a child behind that kept it open.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as output:
        stdin.write(data)
        stdin.seek(0)
        child = subprocess.Popen(argv, cwd=folder, stdin=stdin, stdout=output, stderr=output, start_new_session=True)

        def kill() -> None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)

        atexit.register(kill)
        try:
            child.wait(seconds)
        except subprocess.TimeoutExpired:
            kill()
            child.wait()
            raise TimeoutError from None
        finally:
            atexit.unregister(kill)
        output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_KEPT, 0))
        return subprocess.CompletedProcess(argv, child.returncode, output.read())


if sys.platform == "win32":
    from orchestrator.host.windows.children import (  # noqa: F401
        Waiter,
        fork_connected,
        reap,
        receive_now,
        remove_in_background,
        run_shell,
        start_detached,
    )
