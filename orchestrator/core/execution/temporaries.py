"""Makes temporary outputs again, when they are gone and a task that depends on them has to run.

They may be deleted at any time, and nobody tells the core. So whenever work is queued, by whatever route, the job
starts nothing until the temporary outputs that this work needs have been looked for. What is made again is queued
work too, so a chain of them is followed upstream one step at a time.
"""

from functools import partial

from orchestrator.core.execution import file_questions
from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.item_dependencies import Selection
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.file_questions import TaskFindings, Verdict
from orchestrator.model.records.subtasks import SubtaskStatus, is_outdated


def look_if_due(world: World, job: Job) -> None:
    """Asks after the temporary outputs that newly queued work needs, once that work could start."""
    if not (job.has_new_work and job.may_start_work):
        return
    job.has_new_work = False
    needed = _needed(job)
    # What these read may be temporary too, and to find that gone must not count as a change to them.
    for task, numbers in _makers_for(job, needed).items():
        needed[task] = needed.get(task, Numbers()) | numbers
    if question := file_questions.about(world, job, needed, is_for_temporaries=True):
        world.file_looks.ask(question)


def make_again(job: Job, findings: dict[Task, TaskFindings]) -> Selection:
    """Queues the sub-tasks whose temporary outputs are gone and needed, and returns them."""
    queued: Selection = {}
    for task, needed in _needed(job).items():
        assert task.spec
        for verdict, numbers in findings[task].verdicts.items() if task in findings else ():
            if verdict.lacks_temporary:
                gone = task.subtasks.where(numbers & needed, partial(_has_attempts, verdict.attempt))
                if gone and job.change(task, partial(_again, verdict, task.spec.command_hash), gone):
                    queued[task] = queued.get(task, Numbers()) | gone
    return queued


def _has_attempts(attempts: int, status: SubtaskStatus) -> bool:
    return status.attempts == attempts


def _again(verdict: Verdict, command_hash: str, status: SubtaskStatus) -> SubtaskStatus:
    if verdict.outdating or is_outdated(status, command_hash):
        return subtask_transitions.afresh(status)
    return subtask_transitions.remake(status)


def _needed(job: Job) -> Selection:
    """Returns the sub-tasks with a result on whose temporary outputs some waiting sub-task depends."""
    tasks = job.work_tasks.values()
    return _makers_for(job, {task: task.subtasks.where(task.numbers, subtask_transitions.is_waiting) for task in tasks})


def _makers_for(job: Job, readers: Selection) -> Selection:
    makers: Selection = {}
    for task in job.work_tasks.values():
        if not (task.spec and task.spec.program.has_temporaries):
            continue
        if any(readers.get(child) for child in task.children):
            numbers = task.numbers
        else:
            links = (link for link in task.followers if readers.get(link.child))
            numbers = Numbers.union(link.pairing.parents_of(readers[link.child]) for link in links)
        if with_result := task.subtasks.where(numbers, file_questions.has_result):
            makers[task] = with_result
    return makers
