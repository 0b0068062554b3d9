"""The folder of a node's logs. Each job has its own within it, which only its owner can enter."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from orchestrator.host import children, file_systems, files
from orchestrator.host.users import Account
from orchestrator.model import layout

_ROOM_FOR_LOGS = 2**20


def make_room(state_dir: str, job_id: int, account: Account | None) -> None:
    """Makes the folder for a job's logs, which belongs to the job's account."""
    if not files.is_own_folder(f"{state_dir}/{layout.LOGS}"):
        files.make_state_subfolder(Path(state_dir), layout.LOGS)
    folder = f"{state_dir}/{layout.log_folder(job_id)}"
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    if account:
        files.give_to(Path(folder), account)


def why_short_of_space(folder: str, shown: str) -> str:
    """Says that the disk is too full for a task's output, if it is. An empty file can be made even then."""
    return f"the disk is full, or nearly: {shown}" if file_systems.free_space(folder) < _ROOM_FOR_LOGS else ""


def why_unusable(state_dir: Path) -> str:
    """Finds out whether a task's log could be kept now, by writing a file. Empty if it could."""
    folder = state_dir / layout.LOGS
    try:
        files.make_state_subfolder(state_dir, layout.LOGS)
        if why := why_short_of_space(str(folder), str(folder)):
            return why
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\n")
    except OSError as error:
        return f"cannot write logs in {folder}: {error.strerror}"
    return ""


def logged_jobs(state_dir: Path) -> list[int]:
    with suppress(OSError):
        return [int(name) for name in os.listdir(state_dir / layout.LOGS) if name.isdigit()]
    return []


def move_to_trash(state_dir: Path, job_ids: list[int]) -> Path:
    """Moves jobs' logs aside and returns where to, since a job may be requeued while they are being deleted."""
    trash = state_dir / layout.LOGS / "trash"
    for logs in filter(Path.exists, (state_dir / layout.LOGS / str(job_id) for job_id in job_ids)):
        trash.mkdir(mode=0o700, exist_ok=True)
        logs.rename(Path(tempfile.mkdtemp(dir=trash), logs.name))
    return trash


def drop(state_dir: Path, job_ids: list[int]) -> None:
    """Deletes jobs' logs in another process, since a runner has no threads and must not wait for a disk."""
    with suppress(OSError):
        if (trash := move_to_trash(state_dir, job_ids)).exists():
            children.remove_in_background(trash)
