"""The controller's hold on its state folder: that it is still its own, that it is whole, and that it has room."""

import asyncio
import logging
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from msgspec import DecodeError

from orchestrator.controller.evidence import Watermark
from orchestrator.controller.supervisor import NotSaved
from orchestrator.host import file_systems
from orchestrator.model import layout
from orchestrator.model.disk import DiskRoom
from orchestrator.model.errors import UserError
from orchestrator.model.records.transfers import Changes
from orchestrator.store import damage
from orchestrator.store.database import FILE_NAME, WAL_SIZE, open_for_reading, open_for_writing
from orchestrator.store.writer import Writer

log = logging.getLogger("orchestrator")

_FULL_BELOW = 2**18
_ROOM_AGAIN = 2**20
_COMMITS_FOR_REPORTS = 20  # at about 80 kB each, these leave over half of the reserve for cancels


class StateLost(UserError):
    """The folder is no longer this controller's, so it must exit."""


class Storage:
    def __init__(self, state_dir: Path, lock: int) -> None:
        """Opens the database, for the holder of the lock. Raises Damaged if that is known at once."""
        self.state_dir = state_dir
        self.fatal: UserError | None = None  # why nothing will ever be saved again
        self.why_full = ""
        self.writer = _open_whole(state_dir)
        self._watermark = Watermark(state_dir)
        self._database = state_dir / FILE_NAME
        self._ours = {state_dir / layout.CONTROLLER_LOCK: os.fstat(lock), self._database: self._database.stat()}
        self._data_version = self.writer.data_version()
        self._has_reserve = False
        self._commits_while_full = 0

    def close(self) -> None:
        self._watermark.close()
        if self.fatal is None:
            with suppress(sqlite3.Error):
                self.writer.checkpoint()
        self.writer.close()

    def save(self, changes: Changes) -> None:
        if changes == Changes():
            return
        if not self.is_ours():
            raise NotSaved("the state folder is no longer this controller's")
        self.writer.commit(changes)
        self._watermark.follow(changes, self.writer)
        if self.why_full:
            self._commits_while_full += 1

    def is_ours(self) -> bool:
        """Says whether the lock and the database are still those that were opened. If not, that is fatal."""
        if isinstance(self.fatal, StateLost):
            return False
        replaced = [path for path, opened in self._ours.items() if not _is_same_file(path, opened)]
        if not replaced and not self._was_restored_in_place():
            return True
        self.fatal = StateLost(
            f"{next(iter(replaced), self._database)} has been deleted or replaced, so this controller stops;"
            " any running tasks go on",
            "if the whole state folder is gone, a new controller runs every job again: first put it back, or take"
            " out the manifests that must not repeat",
        )
        return False

    def _was_restored_in_place(self) -> bool:
        """Says whether an older copy has been put back with SQLite's `.restore`, which keeps the file."""
        # That shows as another connection's change, but so does a mere checkpoint.
        with suppress(sqlite3.Error, DecodeError):
            version = self.writer.data_version()
            if version != self._data_version and self._watermark.is_ahead_of(self.writer):
                return True
            self._data_version = version
        return False

    def note(self, error: BaseException) -> bool:
        """Makes the error fatal if it shows damage. Returns whether anything is now fatal. Any thread may call it."""
        if self.fatal is None and (damage.is_damage(error) or isinstance(error, DecodeError)):
            self._note_damage(str(error))
        return self.fatal is not None

    @property
    def room(self) -> DiskRoom:
        """How much room the disk had at the last `check_room`."""
        if not self.why_full:
            return DiskRoom.ENOUGH
        return DiskRoom.RESERVE if self._commits_while_full < _COMMITS_FOR_REPORTS else DiskRoom.ONLY_FOR_STOPS

    def check_room(self) -> None:
        """Notes whether the disk is full, and sets the reserve aside while it is not."""
        try:
            free = file_systems.free_space(str(self.state_dir))
        except OSError:
            return
        is_full = free < (_ROOM_AGAIN if self.why_full else _FULL_BELOW)
        if is_full and not self.why_full:
            self.why_full = f"the disk is full, so nothing starts and only stopping work is saved: {self.state_dir}"
            log.error("%s", self.why_full)
        elif self.why_full and not is_full:
            self.why_full = ""
            self._commits_while_full = 0
            log.info("the disk has room again")
        if not self._has_reserve and free > WAL_SIZE + _ROOM_AGAIN:
            self._has_reserve = self._reserve()

    async def check_for_damage(self) -> None:
        """Reads the whole database in a thread, since a long history takes a while."""
        with suppress(sqlite3.OperationalError), closing(open_for_reading(self.state_dir, any_thread=True)) as reader:
            check = asyncio.ensure_future(asyncio.to_thread(damage.find_damage, reader, with_indexes=False))
            try:
                detail = await asyncio.shield(check)
            finally:
                while not check.done():
                    reader.interrupt()
                    await asyncio.wait([check], timeout=0.01)
                check.exception()
            if detail and self.fatal is None:
                self._note_damage(detail)

    def _note_damage(self, detail: str) -> None:
        self.fatal = damage.note_damage(self.state_dir, detail)
        log.error("%s; %s", self.fatal.message, self.fatal.remedy)

    def _reserve(self) -> bool:
        """Allocates the write-ahead log to its full size. Commits then need no free space, which tasks could take.

        SQLite locks the database and its index, but not this file, and ignores whatever follows its last frame.
        """
        try:
            with open(f"{self._database}-wal", "r+b") as wal:
                os.posix_fallocate(wal.fileno(), 0, WAL_SIZE)
        except OSError:
            return False
        return True


def _open_whole(state_dir: Path) -> Writer:
    try:
        connection = open_for_writing(state_dir)
    except sqlite3.DatabaseError as error:
        if damage.is_damage(error):
            raise damage.note_damage(state_dir, str(error)) from None
        raise
    if damage.noted_damage(state_dir):
        if detail := damage.find_damage(connection, with_indexes=True):
            connection.close()
            raise damage.note_damage(state_dir, detail)
        damage.forget_damage(state_dir)
    return Writer(connection)


def _is_same_file(path: Path, opened: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), opened)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:  # the disk is failing, and the next commit will say so
        return True
