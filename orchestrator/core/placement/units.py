"""Allocations counted in a job's own unit, and in cores."""

from orchestrator.core.placement.eligibility import suits_task
from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.queue_entries import Holding
from orchestrator.core.state.world import World
from orchestrator.model.spec.resources import NOTHING, ResourceRequest, Resources, Unit
from orchestrator.model.spec.specs import TaskKind

ResourcesByNode = dict[Node, Resources]  # of a sub-task, the first is where it starts


def cores_per(unit: Unit, node: Node) -> int:
    return (
        node.size.cores if unit is Unit.NODE else node.size.cores // node.record.sockets if unit is Unit.SOCKET else 1
    )


def units_in(unit: Unit, node: Node, size: Resources) -> int:
    if unit is Unit.CORE:
        return size.cores
    units = size.gpus if unit is Unit.GPU else -(-size.cores // cores_per(unit, node))
    return min(units, node.record.sockets) if unit is Unit.SOCKET else units  # the cores may not divide evenly


def size_of_units(unit: Unit, node: Node, number: int) -> Resources:
    if unit is Unit.NODE and number:
        return node.size
    return Resources(number * cores_per(unit, node), number * (unit is Unit.GPU))


def rounded_up(unit: Unit, node: Node, size: Resources) -> Resources:
    if unit is Unit.CORE:
        return size
    return size.at_least(size_of_units(unit, node, max(units_in(unit, node, size), 1)))


def part_of(needs: ResourceRequest, node: Node, amount: int) -> Resources:
    """Returns what a sub-task takes of a node that gives it this many of its units."""
    part = Resources(amount * cores_per(needs.unit, node), needs.gpus, needs.memory)
    return part.at_least(node.size) if needs.exclusive or needs.unit is Unit.NODE else part


def room_for(needs: ResourceRequest, node: Node, room: Resources) -> int:
    """Returns how many of a sub-task's own units fit in `room` on a node. None do if its task rules it out."""
    if (needs.groups or needs.os is not node.record.os) and not suits_task(needs, node):
        return 0
    return room.cores // cores_per(needs.unit, node) if part_of(needs, node, 1).fits_in(room) else 0


def least_units(job: Job) -> int:
    return job.spec.placement.min or int(job.runs_until_stopped)


def wanted_units(job: Job) -> int:
    """Returns the units that a job holds even with no sub-task to run. A Service has a use for all that it may have."""
    most = job.spec.placement.max
    return most if most and TaskKind.SERVICE in job.node_tasks else least_units(job)


def held_units(world: World, job: Job) -> int:
    unit = job.spec.placement.unit
    staying = (allocation.record for allocation in job.allocations.values() if not allocation.record.leaving)
    return sum(units_in(unit, world.nodes[record.node], record.size) for record in staying)


def footprint(world: World, allocation: NodeAllocation) -> Resources:
    """Returns what an allocation keeps from other jobs."""
    return world.nodes[allocation.record.node].size if allocation.record.exclusive else allocation.record.size


def held_parts(world: World, job: Job) -> ResourcesByNode:
    return {
        world.nodes[name]: footprint(world, allocation)
        for name, allocation in job.allocations.items()
        if not allocation.record.leaving
    }


def held_cores(world: World, job: Job) -> int:
    return holding_of(world, job).size.cores


def is_running(job: Job) -> bool:
    return any(not allocation.record.leaving for allocation in job.allocations.values())


def unit_cores(world: World, job: Job) -> int:
    """Returns the cores in one unit of a job that holds something."""
    return cores_per(job.spec.placement.unit, world.nodes[next(iter(job.allocations))])


def holding_of(world: World, job: Job) -> Holding:
    if job.holding is None:
        size = sum(held_parts(world, job).values(), NOTHING)
        step = 0
        if size.cores:
            node = world.nodes[next(iter(job.allocations))]
            running = [cores for cores, number in job.attempt_widths.items() if number]
            running += [attempt.total_cores for attempt in job.spanning_attempts.values()]
            ready = (needs.amount * cores_per(needs.unit, node) for needs in job.ready)
            step = max(node.size.cores if job.spec.placement.exclusive else unit_cores(world, job), *running, *ready, 1)
        job.holding = Holding(size, max(least_units(job) * unit_cores(world, job), step) if step else 0, step)
    return job.holding
