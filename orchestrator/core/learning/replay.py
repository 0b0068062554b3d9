"""Applies to a job the attempts that its nodes' work logs have, and that the database does not."""

from msgspec.structs import replace

from orchestrator.core.execution import results
from orchestrator.core.learning import adoption, matching, staleness
from orchestrator.core.learning.attempts import is_known, new_attempt, start_over
from orchestrator.core.state.job import Job
from orchestrator.core.state.learning import Unapplied
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame
from orchestrator.model.protocol.messages import Ended, Ending, Returned
from orchestrator.model.protocol.work_records import TaskVersion
from orchestrator.model.records import metering
from orchestrator.model.records.learned_attempts import NodeAttempt
from orchestrator.model.records.recovery import LearnedWork
from orchestrator.model.states import FAILED_UPSTREAM, Outdating, Reason, State

# After the hold, a sub-task that has failed for one of these reasons still takes the word of a node that returns.
_UNDECIDED = {Reason.IN_DOUBT, Reason.NODE_LOST, *FAILED_UPSTREAM}


def apply_to(world: World, name: str) -> None:
    """Applies the waiting attempts of the jobs that have a name, as far as those have their tasks and items."""
    versions = world.learning.unapplied.get(name, {})
    # During the hold, lost runs are made again in their order. Afterwards there is one job, which takes the latest.
    direction = 1 if world.header.recovery_hold else -1
    for version in sorted(versions, key=lambda version: (direction * version.first_job_id, version.job_id)):
        waiting = versions[version]
        if waiting.has_expired(world.now.wall):
            expire(world, version)
            continue
        job = matching.load_job(world, version)
        task = matching.find_task(job, version) if job and job.record.is_admitted else None
        if job and task and task.numbering is not waiting.tried_with:
            with Blame("Job", job.id):
                _apply_to_task(world, job, task, waiting)
                _finish_if_all_succeeded(job)
            world.learning.request_summary()
            if not waiting.attempts:
                world.learning.drop(version)


def expire(world: World, version: TaskVersion) -> None:
    """Drops attempts that have been kept for long enough. If their job was never made again, its work is in doubt."""
    world.learning.drop(version)
    if version.is_from_manifest and matching.find_record(world, version) is None:
        note_in_doubt(world, version)


def note_in_doubt(world: World, version: TaskVersion) -> None:
    """Has the next job with a lost job's name and `run` fail its work that is not rerunnable, if this task was not."""
    if not version.is_rerunnable:
        run = (version.job, version.run)
        world.header_state.set_runs_in_doubt(list(dict.fromkeys([*world.header.runs_in_doubt, run])))


def _finish_if_all_succeeded(job: Job) -> None:
    """Takes back the cancel of a run that seemed to be still at work when its successor was made again."""
    stop_request = job.record.stop_request
    if stop_request and stop_request.reason is Reason.SUPERSEDED and job.counts.finished == job.counts.total:
        job.status.clear_stop_request()


def _apply_to_task(world: World, job: Job, task: Task, waiting: Unapplied) -> None:
    finder = matching.SubtaskFinder(task)
    learned = LearnedWork()
    renewed = []
    for attempt_id, told in sorted(waiting.attempts.items()):
        if not task.is_work:
            adoption.adopt_node_task(world, job, task, told)
        elif (number := finder.number_of(told.subtask)) is None:
            continue
        elif _is_news(world, job, task, number, told):
            _forget_overtaken(world, job, task, number, told)
            is_corrected = not finder.has_item(number, told.subtask)
            if told.result:
                _take_result(world, job, task, number, told, told.result)
            elif not adoption.adopt(world, job, task, number, told):
                del waiting.attempts[attempt_id]
                continue
            if is_corrected:
                results.outdate(world, job, task, (number, number), Outdating.ROW_CORRECTED)
            learned += count_of(told)
            if told.result is None or task.subtasks[number].state is State.FINISHED:
                renewed.append((number, attempt_id))
        del waiting.attempts[attempt_id]
    waiting.tried_with = task.numbering
    staleness.follow(world, job, task, renewed)
    if learned != LearnedWork():
        _note_learned(world, job, task, learned)


def _is_news(world: World, job: Job, task: Task, number: int, told: NodeAttempt) -> bool:
    """Says whether an attempt is later than all that the database knows of its sub-task, and is still of use."""
    status = task.subtasks[number]
    if active := task.active_attempts.get(number):
        if is_known(active, told):
            return told.result is not None
        return active.id < told.subtask.attempt_id and world.header.recovery_hold is not None
    if told.subtask.number <= status.attempts:
        return _replaces_one_given_up(world, job, task, number, told)
    if world.header.recovery_hold is None:
        return status.state is State.QUEUED or status.reason in _UNDECIDED
    is_by_request = status.state in (State.FINISHED, State.CANCELED) and status.reason is not Reason.SUCCEEDED
    return not is_by_request or told.result is None or told.result.ending is Ending.SUCCEEDED


def _replaces_one_given_up(world: World, job: Job, task: Task, number: int, told: NodeAttempt) -> bool:
    """Says whether this takes the place of the attempt with its number that was recorded as lost with a silent node.

    It may be that attempt's own success. Or the node came back without having started that one, and the number was
    given to a later attempt.
    """
    status = task.subtasks[number]
    is_open = status.state is State.QUEUED or status.reason is Reason.NODE_LOST
    if not is_open or told.subtask.number != status.attempts:
        return False
    has_succeeded = told.result is not None and told.result.ending is Ending.SUCCEEDED
    given_up = (entry.attempt for node in world.nodes.values() for one in node.record.lost for entry in one.attempts)
    for attempt in given_up:
        is_same_subtask = (attempt.job_id, attempt.task_id, attempt.subtask) == (job.id, task.record.id, number)
        if is_same_subtask and attempt.number == told.subtask.number:
            return attempt.id < told.subtask.attempt_id or (has_succeeded and is_known(attempt, told))
    # One that was being stopped when its node went silent is not kept with the node.
    recorded = world.archive.attempt(job.id, task.record.id, number, told.subtask.number)
    return recorded is not None and recorded.id < told.subtask.attempt_id


def _forget_overtaken(world: World, job: Job, task: Task, number: int, told: NodeAttempt) -> None:
    """Withdraws a sub-task's active attempt if a node tells of a later attempt at the same sub-task.

    The later one shows that the active one ended after the backup was made. How it ended is not known, so its count
    is taken back, and `start_over` then counts it as a failure.
    """
    active = task.active_attempts.get(number)
    if active and not is_known(active, told):
        results.returned(world, Returned(active.id))
        job.set_subtask_status(task, number, replace(task.subtasks[number], attempts=active.number - 1))


def _take_result(world: World, job: Job, task: Task, number: int, told: NodeAttempt, result: Ended) -> None:
    attempt = task.active_attempts.get(number)
    if attempt is None:
        attempt = new_attempt(world, job, task, number, told)
        start_over(world, job, task, attempt)
    if result.ending is Ending.EVICTED and result.reason:
        world.attempt_table.evict(attempt, result.reason)
    elif result.ending is Ending.STOPPED and not (attempt.stop_request or attempt.eviction):
        world.attempt_table.evict(attempt, Reason.IN_DOUBT)  # why it was stopped has been lost
    if job.record.started_at is None:
        job.status.note_started(result.started_at)
        metering.enter_start(world.outbox.usage, job.record, max(result.started_at, job.record.submitted_at))
    results.take_result(world, attempt, replace(result, id=attempt.id), is_learned=True)


def count_of(told: NodeAttempt) -> LearnedWork:
    """Returns one attempt as a count."""
    if told.result is None:
        return LearnedWork(adopted=1)
    return LearnedWork(succeeded=1) if told.result.ending is Ending.SUCCEEDED else LearnedWork(unsuccessful=1)


def _note_learned(world: World, job: Job, task: Task, learned: LearnedWork) -> None:
    if hold := world.header.recovery_hold:
        total = hold.learned.get(job.id, LearnedWork()) + learned
        world.header_state.set_recovery_hold(replace(hold, learned=hold.learned | {job.id: total}))
    else:
        world.note(job, EventReason.LEARNED, f"a node's work log has attempts of {task.record.name}: {learned}")
