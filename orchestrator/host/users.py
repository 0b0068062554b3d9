"""Accounts, and the environment that tasks start from."""

import grp
import os
import pwd
import socket
import stat
import struct
import sysconfig
from contextlib import suppress

_KEPT_BY_ROOT = ("PATH", "LANG", "LANGUAGE", "TZ", "TMPDIR")


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def groups_of(user: str) -> frozenset[str]:
    names = set()
    with suppress(KeyError):
        for gid in os.getgrouplist(user, pwd.getpwnam(user).pw_gid):
            with suppress(KeyError):
                names.add(grp.getgrgid(gid).gr_name)
    return frozenset(names)


def peer_name(connection: socket.socket) -> str:
    layout = struct.Struct("iII")
    return user_name(layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))[1])


def why_untrusted(file: os.stat_result, link: os.stat_result) -> str:
    """Tasks run as the controller's user, so it takes work only from those who could already act as that user."""
    for uid in (file.st_uid, link.st_uid):
        if uid not in (0, os.geteuid()):
            return f"it belongs to {user_name(uid)}, and its tasks would run as {user_name(os.geteuid())}"
    return "anyone may write to it, and its tasks would run as root" if _is_open_to_all(file) else ""


def _is_open_to_all(file: os.stat_result) -> bool:
    return os.geteuid() == 0 and bool(file.st_mode & stat.S_IWOTH)


def task_environment() -> dict[str, str]:
    """A user's own controller passes on what it was started with. Root's passes on little, as that may be secret."""
    # Messages are UTF-8, so a variable that is not cannot be passed on.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ORCHESTRATOR_") and (name + value).encode(errors="ignore").decode() == name + value
    }
    if os.geteuid() == 0:
        account = pwd.getpwuid(0)
        environment = {name: value for name, value in environment.items() if name in _KEPT_BY_ROOT or name[:3] == "LC_"}
        environment |= {"HOME": account.pw_dir, "SHELL": account.pw_shell}
        environment |= {"USER": account.pw_name, "LOGNAME": account.pw_name}
    path = environment.get("PATH", os.defpath).split(os.pathsep)
    scripts = sysconfig.get_path("scripts")  # so that a task can call `orchestrator`
    return environment | {"PATH": os.pathsep.join(path if scripts in path else [*path, scripts])}
