"""Changes a job's state, the reason for it, its stop request and its progress."""

from collections.abc import Collection

from orchestrator.core.state.job_parts.base import JobPart
from orchestrator.model.records.jobs import StopRequest
from orchestrator.model.states import ENDED, JOB_TRANSITIONS, IllegalTransition, Reason, State


class JobStatus(JobPart):
    __slots__ = ()

    def move_to(self, state: State, now: float) -> None:
        """Changes the job's state. Raises IllegalTransition unless JOB_TRANSITIONS allows that."""
        record = self._record
        if state is record.state:
            return
        if state not in JOB_TRANSITIONS[record.state]:
            raise IllegalTransition(f"job {record.id}", record.state, state)
        record.state = state
        record.ended_at = now if state in ENDED else None
        self._job.mark_unsaved()

    def put_in_doubt(self, tasks: list[str]) -> None:
        """Records the tasks that are not rerunnable, and that may have run without the database knowing."""
        self._record.tasks_in_doubt = tasks
        self._job.request_review()

    def lift_doubt(self, tasks: Collection[str]) -> None:
        if self._record.tasks_in_doubt:
            self._record.tasks_in_doubt = [name for name in self._record.tasks_in_doubt if name not in tasks]
            self._job.mark_unsaved()

    def set_reason(self, reason: Reason, message: str) -> None:
        if (reason, message) != (self._record.reason, self._record.message):
            self._record.reason = reason
            self._record.message = message
            self._job.mark_unsaved()

    def note_started(self, now: float) -> None:
        self._record.started_at = now
        self._job.mark_unsaved()

    def request_stop(self, stop_request: StopRequest) -> None:
        self._record.stop_request = stop_request
        self._job.request_review()

    def clear_stop_request(self) -> None:
        self._record.stop_request = None
        self._job.request_review()

    def reopen(self) -> None:
        """Clears what belonged to the ending of a job that has work again."""
        self._record.purged = False
        self._record.progress = None
        self._job.mark_unsaved()

    def report_progress(self, percent: int | None, message: str | None) -> None:
        """Records what a task or a user says of the job's progress. None leaves a value as it is."""
        if percent is not None:
            self._record.progress = percent
        if message is not None:
            self._record.progress_message = message
        self._job.mark_unsaved()

    def note_new_result(self) -> None:
        self._record.has_new_results = True
        self._job.mark_unsaved()

    def note_children_told(self) -> None:
        """Records that the jobs which depend on this one know of all its results."""
        self._record.has_new_results = False
        self._job.mark_unsaved()

    def note_release_failure(self, message: str) -> None:
        self._record.release_failure = message
        self._job.mark_unsaved()
