"""The processes of one attempt after another, each attempt's in a Job Object that dies with this process."""

import ctypes
import signal
import socket
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from ctypes import wintypes
from typing import Any

import psutil

from orchestrator.host.processes import Exit, Reaped
from orchestrator.host.windows import command_lines
from orchestrator.host.windows.jobs import Job

_SUSPENDED = 4
_ASSOCIATE_COMPLETION_PORT = 7
_MEMORY_LIMIT_REACHED = 10
_CATCH_UP = 0  # a message of our own, which no job sends
_CATCHES_UP_WITHIN = 5.0
_FOREVER = 0xFFFFFFFF

# pywin32 cannot attach a completion port to a job.
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateIoCompletionPort.restype = wintypes.HANDLE


class ProcessTree:
    """Starts and watches an attempt's processes. Its owner must have a console of its own, and ignore its events."""

    def __init__(self) -> None:
        self._job = Job()
        self._number = 0  # of the present job, by which its messages are known
        self._over_limit_in = -1
        self._is_lowered = False
        self._children: list[subprocess.Popen[bytes]] = []
        self._has_caught_up = threading.Event()
        self._port = wintypes.HANDLE(_kernel.CreateIoCompletionPort(wintypes.HANDLE(-1), None, None, 1))
        # It can be read when a process has started or ended. Windows may drop such news, so look now and then too.
        self.news, self._bell = socket.socketpair()
        self.news.setblocking(False)
        self._bell.setblocking(False)
        self._bell.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        threading.Thread(target=self._listen, daemon=True).start()

    def begin(self, memory: int = 0, cpus: frozenset[int] = frozenset(), is_lowered: bool = False) -> None:
        """Starts a new, empty tree with these limits. Raises OSError."""
        # The console outlasts an attempt, whose `chcp` would change how the next one reads batch files and prints.
        _kernel.SetConsoleCP(_kernel.GetOEMCP())
        _kernel.SetConsoleOutputCP(_kernel.GetOEMCP())
        self._job = Job()
        self._number += 1
        self._is_lowered = is_lowered
        self._job.confine(memory, cpus, is_lowered)
        link = (ctypes.c_void_p * 2)(self._number, self._port.value)
        job = wintypes.HANDLE(int(self._job.handle))
        if not _kernel.SetInformationJobObject(job, _ASSOCIATE_COMPLETION_PORT, link, ctypes.sizeof(link)):
            raise ctypes.WinError(ctypes.get_last_error())

    def spawn(self, argv: list[str], env: dict[str, str], folder: str, streams: Sequence[int]) -> int:
        """Starts a program, which is in the job before it runs. Raises OSError."""
        program, line = command_lines.prepare(argv, env, folder)
        files: dict[str, Any] = dict(zip(("stdin", "stdout", "stderr"), streams, strict=True))
        child = subprocess.Popen(line, executable=program, cwd=folder, env=env, creationflags=_SUSPENDED, **files)
        try:
            self._job.add(child.pid)
            process = psutil.Process(child.pid)
            if self._is_lowered:
                with suppress(psutil.Error, OSError):  # it runs all the same
                    process.nice(psutil.IDLE_PRIORITY_CLASS)
                    process.ionice(psutil.IOPRIO_VERYLOW)
            process.resume()
        except (OSError, psutil.Error) as error:
            child.kill()
            child.wait()
            raise OSError(0, f"it could not be run in a Job Object ({error})") from None
        self._children.append(child)
        return child.pid

    def reap(self) -> Reaped:
        """Collects the programs of `spawn` that have exited, with their unsigned exit codes."""
        is_empty = self._job.is_empty()
        # A job may count a process as gone a moment before its exit code can be read.
        ended = [child for child in self._children if (child.wait() if is_empty else child.poll()) is not None]
        self._children = [child for child in self._children if child not in ended]
        return Reaped([Exit(child.pid, child.returncode, 0.0, 0) for child in ended], is_any_left=not is_empty)

    def forget_news(self) -> None:
        with suppress(BlockingIOError):
            self.news.recv(4096)

    def interrupt(self, stop_signal: str) -> str:
        """Asks the processes that share our console to end. Returns the name of the event that was sent, if any."""
        if stop_signal != "SIGINT" and _kernel.GenerateConsoleCtrlEvent(signal.CTRL_BREAK_EVENT, 0):
            return "Ctrl-Break"
        return "Ctrl-C" if _kernel.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0) else ""

    def kill(self) -> None:
        self._job.kill()

    def has_reached_memory_limit(self, waits_for_news: bool = False) -> bool:
        """Says whether the job has been refused memory. The news of that comes a moment after the refusal."""
        if waits_for_news:
            self._has_caught_up.clear()
            _kernel.PostQueuedCompletionStatus(self._port, _CATCH_UP, None, None)
            self._has_caught_up.wait(_CATCHES_UP_WITHIN)
        return self._over_limit_in == self._number

    def cpu_time(self) -> float:
        return self._job.cpu_time()

    def peak_memory(self) -> int:
        return self._job.peak_memory()

    def _listen(self) -> None:
        message = wintypes.DWORD()
        number = ctypes.c_size_t()
        parts = ctypes.byref(message), ctypes.byref(number), ctypes.byref(ctypes.c_void_p())
        while _kernel.GetQueuedCompletionStatus(self._port, *parts, wintypes.DWORD(_FOREVER)):
            if message.value == _MEMORY_LIMIT_REACHED:
                self._over_limit_in = number.value
            elif message.value == _CATCH_UP:
                self._has_caught_up.set()
            with suppress(OSError):  # it is full of news already
                self._bell.send(b"!")
