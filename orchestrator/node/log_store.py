"""The folder of a node's logs. Each job has its own within it, which only its owner can enter."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from orchestrator.host import files
from orchestrator.host.users import Account
from orchestrator.model import layout


def make_room(state_dir: str, job_id: int, account: Account | None) -> None:
    files.make_state_folder(root := Path(state_dir, layout.LOGS))
    (folder := root / str(job_id)).mkdir(mode=0o700, exist_ok=True)
    if account:
        os.chown(folder, account.uid, account.gid)


def logged_jobs(state_dir: Path) -> list[int]:
    with suppress(OSError):
        return [int(name) for name in os.listdir(state_dir / layout.LOGS) if name.isdigit()]
    return []


def move_to_trash(state_dir: Path, job_ids: list[int]) -> Path:
    """At once, since a job may be requeued while its old logs are being deleted."""
    trash = state_dir / layout.LOGS / "trash"
    for logs in filter(Path.exists, (state_dir / layout.LOGS / str(job_id) for job_id in job_ids)):
        trash.mkdir(mode=0o700, exist_ok=True)
        logs.rename(tempfile.mkdtemp(dir=trash))
    return trash


def drop(state_dir: Path, job_ids: list[int]) -> None:
    """For a runner, which has no threads and must not wait for a disk."""
    with suppress(OSError):
        if (trash := move_to_trash(state_dir, job_ids)).exists():
            subprocess.Popen(["rm", "-rf", "--", trash], stderr=subprocess.DEVNULL)
