"""A job's allocations on nodes: opening, resizing and leaving them, and the run time that they use."""

import math

from orchestrator.core.execution import licenses
from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.protocol import messages
from orchestrator.model.records.jobs import AllocationRecord
from orchestrator.model.spec.resources import NOTHING, Resources
from orchestrator.model.spec.specs import TaskKind
from orchestrator.model.states import State


def release_time(world: World, job: Job) -> float:
    task = job.node_tasks.get(TaskKind.RELEASE)
    if task is None or task.spec is None:
        return 0.0
    own = task.spec.program.run_time
    return world.cluster.release_timeout if own is None else min(own, world.cluster.release_limit)


def run_time_left(world: World, job: Job) -> float:
    if job.spec.run_time is None:
        return math.inf
    since = job.record.allocated_since
    return job.spec.run_time - job.record.run_time_used - (0 if since is None else world.now.monotonic - since)


def time_left(world: World, job: Job) -> float | None:
    """Returns the seconds until the job's tasks must stop, early enough for its NodeRelease to fit."""
    if job.spec.run_time is None:
        return None
    return run_time_left(world, job) - min(release_time(world, job), job.spec.run_time / 2)


def reset_run_time(world: World, job: Job) -> None:
    if job.active_attempts and "runTime" in world.template_of(job).constraints:
        return  # or a timely `requeue` would let a sub-task run for ever
    job.run_time.reset(world.now, holds_nodes=job.holds_cores)
    announce_allocations(world, job)


def all_runners_connected(world: World, job: Job) -> bool:
    """Says whether the runner of every node that the job holds is connected.

    A runner that is away may hold results from before the job's deadline, and enforces that itself.
    """
    return all(world.nodes[name].connected for name in job.allocations)


def refund_idle_time(world: World, job: Job) -> None:
    """Takes off the job's run time the time in which it only waited for the controller or a runner."""
    is_running = any(
        attempt.state is State.RUNNING for task in job.tasks.values() for attempt in task.active_attempts.values()
    )
    if not is_running and not job.runs_until_stopped:
        world.use_table.refund(job, job.run_time.refund_idle_time(world.now), world.now)


def charge_time_in_doubt(world: World, job: Job) -> None:
    """Counts the time across the controller's reboot, both as the job's run time and as its account's use."""
    world.use_table.refund(job, -job.record.run_time_in_doubt, world.now)
    job.run_time.charge_time_in_doubt()


def join(world: World, job: Job, node: Node) -> NodeAllocation:
    job.run_time.note_joined_node(world.now, is_first=not job.allocations)
    return join_ahead(world, job, node)


def join_ahead(world: World, job: Job, node: Node) -> NodeAllocation:
    """Opens an empty allocation, which does not yet use the job's run time."""
    exclusive = job.spec.placement.exclusive
    prepared = TaskKind.PREP not in job.node_tasks
    allocation_id = world.header_state.take_grant_id()
    return world.allocation_table.add(AllocationRecord(allocation_id, job.id, node.name, NOTHING, exclusive, prepared))


def resize(world: World, job: Job, allocation: NodeAllocation, size: Resources) -> None:
    """Changes an allocation's size, or begins to leave the node if the size is nothing.

    Cores that no grant can be using come free at once. A whole allocation waits for the runner's answer.
    """
    if size == NOTHING:
        world.allocation_table.give_up(allocation)
    elif size != allocation.record.size:
        world.allocation_table.resize(allocation, size)
        announce(world, job, allocation)


def left(world: World, report: messages.Left) -> None:
    allocation = world.allocations.get(report.allocation_id)
    if allocation and allocation.told_to_leave is not None and not allocation.node_task_attempts:
        close(world, allocation)


def leave_unused_allocations(world: World, job: Job) -> None:
    """Closes at once the allocations being left in which the runner has nothing to stop or run."""
    for allocation in [
        allocation
        for allocation in job.allocations.values()
        if allocation.record.leaving and allocation.granted == NOTHING
    ]:
        is_plain = not allocation.record.size.gpus and all(task.is_work for task in job.tasks.values())
        node = world.nodes[allocation.record.node]
        may_be_in_use = node.strays and not allocation.is_empty
        if is_plain and allocation.told_to_leave is None and node.connected and not may_be_in_use:
            world.send(node.name, messages.Leave(allocation.record.id, 0, wants_answer=False))
            close(world, allocation)


def close(world: World, allocation: NodeAllocation) -> None:
    job = world.jobs[allocation.record.job_id]
    node = world.nodes[allocation.record.node]
    world.allocation_table.remove(allocation)
    if not node.is_open:
        world.node_table.invalidate_states()
    licenses.recount(world, job)
    if job.allocations:
        return
    job.admission.set_needs_activating(False)
    if job.record.allocated_since is not None:
        job.run_time.stop(world.now)
        if not job.record.stop_request and job.counts.finished == job.counts.total:
            world.note_run_time(job)


def announce(world: World, job: Job, allocation: NodeAllocation, cores_given: int = 0) -> None:
    if allocation.told_to_leave is None:
        left = time_left(world, job) if all_runners_connected(world, job) else None
        has_guest = any(
            part.allocation_id == allocation.record.id
            for attempt in job.spanning_attempts.values()
            for part in attempt.other_parts
        )
        world.send(
            allocation.record.node,
            messages.SetAllocation(allocation.record.id, allocation.record.size, left, has_guest, cores_given),
        )


def announce_allocations(world: World, job: Job) -> None:
    """Tells the runners of a changed run time, and has tasks defined to them anew."""
    for allocation in job.allocations.values():
        allocation.defined.clear()
        announce(world, job, allocation)
