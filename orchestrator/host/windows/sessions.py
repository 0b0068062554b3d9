"""Finds the sessions in which users are logged on, also for an account that may not ask about them."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import suppress

import win32ts

from orchestrator.host.windows.errors import as_os_errors

_OF_SERVICES = 0
_NO_SESSION = (-1, 0xFFFFFFFF)
_DESKTOP_PROGRAMS = ("explorer.exe", "sihost.exe")  # Windows runs them for each user who logs on
_PROCESS_INFORMATION = 5
_BUFFER_TOO_SMALL = 0xC0000004
_ROOM_TO_GROW = 2**16


class _Text(ctypes.Structure):
    """UNICODE_STRING."""

    _fields_ = (("size", ctypes.c_uint16), ("room", ctypes.c_uint16), ("address", ctypes.c_void_p))


class _Process(ctypes.Structure):
    """The start of SYSTEM_PROCESS_INFORMATION."""

    _fields_ = (
        ("to_next", ctypes.c_uint32),
        ("threads", ctypes.c_uint32),
        ("reserved", ctypes.c_byte * 48),
        ("name", _Text),
        ("priority", ctypes.c_int32),
        ("pid", ctypes.c_void_p),
        ("parent", ctypes.c_void_p),
        ("handles", ctypes.c_uint32),
        ("session", ctypes.c_uint32),
    )


def own() -> int:
    return int(win32ts.ProcessIdToSessionId(os.getpid()))  # type: ignore[no-untyped-call]


def in_use() -> list[int]:
    """Lists the sessions at which a user is logged on, except those known to be disconnected. Raises OSError."""
    # Windows hides a session from an account that lacks its Query Information permission, as a service's may.
    is_in_use = {session: True for name, session in _processes() if name.lower() in _DESKTOP_PROGRAMS}
    with suppress(OSError), as_os_errors():
        for listed in win32ts.WTSEnumerateSessions():
            is_in_use[int(listed["SessionId"])] = listed["State"] == win32ts.WTSActive
        console = win32ts.WTSGetActiveConsoleSessionId()  # type: ignore[no-untyped-call]
        if console not in _NO_SESSION and win32ts.WTSQuerySessionInformation(0, console, win32ts.WTSUserName):
            is_in_use[console] = True
    return sorted(session for session in is_in_use if is_in_use[session] and session != _OF_SERVICES)


def _processes() -> Iterator[tuple[str, int]]:
    """Yields the program and the session of every process, whoever owns it."""
    needed = ctypes.c_uint32()
    status = _BUFFER_TOO_SMALL
    while status == _BUFFER_TOO_SMALL:
        table = ctypes.create_string_buffer(needed.value + _ROOM_TO_GROW)
        query = ctypes.windll.ntdll.NtQuerySystemInformation
        status = query(_PROCESS_INFORMATION, table, len(table), ctypes.byref(needed)) % 2**32
    if status:
        raise OSError(0, f"the processes cannot be listed (0x{status:X})")
    offset = 0
    while True:
        process = _Process.from_buffer(table, offset)
        if process.name.address:  # the idle process has no name
            yield ctypes.wstring_at(process.name.address, process.name.size // 2), process.session
        if not process.to_next:
            return
        offset += process.to_next
