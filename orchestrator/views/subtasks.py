"""The answers about sub-tasks and their attempts. A sweep is summed up as ranges, or streamed one at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from orchestrator.model.number_sets import Span
from orchestrator.model.records.index_text import indexes_text
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.records.mixes import PlainRange
from orchestrator.model.records.result_files import ResultFiles
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import (
    OUTDATING_SENTENCES,
    SUBTASK_SENTENCES,
    Outdating,
    Reason,
    State,
)
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer, iso_time
from orchestrator.views.attempt_batches import BATCH_SIZE, attempts_in
from orchestrator.views.tasks import TaskView, failed_for_request

RANGES_SHOWN = 8
_ITEMS_SHOWN = 5
_LONGEST_ITEM = 40


class OutdatingView(Answer):
    reason: str
    message: str


class SubtaskView(Answer):
    """A sub-task. The fields from `node` on are those of its latest attempt, if it has had one."""

    task: str
    index: int
    item: Any
    state: str
    reason: str
    message: str
    attempts: int
    node: str | None
    nodes: list[str]
    exit_code: int | None
    started_at: str | None
    ended_at: str | None
    cpu_time: float | None
    peak_memory: int | None
    outdated: list[OutdatingView]  # why it is, if it is
    kill_at: str | None  # when it is killed, if it is being stopped
    key: str | None  # of its item, in a sweep over items. For a chunk, its frames


class AttemptView(Answer):
    task: str
    index: int
    attempt: int
    state: str
    reason: str
    message: str
    node: str
    nodes: list[str]
    exit_code: int | None
    started_at: str | None
    ended_at: str | None
    cpu_time: float | None
    peak_memory: int | None
    key: str | None


class SubtaskGroup(Answer):
    """The sub-tasks of one task that have the same state and reason."""

    task: str
    indexes: str
    count: int
    state: str
    reason: str
    items: str  # the keys of the first few, if they are items that failed or were canceled


def request_failures(reader: Reader, tasks: list[TaskView]) -> Iterator[tuple[TaskView, SubtaskView]]:
    """Yields the sub-tasks that failed for what they asked for, which no attempt records."""
    for task in tasks:
        failed = replace(task, ranges=task.ranges.where(failed_for_request))
        yield from ((task, view) for view in subtask_views(reader, failed))


def subtask_views(reader: Reader, task: TaskView) -> Iterator[SubtaskView]:
    """Yields the sub-tasks as they were when the task was selected. It needs no transaction, and may run much later."""
    for ranges in task.ranges.batches(BATCH_SIZE):  # whoever wants a page must not pay for a million
        has_started = any(status.attempts for _, _, status in ranges)
        started = attempts_in(reader, task, ranges) if has_started else {}
        findings = _findings_in(reader, task, ranges)
        for first, last, status in ranges:
            causes = task.causes(status)
            for number in range(first, last + 1):
                outdated = [_outdating_view(cause, status, findings.get(number)) for cause in causes]
                attempt = _latest_then(task, number, status, started.get(number, []))
                yield _subtask_view(task, number, status, attempt, outdated)


def _findings_in(reader: Reader, task: TaskView, batch: list[PlainRange]) -> dict[int, ResultFiles]:
    differing = [(first, last) for first, last, status in batch if status.files]
    if not differing:
        return {}
    first, _ = differing[0]
    _, last = differing[-1]
    return reader.result_files(task.job.id, task.stored.record.id, first, last)


def _outdating_view(cause: Outdating, status: SubtaskStatus, files: ResultFiles | None) -> OutdatingView:
    finding = files.finding if files and files.attempt == status.attempts and cause is status.files else ""
    return OutdatingView(cause.value, finding or OUTDATING_SENTENCES[cause])


def _latest_then(task: TaskView, number: int, status: SubtaskStatus, attempts: list[Attempt]) -> Attempt | None:
    if (live := task.active_attempts.get(number)) and live.state is State.RUNNING:
        return live
    return next((attempt for attempt in reversed(attempts) if attempt.number <= status.attempts), None)


def _subtask_view(
    task: TaskView, number: int, status: SubtaskStatus, attempt: Attempt | None, outdated: list[OutdatingView]
) -> SubtaskView:
    reason = task.reason(status)
    message = attempt.message if attempt and attempt.reason is reason else task.request_failure(number, status)
    kill_at = attempt.kill_at if attempt and status.state is State.RUNNING else None
    if kill_at:
        message = "is stopping"
    numbering = task.stored.numbering
    item = numbering.item(number) if task.is_sweep else None
    if attempt and attempt.item is not None and status.state is not State.QUEUED:
        item = attempt.item  # its row may have been corrected since
    return SubtaskView(
        task=task.name,
        index=numbering.index(number),
        item=item,
        state=status.state.value,
        reason=reason.value,
        message=message or sentence(task, reason),
        attempts=status.attempts,
        node=attempt.node if attempt else None,
        nodes=_nodes_of(attempt) if attempt else [],
        exit_code=attempt.exit_code if attempt else None,
        started_at=iso_time(attempt.started_at) if attempt else None,
        ended_at=iso_time(attempt.ended_at) if attempt else None,
        cpu_time=attempt.cpu_time if attempt else None,
        peak_memory=attempt.peak_memory if attempt else None,
        outdated=outdated,
        kill_at=iso_time(kill_at),
        key=task.key(number),
    )


def sentence(task: TaskView, reason: Reason) -> str:
    """Returns the message for a sub-task that has none of its own, which is its job's if they share the reason."""
    if reason is task.job.reason and reason not in SUBTASK_SENTENCES:
        is_whole_sentence = reason in (Reason.NEVER_FITS, Reason.WAITING_FOR_NODES)
        return task.job.message if is_whole_sentence else f"the job {task.job.message}"
    return SUBTASK_SENTENCES.get(reason, "failed")


def attempt_view(task: TaskView, attempt: Attempt) -> AttemptView:
    return AttemptView(
        task=task.name,
        index=task.stored.numbering.index(attempt.subtask),
        attempt=attempt.number,
        state=attempt.state.value,
        reason=attempt.reason.value,
        message=attempt.message or sentence(task, attempt.reason),
        node=attempt.node,
        nodes=_nodes_of(attempt),
        exit_code=attempt.exit_code,
        started_at=iso_time(attempt.started_at),
        ended_at=iso_time(attempt.ended_at),
        cpu_time=attempt.cpu_time,
        peak_memory=attempt.peak_memory,
        key=task.key(attempt.subtask),
    )


def _nodes_of(attempt: Attempt) -> list[str]:
    return [part.node for part in attempt.parts]


def group_views(task: TaskView) -> list[SubtaskGroup]:
    """Returns one entry for each state and reason among the task's sub-tasks."""
    counts: Counter[tuple[State, Reason]] = Counter()
    for status, count in task.ranges.tally():
        counts[status.state, task.reason(status)] += count
    return [
        SubtaskGroup(
            task=task.name,
            indexes=_ranges_text(task, state, reason) if task.has_indexes else "",
            count=count,
            state=state.value,
            reason=reason.value,
            items=_items_text(task, state, reason) if state in (State.FAILED, State.CANCELED) else "",
        )
        for (state, reason), count in counts.items()
    ]


def _ranges_text(task: TaskView, state: State, reason: Reason) -> str:
    return indexes_text(task.stored.numbering, _spans_in(task, state, reason), RANGES_SHOWN)


def _items_text(task: TaskView, state: State, reason: Reason) -> str:
    if task.stored.record.kind is not TaskKind.ITEMS:
        return ""
    numbers = (number for first, last in _spans_in(task, state, reason) for number in range(first, last + 1))
    keys = [" ".join((task.key(number) or "").split())[:_LONGEST_ITEM] for number in islice(numbers, _ITEMS_SHOWN + 1)]
    return "; ".join(keys if len(keys) <= _ITEMS_SHOWN else [*keys[:_ITEMS_SHOWN], "..."])


def _spans_in(task: TaskView, state: State, reason: Reason) -> Iterator[Span]:
    ranges = task.ranges.where(lambda status: status.state is state and task.reason(status) is reason)
    return ((first, last) for first, last, _ in ranges)
