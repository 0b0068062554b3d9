"""Changes a run's scheduled time and its timetable, and keeps the index of schedules in step."""

from msgspec.structs import replace

from orchestrator.core.state.job_parts.base import JobPart, RecordHolder
from orchestrator.core.state.schedule_table import ScheduleTable
from orchestrator.model.records.jobs import Timetable


class JobSchedule(JobPart):
    __slots__ = ("_schedules",)

    def __init__(self, job: RecordHolder, schedules: ScheduleTable) -> None:
        super().__init__(job)
        self._schedules = schedules

    @property
    def _timetable(self) -> Timetable:
        assert self._record.timetable
        return self._record.timetable

    def set_scheduled_time(self, time: float | None) -> None:
        self._record.scheduled_time = time
        self._job.request_review()

    def set_timetable(self, timetable: Timetable | None) -> None:
        if timetable != self._record.timetable:
            self._record.timetable = timetable
            self._schedules.index(self._record)
            self._job.request_review()

    def set_next_time(self, time: float | None, before_rewind: float | None = None) -> None:
        self.set_timetable(replace(self._timetable, next_time=time, next_time_before_rewind=before_rewind))

    def note_served(self, time: float) -> None:
        """Remembers that a time has come, in case the clock goes back."""
        self.set_timetable(self._timetable.with_served(time))

    def queue_time(self, time: float) -> None:
        self.set_timetable(replace(self._timetable, queued=[*self._timetable.queued, time]))

    def take_queued_time(self) -> float:
        first, *others = self._timetable.queued
        self.set_timetable(replace(self._timetable, queued=others))
        return first
