"""Finds the sub-tasks that a command's target names, and refuses a target that is an earlier run."""

from functools import partial

from orchestrator.core.state.item_dependencies import Selection
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.errors import UserError, no_such_task
from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.selection import Searched, no_such_item, present_numbers
from orchestrator.model.targets import Target
from orchestrator.model.values import pluralize


def select(job: Job, target: Target) -> Selection:
    """Returns the sub-tasks of a target that is less than a whole job. Raises UserError if the job has none such."""
    tasks = job.work_tasks.values() if target.task is None else [_task_named(job, target.task)]
    if not target.names_subtasks:
        return {task: task.numbers for task in tasks}
    chosen = {task: numbers for task in tasks if (numbers := _named_in(job, task, target))}
    if not chosen:
        raise no_such_item(job.record.name, target)
    return chosen


def counted(count: int, target: Target) -> str:
    """Returns a phrase such as `2 sub-tasks of the item S01`."""
    of_item = "" if target.item is None else f" of the item {target.item[:80]}"
    return pluralize(count, "sub-task") + of_item


def _task_named(job: Job, name: str) -> Task:
    if any(other.record.name == name for other in job.node_tasks.values()):
        raise UserError(f"{name} starts and stops with the job's nodes", "act on the whole job")
    if name not in job.work_tasks:
        raise no_such_task(job.record.name, name, job.work_tasks)
    return job.work_tasks[name]


def _named_in(job: Job, task: Task, target: Target) -> Numbers:
    searched = Searched(task.record.name, task.record.kind, task.numbering, task.subtasks.size)
    present = partial(task.subtasks.where, wanted=lambda status: not status.removed)
    return present_numbers(searched, target, job.record.name, present)


def require_newest(world: World, job: Job) -> Job:
    """Returns the job. Raises UserError unless it is the newest run of its name."""
    newest = world.newest_record(job.record.name)
    if newest and newest.id != job.id:
        raise UserError(f"job {job.id} is an earlier run of {newest.name}", f"use the newest, job {newest.id}")
    return job
