"""The queue, and the pass that sizes allocations from it: by priority, then by submit time."""

from bisect import bisect_left, insort

from orchestrator.core import allocation, node_tasks
from orchestrator.core.candidates import open_options, options
from orchestrator.core.dispatch import dispatch, usable_stays
from orchestrator.core.job import Job
from orchestrator.core.placement import Layout, Parts, fits, held_units, least_units, offer_of, wanted_units
from orchestrator.core.world import Node, World
from orchestrator.model.resources import NOTHING, Needs, Resources


def update_queue(world: World, job: Job) -> None:
    is_short = held_units(world, job) < wanted_units(job) and (job.stays or job.runs_until_stopped)
    place = (-job.spec.priority, job.id) if job.may_start_work and (job.ready or is_short) else None
    if place != job.place_in_queue:
        if job.place_in_queue:
            del world.queue[bisect_left(world.queue, job.place_in_queue)]
        if place:
            insort(world.queue, place)
        job.place_in_queue = place


def schedule(world: World) -> list[Job]:
    """Starts and grows jobs in queue order, and returns those that got something."""
    served = []
    reserved: Parts = {}
    turned_down: set[object] = set()  # what is on offer only shrinks, so a like job would fare no better
    # Runners that start together are waited for, or a job would get whichever came first instead of its choice.
    has_room = _has_room(world) and all(node.awaited_until is None for node in world.nodes.values())
    for _, job_id in world.queue:
        if not has_room:
            break
        job = world.jobs[job_id]
        is_plain = not job.stays and not job.record.excluded_automatically and not job.record.trial
        likeness = (job.placement_key, job.runs_until_stopped, *job.ready) if is_plain else job.id
        if likeness in turned_down:
            continue
        if any(_grow(world, job, nodes, reserved) for nodes in open_options(world, job)):
            dispatch(world, job)
            served.append(job)
            has_room = _has_room(world)
        else:
            turned_down.add(likeness)
        # The first job that must wait keeps what it lacks from those behind it, or small jobs would starve it.
        reserved = reserved or _lack(world, job)
    return served


def give_back_unused(world: World, job: Job) -> bool:
    """Shrinks the job to what it can use, down to its minimum. Returns whether cores came free."""
    if not job.stays:
        return False
    layout = Layout(world, job, {node: stay.record.size for node, stay in usable_stays(world, job).items()})
    placed = layout.pack()
    # A job that runs nothing, and can start nothing with what it holds, queues again for what fits.
    is_stalled = not job.live and ((job.ready and not placed) or held_units(world, job) < least_units(job))
    if is_stalled and allocation.is_heard(world, job):
        return _apply(world, job, {})
    layout.pad(wanted_units(job))
    return _apply(world, job, layout.sizes)


def _has_room(world: World) -> bool:
    return any(node.is_open and node.size.cores > node.held.cores for node in world.nodes.values())


def _grow(world: World, job: Job, nodes: list[Node], reserved: Parts) -> bool:
    held = {node: job.stays[node.name].record.size for node in nodes if node.name in job.stays}
    offers = {node: offer_of(job, node, (node.free - reserved.get(node, NOTHING)).at_least(NOTHING)) for node in nodes}
    if all(offer == NOTHING for offer in offers.values()):
        return False
    limits = {node: (held.get(node, NOTHING) + offers[node]).at_most(node.size) for node in nodes}
    if not held and not all(fits(world, job, limits, needs) for needs in _needs_to_meet(world, job, nodes)):
        return False
    layout = Layout(world, job, limits)
    is_of_use = layout.pack() or job.live or not job.ready
    layout.pad(wanted_units(job))
    grows = any(not layout.sizes.get(node, NOTHING).fits_in(held.get(node, NOTHING)) for node in nodes)
    if not is_of_use or not grows or layout.units < least_units(job):
        return False
    _apply(world, job, layout.sizes)
    return True


def _needs_to_meet(world: World, job: Job, nodes: list[Node]) -> list[Needs | None]:
    """A job starts only with room for its widest ready sub-task, leaving out any that these nodes could never hold."""
    whole = {node: node.size for node in nodes}
    return [needs for needs in job.ready or [None] if fits(world, job, whole, needs)]


def _apply(world: World, job: Job, sizes: Parts) -> bool:
    shrank = False
    for name, stay in job.stays.items():
        node = world.nodes[name]
        is_preparing = node_tasks.is_left_to_prepare(world, job, stay)
        size = sizes.get(node, NOTHING)
        # A runner that is away says nothing of its node, and a NodePrep that has begun is left to end.
        if stay.record.leaving or (not node.connected and job.may_start_work) or (is_preparing and size == NOTHING):
            continue
        size = node_tasks.make_room_for_services(world, job, stay, size)
        shrank |= size != NOTHING and not stay.record.size.fits_in(size)
        allocation.resize(world, job, stay, size)
    for node, size in sizes.items():
        if node.name not in job.stays:
            allocation.resize(world, job, allocation.join(world, job, node), size)
    return shrank


def _in_time(world: World, job: Job, node: Node) -> Resources:
    """What the node will have for the job once other jobs have ended. Some never do."""
    others = (stay.record for stay in node.stays.values() if stay.record.job_id != job.id and not stay.record.leaving)
    lasting = [record for record in others if world.jobs[record.job_id].runs_until_stopped]
    if lasting and (job.spec.placement.exclusive or lasting[0].exclusive):
        return NOTHING
    return (node.size - sum((record.size for record in lasting), NOTHING)).at_least(NOTHING)


def _lack(world: World, job: Job) -> Parts:
    """What the job would need beyond its own to run its widest ready sub-task, on the nodes that are nearest to it."""
    held = {world.nodes[name]: stay.record.size for name, stay in job.stays.items() if not stay.record.leaving}
    for needs in job.ready or [None]:
        if held and fits(world, job, held, needs):
            continue
        for nodes in options(world, job):
            by_room = sorted(nodes, key=lambda node: node.held.cores - held.get(node, NOTHING).cores - node.size.cores)
            if layout := fits(
                world, job, {node: _in_time(world, job, node) for node in by_room if node.is_open}, needs
            ):
                sizes = {
                    node: node.size if job.spec.placement.exclusive else size for node, size in layout.sizes.items()
                }
                return {node: (size - held.get(node, NOTHING)).at_least(NOTHING) for node, size in sizes.items()}
    return {}
