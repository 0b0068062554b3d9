"""Removes a folder tree, whatever a task has put in it.

`shutil.rmtree` will not do: it stops at a read-only folder, goes into mounts, and runs out of stack in a deep tree.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from orchestrator.host.open_flags import O_PATH


class _Level(NamedTuple):
    """A folder on the way down."""

    name: str
    status: os.stat_result
    entries: list[str]  # those that are still to be removed


def remove_tree(path: str, heartbeat: Callable[[], None] = lambda: None) -> None:
    """Removes a path and all that is below it, but follows no link and enters no mount.

    It removes all that it can, and then raises the first OSError that it met. A missing path is no error.
    """
    above, name = os.path.split(path)
    try:
        folder = os.open(above, O_PATH | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return
    errors: list[OSError] = []
    try:
        # Only one folder is open at a time, so no depth exhausts the descriptors.
        levels = [_Level("", os.fstat(folder), [name])]
        while len(levels) > 1 or levels[0].entries:
            heartbeat()
            if levels[-1].entries:
                name = levels[-1].entries.pop()
                if inner := _remove_or_open(folder, name, errors):
                    os.close(folder)
                    folder, level = inner
                    levels.append(level)
            else:
                name = levels.pop().name
                outer = _open_parent(folder, levels[-1].status)
                os.close(folder)
                folder = outer
                try:
                    os.rmdir(name, dir_fd=folder)
                except OSError as error:
                    errors.append(error)
    finally:
        os.close(folder)
    for failure in errors:
        if failure.errno != errno.ENOENT:
            raise failure


def _remove_or_open(folder: int, name: str, errors: list[OSError]) -> tuple[int, _Level] | None:
    """Removes an entry, unless it is a folder that has to be emptied first. Such a folder is opened and returned."""
    try:
        try:
            os.unlink(name, dir_fd=folder)
        except IsADirectoryError:
            os.rmdir(name, dir_fd=folder)  # for any kind of mount, this fails with EBUSY
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            errors.append(error)
            return None
        try:
            return _open_folder(folder, name)
        except OSError as failure:
            errors.append(failure)
    return None


def _open_folder(outer: int, name: str) -> tuple[int, _Level]:
    """Opens and lists a folder, having given its owner every right to it."""
    folder = os.open(name, O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
    try:
        itself = f"/proc/self/fd/{folder}"  # whatever has taken its name meanwhile
        with suppress(PermissionError):  # it may be another user's, and yet open to us
            os.chmod(itself, 0o700)
        return folder, _Level(name, os.fstat(folder), os.listdir(itself))
    except OSError:
        os.close(folder)
        raise


def _open_parent(folder: int, expected: os.stat_result) -> int:
    parent = os.open("..", O_PATH | os.O_DIRECTORY, dir_fd=folder)
    if not os.path.samestat(os.fstat(parent), expected):
        os.close(parent)
        raise OSError(errno.ESTALE, "a folder was moved out of it meanwhile")
    return parent
