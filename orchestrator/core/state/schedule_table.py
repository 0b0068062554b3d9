"""The index of schedules: which runs hold one, and when each is next due. The `reconciler` package assigns to it."""

from orchestrator.core.state.timers import Timers
from orchestrator.model.records.jobs import JobRecord


class ScheduleTable:
    """The runs that hold a name's schedule, whether or not they are in memory."""

    def __init__(self) -> None:
        self.next_times = Timers()
        self.names: dict[int, str] = {}  # by the run's id
        self.due: dict[int, str] = {}  # those of them that may owe a new run
        self.needs_review = True  # the clock or the machine's zone may have changed
        self.has_clock_jumped_ahead = False
        self.last_saved_runs: dict[object, int] = {}  # for each run made since the last commit, the one before

    def index(self, record: JobRecord) -> None:
        """Brings the table up to date with a run's timetable."""
        self.next_times.set(record.id, record.next_time)
        if record.timetable is None:
            self.names.pop(record.id, None)
            self.due.pop(record.id, None)
            return
        self.names[record.id] = record.name
        if record.timetable.queued:
            self.due[record.id] = record.name

    def note_clock_jump(self, is_ahead: bool) -> None:
        self.has_clock_jumped_ahead = is_ahead
        self.needs_review = True

    def note_saved(self) -> None:
        self.last_saved_runs.clear()
