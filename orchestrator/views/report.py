"""Throughput, waits and core-hours over a period. The charts and `orchestrator report` both come from here."""

from bisect import bisect_right
from datetime import date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from orchestrator.model.records.usage import Usage, slot_of
from orchestrator.model.spec.windows import instant
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer, iso_time
from orchestrator.views.jobs import timezone_of

GROUPINGS = ("owner", "project", "node", "day")


class Figures(Answer, kw_only=True):
    """A row of a report, or its total. A row has the one key that the report is grouped by, and the total has none.

    The figures about jobs are null in a node's row, since a job has no one node.
    """

    owner: str | UnsetType = UNSET
    project: str | UnsetType = UNSET
    node: str | UnsetType = UNSET
    day: str | UnsetType = UNSET
    jobs_finished: int | None
    jobs_failed: int | None
    jobs_canceled: int | None
    sub_tasks_finished: int
    sub_tasks_failed: int
    sub_tasks_canceled: int
    jobs_started: int | None
    mean_wait: float | None
    max_wait: float | None
    core_hours: float
    mean_cores: float

    @property
    def group(self) -> str:
        """The owner, project, node or day that the row is about."""
        return self.owner or self.project or self.node or self.day or ""

    @property
    def jobs_ended(self) -> int | None:
        if self.jobs_finished is None or self.jobs_failed is None or self.jobs_canceled is None:
            return None
        return self.jobs_finished + self.jobs_failed + self.jobs_canceled

    @property
    def sub_tasks_ended(self) -> int:
        return self.sub_tasks_finished + self.sub_tasks_failed + self.sub_tasks_canceled


class ReportView(Answer):
    since: str
    until: str
    by: str
    items: list[Figures]
    total: Figures


def report_view(reader: Reader, period: float, by: str, now: float) -> ReportView:
    since = start_of(period, now)
    sums = reader.usage(since, "owner" if by == "day" else by, now)
    parts_of_total = reader.usage(since, "owner", now) if by == "node" else sums
    total = Usage()
    for usage in parts_of_total.values():
        total.add(usage)
    if by == "day":
        rows = _day_rows(reader, since, now)
    else:
        rows = [_row(by, name, _figures(usage, now - since)) for name, usage in sorted(sums.items())]
        rows.sort(key=lambda row: row.core_hours, reverse=True)
    return ReportView(iso_time(since), iso_time(now), by, rows, _figures(total, now - since))


def _row(by: str, name: str, figures: Figures) -> Figures:
    if by == "owner":
        return replace(figures, owner=name)
    if by == "project":
        return replace(figures, project=name)
    return replace(
        figures,
        node=name,
        jobs_finished=None,
        jobs_failed=None,
        jobs_canceled=None,
        jobs_started=None,
        mean_wait=None,
        max_wait=None,
    )


def _day_rows(reader: Reader, since: int, now: float) -> list[Figures]:
    """Returns a row for each day on which any figure is not zero."""
    days = {start: day.isoformat() for day, start in _days(reader, since, now)}
    rows = series(reader, list(days), now)
    return [replace(figures, day=days[start]) for start, figures in rows if any(figures.as_data().values())]


def start_of(period: float, now: float) -> int:
    return slot_of(max(now - period, 0))


def day_starts(reader: Reader, since: int, now: float) -> list[int]:
    return [start for _, start in _days(reader, since, now)]


def series(reader: Reader, starts: list[int], now: float) -> list[tuple[int, Figures]]:
    """Returns the figures from each start to the next, and from the last until now."""
    sums = [Usage() for _ in starts]
    for slot, usage in reader.usage(starts[0], "slot", now).items():
        sums[bisect_right(starts, int(slot)) - 1].add(usage)
    cores = 0
    core_seconds = 0.0
    used_later = 0.0
    rows = []
    for usage, (start, end) in zip(sums[::-1], [*pairwise([*starts, now])][::-1], strict=True):
        cores += usage.cores
        core_seconds += usage.core_seconds
        used_since = core_seconds - cores * (start - starts[0])
        usage.core_seconds = used_since - used_later
        used_later = used_since
        rows.append((int(start), _figures(usage, end - start)))
    return rows[::-1]


def _days(reader: Reader, since: int, now: float) -> list[tuple[date, int]]:
    """Returns each day in the cluster's time zone, with its start. The first starts when the period does."""
    zone = ZoneInfo(name) if (name := timezone_of(reader)) else None
    first = datetime.fromtimestamp(since, zone).date()
    last = datetime.fromtimestamp(now, zone).date()
    days = (first + timedelta(days=offset) for offset in range((last - first).days + 1))
    return [(day, max(int(instant(day, 0, zone)), since)) for day in days]


def _figures(usage: Usage, seconds: float) -> Figures:
    core_seconds = max(usage.core_seconds, 0.0)
    return Figures(
        jobs_finished=usage.jobs_finished,
        jobs_failed=usage.jobs_failed,
        jobs_canceled=usage.jobs_canceled,
        sub_tasks_finished=usage.subtasks_finished,
        sub_tasks_failed=usage.subtasks_failed,
        sub_tasks_canceled=usage.subtasks_canceled,
        jobs_started=usage.jobs_started,
        mean_wait=round(usage.total_wait / usage.jobs_started, 3) if usage.jobs_started else None,
        max_wait=round(usage.longest_wait, 3) if usage.jobs_started else None,
        core_hours=round(core_seconds / 3600, 6),
        mean_cores=round(core_seconds / max(seconds, 1e-3), 6),
    )
