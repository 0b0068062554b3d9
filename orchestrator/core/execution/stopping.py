"""Stops attempts, jobs and their use of a node, and asks runners for the grants that have not started."""

from collections.abc import Iterable

from msgspec.structs import replace

from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.number_sets import Part
from orchestrator.model.protocol import messages
from orchestrator.model.records.jobs import Attempt, StopRequest
from orchestrator.model.spec.resources import NOTHING, Resources
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import DesiredState, Reason, State

RUN_TIME_EXCEEDED = StopRequest(State.CANCELED, Reason.RUN_TIME_EXCEEDED, "the job used up its runTime")
DESIRED_STOPS = {
    DesiredState.CANCELED: StopRequest(State.CANCELED, Reason.CANCELED, "desiredState is Canceled"),
    DesiredState.FORCE_CANCELED: StopRequest(
        State.CANCELED, Reason.FORCE_CANCELED, "desiredState is ForceCanceled", True
    ),
    DesiredState.FINISHED: StopRequest(State.FINISHED, Reason.FINISHED_BY_REQUEST, "desiredState is Finished"),
}


def stop_attempt(world: World, attempt: Attempt, stop_request: StopRequest) -> None:
    """Asks the runner to stop an attempt.

    The latest decision says how it ends, but force and discard are never taken back.
    """
    earlier = attempt.stop_request
    if earlier:
        stop_request = replace(
            stop_request, force=stop_request.force or earlier.force, discard=stop_request.discard or earlier.discard
        )
    world.attempt_table.request_stop(attempt, stop_request)
    if earlier is None or stop_request.force != earlier.force:
        send_stop(world, attempt)


def evict(world: World, attempt: Attempt, reason: Reason) -> None:
    """Stops an attempt whose sub-task is still wanted, but not where it is."""
    if attempt.eviction is None or (attempt.eviction is Reason.NODE_EXCLUDED and reason is Reason.BELOW_MINIMUM):
        world.attempt_table.evict(attempt, reason)
        send_stop(world, attempt)


def evict_allocation(world: World, allocation: NodeAllocation, reason: Reason) -> None:
    """Stops a job's attempts on one node, so that it leaves the node. Its NodeRelease still runs."""
    job = world.jobs[allocation.record.job_id]
    for attempt in job.active_attempts.values():
        if attempt.uses(allocation.record.id):
            evict(world, attempt, reason)
    for attempt in job.prep_and_service_attempts(allocation):
        evict(world, attempt, reason)
    world.allocation_table.evict(allocation)


def preempt_allocation(world: World, job: Job, allocation: NodeAllocation) -> None:
    """Stops a job's attempts on one node, so that it leaves the node, and skips its NodeRelease."""
    if not allocation.record.released:
        world.allocation_table.mark_released(allocation)
        for attempt in job.node_task_attempts(allocation, TaskKind.RELEASE):
            stop_attempt(world, attempt, StopRequest(State.CANCELED, Reason.PREEMPTED))
    evict_allocation(world, allocation, Reason.PREEMPTED)


def make_way(world: World, job: Job, allocation: NodeAllocation, excess: Resources, at_once: bool) -> None:
    """Recalls an allocation's unstarted grants. `at_once` also stops sub-tasks, those with least to lose first."""
    sizes = {
        attempt.id: part.size
        for attempt in job.active_attempts.values()
        for part in attempt.parts
        if part.allocation_id == allocation.record.id
    }
    attempts = [job.active_attempts[attempt_id] for attempt_id in sizes]
    # A claim may lapse once its cores are idle, so the same sub-task could be granted and recalled without end.
    has_backlog = not allocation.granted.fits_in(allocation.record.size)
    spared = () if at_once or has_backlog else world.outbox.unsent_grants({attempt.node for attempt in attempts})
    recall_grants(world, [attempt for attempt in attempts if attempt.id not in spared])

    def loss(attempt: Attempt) -> tuple[bool, int]:
        spec = job.tasks[attempt.task_id].spec
        return attempt.state is State.RUNNING and spec is not None and not spec.rerunnable, -attempt.id

    if not at_once:
        return
    chosen = []
    freed = NOTHING
    for attempt in sorted(attempts, key=loss):
        is_stopping = attempt.eviction or attempt.stop_request
        would_help = excess.saturating_sub(freed + sizes[attempt.id]) != excess.saturating_sub(freed)
        if would_help and not is_stopping:
            chosen.append(attempt)
            freed += sizes[attempt.id]
    for attempt in reversed(chosen):  # a wide one that came late may make narrow ones needless
        if excess.fits_in(freed - sizes[attempt.id]):
            freed -= sizes[attempt.id]
        else:
            evict(world, attempt, Reason.PREEMPTED)


def send_stop(world: World, attempt: Attempt) -> None:
    is_forced = attempt.stop_request and attempt.stop_request.force
    grace_period = 0 if is_forced else world.cluster.grace_period
    world.attempt_table.note_kill_time(attempt, world.now.wall + grace_period)
    world.send(attempt.node, messages.Stop(attempt.id, grace_period))


def recall_grants(world: World, attempts: Iterable[Attempt]) -> None:
    """Asks for what has not started. Only the runner's answer says whether it had."""
    for attempt in attempts:
        if attempt.state is State.QUEUED and not attempt.recalled:
            world.attempt_table.recall(attempt)
            world.send(attempt.node, messages.Recall(attempt.id))


def stop_job(world: World, job: Job, stop_request: StopRequest) -> None:
    job.status.request_stop(stop_request)
    if stop_request.graceful:
        recall_grants(world, job.active_attempts.values())
    else:
        for_subtasks = subtask_stop_request(stop_request)
        for attempt in job.active_attempts.values():
            keeps_own_request = attempt.stop_request and attempt.stop_request.state is not State.QUEUED
            own = (
                replace(attempt.stop_request, force=stop_request.force)
                if attempt.stop_request and keeps_own_request
                else for_subtasks
            )
            stop_attempt(world, attempt, own)
    cancel_waiting(job)


def run_out_of_time(world: World, job: Job) -> None:
    stop_request = job.record.stop_request
    if stop_request is None or stop_request.graceful:
        stop_job(world, job, replace(stop_request, graceful=False) if stop_request else RUN_TIME_EXCEEDED)


def subtask_stop_request(job_stop_request: StopRequest) -> StopRequest:
    """Returns the stop request for the sub-tasks of a job that is being stopped.

    However a job is stopped, its unfinished sub-tasks are Canceled: they did not succeed, and can be resumed.
    """
    reason = Reason.JOB_FAILED if job_stop_request.state is State.FAILED else job_stop_request.reason
    return StopRequest(State.CANCELED, reason, job_stop_request.message, job_stop_request.force)


def cancel_waiting(job: Job) -> None:
    """Cancels the sub-tasks of a stopped job that no node has, other than those that fail for a dependency."""
    assert job.record.stop_request
    if not job.counts.queued:
        return
    job.change_each(
        job.work_tasks.values(), subtask_transitions.end_waiting(subtask_stop_request(job.record.stop_request))
    )


def stop_subtasks(world: World, job: Job, task: Task, span: Part | None, stop_request: StopRequest) -> int:
    assert task.spec
    attempts = [attempt for attempt in task.active_attempts_in(span) if not task.subtasks[attempt.subtask].removed]
    for attempt in attempts:
        stop_attempt(world, attempt, stop_request)
    waiting = job.change(task, subtask_transitions.end_waiting(stop_request, task.spec.command_hash), span)
    if waiting:
        job.note_stop_message(task, span, stop_request)
    return len(attempts) + waiting
