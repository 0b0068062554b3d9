"""Outdates the sub-tasks for which an edit changes `tasks.NAME.items` or `tasks.NAME.outputs`.

A digest of each list is taken before the edit and after it. If a sub-task, or its use of the list, leaves the job, the
digest stays on its task's record, to be compared when it comes back.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from orchestrator.core.execution import standing_results
from orchestrator.core.execution.results import outdate
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.jobs import ListDigests
from orchestrator.model.spec.specs import JobSpec, TaskSpec, digest
from orchestrator.model.spec.sweeps import folded, item_key, item_word, key_of
from orchestrator.model.states import Outdating, State

_EVERY_SUBTASK = 0  # stands in for a sub-task's number where all have the same list


def digests_at_stake(world: World, job: Job, new_spec: JobSpec) -> dict[Task, ListDigests]:
    """Returns, before an edit, the lists of each task that has results and whose lists the edit may change."""
    new_tasks = {task.name: task for task in new_spec.tasks}
    at_stake = {}
    for reader in job.tasks.values():
        lists = reader.spec.program.lists if reader.spec else {}
        if not (lists or reader.record.earlier_lists):
            continue
        involved = [reader, *(job.work_tasks[name] for name in lists)]
        is_edited = any(new_tasks.get(task.record.name) != task.spec for task in involved)
        has_results = reader.subtasks.counts[State.FINISHED] or reader.active_attempts
        if is_edited and (has_results or reader.record.earlier_lists):
            at_stake[reader] = _digests(world, job, reader)
    return at_stake


def outdate_readers(world: World, job: Job, at_stake: dict[Task, ListDigests]) -> None:
    """Outdates the sub-tasks for which an edit has changed `tasks.NAME.items` or `tasks.NAME.outputs`."""
    for reader, before in at_stake.items():
        after = _digests(world, job, reader)
        earlier = reader.record.earlier_lists
        left: ListDigests = {}
        for name in sorted(earlier.keys() | before.keys()):
            old = earlier.get(name, {}) | before.get(name, {})
            new = after.get(name, {})
            if changed := _changed(reader, old, new):
                outdate(world, job, reader, changed, Outdating.EDITED)
            if _EVERY_SUBTASK not in new:
                left[name] = {number: old[number] for number in old if number not in new and (number or not new)}
        job.set_earlier_lists(reader, {name: digests for name, digests in left.items() if digests})


def _changed(reader: Task, old: dict[int, str], new: dict[int, str]) -> Numbers:
    """Returns the sub-tasks that had a list, and now have another."""
    if old.keys() == new.keys() == {_EVERY_SUBTASK}:
        return Numbers() if old == new else reader.numbers
    changed = []
    for number in (old.keys() | new.keys()) - {_EVERY_SUBTASK}:
        had = old.get(number, old.get(_EVERY_SUBTASK))
        has = new.get(number, new.get(_EVERY_SUBTASK))
        if had and has and had != has:
            changed.append(number)
    return Numbers.among(changed)


def _digests(world: World, job: Job, reader: Task) -> ListDigests:
    if reader.spec is None:
        return {}
    digests: ListDigests = {}
    for name, wanted in reader.spec.program.lists.items():
        parent = job.work_tasks[name]
        if link := reader.link_to(name):
            present = reader.subtasks.where(reader.numbers, lambda status: not status.removed)
            members = {number: link.parent_numbers(number) for number in present.each()}
        else:
            members = {_EVERY_SUBTASK: parent.numbered.numbers_in_order()}
        for kind in wanted:
            entry = cache(_item_entry(parent) if kind == "items" else _output_entry(world, job, parent))
            digests[f"{name}.{kind}"] = {number: digest(list(map(entry, some))) for number, some in members.items()}
    return digests


def _item_entry(parent: Task) -> Callable[[int], Any]:
    key = key_of(parent.numbered.spec.sweep)
    return lambda number: item_word(parent.numbering.item(number), key)


def _output_entry(world: World, job: Job, parent: Task) -> Callable[[int], Any]:
    """Returns a function from a sub-task's number to its outputs or, in a long sweep, to what decides them."""
    spec = parent.numbered.spec
    numbering = parent.numbering
    if spec.sweep.size <= standing_results.MOST_RENDERED:
        setting = standing_results.setting_of(world, job, parent)
        paths = standing_results.rendering_of(spec.program, setting, ("outputs", "workDir"))
        return lambda number: paths.texts(numbering.index(number), numbering.item(number))
    templates = digest([[output.path for output in spec.program.outputs], spec.program.paths, spec.program.vars])
    return lambda number: [templates, number, _fields_in_outputs(spec, numbering.item(number))]


def _fields_in_outputs(spec: TaskSpec, item: Any) -> Any:
    fields = spec.output_item_fields
    if isinstance(item, dict) and "" not in fields:
        return sorted((folded(name), item_key(value)) for name, value in item.items() if folded(name) in fields)
    return item
