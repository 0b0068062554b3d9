"""Finds the logs for a backup. A job's folder is its owner's, who may have put anything there."""

import errno
import io
import os
import re
import stat
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from orchestrator.backup.archive import Member
from orchestrator.host import files, log_packs, users
from orchestrator.model import layout

_NUMBER = "[0-9]{1,20}"
_NOT_A_LOG = (errno.EINVAL, errno.EACCES)

_user_name = cache(users.user_name)


class _ZeroPaddedReader(io.BufferedReader):
    """A file that goes on with zero bytes if it is cut short, since its length is already in the archive."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size).ljust(size or 0, b"\0")


def _logs_in(name: str, descriptor: int) -> int:
    """Returns how many logs a file stands for."""
    if name == layout.PACK_INDEX:
        return log_packs.count_logs(descriptor)
    return int(re.fullmatch(layout.LOG_FILE, name) is not None)


class Logs:
    """The logs in a state folder. No link below `logs` is followed, and only regular files are opened."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self.count = 0
        self.skipped: list[str] = []  # what has the name of a log or of its folder, but cannot be taken as one

    def members(self) -> Iterator[Member]:
        for path, folder, owner in self._folders(layout.LOGS, _NUMBER):
            yield from self._files_in(folder, path, owner, layout.LOG_OR_PACK)
        for path, folder, owner in self._folders(layout.FETCHED_LOGS, layout.FETCHED_NODE):
            # The mark comes first, so that it vouches for no log that is fetched while this runs.
            yield from self._files_in(folder, path, owner, layout.FETCHED_MARK)
            yield from self._files_in(folder, path, owner, layout.LOG_FILE)

    def _folders(self, name: str, pattern: str) -> Iterator[tuple[str, int, int]]:
        """Yields the path, the descriptor and the job folder's owner of each matching folder in each job's folder."""
        if not (self._state_dir / name).exists():
            return
        top = os.open(self._state_dir / name, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for job_path, job_folder in self._entries(top, name, _NUMBER, is_folder=True):
                owner = os.fstat(job_folder).st_uid
                for path, folder in self._entries(job_folder, job_path, pattern, is_folder=True):
                    yield path, folder, owner
        finally:
            os.close(top)

    def _files_in(self, folder: int, folder_path: str, owner: int, pattern: str) -> Iterator[Member]:
        for path, descriptor in self._entries(folder, folder_path, pattern, is_folder=False):
            status = os.fstat(descriptor)
            if status.st_uid != owner:  # it may be a hard link to a file that the job's owner cannot read
                self.skipped.append(path)
                continue
            self.count += _logs_in(path.rpartition("/")[2], descriptor)
            with _ZeroPaddedReader(io.FileIO(descriptor, closefd=False)) as content:
                yield Member(path, status.st_size, status.st_mtime, _user_name(owner), content)

    def _entries(self, folder: int, folder_path: str, pattern: str, is_folder: bool) -> Iterator[tuple[str, int]]:
        """Opens in turn each entry of a folder whose name matches, and yields its path and its descriptor."""
        for name in sorted(name for name in os.listdir(folder) if re.fullmatch(pattern, name)):
            try:
                descriptor = files.open_entry(folder, name, stat.S_IFDIR if is_folder else stat.S_IFREG)
            except FileNotFoundError:  # it has just been purged
                continue
            except OSError as error:
                if error.errno not in _NOT_A_LOG:
                    raise
                self.skipped.append(f"{folder_path}/{name}")
                continue
            try:
                yield f"{folder_path}/{name}", descriptor
            finally:
                os.close(descriptor)
