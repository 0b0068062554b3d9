"""Changes a job's estimated end, how it stands with its deadline, and what it remembers of failures."""

from orchestrator.core.state.job_parts.base import JobPart
from orchestrator.model.records.jobs import DeadlineStatus


class JobOutlook(JobPart):
    __slots__ = ()

    def set_estimated_end(self, time: float | None) -> None:
        if time != self._record.estimated_end:
            self._record.estimated_end = time
            self._job.mark_unsaved()

    def set_deadline(self, status: DeadlineStatus | None) -> None:
        if status != self._record.deadline:
            self._record.deadline = status
            self._job.mark_unsaved()

    def note_result(self, ended_at: float) -> None:
        self._record.last_result_at = max(self._record.last_result_at or ended_at, ended_at)
        self._job.mark_unsaved()

    def note_from_schedule(self) -> None:
        self._record.is_from_schedule = True
        self._job.mark_unsaved()

    def note_failed_subtask(self) -> None:
        """Records that FirstFailure has happened, so that it does not happen again before the job ends."""
        self._record.has_failed_subtask = True
        self._job.mark_unsaved()

    def note_reopened(self, had_failed: bool) -> None:
        """Records that an ended job has work again."""
        self._record.has_failed_subtask = False
        self.set_follows_failure(self._record.follows_failure or had_failed)

    def set_follows_failure(self, follows_failure: bool) -> None:
        self._record.follows_failure = follows_failure
        self._job.mark_unsaved()
