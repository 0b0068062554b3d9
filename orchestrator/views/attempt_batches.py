"""Reads the attempts of a task's selected sub-tasks, a bounded number at a time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from orchestrator.model.records.jobs import Attempt
from orchestrator.model.records.mixes import PlainRange
from orchestrator.model.records.subtasks import failed_by_itself
from orchestrator.model.states import (
    State,
)
from orchestrator.store.reader import Reader
from orchestrator.views.tasks import TaskView

BATCH_SIZE = 500
_GAP_READ_THROUGH = 32  # sub-tasks; a query through the controller costs more than reading this many attempts


def attempts_of(reader: Reader, task: TaskView, first: int, last: int) -> Iterator[tuple[int, list[Attempt]]]:
    """Yields each sub-task in a short span that has started, with its attempts, oldest first."""
    running = {n: a for n, a in task.active_attempts.items() if first <= n <= last and a.state is State.RUNNING}
    # Read to its end, since an unfinished query keeps SQLite from reusing its log while the caller waits.
    ended = list(reader.ended_attempts(task.job.id, task.stored.record.id, first, last))
    for number, group in groupby(ended, key=attrgetter("subtask")):
        if running:
            for earlier in sorted(n for n in running if n < number):
                yield earlier, [running.pop(earlier)]
        attempts = list(group)
        if (current := running.pop(number, None)) and current.number > attempts[-1].number:
            attempts.append(current)
        yield number, attempts
    yield from ((number, [attempt]) for number, attempt in sorted(running.items()))


def attempts_in(reader: Reader, task: TaskView, batch: list[PlainRange]) -> dict[int, list[Attempt]]:
    """Returns the attempts of a batch's sub-tasks, and of some that lie between them, by the sub-task's number."""
    attempts: dict[int, list[Attempt]] = {}
    for first, last in _spans_of(batch):
        attempts.update(attempts_of(reader, task, first, last))
    return attempts


def _spans_of(batch: list[PlainRange]) -> Iterator[tuple[int, int]]:
    """Yields the first and last number of each group of ranges that lie close enough together to be read at once."""
    start, end, _ = batch[0]
    for first, last, _ in batch[1:]:
        if first - end > _GAP_READ_THROUGH:
            yield start, end
            start = first
        end = last
    yield start, end


def attempts_in_batches(reader: Reader, task: TaskView) -> Iterator[list[list[Attempt]]]:
    """Yields the attempts of each of the view's sub-tasks that has started, a few hundred sub-tasks at a time."""
    for ranges in task.ranges.where(lambda status: status.attempts > 0).batches(BATCH_SIZE):
        started = attempts_in(reader, task, ranges)
        yield [started[number] for first, last, _ in ranges for number in range(first, last + 1) if number in started]


def failed_attempts(reader: Reader, tasks: list[TaskView]) -> Iterator[tuple[TaskView, Attempt]]:
    """Yields the last attempt of each sub-task that failed by itself."""
    for task in tasks:
        failed = task.ranges.where(failed_by_itself)
        for batch in attempts_in_batches(reader, replace(task, ranges=failed)):
            yield from ((task, attempts[-1]) for attempts in batch)
