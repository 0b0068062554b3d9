"""One item of a job, followed through all the tasks that it goes through."""

from collections.abc import Mapping

from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.chunk_edits import with_kept_chunks
from orchestrator.model.records.item_keys import numbers_with_key
from orchestrator.model.records.jobs import generated_sheets
from orchestrator.model.records.task_lists import NumberedTask, pairing_between
from orchestrator.model.spec.specs import TaskKind, job_spec
from orchestrator.model.targets import as_index
from orchestrator.store.reader import Reader
from orchestrator.views.item_search import numbers_described
from orchestrator.views.tasks import TaskView


def named_subtasks(tasks: list[TaskView], text: str) -> list[TaskView]:
    """Returns the sub-tasks with this key; or else those with this index; or else those whose key it describes."""
    for search in (_with_key, _with_index, _with_key_like):
        if found := _not_empty([task.among(search(task, text)) for task in tasks if task.is_sweep]):
            return found
    return []


def with_linked_subtasks(reader: Reader, tasks: list[TaskView], chosen: list[TaskView]) -> list[TaskView]:
    """Adds to some sub-tasks those that they follow with `each`, and those that follow them, however indirectly."""
    numbers = {task.name: task.ranges.numbers() for task in chosen}
    links = [(parent, task.name) for task in tasks for parent in task.follows]
    if links and chosen:
        numbered = _numbered(reader, tasks)
        pairings = {(parent, child): pairing_between(numbered[parent], numbered[child]) for parent, child in links}
        upstream = dict(numbers)
        downstream = dict(numbers)
        for _ in tasks:  # no chain is longer than that
            before = _size(upstream) + _size(downstream)
            for (parent, child), pairing in pairings.items():
                if upstream.get(child):
                    upstream[parent] = upstream.get(parent, Numbers()) | pairing.parents_of(upstream[child])
                if downstream.get(parent):
                    downstream[child] = downstream.get(child, Numbers()) | pairing.children_of(downstream[parent])
            if _size(upstream) + _size(downstream) == before:
                break
        numbers = {name: upstream.get(name, Numbers()) | downstream.get(name, Numbers()) for name in numbered}
    return _not_empty([task.among(numbers[task.name]) for task in tasks if task.name in numbers])


def _with_key(task: TaskView, text: str) -> Numbers:
    if task.stored.record.kind is TaskKind.RANGE:  # its items are its indexes
        return _with_index(task, text)
    return Numbers.among(numbers_with_key(task.stored.numbering, text) if task.stored.numbering.size else [])


def _with_index(task: TaskView, text: str) -> Numbers:
    index = as_index(text)
    number = None if index is None else task.stored.numbering.number_holding(index)
    return Numbers.among([number] if number else [])


def _with_key_like(task: TaskView, text: str) -> Numbers:
    return numbers_described(task.stored.numbering, text)


def _numbered(reader: Reader, tasks: list[TaskView]) -> dict[str, NumberedTask]:
    stored = {task.name: task.stored for task in tasks}
    sheets = generated_sheets(task.record for task in stored.values())
    spec = with_kept_chunks(job_spec(reader.versions(tasks[0].job.id).effective, sheets), stored.values())
    return {task.name: NumberedTask(task, stored[task.name].numbering) for task in spec.tasks}


def _size(numbers: Mapping[str, Numbers]) -> int:
    return sum(map(len, numbers.values()))


def _not_empty(tasks: list[TaskView]) -> list[TaskView]:
    return [task for task in tasks if task.counts().total()]
