"""Says, for each node, why it does not take a job now."""

from orchestrator.core.explain.other_jobs import job_names
from orchestrator.core.explain.wait_reasons import no_window, outside_groups
from orchestrator.core.placement.eligibility import suits_task, why_not
from orchestrator.core.placement.packing import could_start, fits, is_over_maximum
from orchestrator.core.placement.units import part_of, room_for
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.protocol.explanation import NodeVerdict
from orchestrator.model.spec.resources import ResourceRequest
from orchestrator.model.states import NodeState, Reason
from orchestrator.model.values import local_time


def node_verdict(world: World, job: Job, node: Node) -> NodeVerdict:
    """Gives the first reason why a node cannot take a job, or else what the node is doing."""
    if node.record.provisioned and not node.is_member:
        return NodeVerdict(node.name, node.record.reason, node.record.message)
    reason, message = (
        why_not(job, node) or no_window(job, node) or too_small(world, job, node) or _state_of(world, job, node)
    )
    return NodeVerdict(node.name, reason, message)


def too_small(world: World, job: Job, node: Node) -> tuple[str, str] | None:
    """Returns a code and a phrase if the whole node could hold none of the job's ready sub-tasks."""
    all_needs = list(job.ready) or [ResourceRequest()]
    if outside := outside_groups(all_needs, node):
        return outside
    all_needs = [needs for needs in all_needs if suits_task(needs, node)]
    if all(n.required_nodes and node.key not in n.required_nodes and not n.spans_nodes for n in all_needs):
        return "NotRequired", "is not in its tasks' requiredNodes"
    if job.spec.placement.single_node:
        is_enough = any(fits(world, job, {node: node.size}, needs, any_time=True) for needs in all_needs)
    else:
        is_enough = any(room_for(n, node, node.size) >= (1 if n.spans_nodes else n.amount) for n in all_needs)
    if is_enough:
        return None
    least = job.spec.placement.min if job.spec.placement.single_node else None
    wanted = f"{job.spec.placement.unit.counted(least)} on one node" if least else all_needs[0]
    return "TooSmall", f"is too small: it has {node.size}, and the job needs {wanted}"


def _state_of(world: World, job: Job, node: Node) -> tuple[str, str]:
    """Returns a code and a phrase for the present state of a node that suits a job."""
    record = node.record
    allocation = job.allocations.get(node.name)
    if allocation and allocation.is_empty:
        return "Busy", "has the job already, and starts it as soon as earlier jobs have ended"
    if allocation:
        return "InUse", f"the job {'is leaving it' if allocation.record.leaving else f'holds {allocation.record.size}'}"
    if not node.is_open:
        is_paused = record.state is NodeState.ONLINE
        return ("Paused", record.health_error) if is_paused else (record.reason, record.message)
    if node.closes_at is not None and world.now.wall + job.shortest_run_time > node.closes_at:
        closes = local_time(node.closes_at, (record.availability and record.availability.timezone) or world.timezone)
        return "WindowTooShort", f"closes at {closes}, before a sub-task's runTime would end"
    others = [world.jobs[other.record.job_id] for other in node.allocations.values() if not other.is_empty]
    if not has_room(job, node):
        return "Busy", f"is busy with {job_names(others) or 'a quarantined job'}"
    if (owed := reserved_for(world, job, node)) and job.record.reason is Reason.WAITING_FOR_RESOURCES:
        return "Reserved", f"has {node.free} free, which is reserved for {job_names(owed)}"
    is_short = job.record.reason is Reason.WAITING_FOR_RESOURCES or not could_start(world, job, now=False)
    is_short &= not is_over_maximum(world, job)
    if is_short:
        return "Free", f"has {node.free} free, which is not enough by itself"
    return "Free", f"has {node.free} free"


def reserved_for(world: World, job: Job, node: Node) -> list[Job]:
    """Returns the other jobs for which the last scheduling pass reserved a part of this node."""
    reserver = world.jobs.get(world.scheduler.reserver or 0) if world.scheduler.is_reserved(node) else None
    return [
        other
        for other in dict.fromkeys([*world.scheduler.set_aside.get(node, ()), reserver])
        if other and other is not job
    ]


def has_room(job: Job, node: Node) -> bool:
    """Says whether what is free on a node would hold one of the job's ready sub-tasks."""
    if not node.is_open or why_not(job, node) or (job.spec.placement.exclusive and node.allocations):
        return False
    all_needs = [needs for needs in job.ready or [ResourceRequest()] if suits_task(needs, node)]
    return any(part_of(n, node, 1 if n.spans_nodes else n.amount).fits_in(node.free) for n in all_needs)
