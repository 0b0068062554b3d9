"""Makes the database's record of an attempt from what its node tells of it."""

from msgspec.structs import replace

from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.records.jobs import Attempt
from orchestrator.model.records.learned_attempts import NodeAttempt
from orchestrator.model.states import ENDED, Reason

_ANOTHER_REVISION = -1


def is_known(attempt: Attempt, told: NodeAttempt) -> bool:
    """Says whether the database's attempt is the one that the node tells of."""
    return (attempt.id, attempt.node) == (told.subtask.attempt_id, told.node)


def new_attempt(world: World, job: Job, task: Task, number: int, told: NodeAttempt) -> Attempt:
    """Returns the record of an attempt. What its command was is not known, since the job's revision is not."""
    assert task.spec
    version = told.launch.task
    # A controller that ran for a while on an old database may have given the id to another attempt.
    is_id_taken = told.subtask.attempt_id in world.attempts
    return Attempt(
        id=world.header_state.take_grant_id() if is_id_taken else told.subtask.attempt_id,
        job_id=job.id,
        task_id=task.record.id,
        subtask=number,
        number=told.subtask.number,
        revision=task.record.revision if version.command_hash == task.spec.command_hash else _ANOTHER_REVISION,
        command_hash=version.command_hash,
        node=told.node,
        allocation_id=told.launch.allocation_id,
        size=told.launch.size,
        is_metered=task.is_work,
        is_remote=not world.nodes[told.node].record.hosted,
        windows_encoding=task.spec.program.output_encoding(world.nodes[told.node].record.os),
        logged_under=None if version.job_id == job.id else version.job_id,
    )


def start_over(world: World, job: Job, task: Task, attempt: Attempt) -> None:
    """Gives a sub-task the status that it had when this attempt was granted.

    Earlier attempts that no node has told of count as failures, so that it never gets more retries than it is due.
    """
    number = attempt.subtask
    if attempt.number <= task.subtasks[number].attempts:  # the one with its number was recorded as lost
        world.attempt_table.replace_ended(attempt)
        world.drop_adoptable_attempts(job, task, (number, number))
    if task.subtasks[number].state in ENDED:
        job.change(task, subtask_transitions.afresh, (number, number))
    status = task.subtasks[number]
    untold = max(attempt.number - 1 - status.attempts, 0)
    granted = replace(status, reason=Reason.STARTING, attempts=attempt.number - 1, failures=status.failures + untold)
    job.set_subtask_status(task, number, granted)
