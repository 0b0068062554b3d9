"""Tracks the filter programs that the core has asked the controller to run, and who waits for each answer."""

from typing import NamedTuple

from orchestrator.core.state.pending_filters import PendingAdmission
from orchestrator.model.protocol.filter_calls import FilterCall
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.policy import Filter
from orchestrator.model.spec.specs import Document
from orchestrator.model.values import parse_priority

Caller = PendingAdmission | int  # a submission, or the id of a job that is to be activated


class CallChanges(NamedTuple):
    started: list[FilterCall]
    canceled: list[int]


class FilterCalls:
    def __init__(self) -> None:
        self._last_id = 0
        self._callers: dict[int, Caller] = {}
        self._started: dict[int, FilterCall] = {}
        self._canceled: list[int] = []

    def start(
        self, caller: Caller, program: Filter, document: Document, record: JobRecord, arguments: list[str] | None = None
    ) -> int:
        """Has a filter run on a job. Returns the id of the call."""
        priority = parse_priority(document["spec"].get("priority", "Normal"))
        status = {"id": record.id, "owner": record.source.owner, "state": record.state.value, "priority": priority}
        self._last_id += 1
        self._callers[self._last_id] = caller
        self._started[self._last_id] = FilterCall(self._last_id, program, document, status, arguments)
        return self._last_id

    def cancel(self, call: int | None) -> None:
        """Stops a call, unless it has been answered. The controller never hears of one that it had yet to be given."""
        if call is None or self._callers.pop(call, None) is None:
            return
        if self._started.pop(call, None) is None:
            self._canceled.append(call)

    def finish(self, call: int) -> Caller | None:
        """Forgets a call that has been answered. Returns who waits for it, or None if it was canceled."""
        return self._callers.pop(call, None)

    def take_changes(self) -> CallChanges:
        """Returns the calls that were started and canceled since this was last called."""
        changes = CallChanges(list(self._started.values()), self._canceled)
        self._started = {}
        self._canceled = []
        return changes
