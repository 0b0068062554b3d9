"""Under fair share: which running jobs must hand over cores to a waiting one as their sub-tasks end, and how many."""

from collections.abc import Callable, Iterable
from enum import Enum, auto

from orchestrator.core.placement.units import holding_of
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.records.fair_tree import FairTree
from orchestrator.model.spec.resources import NOTHING


class FairClaim(Enum):
    """How much a job may take from the accounts that are behind its own."""

    TO_LEVEL = auto()  # as much as brings the accounts level
    TO_START = auto()  # whatever it needs in order to start, from accounts that are well behind


def has_had_a_turn(job: Job) -> bool:
    """Says whether a job has been granted work in what it holds. Before that, two jobs could swap cores for ever."""
    work = {task.record.id for task in job.work_tasks.values()}
    return any(
        allocation.granted != NOTHING or not work.isdisjoint(allocation.defined)
        for allocation in job.allocations.values()
    )


def cores_to_give(
    world: World, tree: FairTree, taker: Job, others: Iterable[Job], claim: FairClaim, cores_of: Callable[[Job], int]
) -> dict[Job, int]:
    """Returns the cores that each of some jobs may be asked for. Those whose accounts have used most come first."""
    standing = tree.standing(taker.account)
    standings = {
        other: tree.standing(other.account)
        for other in others
        if other.spec.priority <= taker.spec.priority and other.account != taker.account
    }
    behind = sorted((other for other in standings if standings[other] > standing), key=standings.__getitem__)
    given: dict[Job, int] = {}
    moved: list[tuple[Job, float]] = []
    for other in reversed(behind):
        size, least, step = holding_of(world, other)
        cores = cores_of(other)
        cost_per_core = tree.settings.cost(size.cores, size.gpus) / size.cores
        if claim is FairClaim.TO_START:
            wanted = cores if tree.is_well_ahead(taker.account, other.account, cores * cost_per_core) else 0
        else:
            wanted = int(tree.cores_to_level(taker.account, other.account) / cost_per_core + 1e-9)
        # A job that runs until it is stopped has no end to wait for, so it keeps its minimum.
        if wanted < cores or other.runs_until_stopped:
            wanted = min(wanted, cores - least) // step * step
        if wanted > 0:
            given[other] = min(wanted, cores)
            if claim is FairClaim.TO_LEVEL:
                moved.append((other, given[other] * cost_per_core))
                _move(tree, other, taker, given[other] * cost_per_core)
    for other, cost in moved:  # they were moved only to weigh the next job
        _move(tree, taker, other, cost)
    return given


def _move(tree: FairTree, giver: Job, taker: Job, cores: float) -> None:
    tree.hold(giver.account, -cores)
    tree.hold(taker.account, cores)
