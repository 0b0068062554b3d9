"""A job's stays on nodes: opening, resizing and leaving them, and the run time that they use."""

from orchestrator.core.job import Job, Stay
from orchestrator.core.world import Node, World
from orchestrator.model import messages
from orchestrator.model.records import StayRecord
from orchestrator.model.resources import NOTHING, Resources


def time_left(world: World, job: Job) -> float | None:
    if job.spec.run_time is None:
        return None
    since = job.record.allocated_since
    return job.spec.run_time - job.record.run_time_used - (0 if since is None else world.now.monotonic - since)


def reset_run_time(world: World, job: Job) -> None:
    job.record.run_time_used = 0.0
    job.record.allocated_since = world.now.monotonic if job.stays else None
    announce_stays(world, job)


def join(world: World, job: Job, node: Node) -> Stay:
    if not job.stays:
        job.record.allocated_since = world.now.monotonic
    stay = Stay(StayRecord(world.next_grant_id(), job.id, node.record.name, NOTHING))
    world.add_stay(stay)
    return stay


def resize(world: World, job: Job, stay: Stay, size: Resources) -> None:
    if size != stay.record.size:
        world.nodes[stay.record.node].held += size - stay.record.size
        stay.record.size = size
        world.changes.stays[stay.record.id] = stay.record
        announce(world, job, stay)


def give_back_unused(world: World, job: Job) -> bool:
    """Whether cores came free. What no grant can be using needs no word from the runner; a whole stay does."""
    shrank = False
    for stay in job.stays.values():
        record = stay.record
        if record.leaving:
            continue
        if stay.granted == NOTHING:
            record.leaving = True
            world.changes.stays[record.id] = record
            announce(world, job, stay)
        elif (needed := record.size.at_most(stay.granted)) != record.size:
            resize(world, job, stay, needed)
            shrank = True
    return shrank


def left(world: World, report: messages.Left) -> None:
    stay = world.stays.get(report.stay_id)
    if stay is None or not stay.record.leaving:
        return
    job = world.jobs[stay.record.job_id]
    del world.stays[report.stay_id], job.stays[stay.record.node]
    world.nodes[stay.record.node].held -= stay.record.size
    world.changes.stays[report.stay_id] = None
    if not job.stays and job.record.allocated_since is not None:
        job.record.run_time_used += world.now.monotonic - job.record.allocated_since
        job.record.allocated_since = None
    world.touch(job)


def announce(world: World, job: Job, stay: Stay) -> None:
    record = stay.record
    order = (
        messages.Leave(record.id) if record.leaving else messages.Stay(record.id, record.size, time_left(world, job))
    )
    world.send(record.node, order)


def announce_stays(world: World, job: Job) -> None:
    """Tells the runners of a changed run time, and has tasks defined to them anew."""
    for stay in job.stays.values():
        stay.defined.clear()
        announce(world, job, stay)
