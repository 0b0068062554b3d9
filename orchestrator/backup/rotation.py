"""Writes the next of a series of automatic backups, and deletes the oldest of that series."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from orchestrator.backup.archive import BadBackup, read_header
from orchestrator.backup.writing import DRAFT_SUFFIX, require_outside, write_backup
from orchestrator.model.backups import Backup, BackupOrder
from orchestrator.model.errors import UserError


def write_next(order: BackupOrder) -> Backup:
    """Writes one automatic backup. Raises UserError or OSError."""
    state_dir = Path(order.state_dir)
    folder = Path(order.folder)
    require_outside(state_dir, folder)
    try:
        folder.mkdir(mode=0o700, exist_ok=True)  # not its parents, which may be missing because a mount is
    except OSError as error:
        raise UserError(f"cannot make the folder {folder}: {error.strerror}") from None
    draft = rf"\.{_name_pattern(order)}\.[0-9a-f]+{re.escape(DRAFT_SUFFIX)}"
    for path in _matching(folder, draft):  # left by a backup that was killed
        with suppress(OSError):
            path.unlink()
    name = f"orchestrator-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{order.series}.tar.gz"
    return write_backup(state_dir, folder / name, order.with_logs, is_automatic=True).backup


def delete_oldest(order: BackupOrder, newest: Backup) -> None:
    """Deletes the backups of this series beyond the number to keep. Raises UserError or OSError."""
    paths = _matching(Path(order.folder), _name_pattern(order))
    # The newest is kept even if the clock has been set back, so that its name comes first.
    earlier = [path for path in paths if path != Path(newest.path) and _is_as_written(path)]
    for path in earlier[: max(len(earlier) + 1 - order.keep, 0)]:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"cannot delete the old backup {path}: {error.strerror}") from None


def _name_pattern(order: BackupOrder) -> str:
    return rf"orchestrator-[0-9]{{8}}T[0-9]{{6}}Z-{re.escape(order.series)}\.tar\.gz"


def _matching(folder: Path, pattern: str) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if re.fullmatch(pattern, name)]


def _is_as_written(path: Path) -> bool:
    """Says whether a file is an automatic backup under the name that it was given, and so is no copy or stranger."""
    try:
        return not path.is_symlink() and read_header(path).automatic_name == path.name
    except (BadBackup, OSError):
        return False
