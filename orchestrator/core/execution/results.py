"""What a runner's word about an attempt means for its sub-task and its job. A repeated report changes nothing."""

from msgspec.structs import replace

from orchestrator.core.execution import bad_nodes, empty_allocations, generated_sheets, node_tasks, standing_results
from orchestrator.core.execution.stopping import evict_allocation, run_out_of_time, stop_job
from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.number_sets import Numbers, Part
from orchestrator.model.protocol.messages import Ended, Ending, Evicted, Returned, Started
from orchestrator.model.records import metering
from orchestrator.model.records.jobs import Attempt, JobRecord, StopRequest
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.resources import NOTHING
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import SUBTASK_SENTENCES, Outdating, Reason, State
from orchestrator.model.values import pluralize


def started(world: World, report: Started) -> None:
    attempt = world.attempts.get(report.id)
    if attempt and attempt.state is State.RUNNING and report.files and not attempt.files:
        world.attempt_table.start(attempt, report)  # it had been waiting for its inputs
    if attempt is None or attempt.state is not State.QUEUED:
        return
    world.attempt_table.start(attempt, report)
    job = world.jobs[attempt.job_id]
    task = job.tasks[attempt.task_id]
    if _is_ahead(job, attempt):
        empty_allocations.note_started(world, job, attempt, report)
    status = task.subtasks[attempt.subtask]
    running = replace(status, state=State.RUNNING, reason=Reason.RUNNING, attempts=attempt.number)
    job.set_subtask_status(task, attempt.subtask, running)
    if task.record.kind is TaskKind.RELEASE:  # only an allocation that has ended runs it
        evict_allocation(world, world.allocations[attempt.allocation_id], Reason.NOT_NEEDED)


def returned(world: World, report: Returned) -> None:
    attempt = world.attempts.get(report.id)
    if attempt is None:
        return
    job = world.jobs[attempt.job_id]
    task = job.tasks[attempt.task_id]
    if _is_ahead(job, attempt):  # whatever held it up, granting ahead did not pay
        world.node_table.set_typical_job_duration(world.nodes[attempt.node], None)
    world.attempt_table.withdraw(attempt)
    if not task.is_work:
        job.set_subtask_status(task, attempt.subtask, SubtaskStatus(State.CANCELED, Reason.NOT_NEEDED, removed=True))
        return
    task.typical_duration = None  # whatever held it up, granting ahead did not pay
    status = _queued(task.subtasks[attempt.subtask])
    if attempt.stop_request:
        status = subtask_transitions.stopped_in_queue(status, attempt.stop_request, attempt.command_hash)
    job.set_subtask_status(task, attempt.subtask, status)


def ended(world: World, report: Ended) -> None:
    attempt = world.attempts.get(report.id)
    if attempt is None:
        return
    if report.ending is Ending.EVICTED and report.reason:
        evicted(world, Evicted(attempt.allocation_id, report.reason))
    job = world.jobs[attempt.job_id]
    if _is_ahead(job, attempt) and report.ending is not Ending.LOST:
        empty_allocations.note_ended(world, job, attempt, report)
    take_result(world, attempt, report)


def _is_ahead(job: Job, attempt: Attempt) -> bool:
    """Says whether an attempt is that of a job which was granted ahead, and is not known to have been given cores."""
    return attempt.allocation_id in job.empty_allocations and attempt.id in job.active_attempts


def take_result(world: World, attempt: Attempt, report: Ended, is_learned: bool = False) -> None:
    """Applies an attempt's result. One that is learned after a restore outdates nothing, and blames no node."""
    job = world.jobs[attempt.job_id]
    task = job.tasks[attempt.task_id]
    report = generated_sheets.take_from(world, job, task, attempt, report)
    world.attempt_table.end(attempt, report)
    if report.last_line and task.record.kind is TaskKind.ITEMS:
        world.attempt_table.keep_item(attempt, task.numbering.item(attempt.subtask))
    job.run_time.note_result(report.ended_at)
    job.outlook.note_result(report.ended_at)
    if not task.is_work:
        metering.enter_attempt(world.outbox.usage, job.record, attempt, report.ended_at)
        node_tasks.ended(world, job, task, attempt, report)
        job.set_subtask_status(task, attempt.subtask, SubtaskStatus(attempt.state, attempt.reason, attempts=1))
        return
    status = replace(task.subtasks[attempt.subtask], attempts=attempt.number, avoid="", ended_in_queue=False)
    stop_request = attempt.stop_request
    if report.ending is Ending.SUCCEEDED and not (stop_request and stop_request.discard):
        if report.fingerprints or (task.spec and task.spec.program.is_checkable):
            _keep_fingerprints(world, attempt, report, _is_remake(attempt, status))
        if not (is_learned or status.removed or _is_remake(attempt, status)):
            _outdate_downstream(world, job, task, attempt.subtask)
        status = _succeed(world, job, task, attempt, status)
    elif stop_request and not _failed_by_itself(report, stop_request):
        world.attempt_table.conclude(
            attempt, State.CANCELED if stop_request.state is State.QUEUED else stop_request.state
        )
        message = stop_request.message or SUBTASK_SENTENCES[stop_request.reason]
        world.attempt_table.set_reason(attempt, stop_request.reason, message)
        status = subtask_transitions.stopped_by(status, stop_request, attempt.command_hash)
    elif attempt.eviction and report.ending is not Ending.FAILED:
        world.attempt_table.set_reason(attempt, attempt.eviction, SUBTASK_SENTENCES[attempt.eviction])
        status = _evict(world, job, task, attempt, status)
    else:
        status = _fail(world, job, task, attempt, status, is_lost=report.ending is not Ending.FAILED)
    job.set_subtask_status(task, attempt.subtask, status)
    if job.claims_made and report.ending in (Ending.SUCCEEDED, Ending.FAILED):
        job.claims_made.clear()
    if len(world.nodes) > 1 and not is_learned and report.ending in (Ending.SUCCEEDED, Ending.FAILED):
        bad_nodes.record_result(world, job, task, attempt)
        status = task.subtasks[attempt.subtask]
    metering.enter_attempt(world.outbox.usage, job.record, attempt, report.ended_at, status.state)
    if status.reason is Reason.RETRY_DELAY:
        world.delay_retry(job, task, attempt.subtask, attempt.subtask)
    elif status.state is State.FAILED and not status.removed:
        apply_failure_policy(world, job, task, attempt.subtask, attempt.message)


def evicted(world: World, report: Evicted) -> None:
    if allocation := world.allocations.get(report.allocation_id):
        job = world.jobs[allocation.record.job_id]
        if report.reason is Reason.RUN_TIME_EXCEEDED and not allocation.record.leaving and job.has_work:
            run_out_of_time(world, job)  # the runner's timer beat ours
        evict_allocation(world, allocation, report.reason)
        if report.has_handed_on:
            world.allocation_table.resize(allocation, NOTHING)


def _evict(world: World, job: Job, task: Task, attempt: Attempt, status: SubtaskStatus) -> SubtaskStatus:
    if attempt.reason is Reason.NODE_EXCLUDED and attempt.node not in job.record.excluded_automatically:
        return _fail(world, job, task, attempt, status, is_lost=False)
    if task.spec and task.spec.rerunnable:
        world.attempt_table.conclude(attempt, State.CANCELED)
        return _queued(status)
    world.attempt_table.conclude(attempt, State.FAILED)
    return replace(status, state=State.FAILED, reason=attempt.reason)


def _failed_by_itself(report: Ended, stop_request: StopRequest) -> bool:
    """Says whether an attempt that was being stopped is to count as failed.

    A failure that came before the stop signal stands, unless the sub-task is to run again anyway.
    """
    return report.ending is Ending.FAILED and stop_request.state is not State.QUEUED and not stop_request.discard


def _is_remake(attempt: Attempt, status: SubtaskStatus) -> bool:
    """Says whether an attempt only puts back the temporary outputs of a result that still stands."""
    return status.remakes == attempt.command_hash and not attempt.stale


def _keep_fingerprints(world: World, attempt: Attempt, report: Ended, is_remake: bool) -> None:
    fingerprints = report.fingerprints
    if is_remake:  # what is downstream came from the earlier inputs, so a change since then must still show
        earlier = world.archive.result_files(attempt.job_id, attempt.task_id, attempt.subtask, attempt.subtask)
        fingerprints = next((record.fingerprints for record in earlier.values()), fingerprints)
    world.attempt_table.keep_fingerprints(attempt, fingerprints, is_remake)


def _succeed(world: World, job: Job, task: Task, attempt: Attempt, status: SubtaskStatus) -> SubtaskStatus:
    assert attempt.started_at is not None and attempt.ended_at is not None
    world.attempt_table.conclude(attempt, State.FINISHED)
    world.attempt_table.set_reason(attempt, Reason.SUCCEEDED, attempt.message)
    duration = max(attempt.ended_at - attempt.started_at, 0.0)
    if task.timing:
        task.timing.add(duration)
    task.typical_duration = _moving_average(task.typical_duration, duration)
    if job.is_single_subtask and (node := world.nodes.get(attempt.node)):
        world.node_table.set_typical_job_duration(node, _moving_average(node.typical_job_duration, duration))
    return SubtaskStatus(
        State.FINISHED,
        Reason.SUCCEEDED,
        status.attempts,
        command_hash=standing_results.hash_for_result(world, job, task, attempt),
        stale=attempt.stale,
        stale_for=_why_stale(attempt),
        removed=status.removed,
    )


def _moving_average(average: float | None, latest: float) -> float:
    return latest if average is None else average + (latest - average) / 4


def _outdate_downstream(world: World, job: Job, task: Task, subtask: int) -> None:
    job.status.note_new_result()
    if not task.children_outdated:
        task.children_outdated = True
        for child in task.children:
            outdate(world, job, child, child.whole)
    for link in task.followers:
        outdate(world, job, link.child, link.pairing.children_of(Numbers(subtask, 1)))


def _why_stale(attempt: Attempt) -> Outdating | None:
    if not attempt.stale:
        return None
    return Outdating.ROW_CORRECTED if attempt.item_was_corrected else Outdating.UPSTREAM_RAN


def outdate(world: World, job: Job, task: Task, span: Part, cause: Outdating = Outdating.UPSTREAM_RAN) -> None:
    job.change(task, subtask_transitions.outdate(cause), span)
    world.drop_adoptable_attempts(job, task, span)
    for attempt in task.active_attempts_in(span):
        world.attempt_table.mark_stale(attempt)


def _is_for_good(stop_request: StopRequest | None) -> bool:
    """Says whether a stop request is final.

    That of a removed manifest is not: the manifest may come back, and must then find the retries that were still due.
    """
    return stop_request is not None and stop_request.reason is not Reason.MANIFEST_REMOVED


def _fail(world: World, job: Job, task: Task, attempt: Attempt, status: SubtaskStatus, is_lost: bool) -> SubtaskStatus:
    world.attempt_table.conclude(attempt, State.FAILED)
    failed = replace(status, state=State.FAILED, reason=attempt.reason)
    spec = task.spec
    if spec is None or status.removed or _is_for_good(attempt.stop_request) or (is_lost and not spec.rerunnable):
        return failed
    if attempt.revision != task.record.revision:
        return subtask_transitions.afresh(status)  # as if it had failed just before the edit
    if _is_for_good(job.record.stop_request):
        return failed
    if is_lost and status.losses < world.cluster.task_retry_count:
        world.attempt_table.charge(attempt, "taskRetryCount")
        return replace(_queued(status), losses=status.losses + 1)
    if not is_lost and status.failures < spec.retries:
        world.attempt_table.charge(attempt, "retries")
        reason = Reason.RETRY_DELAY if spec.retry_delay else Reason.WAITING_FOR_RESOURCES
        avoid = attempt.node if len(world.nodes) > 1 else ""
        return replace(status, state=State.QUEUED, reason=reason, failures=status.failures + 1, avoid=avoid)
    return failed


def apply_failure_policy(world: World, job: Job, task: Task, subtask: int, why: str) -> None:
    """Takes note that a sub-task has failed for good, and stops its job if the manifest says so."""
    assert task.spec
    what = f"{task.label_and_key(subtask)} {why}"
    failures = task.subtasks.own_failures
    if failures == 1:  # one event for each task, however many of its sub-tasks go on to fail
        world.note(job, EventReason.SUB_TASK_FAILED, what)
    if job.record.stop_request:
        return
    if job.spec.fail_on_task_failure:
        stop_job(world, job, StopRequest(State.FAILED, Reason.TASK_FAILED, f"{what}, and failOnTaskFailure is set"))
    elif task.spec.fail_job_after and failures >= task.spec.fail_job_after:
        message = f"{pluralize(failures, 'sub-task')} of {task.record.name} failed, which reaches failJobAfter"
        stop_job(world, job, StopRequest(State.FAILED, Reason.TOO_MANY_FAILURES, message))


def _queued(status: SubtaskStatus) -> SubtaskStatus:
    return replace(status, state=State.QUEUED, reason=Reason.WAITING_FOR_RESOURCES)


def outdate_for_parent(world: World, child: Job, parent: JobRecord) -> None:
    """Marks the child's finished work as outdated, if it depends on this run, which has new results."""
    for task in tasks_outdated_by(child, parent):
        outdate(world, child, task, task.whole)


def tasks_outdated_by(child: Job, parent: JobRecord) -> list[Task]:
    """Returns the first tasks of a job that has started, if it depends on this run of another job."""
    record = child.record
    if parent.name not in child.spec.depends_on or record.started_at is None:
        return []
    if parent.name in child.spec.same_run_as and not parent.is_run_for(record.scheduled_time, record.run):
        return []
    return [task for task in child.work_tasks.values() if task.spec and not task.spec.depends_on]
