"""Finds the files that a path or a glob stands for.

Unlike the standard library's walkers, these raise OSError for a folder that cannot be read, which must not pass for
an empty one. They call `heartbeat` before each step, and it may raise in order to end the walk.
Paths have forward slashes on Windows too.
"""

import errno
import fnmatch
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterator

from orchestrator.model.spec.globs import WILDCARD

Heartbeat = Callable[[], None]
Status = os.stat_result

# What tools keep beside a user's files, and rewrite by themselves.
_NEVER_ENTERED = frozenset({".git", ".orchestrator", "__pycache__"})

# `comparable` gives the paths of one file the same spelling.
if sys.platform == "win32":

    def comparable(path: str) -> str:
        return posixpath.normpath(path).lower()

else:
    comparable = posixpath.normpath


def status_of(path: str) -> Status | None:
    """Returns the status of what a path leads to, or None if it leads nowhere."""
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def require_folder(path: str) -> None:
    """Raises OSError unless this is a folder that we can enter."""
    status = os.stat(f"{path}/.")
    if sys.platform == "win32" and not stat.S_ISDIR(status.st_mode):  # Windows drops the dot before it looks
        raise NotADirectoryError(errno.ENOTDIR, "it is not a folder", path)


def refresh(folder: str) -> None:
    """Opens a folder, which makes a network file system ask its server again about the names in it."""
    if sys.platform == "win32":
        os.scandir(folder).close()
    else:
        os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def files_at(path: str, status: Status, heartbeat: Heartbeat) -> Iterator[tuple[str, Status]]:
    """Yields a file itself, or every file below a folder, in a fixed order. Links are followed, to each folder once."""
    entered: set[tuple[int, int]] = set()
    waiting = [(path, status)]
    while waiting:
        path, status = waiting.pop()
        if not stat.S_ISDIR(status.st_mode):
            yield path, status
        elif (status.st_dev, status.st_ino) not in entered:
            entered.add((status.st_dev, status.st_ino))
            waiting += reversed(list(_children(path, heartbeat)))


def matches(folder: str, pattern: str, heartbeat: Heartbeat) -> list[str]:
    """Lists in order the paths that may match a glob, which is relative to `folder`. Some may lead nowhere.

    As in a shell, `**` stands for any number of folders, and a wildcard does not match a leading dot.
    """
    drive, pattern = os.path.splitdrive(pattern)
    found = [f"{drive}/" if pattern.startswith("/") else folder]
    for part in filter(None, pattern.split("/")):
        found = [path for parent in found for path in _step(parent, part, heartbeat)]
    return sorted(set(found))


def _step(folder: str, part: str, heartbeat: Heartbeat) -> list[str]:
    if part == "**":
        return _folders_from(folder, heartbeat)
    if not WILDCARD.search(part):
        return [posixpath.join(folder, part)]
    names = fnmatch.filter(_names_in(folder, heartbeat), part)
    return [posixpath.join(folder, name) for name in names if part.startswith(".") or not name.startswith(".")]


def _folders_from(top: str, heartbeat: Heartbeat) -> list[str]:
    """Lists a folder and those below it that are neither hidden nor links."""
    folders = [top]
    for folder in folders:
        paths = [posixpath.join(folder, name) for name in _names_in(folder, heartbeat) if not name.startswith(".")]
        folders += [path for path in paths if os.path.isdir(path) and not os.path.islink(path)]
    return folders


def _children(folder: str, heartbeat: Heartbeat) -> Iterator[tuple[str, Status]]:
    for name in _names_in(folder, heartbeat):
        heartbeat()
        path = posixpath.join(folder, name)
        if status := status_of(path):
            yield path, status


def _names_in(folder: str, heartbeat: Heartbeat) -> list[str]:
    heartbeat()
    try:
        return sorted(name for name in os.listdir(folder) if name not in _NEVER_ENTERED)
    except (FileNotFoundError, NotADirectoryError):
        return []
