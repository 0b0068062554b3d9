"""The records of a state's backups. They are files beside the database, since only a controller may write to that."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from orchestrator.model import layout
from orchestrator.model.backups import AutomaticBackups, Backup, BackupStatus
from orchestrator.model.spec.cluster_settings import BackupSpec

T = TypeVar("T")


def last_good_backup(state_dir: Path) -> Backup | None:
    """Returns the newest backup of this state, manual or automatic, or None if none is known."""
    return _newest(state_dir, read_automatic_backups(state_dir))


def backup_status(state_dir: Path, spec: BackupSpec | None, automatic: AutomaticBackups | None) -> BackupStatus | None:
    """Sums up a state's backups. Returns None if there has been none, and the Cluster asks for none."""
    last = _newest(state_dir, automatic)
    if last is None and spec is None:
        return None
    current = automatic if spec else None  # a failure no longer counts once the Cluster asks for no backups
    return BackupStatus(
        time=last.time if last else None,
        path=last.path if last else None,
        every=spec.every if spec else None,
        failed_at=current.failed_at if current else None,
        error=current.error if current else "",
    )


def read_automatic_backups(state_dir: Path) -> AutomaticBackups | None:
    return _read(state_dir / layout.AUTOMATIC_BACKUPS, AutomaticBackups)


def record_automatic_backups(state_dir: Path, automatic: AutomaticBackups) -> None:
    _write(state_dir / layout.AUTOMATIC_BACKUPS, automatic)


def record_manual_backup(state_dir: Path, backup: Backup) -> None:
    _write(state_dir / layout.MANUAL_BACKUP, backup)


def _newest(state_dir: Path, automatic: AutomaticBackups | None) -> Backup | None:
    known = (_read(state_dir / layout.MANUAL_BACKUP, Backup), automatic.last if automatic else None)
    return max(filter(None, known), key=lambda backup: backup.time, default=None)


def _read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError):  # losing a record costs only an early backup
        return None


def _write(path: Path, record: object) -> None:
    """Replaces a record. Several processes may do so at once, and root may do it in another user's state folder."""
    encoded = msgspec.json.encode(record)
    descriptor, draft = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            if os.geteuid() == 0:
                os.fchown(descriptor, path.parent.stat().st_uid, -1)
            file.write(encoded)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
