"""The log files that a slot has open for its attempts.

Most short attempts print nothing, and making or renaming a file for each would be much of their cost. So a log that
stayed empty becomes the slot's **spare**, and the attempts that follow in the series write to it. It takes an
attempt's name as soon as that attempt is announced, or has ended with output. So a spare only ever holds the output of
the attempt that is under way, and if the slot dies, its journal says which attempt that is.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from orchestrator.host import descriptors, files
from orchestrator.host.identity import Identity
from orchestrator.model import layout

T = TypeVar("T")

_STREAMS = ("stdout", "stderr")


@dataclass(slots=True)
class _OpenLog:
    descriptor: int
    status: os.stat_result
    path: str  # where the file is now
    attempts_path: str  # where its attempt's log belongs


class AttemptLogs:
    def __init__(self, slot: Identity) -> None:
        self._spare_names = {stream: _spare_name(slot, stream) for stream in _STREAMS}
        self._in_use: dict[str, _OpenLog] = {}  # by stream
        self._empty: dict[str, _OpenLog] = {}

    def open(self, stream: str, path: str, flags: int) -> int:
        """Returns the descriptor of an empty file for the log that belongs at `path`. Raises OSError."""
        log = self._take_spare(stream, path)
        if log is None:
            descriptor = making_folder(_make_log_folders, path, descriptors.open_stream, path, flags)
            log = _OpenLog(descriptor, os.fstat(descriptor), path, path)
        self._in_use[stream] = log
        return log.descriptor

    def _take_spare(self, stream: str, path: str) -> _OpenLog | None:
        """Returns the last attempt's log if that stayed empty, as the spare in the folder of `path`."""
        log = self._empty.pop(stream, None)
        if log is None:
            return None
        folder, _, _ = path.rpartition("/")
        spare = f"{folder}/{self._spare_names[stream]}"
        if log.path != spare:
            try:
                making_folder(_make_log_folders, spare, os.rename, log.path, spare)
            except OSError:  # making a new file will work, or else say what is wrong
                _discard(log)
                return None
            log.path = spare
        log.attempts_path = path
        return log

    def publish(self) -> None:
        """Puts the logs of the attempt that is under way where readers will look for them."""
        for log in self._in_use.values():
            _give_name(log)

    def finish_attempt(self) -> None:
        """Names and closes the logs that have output, and keeps the others for the next attempt."""
        while self._in_use:
            stream, log = self._in_use.popitem()
            if _is_empty(log):
                self._empty[stream] = log
            else:
                _give_name(log)
                os.close(log.descriptor)

    def finish_series(self) -> None:
        """Removes the logs that stayed empty."""
        while self._empty:
            _, log = self._empty.popitem()
            _discard(log)


def name_spares(slot: Identity, attempt_id: int, state_dir: Path) -> None:
    """Gives a dead slot's spare logs the name of the attempt that was under way."""
    for stream in _STREAMS:
        of_any_job = Path(layout.log_file(0, attempt_id, stream))
        pattern = f"{layout.LOGS}/*/{of_any_job.parent.name}/{_spare_name(slot, stream)}"
        with suppress(OSError):
            for spare in state_dir.glob(pattern):
                files.rename_within(spare.parent, spare.name, of_any_job.name)


def making_folder(make: Callable[[str], None], path: str, action: Callable[..., T], *arguments: object) -> T:
    """Does something that makes a file at `path`. If its folder is missing, has `make` make that first."""
    try:
        return action(*arguments)
    except FileNotFoundError:
        make(os.path.dirname(path))
        return action(*arguments)


def _spare_name(slot: Identity, stream: str) -> str:
    return f"slot-{slot.pid}-{slot.start_ticks}.{stream}"


def _give_name(log: _OpenLog) -> None:
    if log.path == log.attempts_path:
        return
    try:
        os.rename(log.path, log.attempts_path)
    except OSError:  # the task has moved it, or the disk is full; either way it must not pass for a later attempt's
        with suppress(OSError):
            os.unlink(log.path)
    log.path = log.attempts_path


def _discard(log: _OpenLog) -> None:
    with suppress(OSError):
        os.unlink(log.path)
    os.close(log.descriptor)


def _is_empty(log: _OpenLog) -> bool:
    """Says whether a log is empty and still in its place. The task may have moved it, or put another file there."""
    try:
        status = os.lstat(log.path)
    except OSError:
        return False
    return not status.st_size and os.path.samestat(status, log.status)


def _make_log_folders(folder: str) -> None:
    """Makes a log's folder and its job's, but never brings back a state folder that has been deleted."""
    with suppress(FileExistsError):
        os.mkdir(os.path.dirname(folder), 0o700)
    with suppress(FileExistsError):
        os.mkdir(folder)
