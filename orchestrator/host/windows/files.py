"""Makes private files and folders, and reads and syncs files, in the ways that Windows needs."""

import errno
import msvcrt
import os
import stat
from contextlib import closing, suppress
from pathlib import Path

import win32con
import win32file

from orchestrator.host.windows import security
from orchestrator.host.windows.errors import as_os_errors


def make_state_folder(path: Path) -> None:
    """Makes the state folder, which only this account, the system and administrators may enter."""
    path.parent.mkdir(parents=True, exist_ok=True)
    security.make_private_folder(path, security.own_sid())


def make_state_subfolder(state_dir: Path, name: str) -> None:
    """Makes a folder within the state folder, whose ACL it inherits. Raises FileNotFoundError if that has gone."""
    for part in reversed((Path(name), *Path(name).parents[:-1])):
        (state_dir / part).mkdir(exist_ok=True)


def is_own_folder(path: str) -> bool:
    return os.path.isdir(path)


def keep_private(descriptor: int) -> None:
    """Closes an open file to other users. Raises OSError."""
    with as_os_errors():
        path = win32file.GetFinalPathNameByHandle(msvcrt.get_osfhandle(descriptor), 0)
    security.make_private(Path(path), security.own_sid())


def sync_folder(path: Path) -> None:
    """Returns when the names in a folder would survive a power cut, on a file system that can say so."""
    shared = win32con.FILE_SHARE_READ | win32con.FILE_SHARE_WRITE | win32con.FILE_SHARE_DELETE
    as_folder = win32con.FILE_FLAG_BACKUP_SEMANTICS
    with suppress(OSError), as_os_errors():
        folder = win32file.CreateFile(
            str(path), win32con.GENERIC_WRITE, shared, None, win32con.OPEN_EXISTING, as_folder, None
        )
        with closing(folder):
            win32file.FlushFileBuffers(int(folder))


def read_piece(path: str, offset: int, length: int) -> tuple[int, bytes]:
    """Returns a file's size and some of its bytes. What is missing, or is not a regular file, is empty."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "rb") as file:
                file.seek(offset)
                data = file.read(length)
                return os.fstat(file.fileno()).st_size, data
    return 0, b""


def read_as(user: str | None, path: str, most: int) -> bytes:
    """Reads the start of a regular file, always with this process's own rights."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    with open(path, "rb") as file:
        return file.read(most)
