"""A slot: a small process that runs one attempt at a time, and knows when the last of its processes is gone.

It is a child subreaper, so whatever an attempt starts stays below it, through `setsid` and double forks alike.
"""

import errno
import os
import select
import shutil
import socket
import stat
import time
from contextlib import ExitStack, chdir, suppress
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.host import files, processes
from orchestrator.host.users import Account, become
from orchestrator.model import layout
from orchestrator.model.frames import FrameReader, encode_frames
from orchestrator.model.messages import MAX_LOG_PIECE, Ended, Ending, LogPiece, ReadLog, Stop
from orchestrator.model.states import Reason
from orchestrator.node.slot_messages import Launch, Postponed, SlotReport
from orchestrator.node.supervision import Supervision

_ROOM_FOR_LOGS = 2**20


class SlotKind(NamedTuple):
    """What a slot is for good, once it has started."""

    account: Account | None = None
    is_lowered: bool = False
    state_dir: str = ""


class _NotStarted(Exception):
    def __init__(self, reason: Reason | None, message: str) -> None:
        self.reason, self.message = reason, message


class Slot:
    def __init__(self, runner: socket.socket) -> None:
        self.runner = runner
        self.frames: FrameReader[Launch | Stop | ReadLog] = FrameReader(Launch | Stop | ReadLog)
        self.inbox: list[Launch | Stop | ReadLog] = []
        self.state_dir = self.way_to_state = ""
        self.runner_is_gone = False
        self.child_exits = processes.child_exit_descriptor()
        self.poller = select.poll()
        self.poller.register(runner, select.POLLIN)
        self.poller.register(self.child_exits, select.POLLIN)
        self.nothing = os.open(os.devnull, os.O_RDWR)
        self.last_lookup: tuple[tuple[str, str, str], str] | None = None

    def serve(self, kind: SlotKind) -> None:
        if kind.is_lowered:
            processes.lower_priority()
        self.state_dir = self.way_to_state = kind.state_dir
        if kind.account:
            # The state may lie in a folder that the owner cannot pass through, such as root's home.
            self.way_to_state = files.hold_open(kind.state_dir)
            become(kind.account)
        while not self.runner_is_gone:
            if not self.inbox:
                self.wait(None)
            elif isinstance(message := self.inbox.pop(0), Launch):
                self.report(self._run(message))
            elif isinstance(message, ReadLog):
                self.report(self._read_log(message))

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

    def _read_log(self, order: ReadLog) -> LogPiece:
        try:
            path = os.path.join(self.way_to_state, order.path)
            return LogPiece(order.id, *files.read_piece(path, order.offset, min(order.length, MAX_LOG_PIECE)))
        except OSError as error:
            return LogPiece(order.id, fault=f"{os.path.join(self.state_dir, order.path)}: {error.strerror}")

    def _run(self, launch: Launch) -> SlotReport:
        began = time.time()
        if self.way_to_state != self.state_dir:
            logs = {name: self.way_to_state + path.removeprefix(self.state_dir) for name, path in launch.logs.items()}
            launch = replace(launch, logs=logs)
        try:
            pid = self._spawn(launch)
            return Supervision(self, launch, pid, began).run()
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
                where = f" on node {node}" if (node := launch.env.get("ORCHESTRATOR_NODE")) else ""
                message = f"could not enter its workDir {launch.work_dir}{where}: {error.strerror}"
                raise _NotStarted(Reason.WORK_DIR_MISSING, message) from None
            cleanup.callback(os.chdir, "/")
            streams = self._open_streams(launch, cleanup)
            try:
                return processes.spawn(self._find_program(launch.argv[0], launch), launch.argv, launch.env, streams)
            except OSError as error:
                self.last_lookup = None
                hint = " (a script needs a #! line, with Unix line endings)" * (error.errno == errno.ENOEXEC)
                message = f"could not start {launch.argv[0]}: {error.strerror}{hint}"
                raise _NotStarted(Reason.COMMAND_NOT_STARTED, message) from None

    def spawn_ready(self, launch: Launch) -> int | None:
        assert launch.ready
        (argv, env), silence = launch.ready, [self.nothing] * 3
        with suppress(OSError), chdir(launch.work_dir):
            return processes.spawn(self._find_program(argv[0], launch), argv, env, silence)
        return None

    def _find_program(self, name: str, launch: Launch) -> str:
        key = _, search_path, _ = name, launch.env.get("PATH", os.defpath), launch.work_dir
        if self.last_lookup is None or self.last_lookup[0] != key:
            found = name if "/" in name else shutil.which(name, path=search_path)
            if found is None:
                raise OSError(errno.ENOENT, f"not found on its PATH, {search_path[:200]}")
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
            shown = str(error.filename).replace(self.way_to_state, self.state_dir, 1)
            message = f"could not open {shown}: {error.strerror}"
            # The folder of a job's logs is its owner's, who must not be able to pause the node by spoiling it.
            is_ours &= self.way_to_state == self.state_dir or not files.can_take_files(
                f"{self.way_to_state}/{layout.LOGS}"
            )
            raise _NotStarted(None if is_ours else Reason.FILE_NOT_OPENED, message) from None
        # An empty file can be made on a full disk, but the task would fail at its first line of output.
        if launch.logs and files.free_space(f"{self.way_to_state}/{layout.LOGS}") < _ROOM_FOR_LOGS:
            raise _NotStarted(None, f"the disk is full, or nearly: {self.state_dir}/{layout.LOGS}")
        if stdin != self.nothing and stat.S_ISFIFO(os.fstat(stdin).st_mode):  # it would read as empty with no writer
            raise _NotStarted(Reason.FILE_NOT_OPENED, f"could not use {launch.stdin}: read a named pipe with < instead")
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


if __name__ == "__main__":  # a controller has threads, so it cannot fork one for its filters
    processes.adopt_orphans()
    Slot(socket.socket(fileno=0)).serve(SlotKind())
