"""Puts together a question about the inputs and outputs of a job's finished work."""

from graphlib import TopologicalSorter

from orchestrator.core.execution.dispatch import definition_of
from orchestrator.core.placement.eligibility import candidates
from orchestrator.core.state.item_dependencies import Selection, all_of
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.records.file_questions import FilesQuestion, Place, TaskQuestion
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.records.task_lists import ListsOfTask
from orchestrator.model.states import Reason


def has_result(status: SubtaskStatus) -> bool:
    """Says whether a sub-task's command succeeded. One that was merely told to finish promised no files."""
    return status.reason is Reason.SUCCEEDED and not status.removed


def about_job(world: World, job: Job) -> FilesQuestion | None:
    """Returns the question about all of a job's files, or None if it has no result with any."""
    with_files = (task for task in job.work_tasks.values() if task.spec and task.spec.program.is_checkable)
    return about(world, job, all_of(with_files))


def about(world: World, job: Job, chosen: Selection, is_for_temporaries: bool = False) -> FilesQuestion | None:
    if not chosen:
        return None
    graph = {task.name: task.depends_on for task in job.spec.tasks if task.name in job.work_tasks}
    in_order = [job.work_tasks[name] for name in TopologicalSorter(graph).static_order()]
    tasks = [_about_task(world, job, task, chosen) for task in in_order if task in chosen]
    if not any(task.results for task in tasks):
        return None
    remote_nodes = frozenset(name for name, node in world.nodes.items() if node.record.joined)
    return FilesQuestion(job.id, tasks, remote_nodes, _stand_in(world, job), is_for_temporaries)


def _about_task(world: World, job: Job, task: Task, chosen: Selection) -> TaskQuestion:
    assert task.spec
    groups = task.subtasks.grouped(chosen[task], lambda status: (status.attempts, has_result(status)))
    results = {attempt: numbers for (attempt, is_result), numbers in groups.items() if is_result}
    others = {}
    if task.spec.program.has_temporaries:
        others = {attempt: numbers for (attempt, is_result), numbers in groups.items() if attempt and not is_result}
    names = [task.record.name, *task.spec.program.lists]
    lists = ListsOfTask(task.record.name, {name: job.work_tasks[name].numbered for name in names})
    return TaskQuestion(definition_of(world, job, 0, task), task.numbering, lists, results, others)


def _stand_in(world: World, job: Job) -> Place | None:
    """Chooses among the nodes that the job may use: a local one, or else one that can be reached."""
    nodes = sorted(candidates(world, job), key=lambda node: (not node.record.hosted, not node.connected))
    return Place(nodes[0].name, not nodes[0].record.hosted) if nodes else None
