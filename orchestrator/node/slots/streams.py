"""Opens an attempt's standard input, output and error."""

import math
import os
import stat
import time
from collections.abc import Collection

from orchestrator.host import descriptors, file_systems
from orchestrator.host.identity import Identity
from orchestrator.model import layout
from orchestrator.model.states import Reason
from orchestrator.node import log_store
from orchestrator.node.executor import Launch
from orchestrator.node.slots.attempt_logs import AttemptLogs, making_folder
from orchestrator.node.slots.capped_log import CappedLog
from orchestrator.node.slots.masking import Masker

_WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_REWRITE = os.O_RDWR | os.O_CREAT | os.O_TRUNC  # for a capped log, which only the slot writes
_ROOM_CHECK_INTERVAL = 0.01  # so that a series of very short attempts does not pay for it each time
_RUNNERS_LOG = 2  # the slot's own standard error, which a task can reach through a link to /dev/stderr


class NotStarted(Exception):
    """An attempt's command could not be started. With no reason, the fault is the node's and may pass."""

    def __init__(self, reason: Reason | None, message: str) -> None:
        self.reason = reason
        self.message = message


class Streams:
    """The files that a slot has open for its attempts."""

    def __init__(self, slot: Identity, state_dir: str, way_to_state: str) -> None:
        self.nothing = os.open(os.devnull, os.O_RDWR)
        self._state_dir = state_dir
        self._way_to_state = way_to_state
        self._logs_folder = f"{way_to_state}/{layout.LOGS}"
        self.logs = AttemptLogs(slot)
        self._check_room_at = 0.0
        self._own: list[int] = []
        self._masked_files: list[int] = []  # a task's own, which the slot writes for it
        self.capped: list[CappedLog] = []

    def open(self, launch: Launch, secrets: Collection[bytes]) -> list[int]:
        is_piped = launch.max_log_size is not None or bool(secrets)
        flags = _REWRITE if is_piped else _WRITE
        is_of_sweep = launch.item is not None
        by_stream = {}
        try:
            for stream, path in launch.logs.items():
                by_stream[stream] = self.logs.open(stream, self._reachable(path), flags, may_be_packed=is_of_sweep)
            if by_stream and time.monotonic() >= self._check_room_at:
                self._check_room()
        except OSError as error:
            raise self.not_written(error) from None
        if is_piped:
            for stream, log in by_stream.items():
                masker = Masker(secrets, launch.log_encoding) if secrets else None
                self.capped.append(CappedLog(log, launch.max_log_size, masker))
                by_stream[stream] = self.capped[-1].sink
        try:
            stdin = self.nothing if launch.stdin is None else self._open_input(launch.stdin)
            if launch.files:
                by_path = {path: self._open_output(path) for path in dict.fromkeys(launch.files.values())}
                if secrets:
                    by_path = self._with_masks(by_path, launch, secrets)
                by_stream |= {stream: by_path[path] for stream, path in launch.files.items()}
        except OSError as error:
            raise self._not_opened(error, Reason.FILE_NOT_OPENED) from None
        return [stdin, by_stream[launch.only_stream or "stdout"], by_stream[launch.only_stream or "stderr"]]

    def path_of(self, launch: Launch, stream: str) -> str:
        """Returns the path by which this slot reaches an attempt's standard output or error."""
        return launch.files.get(stream) or self._reachable(launch.logs[launch.only_stream or stream])

    def not_written(self, error: OSError) -> NotStarted:
        """Says whose fault it is that a file among the job's logs could not be made."""
        # The folder of a job's logs is its owner's, who must not be able to pause the node by spoiling it.
        is_ours = self._way_to_state == self._state_dir or not file_systems.can_take_files(self._logs_folder)
        return self._not_opened(error, None if is_ours else Reason.FILE_NOT_OPENED)

    def copy_output(self) -> float:
        """Moves the task's output into its capped logs. Returns when it next needs calling."""
        for log in self.capped:
            log.drain()
            if log.preview_at <= time.monotonic():
                log.show_latest()
        return min((log.preview_at for log in self.capped), default=math.inf)

    def finish_capped_logs(self) -> None:
        while self.capped:
            self.capped.pop().finish()
        while self._masked_files:
            os.close(self._masked_files.pop())

    def close_own_files(self) -> None:
        while self._own:
            os.close(self._own.pop())

    def _check_room(self) -> None:
        """Raises NotStarted if the disk is too full for an attempt's output."""
        if why := log_store.why_short_of_space(self._logs_folder, f"{self._state_dir}/{layout.LOGS}"):
            raise NotStarted(None, why)
        self._check_room_at = time.monotonic() + _ROOM_CHECK_INTERVAL

    def _reachable(self, path: str) -> str:
        return self._way_to_state + path[len(self._state_dir) :]

    def _open_input(self, path: str) -> int:
        self._own.append(descriptors.open_stream(path, os.O_RDONLY))
        if stat.S_ISFIFO(os.fstat(self._own[-1]).st_mode):  # it would read as empty with no writer
            raise NotStarted(Reason.FILE_NOT_OPENED, f"could not use {path}: read a named pipe with < instead")
        return self._own[-1]

    def _open_output(self, path: str) -> int:
        self._own.append(making_folder(_make_any_folders, path, descriptors.open_stream, path, _WRITE))
        return self._own[-1]

    def _with_masks(self, by_path: dict[str, int], launch: Launch, secrets: Collection[bytes]) -> dict[str, int]:
        """Puts a masking pipe before each of a task's files that is a log, by whatever path the task names it.

        A file for standard output alone is left as it is, since it may be data that a mask would corrupt.
        """
        errors = launch.files.get("stderr")
        logs = [_RUNNERS_LOG, *([by_path[errors]] if errors else [])]
        return by_path | {
            path: self._masked(file, Masker(secrets, launch.log_encoding))
            for path, file in by_path.items()
            if any(os.path.sameopenfile(file, log) for log in logs)
        }

    def _masked(self, file: int, masker: Masker) -> int:
        """Returns a pipe whose output goes masked to a task's own file, if that is a regular file."""
        if not stat.S_ISREG(os.fstat(file).st_mode):  # writing to anything else could block the slot
            return file
        self._own.remove(file)
        self._masked_files.append(file)
        self.capped.append(CappedLog(file, None, masker))
        return self.capped[-1].sink

    def _not_opened(self, error: OSError, reason: Reason | None) -> NotStarted:
        shown = str(error.filename2 or error.filename).replace(self._way_to_state, self._state_dir, 1)
        return NotStarted(reason, f"could not open {shown}: {error.strerror}")


def _make_any_folders(folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
