"""The tasks that start for each node or unit of an allocation: NodePrep, Service and NodeRelease."""

from orchestrator.core.execution import exclusion
from orchestrator.core.execution.dispatch import allowed_size, define, grant, usable_allocations
from orchestrator.core.execution.stopping import evict, evict_allocation, stop_attempt, subtask_stop_request
from orchestrator.core.placement.units import size_of_units, units_in
from orchestrator.core.state import history
from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.protocol import messages
from orchestrator.model.protocol.messages import Ended, Ending
from orchestrator.model.records.jobs import AllocationRecord, Attempt, StopRequest
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.resources import NOTHING, Resources
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import SUBTASK_SENTENCES, Reason, State
from orchestrator.model.values import format_duration

FIRST_BACK_OFF = 0.5
MAX_BACK_OFF = 30.0

_KEPT_PER_SECOND_OF_PREP = 4  # so jobs that take turns on a node spend at most a fifth of the time preparing it
_END_STATES = {Ending.SUCCEEDED: State.FINISHED, Ending.FAILED: State.FAILED, Ending.LOST: State.FAILED}
_SKIP = StopRequest(State.CANCELED, Reason.REMOVED)


def reconcile_node_tasks(world: World, job: Job) -> None:
    """Starts and stops these tasks to suit each allocation, and tells runners of the allocations that are over."""
    usable = usable_allocations(world, job).values() if TaskKind.SERVICE in job.node_tasks else ()
    stop_request = job.record.stop_request
    for allocation in job.allocations.values():
        _arrange_release(world, job, allocation)
        if stop_request and not stop_request.graceful:
            for attempt in job.prep_and_service_attempts(allocation):
                stop_attempt(world, attempt, subtask_stop_request(stop_request))
        if not world.nodes[allocation.record.node].connected:
            continue
        if (
            not allocation.record.prepared
            and not allocation.record.leaving
            and not job.node_task_attempts(allocation, TaskKind.PREP)
        ):
            _prepare(world, job, allocation)
        if allocation.record.prepared and allocation in usable:
            _keep_services_up(world, job, allocation)
        else:
            allocation.down_since = None
            _stop_services(world, job, allocation, keep=0)
        grace_period = 0 if stop_request and stop_request.force else world.cluster.grace_period
        is_over = allocation.record.leaving and allocation.granted == NOTHING
        if is_over and allocation.told_to_leave != grace_period and not _release_waits(world, job, allocation):
            allocation.told_to_leave = grace_period
            world.send(allocation.record.node, messages.Leave(allocation.record.id, grace_period))


def is_left_to_prepare(world: World, job: Job, allocation: NodeAllocation) -> bool:
    """Says whether an allocation must be kept for a NodePrep that has begun.

    Once the job has no work left, it is kept for only one more grace period.
    """
    if job.record.stop_request or not job.node_task_attempts(allocation, TaskKind.PREP):
        return False
    now = world.now.monotonic
    allocation.stop_preparing_at = (
        None if job.has_work else allocation.stop_preparing_at or now + world.cluster.grace_period
    )
    return allocation.stop_preparing_at is None or now < allocation.stop_preparing_at


def due_times(world: World, job: Job) -> list[float]:
    now = world.now.monotonic
    dues = [
        allocation.stop_preparing_at
        for allocation in job.allocations.values()
        if allocation.stop_preparing_at and allocation.stop_preparing_at > now
    ]
    service = job.node_tasks.get(TaskKind.SERVICE)
    if service is None or service.spec is None:
        return dues
    allocations = [
        allocation for allocation in job.allocations.values() if world.nodes[allocation.record.node].connected
    ]
    period = service.spec.endpoint_retry_period
    dues += [allocation.down_since + period + 1e-6 for allocation in allocations if allocation.down_since is not None]
    return dues + [allocation.replace_at for allocation in allocations if allocation.replace_at > now]


def make_room_for_services(world: World, job: Job, allocation: NodeAllocation, size: Resources) -> Resources:
    """Stops the instances that `size` has no unit for, and returns a size that holds them until they are gone."""
    instances = len(job.node_task_attempts(allocation, TaskKind.SERVICE))
    if not instances or size == NOTHING:
        return size
    unit = job.spec.placement.unit
    node = world.nodes[allocation.record.node]
    _stop_services(world, job, allocation, keep=units_in(unit, node, size))
    return size.at_least(size_of_units(unit, node, instances).at_most(allocation.record.size))


def came_up(world: World, report: messages.Up) -> None:
    if attempt := world.attempts.get(report.id):
        allocation = world.allocations[attempt.allocation_id]
        allocation.up.add(attempt.id)
        world.jobs[attempt.job_id].request_review()


def ended(world: World, job: Job, task: Task, attempt: Attempt, report: Ended) -> None:
    allocation = world.allocations[attempt.allocation_id]
    conclude(world, job, task, attempt, report)
    if task.record.kind is TaskKind.SERVICE:
        _note_service_exit(world, task, allocation, attempt)
    elif task.record.kind is TaskKind.RELEASE:
        world.allocation_table.mark_released(allocation)
        evict_allocation(world, allocation, Reason.NOT_NEEDED)
    elif attempt.state is State.FINISHED:
        world.allocation_table.mark_prepared(allocation)
        took = (attempt.ended_at or 0) - attempt.started_at if attempt.started_at else 0
        allocation.kept_until = world.now.monotonic + _KEPT_PER_SECOND_OF_PREP * took
    else:
        evict_allocation(world, allocation, Reason.NOT_NEEDED)
        if report.ending is Ending.FAILED and attempt.revision == task.record.revision and task.spec:
            exclusion.exclude_automatically(world, job, attempt.node, _failure(task, attempt))


def conclude(world: World, job: Job, task: Task, attempt: Attempt, report: Ended) -> None:
    """Records how an attempt ended, whether or not the job still has its allocation on that node."""
    world.attempt_table.conclude(attempt, _END_STATES.get(report.ending, State.CANCELED))
    if attempt.state is State.CANCELED:
        reason = attempt.stop_request.reason if attempt.stop_request else attempt.eviction or Reason.NOT_NEEDED
        world.attempt_table.set_reason(attempt, reason, SUBTASK_SENTENCES[reason])
    elif attempt.state is State.FAILED and task.record.kind is TaskKind.RELEASE:
        job.status.note_release_failure(_failure(task, attempt))
        world.note(job, EventReason.NODE_RELEASE_FAILED, job.record.release_failure)


def _failure(task: Task, attempt: Attempt) -> str:
    return f"{task.record.name} {attempt.message} on node {attempt.node}"


def _start(
    world: World, job: Job, allocation: NodeAllocation, task: Task, size: Resources, reason: Reason = Reason.STARTING
) -> None:
    subtask = job.add_node_subtask(task, SubtaskStatus(reason=reason))
    grant(world, job, task, subtask, {world.nodes[allocation.record.node]: size})


def _prepare(world: World, job: Job, allocation: NodeAllocation) -> None:
    task = job.node_tasks.get(TaskKind.PREP)
    if task is None:  # it has just been taken out of the job
        world.allocation_table.mark_prepared(allocation)
    elif not world.nodes[allocation.record.node].is_open:
        evict_allocation(world, allocation, Reason.NOT_NEEDED)
    elif history.knows_checkout(world, job):
        _start(world, job, allocation, task, Resources(allocation.record.size.cores))


def _arrange_release(world: World, job: Job, allocation: NodeAllocation) -> None:
    """Grants the NodeRelease in advance, so that the runner can run it with no controller, or withdraws it."""
    task = job.node_tasks.get(TaskKind.RELEASE)
    stop_request = job.record.stop_request
    if stop_request and stop_request.force and not allocation.record.released:
        world.allocation_table.mark_released(allocation)
        evict_allocation(world, allocation, Reason.NOT_NEEDED)
    granted = job.node_task_attempts(allocation, TaskKind.RELEASE)
    for attempt in granted:
        if stop_request and stop_request.force:
            stop_attempt(world, attempt, subtask_stop_request(stop_request))
        elif attempt.state is State.QUEUED and (task is None or task.record.id != attempt.task_id):
            stop_attempt(world, attempt, _SKIP)
    # A job that is granted ahead has nothing to release until it is known to have had cores.
    has_had_cores = not allocation.is_empty or job.record.allocated_since is not None
    if (
        task
        and has_had_cores
        and not allocation.record.released
        and allocation.told_to_leave is None
        and world.nodes[allocation.record.node].connected
        and history.knows_checkout(world, job)
    ):
        _define_release(world, job, allocation, task)
        if all(attempt.stop_request for attempt in granted):
            _start(world, job, allocation, task, size_of_release(allocation.record), Reason.WAITING_FOR_RELEASE)


def size_of_release(allocation: AllocationRecord) -> Resources:
    """Returns the size that a NodeRelease is told it has. Its allocation may have handed its cores on already."""
    return Resources(max(allocation.size.cores, 1))


def _release_waits(world: World, job: Job, allocation: NodeAllocation) -> bool:
    """Says whether the NodeRelease that an allocation owes cannot be arranged until the job's commit is known."""
    is_owed = TaskKind.RELEASE in job.node_tasks and not allocation.record.released and allocation.told_to_leave is None
    return is_owed and not history.knows_checkout(world, job)


def _define_release(world: World, job: Job, allocation: NodeAllocation, task: Task) -> None:
    """Sends the NodeRelease's definition. The runner applies it to a grant that it already holds."""
    if allocation.defined.get(task.record.id) != task.record.revision:
        for attempt in job.node_task_attempts(allocation, TaskKind.RELEASE):
            if attempt.state is State.QUEUED and attempt.task_id == task.record.id:
                history.stamp(world, job, attempt)
                world.attempt_table.note_redefined(attempt)
    define(world, job, allocation, task)


def _keep_services_up(world: World, job: Job, allocation: NodeAllocation) -> None:
    task = job.node_tasks[TaskKind.SERVICE]
    now = world.now.monotonic
    assert task.spec
    if allocation.up:
        allocation.down_since = None
    elif allocation.down_since is None:
        allocation.down_since = now
    if allocation.down_since is not None and now - allocation.down_since >= task.spec.endpoint_retry_period:
        allocation.down_since = None
        period = format_duration(task.spec.endpoint_retry_period)
        why = f"no instance of {task.record.name} came up on node {allocation.record.node} within {period}"
        exclusion.exclude_automatically(world, job, allocation.record.node, why)
    elif now >= allocation.replace_at and history.knows_checkout(world, job):
        unit = job.spec.placement.unit
        node = world.nodes[allocation.record.node]
        for _ in range(
            units_in(unit, node, allowed_size(job, allocation))
            - len(job.node_task_attempts(allocation, TaskKind.SERVICE))
        ):
            _start(world, job, allocation, task, size_of_units(unit, node, 1))


def _stop_services(world: World, job: Job, allocation: NodeAllocation, keep: int) -> None:
    for attempt in job.node_task_attempts(allocation, TaskKind.SERVICE)[keep:]:
        evict(world, attempt, Reason.NOT_NEEDED)


def _note_service_exit(world: World, task: Task, allocation: NodeAllocation, attempt: Attempt) -> None:
    assert attempt.started_at is not None and attempt.ended_at is not None
    if attempt.id in allocation.up or (attempt.state is State.FINISHED and not (task.spec and task.spec.program.ready)):
        allocation.down_since = None
    allocation.up.discard(attempt.id)
    if attempt.state is not State.CANCELED and world.now.monotonic >= allocation.replace_at:
        was_stable = attempt.ended_at - attempt.started_at > MAX_BACK_OFF
        # Never so long that a node which works would miss its endpointRetryPeriod.
        longest = min(MAX_BACK_OFF, task.spec.endpoint_retry_period / 2 if task.spec else 0)
        allocation.back_off = min(FIRST_BACK_OFF if was_stable else 2 * allocation.back_off or FIRST_BACK_OFF, longest)
        allocation.replace_at = world.now.monotonic + allocation.back_off
