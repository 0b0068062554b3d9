"""The attempts that have been granted and have not ended. Each change is checked, indexed and saved."""

from collections.abc import Mapping
from typing import Literal

from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job import Job
from orchestrator.core.state.outbox import Outbox
from orchestrator.model.protocol.fingerprints import Fingerprint
from orchestrator.model.protocol.messages import Ended, Started
from orchestrator.model.records.jobs import Attempt, StopRequest
from orchestrator.model.records.result_files import ResultFiles, ResultFilesRow
from orchestrator.model.states import Reason, State


class AttemptTable:
    def __init__(self, jobs: Mapping[int, Job], allocations: Mapping[int, NodeAllocation], outbox: Outbox) -> None:
        self._jobs = jobs
        self._allocations = allocations
        self._outbox = outbox
        self._attempts: dict[int, Attempt] = {}
        self.by_id: Mapping[int, Attempt] = self._attempts

    def load(self, attempt: Attempt) -> None:
        """Indexes an attempt that is already stored."""
        job = self._jobs[attempt.job_id]
        task = job.tasks[attempt.task_id]
        self._attempts[attempt.id] = attempt
        task.active_attempts[attempt.subtask] = attempt
        if not task.is_work:
            self._allocations[attempt.allocation_id].node_task_attempts[attempt.id] = attempt
            return
        job.active_attempts[attempt.id] = attempt
        job.attempt_widths[attempt.size.cores] = job.attempt_widths.get(attempt.size.cores, 0) + 1
        if attempt.other_parts:
            job.spanning_attempts[attempt.id] = attempt
        self._allocations[attempt.allocation_id].granted += attempt.size
        for part in attempt.other_parts:
            self._allocations[part.allocation_id].granted += part.size

    def add(self, attempt: Attempt) -> None:
        self.load(attempt)
        self._outbox.save_attempt(attempt)

    def reopen(self, attempt: Attempt) -> None:
        """Puts back an attempt that was recorded as lost, and turns out not to be."""
        self.load(attempt)
        self._outbox.reopen_attempt(attempt)

    def replace_ended(self, attempt: Attempt) -> None:
        """Has an attempt take the place in the history of the one with its number that was recorded as lost."""
        self._outbox.reopen_attempt(attempt)

    def withdraw(self, attempt: Attempt) -> None:
        """Forgets an attempt that never started."""
        self._remove(attempt)
        self._outbox.delete_attempt(attempt)

    def start(self, attempt: Attempt, report: Started) -> None:
        attempt.move_to(State.RUNNING)
        attempt.reason = Reason.RUNNING
        attempt.started_at = report.at
        attempt.files = report.files
        self._outbox.save_attempt(attempt)

    def end(self, attempt: Attempt, report: Ended) -> None:
        """Frees what an attempt used, and records its runner's report. `conclude` then says what that amounts to."""
        if self._attempts.get(attempt.id) is attempt:  # the NodeRelease of a lost allocation is not in the table
            self._remove(attempt)
        attempt.started_at = report.started_at
        attempt.ended_at = report.ended_at
        attempt.exit_code = report.exit_code
        attempt.message = report.message
        attempt.last_line = report.last_line
        attempt.cpu_time = report.cpu_time
        attempt.peak_memory = report.peak_memory
        attempt.files = report.files or attempt.files
        attempt.stamps = report.stamps
        attempt.as_rendered = report.as_rendered
        attempt.reason = report.reason or Reason.NODE_LOST
        self._outbox.save_attempt(attempt)

    def conclude(self, attempt: Attempt, state: State) -> None:
        """Gives an attempt its final state. Raises IllegalTransition if it already has another."""
        attempt.move_to(state)
        self._outbox.save_attempt(attempt)

    def keep_fingerprints(self, attempt: Attempt, fingerprints: list[Fingerprint], is_remake: bool) -> None:
        """Records where a successful attempt made its result and from what, in a record that outlasts its own."""
        record = ResultFiles(attempt.number, attempt.node, attempt.is_remote, fingerprints, is_remake)
        self._outbox.save_result_files([ResultFilesRow(attempt.job_id, attempt.task_id, attempt.subtask, record)])

    def keep_item(self, attempt: Attempt, item: object) -> None:
        """Notes an attempt's item, unless it has kept the one with which it was granted."""
        if attempt.item is None:
            attempt.item = item
            self._outbox.save_attempt(attempt)

    def set_reason(self, attempt: Attempt, reason: Reason, message: str) -> None:
        attempt.reason = reason
        attempt.message = message
        self._outbox.save_attempt(attempt)

    def charge(self, attempt: Attempt, allowance: Literal["retries", "taskRetryCount"]) -> None:
        """Records which allowance pays for the attempt after this one."""
        attempt.charged_to = allowance
        self._outbox.save_attempt(attempt)

    def request_stop(self, attempt: Attempt, stop_request: StopRequest) -> None:
        attempt.stop_request = stop_request
        self._outbox.save_attempt(attempt)

    def note_kill_time(self, attempt: Attempt, kill_at: float) -> None:
        """Records when an attempt that is told to stop will be killed. Telling it again gives it no more time."""
        if attempt.kill_at is None or kill_at < attempt.kill_at:
            attempt.kill_at = kill_at
            self._outbox.save_attempt(attempt)

    def evict(self, attempt: Attempt, reason: Reason) -> None:
        attempt.eviction = reason
        self._outbox.save_attempt(attempt)

    def recall(self, attempt: Attempt) -> None:
        attempt.recalled = True
        self._outbox.save_attempt(attempt)

    def note_redefined(self, attempt: Attempt) -> None:
        """Saves a waiting NodeRelease that has been stamped anew, since it will run as the job now defines it."""
        self._outbox.save_attempt(attempt)

    def mark_stale(self, attempt: Attempt) -> None:
        """Records that the attempt's result will be outdated from the start."""
        attempt.stale = True
        self._outbox.save_attempt(attempt)

    def mark_item_corrected(self, attempt: Attempt) -> None:
        """Has a failure of the attempt count as if it had come just before the edit that corrected its item."""
        attempt.revision = 0
        self._outbox.save_attempt(attempt)

    def drop_part(self, attempt: Attempt, allocation_id: int) -> None:
        """Forgets the attempt's part in an allocation that has been lost."""
        attempt.other_parts = [part for part in attempt.other_parts if part.allocation_id != allocation_id]
        self._outbox.save_attempt(attempt)

    def _remove(self, attempt: Attempt) -> None:
        job = self._jobs[attempt.job_id]
        del self._attempts[attempt.id]
        del job.tasks[attempt.task_id].active_attempts[attempt.subtask]
        job.request_review()
        if self._allocations[attempt.allocation_id].node_task_attempts.pop(attempt.id, None) is not None:
            return
        del job.active_attempts[attempt.id]
        job.spanning_attempts.pop(attempt.id, None)
        job.attempt_widths[attempt.size.cores] -= 1
        self._allocations[attempt.allocation_id].granted -= attempt.size
        for part in attempt.other_parts:
            self._allocations[part.allocation_id].granted -= part.size
