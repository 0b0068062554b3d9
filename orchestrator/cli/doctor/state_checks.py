"""Checks of the state's disk, its database and its backups. Each may hang, if a mount does."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from orchestrator.cli.doctor.findings import Check, Finding
from orchestrator.host import file_systems
from orchestrator.model.backups import BackupStatus
from orchestrator.model.protocol.commands import ControllerStatus
from orchestrator.model.spec.cluster_settings import BackupSpec
from orchestrator.model.values import format_duration, format_size, local_time
from orchestrator.store import damage
from orchestrator.store.backup_records import backup_status, read_automatic_backups
from orchestrator.store.database import FILE_NAME, open_for_reading
from orchestrator.store.restore_mark import require_no_unfinished_restore

RESTORE = (
    f"stop the controller, move {FILE_NAME}* out of the state folder, and run: orchestrator restore BACKUP;"
    " with no backup, start a controller and see: orchestrator recover"
)

_FULL_BELOW = 2**20
_LOW_BELOW = 500 * 2**20
_MANUAL_BACKUP_IS_OLD_AFTER = 7 * 86400
_BACKUP_MAY_TAKE = 600
_MAKE_BACKUPS = "set backup in the Cluster, or run: orchestrator backup FILE"


def disk(state_dir: Path) -> list[Finding]:
    check = Check("disk")
    free = file_systems.free_space(str(state_dir))
    database = state_dir / FILE_NAME
    needed = max(_LOW_BELOW, 2 * database.stat().st_size if database.exists() else 0)  # for backups and upgrades
    make_room = "free some space there, or lower the Cluster's historyRetention or maxLogSize"
    findings = []
    if free < _FULL_BELOW:
        findings.append(check.fault("the state's disk is full", make_room))
    elif not file_systems.can_take_files(str(state_dir)):
        findings.append(check.fault("the state's disk is read-only, or has no free inodes", "mend or remount it"))
    elif free < needed:
        findings.append(check.warning(f"the state's disk has only {format_size(free)} free", make_room))
    if kind := file_systems.network_file_system(state_dir):
        message = f"the state is on {kind}, where locks and syncs cannot be trusted"
        findings.append(check.warning(message, "move it to a local disk, and name it with --state"))
    return findings or [check.ok(f"the state's disk has {format_size(free)} free")]


def integrity(state_dir: Path) -> list[Finding]:
    check = Check("integrity")
    require_no_unfinished_restore(state_dir)
    if not (state_dir / FILE_NAME).exists():
        return [check.warning("the state folder has no database", "if it had one, run: orchestrator restore BACKUP")]
    try:
        with closing(open_for_reading(state_dir)) as connection:
            detail = damage.find_damage(connection, with_indexes=True)
    except sqlite3.DatabaseError as error:
        if not damage.is_damage(error):
            raise
        detail = str(error)
    if detail:
        return [check.fault(f"the database is damaged ({detail})", RESTORE)]
    if damage.noted_damage(state_dir):
        message = "a controller has found the database damaged, although SQLite now finds it whole"
        return [check.warning(message, "restart the controller, which checks it again")]
    return [check.ok("the database is whole")]


def backup(
    state_dir: Path, can_read_state: bool, controller: ControllerStatus | None, spec: BackupSpec | None
) -> list[Finding]:
    """Checks the last backup. Its record is not in the database, so it is found even if that is damaged."""
    check = Check("backup")
    status = controller.backup if controller else None
    if can_read_state:
        status = backup_status(state_dir, spec, read_automatic_backups(state_dir))
    status = status or BackupStatus()
    findings = []
    if status.failed_at:
        message = f"the automatic backup failed at {local_time(status.failed_at, None)}"
        if status.error:
            findings.append(check.fault(f"{message}: {status.error}", "mend that, or the Cluster's backup.to"))
        else:
            findings.append(check.fault(message, "tell an administrator"))
    if status.time is None:
        remedy = "a controller that serves the folder makes the first at once" if status.every else _MAKE_BACKUPS
        return findings or [check.warning("there has been no backup", remedy)]
    last = f"the last backup is from {local_time(status.time, None)}" + (f", in {status.path}" if status.path else "")
    age = time.time() - status.time
    if status.every and age > 2 * status.every + _BACKUP_MAY_TAKE:
        overdue = check.fault if controller and controller.folder else check.warning
        message = f"{last}, although one is due every {format_duration(status.every)}"
        findings.append(overdue(message, "only `serve` makes them, and not during the recovery hold"))
    elif not status.every and age > _MANUAL_BACKUP_IS_OLD_AFTER:
        findings.append(check.warning(f"{last}, which is over a week ago", _MAKE_BACKUPS))
    if can_read_state and status.path:
        findings += _backup_file(check, last, status.path, state_dir)
    return findings or [check.ok(last)]


def _backup_file(check: Check, last: str, path: str, state_dir: Path) -> list[Finding]:
    try:
        device = os.stat(path).st_dev
    except OSError as error:
        return [check.warning(f"{last}: {error.strerror}", f"unless you have moved it, {_MAKE_BACKUPS}")]
    if device == state_dir.stat().st_dev:
        return [check.warning(f"{last}, on the same disk as the state", "keep backups on another disk")]
    return []
