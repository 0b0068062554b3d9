"""Keeps a task's later sub-tasks from starving an earlier, larger one.

A reservation protects a job from other jobs. Within a sweep of mixed sizes, the job's own small sub-tasks could still
take each core as it came free. So once only the job's own work is in the way of a sub-task, the later ones must leave
it room on the nodes that are nearest to holding it. Nothing is stored, so sizing and dispatch come to the same answer.
"""

import math

from orchestrator.core.placement.units import ResourcesByNode, units_in
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.spec.resources import NOTHING, ResourceRequest, Resources, Unit


def has_begun(job: Job, task: Task) -> bool:
    """Says whether a task has had a grant in any of its job's present allocations.

    Until it has, no room is kept for its large sub-tasks. Otherwise a job could be given an allocation for a small
    sub-task and then not use it.
    """
    staying = (allocation for allocation in job.allocations.values() if not allocation.record.leaving)
    return bool(task.active_attempts) or any(task.record.id in allocation.defined for allocation in staying)


def nearest_first(job: Job, needs: ResourceRequest, reach: ResourcesByNode) -> ResourcesByNode:
    """Sorts nodes by how near each is to having room for a request, with the nearest first."""

    def shortfall(node: Node) -> tuple[float, str]:
        idle = reach[node].saturating_sub(_granted(job, node))
        pairs = ((needs.amount, idle.cores), (needs.gpus, idle.gpus), (needs.memory, idle.memory))
        return max(1 - min(has / wanted, 1) for wanted, has in pairs if wanted), node.key

    return {node: reach[node] for node in sorted(reach, key=shortfall)}


def is_at_limit(world: World, job: Job, more_units: int) -> bool:
    """Says whether the job's maximum, licences or owner's limit leave no room for so many units beside what it runs."""
    most: float = job.spec.placement.max or math.inf
    for name, number in job.spec.licenses.items():
        if number is None:
            of_others = world.licenses.in_use.get(name, 0) - job.record.licenses.get(name, 0)
            most = min(most, world.cluster.licenses.get(name, math.inf) - of_others)
    unit = job.spec.placement.unit
    if (limits := world.cluster.scheduling.limits) and unit is Unit.CORE:
        owner = job.account.owner
        of_others = world.account_table.held_by_owner(owner).cores - world.account_table.held_by_job(job).cores
        most = min(most, limits.of(owner).cores - of_others)
    in_use = sum(units_in(unit, world.nodes[name], allocation.granted) for name, allocation in job.allocations.items())
    return more_units <= most < in_use + more_units


def _granted(job: Job, node: Node) -> Resources:
    allocation = job.allocations.get(node.name)
    return allocation.granted if allocation else NOTHING
