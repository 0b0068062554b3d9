"""The attempts that a runner holds, from their grants to their results."""

from collections.abc import Callable

from msgspec.structs import replace

from orchestrator.model.protocol import messages
from orchestrator.model.protocol.messages import Ended, Ending, Grant, Returned, Started
from orchestrator.model.spec.resources import NOTHING, Resources
from orchestrator.model.spec.specs import NODE_TASKS, TaskKind
from orchestrator.model.states import Reason
from orchestrator.node.decisions.allocations import Held, Leftovers, NodeAllocation
from orchestrator.node.decisions.faults import Faults
from orchestrator.node.decisions.limits import LimitPolicy
from orchestrator.node.decisions.outbox import Outbox
from orchestrator.node.decisions.ports import Ports
from orchestrator.node.decisions.recovery import verdict
from orchestrator.node.decisions.work_keeping import WorkKeeper
from orchestrator.node.executor import (
    AttemptReport,
    CannotLaunch,
    Cleared,
    HandedBack,
    Launch,
    Lingering,
    Postponed,
    Running,
)
from orchestrator.node.ledger import Accepted, LeftBehind, Result, Spawned, Starting

_LastReport = Ended | Lingering | Postponed | HandedBack | None


class Attempts:
    def __init__(self, allocations: dict[int, NodeAllocation], ports: Ports, outbox: Outbox, faults: Faults) -> None:
        self.held: dict[int, Held] = {}
        self.node = ""
        self.gpus: list[str] = []
        self.limits = LimitPolicy()
        self.work = WorkKeeper(ports)
        self._allocations = allocations
        self._clock = ports.clock
        self._executor = ports.executor
        self._ledger = ports.ledger
        self._health = ports.health
        self._log_path = ports.log_path
        self._outbox = outbox
        self._faults = faults
        self._abandoned: dict[int, Held] = {}  # those that an exception is to fail

    def accept(self, grant: Grant) -> None:
        """Queues a new grant in its allocation, or answers at once if it cannot run there."""
        allocation = self._allocations[grant.allocation_id]
        if cause := allocation.fault or allocation.task_faults.get(grant.task_id):
            self.report_result(self.internal_failure(grant.id, cause))
            return
        held = Held(grant, allocation.launchers[grant.task_id], allocation, self._clock.monotonic())
        self.held[grant.id] = allocation.held[grant.id] = held
        if held.kind is TaskKind.RELEASE:
            allocation.releases.append(held)
        elif allocation.is_over:
            self._finish(Returned(grant.id))
        elif held.kind in NODE_TASKS:
            allocation.backlog.appendleft(held)
        else:
            allocation.backlog.append(held)

    def stop(self, held: Held, grace_period: float) -> None:
        held.stopped = True
        if held.slot is None:
            self.give_back(held)
        else:
            stop_signal = held.launcher.definition.program.stop_signal
            self._executor.stop(held.slot, messages.Stop(held.grant.id, grace_period), held.process, stop_signal)

    def recall(self, held: Held) -> None:
        held.is_recalled = True
        if held.slot is None:
            self.give_back(held)
        elif len(held.slot.attempt_ids) > 1:
            self._executor.recall(held.slot, held.grant.id)

    def give_back(self, held: Held) -> None:
        """Returns a grant that has not gone to a slot."""
        held.allocation.dequeue(held)
        if not held.fault:
            self._confined(held, self._finish, Returned(held.grant.id))

    def give_back_stranded(self) -> None:
        """Returns the jobs that wait for cores which only a controller could give, or the runner would never exit."""
        ahead = [held for held in self.held.values() if held.grant.is_ahead]
        if all(held.allocation.awaits_cores for held in ahead):
            for held in ahead:
                self.give_back(held)

    def clear_out(self, allocation: NodeAllocation, eviction: Reason | None) -> None:
        """Stops all that the allocation holds but its NodeRelease."""
        for held in list(allocation.held.values()):
            if held.kind is not TaskKind.RELEASE and not held.stopped:
                held.eviction = eviction
                self._confined(held, self.stop, held, allocation.grace_period)

    def start(self, now: float) -> float | None:
        """Starts all that there is room for. Returns when it next needs calling."""
        held_before = len(self.held)
        for allocation in self._allocations.values():
            while not self._health.health_error and (first := allocation.next_to_start()):
                if self._faults.health_error and first.kind is not TaskKind.RELEASE:
                    break
                series = allocation.take_series()
                try:
                    self._launch(allocation, series)
                except Exception as error:
                    cause = self._faults.log("starting a task", error)
                    for held in series:
                        self.abandon(held, cause)
        return now if len(self.held) != held_before else None

    def _launch(self, allocation: NodeAllocation, series: list[Held]) -> None:
        """Prepares a series, records that it is starting, and only then starts it."""
        first = series[0]
        gpus = allocation.gpus_for(first)
        cpus = self.limits.cpus_for(first, self.held.values())
        try:
            first.launcher.check_files()
            launches = {held: launch for held in series if (launch := self._prepare(held, gpus))}
            if not launches:
                return
            slot = self._executor.reserve(first.launcher, [held.grant.id for held in launches])
        except OSError as error:
            allocation.backlog.extendleft(
                held for held in reversed(series) if held.grant.id in self.held and not held.fault
            )
            self._health.could_not_start(f"cannot start a task: {error}")
            return
        for held, launch in launches.items():
            held.slot = slot
            held.gpus = gpus
            held.cpus = cpus
            held.files = launch.files
        now = self._clock.time()
        grace_period = first.launcher.definition.grace_period
        starts = [
            Starting(attempt_id, now, slot.identity, grace_period, follows=place > 0)
            for place, attempt_id in enumerate(slot.attempt_ids)
        ]
        if why := self.work.note_launch(list(launches)):
            self._health.could_not_start(why)
        if why or not self._ledger.add(*starts):
            self._executor.unreserve(slot)
            for held in reversed(launches):
                held.leave_slot()
                self._postpone(held)
            return
        allocation.used += first.takes
        if first.kind is TaskKind.PREP:
            allocation.was_prepared = True
        self._executor.start(slot, [self.limits.applied_to(one, held.grant, cpus) for held, one in launches.items()])

    def _prepare(self, held: Held, gpus: list[str]) -> Launch | None:
        """Works out an attempt's command, or fails the attempt and returns None. Raises OSError."""
        try:
            return held.launcher.prepare(held.grant, gpus if self.gpus else None, self._ledger.marker(held.grant.id))
        except CannotLaunch as error:
            now = self._clock.time()
            self._finish(Ended(held.grant.id, Ending.FAILED, now, now, None, error.reason, error.message))
        except OSError:
            raise
        except Exception as error:
            self.abandon(held, self._faults.log("preparing a task", error))
        return None

    def _postpone(self, held: Held) -> None:
        """Takes back a recorded start that did not happen, and queues the grant again if it is still wanted."""
        self._ledger.add(Accepted([held.grant.id]))
        held.allocation.backlog.appendleft(held)
        if held.stopped or held.is_recalled:
            self.give_back(held)

    def take_report(self, attempt_id: int, report: AttemptReport) -> None:
        """Takes the executor's word of an attempt."""
        held = self.held.get(attempt_id)
        if held is None or isinstance(report, Cleared):  # what a NodePrep left behind is gone
            self._ledger.add(LeftBehind(attempt_id, None))
            for allocation in self._allocations.values():
                if allocation.leftovers and allocation.leftovers.attempt_id == attempt_id:
                    allocation.leftovers = None
            return
        self._confined(held, self._on_attempt_report, held, report)

    def _on_attempt_report(self, held: Held, report: Running | messages.Up | _LastReport) -> None:
        attempt_id = held.grant.id
        if isinstance(report, Running):
            held.started = Started(attempt_id, report.at, held.files if report.has_streams else {})
            held.process = report.process
            self._outbox.report(held.started)
            if report.process:
                self._ledger.add(Spawned(attempt_id, report.process))
        elif isinstance(report, messages.Up):
            held.is_up = True
            self._outbox.report(report)
        else:
            self._on_end(held, report)

    def _on_end(self, held: Held, report: _LastReport) -> None:
        """Frees the room of an attempt that has left its slot, and finishes it or queues it again."""
        if isinstance(report, Lingering) and held.slot:
            held.allocation.leftovers = Leftovers(held.grant.id, held.slot)
            self._ledger.add(LeftBehind(held.grant.id, self._ledger.held[held.grant.id]))
        if isinstance(report, Lingering) or not (held.slot and held.slot.attempt_ids):  # a series takes room once
            held.allocation.used -= held.takes
        fault = held.fault or (held.slot.fault if held.slot else "")
        held.leave_slot()
        if not isinstance(report, HandedBack | Postponed):
            held.allocation.is_unused = False
        if held.fault and isinstance(report, HandedBack | Postponed):
            self.abandon(held, held.fault)
        elif isinstance(report, HandedBack):
            self._postpone(held)
        elif isinstance(report, Postponed):
            self._postpone(held)
            self._health.could_not_start(report.why)
        elif report is None:
            result = verdict(self._ledger, self._executor, held.grant.id, "its slot process died")
            is_lost = isinstance(result, Ended) and result.ending is Ending.LOST
            if fault and (is_lost or (held.fault and isinstance(result, Returned))):
                self.abandon(held, fault)
            else:
                self._finish(result)
        elif isinstance(report, Lingering):
            self._finish(report.result)
        elif held.eviction and report.ending is Ending.STOPPED:
            self._finish(replace(report, ending=Ending.EVICTED, reason=held.eviction))
        else:
            self._finish(report)
            if held.grant.is_ahead and report.ending is Ending.SUCCEEDED:
                self._hand_on(held.allocation, held.grant.size)

    def _hand_on(self, allocation: NodeAllocation, size: Resources) -> None:
        """Ends an allocation whose work is done, and gives its cores to the oldest job that was granted ahead."""
        successor = next((other for other in self._allocations.values() if other.awaits_cores), None)
        if successor is None or successor.backlog[0].takes != size or allocation.held or allocation.is_over:
            return
        now = self._clock.monotonic()
        allocation.eviction = Reason.NOT_NEEDED
        allocation.has_handed_on = True
        allocation.resize(NOTHING, now)
        self._outbox.report(messages.Evicted(allocation.id, allocation.eviction, has_handed_on=True))
        successor.resize(size, now)

    def serve_waiting_jobs(self, cores_given: int) -> None:
        """Gives cores to the oldest jobs that were granted ahead, until `cores_given` are allocated on this node."""
        present = [one for one in self._allocations.values() if one.held or not one.is_told_to_leave]
        spare = cores_given - sum(max(allocation.size.cores, allocation.used.cores) for allocation in present)
        for allocation in (allocation for allocation in present if allocation.awaits_cores):
            size = allocation.backlog[0].takes
            if size.cores > spare:
                return
            allocation.resize(size, self._clock.monotonic())
            spare -= size.cores

    def _finish(self, result: Result) -> None:
        self.report_result(result)
        held = self.held.pop(result.id)
        del held.allocation.held[result.id]

    def report_result(self, result: Result) -> None:
        self._ledger.add(result)
        self.work.note_result(result)
        self._outbox.report(result)

    def _confined(self, held: Held, action: Callable[..., object], *arguments: object) -> None:
        """Does something for one attempt. An exception fails that attempt, and nothing else."""
        try:
            action(*arguments)
        except Exception as error:
            self.abandon(held, self._faults.log(f"looking after attempt {held.grant.id}", error))

    def abandon(self, held: Held, cause: str) -> None:
        """Has an attempt fail for an unexpected exception, once none of its processes is left."""
        held.fault = held.fault or cause
        held.allocation.is_unused = False
        held.allocation.dequeue(held)
        if held.slot and held.grant.id in held.slot.attempt_ids:
            self._executor.kill(held.slot)
        else:
            held.leave_slot()
            self._abandoned[held.grant.id] = held

    def fail_abandoned(self, now: float) -> float | None:
        """Reports the abandoned attempts whose processes are gone. Returns when it next needs calling."""
        if not self._abandoned:
            return None
        for held in list(self._abandoned.values()):
            if held.grant.id in self.held:
                held.allocation.recount()
                began = held.started.at if held.started else None
                # A result that is already on record stands.
                result = self._ledger.results.get(held.grant.id)
                self._finish(result or self.internal_failure(held.grant.id, held.fault, began))
            del self._abandoned[held.grant.id]
        return now  # their room is free

    def internal_failure(self, attempt_id: int, cause: str, began: float | None = None) -> Ended:
        remedy = f"requeue it to try again, and please report this with {self._log_path}"
        message = f"met an internal error on node {self.node}: {cause}; {remedy}"
        now = self._clock.time()
        return Ended(attempt_id, Ending.FAILED, began or now, now, None, Reason.INTERNAL_ERROR, message)
