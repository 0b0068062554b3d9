"""The work queue of jobs to review. A review works out all that follows from a change to a job or around it."""

from orchestrator.core.state.timers import Timers


class ReviewQueue:
    """Holds the ids of the jobs to review, and of the jobs to save. Every job that is reviewed may need saving."""

    def __init__(self) -> None:
        self._pending: set[int] = set()
        self._unsaved: dict[int, None] = {}  # since the last commit
        self.timers = Timers()  # when each job must be reviewed though nothing has happened, in monotonic time
        self.wall_timers = Timers()  # the same in wall-clock time
        self.was_pass_skipped = False  # then the next review must make a scheduling pass

    def __bool__(self) -> bool:
        return bool(self._pending)

    def request(self, job_id: int) -> None:
        self._pending.add(job_id)
        self._unsaved[job_id] = None

    def take_batch(self) -> list[int]:
        """Returns the pending jobs, oldest first, so that a parent that runs again is seen before its child starts."""
        batch = sorted(self._pending)
        self._pending = set()
        return batch

    def withdraw(self, job_id: int) -> None:
        """Drops the request that a job's own review has made."""
        self._pending.discard(job_id)

    def mark_unsaved(self, job_id: int) -> None:
        self._unsaved[job_id] = None

    @property
    def unsaved(self) -> list[int]:
        """The jobs that may have changed since the last commit."""
        return list(self._unsaved)

    def take_unsaved(self) -> list[int]:
        """Returns the jobs that may have changed since the last call."""
        unsaved = list(self._unsaved)
        self._unsaved.clear()
        return unsaved
