"""The mark that `restore` leaves in a state folder, by which a controller knows that its database is from a backup."""

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.store.database import sync_path


class RestoreMark(Struct, frozen=True):
    epoch: int  # the wall clock at the restore in microseconds, or more: it is above the backup's own epoch
    backup_time: float  # the wall time just before the backup's snapshot of the database was begun


def read_restore_mark(state_dir: Path) -> RestoreMark | None:
    """Returns the mark of the last restore, or None if there has been none. Raises UserError if it is damaged."""
    path = state_dir / layout.EPOCH
    try:
        return msgspec.json.decode(path.read_bytes(), type=RestoreMark)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged ({error})", "restore the backup again, into an empty folder") from None


def last_restore_epoch(state_dir: Path) -> int:
    """Returns the epoch of the last restore, or 0 if there is no mark that can be read."""
    try:
        mark = read_restore_mark(state_dir)
    except UserError:
        return 0
    return mark.epoch if mark else 0


def require_no_unfinished_restore(state_dir: Path) -> None:
    """Raises UserError if a restore into this folder was interrupted."""
    if (draft := state_dir / layout.RESTORING_DATABASE).exists():
        remedy = f"run `orchestrator restore` again; or, to do without the backup, delete {draft}"
        raise UserError(f"a restore into {state_dir} did not finish", remedy)


def write_restore_mark(state_dir: Path, mark: RestoreMark) -> None:
    """Writes the mark. After a power cut it is whole, or as it was before."""
    path = state_dir / layout.EPOCH
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(msgspec.json.encode(mark))
    sync_path(draft)
    draft.replace(path)
    sync_path(state_dir)
