"""Outdates the sub-tasks for which an edit changes `tasks.NAME.items` or `tasks.NAME.outputs`.

The lists are not rendered for this. Each entry stands for what goes into it: its index and the fields of its item.
"""

from collections.abc import Hashable
from typing import NamedTuple

from orchestrator.core.execution import parent_lists, standing_results
from orchestrator.core.execution.results import outdate
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.number_sets import Numbers
from orchestrator.model.protocol.parent_lists import key_of
from orchestrator.model.spec.specs import JobSpec, TaskSpec
from orchestrator.model.spec.sweeps import folded, item_word
from orchestrator.model.states import Outdating, State

_EVERY_SUBTASK = 0  # stands in for a sub-task's number where all have the same list


class Reading(NamedTuple):
    """What one task's sub-tasks read of one parent."""

    reader: Task
    parent: TaskSpec
    wanted: list[str]  # "items", "outputs" or both
    lists: dict[int, list[Hashable]]  # by the reader's sub-task


def readings_at_stake(job: Job, new_spec: JobSpec) -> list[Reading]:
    """Notes, before an edit, the lists that it may change under work which has finished or is under way."""
    new_tasks = {task.name: task for task in new_spec.tasks}
    readings = []
    for reader in job.work_tasks.values():
        assert reader.spec
        new_reader = new_tasks.get(reader.record.name)
        if new_reader is None or not (reader.subtasks.counts[State.FINISHED] or reader.active_attempts):
            continue
        for name, wanted in reader.spec.program.lists.items():
            parent = job.work_tasks[name]
            assert parent.spec
            is_linked_alike = new_reader.follows == reader.spec.follows
            if name in new_reader.program.lists and not (is_linked_alike and new_tasks[name] == parent.spec):
                readings.append(Reading(reader, parent.spec, wanted, _lists(reader, parent, wanted)))
    return readings


def outdate_readers(world: World, job: Job, readings: list[Reading]) -> None:
    """Compares those lists with the ones that the edit has left."""
    for reader, old_parent, wanted, before in readings:
        parent = job.work_tasks[old_parent.name]
        if reader.spec is None or parent.spec is None:  # it has become a task of another kind
            continue
        after = _lists(reader, parent, wanted)
        changed = [number for number, entries in before.items() if after.get(number) != entries]
        has_other_paths = "outputs" in wanted and not standing_results.has_same_outputs(
            world, job, parent, old_parent, parent.spec
        )
        if has_other_paths or _EVERY_SUBTASK in changed:
            outdate(world, job, reader, reader.whole, Outdating.EDITED)
        elif changed:
            outdate(world, job, reader, Numbers.among(changed), Outdating.EDITED)


def _lists(reader: Task, parent: Task, wanted: list[str]) -> dict[int, list[Hashable]]:
    link = parent_lists.link_to(reader, parent.record.name)
    if link is None:
        return {_EVERY_SUBTASK: [_entry(parent, number, wanted) for number in parent.numbered.numbers_in_order()]}
    return {
        subtask: [_entry(parent, number, wanted) for number in link.parent_numbers(subtask)]
        for subtask in reader.numbers.each()
    }


def _entry(parent: Task, number: int, wanted: list[str]) -> Hashable:
    """Returns what decides one of the parent's sub-tasks' entries in the wanted lists."""
    assert parent.spec
    item = parent.numbering.item(number)
    word = item_word(item, key_of(parent.spec)) if "items" in wanted else None
    if "outputs" not in wanted:
        return word
    fields = parent.spec.output_item_fields
    if isinstance(item, dict) and "" not in fields:
        item = sorted((folded(name), repr(value)) for name, value in item.items() if folded(name) in fields)
    return word, number, repr(item)
