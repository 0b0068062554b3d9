"""Copies the database as it is at one moment, while a controller may be writing to it."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from orchestrator.host import file_systems, files
from orchestrator.host.folder_lock import FolderLock, holder_of
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.store.damage import find_damage, is_damage
from orchestrator.store.database import FILE_NAME, open_for_reading
from orchestrator.store.reader import Reader

_ROOM_TO_LEAVE = 64 * 2**20  # for the controller, which starts nothing while its disk is full
_LOCKED_WITHIN = 60.0


class Snapshot(NamedTuple):
    content: IO[bytes]
    time: float  # just before it was begun
    state_format: int
    epoch: int


@contextmanager
def snapshot_of(state_dir: Path) -> Iterator[Snapshot]:
    """Yields a copy of the database that SQLite has checked. Raises UserError if there is none, or it is damaged.

    The copy is made on a local disk. On a mount that hangs it would keep the controller's log from being checkpointed.
    """
    if not (state_dir / FILE_NAME).exists():
        raise _nothing_to_back_up(state_dir)
    with _scratch_folder(state_dir) as scratch:
        path = scratch / FILE_NAME
        began_at = time.time()
        try:
            state_format, epoch = _copy(state_dir, path)
        except sqlite3.Error as error:
            if is_damage(error):
                raise _damaged(state_dir, str(error)) from None
            message = f"cannot copy the database to {scratch.parent}: {error}"
            raise UserError(message, "a backup needs room for a copy there, or else in $TMPDIR") from None
        content = path.open("rb")
    with content:  # it has no name by now, so nothing is left if this process is killed
        yield Snapshot(content, began_at, state_format, epoch)


def _copy(state_dir: Path, path: Path) -> tuple[int, int]:
    """Copies and checks the database. Returns its format and the highest epoch that it knows."""
    with closing(sqlite3.connect(path, isolation_level=None)) as copy:
        copy.execute("PRAGMA journal_mode = OFF")
        copy.execute("PRAGMA synchronous = OFF")
        with closing(open_for_reading(state_dir)) as source:
            _, _, source_path = source.execute("PRAGMA database_list").fetchone()
            if not source_path:  # the file is empty, and a database in memory stands in for it
                raise _nothing_to_back_up(state_dir)
            # One step is one read transaction. In several steps, each commit would make the copy start again.
            source.backup(copy, pages=-1)
        if detail := find_damage(copy, with_indexes=True):
            raise _damaged(state_dir, detail)
        (state_format,) = copy.execute("PRAGMA user_version").fetchone()
        header = Reader(copy).header()
        superseded_by = header.recovery_hold.superseded_by if header.recovery_hold else 0
        return state_format, max(header.epoch, superseded_by)


@contextmanager
def _scratch_folder(state_dir: Path) -> Iterator[Path]:
    """Yields a private folder within the state folder or, if that is short of room or another user's, in $TMPDIR."""
    is_own = files.is_own_folder(str(state_dir))
    if is_own:
        _remove_abandoned(state_dir)
    has_room = file_systems.free_space(str(state_dir)) > (state_dir / FILE_NAME).stat().st_size + _ROOM_TO_LEAVE
    parent = state_dir if is_own and has_room and os.access(state_dir, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=layout.SNAPSHOT_PREFIX, dir=parent) as folder:
        lock = FolderLock(folder)
        lock.take()
        try:
            yield Path(folder)
        finally:
            lock.release()


def _remove_abandoned(state_dir: Path) -> None:
    """Removes the copies that were left by backups which were killed."""
    for folder in state_dir.glob(f"{layout.SNAPSHOT_PREFIX}*"):
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _LOCKED_WITHIN and holder_of(str(folder)) is None:
                shutil.rmtree(folder)


def _nothing_to_back_up(state_dir: Path) -> UserError:
    return UserError(f"there is no database in {state_dir} to back up", "name the state folder with --state")


def _damaged(state_dir: Path, detail: str) -> UserError:
    message = f"the database {state_dir / FILE_NAME} is damaged ({detail}), so no backup was written"
    return UserError(message, "keep your earlier backups; see the manual's page on recovering from faults")
