"""Whether only administrators can decide what a path leads to."""

import grp
import os
import pwd
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from orchestrator.host.users import user_name

_MOST_LINKS = 40

_IsAdmin = Callable[[str], bool]


def why_unusable(program: str, is_admin: _IsAdmin) -> str:
    """Says why a program cannot be run, or how someone but an administrator could change it. Empty if all is well."""
    try:
        for path, status in _on_the_way(program):
            if why := _why_open(path, status, is_admin):
                return why
        if not os.path.isfile(program):
            return f"{program} is not a file"
    except OSError as error:
        hint = " (a filter's command is one path, with no arguments)" if " " in os.path.basename(program) else ""
        return f"{error.filename} cannot be reached: {error.strerror}{hint}"
    return "" if os.access(program, os.X_OK) else f"{program} is not executable (chmod +x it)"


def _on_the_way(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yields every folder, link and file that the system passes through to reach a path."""
    here = "/"
    steps = ["", *path.split("/")]
    links = 0
    while steps:
        step = os.path.normpath(os.path.join(here, steps.pop(0)))
        status = os.lstat(step)
        yield step, status
        if not stat.S_ISLNK(status.st_mode):
            here = step
        elif (links := links + 1) > _MOST_LINKS:
            raise OSError(0, "too many links", path)
        else:
            target = os.readlink(step)
            if target.startswith("/"):
                here = "/"
            steps = target.split("/") + steps


def _why_open(path: str, status: os.stat_result, is_admin: _IsAdmin) -> str:
    if not is_admin(user_name(status.st_uid)):
        return f"{path} belongs to {user_name(status.st_uid)}, who is not an administrator"
    # In a sticky folder only an entry's owner can replace it.
    if stat.S_ISLNK(status.st_mode) or (stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX):
        return ""
    if status.st_mode & stat.S_IWOTH:
        return f"anyone may write to {path} (chmod o-w it)"
    if status.st_mode & stat.S_IWGRP and (_has_acl(path) or not _is_own_group(status, is_admin)):
        return f"its group may write to {path} (chmod g-w it)"
    return ""


def _is_own_group(status: os.stat_result, is_admin: _IsAdmin) -> bool:
    """Says whether a file's group is its owner's personal one, with no members but administrators."""
    with suppress(KeyError):
        account = pwd.getpwuid(status.st_uid)
        group = grp.getgrgid(status.st_gid)
        is_own = status.st_uid != 0 and (account.pw_gid, account.pw_name) == (group.gr_gid, group.gr_name)
        return is_own and all(map(is_admin, group.gr_mem))
    return False


def _has_acl(path: str) -> bool:
    with suppress(OSError):
        return "system.posix_acl_access" in os.listxattr(path)
    return False
