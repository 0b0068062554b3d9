"""Makes temporary outputs again, when they are gone and a sub-task that depends on them has to run.

What is made again is queued work too, whose own needs are then checked. So a chain of temporary outputs is followed
upstream one step at a time. A sub-task writes all of its outputs again, so it waits until none of them is being read.
"""

from functools import partial

from msgspec.structs import replace

from orchestrator.core.execution import file_questions
from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.item_dependencies import Selection, predecessors_in
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.file_questions import TaskFindings, Verdict
from orchestrator.model.records.subtasks import SubtaskStatus, is_outdated
from orchestrator.model.states import Reason


def make_again(job: Job, findings: dict[Task, TaskFindings]) -> Selection:
    """Queues the sub-tasks whose temporary outputs are gone and needed, and returns them."""
    queued: Selection = {}
    for task, needed in file_questions.needed_results(job).items():
        assert task.spec
        if task not in findings:
            continue
        for verdict, numbers in findings[task].verdicts.items():
            if verdict.lacks_temporary:
                gone = task.subtasks.where(numbers & needed, partial(_has_attempts, verdict.attempt))
                if gone and job.change(task, partial(_again, verdict, task.spec.command_hash), gone):
                    queued[task] = queued.get(task, Numbers()) | gone
    for task, numbers in queued.items():
        if being_read := numbers & _being_read(task):
            job.change(task, partial(replace, reason=Reason.WAITING_FOR_READERS), being_read)
            job.may_hold_remakes = True
    return queued


def release_remakes(job: Job) -> None:
    """Lets the sub-tasks start that were waiting for the readers of their outputs, if those have ended."""
    job.may_hold_remakes = False
    for task in job.work_tasks.values():
        if held := task.subtasks.where(task.numbers, lambda status: status.reason is Reason.WAITING_FOR_READERS):
            being_read = held & _being_read(task)
            job.may_hold_remakes |= bool(being_read)
            if free := held - being_read:
                job.change(task, partial(replace, reason=Reason.WAITING_FOR_RESOURCES), free)


def _being_read(task: Task) -> Numbers:
    """Returns those of a task's sub-tasks on which a granted or running sub-task depends."""
    readers = [*task.children, *(link.child for link in task.followers)]
    return predecessors_in(task, {reader: Numbers.among(list(reader.active_attempts)) for reader in readers})


def _has_attempts(attempts: int, status: SubtaskStatus) -> bool:
    return status.attempts == attempts


def _again(verdict: Verdict, command_hash: str, status: SubtaskStatus) -> SubtaskStatus:
    if verdict.outdating or is_outdated(status, command_hash):
        return subtask_transitions.afresh(status)
    return subtask_transitions.remake(status)
