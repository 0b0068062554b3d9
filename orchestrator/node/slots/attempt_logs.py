"""The log files that a slot has open for its attempts.

Making a file for each stream of each sub-task would be much of the cost of a short one, and a large sweep would leave
millions of files. So a sweep's attempts write to the slot's **spare** for each stream. If an attempt ends soon and has
printed little, its output is moved to the folder's pack, and the emptied spare serves the next attempt. Otherwise the
spare takes the attempt's name.

A spare only ever holds the output of the attempt that is under way, and if the slot dies, its journal says which
attempt that is. A file is never used again once a reader could have found it, or while any other process has it open
for writing.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from orchestrator.host import descriptors, files
from orchestrator.host.identity import Identity
from orchestrator.host.log_packs import LONGEST_PACKED, PackWriter
from orchestrator.model import layout

T = TypeVar("T")

_STREAMS = ("stdout", "stderr")
# Older output may be on the disk already, and moving it to a pack would expose it to a power cut again.
_PACKED_WITHIN = 10.0
_NEITHER_MAKE_NOR_EMPTY = ~(os.O_CREAT | os.O_TRUNC)


@dataclass(slots=True)
class _OpenLog:
    descriptor: int  # the one that the attempt writes to
    status: os.stat_result
    path: str  # where the file is now
    attempts_path: str  # where its attempt's log belongs
    reader: int | None = None  # a descriptor of the slot's own, if the file began as a spare
    named_at: float = 0.0


class AttemptLogs:
    def __init__(self, slot: Identity) -> None:
        self._spare_names = {stream: _spare_name(slot, stream) for stream in _STREAMS}
        self._in_use: dict[str, _OpenLog] = {}  # by stream
        self._spares: dict[str, _OpenLog] = {}
        self._pack: PackWriter | None = None

    def open(self, stream: str, path: str, flags: int, may_be_packed: bool) -> int:
        """Returns the descriptor of an empty file for the log that belongs at `path`. Raises OSError."""
        if not may_be_packed:
            log = _make(path, path, flags)
        else:
            spare_path = f"{path.rpartition('/')[0]}/{self._spare_names[stream]}"
            log = self._take_spare(stream, spare_path, flags) or _make_spare(spare_path, flags)
            log.attempts_path = path
        self._in_use[stream] = log
        return log.descriptor

    def _take_spare(self, stream: str, spare_path: str, flags: int) -> _OpenLog | None:
        log = self._spares.pop(stream, None)
        if log is None:
            return None
        if log.path == spare_path:
            try:
                # Each attempt has the file opened anew, so that its end shows whether anyone still has it.
                log.descriptor = os.open(spare_path, flags & _NEITHER_MAKE_NOR_EMPTY)
                return log
            except OSError:  # making a new file will work, or else say what is wrong
                pass
        _discard(log)
        return None

    def publish(self) -> None:
        """Puts the logs of the attempt that is under way where readers will look for them."""
        for log in self._in_use.values():
            _give_name(log)

    def finish_attempt(self, attempt_id: int) -> None:
        """Packs or names the logs that have output, and keeps what it can as spares."""
        while self._in_use:
            stream, log = self._in_use.popitem()
            os.close(log.descriptor)
            # A process outside the attempt may have been handed the stream, and could write to it later.
            has_writer = None if log.reader is None else files.has_writer(log.reader)
            size = _size_in_place(log)
            if size and has_writer is False and self._move_to_pack(log, attempt_id, stream):
                size = 0
            if size != 0 or has_writer:
                _give_name(log)
                _close_reader(log)
            elif has_writer is False and log.path != log.attempts_path:
                self._spares[stream] = log
            else:
                _discard(log)

    def finish_series(self) -> None:
        """Removes the spares."""
        while self._spares:
            _, log = self._spares.popitem()
            _discard(log)
        self._close_pack()

    def _move_to_pack(self, log: _OpenLog, attempt_id: int, stream: str) -> bool:
        """Copies a short log to the pack, and empties its file if that is a spare. Returns whether it has."""
        assert log.reader is not None
        is_named = log.path == log.attempts_path
        if is_named and time.monotonic() > log.named_at + _PACKED_WITHIN:
            return False
        try:
            data = descriptors.read_at(log.reader, LONGEST_PACKED + 1, 0)
            if len(data) > LONGEST_PACKED or not self._pack_beside(log).add(attempt_id, stream, data):
                return False
            if not is_named:
                # On ext4, emptying it through the next attempt's descriptor would have that attempt's output flushed.
                os.close(os.open(log.path, os.O_WRONLY | os.O_TRUNC))
        except OSError:
            return False
        return True

    def _pack_beside(self, log: _OpenLog) -> PackWriter:
        folder, _, _ = log.path.rpartition("/")
        if self._pack is None or self._pack.folder != folder:
            self._close_pack()
            self._pack = PackWriter(folder)
        return self._pack

    def _close_pack(self) -> None:
        if self._pack:
            self._pack.close()
            self._pack = None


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


def _make(path: str, attempts_path: str, flags: int) -> _OpenLog:
    descriptor = making_folder(_make_log_folders, path, descriptors.open_stream, path, flags)
    return _OpenLog(descriptor, os.fstat(descriptor), path, attempts_path)


def _make_spare(path: str, flags: int) -> _OpenLog:
    log = _make(path, "", flags)
    try:
        log.reader = os.open(path, os.O_RDONLY)
    except OSError:
        os.close(log.descriptor)
        raise
    return log


def _give_name(log: _OpenLog) -> None:
    if log.path == log.attempts_path:
        return
    try:
        os.rename(log.path, log.attempts_path)
    except OSError:  # the task has moved it, or the disk is full; either way it must not pass for a later attempt's
        with suppress(OSError):
            os.unlink(log.path)
    log.path = log.attempts_path
    log.named_at = time.monotonic()


def _discard(log: _OpenLog) -> None:
    with suppress(OSError):
        os.unlink(log.path)
    _close_reader(log)


def _close_reader(log: _OpenLog) -> None:
    if log.reader is not None:
        os.close(log.reader)


def _size_in_place(log: _OpenLog) -> int | None:
    """Returns a log's size, or None if the task has moved it, linked to it, or put another file there."""
    try:
        status = os.lstat(log.path)
    except OSError:
        return None
    return status.st_size if status.st_nlink == 1 and os.path.samestat(status, log.status) else None


def _make_log_folders(folder: str) -> None:
    """Makes a log's folder and its job's, but never brings back a state folder that has been deleted."""
    with suppress(FileExistsError):
        os.mkdir(os.path.dirname(folder), 0o700)
    with suppress(FileExistsError):
        os.mkdir(folder)
