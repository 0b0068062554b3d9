"""Accounts, and the environment that tasks start from."""

import errno
import os
import socket
import stat
import struct
import sys
import sysconfig
import time
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

if sys.platform != "win32":
    import grp
    import pwd

_KEPT_BY_ROOT = ("PATH", "LANG", "LANGUAGE", "TZ", "TMPDIR")
_GROUPS_KEPT_FOR = 5.0
_UNUSED_ID = 65533


class NoAccount(Exception):
    pass


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str
    shell: str

    @property
    def environment(self) -> dict[str, str]:
        return {"HOME": self.home, "SHELL": self.shell, "USER": self.name, "LOGNAME": self.name}

    @property
    def popen_options(self) -> dict[str, Any]:
        """The options with which `subprocess` has root start a program as this account."""
        return {"user": self.uid, "group": self.gid, "extra_groups": self.groups}


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def own_name() -> str:
    return user_name(os.geteuid())


def has_account(name: str) -> bool:
    with suppress(KeyError, ValueError):
        return bool(pwd.getpwnam(name))
    return False


def groups_of(user: str) -> frozenset[str]:
    """Looks up a user's groups. That may wait for a directory service, so an answer is kept for a few seconds."""
    return _groups_of(user, int(time.monotonic() / _GROUPS_KEPT_FOR))


@lru_cache(maxsize=1024)
def _groups_of(user: str, _period: int) -> frozenset[str]:
    names = set()
    with suppress(KeyError, ValueError):
        for gid in os.getgrouplist(user, pwd.getpwnam(user).pw_gid):
            with suppress(KeyError):
                names.add(grp.getgrgid(gid).gr_name)
    return frozenset(names)


@cache
def _lasting_name(uid: int) -> str:
    """Returns a user's name, and looks it up only once, since that may wait for a directory service."""
    return user_name(uid)


def account_named(name: str) -> Account | None:
    """Returns the account to take for a user's work, or None if this process can do it as it is.

    Raises NoAccount if this process cannot do that work at all.
    """
    own = _lasting_name(os.geteuid())
    if name in (own, "root"):
        return None
    if os.geteuid():
        raise NoAccount(f"its runner is {own}, and only root can act as {name}")
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise NoAccount(f"there is no account {name}") from None
    return _account(entry)._replace(name=name)


def account_to_read_as(user: str | None) -> Account | None:
    """Returns the account that root takes to read a user's files, or None if this process reads them as it is.

    Raises PermissionError if there is no such account.
    """
    try:
        return account_named(user) if user and not os.geteuid() else None
    except NoAccount as error:
        raise PermissionError(errno.EPERM, str(error)) from None


def home_of(user: str) -> str:
    """Returns the home of the account that would run a user's jobs, or an empty text if there is none."""
    try:
        account = account_named(user)
    except NoAccount:
        return ""
    return account.home if account else os.path.expanduser("~")


def account_of(uid: int) -> Account:
    """Returns the account with this id. An id that has none gets no groups and no home."""
    try:
        return _account(pwd.getpwuid(uid))
    except KeyError:
        return Account(str(uid), uid, _UNUSED_ID, (), "/", "")


def _account(entry: "pwd.struct_passwd") -> Account:
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir, entry.pw_shell)


def become(account: Account) -> None:
    """Makes this process run as the account, with no way back."""
    os.setgroups(account.groups)
    os.setresgid(account.gid, account.gid, account.gid)
    os.setresuid(account.uid, account.uid, account.uid)


def give_up_root() -> None:
    """Drops root in a process that needs no files. It takes an id that no account has, and so no task either."""
    if os.geteuid() == 0:
        os.chdir("/")
        become(Account("", _UNUSED_ID, _UNUSED_ID, (), "/", ""))


def peer_name(connection: socket.socket) -> str:
    layout = struct.Struct("iII")
    _pid, uid, _gid = layout.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))
    return user_name(uid)


def why_untrusted(file: os.stat_result, link: os.stat_result) -> str:
    """Says why a manifest may not have been written by its owner, or returns an empty string."""
    if os.geteuid() == 0:
        if link.st_uid != file.st_uid:
            return f"it is a link of {user_name(link.st_uid)}'s to a file that is someone else's"
        if file.st_mode & stat.S_IWOTH:
            return f"anyone may write to it, and its tasks would run as {user_name(file.st_uid)}"
        return ""
    for uid in (file.st_uid, link.st_uid):
        if uid not in (0, os.geteuid()):
            return f"it belongs to {user_name(uid)}, and its tasks would run as {user_name(os.geteuid())}"
    return ""


def task_environment() -> dict[str, str]:
    """Returns the environment that tasks start from.

    A user's own controller passes on what it was started with. Root's passes on little, as that may be secret.
    """
    # Messages are UTF-8, so a variable that is not cannot be passed on.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ORCHESTRATOR_") and (name + value).encode(errors="ignore").decode() == name + value
    }
    if os.geteuid() == 0:
        account = pwd.getpwuid(0)
        environment = {name: value for name, value in environment.items() if name in _KEPT_BY_ROOT or name[:3] == "LC_"}
        environment |= Account(account.pw_name, 0, 0, (), account.pw_dir, account.pw_shell).environment
    path = environment.get("PATH", os.defpath).split(os.pathsep)
    scripts = sysconfig.get_path("scripts")  # so that a task can call `orchestrator`
    return environment | {"PATH": os.pathsep.join(path if scripts in path else [*path, scripts])}


if sys.platform == "win32":
    from orchestrator.host.windows.users import (  # noqa: F401
        account_named,
        has_account,
        own_name,
        task_environment,
    )
