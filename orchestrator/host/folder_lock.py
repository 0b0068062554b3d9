"""A lock on a folder that needs no right to write to it, and that follows the folder when it is replaced."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from orchestrator.host.locks import lock_holder


class Rival(NamedTuple):
    pid: int | None
    is_trusted: bool  # it is root's or our own. Anyone who can read the folder can lock it


class FolderLock:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._descriptor: int | None = None

    def take(self) -> Rival | None:
        """Locks whichever folder is now at the path, and returns who has it if that fails.

        A folder that is missing, or on a file system with no such locks, has no rival.
        """
        with suppress(OSError):
            if self._descriptor is not None and os.path.samestat(os.fstat(self._descriptor), os.stat(self._folder)):
                return None
        self.release()
        try:
            self._descriptor = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            return _rival(self._folder)
        except OSError:
            self.release()
        return None

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None  # another thread may still be in `take`
        if descriptor is not None:
            os.close(descriptor)


def holder_of(folder: str) -> Rival | None:
    """Returns who has locked the folder, if anyone has."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return _rival(folder)
        finally:
            os.close(descriptor)
    return None


def _rival(folder: str) -> Rival:
    pid = lock_holder(Path(folder))
    with suppress(psutil.Error):
        if pid:
            return Rival(pid, psutil.Process(pid).uids().effective in (0, os.geteuid()))
    return Rival(pid, is_trusted=False)
