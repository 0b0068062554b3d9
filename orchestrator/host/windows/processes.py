"""Finding and ending processes. Each of our own processes has a Job Object, which is its tree."""

import ctypes
import os
import secrets
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import psutil
import win32api
import win32con
import win32event

from orchestrator.host.identity import Identity
from orchestrator.host.windows.errors import as_os_errors
from orchestrator.host.windows.jobs import Job

_BOOT_KEY = r"Software\OrchestratorBoot"
_VOLATILE = 1
_KILL_INTERVAL = 0.01


@as_os_errors()
def boot_id() -> str:
    """Returns a text that changes with each boot. It is kept in a key of the registry that is never saved."""
    of_account: Any = win32con.HKEY_CURRENT_USER
    key, _ = win32api.RegCreateKeyEx(of_account, _BOOT_KEY, win32con.KEY_ALL_ACCESS, None, _VOLATILE)
    with suppress(OSError), as_os_errors():
        return str(win32api.RegQueryValueEx(key, "id")[0])
    made = secrets.token_hex(8)
    win32api.RegSetValueEx(key, "id", 0, win32con.REG_SZ, made)
    return made


def identify(pid: int) -> Identity | None:
    """Returns a process's identity, or None if it has exited or is another account's."""
    times = [ctypes.c_uint64() for _ in range(4)]  # the first is that of its creation
    with suppress(OSError), as_os_errors():
        process = win32api.OpenProcess(win32con.PROCESS_QUERY_LIMITED_INFORMATION | win32con.SYNCHRONIZE, False, pid)
        is_running = win32event.WaitForSingleObject(process, 0) == win32event.WAIT_TIMEOUT
        handle = ctypes.c_void_p(int(process))
        if is_running and ctypes.windll.kernel32.GetProcessTimes(handle, *map(ctypes.byref, times)):
            return Identity(pid, times[0].value)
    return None


def job_of(pid: int) -> Job | None:
    """Returns the job of one of our own processes. For any other process it is an empty one."""
    identity = identify(pid)
    return identity and Job.of(identity)


@cache  # a job's name lasts only as long as a handle to it
def _own_job() -> Job:
    job = job_of(os.getpid())
    assert job
    job.add(os.getpid())
    return job


def adopt_orphans(is_on: bool = True) -> None:
    """Puts this process in a job of its own, so that none of its descendants can slip away. There is no way back."""
    if is_on:
        _own_job()


def trees(
    roots: Iterable[int], spare: Collection[int | None] = (), children: dict[int, list[int]] | None = None
) -> list[int]:
    """Lists these processes and, for those that are our own, everything below them, except what is in `spare`."""
    found = list(roots)
    for job in filter(None, [job_of(root) for root in found]):
        found += [pid for pid in job.pids() if pid not in spare]
    return list(dict.fromkeys(found))


def send_signal(pids: Iterable[int], number: int = 0) -> None:
    """Terminates processes. Windows has no other signal."""
    for pid in pids:
        with suppress(psutil.Error):
            psutil.Process(pid).kill()


def kill_descendants() -> None:
    """Kills everything else in this process's job, and returns when all of it has gone."""
    while others := [pid for pid in _own_job().pids() if pid != os.getpid()]:
        send_signal(others)
        time.sleep(_KILL_INTERVAL)


def with_variable(name: str, values: Collection[str]) -> list[int]:
    """Finds nothing. A task's processes die with their slot, so none has to be searched for."""
    return []
