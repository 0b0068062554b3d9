"""What we need to know of the git checkout that a folder lies in. Nothing here writes to it."""

import os
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

from orchestrator.host import files

_OPERATIONS = {
    "index.lock": "changing the checkout",
    "rebase-merge": "rebasing",
    "rebase-apply": "rebasing",
    "MERGE_HEAD": "merging",
    "CHERRY_PICK_HEAD": "cherry-picking",
    "REVERT_HEAD": "reverting",
}


def operation_under_way(folder: str) -> str:
    if git_dir := _git_dir(folder):
        for name, operation in _OPERATIONS.items():
            if os.path.exists(git_dir / name):
                return f"git is {operation} ({git_dir / name} exists)"
    return ""


def current_commit(folder: str) -> str | None:
    if _git_dir(folder) is None:
        return None
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        command = ["git", "-C", folder, "rev-parse", "--verify", "--quiet", "HEAD"]
        done = subprocess.run(command, capture_output=True, timeout=10, env=environment | {"GIT_OPTIONAL_LOCKS": "0"})
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode().strip() or None


def _git_dir(folder: str) -> Path | None:
    """Found without running git, as this is asked at every scan."""
    real = Path(os.path.realpath(folder))
    for parent in (real, *real.parents):
        with suppress(OSError):
            status = (path := parent / ".git").stat()
            # In a shared folder anyone can make one, and it could hold up every change.
            if path.lstat().st_uid not in (0, os.geteuid(), parent.stat().st_uid):
                continue
            if stat.S_ISDIR(status.st_mode):
                return path
            if link := files.read_piece(str(path), 0, 4096)[1]:  # a worktree
                return parent / os.fsdecode(link).removeprefix("gitdir:").strip()
    return None
