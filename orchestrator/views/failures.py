"""A job's failed sub-tasks, grouped by why they failed."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.index_text import indexes_text
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.records.subtasks import SubtaskStatus, failed_by_itself
from orchestrator.model.states import Reason, State
from orchestrator.store.reader import Reader
from orchestrator.views.subtasks import RANGES_SHOWN
from orchestrator.views.tasks import TaskView, failed_for_request

_GROUPS_READ = 500  # more than are shown, since a group's sub-tasks may all have been queued again


class FailureCause(NamedTuple):
    """Sub-tasks of one task that are Failed, with the same reason, exit code, node and last line of standard error."""

    task: TaskView
    total: int
    indexes: str
    first: Attempt


class RequestFailure(NamedTuple):
    """Sub-tasks of one task that failed for what they asked for, with the same reason."""

    task: TaskView
    total: int
    indexes: str
    reason: Reason
    first: int  # the number of the first, which the message is about
    message: str


class Failures(NamedTuple):
    """A job's Failed sub-tasks: the most common causes, and counts of those that have another cause or never ran."""

    causes: list[FailureCause]  # the most common first
    with_other_causes: int
    failed_upstream: int  # they never started, because of something that they depend on
    for_requests: Sequence[RequestFailure] = ()


class _Group(NamedTuple):
    task: TaskView
    numbers: Numbers


def failures_of(reader: Reader, tasks: list[TaskView], most: int) -> Failures:
    """Groups the failed sub-tasks of some tasks of one job, and keeps the most common causes."""
    failing = {task.stored.record.id: task for task in tasks if task.counts()[State.FAILED]}
    if not failing:
        return Failures([], 0, 0)
    own = {task_id: task.ranges.where(failed_by_itself).numbers() for task_id, task in failing.items()}
    for_requests = [failure for task in failing.values() for failure in _request_failures(task)]
    for task_id, task in failing.items():
        own[task_id] -= task.ranges.where(failed_for_request).numbers()
    stored = (group for group in reader.failure_groups(tasks[0].job.id, _GROUPS_READ) if group.task_id in failing)
    groups = [_Group(failing[group.task_id], Numbers.among(group.subtasks) & own[group.task_id]) for group in stored]
    groups.sort(key=lambda group: -len(group.numbers))
    causes = [_cause(reader, task, numbers) for task, numbers in groups[:most] if numbers]
    by_themselves = sum(map(len, own.values()))
    in_all = sum(task.counts()[State.FAILED] for task in failing.values())
    upstream = in_all - by_themselves - sum(failure.total for failure in for_requests)
    return Failures(causes, by_themselves - sum(cause.total for cause in causes), upstream, for_requests)


def _request_failures(task: TaskView) -> Iterator[RequestFailure]:
    failed = task.ranges.where(failed_for_request)
    for reason in sorted({status.reason for status, _ in failed.tally()}):
        runs = failed.where(partial(_has_reason, reason))
        first, _, status = runs[0]
        numbers = runs.numbers()
        indexes = indexes_text(task.stored.numbering, numbers, RANGES_SHOWN) if task.has_indexes else ""
        yield RequestFailure(task, len(numbers), indexes, reason, first, task.request_failure(first, status))


def _has_reason(reason: Reason, status: SubtaskStatus) -> bool:
    return status.reason is reason


def failed_like(reader: Reader, task: TaskView, number: int) -> TaskView:
    """Returns those of a task's sub-tasks that are Failed for the same cause as one of them."""
    alike = Numbers.among(reader.failures_like(task.job.id, task.stored.record.id, number))
    return task.among(alike & task.ranges.where(failed_by_itself).numbers())


def _cause(reader: Reader, task: TaskView, numbers: Numbers) -> FailureCause:
    number, _ = next(iter(numbers))
    *_, attempt = reader.ended_attempts(task.job.id, task.stored.record.id, number, number)
    indexes = indexes_text(task.stored.numbering, numbers, RANGES_SHOWN) if task.has_indexes else ""
    return FailureCause(task, len(numbers), indexes, attempt)
