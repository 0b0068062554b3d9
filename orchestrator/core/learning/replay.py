"""Applies to a job the attempts that its nodes' work logs have, and that the database does not."""

from msgspec.structs import replace

from orchestrator.core.execution import results
from orchestrator.core.learning import adoption, matching, staleness
from orchestrator.core.learning.attempts import is_known, new_attempt, start_over
from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.job import Job
from orchestrator.core.state.learning import NodeAttempt, Unapplied
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.protocol.messages import Ended, Ending, Returned
from orchestrator.model.records import metering
from orchestrator.model.records.cluster import LearnedWork, UnknownJob
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.states import FAILED_UPSTREAM, Outdating, Reason, State

_MOST_UNKNOWN_JOBS = 1000
# After the hold, a sub-task that has failed for one of these reasons still takes the word of a node that returns.
_UNDECIDED = {Reason.IN_DOUBT, Reason.NODE_LOST, *FAILED_UPSTREAM}


def apply_to(world: World, job: Job) -> None:
    """Applies the waiting attempts that belong to a job, as far as it has their tasks and items."""
    if not job.record.is_admitted:
        return
    for version, waiting in list(world.learning.unapplied.get(job.record.name, {}).items()):
        task = matching.find_task(job, version)
        if task and task.numbering is not waiting.tried_with and matching.find_record(world, version) is job.record:
            _apply_to_task(world, job, task, waiting)
            if not waiting.attempts:
                world.learning.drop(version)


def _apply_to_task(world: World, job: Job, task: Task, waiting: Unapplied) -> None:
    finder = matching.SubtaskFinder(task.numbering)
    learned = LearnedWork()
    renewed = []
    for attempt_id, told in sorted(waiting.attempts.items()):
        if not task.is_work:
            adoption.adopt_node_task(world, job, task, told)
        elif (number := finder.number_of(told.subtask)) is None:
            continue
        elif _is_news(world, task, number, told):
            _forget_overtaken(world, job, task, number, told)
            is_corrected = not finder.has_item(number, told.subtask)
            if told.result:
                _take_result(world, job, task, number, told, told.result)
            elif not adoption.adopt(world, job, task, number, told):
                del waiting.attempts[attempt_id]
                continue
            if is_corrected:
                results.outdate(world, job, task, (number, number), Outdating.ROW_CORRECTED)
            learned += _counted(told)
            if told.result is None or task.subtasks[number].state is State.FINISHED:
                renewed.append((number, attempt_id))
        del waiting.attempts[attempt_id]
    waiting.tried_with = task.numbering
    staleness.follow(world, job, task, renewed)
    if learned != LearnedWork():
        _note_learned(world, job, task, learned)


def _is_news(world: World, task: Task, number: int, told: NodeAttempt) -> bool:
    """Says whether an attempt is later than all that the database knows of its sub-task, and is still of use."""
    status = task.subtasks[number]
    if active := task.active_attempts.get(number):
        if is_known(active, told):
            return told.result is not None
        return active.id < told.subtask.attempt_id and world.header.recovery_hold is not None
    if told.subtask.number <= status.attempts:
        return told.result is not None and _was_given_up(world, status, told)
    if world.header.recovery_hold is None:
        return status.state is State.QUEUED or status.reason in _UNDECIDED
    is_by_request = status.state in (State.FINISHED, State.CANCELED) and status.reason is not Reason.SUCCEEDED
    return not is_by_request or told.result is None or told.result.ending is Ending.SUCCEEDED


def _was_given_up(world: World, status: SubtaskStatus, told: NodeAttempt) -> bool:
    """Says whether this is the success of an attempt that was recorded as lost when its node went silent."""
    assert told.result
    if told.result.ending is not Ending.SUCCEEDED or told.subtask.number != status.attempts:
        return False
    lost = (entry.attempt.id for one in world.nodes[told.node].record.lost for entry in one.attempts)
    is_open = status.state is State.QUEUED or status.reason is Reason.NODE_LOST
    return is_open and told.subtask.attempt_id in lost


def _forget_overtaken(world: World, job: Job, task: Task, number: int, told: NodeAttempt) -> None:
    """Forgets an earlier attempt that the database shows as active, as the lost controller went on to grant another."""
    active = task.active_attempts.get(number)
    if active and not is_known(active, told):
        results.returned(world, Returned(active.id))
        job.set_subtask_status(task, number, replace(task.subtasks[number], attempts=active.number - 1))


def _take_result(world: World, job: Job, task: Task, number: int, told: NodeAttempt, result: Ended) -> None:
    attempt = task.active_attempts.get(number)
    if attempt is None:
        attempt = new_attempt(world, job, task, number, told)
        if attempt.number <= task.subtasks[number].attempts:
            world.attempt_table.replace_ended(attempt)
            world.drop_adoptable_attempts(job, task, (number, number))
        start_over(job, task, number, attempt.number)
    if result.ending is Ending.EVICTED and result.reason:
        world.attempt_table.evict(attempt, result.reason)
    elif result.ending is Ending.STOPPED and not (attempt.stop_request or attempt.eviction):
        world.attempt_table.evict(attempt, Reason.IN_DOUBT)  # why it was stopped has been lost
    if job.record.started_at is None:
        job.status.note_started(result.started_at)
        metering.enter_start(world.outbox.usage, job.record, max(result.started_at, job.record.submitted_at))
    results.take_result(world, attempt, replace(result, id=attempt.id), is_learned=True)


def _counted(told: NodeAttempt) -> LearnedWork:
    if told.result is None:
        return LearnedWork(adopted=1)
    return LearnedWork(succeeded=1) if told.result.ending is Ending.SUCCEEDED else LearnedWork(unsuccessful=1)


def _note_learned(world: World, job: Job, task: Task, learned: LearnedWork) -> None:
    if hold := world.header.recovery_hold:
        total = hold.learned.get(job.id, LearnedWork()) + learned
        world.header_state.set_recovery_hold(replace(hold, learned=hold.learned | {job.id: total}))
    else:
        world.note(job, EventReason.LEARNED, f"a node's work log has attempts of {task.record.name}: {learned}")


def fail_work_in_doubt(job: Job) -> None:
    """Fails the waiting sub-tasks that are not rerunnable, since a node that has not reported may have run them."""
    for task in job.work_tasks.values():
        if task.spec and not task.spec.rerunnable and task.subtasks.counts[State.QUEUED]:
            job.change(task, subtask_transitions.fail_as_in_doubt)


def summarize(world: World) -> None:
    """Lists in the hold the jobs that nodes have run and the database lacks. After the hold they are forgotten."""
    learning = world.learning
    hold = world.header.recovery_hold
    unknown: dict[int, UnknownJob] = {}
    for versions in list(learning.unapplied.values()):
        for version, waiting in list(versions.items()):
            if matching.find_record(world, version) is None:
                job = unknown.get(version.job_id) or UnknownJob(version.job_id, version.job, version.owner)
                unknown[job.id] = replace(job, work=sum(map(_counted, waiting.attempts.values()), job.work))
                if hold is None:
                    learning.drop(version)
    if hold:
        jobs = [unknown[job_id] for job_id in sorted(unknown)[-_MOST_UNKNOWN_JOBS:]]
        world.header_state.set_recovery_hold(replace(hold, unknown_jobs=jobs))
    else:
        learning.latest_ids.clear()
    learning.is_summary_due = False
