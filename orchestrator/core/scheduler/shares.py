"""Balanced mode: the cores that each running job is due. It gets its minimum, and the rest goes by weight."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from orchestrator.core.placement.eligibility import candidates
from orchestrator.core.placement.units import held_parts, holding_of, part_of, unit_cores, wanted_units
from orchestrator.core.scheduler.pools import Pools
from orchestrator.core.scheduler.queue_order import QueueOrder
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.spec.fair_share import FairShare
from orchestrator.model.spec.policy import Order
from orchestrator.model.spec.resources import NOTHING, Resources, Unit


@dataclass(eq=False, slots=True)
class _Share:
    """All in cores."""

    job: Job
    least: int
    floor: int  # its minimum, or more if its pool guarantees that
    most: int
    weight: float
    gpus_per_core: float
    memory_per_core: float


@dataclass(eq=False, slots=True)
class _Group:
    """The running jobs that can use the same nodes."""

    nodes: frozenset[Node]
    flexible: list[Job] = field(default_factory=list)
    rigid: Resources = NOTHING  # held by those that can neither grow nor shrink


def weight_of(world: World, job: Job) -> float:
    return float(world.cluster.scheduling.weight_base ** (job.spec.priority / 1000))


class Shares:
    def __init__(self, world: World, pools: Pools, order: QueueOrder) -> None:
        self._order = order
        self._world = world
        self._pools = pools
        self._rigid_by_pool: Counter[str] = Counter()
        by_key: dict[object, _Group] = {}
        groups: dict[frozenset[Node], _Group] = {}
        for job in world.holders.values():
            size, least, _ = holding_of(world, job)
            if not size.cores:
                continue
            key = next(iter(job.allocations)) if job.spec.placement.single_node else job.reach_key
            if key not in by_key:
                reach = held_parts(world, job) if job.spec.placement.single_node else candidates(world, job)
                nodes = frozenset(node for node in reach if node.is_open)
                by_key[key] = groups.setdefault(nodes, _Group(nodes))
            if job.queue_key or size.cores > least:
                by_key[key].flexible.append(job)
            else:
                by_key[key].rigid += size
                self._rigid_by_pool[pools.of(job)] += size.cores
        self._groups = list(groups.values())
        # Narrow sets of nodes first: what a job can get there bounds what it asks of any wider set.
        self._limits = []
        for nodes in sorted(dict.fromkeys([*groups, frozenset[Node]().union(*groups)]), key=len):
            within = [group for group in self._groups if group.nodes <= nodes]
            room = sum((node.size for node in nodes), NOTHING) - sum((group.rigid for group in within), NOTHING)
            jobs = sorted((job for group in within for job in group.flexible), key=order.key_of)
            self._limits.append((room, jobs))

    def work_out(self, stuck: Collection[Job]) -> dict[Job, int]:
        """Returns the share, in cores, of each job that can grow or shrink.

        Those in `stuck` cannot grow, so their part goes to the others.
        """
        jobs = sorted((job for group in self._groups for job in group.flexible), key=self._order.key_of)
        shares = {job: _share(self._world, job, job.queue_key is not None and job not in stuck) for job in jobs}
        if self._world.cluster.scheduling.order is Order.FAIR_SHARE:
            _weigh_by_entitlement(self._world.cluster.scheduling.fair_share, shares)
        for pool, guarantee in self._pools.guarantees.items():
            members = [share for job, share in shares.items() if self._pools.of(job) == pool]
            for share, cores in _fill(members, guarantee - self._rigid_by_pool[pool], lambda _: 1).items():
                share.floor = cores
        for room, jobs in self._limits:
            costs: list[tuple[int, Callable[[_Share], float]]] = [
                (room.gpus, lambda share: share.gpus_per_core),
                (room.memory, lambda share: share.memory_per_core),
                (room.cores, lambda _: 1),
            ]
            for capacity, cost in costs:
                for share, cores in _fill([shares[job] for job in jobs if cost(shares[job])], capacity, cost).items():
                    share.most = cores
        return {job: share.most for job, share in shares.items()}


def _share(world: World, job: Job, may_grow: bool) -> _Share:
    size, least, step = holding_of(world, job)
    most = held = size.cores
    if may_grow:
        node = world.nodes[next(iter(job.allocations))]
        placement = job.spec.placement
        size = sum(
            (allocation.granted for allocation in job.allocations.values() if not allocation.record.leaving), NOTHING
        )
        for needs, tasks in job.ready.items():
            for task in tasks.values():
                assert task.spec
                if task.lookahead:  # the requests by which it is indexed stand for all of its sub-tasks
                    part = part_of(needs, node, max(task.spec.max_amount, needs.amount))
                    size += part * -(-task.startable // len(task.lookahead.indexed))
                else:
                    size += part_of(needs, node, task.spec.max_amount) * task.startable
        most = max(-(-size.cores // step) * step, wanted_units(job) * unit_cores(world, job), held)
        if placement.max and placement.unit is not Unit.GPU:
            most = max(min(most, placement.max * unit_cores(world, job)), held)
    least = min(least, most)
    floor = least if job.spec.preemptable else max(held, least)
    cores = max(size.cores, 1)
    return _Share(job, least, floor, most, weight_of(world, job), size.gpus / cores, size.memory / cores)


def _weigh_by_entitlement(settings: FairShare, shares: dict[Job, _Share]) -> None:
    """Divides each account's entitlement among its jobs, so that nobody gains by having more of them."""
    jobs_of = Counter(job.account for job, share in shares.items() if share.most > share.floor)
    entitlements = settings.entitlements(jobs_of)
    for job, share in shares.items():
        if job.account in jobs_of:
            share.weight *= entitlements[job.account] / jobs_of[job.account]


def _fill(shares: list[_Share], capacity: float, cost: Callable[[_Share], float]) -> dict[_Share, int]:
    """Raises all the shares together, each at the rate of its weight, until the capacity is used."""
    costs = {share: cost(share) for share in shares if share.most > share.floor}
    capacity += 1e-6 - sum(share.floor * cost(share) for share in shares if share not in costs)
    if sum(share.most * each for share, each in costs.items()) <= capacity:
        return {share: share.most for share in costs}
    # A share rises only between the levels at which it leaves its floor and reaches its most.
    turns = [((share.floor - share.least) / share.weight, share.weight * each) for share, each in costs.items()]
    turns += [((share.most - share.least) / share.weight, -share.weight * each) for share, each in costs.items()]
    level = rate = 0.0
    left = capacity - sum(share.floor * each for share, each in costs.items())
    if left > 0:
        for at, change in sorted(turns):
            if rate * (at - level) >= left:
                level += left / rate
                break
            left -= rate * (at - level)
            level = at
            rate += change
    exact = {s: round(min(max(s.least + level * s.weight, s.floor), s.most), 4) for s in costs}
    cores = {share: int(exact[share]) for share in costs}
    capacity -= sum(cores[share] * each for share, each in costs.items())
    for share in sorted(costs, key=lambda share: round(cores[share] - exact[share], 4)):
        if cores[share] < exact[share] and costs[share] <= capacity:
            cores[share] += 1
            capacity -= costs[share]
    return cores
