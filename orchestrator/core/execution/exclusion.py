"""Nodes that a job must keep off."""

from orchestrator.core.execution.stopping import evict_allocation, stop_job
from orchestrator.core.placement.eligibility import is_excluded
from orchestrator.core.placement.packing import could_start
from orchestrator.core.placement.provisionable import templates_for
from orchestrator.core.placement.units import held_units, least_units
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.records.jobs import StopRequest
from orchestrator.model.states import Reason, State


def exclude_automatically(world: World, job: Job, node: str, why: str) -> None:
    record = job.record
    if record.stop_request or is_excluded(job, node):
        return
    could_run = could_start(world, job, now=False)
    job.node_health.exclude(node, why)
    world.note(job, EventReason.NODE_EXCLUDED, why)
    own_limit = job.spec.placement.max_excluded_nodes
    limit = world.cluster.max_excluded_nodes if own_limit is None else own_limit
    if not job.has_work:
        return
    if len(record.excluded_automatically) > limit:
        message = f"more nodes were excluded than maxExcludedNodes, {limit}, allows; the last because {why}"
        stop_job(world, job, StopRequest(State.FAILED, Reason.TOO_MANY_EXCLUDED_NODES, message))
    elif could_run and not _has_nodes_left(world, job):
        stop_job(world, job, _all_excluded(why))


def enforce(world: World, job: Job) -> None:
    """Clears the job off its excluded nodes, and off all of them if what is left is below its minimum."""
    excluded = [
        allocation
        for name, allocation in job.allocations.items()
        if not allocation.record.leaving and is_excluded(job, name)
    ]
    for allocation in excluded:
        evict_allocation(world, allocation, Reason.NODE_EXCLUDED)
    if excluded and held_units(world, job) < max(least_units(job), 1):
        for allocation in job.allocations.values():
            evict_allocation(world, allocation, Reason.BELOW_MINIMUM)
    if _is_shut_out(world, job):
        why = [*job.record.excluded_automatically.values()][-1]
        stop_job(world, job, _all_excluded(why))


def _is_shut_out(world: World, job: Job) -> bool:
    """Says whether the job's remaining work needs nodes that were excluded while it still had other work."""
    record = job.record
    excluded = job.record.excluded_automatically
    is_waiting = excluded and job.ready and not (record.stop_request or job.active_attempts or job.retries_due)
    if not is_waiting or _has_nodes_left(world, job):
        return False
    return could_start(world, job.without_automatic_exclusions(), now=False)


def _has_nodes_left(world: World, job: Job) -> bool:
    """Says whether the job could start on nodes that it is not excluded from, or on ones that could be provisioned."""
    return could_start(world, job, now=False) or bool(templates_for(world, job, job.ready))


def _all_excluded(why: str) -> StopRequest:
    message = f"the nodes that it needs are excluded; the last because {why}"
    return StopRequest(State.FAILED, Reason.ALL_NODES_EXCLUDED, message)
