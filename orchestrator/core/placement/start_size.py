"""How much a job takes as it starts, which is what must be left of its owner's limits."""

from orchestrator.core.placement.eligibility import options_at_start
from orchestrator.core.placement.packing import Caps, fits, kind_of
from orchestrator.core.placement.units import least_units
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.spec.resources import ResourceRequest, Resources
from orchestrator.model.spec.user_limits import NO_LIMIT, UserLimit

_ANSWERS_KEPT = 20_000


def size_to_start(world: World, job: Job, limit: UserLimit) -> Resources | None:
    """Returns the cores and GPUs with which a job starts on empty nodes, or None if a limit allows no start.

    A job starts only with room for its widest ready sub-task, leaving out any that the limit could never hold. A sweep
    of mixed sizes starts with its smallest.
    """
    sizes = [size for needs in job.ready or (None,) if (size := size_with(world, job, needs, limit)) is not None]
    if not sizes:
        return None
    if job.tasks_with_lookahead:
        return min(sizes, key=lambda size: (size.cores, size.gpus))
    return Resources(max(size.cores for size in sizes), max(size.gpus for size in sizes))


def size_with(world: World, job: Job, needs: ResourceRequest | None, limit: UserLimit) -> Resources | None:
    """Returns the cores and GPUs that a job holds in order to run one sub-task, or None if that is over a limit."""
    known = world.placement_cache.start_sizes
    key = kind_of(job), needs, limit.cores, limit.gpus
    if key not in known:
        if len(known) >= _ANSWERS_KEPT:
            known.clear()
        known[key] = _size_with(world, job, needs, limit)
    return known[key]


def _size_with(world: World, job: Job, needs: ResourceRequest | None, limit: UserLimit) -> Resources | None:
    if size := _on_smallest_nodes(world, job, needs, limit):
        return size
    if _on_smallest_nodes(world, job, needs, NO_LIMIT):
        return None
    # No node suits it yet, so all that is known is that each unit has a core.
    size = Resources(max(needs.amount if needs else 1, least_units(job)), needs.gpus if needs else 0)
    return size if size.cores <= limit.cores and size.gpus <= limit.gpus else None


def _on_smallest_nodes(world: World, job: Job, needs: ResourceRequest | None, limit: UserLimit) -> Resources | None:
    caps = Caps(owners_cores=limit.cores, owners_gpus=limit.gpus)
    sizes = []
    for _, nodes in options_at_start(world, job):
        whole = {node: node.size for node in sorted(nodes, key=lambda node: (node.size.gpus, node.size.cores))}
        if layout := fits(world, job, whole, needs, caps, any_time=True):
            sizes.append(Resources(max(layout.cores, 1), layout.gpus))
    return min(sizes, key=lambda size: (size.gpus, size.cores), default=None)
