"""Which running jobs a waiting one may take from, how much, and in what order."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterator
from enum import Enum, auto
from typing import NamedTuple

from orchestrator.core.placement.eligibility import class_ranks
from orchestrator.core.placement.units import ResourcesByNode, held_cores, held_parts, holding_of
from orchestrator.core.scheduler.fair_victims import FairClaim, cores_to_give, has_had_a_turn
from orchestrator.core.scheduler.pools import Pools
from orchestrator.core.scheduler.shares import weight_of
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.queue_entries import Claims
from orchestrator.core.state.world import World
from orchestrator.model.records.fair_tree import FairTree
from orchestrator.model.spec.fair_share import Account
from orchestrator.model.spec.policy import PreemptionKind
from orchestrator.model.spec.resources import NOTHING, Resources

# Whatever the policies do to each other, a job that keeps taking from another to no avail must leave it in peace.
FRUITLESS_CLAIMS = 3
PREEMPTION_COOLDOWN_SECONDS = 600.0


class Rights(NamedTuple):
    """The grounds on which a job may take cores, strongest first."""

    surplus: Callable[[Job], int] | None = None  # in Balanced mode: the cores that another job may keep
    respects_pools: bool = True  # false if `surplus` already does
    guarantee: bool = False
    priority: bool = False
    fair_share: FairClaim | None = None


class _Grounds(Enum):
    SURPLUS = auto()
    LOAN = auto()
    PRIORITY = auto()
    FAIR_SHARE = auto()


class PreemptibleShare(NamedTuple):
    victim: Job
    parts: ResourcesByNode
    kind: PreemptionKind


def _has_more_to_start(job: Job) -> bool:
    """Says whether a job has sub-tasks that it has yet to be granted, or that are granted ahead of its cores."""
    counts = job.counts
    if counts.queued and counts.queued + counts.running > len(job.active_attempts):
        return True
    return any(not allocation.granted.fits_in(allocation.record.size) for allocation in job.allocations.values())


class Victims:
    def __init__(self, world: World, pools: Pools, spared: Container[Job], tree: FairTree | None) -> None:
        self._tree = tree
        self._world = world
        self._pools = pools
        self._spared = spared
        settings = world.cluster.scheduling
        self._kind = settings.preemption
        is_hurried = self._kind in (PreemptionKind.IMMEDIATE, PreemptionKind.TASK_LEVEL)
        # Giving up a surplus is a shrink, so it never stops a whole job, and needs no preemption.
        self._surplus_kind = PreemptionKind.TASK_LEVEL if is_hurried else PreemptionKind.GRACEFUL
        # Grace changes nothing for a job that has nothing left to start.
        jobs = [
            job
            for job in (world.holders.values() if settings.takes_cores_back else ())
            if (is_hurried or _has_more_to_start(job) or job.runs_until_stopped or not settings.shrink)
            and job.spec.preemptable
            and (not job.record.stop_request or (job.record.stop_request.graceful and is_hurried))
            and held_cores(world, job)
        ]
        self._jobs = sorted(jobs, key=lambda job: (job.spec.priority, -(job.record.allocated_since or 0), -job.id))
        self._reservation: object = None
        self._narrowed: dict[object, list[Job]] = {None: self._jobs}  # by reservation
        self._above_least: dict[object, list[Job]] = {}  # the same, of the jobs that can have a surplus
        self._names: dict[str, set[str]] = {}
        self._thresholds: dict[tuple[str, Rights], float] = {}
        self._surplus: dict[Rights, list[Job]] = {}
        self._may_hand_over: dict[str, list[Job]] = {}  # by node class
        self._fair_thresholds: dict[tuple[str, Account], float] = {}
        self.looked_at = 0
        self.kept: dict[Job, ResourcesByNode] = {}  # of those that have been taken from

    def __bool__(self) -> bool:
        return any(job not in self._spared for job in self._jobs)

    def keep_to(self, reservation: object, is_open: Callable[[Node], bool]) -> None:
        """Narrows the victims to the jobs on nodes that a reservation leaves open.

        Balancing sets one reservation aside and takes it up again many times, so each answer is kept.
        """
        if reservation not in self._narrowed:
            nodes = self._world.nodes.items() if self._narrowed[None] else ()
            names = {name for name, node in nodes if node.allocations and is_open(node)}
            self._narrowed[reservation] = [job for job in self._narrowed[None] if not names.isdisjoint(job.allocations)]
        self._reservation = reservation
        self._jobs = self._narrowed[reservation]
        self._thresholds.clear()
        self._surplus.clear()
        self._may_hand_over.clear()
        self._fair_thresholds.clear()

    def threshold(self, job: Job, rights: Rights) -> float:
        """Returns the priority that a job on these nodes must exceed to find any victim, other than by fair share."""
        key = job.node_class, rights
        if key not in self._thresholds:
            first = next(self._in_order(job, rights._replace(priority=False, fair_share=None)), None)
            may_preempt = rights.priority and self._kind is not PreemptionKind.NONE
            lowest = next(self._near(job, self._jobs), None) if may_preempt else None
            self._thresholds[key] = -1 if first else lowest.spec.priority if lowest else math.inf
        return self._thresholds[key]

    def fair_threshold(self, job: Job) -> float:
        """Returns the priority that a job of this account, on these nodes, must exceed to be handed any cores."""
        key = job.node_class, job.account
        if key not in self._fair_thresholds:
            lowest = next((other for other in self._handing_over(job) if self._is_in_debt_to(job, other)), None)
            self._fair_thresholds[key] = lowest.spec.priority - 1 if lowest else math.inf
        return self._fair_thresholds[key]

    def _is_in_debt_to(self, job: Job, other: Job) -> bool:
        assert self._tree
        if other.account == job.account:
            return False
        self.looked_at += 1
        has_surplus = self._tree.cores_to_level(job.account, other.account) > 1 - 1e-9
        return has_surplus or self._tree.is_well_ahead(job.account, other.account, self._cores_of(other))

    def _handing_over(self, job: Job) -> list[Job]:
        """Returns the jobs near this one that could leave cores to it as their sub-tasks end."""
        if job.node_class not in self._may_hand_over:
            near = self._near(job, self._jobs) if self._world.cluster.scheduling.shrink else ()
            self._may_hand_over[job.node_class] = [
                other for other in near if _has_more_to_start(other) and has_had_a_turn(other)
            ]
        return self._may_hand_over[job.node_class]

    def _cores_of(self, victim: Job) -> int:
        kept = self.kept.get(victim)
        return sum(size.cores for size in kept.values()) if kept else held_cores(self._world, victim)

    def holding(self, victim: Job) -> ResourcesByNode:
        return self.kept.get(victim) or held_parts(self._world, victim)

    def portions(self, job: Job, rights: Rights, is_of_use: Callable[[Node], bool]) -> Iterator[PreemptibleShare]:
        pools = self._pools
        own_pool = self._pools.of(job)
        offered: dict[Job, ResourcesByNode] = {}
        lent: Counter[str] = Counter()
        for victim, keeps, kind, grounds in self._in_order(job, rights):
            self.looked_at += 1
            if victim in self._spared or _is_in_cooldown(self._world, job, victim):
                continue
            before = offered.setdefault(victim, {})
            parts = {
                node: size.saturating_sub(before.get(node, NOTHING)) for node, size in self.holding(victim).items()
            }
            cores = sum(size.cores for size in parts.values())
            pool = pools.of(victim)
            is_other_pool = pool != own_pool and rights.respects_pools
            borrowed = -pools.owed(pool) - lent[pool] if is_other_pool else math.inf
            if victim is job or min(borrowed, cores - keeps) <= 0:
                continue
            if kind is PreemptionKind.IMMEDIATE and borrowed <= cores - holding_of(self._world, victim).least:
                kind = PreemptionKind.TASK_LEVEL  # the rest of the job is within its pool's guarantee
            most = self._divisible(victim, cores, min(borrowed, cores - keeps), kind, grounds is _Grounds.LOAN)
            parts = {node: size for node, size in parts.items() if is_of_use(node)}
            if grounds is _Grounds.FAIR_SHARE:
                parts = {node: size for node, size in parts.items() if self._has_paid_off(victim, node)}
            parts = _first_cores(victim, parts, most)
            if parts:
                before |= {node: size + before.get(node, NOTHING) for node, size in parts.items()}
                # What cannot be done without the rest goes with it.
                given = sum(size.cores for size in parts.values())
                is_whole = kind is PreemptionKind.IMMEDIATE or cores - given < holding_of(self._world, victim).least
                lent[pool] += cores if is_whole else given
                yield PreemptibleShare(victim, parts, kind)

    def _has_paid_off(self, victim: Job, node: Node) -> bool:
        """Says whether a job has had a node for long enough to make its NodePrep there worth while."""
        allocation = victim.allocations[node.name]
        return allocation.record.prepared and allocation.kept_until <= self._world.now.monotonic

    def _shrinkable(self) -> list[Job]:
        if self._reservation not in self._above_least:
            extents = ((job, holding_of(self._world, job)) for job in self._jobs)
            self._above_least[self._reservation] = [
                job for job, holding in extents if holding.size.cores > holding.least
            ]
        return self._above_least[self._reservation]

    def _near(self, job: Job, others: list[Job]) -> Iterator[Job]:
        if job.node_class not in self._names:
            self._names[job.node_class] = {node.name for node in class_ranks(self._world, job) if node.is_open}
        names = self._names[job.node_class]
        return (other for other in others if not names.isdisjoint(other.allocations))

    def _in_order(self, job: Job, rights: Rights) -> Iterator[tuple[Job, int, PreemptionKind, _Grounds]]:
        """Yields each victim with the cores that it keeps, how it is stopped, and why."""
        world = self._world
        pools = self._pools
        if keeps := rights.surplus:
            if rights not in self._surplus:
                self._surplus[rights] = [
                    other for other in self._shrinkable() if held_cores(world, other) > keeps(other)
                ]
            over = {other: self._cores_of(other) - keeps(other) for other in self._near(job, self._surplus[rights])}
            for victim in sorted((v for v in over if over[v] > 0), key=lambda v: -over[v] / weight_of(world, v)):
                yield victim, keeps(victim), self._surplus_kind, _Grounds.SURPLUS
        may_preempt = self._kind is not PreemptionKind.NONE
        if may_preempt and rights.guarantee and any(pools.owed(pool) < 0 for pool in pools.usage):
            for victim in self._near(job, self._jobs):
                if pools.owed(pools.of(victim)) < 0:
                    yield victim, 0, self._kind, _Grounds.LOAN
        if may_preempt and rights.priority:
            for victim in self._near(job, self._jobs):
                if victim.spec.priority >= job.spec.priority:
                    break
                yield victim, 0, self._kind, _Grounds.PRIORITY
        if rights.fair_share and self._tree:
            others = [other for other in self._handing_over(job) if other not in self._spared]
            self.looked_at += len(others)
            for victim, cores in cores_to_give(
                world, self._tree, job, others, rights.fair_share, self._cores_of
            ).items():
                yield victim, self._cores_of(victim) - cores, PreemptionKind.GRACEFUL, _Grounds.FAIR_SHARE

    def _divisible(self, victim: Job, cores: int, wanted: float, kind: PreemptionKind, rounds_up: bool) -> int:
        """Returns the nearest number of cores to `wanted` that a job can give up.

        Only the return of a loan may cost it more than was wanted.
        """
        if wanted >= cores:
            return cores
        step = holding_of(self._world, victim).step
        spare = 0 if kind is PreemptionKind.IMMEDIATE else max(cores - holding_of(self._world, victim).least, 0)
        if rounds_up:
            return most if (most := math.ceil(wanted / step) * step) <= spare else cores
        return int(min(wanted, spare)) // step * step


def note_claim(world: World, taker: Job, victim: Job) -> None:
    earlier = taker.claims_made.get(victim.id, Claims())
    is_recent = world.now.monotonic < earlier.last_at + PREEMPTION_COOLDOWN_SECONDS
    taker.claims_made[victim.id] = Claims(earlier.times + 1 if is_recent else 1, world.now.monotonic)


def cooldown_deadlines(world: World, taker: Job) -> list[float]:
    fruitless = (claims for claims in taker.claims_made.values() if claims.times >= FRUITLESS_CLAIMS)
    ends = (claims.last_at + PREEMPTION_COOLDOWN_SECONDS + 1e-6 for claims in fruitless)
    return [end for end in ends if end > world.now.monotonic]


def _is_in_cooldown(world: World, taker: Job, victim: Job) -> bool:
    claims = taker.claims_made.get(victim.id, Claims())
    is_recent = world.now.monotonic < claims.last_at + PREEMPTION_COOLDOWN_SECONDS
    is_standing = taker in world.scheduler.yielding.get(victim, ())
    return claims.times >= FRUITLESS_CLAIMS and is_recent and not is_standing


def in_use(victim: Job) -> dict[str, Resources]:
    """Returns what a job's attempts use on each node, leaving out those that are being stopped."""
    used = {name: allocation.granted for name, allocation in victim.allocations.items()}
    for attempt in victim.active_attempts.values():
        if attempt.eviction or attempt.stop_request:
            for _, name, size in attempt.parts:
                used[name] -= size
    return used


def _first_cores(victim: Job, parts: ResourcesByNode, most: int) -> ResourcesByNode:
    """Chooses up to `most` cores of these parts, the idle ones first."""
    if sum(size.cores for size in parts.values()) <= most:
        return {node: size for node, size in parts.items() if size.cores}
    chosen = {}
    used = in_use(victim)
    for node in sorted(parts, key=lambda node: (used[node.name].cores - parts[node].cores, -node.free.cores)):
        size = parts[node]
        cores = min(size.cores, most)
        if cores and (cores == size.cores or not victim.allocations[node.name].record.exclusive):
            chosen[node] = Resources(cores, size.gpus * cores // size.cores, size.memory * cores // size.cores)
            most -= cores
    return chosen
