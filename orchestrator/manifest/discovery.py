"""Finds the manifests in a folder."""

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, field

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE_FILE = ".orchestratorignore"

_BACKUP = re.compile(r"^[#~]|(?:~|\.(?:bak|orig|tmp)|[._](?:BACKUP|BASE|LOCAL|REMOTE)[._][0-9]+)\.\w+$")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # such a name could be neither stored nor shown

_MAX_IGNORE_FILE = 2**20
# Patterns become backtracking expressions, so an ordinary user's are kept small: they are matched in the controller.
_USERS_PATTERNS = 200
_USERS_WILDCARDS = 2


class _Rule(NamedTuple):
    prefix: str  # of the folder that the file stands in
    spec: "GitIgnoreSpec"
    only_for: int | None  # unless it is an administrator's, it hides only what belongs to its owner


_Rules = list[_Rule]


class Listing(Struct):
    """Paths are relative to the folder, whose own is the empty one."""

    files: dict[str, os.stat_result | OSError] = field(default_factory=dict)
    directories: dict[str, OSError | None] = field(default_factory=dict)


@lru_cache(maxsize=2**15)  # every rescan asks again
def is_manifest_name(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml")) and not name.startswith(".") and not _BACKUP.search(name)


def list_folder(folder: str, skip: str | None = None, is_admin: Callable[[int], bool] = lambda uid: True) -> Listing:
    """Lists the manifests in a folder. `skip` is the state folder, which may lie inside under any name."""
    root = os.path.realpath(folder)
    listing = Listing()
    pending: list[tuple[str, _Rules]] = [("", [])]
    followed: set[str] = set()
    while pending:
        directory, rules = pending.pop()
        prefix = directory and directory + "/"
        try:
            with os.scandir(os.path.join(root, directory)) as scan:
                entries = list(scan)
            rules = rules + [r for e in entries if e.name == IGNORE_FILE for r in _read_rules(e, prefix, is_admin)]
        except OSError as error:
            listing.directories[directory] = error
            continue
        listing.directories[directory] = None
        for entry in entries:
            path = prefix + (name := entry.name)
            if name[0] == "." or (not name.isascii() and _NOT_UTF8.search(name)):
                continue
            if _is_way_into_hidden_folder(entry, root, followed) if entry.is_symlink() else entry.is_dir():
                if entry.path != skip and not _is_ignored(path + "/", entry, rules):
                    pending.append((path, rules))
            elif is_manifest_name(name) and not (rules and _is_ignored(path, entry, rules)):
                try:
                    if stat.S_ISREG((status := entry.stat()).st_mode):
                        listing.files[path] = status
                except OSError as error:
                    listing.files[path] = error
    listing.files = {path: listing.files[path] for path in sorted(listing.files)}
    return listing


def _is_way_into_hidden_folder(entry: os.DirEntry[str], root: str, followed: set[str]) -> bool:
    """Says whether to follow a link to a folder. Only those like a mounted ConfigMap's, through `..data`, are."""
    if not os.path.isdir(entry.path):
        return False
    target = os.path.realpath(entry.path)
    if not target.startswith(os.path.join(root, "..")) or target in followed:
        return False
    followed.add(target)
    return True


def _read_rules(entry: os.DirEntry[str], prefix: str, is_admin: Callable[[int], bool]) -> _Rules:
    owner = entry.stat(follow_symlinks=False).st_uid
    if is_admin(owner):
        return [_Rule(prefix, _read_spec(entry.path, None), None)]
    with suppress(OSError):  # one user's broken file must not hide a shared folder from all
        return [_Rule(prefix, _read_spec(entry.path, owner), owner)]
    return []


def _read_spec(path: str, owner: int | None) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # slow, and most folders have no ignore file

    with open(
        os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), encoding="utf-8-sig", errors="replace"
    ) as file:
        status = os.fstat(file.fileno())
        is_usable = stat.S_ISREG(status.st_mode) and owner in (None, status.st_uid)
        try:
            lines = file.read(_MAX_IGNORE_FILE).splitlines() if is_usable else []
            if owner is not None:
                lines = [
                    line for line in lines if len(re.findall(r"\*+", line)) <= _USERS_WILDCARDS and len(line) < 1000
                ]
            return GitIgnoreSpec.from_lines(lines if owner is None else lines[:_USERS_PATTERNS])
        except (ValueError, re.error) as error:
            raise OSError(0, f"{IGNORE_FILE}: {error}") from None


def _is_ignored(path: str, entry: os.DirEntry[str], rules: _Rules) -> bool:
    for prefix, spec, only_for in reversed(rules):
        with suppress(OSError):
            applies = only_for is None or only_for == entry.stat(follow_symlinks=False).st_uid
            if applies and (verdict := spec.check_file(path.removeprefix(prefix)).include) is not None:
                return verdict
    return False
