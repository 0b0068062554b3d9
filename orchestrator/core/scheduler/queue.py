"""Keeps the queue: the jobs that could use more than they hold. `queue_order` says which goes first."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from functools import reduce
from itertools import takewhile

from orchestrator.core.placement.packing import could_start
from orchestrator.core.placement.start_size import size_to_start
from orchestrator.core.placement.units import held_units, is_running, least_units, wanted_units
from orchestrator.core.scheduler import queue_order
from orchestrator.core.state.job import Job
from orchestrator.core.state.queue_entries import MinimumRequest
from orchestrator.core.state.world import World
from orchestrator.model.spec.policy import Order
from orchestrator.model.spec.resources import NOTHING, ResourceRequest, Resources, Unit


def update_queue(world: World, job: Job) -> None:
    job.holding = None
    world.account_table.update(job)
    key = queue_order.submission_key(job) if _could_use_more(world, job) else None
    if key:
        job.minimum_request = minimum_request_of(world, job)
        if limits := world.cluster.scheduling.limits:
            job.size_to_start = size_to_start(world, job, limits.of(job.account.owner)) or NOTHING
    if key != job.queue_key:
        if job.queue_key:
            del world.scheduler.queue[bisect_left(world.scheduler.queue, job.queue_key)]
        if key:
            insort(world.scheduler.queue, key)
        job.queue_key = key
    queue_order.update_lane(world, job)
    if world.cluster.scheduling.limits:
        world.account_table.waiters.follow(job)
    else:
        world.account_table.waiters.forget(job)


def jobs_ahead_of(world: World, job: Job) -> list[Job]:
    """Returns the jobs that go before one which is in the queue, in the order in force."""
    return list(takewhile(lambda other: other is not job, queue_order.in_force(world).in_turn()))


def position_of(world: World, job: Job) -> int | None:
    """Returns the job's position in the queue, counted from 1, or None if it is not in the queue."""
    if job.queue_key is None:
        return None
    if world.cluster.scheduling.order is Order.SUBMITTED:
        return bisect_left(world.scheduler.queue, job.queue_key) + 1
    return len(jobs_ahead_of(world, job)) + 1


def _could_use_more(world: World, job: Job) -> bool:
    if not job.may_start_work or job.is_paused or job.empty_allocations:
        return False
    if not is_running(job):
        return bool(job.ready or job.runs_until_stopped or job.allocations) and could_start(world, job, now=True)
    held = held_units(world, job)
    return held < least_units(job) or (world.cluster.scheduling.grow and bool(job.ready or held < wanted_units(job)))


def minimum_request_of(world: World, job: Job) -> MinimumRequest:
    placement = job.spec.placement
    record = job.record
    if is_running(job):
        is_full = all(allocation.record.size.fits_in(allocation.granted) for allocation in job.allocations.values())
        if placement.exclusive or not is_full or held_units(world, job) < wanted_units(job) or not job.ready:
            return MinimumRequest(job.id, 0 if placement.exclusive else 1, NOTHING, False)
        return MinimumRequest(job.id, min(needs.amount for needs in job.ready), _least_part(job.ready), False)
    is_plain = not (job.allocations or record.excluded_automatically or record.trial or job.tasks_with_lookahead)
    rights = record.source.owner, job.spec.priority, job.spec.template, *job.spec.licenses.items()
    shape = (job.placement_key, job.runs_until_stopped, rights, *job.ready) if is_plain else job.id
    all_needs = list(job.ready) or [ResourceRequest()]
    cores = max(min(needs.amount for needs in all_needs), least_units(job))
    takes_whole_nodes = all(needs.exclusive or needs.unit is Unit.NODE for needs in all_needs)
    return MinimumRequest(
        shape, cores, _least_part(all_needs), takes_whole_nodes or placement.exclusive or placement.unit is Unit.NODE
    )


def _least_part(all_needs: Iterable[ResourceRequest]) -> Resources:
    return reduce(Resources.at_most, (Resources(1 if n.spans_nodes else n.amount, n.gpus, n.memory) for n in all_needs))
