"""What the owners of a job's record have in common."""

from typing import Protocol

from orchestrator.model.records.jobs import JobRecord


class RecordHolder(Protocol):
    """A job in memory, whether loaded or quarantined."""

    record: JobRecord

    def mark_unsaved(self) -> None:
        """Has the job saved at the next commit."""

    def request_review(self) -> None:
        """Has the job reviewed before the next commit, and then saved."""


class JobPart:
    __slots__ = ("_job", "_record")  # every active job has several

    def __init__(self, job: RecordHolder) -> None:
        self._job = job
        self._record = job.record
