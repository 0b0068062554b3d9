"""Finds the manifests in a folder."""

import os
import re
import stat
from dataclasses import dataclass, field

from pathspec import GitIgnoreSpec

IGNORE_FILE = ".orchestratorignore"

_BACKUP = re.compile(r"^[#~]|(?:~|\.(?:bak|orig|tmp)|[._](?:BACKUP|BASE|LOCAL|REMOTE)[._][0-9]+)\.\w+$")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # such a name could be neither stored nor shown

_Rules = list[tuple[str, GitIgnoreSpec]]  # each with the prefix of the folder that it stands in


@dataclass
class Listing:
    """Paths are relative to the folder, whose own is the empty one."""

    files: dict[str, os.stat_result | OSError] = field(default_factory=dict)
    directories: dict[str, OSError | None] = field(default_factory=dict)


def is_manifest_name(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml")) and not name.startswith(".") and not _BACKUP.search(name)


def list_folder(folder: str, skip: str | None = None) -> Listing:
    """`skip` is the state folder, which may lie inside under any name."""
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
            rules = rules + [(prefix, _read_rules(e.path)) for e in entries if e.name == IGNORE_FILE]
        except OSError as error:
            listing.directories[directory] = error
            continue
        listing.directories[directory] = None
        for entry in entries:
            path = prefix + entry.name
            if entry.name.startswith(".") or entry.path == skip or _NOT_UTF8.search(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False) or _is_way_into_hidden_folder(entry, root, followed):
                if not _is_ignored(path + "/", rules):
                    pending.append((path, rules))
            elif is_manifest_name(entry.name) and not _is_ignored(path, rules):
                try:
                    if stat.S_ISREG((status := entry.stat()).st_mode):
                        listing.files[path] = status
                except OSError as error:
                    listing.files[path] = error
    listing.files = dict(sorted(listing.files.items()))
    return listing


def _is_way_into_hidden_folder(entry: os.DirEntry[str], root: str, followed: set[str]) -> bool:
    """A mounted ConfigMap's subfolders are links through `..data`. Other links to folders are not followed."""
    if not entry.is_symlink() or not os.path.isdir(entry.path):
        return False
    target = os.path.realpath(entry.path)
    if not target.startswith(os.path.join(root, "..")) or target in followed:
        return False
    followed.add(target)
    return True


def _read_rules(path: str) -> GitIgnoreSpec:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        try:
            return GitIgnoreSpec.from_lines(file.read().splitlines())
        except (ValueError, re.error) as error:
            raise OSError(0, f"{IGNORE_FILE}: {error}") from None


def _is_ignored(path: str, rules: _Rules) -> bool:
    for prefix, spec in reversed(rules):
        verdict = spec.check_file(path.removeprefix(prefix)).include
        if verdict is not None:
            return verdict
    return False
