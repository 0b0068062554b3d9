"""The deadlines that are yet to be judged, the jobs that are due to be estimated, and the notices that are owed."""

from orchestrator.core.state.outbox import Outbox
from orchestrator.core.state.timers import Now, Timers
from orchestrator.model.records.notices import Notice


class Alerts:
    def __init__(self, deadlines: dict[int, float], now: Now, outbox: Outbox) -> None:
        self._outbox = outbox
        self._deadlines = Timers()  # in wall-clock time, for ended jobs too
        self.estimates = Timers()  # in monotonic time
        self.loaded_at = now.monotonic
        for job_id, time in deadlines.items():
            self._deadlines.set(job_id, time)

    @property
    def next_deadline(self) -> float | None:
        return self._deadlines.earliest()

    def set_deadline(self, job_id: int, time: float | None) -> None:
        """Stores when a run is to be judged. None means that it never is."""
        self._deadlines.set(job_id, time)
        self._outbox.save_deadline(job_id, time)

    def take_due_deadlines(self, now: float) -> list[int]:
        """Returns the runs whose deadlines have come. Each stays stored until `set_deadline` is called for it."""
        return self._deadlines.take_due(now)

    def judge_later(self, job_id: int, time: float) -> None:
        """Puts off judging a run, without changing its stored deadline."""
        self._deadlines.set(job_id, time)

    def add_notice(self, notice: Notice) -> None:
        self._outbox.save_notice(notice.key, notice)

    def remove_notice(self, notice: Notice) -> None:
        self._outbox.save_notice(notice.key, None)
