"""The desktops on this machine, and the accounts and variables with which a program can reach each of them."""

import os
import re
import shutil
import subprocess
import time
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from orchestrator.host import users

_ANSWER_WITHIN = 2.0
_SEARCH_KEPT_FOR = 5.0  # a search reads the environment of every process
_MOST_LOGINS = 3  # each may cost a program's start every second


class Login(NamedTuple):
    """An account, and the X authority file or bus address that its programs use. No uid means our own account."""

    uid: int | None
    value: str | None


class Desktop(NamedTuple):
    name: str
    idle_since: float | None  # logind's word, where the desktop has given it one
    display: str | None  # of an X11 session
    authorities: list[Login]  # to try in turn, as are the buses
    buses: list[Login]


class _Process(NamedTuple):
    uid: int
    command: list[str]
    environment: dict[str, str]
    sockets: set[str]  # of an X server

    @property
    def display(self) -> str | None:
        """The desktop's local X display, without the screen."""
        match = re.fullmatch(r"(?:unix)?(:[0-9]+)(?:\.[0-9]+)?", self.environment.get("DISPLAY", ""))
        return match[1] if match else None


def find_desktops() -> list[Desktop]:
    """Lists the graphical sessions that logind knows, or without logind, every X server that is listening."""
    sessions = ask(["loginctl", "list-sessions", "--no-legend"])
    if sessions is None:
        sockets = Path("/proc/net/unix").read_text(errors="replace")
        numbers = dict.fromkeys(re.findall(r"/tmp/\.X11-unix/X([0-9]+)$", sockets, re.MULTILINE))
        return [_of_display(number) for number in numbers]
    desktops = []
    for session in (line.split()[0] for line in sessions.splitlines() if line.strip()):
        facts = dict(re.findall(r"^(\w+)=(.*)$", ask(["loginctl", "show-session", session]) or "", re.MULTILINE))
        if facts.get("Type") in ("x11", "wayland") and facts.get("Class") == "user" and facts.get("State") != "closing":
            desktops.append(_of_session(session, facts))
    return desktops


def ask(command: list[str], uid: int | None = None, **variables: str | None) -> str | None:
    """Runs a program and returns its output, or None. Root runs it as the given user, with none of root's variables."""
    program = shutil.which(command[0])
    if program is None:
        return None
    environment = dict(os.environ)
    rights: dict[str, Any] = {}
    if uid and os.geteuid() == 0:
        account = users.account_of(uid)
        environment = account.environment | {"PATH": os.defpath}
        rights = account.popen_options
        rights |= {"cwd": "/", "start_new_session": True}  # the user may take it over, so it gets no terminal of ours
    environment |= {name: value for name, value in variables.items() if value}
    try:
        done = subprocess.run(
            [program, *command[1:]],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_WITHIN,
            env=environment,
            check=True,
            **rights,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return str(done.stdout.decode(errors="replace"))


def _of_session(session: str, facts: dict[str, str]) -> Desktop:
    name = f"session {session}"
    uid = int(facts["User"]) if facts.get("User", "").isdigit() else None
    # "no" is also what logind says of a desktop that never tells it anything.
    idle_since = int(facts.get("IdleSinceHint", 0)) / 1e6 if facts.get("IdleHint") == "yes" else None
    of_user = [process for process in _processes() if process.uid == uid]
    of_session = [process for process in of_user if process.environment.get("XDG_SESSION_ID") == session]
    usual_bus = f"unix:path=/run/user/{uid}/bus"
    buses = [] if uid is None else [*_buses(of_session), Login(uid, usual_bus), Login(None, usual_bus)]
    if facts["Type"] != "x11":
        return Desktop(name, idle_since, None, [], buses)
    # logind knows no display where the session has started its own server.
    displays = Counter(process.display for process in of_session if process.display)
    display = facts.get("Display") or max(displays, key=displays.__getitem__, default=os.environ.get("DISPLAY"))
    clients = [process for process in of_user if process.display == display]
    authorities = [*_logins(clients, "XAUTHORITY"), Login(uid, None), Login(None, None)]
    return Desktop(name, idle_since, display, authorities, buses)


def _of_display(number: str) -> Desktop:
    display = f":{number}"
    name = f"display {display}"
    clients = [process for process in _processes() if process.display == display]
    server = next((process for process in _processes() if f"/tmp/.X11-unix/X{number}" in process.sockets), None)
    if server and os.path.basename(server.command[0]) == "Xwayland":  # it sees only the input to X programs
        return Desktop(name, None, None, [], _buses(clients))
    authorities = [*_logins(clients, "XAUTHORITY"), Login(None, None)]
    if server:
        options = dict(zip(server.command, server.command[1:], strict=False))
        authorities.insert(0, Login(server.uid, options.get("-auth")))
    return Desktop(name, None, display, authorities, _buses(clients))


def _buses(processes: list[_Process]) -> list[Login]:
    """Finds the session buses that are local sockets, since other kinds of address dial out or start a program."""
    logins = _logins(processes, "DBUS_SESSION_BUS_ADDRESS")
    return [login for login in logins if re.fullmatch(r"unix:[^;]+", login.value or "")]


def _logins(processes: list[_Process], variable: str) -> list[Login]:
    """Finds a variable's commonest values, each with its account, so that nobody's value is used as somebody else."""
    counts = Counter(Login(process.uid, process.environment.get(variable)) for process in processes)
    return [login for login, _ in counts.most_common(_MOST_LOGINS)]


def _processes() -> list[_Process]:
    return _search(int(time.monotonic() / _SEARCH_KEPT_FOR))


@lru_cache(maxsize=1)
def _search(_period: int) -> list[_Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            uids = process.uids()
            command = process.cmdline()
            if uids.real != uids.effective:  # a set-uid program has the variables of someone with fewer rights
                continue
            is_x_server = bool(command) and os.path.basename(command[0]).startswith("X")
            sockets = {str(one.laddr).lstrip("@") for one in process.net_connections("unix")} if is_x_server else set()
            found.append(_Process(uids.real, command, process.environ(), sockets))
    return found
