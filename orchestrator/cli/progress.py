"""Live progress for `run`: bars on a terminal, and elsewhere a line when a job starts."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple

from orchestrator.cli.output import printable, say
from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.states import ENDED, Reason, State
from orchestrator.model.values import pluralize
from orchestrator.store.reader import Reader
from orchestrator.views.tasks import select_tasks

_MAX_BARS = 12
_FIRST_DRAW_AFTER = 0.2  # a shorter run need not load the library that draws
_REDRAW_INTERVAL = 0.2
_LABEL_WIDTH = 20
_FIXED_WIDTH = _LABEL_WIDTH + 28  # with the counts and the time left, which must never be cut

Show = Callable[[list[JobRecord]], None]


class _Bar(NamedTuple):
    label: str
    ended: int
    total: int
    note: str
    estimated_end: float | None = None  # without one, the time left goes by the bar's recent rate


@contextmanager
def show_progress(reader: Reader) -> Iterator[Show]:
    if not sys.stderr.isatty():
        announced: set[int] = set()
        yield lambda jobs: _announce(jobs, announced)
        return
    first_draw_at = time.monotonic() + _FIRST_DRAW_AFTER
    with ExitStack() as cleanup:
        start_drawing = cache(lambda: cleanup.enter_context(_drawing_bars(reader)))

        def show(jobs: list[JobRecord]) -> None:
            if time.monotonic() >= first_draw_at:
                start_drawing()(jobs)

        yield show


@contextmanager
def _drawing_bars(reader: Reader) -> Iterator[Show]:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    width = console.width
    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=max(min(width - _FIXED_WIDTH - 24, 30), 8)),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[left]}", markup=False),
        progress.TextColumn("left  {task.fields[note]}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
    )
    shown: dict[str, progress.TaskID] = {}
    redraw_at = 0.0

    def show(jobs: list[JobRecord]) -> None:
        nonlocal redraw_at
        began = time.monotonic()
        if began < redraw_at:
            return
        with reader.read_transaction():
            bars = _bars(reader, jobs)
        for label in shown.keys() - {bar.label for bar in bars}:
            display.remove_task(shown.pop(label))
        for bar in bars:
            if bar.label not in shown:
                shown[bar.label] = display.add_task(
                    _cut(bar.label, _LABEL_WIDTH), total=bar.total, completed=bar.ended, note="", left=_clock_text(None)
                )
            note = _cut(printable(bar.note).replace("\n", " "), max(width - _FIXED_WIDTH - 30, 21))
            display.update(shown[bar.label], completed=bar.ended, total=bar.total, note=note)
        by_rate = {task.id: task.time_remaining for task in display.tasks}
        for bar in bars:
            left = by_rate[shown[bar.label]] if bar.estimated_end is None else bar.estimated_end - time.time()
            display.update(shown[bar.label], left=_clock_text(left))
        display.refresh()
        redraw_at = began + max(_REDRAW_INTERVAL, 20 * (time.monotonic() - began))

    with display:
        yield show


def _clock_text(seconds: float | None) -> str:
    if seconds is None:
        return "--:--"
    minutes, whole_seconds = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:" if hours else "") + f"{minutes:02}:{whole_seconds:02}"


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _announce(jobs: list[JobRecord], announced: set[int]) -> None:
    for job in jobs:
        if job.id not in announced and job.state not in ENDED and not _may_grow(job):
            announced.add(job.id)
            say(f"{job.name} (job {job.id}): {pluralize(job.counts.total - job.counts.ended, 'sub-task')} to run")


def _may_grow(job: JobRecord) -> bool:
    """Says whether a check that is under way may yet add to the work that a job has to do."""
    return bool(job.checks_due) and job.reason in (Reason.WAITING_FOR_RESOURCES, Reason.RUNNING)


def _bars(reader: Reader, jobs: list[JobRecord]) -> list[_Bar]:
    if len(jobs) > _MAX_BARS:
        ended = sum(job.counts.ended for job in jobs)
        total = sum(job.counts.total for job in jobs)
        note = _note(sum(job.counts.running for job in jobs), sum(job.counts.failed for job in jobs))
        running = [job for job in jobs if job.state is State.RUNNING][: _MAX_BARS - 1]
        return [_Bar(pluralize(len(jobs), "job"), ended, total, note), *map(_job_bar, running)]
    bars = [_job_bar(job) for job in jobs]
    tasks = [task for task in select_tasks(reader, jobs[0]) if task.is_work] if len(jobs) == 1 else []
    if not 1 < len(tasks) < _MAX_BARS:
        return bars
    for task in tasks:
        counts = task.counts()
        note = _note(counts[State.RUNNING], counts[State.FAILED])
        bars.append(_Bar(f"  {task.name}", sum(counts[state] for state in ENDED), counts.total(), note))
    return bars


def _job_bar(job: JobRecord) -> _Bar:
    note = _note(job.counts.running, job.counts.failed)
    doing = job.progress_message if job.reason is Reason.RUNNING else job.message
    text = ", ".join(filter(None, (note, doing[:60])))
    return _Bar(job.name, job.counts.ended, job.counts.total, text, job.estimated_end)


def _note(running: int, failed: int) -> str:
    return ", ".join(f"{number:,} {word}" for number, word in ((running, "running"), (failed, "failed")) if number)
