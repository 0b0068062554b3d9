"""Takes over the attempts that a node still holds, together with their allocation."""

from orchestrator.core.execution import licenses, node_allocations, requeueing, results
from orchestrator.core.learning.attempts import new_attempt, start_over
from orchestrator.core.nodes import lost_nodes
from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.protocol.messages import Returned
from orchestrator.model.records.jobs import AllocationRecord
from orchestrator.model.records.learned_attempts import NodeAttempt
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.resources import NOTHING
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import Reason, State


def adopt(world: World, job: Job, task: Task, number: int, told: NodeAttempt) -> bool:
    """Adopts an attempt of a job's work. Returns False if it is not wanted, and so is to be stopped."""
    hold = world.header.recovery_hold
    # A job that had ended before the hold must have been requeued since. Any other stop was asked for later.
    was_requeued = hold is not None and job.has_ended and (job.record.ended_at or 0) < hold.since
    status = task.subtasks[number]
    is_stopped = (
        job.record.stop_request or status.state is State.CANCELED or status.reason is Reason.FINISHED_BY_REQUEST
    )
    if status.removed or (is_stopped and not was_requeued) or not _take_allocation(world, job, told):
        return False
    if job.record.stop_request:
        requeueing.clear_stop_request(world, job)
    attempt = new_attempt(world, job, task, number, told)
    start_over(world, job, task, attempt)
    world.attempt_table.add(attempt)
    if told.started:
        results.started(world, told.started)
    return True


def adopt_node_task(world: World, job: Job, task: Task, told: NodeAttempt) -> None:
    """Adopts a NodePrep or a Service instance that is running, or a NodeRelease that waits for its allocation's end."""
    allocation = None if told.result else _take_allocation(world, job, told)
    if allocation is None:
        return
    kind = task.record.kind
    reason = Reason.WAITING_FOR_RELEASE if kind is TaskKind.RELEASE else Reason.STARTING
    number = job.add_node_subtask(task, SubtaskStatus(reason=reason))
    world.attempt_table.add(new_attempt(world, job, task, number, told))
    if kind is TaskKind.PREP:
        world.allocation_table.mark_unprepared(allocation)
    if told.started:
        results.started(world, told.started)


def _take_allocation(world: World, job: Job, told: NodeAttempt) -> NodeAllocation | None:
    """Gives the job the allocation in which a node holds an attempt. Returns None if either id is already in use."""
    assert told.allocation_size is not None
    allocation_id = told.launch.allocation_id
    present = job.allocations.get(told.node)
    if told.subtask.attempt_id in world.attempts or world.allocations.get(allocation_id) not in (None, present):
        return None
    node = world.nodes[told.node]
    if any(lost.allocation.id == allocation_id for lost in node.record.lost):
        world.node_table.remove_lost_allocation(node, allocation_id)
    if present and present.record.id != allocation_id:
        _close_replaced(world, job, present)
        present = None
    if not job.holds_cores and told.allocation_size != NOTHING:
        job.run_time.start(world.now)
    if present:
        world.allocation_table.resize(present, told.allocation_size)
    else:
        exclusive = job.spec.placement.exclusive
        present = world.allocation_table.add(
            AllocationRecord(allocation_id, job.id, told.node, told.allocation_size, exclusive)
        )
    licenses.recount(world, job)
    job.request_review()
    return present


def _close_replaced(world: World, job: Job, allocation: NodeAllocation) -> None:
    """Ends an allocation that the job must have left, since it has joined the node again."""
    allocation_id = allocation.record.id
    for attempt in list(allocation.node_task_attempts.values()):
        results.returned(world, Returned(attempt.id))
    for attempt in list(job.active_attempts.values()):
        if attempt.allocation_id == allocation_id:
            lost_nodes.end_as_lost(world, attempt, "its node has no record of how it ended")
        elif attempt.uses(allocation_id):
            world.attempt_table.drop_part(attempt, allocation_id)
    node_allocations.close(world, allocation)
