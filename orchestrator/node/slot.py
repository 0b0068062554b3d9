"""A slot: a small process that runs one attempt at a time, and knows when the last of its processes is gone.

It is a child subreaper, so whatever an attempt starts stays below it, through `setsid` and double forks alike.
"""

import errno
import math
import os
import select
import shutil
import signal
import socket
import time
from contextlib import ExitStack, suppress

from msgspec import Struct

from orchestrator.host import processes
from orchestrator.model.frames import FrameReader, encode_frames
from orchestrator.model.messages import Ended, Ending, Stop
from orchestrator.model.states import Reason
from orchestrator.model.values import format_duration

# A shorter attempt is reported once, when it ends.
ANNOUNCE_AFTER = 0.02
_KILL_INTERVAL = 0.05


class Launch(Struct, tag=True, frozen=True):
    id: int
    argv: list[str]
    env: dict[str, str]
    work_dir: str
    stdin: str | None
    files: dict[str, str]  # the task's own files for stdout and stderr
    logs: dict[str, str]  # ours, for whichever of the two has none
    run_time: float | None
    stop_signal: str
    grace_period: float
    valid_exit_codes: frozenset[tuple[int, int]]


class Running(Struct, tag=True, frozen=True):
    at: float
    process: processes.Identity | None


class Postponed(Struct, tag=True, frozen=True):
    """Nothing was started, because its output could not be kept."""

    why: str


SlotReport = Running | Postponed | Ended


class _NotStarted(Exception):
    def __init__(self, reason: Reason | None, message: str) -> None:
        self.reason, self.message = reason, message


class Slot:
    def __init__(self, runner: socket.socket) -> None:
        self.runner = runner
        self.frames: FrameReader[Launch | Stop] = FrameReader(Launch | Stop)
        self.inbox: list[Launch | Stop] = []
        self.runner_is_gone = False
        self.child_exits = processes.child_exit_descriptor()
        self.poller = select.poll()
        self.poller.register(runner, select.POLLIN)
        self.poller.register(self.child_exits, select.POLLIN)
        self.nothing = os.open(os.devnull, os.O_RDONLY)
        self.last_lookup: tuple[tuple[str, str, str], str] | None = None

    def serve(self) -> None:
        while not self.runner_is_gone:
            if not self.inbox:
                self.wait(None)
            elif isinstance(message := self.inbox.pop(0), Launch):
                self.report(self._run(message))

    def wait(self, seconds: float | None) -> None:
        """Until the runner speaks or a child exits."""
        for descriptor, _ in self.poller.poll(None if seconds is None else min(max(seconds, 0), 3600) * 1000):
            if descriptor == self.child_exits:
                os.read(descriptor, 4096)
                continue
            data = b""
            with suppress(ConnectionError):
                data = self.runner.recv(65536)
            self.inbox += self.frames.feed(data)
            if not data:
                self.runner_is_gone = True
                self.poller.unregister(descriptor)

    def report(self, message: SlotReport) -> None:
        with suppress(ConnectionError):
            self.runner.sendall(encode_frames([message]))

    def _run(self, launch: Launch) -> SlotReport:
        began = time.time()
        try:
            pid = self._spawn(launch)
            return _Supervision(self, launch, pid, began).run()
        except _NotStarted as error:
            if error.reason is None:
                return Postponed(error.message)
            return Ended(launch.id, Ending.FAILED, began, time.time(), None, error.reason, error.message)
        finally:
            for path in launch.logs.values():
                with suppress(OSError):
                    if not os.stat(path).st_size:
                        os.unlink(path)

    def _spawn(self, launch: Launch) -> int:
        with ExitStack() as cleanup:
            try:
                os.chdir(launch.work_dir)
            except OSError as error:
                node = launch.env["ORCHESTRATOR_NODE"]
                message = f"could not enter its workDir {launch.work_dir} on node {node}: {error.strerror}"
                raise _NotStarted(Reason.WORK_DIR_MISSING, message) from None
            cleanup.callback(os.chdir, "/")
            streams = self._open_streams(launch, cleanup)
            try:
                return processes.spawn(self._find_program(launch), launch.argv, launch.env, streams)
            except OSError as error:
                self.last_lookup = None
                hint = " (a script needs a #! line, with Unix line endings)" * (error.errno == errno.ENOEXEC)
                message = f"could not start {launch.argv[0]}: {error.strerror}{hint}"
                raise _NotStarted(Reason.COMMAND_NOT_STARTED, message) from None

    def _find_program(self, launch: Launch) -> str:
        key = name, search_path, _ = launch.argv[0], launch.env.get("PATH", os.defpath), launch.work_dir
        if self.last_lookup is None or self.last_lookup[0] != key:
            found = name if "/" in name else shutil.which(name, path=search_path)
            if found is None:
                raise OSError(errno.ENOENT, "not found on PATH")
            self.last_lookup = key, found
        return self.last_lookup[1]

    def _open_streams(self, launch: Launch, cleanup: ExitStack) -> list[int]:
        opened: dict[str, int] = {}
        try:
            stdin = self.nothing if launch.stdin is None else _open(launch.stdin, os.O_RDONLY, cleanup)
            for path in (*launch.logs.values(), *launch.files.values()):
                if path not in opened:
                    opened[path] = _create(path, cleanup)
        except OSError as error:
            is_ours = launch.stdin != error.filename and len(opened) < len(launch.logs)
            message = f"could not open {error.filename}: {error.strerror}"
            raise _NotStarted(None if is_ours else Reason.FILE_NOT_OPENED, message) from None
        paths = launch.logs | launch.files
        return [stdin, opened[paths["stdout"]], opened[paths["stderr"]]]


def _create(path: str, cleanup: ExitStack) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
    try:
        return _open(path, flags, cleanup)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return _open(path, flags, cleanup)


def _open(path: str, flags: int, cleanup: ExitStack) -> int:
    # Opening a named pipe could block for ever, where no cancel would reach it.
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    cleanup.callback(os.close, descriptor)
    os.set_blocking(descriptor, True)
    return descriptor


class _Supervision:
    """One attempt, from its start until none of its processes is left."""

    def __init__(self, slot: Slot, launch: Launch, pid: int, began: float) -> None:
        self.slot, self.launch, self.pid, self.began = slot, launch, pid, began
        now = time.monotonic()
        self.announce_at = now + ANNOUNCE_AFTER
        self.time_out_at = math.inf if launch.run_time is None else now + launch.run_time
        self.kill_at = math.inf
        self.is_stopping = False
        self.interruption: Ending | None = None
        self.exit_code: int | None = None
        self.cpu_time, self.peak_memory = 0.0, 0

    def run(self) -> Ended:
        while True:
            if not self.slot.inbox:
                self.slot.wait(min(self.announce_at, self.time_out_at, self.kill_at) - time.monotonic())
            if not self._reap():
                return self._outcome()
            self._act(time.monotonic())

    def _reap(self) -> bool:
        reaped, any_left = processes.reap_children()
        for pid, exit_code, usage in reaped:
            self.cpu_time += usage.cpu_time
            self.peak_memory = max(self.peak_memory, usage.peak_memory)
            if pid == self.pid and self.exit_code is None:
                self.exit_code = exit_code
        return any_left

    def _act(self, now: float) -> None:
        grace_period = self.launch.grace_period
        if now >= self.announce_at:
            self.announce_at = math.inf
            self.slot.report(Running(self.began, processes.identify(self.pid)))
        while self.slot.inbox:
            if (order := self.slot.inbox.pop(0)).id == self.launch.id:
                self._stop(now + order.grace_period, Ending.STOPPED, at_once=not order.grace_period)
        if now >= self.time_out_at:
            self._stop(now + grace_period, Ending.FAILED)
        if not self.is_stopping and (self.slot.runner_is_gone or self.exit_code is not None):
            self._stop(now + grace_period, Ending.LOST)
        if now >= self.kill_at:
            processes.send_signal(processes.descendants(os.getpid()))
            self.kill_at = now + _KILL_INTERVAL

    def _stop(self, kill_at: float, why: Ending, at_once: bool = False) -> None:
        self.kill_at, self.time_out_at = min(self.kill_at, kill_at), math.inf
        if not self.is_stopping:
            self.is_stopping = True
            # Leftovers are stopped too, but that does not change how the command itself ended.
            self.interruption = why if self.exit_code is None else None
            processes.signal_tree(self.pid, "SIGKILL" if at_once else self.launch.stop_signal)

    def _outcome(self) -> Ended:
        code, launch = self.exit_code, self.launch
        assert code is not None
        if self.interruption is Ending.FAILED:
            limit = format_duration(launch.run_time or 0)
            ending, reason, message = Ending.FAILED, Reason.RUN_TIME_EXCEEDED, f"ran past its runTime of {limit}"
        elif self.interruption:
            ending, reason, message = self.interruption, Reason.CANCELED, "was stopped"
        elif code < 0:
            ending, reason, message = Ending.FAILED, Reason.SIGNAL, f"was killed by {_signal_name(-code)}"
        elif any(low <= code <= high for low, high in launch.valid_exit_codes):
            ending, reason, message = Ending.SUCCEEDED, Reason.SUCCEEDED, ""
        else:
            ending, reason, message = Ending.FAILED, Reason.EXIT_CODE, f"exited with code {code}"
        return Ended(
            id=launch.id,
            ending=ending,
            started_at=self.began,
            ended_at=time.time(),
            exit_code=code if code >= 0 else None,
            reason=reason,
            message=message,
            cpu_time=round(self.cpu_time, 3),
            peak_memory=self.peak_memory,
            files=launch.files,
        )


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
