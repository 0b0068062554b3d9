"""The operating systems that tasks run on, their shells, and how a Windows node finds the files of Linux paths."""

import posixpath
import re
from enum import StrEnum

from orchestrator.model.errors import UserError


class System(StrEnum):
    """The values of `os`. A node's is never `Any`."""

    LINUX = "Linux"
    WINDOWS = "Windows"
    ANY = "Any"

    def includes(self, other: "System") -> bool:
        return self is other or self is System.ANY


CMD = ["cmd", "/d", "/v:off", "/s", "/c"]
_POWERSHELL_OPTIONS = ["-NoLogo", "-NoProfile", "-NonInteractive", "-Command", "$ErrorActionPreference = 'Stop';"]
# What these names mean as the `shell` of a task that may run on Windows.
NAMED_SHELLS = {"cmd": CMD, **{name: [name, *_POWERSHELL_OPTIONS] for name in ("powershell", "pwsh")}}

PathMap = dict[str, str]  # from the start of a Linux path to a drive or a UNC path


def program_name(path: str) -> str:
    """Returns the name by which Windows knows a program: in lower case, and with no folder and no `.exe`."""
    # Windows ignores dots and spaces at the end of a name.
    return path.replace("\\", "/").rpartition("/")[2].lower().rstrip(". ").removesuffix(".exe")


def is_batch_file(path: str) -> bool:
    return program_name(path).endswith((".bat", ".cmd"))


def is_windows_path(path: str) -> bool:
    """Says whether a path starts at a drive, or at a server with two backslashes."""
    return re.match(r"[A-Za-z]:[\\/]|\\\\", path) is not None


def on_windows(path: str, path_map: PathMap) -> str:
    """Returns a path as a Windows node reaches it, with forward slashes. Raises UserError if the map lacks it.

    Only a path that starts with one `/` is mapped, by the longest start that the map has for it.
    """
    if not path.startswith("/") or path.startswith("//"):
        return path.replace("\\", "/")
    plain = posixpath.normpath(path)
    targets = {posixpath.normpath(start).rstrip("/"): target for start, target in path_map.items()}
    starts = [start for start in targets if f"{plain}/".startswith(f"{start}/")]
    if not starts:
        message = f"{path} is a Linux path, and the node's pathMap has no entry for it"
        raise UserError(message, "add one to the node's NodeTemplate")
    start = max(starts, key=len)
    # A drive's name alone would stand for its current folder, so the result always has a slash after the target.
    rest = plain[len(start) :].lstrip("/") + ("/" if path.endswith("/") and plain != (start or "/") else "")
    return targets[start].replace("\\", "/").rstrip("/") + "/" + rest.replace("\\", "/")


def mapped_if_possible(path: str, path_map: PathMap) -> str:
    """Returns a path as a node with this map reaches it. With no entry for it, as on Linux, it stays as it is."""
    try:
        return on_windows(path, path_map) if path_map else path
    except UserError:
        return path


def check_linux_prefix(path: str | int) -> None:
    if not str(path).startswith("/") or str(path).startswith("//"):
        raise UserError(f'"{path}" is not an absolute Linux path', r"write an entry like /srv/work: '\\files\work'")


def check_windows_prefix(path: str | int) -> None:
    if not re.fullmatch(r"""(?:[A-Za-z]:|[\\/]{2}[^\\/:*?"<>|]+[\\/][^\\/:*?"<>|]+)(?:[\\/][^:*?"<>|]*)?""", str(path)):
        remedy = r"write it like '\\files\work' or 'W:\', in single quotes, since double quotes take up backslashes"
        raise UserError(f'"{path}" is neither a UNC path nor on a drive', remedy)


def check_encoding(name: str | int) -> None:
    try:
        b"a".decode(str(name), errors="replace")
    except (LookupError, ValueError):
        is_known = False
    else:
        # Python has these on Windows alone, and a manifest's validity must not depend on where it is checked.
        is_known = str(name).lower() not in ("ansi", "dbcs", "mbcs", "oem")
    if not is_known:
        raise UserError(f'unknown encoding "{name}"', "use a name such as utf-8, utf-16-le, cp1252 or cp850")
