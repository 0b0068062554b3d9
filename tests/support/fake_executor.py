"""An executor with no processes. An attempt runs until the test ends it."""

from collections import deque
from dataclasses import dataclass, field

from orchestrator.host.identity import Identity
from orchestrator.model.protocol.messages import Define, Ended, Ending, Grant, Returned
from orchestrator.model.spec.limits import LimitSupport
from orchestrator.model.spec.specs import NODE_TASKS
from orchestrator.model.states import Reason
from orchestrator.node.executor import Cleared, HandedBack, Launch, Limits, Lingering, Running

_REASONS = {Ending.SUCCEEDED: Reason.SUCCEEDED, Ending.FAILED: Reason.EXIT_CODE, Ending.LOST: Reason.NODE_LOST}
_EXIT_CODES = {Ending.SUCCEEDED: 0, Ending.FAILED: 1}


@dataclass(eq=False)
class Attempt:
    runner: object
    grant: Grant
    definition: Define
    started: bool = False
    stop_grace: float | None = None
    limits: Limits | None = None

    @property
    def kind(self):
        return self.definition.program.kind

    @property
    def is_work(self):
        return self.kind not in NODE_TASKS

    @property
    def label(self):
        task = f"{self.definition.job}/{self.definition.task}"
        return task if self.definition.program.kind == "basic" else f"{task}/{self.grant.index}"


@dataclass(eq=False)
class _Slot:
    attempt_ids: deque[int]
    identity: Identity
    fault: str = ""
    is_announced: bool = False
    is_cut_short: bool = False  # by an order that it has yet to answer
    attempts: deque[Attempt] = field(default_factory=deque)  # the one that runs, and those behind it
    journal: dict[Attempt, Ended] = field(default_factory=dict)  # results that the runner has not been given


class _Launcher:
    def __init__(self, executor, definition):
        self.definition = definition
        self._executor = executor

    def check_files(self):
        pass

    def prepare(self, grant, gpus, marker):
        self._executor.prepared[grant.id] = Attempt(self._executor.runner, grant, self.definition)
        kind = self.definition.program.kind
        return Launch(grant.id, [], {}, "/", None, {}, {}, None, "SIGTERM", 0, frozenset(), kind, None)


class FakeExecutor:
    """Keeps a slot's side of the executor interface.

    Usually each attempt is announced as it starts, which hands back the rest of its series. While `runs_series` is
    set, a series goes on in silence until it is over or something cuts it short, as it does for very short attempts.
    """

    def __init__(self, runner):
        self.runner = runner
        self.runs_series = False
        self.has_cgroups = False
        self.uses_cgroups = False
        self.prepared = {}
        self.slots = []

    @property
    def running(self):
        return [slot.attempts[0] for slot in self.slots if slot.attempts]

    @property
    def unreported(self):
        """The attempts of a series that have ended, and whose results a power cut would lose."""
        return [attempt for slot in self.slots for attempt in slot.journal]

    # What the runner asks

    def define(self, welcome, definition):
        return _Launcher(self, definition)

    def set_enforcing(self, is_on):
        self.uses_cgroups |= is_on and self.has_cgroups

    def limit_support(self):
        if self.uses_cgroups:
            return LimitSupport("cgroup", "cgroup", self.runner.rig.cpus)
        return LimitSupport("watch", "affinity", self.runner.rig.cpus)

    def container_runtimes(self):
        return []

    def set_low_priority(self, is_low):
        pass

    def reserve(self, launcher, attempt_ids):
        return _Slot(deque(attempt_ids), Identity(attempt_ids[0], 0))

    def unreserve(self, slot):
        slot.attempt_ids.clear()

    def start(self, slot, launches):
        for launch in launches:
            self.prepared[launch.id].limits = launch.limits
        slot.attempts.extend(self.prepared.pop(launch.id) for launch in launches)
        self.slots.append(slot)
        self._start_next(slot)
        if not self.runs_series or len(launches) == 1:
            self._announce(slot)

    def recall(self, slot, attempt_id):
        slot.is_cut_short = True

    def stop(self, slot, order, process, stop_signal):
        slot.is_cut_short = True
        if slot.attempts[0].grant.id == order.id:
            slot.attempts[0].stop_grace = order.grace_period

    def stop_leftovers(self, slot, order):
        slot.is_cut_short = True

    def kill(self, slot):
        raise AssertionError("only an unexpected exception has a slot killed")

    def clean_up(self, now):
        """Has the slots answer the orders that they have been given since the last turn."""
        for slot in [slot for slot in self.slots if slot.is_cut_short]:
            slot.is_cut_short = False
            if slot.attempts:
                self._announce(slot)
            else:
                self.slots.remove(slot)
                self._report(slot.attempt_ids.popleft(), Cleared())

    def advance_stops(self, now):
        return now if any(slot.is_cut_short for slot in self.slots) else None

    def recover(self, ledger):
        pass

    def result(self, start, why_lost):
        (slot,) = [slot for slot in self.slots if start.id in slot.attempt_ids]
        for ended in slot.journal.values():
            if ended.id == start.id:
                return ended
        if slot.attempts[0].grant.id != start.id:
            return Returned(start.id)
        return self._ended(slot.attempts[0], Ending.LOST)

    # What the test does

    def end(self, attempt, ending, leaves_processes=False):
        (slot,) = [slot for slot in self.slots if slot.attempts and slot.attempts[0] is attempt]
        ended = self._ended(attempt, ending)
        if len(slot.attempts) > 1 and not slot.is_cut_short:
            slot.journal[slot.attempts.popleft()] = ended
            self._start_next(slot)
            return
        self._catch_up(slot)
        slot.attempts.clear()
        slot.is_cut_short = False
        if leaves_processes:
            self._report(attempt.grant.id, Lingering(ended))
        else:
            self.slots.remove(slot)
            self._report(slot.attempt_ids.popleft(), ended)

    def _start_next(self, slot):
        slot.attempts[0].started = True
        self.runner.rig.starts.append(slot.attempts[0])

    def _announce(self, slot):
        if not slot.is_announced:
            slot.is_announced = True
            self._catch_up(slot)
            self._report(slot.attempt_ids[0], Running(self.runner.rig.now.wall, None))

    def _catch_up(self, slot):
        """Reports the results so far, and hands back the attempts that have not started."""
        for ended in slot.journal.values():
            self._report(slot.attempt_ids.popleft(), ended)
        slot.journal.clear()
        handed_back = HandedBack(len(slot.attempts) - 1)
        for _ in range(handed_back.count):
            slot.attempts.pop()
            self._report(slot.attempt_ids.pop(), handed_back)

    def _ended(self, attempt, ending):
        rig = self.runner.rig
        began = rig.now.wall - rig.task_duration
        reason = _REASONS.get(ending, Reason.CANCELED)
        sheets = {name: rig.sheets[name].encode() for name in attempt.definition.program.sheets}
        code = _EXIT_CODES.get(ending)
        return Ended(attempt.grant.id, ending, began, rig.now.wall, code, reason, ending.value, sheets=sheets)

    def _report(self, attempt_id, report):
        self.runner.machine.take_report(attempt_id, report)
