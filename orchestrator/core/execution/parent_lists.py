"""Gives tasks the lists of their parents' sub-tasks, for `tasks.NAME.items` and `tasks.NAME.outputs`.

A task that follows a parent item by item gets, for each sub-task, only the parent's sub-tasks that it follows.
"""

from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Link, Task
from orchestrator.model.protocol.parent_lists import ParentList


def of_whole_parents(job: Job, task: Task) -> dict[str, ParentList]:
    """Returns the lists that are the same for all of a task's sub-tasks, by the parent's name."""
    assert task.spec
    parents = {name: job.work_tasks[name].numbered for name in task.spec.program.lists if not link_to(task, name)}
    return {name: parent.list_of(parent.numbers_in_order()) for name, parent in parents.items()}


def of_followed_parents(task: Task, number: int) -> dict[str, ParentList]:
    """Returns the lists that are one sub-task's own, by the parent's name."""
    assert task.spec
    links = {name: link for name in task.spec.program.lists if (link := link_to(task, name))}
    return {name: link.parent.numbered.list_of(link.parent_numbers(number)) for name, link in links.items()}


def link_to(task: Task, parent: str) -> Link | None:
    return next((link for link in task.leaders if link.parent.record.name == parent), None)
