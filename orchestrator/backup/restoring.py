"""Fills a state folder from a backup.

Everything is unpacked under other names first. The database's draft is made before anything else, and renaming it is
the last step, so the draft's presence tells a controller that the restore has not finished.
"""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from orchestrator.backup import archive, destination
from orchestrator.backup.archive import Header, Member
from orchestrator.host import files, hardware, locks, users
from orchestrator.host.syncing import sync_file_system
from orchestrator.model import layout
from orchestrator.model.errors import UserError
from orchestrator.store.database import FILE_NAME, sync_path
from orchestrator.store.invitation_file import merge_invitations, read_invitations
from orchestrator.store.restore_mark import RestoreMark, last_restore_epoch, write_restore_mark

_LONGEST_ID = 1000


@dataclass
class Restored:
    backup_time: float
    job_logs: int = 0  # the jobs whose logs were put back
    entries: list[str] = field(default_factory=list)  # what else was put back, besides the database
    kept: list[str] = field(default_factory=list)  # what the folder had already, and so was left as it is
    missing_accounts: list[str] = field(default_factory=list)  # their logs are root's now

    @property
    def has_old_authority(self) -> bool:
        """Whether the certificate authority is the backup's, because the folder had none."""
        return layout.CLUSTER in self.entries or layout.AUTHORITY in self.entries


def restore_backup(path: Path, state_dir: Path) -> Restored:
    """Restores a backup into a folder that has no database. Raises UserError or OSError."""

    if locks.lock_holder(state_dir / layout.CONTROLLER_LOCK):
        raise destination.in_use(state_dir)
    destination.require_no_state(state_dir)
    read_invitations(state_dir)  # if the folder's own list is damaged, that must show before anything is changed
    header = _verify_for(state_dir, path)
    files.make_state_folder(state_dir)
    holder = f"process {os.getpid()} on {hardware.host_name()}, an `orchestrator restore`"
    lock = locks.try_lock(state_dir / layout.CONTROLLER_LOCK, holder)
    if lock is None:
        raise destination.in_use(state_dir)
    try:
        destination.require_no_state(state_dir)  # a controller may have come and gone while the backup was read
        return _Restore(state_dir, header).run(path)
    except OSError as error:
        raise UserError(
            f"the restore into {state_dir} did not finish: {error.strerror}", "mend that, and restore again"
        ) from None
    finally:
        os.close(lock)


def _verify_for(state_dir: Path, path: Path) -> Header:
    """Reads a whole backup, and returns its header. Raises UserError if it is damaged, or is another cluster's."""
    cluster_ids: list[bytes] = []

    def look(member: Member) -> None:
        if member.name == layout.CLUSTER_ID:
            cluster_ids.append(member.content.read(_LONGEST_ID))

    header = archive.verify_archive(path, look)
    for cluster_id in cluster_ids:
        destination.require_same_cluster(state_dir, cluster_id)
    return header


class _Restore:
    def __init__(self, state_dir: Path, header: Header) -> None:
        self._state_dir = state_dir
        self._header = header
        self._staging = state_dir / layout.RESTORING
        self._database = state_dir / layout.RESTORING_DATABASE
        self._accounts: dict[str, users.Account | None] = {"": None}
        self._result = Restored(header.time)

    def run(self, path: Path) -> Restored:
        self._database.touch(mode=0o600)
        files.sync_folder(self._state_dir)
        files.sync_folder(self._state_dir.parent)
        files.ignore_in_git(self._state_dir)
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir(mode=0o700)  # no other user can reach what is given to them in it
        try:
            if archive.read_archive(path, self._unpack) != self._header:
                raise UserError(f"{path} was replaced while it was being restored", "restore again")
            sync_path(self._database)
            sync_file_system(self._staging)
            self._move_in_keys()
            if layout.CLUSTER in self._result.kept:
                self._complete_cluster_folder()
            self._result.job_logs = len(self._move_in_logs() | self._move_in_fetched_logs())
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)
        self._set_aside_journals()
        last_epoch = max(self._header.epoch, last_restore_epoch(self._state_dir))
        write_restore_mark(self._state_dir, RestoreMark(max(time.time_ns() // 1000, last_epoch + 1), self._header.time))
        self._database.rename(self._state_dir / FILE_NAME)
        files.sync_folder(self._state_dir)
        return self._result

    def _unpack(self, member: Member) -> None:
        """Writes one member. The archive has checked its name, and no link is ever made, so it stays in the folder."""
        account = self._account(member.owner) if member.name.startswith(f"{layout.LOGS}/") else None
        for folder in reversed(Path(member.name).parents[:-1]):
            with suppress(FileExistsError):
                (self._staging / folder).mkdir(mode=0o700)
                if account and folder != Path(layout.LOGS):
                    files.give_to(self._staging / folder, account)
        path = self._database if member.name == FILE_NAME else self._staging / member.name
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            shutil.copyfileobj(member.content, file)
        with suppress(OverflowError):
            os.utime(path, (member.modified_at, member.modified_at))
        if account:
            files.give_to(path, account)

    def _account(self, name: str) -> users.Account | None:
        """Returns the account to give a log to, or None if the log stays ours."""
        if name not in self._accounts:
            try:
                self._accounts[name] = None if os.geteuid() else users.account_named(name)
            except users.NoAccount:
                self._accounts[name] = None
                self._result.missing_accounts.append(name)
        return self._accounts[name]

    def _move_in_keys(self) -> None:
        """Puts back the keys and tokens that the folder lacks. Its own are newer, and may have withdrawn these."""
        for name in (layout.CLUSTER, layout.TOKEN_KEY, layout.TOKENS):
            if (self._staging / name).exists():
                is_moved = _move_if_absent(self._staging / name, self._state_dir / name)
                (self._result.entries if is_moved else self._result.kept).append(name)

    def _complete_cluster_folder(self) -> None:
        """Adds what the state's own `cluster` folder lacks of the identity, the keys and the invitations."""
        for name in (layout.CLUSTER_ID, layout.AUTHORITY, layout.HTTPS_KEY):
            if (self._staging / name).exists() and _move_if_absent(self._staging / name, self._state_dir / name):
                self._result.entries.append(name)
        files.sync_folder(self._state_dir / layout.CLUSTER)
        left_over = self._staging / layout.AUTHORITY
        if left_over.exists() and left_over.read_bytes() != (self._state_dir / layout.AUTHORITY).read_bytes():
            return  # the authority has been replaced since, so none of the backup's invitations works
        if backed_up := read_invitations(self._staging):  # either list may have revoked one
            merged = merge_invitations(read_invitations(self._state_dir), backed_up)
            files.write_durably(self._state_dir / layout.INVITATIONS, msgspec.json.encode(merged))

    def _move_in_fetched_logs(self) -> set[str]:
        """Puts back what the folder lacks of the logs of provisioned nodes, and returns those jobs' ids."""
        job_ids = set()
        for unpacked in sorted(self._staging.glob(f"{layout.FETCHED_LOGS}/*/*")):
            target = self._state_dir / unpacked.relative_to(self._staging)
            for folder in (target.parent.parent, target.parent):
                folder.mkdir(mode=0o700, exist_ok=True)
            if _move_if_absent(unpacked, target):
                job_ids.add(target.parent.name)
        if job_ids:
            sync_file_system(self._state_dir)
        return job_ids

    def _move_in_logs(self) -> set[str]:
        """Puts back the logs of each job that has none, and returns those jobs' ids.

        Root does not write in a folder that is already a user's.
        """
        if not (unpacked := self._staging / layout.LOGS).exists():
            return set()
        files.make_state_subfolder(self._state_dir, layout.LOGS)
        logs = self._state_dir / layout.LOGS
        moved = {name for name in os.listdir(unpacked) if _move_if_absent(unpacked / name, logs / name)}
        files.sync_folder(logs)
        if os.listdir(unpacked):
            self._result.kept.append(layout.LOGS)
        return moved

    def _set_aside_journals(self) -> None:
        """Renames the lost database's journals, which SQLite would otherwise apply to the restored one."""
        for suffix in ("-wal", "-shm", "-journal"):
            path = self._state_dir / f"{FILE_NAME}{suffix}"
            with suppress(FileNotFoundError):
                path.replace(f"{path}.before-restore")


def _move_if_absent(source: Path, target: Path) -> bool:
    if os.path.lexists(target):
        return False
    source.rename(target)
    return True
