"""The queue, and the pass that sizes allocations from it: by priority, then by submit time."""

from bisect import bisect_left, insort
from functools import reduce

from orchestrator.core import allocation
from orchestrator.core.dispatch import dispatch, pack
from orchestrator.core.job import Job
from orchestrator.core.world import Node, World
from orchestrator.model.resources import NOTHING, Resources


def possible_needs(world: World, job: Job) -> list[Resources]:
    """The needs of the job's ready sub-tasks, leaving out those that no node could ever meet."""
    return [needs for needs in job.ready if any(needs.times_in(node.record.size) for node in world.nodes.values())]


def update_queue(world: World, job: Job) -> None:
    wants_more = not job.record.halt and not job.waits_for and possible_needs(world, job)
    place = (-job.spec.priority, job.id) if wants_more else None
    if place != job.place_in_queue:
        if job.place_in_queue:
            del world.queue[bisect_left(world.queue, job.place_in_queue)]
        if place:
            insort(world.queue, place)
        job.place_in_queue = place


def schedule(world: World) -> list[Job]:
    """Starts and grows jobs in queue order, and returns those that got something."""
    served = []
    for node in world.nodes.values():
        if node.online and not node.record.trouble:
            served += _share_out(world, node)
    return served


def _share_out(world: World, node: Node) -> list[Job]:
    served = []
    reserved = NOTHING
    for _, job_id in world.queue:
        offer = (node.free - reserved).at_least(NOTHING)
        if not offer.cores:
            break
        job = world.jobs[job_id]
        if _grow(world, job, node, offer):
            served.append(job)
        if reserved == NOTHING:
            # The first job that must wait keeps what it lacks from those behind it, or small jobs would starve it.
            stay = job.stays.get(node.record.name)
            held = stay.record.size if stay and not stay.record.leaving else NOTHING
            reserved = (_minimum(job, node) - held).at_least(NOTHING)
    return served


def _minimum(job: Job, node: Node) -> Resources:
    """Enough for its widest ready sub-task."""
    return reduce(Resources.at_least, (needs for needs in job.ready if needs.times_in(node.record.size)), NOTHING)


def _grow(world: World, job: Job, node: Node, offer: Resources) -> bool:
    stay = job.stays.get(node.record.name)
    if stay.record.leaving if stay else _minimum(job, node).at_most(offer) != _minimum(job, node):
        return False
    held, granted = (stay.record.size, stay.granted) if stay else (NOTHING, NOTHING)
    wanted = sum((size * number for _, number, size in pack(job, held + offer - granted)), granted)
    size = wanted.at_most(held + offer).at_least(held)
    if size == held:
        return False
    stay = stay or allocation.join(world, job, node)
    allocation.resize(world, job, stay, size)
    dispatch(world, job, stay)
    return True
