"""Compares the database with the files around it, which show whether it has been deleted or put back from a backup."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import DecodeError

from orchestrator.model import layout
from orchestrator.model.protocol.frames import FrameReader
from orchestrator.model.records.cluster import Header
from orchestrator.model.records.recovery import Evidence, RecoveryHold
from orchestrator.model.records.transfers import Changes
from orchestrator.node import ledger
from orchestrator.node.log_store import logged_jobs
from orchestrator.store.invitation_file import read_invitations
from orchestrator.store.reader import Reader
from orchestrator.store.remote import RemoteReader
from orchestrator.store.restore_mark import RestoreMark, read_restore_mark
from orchestrator.views.answers import iso_time

_WATERMARK = "watermark"
_LEAST_JOB_IDS_SKIPPED = 100_000
_JOB_IDS_SKIPPED_A_SECOND = 1
_MICROSECONDS = 1e6
_JOINS_WITHIN = 60.0  # an invitation is marked as used a little before its node is in the database


class _Counters(NamedTuple):
    """Numbers in the database that only ever rise."""

    next_job_id: int
    next_grant_id: int
    last_event: int

    def exceeds(self, other: "_Counters") -> bool:
        return any(ours > theirs for ours, theirs in zip(self, other, strict=True))


def _counters_of(header: Header, reader: Reader) -> _Counters:
    return _Counters(header.next_job_id, header.next_grant_id, reader.last_event_id())


class Watermark:
    """A copy of the database's counters, beside it. It is written after each commit, so it is never ahead."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / _WATERMARK
        self._descriptor: int | None = None
        self._saved = _Counters(0, 0, 0)

    def is_ahead_of(self, reader: Reader) -> bool:
        """Says whether the database has gone back since the last commit."""
        return self._saved.exceeds(_counters_of(reader.header(), reader))

    def follow(self, changes: Changes, reader: Reader) -> None:
        if changes.header is None and not changes.events:
            return
        header = changes.header or reader.header()
        self._saved = _counters_of(header, reader)
        if header.recovery_hold:  # the right database may yet be put back
            return
        with suppress(OSError):  # the logs and the runners are evidence too
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            os.pwrite(self._descriptor, "".join(f"{number:20}\n" for number in self._saved).encode(), 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def find_evidence(state_dir: Path, reader: Reader) -> Evidence | None:
    """Returns the signs that the database has forgotten work, if there are any."""
    known = _counters_of(reader.header(), reader)
    marked = _read_watermark(state_dir) or known
    last_job = max(logged_jobs(state_dir), default=0)
    last_grant = max(map(_last_grant, state_dir.glob(f"{layout.RUNNERS}/*/spool")), default=0)
    findings = []
    restore = read_restore_mark(state_dir)
    if restore and restore.epoch == reader.header().restore_epoch:
        restore = None
    if restore:
        findings.append(f"it was restored from a backup of {iso_time(restore.backup_time)}")
        last_job = max(last_job, known.next_job_id + _job_ids_to_skip(restore))
    if marked.exceeds(known):
        findings.append("the last controller had saved more than the database holds")
    if not restore and last_job >= known.next_job_id:
        findings.append(f"there are logs of job {last_job}, which the database does not know")
    if last_grant >= known.next_grant_id:
        findings.append("a runner has been given work that the database does not know")
    if not findings:
        return None
    next_ids = (max(marked.next_job_id, last_job + 1), max(marked.next_grant_id, last_grant + 1))
    if restore is None:
        return Evidence(findings, *next_ids)
    return Evidence(findings, *next_ids, restore.epoch, _nodes_joined_since(state_dir, restore.backup_time))


def _nodes_joined_since(state_dir: Path, backup_time: float) -> list[str]:
    """Returns the nodes that a backup may lack, as far as the state folder's list of invitations shows them."""
    since = backup_time - _JOINS_WITHIN
    return [one.node for one in read_invitations(state_dir) if one.first_used_at and one.first_used_at > since]


def _job_ids_to_skip(restore: RestoreMark) -> int:
    """Returns more than the number of jobs that can have come since the backup. It is higher for a later restore."""
    age = max(restore.epoch / _MICROSECONDS - restore.backup_time, 0)
    return _LEAST_JOB_IDS_SKIPPED + int(age * _JOB_IDS_SKIPPED_A_SECOND)


def hold_to_expect(state_dir: Path, reader: Reader) -> RecoveryHold | None:
    """Returns the hold that is on or, for commands that find no controller, the one that the next will begin."""
    if hold := reader.header().recovery_hold:
        return hold
    evidence = None if isinstance(reader, RemoteReader) else find_evidence(state_dir, reader)
    return RecoveryHold(time.time(), evidence.findings) if evidence else None


def _read_watermark(state_dir: Path) -> _Counters | None:
    try:
        return _Counters(*map(int, (state_dir / _WATERMARK).read_bytes().split()))
    except (OSError, ValueError, TypeError):  # a crash of the machine may leave it empty
        return None


def _last_grant(path: Path) -> int:
    last = 0
    with suppress(OSError, DecodeError):
        for record in FrameReader[ledger.Record](ledger.Record).feed(path.read_bytes()):
            if isinstance(record, ledger.Opened):
                last = record.last_grant
            elif isinstance(record, ledger.Accepted):
                last = max([last, *record.ids])
    return last
