"""Has a backup made whenever the Cluster's `backup` says that one is due.

Each backup is a process of its own, so that neither its work nor a mount that hangs can hold up the controller.
"""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from orchestrator.controller.fault_log import log_fault
from orchestrator.controller.loop import Loop, log, wait_for
from orchestrator.controller.threads import in_own_thread
from orchestrator.model.backups import AutomaticBackups, BackupOrder, BackupOutcome, BackupStatus
from orchestrator.model.spec.cluster_settings import BackupSpec
from orchestrator.store.backup_records import backup_status, read_automatic_backups, record_automatic_backups

_RETRY_AFTER = 300.0
_LONGEST_WAIT = 60.0  # a wait does not count the time for which the machine is suspended
_SHORTEST_STALL = 5.0
_LONGEST_STALL = 600.0
_EXITS_WITHIN = 1.0


def folder_of(spec: BackupSpec) -> str:
    """Returns the absolute path of the folder for automatic backups. It looks at no file."""
    return os.path.normpath(os.path.join(spec.folder, os.path.expanduser(spec.to)))


def due_time(record: AutomaticBackups, spec: BackupSpec, now: float) -> float:
    """Returns when the next backup is due. Of several times that have been missed, that is the latest."""
    if record.last is None or os.path.dirname(record.last.path) != folder_of(spec):
        return now
    if record.last_due_at > now:  # the clock has been set back
        return now
    return record.last_due_at + spec.every * max((now - record.last_due_at) // spec.every, 1)


class Backups:
    def __init__(self, state_dir: Path, loop: Loop, report_trouble: Callable[[str], Awaitable[None]]) -> None:
        self._state_dir = state_dir
        self._loop = loop
        self._report_trouble = report_trouble
        self._spec: BackupSpec | None = None  # what is to be done; None too while no backup may be made
        self._has_changed = asyncio.Event()
        self._record: AutomaticBackups | None = None
        self._next_time: float | None = None
        self._retry_at = 0.0  # on the monotonic clock
        self._process: subprocess.Popen[bytes] | None = None

    def follow_cluster(self) -> None:
        """Takes up the settings that were last saved."""
        core = self._loop.core
        # In the hold the database may be an old or an empty one, whose backups would push out the good ones.
        spec = self._loop.cluster.backup if core and not core.recovery_hold else None
        if spec != self._spec:
            self._spec = spec
            self._retry_at = 0.0
            self._has_changed.set()

    def status(self, is_admin: bool) -> BackupStatus | None:
        record = self._record or read_automatic_backups(self._state_dir)
        status = backup_status(self._state_dir, self._loop.cluster.backup, record)
        if status is None:
            return None
        status = replace(status, next_time=self._next_time)
        return status if is_admin else replace(status, path=None, error="")

    async def run(self, first_pass: Callable[[], Awaitable[None]]) -> None:
        await first_pass()  # the Cluster may have been edited while no controller ran
        while True:
            try:
                wait = await self._back_up_if_due()
            except Exception as error:
                log_fault(error, "the backup is tried again later")
                wait = _RETRY_AFTER
            await wait_for(self._has_changed, wait)

    async def _back_up_if_due(self) -> float | None:
        """Makes a backup if one is due. Returns how long to wait before looking again."""
        self._next_time = None
        spec = self._spec
        if spec is None or not self._loop.storage.is_ours():
            return None
        if self._record is None:
            stored = read_automatic_backups(self._state_dir)
            await self._save(stored or AutomaticBackups(series=os.urandom(4).hex()))
        assert self._record
        now = time.time()
        due_at = due_time(self._record, spec, now)
        wait = max(due_at - now, self._retry_at - time.monotonic())
        if wait > 0:
            self._next_time = now + wait
            return min(wait, _LONGEST_WAIT)
        stall_timeout = min(max(spec.every, _SHORTEST_STALL), _LONGEST_STALL)
        folder = folder_of(spec)
        order = BackupOrder(str(self._state_dir), folder, self._record.series, spec.keep, spec.with_logs, stall_timeout)
        outcome = await self._carry_out(order)
        if spec == self._spec:
            # File names are told apart by the second.
            self._retry_at = time.monotonic() + (min(spec.every, _RETRY_AFTER) if outcome.backup is None else 1.0)
        await self._note(self._record, outcome, due_at)
        return 0.0

    async def _carry_out(self, order: BackupOrder) -> BackupOutcome:
        if self._process and self._process.poll() is None:
            return BackupOutcome(error=f"the last backup, process {self._process.pid}, is still waiting for its disk")
        command = [sys.executable, "-P", "-m", "orchestrator.backup"]
        try:
            self._process = process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/", start_new_session=True
            )
            try:
                return await in_own_thread(partial(_exchange, process, order))
            finally:
                process.kill()
        except OSError as error:
            return BackupOutcome(error=f"its process could not be started: {error.strerror}")

    async def _note(self, record: AutomaticBackups, outcome: BackupOutcome, due_at: float) -> None:
        """Records how a backup went. Of failures in a row, only the first is reported as trouble."""
        if outcome.backup:
            log.info("backed up to %s", outcome.backup.path)
            record = replace(record, last=outcome.backup, last_due_at=due_at)
        if outcome.error and outcome.error != record.error:
            log.error("the automatic backup failed: %s", outcome.error)
        if outcome.error and not record.error:
            await self._report_trouble(f"BackupFailed: the automatic backup failed: {outcome.error}")
        await self._save(replace(record, failed_at=time.time() if outcome.error else None, error=outcome.error))

    async def _save(self, record: AutomaticBackups) -> None:
        try:
            await asyncio.to_thread(record_automatic_backups, self._state_dir, record)
        except OSError as error:
            log.warning("cannot record the backups in %s: %s", self._state_dir, error.strerror)
        self._record = record


def _exchange(process: subprocess.Popen[bytes], order: BackupOrder) -> BackupOutcome:
    """Gives a backup's process its order, and waits for its answer."""
    assert process.stdin and process.stdout
    with process.stdin, process.stdout:
        process.stdin.write(msgspec.json.encode(order) + b"\n")
        process.stdin.flush()
        answer = process.stdout.readline()
    try:
        status = process.wait(_EXITS_WITHIN)
    except subprocess.TimeoutExpired:  # a process cannot exit while the kernel waits for some mounts
        status = None
    if not answer.endswith(b"\n"):
        return BackupOutcome(error=f"its process ended with status {status}, and gave no answer")
    return msgspec.json.decode(answer, type=BackupOutcome)
