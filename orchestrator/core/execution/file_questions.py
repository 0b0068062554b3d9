"""Puts together a question about the inputs and outputs of a job's finished work."""

from graphlib import TopologicalSorter

from msgspec.structs import replace

from orchestrator.core.execution.dispatch import definition_of
from orchestrator.core.placement.eligibility import candidates
from orchestrator.core.state.item_dependencies import Selection, all_of, direct_dependents, predecessors_in
from orchestrator.core.state.job import Job
from orchestrator.core.state.subtask_transitions import is_waiting
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.file_questions import FilesQuestion, NodeRef, TaskQuestion
from orchestrator.model.records.subtasks import SubtaskStatus, is_outdated
from orchestrator.model.states import CheckPurpose, Reason, State


def has_result(status: SubtaskStatus) -> bool:
    """Says whether a sub-task's command succeeded. One that was merely told to finish promised no files."""
    return status.reason is Reason.SUCCEEDED and not status.removed


def about_job(world: World, job: Job, purpose: CheckPurpose = CheckPurpose.FIND_OUTDATED) -> FilesQuestion | None:
    """Returns the question about all of a job's files, or None if it has no result with any."""
    with_files = (task for task in job.work_tasks.values() if task.spec and task.spec.program.is_checkable)
    return _about(world, job, all_of(with_files), purpose)


def about_needed_outputs(world: World, job: Job) -> FilesQuestion | None:
    """Returns the question about the outputs on which a job's queued work depends, or None if there are none."""
    return _about_needed(world, job, needed_results(job), CheckPurpose.BEFORE_QUEUED_WORK)


def about_needed_temporaries(world: World, job: Job) -> FilesQuestion | None:
    """Returns the question about the temporary outputs that retried work needs or, after an edit, any queued work."""
    retried = job.file_checks.retried
    needed = needed_results(job) if retried is None else _results_before(job, retried)
    temporary = {task: numbers for task, numbers in needed.items() if task.numbered.spec.program.has_temporaries}
    return _about_needed(world, job, temporary, CheckPurpose.FOR_TEMPORARIES)


def _about_needed(world: World, job: Job, needed: Selection, purpose: CheckPurpose) -> FilesQuestion | None:
    # What these read may be temporary too, and to find that gone must not count as a change to them.
    for task, numbers in _results_before(job, needed).items():
        if task.numbered.spec.program.has_temporaries:
            needed[task] = needed.get(task, Numbers()) | numbers
    return _about(world, job, needed, purpose)


def needed_results(job: Job) -> Selection:
    """Returns the finished sub-tasks that have outputs, and on which some waiting sub-task directly depends."""
    tasks = job.work_tasks.values()
    return _results_before(job, {task: task.subtasks.where(task.numbers, is_waiting) for task in tasks})


def _results_before(job: Job, dependents: Selection) -> Selection:
    makers = (task for task in job.work_tasks.values() if task.spec and task.spec.program.outputs)
    found = {task: task.subtasks.where(predecessors_in(task, dependents), has_result) for task in makers}
    return {task: numbers for task, numbers in found.items() if numbers}


def _about(world: World, job: Job, chosen: Selection, purpose: CheckPurpose) -> FilesQuestion | None:
    if not chosen:
        return None
    graph = {task.name: task.depends_on for task in job.spec.tasks if task.name in job.work_tasks}
    in_order = [job.work_tasks[name] for name in TopologicalSorter(graph).static_order()]
    tasks = [_about_task(world, job, task, chosen) for task in in_order if task in chosen]
    if not any(task.results for task in tasks):
        return None
    remote_nodes = frozenset(name for name, node in world.nodes.items() if node.record.joined)
    return FilesQuestion(job.id, tasks, remote_nodes, _fallback_node(world, job), purpose)


def _about_task(world: World, job: Job, task: Task, chosen: Selection) -> TaskQuestion:
    assert task.spec
    groups = task.subtasks.grouped(chosen[task], lambda status: (status.attempts, has_result(status)))
    results = {attempt: numbers for (attempt, is_result), numbers in groups.items() if is_result}
    others = {}
    if task.spec.program.has_temporaries:
        others = {attempt: numbers for (attempt, is_result), numbers in groups.items() if attempt and not is_result}
    definition = definition_of(world, job, 0, task)
    return TaskQuestion(definition, task.numbering, job.lists_of(task), results, others, _awaiting_inputs(job, task))


def _awaiting_inputs(job: Job, task: Task) -> Numbers:
    """Returns the sub-tasks that an edit has outdated, and that depend on work which has yet to succeed.

    Their inputs are rendered as they would be for the next attempt, so some may never have existed.
    """
    assert task.spec
    if not job.has_outdated(task):
        return Numbers()
    command_hash = task.spec.command_hash
    edited = task.subtasks.where(task.numbers, lambda status: is_outdated(replace(status, files=None), command_hash))
    parents = (job.work_tasks[name] for name in task.spec.depends_on if name in job.work_tasks)
    unfinished = {parent: parent.subtasks.where(parent.numbers, _has_yet_to_succeed) for parent in parents}
    waiting = (
        direct_dependents(parent, numbers).get(task, Numbers()) for parent, numbers in unfinished.items() if numbers
    )
    return edited & Numbers.union(waiting)


def _has_yet_to_succeed(status: SubtaskStatus) -> bool:
    return status.state is not State.FINISHED and not status.removed


def _fallback_node(world: World, job: Job) -> NodeRef | None:
    """Chooses among the nodes that the job may use: a local one, or else one that can be reached."""
    nodes = sorted(candidates(world, job), key=lambda node: (not node.record.hosted, not node.connected))
    return NodeRef(nodes[0].name, not nodes[0].record.hosted) if nodes else None
