"""What the page of reports shows: charts and tables of usage over a period."""

import math
import time
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from aiohttp import web

from orchestrator.host.zones import local_zone
from orchestrator.model.values import format_duration, parse_duration, zone_named
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import timezone_of
from orchestrator.views.report import Figures, day_starts, report_view, series, start_of
from orchestrator.web import params
from orchestrator.web.rendering import Context, PageTable, figure

# Each with the seconds that one bar stands for; None for a day.
_PERIODS = {"1h": 300, "6h": 900, "24h": 3600, "7d": None, "30d": None}
_Series = dict[str, Callable[[Figures], float | None]]  # by name, how to read each series of a chart
_JOBS_ENDED: _Series = {
    "Finished": lambda row: row.jobs_finished,
    "Failed": lambda row: row.jobs_failed,
    "Canceled": lambda row: row.jobs_canceled,
}
_SUBTASKS_ENDED: _Series = {
    "Finished": lambda row: row.sub_tasks_finished,
    "Failed": lambda row: row.sub_tasks_failed,
    "Canceled": lambda row: row.sub_tasks_canceled,
}
_ROUND_WAITS = (1, 2, 10, 30, 60, 120, 600, 1800, 3600, 7200, 21600, 43200)


class BarPart(NamedTuple):
    series: str
    base: float  # in percent of the chart's height, as is `height`
    height: float
    value: str


class Bar(NamedTuple):
    label: str  # on the axis
    start: str  # in full, with the zone, since an hour comes twice when the clocks go back
    parts: list[BarPart]


class Chart(NamedTuple):
    title: str
    names: list[str]
    bars: list[Bar]
    scale: list[str]  # from the top
    is_empty: bool


def reports(reader: Reader, request: web.Request) -> Context:
    name = params.choice(request, "since", _PERIODS, "24h")
    now = time.time()
    period = parse_duration(name)
    step = _PERIODS[name]
    since = start_of(period, now)
    zone = timezone_of(reader) or local_zone()
    starts = [since, *range((since // step + 1) * step, int(now) + 1, step)] if step else day_starts(reader, since, now)
    rows = [(_empty_bar(at, zone, step), row) for at, row in series(reader, starts, now)]
    owners = report_view(reader, period, "owner", now)
    projects = report_view(reader, period, "project", now)
    return {
        "periods": list(_PERIODS),
        "since": name,
        "zone": zone,
        "total": owners.total,
        "reports": [owners, projects],
        "charts": [
            _chart("Jobs ended", rows, _JOBS_ENDED, _round_count),
            _chart("Sub-tasks ended", rows, _SUBTASKS_ENDED, _round_count),
            _chart("Wait before starting", rows, {"Mean": lambda row: row.mean_wait}, _round_wait, format_duration),
            _chart("Cores in use", rows, {"Mean": lambda row: row.mean_cores}, _round_up),
        ],
    }


def _empty_bar(start: int, zone: str, step: int | None) -> Bar:
    moment = datetime.fromtimestamp(start, zone_named(zone))
    return Bar(moment.strftime("%H:%M" if step else "%d %b"), moment.strftime("%a %d %b %H:%M %Z"), [])


def _chart(
    title: str,
    rows: list[tuple[Bar, Figures]],
    readers: _Series,
    round_up: Callable[[float], float],
    show: Callable[[float], str] = figure,
) -> Chart:
    most = max(sum(read(row) or 0 for read in readers.values()) for _, row in rows)
    top = round_up(most or 1)
    bars = []
    for bar, row in rows:
        parts = []
        base = 0.0
        for name, read in readers.items():
            if value := read(row):
                height = max(100 * value / top, 1)
                parts.append(BarPart(name, round(base, 2), round(height, 2), show(value)))
                base += height
        bars.append(bar._replace(parts=parts))
    return Chart(title, list(readers), bars, [show(top), show(top / 2), "0"], not most)


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(max(value, 0.01)))
    return next(factor * unit for factor in (1, 2, 4, 6, 8, 10) if factor * unit >= value)


def _round_count(value: float) -> float:
    return max(_round_up(value), 2)


def _round_wait(seconds: float) -> float:
    return next((top for top in _ROUND_WAITS if top >= seconds), 86400 * _round_up(seconds / 86400))


PAGES: PageTable = {"/reports": ("reports", reports)}
