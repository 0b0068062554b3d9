"""Takes jobs, files and nodes out of quarantine, to be tried again. If the fault is still there, they go back in."""

from msgspec.structs import replace

from orchestrator.core.execution import node_allocations, results, stopping
from orchestrator.core.nodes import lost_nodes, quarantine, sessions
from orchestrator.core.state.job import Job
from orchestrator.core.state.quarantined import QuarantinedJob
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame
from orchestrator.model.folder import object_key
from orchestrator.model.records.jobs import AllocationRecord
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.states import Reason


def release_job(world: World, quarantined: QuarantinedJob) -> None:
    """Loads the job, and applies all that its runners reported meanwhile."""
    job_id = quarantined.record.id
    allocations = list(quarantined.allocations.values())
    for allocation in allocations:
        quarantine.drop_allocation(world, quarantined, allocation)
    world.quarantine_table.remove(quarantined)
    world.folder.apply_again(object_key("Job", quarantined.record.name))
    with Blame("Job", job_id):
        stored = world.archive.job(job_id)
        assert stored
        job = world.add_job(replace(stored, record=quarantined.record))
        if job.record.reason is Reason.INTERNAL_ERROR:
            job.status.set_reason(Reason.WAITING_FOR_RESOURCES, job.record.message)
        world.note(job, EventReason.RETRIED, "is out of quarantine, and is tried again")
        _catch_up(world, job, quarantined, allocations)
        job.request_review()
        world.tell_dependents(job)


def _catch_up(world: World, job: Job, quarantined: QuarantinedJob, allocations: list[AllocationRecord]) -> None:
    saved = quarantined.saved
    gone = [*saved.left_allocations, *(allocation for allocation in allocations if allocation.node not in world.nodes)]
    for record in [*allocations, *saved.left_allocations]:
        if record.node not in world.nodes:  # it is forgotten again once the allocation is closed
            world.node_table.add(NodeRecord(record.node, record.size))
            world.node_table.invalidate_inventory()
        allocation = world.allocation_table.load(record)
        if record in gone or record.id in quarantined.told_to_leave:
            allocation.told_to_leave = world.cluster.grace_period
    for attempt in [*quarantined.attempts.values(), *saved.left_attempts]:
        world.attempt_table.add(attempt)
    if saved.cancel:
        stopping.stop_job(world, job, saved.cancel)
    for report in saved.reports:
        sessions.apply_to_job(world, report)
    for record in gone:
        for attempt in [*job.active_attempts.values(), *world.allocations[record.id].node_task_attempts.values()]:
            if attempt.uses(record.id):
                lost_nodes.end_as_lost(world, attempt, f"node {record.node} is gone")
        node_allocations.close(world, world.allocations[record.id])
    for node in [world.nodes[name] for name in job.allocations]:
        if node.record.lost_at is not None:
            lost_nodes.lose(world, node)
    node_allocations.announce_allocations(world, job)
    for parent in filter(None, map(world.archive.record, saved.parents_run)):
        results.outdate_for_parent(world, job, parent)
