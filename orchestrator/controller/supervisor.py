"""Feeds the core and saves what it decides, and confines an exception to whatever caused it.

An exception may leave the core half changed, so the core is dropped with all that it had not yet saved, and another is
built from the store. The exception names the job, file or node that was being worked on. That one is quarantined, and
the inputs are given again. If it names nothing that can be quarantined, the input itself is to blame: a command is
refused, and a file or node is quarantined. Each failure sets one more thing aside, so this cannot go on for ever.
"""

import sqlite3
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.controller.fault_log import log_fault
from orchestrator.core.engine import Core, Decisions, Now, Quarantines, inputs
from orchestrator.model.disk import DiskRoom
from orchestrator.model.errors import UserError
from orchestrator.model.faults import Culprit, culprits_of, internal_error, is_refusal
from orchestrator.model.folder import FolderView, ManifestFile
from orchestrator.model.records.transfers import Archive, Changes
from orchestrator.store.damage import is_damage

_ONE_AT_A_TIME_FOR = 30.0  # after a failure that named nothing, so that the input is alone when it comes again
_FIRST_NODE_PAUSE = 2.0
_LONGEST_NODE_PAUSE = 3600.0


class NotSaved(UserError):
    """The input was dropped, with all that followed from it."""


class Pending(Struct, eq=False):
    """An input on its way through the core."""

    given: inputs.Input[Any]
    generation: int  # of the core that it was meant for
    outcome: object = None  # the core's answer, or a UserError
    is_done: bool = False
    found_no_file: bool = False  # it failed once, and no file could be shown to be the cause

    def finish(self, outcome: object) -> None:
        self.outcome = outcome
        self.is_done = True


class _Retry(Struct):
    due: float
    pause: float
    is_pending: bool = True


class Supervisor:
    """Owns the core, and replaces it after an exception.

    Its methods raise only what cannot be confined: a failing store, or an exception that no input brought about.
    """

    def __init__(
        self,
        load_core: Callable[[Quarantines], Core],
        archive: Archive,
        save: Callable[[Changes], None],
        clock: Callable[[], Now],
    ) -> None:
        self.core: Core | None = None
        self.generation = 0
        self.disk_room = DiskRoom.ENOUGH
        self.on_saved: Callable[[Decisions], None] = lambda decisions: None
        self.on_dropped: Callable[[], None] = lambda: None  # whoever fed the core must start over
        self._load_core = load_core
        self._archive = archive
        self._save = save
        self._clock = clock
        self._quarantines = Quarantines()
        self._admission_blocked = ""
        self._one_at_a_time_until = 0.0
        self._disconnections: list[Pending] = []  # those of the last batch that was given one input at a time
        self._node_retries: dict[str, _Retry] = {}

    def step(self, batch: list[Pending]) -> None:
        """Gives each input its outcome, in as few commits as it can."""
        if len(batch) > 1 and self._clock().monotonic < self._one_at_a_time_until:
            self._disconnections = [one for one in batch if isinstance(one.given, inputs.NodeDisconnected)]
            for pending in batch:
                self._apply([pending])
        else:
            self._apply(batch)

    def running_core(self) -> Core:
        while self.core is None:
            try:
                core = self._load_core(self._quarantines.copy())
                core.block_admission(self._admission_blocked)
                self._commit(core, [])
            except Exception as error:
                if not self._quarantine_culprit(error, []):
                    raise
        return self.core

    @property
    def quarantined_nodes(self) -> list[str]:
        return sorted(self._quarantines.nodes)

    def seconds_to_next_timer(self) -> float | None:
        assert self.core
        now = self._clock()
        waits = [max(retry.due - now.monotonic, 0.0) for retry in self._node_retries.values() if retry.is_pending]
        if (wait := self.core.seconds_to_next_timer(now)) is not None:
            waits.append(wait)
        return min(waits, default=None)

    def confine(self, error: Exception) -> None:
        """Quarantines the culprit of an exception that was raised outside the core, and starts over."""
        self._quarantine_culprit(error, [])
        self.drop_core()

    def drop_core(self) -> None:
        self.core = None
        self.generation += 1
        self.on_dropped()

    def _apply(self, batch: list[Pending]) -> None:
        suspects: list[Culprit] = []  # quarantined for this batch
        while True:
            core = self.running_core()
            batch = self._still_meaningful(batch)
            try:
                self._commit(core, batch)
                return
            except Exception as error:
                self.drop_core()
                if _is_storage_fault(error):
                    raise
                if culprit := self._quarantine_culprit(error, batch):
                    suspects.append(culprit)
                    if culprit.kind == "File":  # if they were at fault by themselves, they will fail again
                        self._acquit(suspects)
                elif not batch:
                    raise
                else:
                    self._acquit(suspects)
                    self._blame_inputs(batch, error, core.files_applied)
                    return

    def _still_meaningful(self, batch: list[Pending]) -> list[Pending]:
        for pending in batch:
            if isinstance(pending.given, inputs.FOR_ONE_CORE) and pending.generation != self.generation:
                pending.finish(NotSaved("the controller has started over"))
        return [pending for pending in batch if not pending.is_done]

    def _commit(self, core: Core, batch: list[Pending]) -> None:
        core.set_disk_room(self._clock(), self.disk_room)
        self._release_due_nodes(core)
        outcomes = [self._outcome(core, pending.given) for pending in batch]
        try:
            decisions = core.decide(self._clock())
            self._save(decisions.changes)
        except Exception as error:
            # A scheduled run that was never saved cannot be quarantined, but the run that holds its schedule can.
            earlier = (core.scheduled_before(culprit.key) for culprit in culprits_of(error))
            culprits_of(error).extend([Culprit("Job", job_id) for job_id in earlier if job_id])
            raise
        self.core = core
        carried = core.note_saved()
        self._quarantines = carried.quarantines
        self._admission_blocked = carried.admission_blocked
        for pending, outcome in zip(batch, outcomes, strict=True):
            pending.finish(outcome)
        self.on_saved(self._without_stale_orders(core, decisions))

    def _without_stale_orders(self, core: Core, decisions: Decisions) -> Decisions:
        """Drops the orders for each node whose disconnection is later in the batch, as it may have reconnected."""
        unheard = [pending.given for pending in self._disconnections if not pending.is_done]
        if not unheard:
            return decisions
        closed = {
            given.node
            for given in unheard
            if isinstance(given, inputs.NodeDisconnected) and core.has_joined(given.node) == given.is_remote
        }
        return decisions._replace(orders={node: some for node, some in decisions.orders.items() if node not in closed})

    def _outcome(self, core: Core, given: inputs.Input[Any]) -> object:
        try:
            return core.handle(self._clock(), given)
        except Exception as error:
            if is_refusal(error):
                return error
            if isinstance(given, inputs.ExplanationAsked) and not culprits_of(error) and not _is_storage_fault(error):
                log_fault(error, "the question is refused")  # it has changed nothing, so the core is sound
                return internal_error(error)
            raise

    def _quarantine_culprit(self, error: Exception, batch: list[Pending]) -> Culprit | None:
        """Quarantines the innermost culprit that is not yet there, and returns it."""
        if _is_storage_fault(error):
            return None
        if culprit := self._quarantines.add_first(error, _view_in(batch), self._archive):
            log_fault(error, f"{culprit.kind.lower()} {culprit.key} is quarantined")
        return culprit

    def _acquit(self, suspects: list[Culprit]) -> None:
        """Releases the jobs and nodes whose quarantine did not help."""
        for suspect in suspects:
            self._quarantines.remove(suspect)

    def _blame_inputs(self, batch: list[Pending], error: Exception, files_applied: list[str]) -> None:
        if len(batch) > 1:
            self._one_at_a_time_until = self._clock().monotonic + _ONE_AT_A_TIME_FOR
            for pending in batch:
                self._apply([pending])
            return
        (pending,) = batch
        if isinstance(pending.given, inputs.FolderSeen):
            self._blame_folder(pending, pending.given.view, error, files_applied)
        elif isinstance(pending.given, inputs.NodeInput):
            culprits_of(error)[:] = [Culprit("Node", pending.given.node)]
            self._quarantine_culprit(error, batch)
            self._plan_retry(pending.given.node.lower())
            pending.finish(NotSaved("the node is quarantined"))
        else:
            log_fault(error, f"the input {type(pending.given).__name__} is refused")
            pending.finish(internal_error(error, "nothing was changed"))

    def _plan_retry(self, node: str) -> None:
        """Sets when a quarantined node is tried again, ever less often. Only the timing showed it to be at fault."""
        now = self._clock().monotonic
        last = self._node_retries.get(node)
        is_repeat = last is not None and now < last.due + _LONGEST_NODE_PAUSE
        pause = min(2 * last.pause, _LONGEST_NODE_PAUSE) if last and is_repeat else _FIRST_NODE_PAUSE
        self._node_retries[node] = _Retry(now + pause, pause)

    def _release_due_nodes(self, core: Core) -> None:
        for node, retry in self._node_retries.items():
            if retry.is_pending and retry.due <= self._clock().monotonic:
                retry.is_pending = False
                self._quarantines.remove(Culprit("Node", node))
                core.release_node(node)

    def _blame_folder(self, pending: Pending, view: FolderView, error: Exception, files_applied: list[str]) -> None:
        """Quarantines the file at fault or else the whole view, and has the view applied again."""
        suspects = [] if pending.found_no_file else files_applied
        sound = self._count_sound(view, suspects) if suspects and self._can_apply(view, without=suspects) else None
        if sound == len(suspects):
            # The fault needs something that the new core lacks, such as a connected node. It will show again then.
            pending.found_no_file = True
            self._apply([pending])
            return
        culprits_of(error)[:] = [] if sound is None else [Culprit("File", suspects[sound])]
        if self._quarantine_culprit(error, [pending]) is None:
            if not self._quarantines.add_folder(view, error):
                pending.finish(internal_error(error, "the folder was not applied"))
                return
            log_fault(error, "the folder is quarantined")
        self.drop_core()
        self._apply([pending])

    def _count_sound(self, view: FolderView, suspects: list[str]) -> int:
        """Finds by halving how many of the first suspects can be applied. Their order puts policy before jobs."""
        sound = 0
        faulty = len(suspects) + 1
        while faulty - sound > 1:
            middle = (sound + faulty) // 2
            if self._can_apply(view, without=suspects[middle:]):
                sound = middle
            else:
                faulty = middle
        return sound

    def _can_apply(self, view: FolderView, without: list[str]) -> bool:
        """Applies the view as if those files were still being written, and returns whether that went well."""
        partial = replace(view, files=view.files | {path: ManifestFile(path, settled=False) for path in without})
        core = self.running_core()
        try:
            self._commit(core, [Pending(inputs.FolderSeen(partial), self.generation)])
        except Exception as error:
            self.drop_core()
            if _is_storage_fault(error):
                raise
            return False
        return True


def _view_in(batch: list[Pending]) -> FolderView | None:
    return next((pending.given.view for pending in batch if isinstance(pending.given, inputs.FolderSeen)), None)


def _is_storage_fault(error: Exception) -> bool:
    return isinstance(error, sqlite3.OperationalError | NotSaved) or is_damage(error)
