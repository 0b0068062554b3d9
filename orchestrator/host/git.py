"""What we need to know of the git checkout that a folder lies in. Nothing here writes to it."""

import os
import stat
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.host import files

_LOCK = "index.lock"
_OPERATIONS = {
    _LOCK: "changing the checkout",
    "rebase-merge": "rebasing",
    "rebase-apply": "rebasing",
    "MERGE_HEAD": "merging",
    "CHERRY_PICK_HEAD": "cherry-picking",
    "REVERT_HEAD": "reverting",
}
_OVERDUE_AFTER = 60
_NO_GROUP = 65534

# A repository's settings can name programs. These turn off every way in which a lookup could come to start one.
_NO_PROGRAMS = ["--no-pager", "-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"]
_ONLY_LOOK = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}


class _Checkout(NamedTuple):
    git_dir: Path
    owner: int


def operation_under_way(folder: str) -> str:
    """Says what git is in the middle of, if anything. The text changes only once, when the operation is overdue."""
    if checkout := _checkout_of(folder):
        for name in _OPERATIONS:
            with suppress(OSError):
                return _describe(checkout.git_dir / name)
    return ""


def current_commit(folder: str) -> str | None:
    """Returns the commit that is checked out, whoever owns the checkout."""
    checkout = _checkout_of(folder)
    if checkout is None:
        return None
    # git refuses another user's repository only if it had to search for it.
    command = ["git", *_NO_PROGRAMS, "--git-dir=.", "rev-parse", "--verify", "--quiet", "HEAD"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    rights: dict[str, Any] = {}
    if os.geteuid() == 0 and checkout.owner != 0:
        # The owner could link a ref to a file of root's, and can read the environment of their own processes.
        rights = {"user": checkout.owner, "group": _NO_GROUP, "extra_groups": []}
        environment = {"PATH": os.environ.get("PATH", os.defpath)}
    try:
        done = subprocess.run(
            command, cwd=checkout.git_dir, env=environment | _ONLY_LOOK, capture_output=True, timeout=10, **rights
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip() or None


def _describe(sign: Path) -> str:
    """Describes the operation that this file stands for. Raises OSError if it is not there."""
    changed_at = sign.stat().st_mtime
    operation = _OPERATIONS[sign.name]
    if abs(time.time() - changed_at) < _OVERDUE_AFTER:
        return f"git is {operation} ({sign} exists)"
    since = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(changed_at))
    if sign.name == _LOCK:
        return f"git was {operation} and may have been killed ({sign} dates from {since}; delete it if no git runs)"
    return f"git is {operation} ({sign} dates from {since}; finish or abort that)"


def _checkout_of(folder: str) -> _Checkout | None:
    """Finds the checkout without running git, as this is asked at every scan."""
    real = Path(os.path.realpath(folder))
    for parent in (real, *real.parents):
        with suppress(OSError, ValueError):
            status = (path := parent / ".git").stat()
            maker = path.lstat().st_uid
            # In a shared folder anyone can make one, and it could hold up every change.
            if maker not in (0, os.geteuid(), parent.stat().st_uid):
                continue
            if stat.S_ISDIR(status.st_mode):
                return _Checkout(path, maker or status.st_uid)
            _size, link = files.read_piece(str(path), 0, 4096)
            if link:  # a worktree
                git_dir = parent / os.fsdecode(link).removeprefix("gitdir:").strip()
                return _Checkout(git_dir, maker or git_dir.stat().st_uid)
    return None
