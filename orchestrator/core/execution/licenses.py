"""Counted licences. A job holds them from its first allocation to the end of its last."""

import math

from orchestrator.core.placement.packing import units_to_start
from orchestrator.core.placement.units import held_units, is_running, units_in
from orchestrator.core.state.job import Job, Why
from orchestrator.core.state.world import World
from orchestrator.model.states import Reason
from orchestrator.model.values import pluralize


def needed(job: Job, units: int) -> dict[str, int]:
    return {name: units if number is None else number for name, number in job.spec.licenses.items()}


def lacking(job: Job, units: int) -> dict[str, int]:
    return {name: max(number - job.record.licenses.get(name, 0), 0) for name, number in needed(job, units).items()}


def has_room_for(world: World, job: Job, more_units: int) -> bool:
    wanted = needed(job, held_units(world, job) + more_units)
    return all(number <= _within_reach(world, job, name) for name, number in wanted.items())


def recount(world: World, job: Job) -> None:
    """Takes what its allocation needs, if all of that is free, and gives back what nothing of it can be using."""
    held = job.record.licenses
    if not held and not (job.allocations and job.spec.licenses):
        return
    wanted = _for_allocation(world, job)
    if job.active_attempts or (job.allocations and not is_running(job)):  # what runs may have started before an edit
        wanted |= {
            n: max(number, wanted.get(n, 0)) for n, number in held.items() if job.spec.licenses.get(n, 0) is not None
        }
    if any(number > max(_within_reach(world, job, name), held.get(name, 0)) for name, number in wanted.items()):
        wanted = {name: min(number, held[name]) for name, number in wanted.items() if name in held}
    world.licenses.set_held(job, wanted)


def most_units(world: World, job: Job, reserved: dict[str, int]) -> float | None:
    """Returns the largest allocation that there are licences for, or None if the job cannot have one."""
    most = math.inf
    own = job.record.licenses
    for name, number in job.spec.licenses.items():
        reach = max(_within_reach(world, job, name) - reserved.get(name, 0), own.get(name, 0))
        if number is None:
            most = min(most, reach - _for_allocation(world, job).get(name, 0) + held_units(world, job))
        elif reach < number:
            return None
    return most if is_running(job) or most >= (units_to_start(world, job, now=True) or 0) else None


def shortage(world: World, job: Job) -> Why | None:
    if not job.spec.licenses:
        return None
    unlisted = [name for name in job.spec.licenses if name not in world.cluster.licenses]
    if unlisted and not world.activation_filters(job):  # a filter may be what counts it
        return Why(Reason.NEVER_FITS, f'it needs the licence "{unlisted[0]}", which the Cluster does not list')
    if is_running(job):
        wanted = {
            n: number for n, number in _for_allocation(world, job).items() if number > job.record.licenses.get(n, 0)
        }
    else:
        wanted = needed(job, units_to_start(world, job, now=False) or 0)
    for name, number in wanted.items():
        if number > (total := world.cluster.licenses.get(name, math.inf)):
            licences = pluralize(number, f"{name} licence")
            return Why(Reason.NEVER_FITS, f"it needs {licences}, but the Cluster has {total}")
    for name, number in wanted.items():
        if number > _within_reach(world, job, name):
            return Why(
                Reason.WAITING_FOR_LICENSE,
                f"waits for {pluralize(number, name + ' licence')}, which other jobs hold",
            )
    return None


def wake_waiters(world: World) -> None:
    """Has each job reviewed whose licences have just come free, or run out."""
    if world.licenses.take_has_changed():
        for job in world.job_table.licensed.values():
            why = shortage(world, job)
            is_short = why is not None and why.reason is Reason.WAITING_FOR_LICENSE
            was_short = job.record.reason is Reason.WAITING_FOR_LICENSE
            if is_short != was_short and (was_short or job.record.reason is Reason.WAITING_FOR_RESOURCES):
                job.request_review()


def _for_allocation(world: World, job: Job) -> dict[str, int]:
    unit = job.spec.placement.unit
    units = sum(
        units_in(unit, world.nodes[name], allocation.record.size) for name, allocation in job.allocations.items()
    )
    return needed(job, units) if job.allocations else {}


def _within_reach(world: World, job: Job, name: str) -> float:
    return (
        world.cluster.licenses.get(name, math.inf)
        - world.licenses.in_use.get(name, 0)
        + job.record.licenses.get(name, 0)
    )
