"""A task's outdated sub-tasks, summed up by why they are."""

from collections import Counter
from dataclasses import replace
from functools import partial

from orchestrator.model.records.index_text import indexes_text
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.states import Outdating
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer
from orchestrator.views.subtasks import RANGES_SHOWN, subtask_views
from orchestrator.views.tasks import TaskView


class OutdatedGroup(Answer):
    """The sub-tasks of one task that share a cause. One with several causes is in several groups."""

    task: str
    indexes: str
    count: int
    reason: str
    message: str


def outdated_groups(reader: Reader, task: TaskView) -> list[OutdatedGroup]:
    counts: Counter[Outdating] = Counter()
    for status, count in task.ranges.tally():
        counts.update(dict.fromkeys(task.causes(status), count))
    return [_group(reader, task, cause, count) for cause, count in counts.items()]


def _group(reader: Reader, whole: TaskView, cause: Outdating, count: int) -> OutdatedGroup:
    task = replace(whole, ranges=whole.ranges.where(partial(_has_cause, whole, cause)))
    number = task.first_number
    first = next(subtask_views(reader, replace(task, ranges=task.ranges.between(number, number))))
    message = next(one.message for one in first.outdated if one.reason == cause)
    if count > 1 and cause in (Outdating.INPUT_CHANGED, Outdating.OUTPUT_GONE):
        message = f"for example {task.label_and_key(number)}: {message}"
    spans = ((first, last) for first, last, _ in task.ranges)
    indexes = indexes_text(task.stored.numbering, spans, RANGES_SHOWN) if task.has_indexes else ""
    return OutdatedGroup(task.name, indexes, count, cause.value, message)


def _has_cause(task: TaskView, cause: Outdating, status: SubtaskStatus) -> bool:
    return cause in task.causes(status)
