"""The controller's loop: feeds the core, and acts on a decision or answers anyone only once it is saved."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from msgspec import DecodeError

from orchestrator.controller.fault_log import log_fault, logging_faults
from orchestrator.controller.memberships import Memberships, is_admin_blocking
from orchestrator.controller.storage import Storage
from orchestrator.controller.supervisor import NotSaved, Pending, Supervisor
from orchestrator.core.engine import Core, Decisions, Now, Quarantines, inputs
from orchestrator.model.errors import UserError
from orchestrator.model.faults import InternalError, internal_error
from orchestrator.model.protocol import commands
from orchestrator.model.records.cluster import Event
from orchestrator.model.spec.cluster_settings import cluster_spec
from orchestrator.model.spec.resources import Machine
from orchestrator.store.damage import Damaged

__all__ = ["RETRY_INTERVAL", "HealthError", "Loop", "NotSaved", "log", "now", "resolve", "wait_for"]

T = TypeVar("T")
log = logging.getLogger("orchestrator")

RETRY_INTERVAL = 1.0
_LONGEST_PAUSE = 60.0
_STOPS_WORK = commands.Cancel | commands.Finish | commands.Hold | commands.SetNodeState


class HealthError(NamedTuple):
    reason: str  # one word, which anyone may be told
    message: str


def now() -> Now:
    return Now(time.time(), time.monotonic())


async def wait_for(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


def resolve(future: asyncio.Future[T], outcome: T | UserError) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, UserError):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


class Loop:
    def __init__(self, storage: Storage, machine: Machine, load_core: Callable[[Quarantines], Core]) -> None:
        self.machine = machine
        self.memberships = Memberships(machine, storage.state_dir)
        self.storage = storage
        self.store = storage.writer
        self.on_saved: list[Callable[[Decisions], None]] = []
        self.on_reset: list[Callable[[], None]] = []  # the core was dropped: whoever fed it must start over
        self._supervisor = Supervisor(load_core, self.store, storage.save, now)
        self._supervisor.on_saved = self._carry_out
        self._supervisor.on_dropped = self._reset
        self._inbox: list[tuple[Pending, asyncio.Future[Any]]] = []
        self._wake = asyncio.Event()
        self._failure: UserError | None = None
        self._pause = RETRY_INTERVAL
        self._paused_until = 0.0
        self._errors_outside: list[Exception] = []
        self._waiting_folder: inputs.FolderSeen | None = None
        self._recovery_hold = ""
        self.cluster = cluster_spec(None)  # as it was last saved

    async def start(self) -> None:
        """Builds the first core. Call it once the hooks are in place."""
        with suppress(sqlite3.Error, DecodeError):  # loading the core meets the same fault, and reports it
            await self.memberships.prepare_for_store(self.store)
        self._step()

    @property
    def core(self) -> Core | None:
        return self._supervisor.core

    @property
    def health_error(self) -> HealthError | None:
        """The gravest of the faults that keep work from starting, if there is any."""
        if fatal := self.storage.fatal:
            return HealthError(
                "Damaged" if isinstance(fatal, Damaged) else "StateLost", f"{fatal.message}; {fatal.remedy}"
            )
        if failure := self._failure:
            return HealthError("InternalError" if isinstance(failure, InternalError) else "CannotSave", failure.message)
        if self.storage.why_full:
            return HealthError("DiskFull", self.storage.why_full)
        if self._recovery_hold:
            return HealthError("RecoveryHold", self._recovery_hold)
        if nodes := self._supervisor.quarantined_nodes:
            return HealthError("InternalError", f"the node {nodes[0]} is quarantined; see: orchestrator get nodes")
        return None

    async def is_admin(self, user: str) -> bool:
        """Says whether the Cluster that was last saved makes a user an administrator."""
        if self.cluster.depends_on_groups(user, self.machine):
            await self.memberships.look_up(user)
        return self.cluster.has_admin(user, self.machine)

    def is_admin_blocking(self, user: str) -> bool:
        """Says whether a user is an administrator, for a thread other than the event loop's."""
        return is_admin_blocking(self.cluster, self.machine, user)

    def submit(self, given: inputs.Input[T]) -> asyncio.Future[T]:
        """Queues an input for the core. The result comes once what the input changed is on disk."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._inbox.append((Pending(given, self._supervisor.generation), future))
        self._wake.set()
        return future

    def report_fault(self, error: Exception) -> None:
        """Has the culprit of an exception outside the core quarantined. Every node is then greeted afresh."""
        self._errors_outside.append(error)
        self._wake.set()

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        while True:
            await wait_for(self._wake, self._seconds_to_wait())
            self._step()

    def _seconds_to_wait(self) -> float | None:
        if self.storage.fatal:
            return None
        if self.core is None:
            return max(self._paused_until - time.monotonic(), 0.0)
        return self._supervisor.seconds_to_next_timer()

    def _step(self) -> None:
        entries = self._inbox
        self._inbox = []
        batch = [pending for pending, _ in entries]
        if self.storage.fatal is None and time.monotonic() >= self._paused_until:
            try:
                self._advance(batch)
            except Exception as error:
                self._fail(error)
        if self.storage.fatal and self.core:
            self._supervisor.drop_core()
        failure = self.storage.fatal or self._failure
        for pending, future in entries:
            if not pending.is_done:
                assert failure
                pending.finish(NotSaved(failure.message, failure.remedy))
            resolve(future, pending.outcome)

    def _advance(self, batch: list[Pending]) -> None:
        while self._errors_outside:
            self._supervisor.confine(self._errors_outside.pop(0))
        self.storage.check_room()
        self._supervisor.disk_room = self.storage.room
        self._supervisor.step(self._admitted(batch))
        if self._failure:
            is_fault = isinstance(self._failure, InternalError)
            log.info("that error has not come again" if is_fault else "the state can be saved again")
            self._failure = None

    def _admitted(self, batch: list[Pending]) -> list[Pending]:
        """Returns the inputs that the disk has room for, and refuses the rest.

        On a full disk the reserve is kept for stopping work, and for what the nodes report.
        """
        if not self.storage.why_full:
            # Edits that had to wait come first, or queued work would start with its old spec.
            waiting = self._waiting_folder
            self._waiting_folder = None
            is_outdated = any(isinstance(pending.given, inputs.FolderSeen) for pending in batch)
            return batch if waiting is None or is_outdated else [Pending(waiting, self._supervisor.generation), *batch]
        for pending in batch:
            given = pending.given
            if isinstance(given, inputs.FolderSeen):
                self._waiting_folder = inputs.FolderSeen(given.view)
            elif not isinstance(given, inputs.CommandGiven) or isinstance(given.command, _STOPS_WORK):
                continue
            pending.finish(NotSaved(self.storage.why_full, "nothing was changed; make room, or cancel what fills it"))
        return [pending for pending in batch if not pending.is_done]

    def _fail(self, error: Exception) -> None:
        """Stops all work for a while, after an exception that could not be confined."""
        if self.core:
            self._supervisor.drop_core()
        if self.storage.note(error):
            return
        if isinstance(error, sqlite3.OperationalError):
            failure = UserError(f"cannot save the state: {error}", "nothing was changed; try again once that is mended")
            self._paused_until = time.monotonic() + RETRY_INTERVAL
        else:
            failure = internal_error(error, "it cannot be traced to one job, file or node")
            has_recurred = time.monotonic() < self._paused_until + _LONGEST_PAUSE
            self._pause = min(2 * self._pause, _LONGEST_PAUSE) if has_recurred else RETRY_INTERVAL
            self._paused_until = time.monotonic() + self._pause
        if self._failure is None or failure.message != self._failure.message:
            is_ours = not isinstance(error, sqlite3.OperationalError)
            log.error("%s; nothing starts until that passes", failure.message, exc_info=error if is_ours else None)
        self._failure = failure

    def _carry_out(self, decisions: Decisions) -> None:
        assert self.core
        self.cluster = self.core.cluster
        hold = self.core.recovery_hold
        if hold and hold.superseded_by and hold.message != self._recovery_hold:
            log.error("%s", hold.message)
        self._recovery_hold = hold.message if hold else ""
        if log.isEnabledFor(logging.INFO):
            for event in decisions.changes.events:
                log.info("%s", _line(event))
        for hook in self.on_saved:
            try:
                hook(decisions)
            except Exception as error:
                log_fault(error, "the controller goes on")

    def _reset(self) -> None:
        for hook in self.on_reset:
            with logging_faults("the controller goes on"):
                hook()


def _line(event: Event) -> str:
    subject = f"{event.kind.lower()} {event.name}" + (f" ({event.job_id})" if event.job_id else "")
    return f"{subject} {event.reason}: {event.message} [{event.cause}]"
