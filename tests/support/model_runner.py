"""A runner with no processes. It keeps the real one's side of the protocol, and the test says when things happen."""

from collections import Counter
from dataclasses import dataclass

from orchestrator.model import messages
from orchestrator.model.messages import Ending
from orchestrator.model.resources import NOTHING
from orchestrator.model.states import Reason

_REASONS = {Ending.SUCCEEDED: Reason.SUCCEEDED, Ending.FAILED: Reason.EXIT_CODE, Ending.LOST: Reason.NODE_LOST}


@dataclass
class Held:
    grant: messages.Grant
    definition: messages.Define
    started: bool = False
    stop_grace: float | None = None

    @property
    def label(self):
        task = f"{self.definition.job}/{self.definition.task}"
        return task if self.definition.program.family == "basic" else f"{task}/{self.grant.index}"


class ModelRunner:
    def __init__(self):
        self.boots = 0
        self.last_grant = 0
        self.held = {}
        self.stays = {}
        self.definitions = {}
        self.results = {}
        self.batches = {}
        self.pending = []
        self.starts = []
        self.task_duration = 1.0

    @property
    def running(self):
        return [held for held in self.held.values() if held.started]

    @property
    def start_counts(self):
        return Counter(held.label for held in self.starts)

    def hello(self):
        self.pending, self.batches = [], {}
        reports = [messages.Started(held.grant.id, 0.0) for held in self.running] + list(self.results.values())
        return messages.Hello(1, 1, f"spool-{self.boots}", self.last_grant, list(self.held), self._batch(reports))

    def flush(self):
        reports, self.pending = self.pending, []
        return self._batch(reports)

    def obey(self, order):
        match order:
            case messages.Stay():
                self.stays[order.id] = order
            case messages.Define():
                assert order.stay_id in self.stays
                self.definitions[order.stay_id, order.task_id] = order
            case messages.Grant() if order.id > self.last_grant:
                self.last_grant = order.id
                self.held[order.id] = Held(order, self.definitions[order.stay_id, order.task_id])
            case messages.Recall() | messages.Stop() if order.id in self.held and not self.held[order.id].started:
                self._finish(messages.Returned(order.id))
            case messages.Stop() if order.id in self.held:
                self.held[order.id].stop_grace = order.grace_period
            case messages.Leave():
                assert all(held.grant.stay_id != order.stay_id for held in self.held.values())
                self.stays.pop(order.stay_id, None)
                self.pending.append(messages.Left(order.stay_id))
            case messages.Acknowledge():
                for attempt_id in self.batches.pop(order.number, ()):
                    self.results.pop(attempt_id, None)

    def start_what_fits(self):
        blocked = set()
        for held in self.held.values():
            stay_id = held.grant.stay_id
            if held.started or stay_id in blocked:
                continue
            used = sum((other.grant.size for other in self.running if other.grant.stay_id == stay_id), NOTHING)
            if held.grant.size.times_in(self.stays[stay_id].size - used):
                held.started = True
                self.starts.append(held)
                self.pending.append(messages.Started(held.grant.id, 0.0))
            else:
                blocked.add(stay_id)

    def end(self, held, ending):
        code = {Ending.SUCCEEDED: 0, Ending.FAILED: 1}.get(ending)
        reason = _REASONS.get(ending, Reason.CANCELED)
        self._finish(messages.Ended(held.grant.id, ending, 0.0, self.task_duration, code, reason, ending.value))

    def crash(self):
        for held in list(self.held.values()):
            self.end(held, Ending.LOST) if held.started else self._finish(messages.Returned(held.grant.id))
        self.stays, self.definitions = {}, {}

    def reboot(self):
        self.boots += 1
        self.held, self.stays, self.definitions = {}, {}, {}

    def _finish(self, result):
        del self.held[result.id]
        self.results[result.id] = result
        self.pending.append(result)

    def _batch(self, reports):
        number = max(self.batches, default=0) + 1
        self.batches[number] = [r.id for r in reports if isinstance(r, messages.Ended | messages.Returned)]
        return messages.Reports(number, reports)
