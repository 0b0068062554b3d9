"""Writes one backup, which gets its name only once it is on disk and has been read back."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from orchestrator.backup import archive
from orchestrator.backup.archive import BadBackup, Header, Member
from orchestrator.backup.logs import Logs
from orchestrator.backup.snapshot import Snapshot, snapshot_of
from orchestrator.host import files
from orchestrator.model import layout
from orchestrator.model.backups import Backup
from orchestrator.model.errors import UserError
from orchestrator.store.database import FILE_NAME
from orchestrator.store.invitation_file import read_invitations
from orchestrator.store.restore_mark import last_restore_epoch

DRAFT_SUFFIX = ".partial"


class Written(NamedTuple):
    backup: Backup
    logs: int
    skipped_logs: list[str]


def write_backup(state_dir: Path, target: Path, with_logs: bool, is_automatic: bool = False) -> Written:
    """Backs up a state folder to a file that only its owner can read. Raises UserError or OSError.

    A manual backup may replace an earlier backup, and an automatic one replaces nothing.
    """
    require_outside(state_dir, target)
    if os.path.lexists(target) and (is_automatic or not _is_backup(target)):
        raise UserError(f"{target} exists, and is not an earlier backup to replace", "choose another name")
    read_invitations(state_dir)  # a damaged list must not take the place of a good backup's
    draft = target.with_name(f".{target.name[:200]}.{os.urandom(4).hex()}{DRAFT_SUFFIX}")
    logs = Logs(state_dir)
    with snapshot_of(state_dir) as snapshot:
        digest = archive.digest_of(snapshot.content)
        epoch = max(snapshot.epoch, last_restore_epoch(state_dir))
        name = target.name if is_automatic else ""
        header = Header(archive.FORMAT, snapshot.state_format, snapshot.time, epoch, digest, name)
        members = chain([_database(snapshot)], _small_files(state_dir), logs.members() if with_logs else ())
        try:
            size = _write_and_verify(draft, header, members)
            draft.replace(target)
            files.sync_folder(target.parent)
        except BadBackup as error:
            raise UserError(f"{target} did not read back as it was written", "check its disk") from error
        except OSError as error:
            if error.filename not in (None, str(draft)):
                raise
            raise UserError(f"cannot write {target}: {error.strerror}") from None
        finally:
            with suppress(OSError):
                draft.unlink()
    return Written(Backup(header.time, str(target), size), logs.count, logs.skipped)


def require_outside(state_dir: Path, path: Path) -> None:
    """Raises UserError if a place for backups lies within the state folder."""
    if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(state_dir)):
        message = f"{path} is inside the state folder, and would be lost with it"
        raise UserError(message, "choose a place outside it, on another disk if you can")


def _is_backup(path: Path) -> bool:
    try:
        archive.read_header(path)
    except (BadBackup, FileNotFoundError):
        return False
    return not path.is_symlink()


def _write_and_verify(draft: Path, header: Header, members: Iterator[Member]) -> int:
    """Writes a new file, reads it back, and returns its size."""
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        archive.write_archive(file, header, members)
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # so that the disk is read, and not its cache
        size = file.tell()
    archive.verify_archive(draft)
    return size


def _database(snapshot: Snapshot) -> Member:
    size = snapshot.content.seek(0, os.SEEK_END)
    snapshot.content.seek(0)
    return Member(FILE_NAME, size, snapshot.time, "", snapshot.content)


def _small_files(state_dir: Path) -> Iterator[Member]:
    """Yields the identity, the keys and the named tokens. Each is only ever replaced whole, so it can be just read."""
    tokens = (path.name for path in state_dir.glob(f"{layout.TOKENS}/*"))
    token_files = sorted(f"{layout.TOKENS}/{name}" for name in tokens if re.fullmatch(layout.TOKEN_FILE, name))
    for name in (*archive.SMALL_FILES, *token_files):
        try:
            modified_at = (state_dir / name).stat().st_mtime
            data = (state_dir / name).read_bytes()
        except FileNotFoundError:
            continue
        yield Member(name, len(data), modified_at, "", io.BytesIO(data))
