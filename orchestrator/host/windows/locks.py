"""Locks on files, which last until their holder exits, and finding who has one."""

import msvcrt
import os
from contextlib import suppress
from pathlib import Path

import win32con
import win32file
import winerror

from orchestrator.host.identity import Identity
from orchestrator.host.windows import processes
from orchestrator.host.windows.errors import as_os_errors


def try_lock(path: Path, holder: str) -> int | None:
    """Takes a lock, which lasts until the returned descriptor is closed. Returns None if someone else has it.

    The lock is the only right to write to the file. The file names this process, whatever `holder` says.
    """
    try:
        with as_os_errors(path):
            access = win32con.GENERIC_READ | win32con.GENERIC_WRITE
            file = win32file.CreateFile(
                str(path), access, win32con.FILE_SHARE_READ, None, win32con.OPEN_ALWAYS, 0, None
            )
    except OSError as error:
        if error.winerror == winerror.ERROR_SHARING_VIOLATION:
            return None
        raise
    descriptor = msvcrt.open_osfhandle(int(file.Detach()), os.O_RDWR)
    identity = processes.identify(os.getpid())
    assert identity
    with suppress(OSError):  # a full disk must not keep us from starting
        os.ftruncate(descriptor, os.write(descriptor, f"{identity.pid} {identity.start_ticks}".encode()))
    return descriptor


def lock_holder(path: Path) -> int | None:
    """Finds the process that has this lock, without touching the lock."""
    with suppress(OSError, ValueError):
        pid, start_ticks = map(int, path.read_text().split())
        if processes.identify(pid) == Identity(pid, start_ticks):
            return pid
    return None


def lock_holders() -> list[int]:
    """Lists no process, since a lock's file cannot be deleted while it is held."""
    return []
