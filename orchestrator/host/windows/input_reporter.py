"""Tells a node's service how long ago a session last had input, which Windows reveals only within that session.

Windows starts this module for each user who logs on, with that user's rights. It answers on a named pipe that has the
session's number, and exits once the service has been uninstalled.
"""

import subprocess
import sys
import threading
import time
import winreg
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import win32api
import win32file
import win32pipe

from orchestrator.host.windows import security, sessions, sockets
from orchestrator.host.windows.errors import as_os_errors

_AT_LOGON = r"Software\Microsoft\Windows\CurrentVersion\Run"
_ENTRY = "Orchestrator input reporter"
_ANSWER_SIZE = 4
_ANSWERS_WITHIN = 1.0
_POLL_INTERVAL = 0.01
_CHECK_INTERVAL = 2.0


def idle_seconds() -> float:
    """Returns the time since the last input in this process's session."""
    last_input = win32api.GetLastInputInfo()
    return float((win32api.GetTickCount() - last_input) % 2**32) / 1000  # the count starts again after 49 days


def ask(session: int) -> float | None:
    """Returns the time since the last input in a session, or None if its reporter does not answer."""
    give_up_at = time.monotonic() + _ANSWERS_WITHIN
    while time.monotonic() < give_up_at:
        with suppress(OSError), as_os_errors(), closing(sockets.open_pipe(_pipe_name(session), False)) as pipe:
            if win32pipe.GetNamedPipeServerSessionId(pipe) != session:  # nobody may answer for another's session
                return None
            while time.monotonic() < give_up_at:
                answer: Any = win32pipe.PeekNamedPipe(pipe, _ANSWER_SIZE)[0]
                if len(answer) == _ANSWER_SIZE:
                    return int.from_bytes(answer) / 1000
                time.sleep(_POLL_INTERVAL)
        time.sleep(_POLL_INTERVAL)
    return None


def install() -> None:
    """Has a reporter started at each logon, and starts one in this session. It needs an administrator."""
    windowless = Path(sys.executable).with_name("pythonw.exe")
    command = [str(windowless), "-P", "-m", __name__]
    with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, _AT_LOGON) as key:
        winreg.SetValueEx(key, _ENTRY, 0, winreg.REG_SZ, subprocess.list2cmdline(command))
    silent: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.Popen(command, cwd=windowless.parent, creationflags=subprocess.DETACHED_PROCESS, **silent)


def uninstall() -> None:
    with suppress(FileNotFoundError), winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, _AT_LOGON) as key:
        winreg.DeleteValue(key, _ENTRY)


def is_installed() -> bool:
    with suppress(FileNotFoundError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _AT_LOGON) as key:
        return bool(winreg.QueryValueEx(key, _ENTRY))
    return False


def _pipe_name(session: int) -> str:
    return rf"\\.\pipe\orchestrator-input-{session}"


def _answer() -> None:
    readable_here = security.attributes("D:P(D;;FA;;;NU)(A;;FR;;;AU)")  # by every account, but not from the network
    with suppress(OSError), as_os_errors():  # the session has a reporter already
        name = _pipe_name(sessions.own())
        pipe: Any = win32pipe.CreateNamedPipe(name, win32pipe.PIPE_ACCESS_OUTBOUND, 0, 1, 64, 64, 0, readable_here)
        while True:
            with suppress(OSError), as_os_errors():  # the caller has gone
                win32pipe.ConnectNamedPipe(pipe, None)
                win32file.WriteFile(pipe, round(idle_seconds() * 1000).to_bytes(_ANSWER_SIZE))
                win32file.FlushFileBuffers(pipe)
            win32pipe.DisconnectNamedPipe(pipe)


if __name__ == "__main__":
    answering = threading.Thread(target=_answer, daemon=True)
    answering.start()
    while answering.is_alive() and is_installed():
        answering.join(_CHECK_INTERVAL)
