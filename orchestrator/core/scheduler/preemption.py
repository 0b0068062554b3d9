"""Lets a waiting job claim cores from running ones, and has those victims give them up.

`victims` lists what the job may take, in order. A claim adds those shares until the job would fit, and is made only if
it does fit. Each victim then gets a ceiling on each node concerned: the most that it may go on using there. Depending
on the policy, it comes down to the ceiling as its sub-tasks end, or has sub-tasks stopped, or leaves all its nodes.

Cores are handed over only once they are really free, and meanwhile they are set aside for the claimant. Claims are made
afresh in every pass, so one lapses with its cause, and the effort that a pass spends on them is bounded.
"""

import math
from collections.abc import Container, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from orchestrator.core.execution import stopping
from orchestrator.core.placement.eligibility import Option, is_open_to, why_not
from orchestrator.core.placement.packing import Layout
from orchestrator.core.placement.units import ResourcesByNode, is_running, least_units, size_of_units, units_in
from orchestrator.core.scheduler.free_resources import FreeResources
from orchestrator.core.scheduler.pools import Pools
from orchestrator.core.scheduler.queue_order import QueueOrder
from orchestrator.core.scheduler.reservation import Access, Reservation
from orchestrator.core.scheduler.sizing import Growth, extra_of
from orchestrator.core.scheduler.victims import PreemptibleShare, Rights, Victims, in_use, note_claim
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.spec.policy import PreemptionKind
from orchestrator.model.spec.resources import NOTHING, Resources, Unit
from orchestrator.model.states import Reason

# Bounds a pass, in nodes and jobs looked at. Jobs further back get their turn as the first ones start.
_EFFORT = 3000
_EFFORT_PER_CLAIM = 30
_ONE_BY_ONE = 32
_BY_SEVERITY = [PreemptionKind.GRACEFUL, PreemptionKind.TASK_LEVEL, PreemptionKind.IMMEDIATE]


class Claim(NamedTuple):
    layout: Layout
    portions: list[PreemptibleShare]


class Preemption:
    def __init__(
        self, world: World, resources: FreeResources, pools: Pools, spared: Container[Job], order: QueueOrder
    ) -> None:
        self._order = order
        self._world = world
        self._resources = resources
        self._pools = pools
        self._spared = spared
        self._is_on = world.cluster.scheduling.takes_cores_back
        self._effort_left = _EFFORT
        self._narrowed_for: Reservation | None = None
        self.ceilings: dict[Job, ResourcesByNode] = {}
        self._takers: dict[Job, list[Job]] = {}
        self._kinds: dict[Job, PreemptionKind] = {}

    @cached_property
    def _victims(self) -> Victims:
        return Victims(self._world, self._pools, self._spared, self._order.tree)

    @cached_property
    def _releasing(self) -> list[Node]:
        return list(self._resources.releasing)

    def is_possible(self) -> bool:
        if not self._is_on or self._effort_left <= self._victims.looked_at:
            return False
        if self._resources.reservation is not self._narrowed_for:
            # Whatever came free on a node that the reserving job can use would be its own.
            self._narrowed_for = self._resources.reservation
            self._victims.keep_to(self._narrowed_for, self._is_unreserved)
            self._releasing = [node for node in self._resources.releasing if self._is_unreserved(node)]
        return bool(self._victims or self._releasing)

    def threshold(self, job: Job, rights: Rights) -> float:
        """Returns the priority that a job on these nodes must exceed for a claim to help it."""
        if not self.is_possible():
            return math.inf
        if self._releasing:
            return -1
        threshold = self._victims.threshold(job, rights)
        return min(threshold, self._victims.fair_threshold(job)) if rights.fair_share else threshold

    def could_help(self, job: Job, rights: Rights) -> bool:
        return job.spec.priority > self.threshold(job, rights)

    def gives_up_all(self, job: Job) -> bool:
        return job in self.ceilings and not any(size.cores for size in self._victims.kept[job].values())

    def plan(self, growth: Growth, rights: Rights) -> Claim | None:
        """Finds the fewest victims, in their order, that give a job all it can use. Returns None if none would help."""
        job = growth.job
        resources = self._resources
        offers = dict(resources.offers(job, Access.UNRESERVED)) | {
            node: resources.free_after_release(node) for node in self._releasing
        }
        found = self._victims.portions(job, rights, lambda node: self._is_of_use(job, node))
        layout = None
        key = ""
        portions = list[PreemptibleShare]()
        given: ResourcesByNode = {}
        idle: dict[Node, int] = {}

        def nearness(node: Node) -> tuple[int, int]:
            return resources.free_after_release(node).cores + idle.get(node, 0), node.free.cores

        self._effort_left -= _EFFORT_PER_CLAIM + len(offers)
        # What it holds is filled first, or it might claim other cores only to move to them.
        if is_running(job):
            for key, nodes in growth.options({}):
                if layout := growth.begin(Option(key, nodes), {}):
                    layout.pack(frugal=True)
                    break
        for step in _in_steps(found):
            changed: ResourcesByNode = {} if step else offers
            for portion, is_idle in step:
                portions.append(portion)
                for node, size in portion.parts.items():
                    given[node] = given.get(node, NOTHING) + size
                    idle[node] = idle.get(node, 0) + (size.cores if is_idle else 0)
                    offers[node] = changed[node] = resources.free_after_release(node) + given[node]
            self._effort_left -= len(changed) if step else 0
            if layout is None:
                for key, nodes in growth.options(changed if job.spec.placement.single_node else offers, nearness):
                    if layout := growth.begin(Option(key, nodes), offers):
                        break
            else:
                more = [node for other, nodes in growth.options(changed, nearness) if other == key for node in nodes]
                layout.limits |= {node: growth.limit(node, changed[node]) for node in more if node in changed}
            if layout:
                growth.fill(layout, frugal=True)
                if not layout.could_use_more:
                    break
        return Claim(layout, portions) if layout and growth.gains(layout) else None

    def commit(self, job: Job, claim: Claim) -> list[Job]:
        """Sets the cores aside for the job, and returns the jobs that must give them up."""
        by_node: dict[Node, list[PreemptibleShare]] = {}
        for portion in claim.portions:
            for node in portion.parts:
                by_node.setdefault(node, []).append(portion)
        victims: dict[Job, None] = {}
        for node, size in extra_of(job, claim.layout).items():
            is_own = node.name in job.allocations and job.allocations[node.name].record.exclusive
            lacking = size.saturating_sub(self._resources.free_after_release(node))
            needed = [] if is_own else _needed(by_node.get(node, []), node, lacking)
            for victim, parts, kind in needed:
                taken = size.saturating_sub(self._resources.free_after_release(node)).at_most(parts[node])
                if taken.at_most(self._victims.holding(victim)[node]) != NOTHING:
                    self._take(victim, node, taken, kind)
                    victims[victim] = None
                    self._kinds[victim] = max(kind, self._kinds.get(victim, kind), key=_BY_SEVERITY.index)
            self._resources.withhold(job, {node: size})
            self._pools.add(job, size.cores)
            self._order.hold(job, size)
        for victim in victims:
            self._takers.setdefault(victim, []).append(job)
        return list(victims)

    def carry_out(self, keeps_others: bool) -> list[Job]:
        """Puts this pass's ceilings in force, and returns the jobs whose ceilings changed."""
        world = self._world
        changed = []
        for job, parts in self.ceilings.items():
            takers = self._takers[job]
            kind = self._kinds[job]
            is_idle = any(
                s.record.size.cores > max(s.granted.cores, size.cores)
                for node, size in parts.items()
                if (s := job.allocations[node.name])
            )
            if is_idle or kind is not PreemptionKind.GRACEFUL:
                for taker in takers:
                    if taker not in world.scheduler.yielding.get(job, ()):
                        note_claim(world, taker, job)
            if not job.ceiling:
                how = "as its sub-tasks end" if kind is PreemptionKind.GRACEFUL else "now"
                world.note(
                    job,
                    EventReason.PREEMPTED,
                    f"gives up cores {how}, for {takers[0].record.name} (job {takers[0].id})",
                )
            _enforce(world, job, {node.name: size for node, size in parts.items()}, kind)
        to_update = self._takers if keeps_others else world.scheduler.yielding | self._takers
        for job in to_update:
            ceiling = {node.name: size for node, size in self.ceilings.get(job, {}).items()}
            if ceiling != job.ceiling and world.jobs.get(job.id) is job:
                job.ceiling = ceiling
                changed.append(job)
        world.scheduler.yielding = world.scheduler.yielding | self._takers if keeps_others else self._takers
        return changed

    def _is_of_use(self, job: Job, node: Node) -> bool:
        return is_open_to(job, node) and self._is_unreserved(node) and why_not(job, node) is None

    def _is_unreserved(self, node: Node) -> bool:
        reservation = self._resources.reservation
        return reservation is None or reservation.allows_claims or reservation.closed(node) == NOTHING

    def _take(self, victim: Job, node: Node, size: Resources, kind: PreemptionKind) -> None:
        before = self._victims.holding(victim)
        unit = victim.spec.placement.unit
        left = _whole_units(unit, node, before[node].saturating_sub(size))
        kept = before | {node: NOTHING if victim.allocations[node.name].record.exclusive else left}
        units = sum(units_in(unit, n, size.at_most(victim.allocations[n.name].record.size)) for n, size in kept.items())
        if kind is PreemptionKind.IMMEDIATE or units < least_units(victim):
            kept = dict.fromkeys(before, NOTHING)
        self._victims.kept[victim] = kept
        affected = list(before) if kept[node] == NOTHING else [node]
        for other in affected:
            if (given := before[other] - kept[other]) != NOTHING:
                self.ceilings.setdefault(victim, {})[other] = kept[other]
                self._pools.add(victim, -given.cores)
                self._order.hold(victim, NOTHING - given)
                if other.is_open and self._is_unreserved(other):
                    if other not in self._resources.releasing:
                        self._releasing.append(other)
                    self._resources.releasing[other] = self._resources.releasing.get(other, NOTHING) + given


def _in_steps(portions: Iterator[PreemptibleShare]) -> Iterator[list[tuple[PreemptibleShare, bool]]]:
    """Yields the shares to try: first none, then one victim at a time with its idle cores first, then ever more."""
    yield []
    for portion in islice(portions, _ONE_BY_ONE):
        victim, parts, kind = portion
        used = in_use(victim)
        allocations = victim.allocations
        spare = {
            n: size.at_most(allocations[n.name].record.size.saturating_sub(used[n.name])) for n, size in parts.items()
        }
        spare = {node: size for node, size in spare.items() if size.cores and kind is not PreemptionKind.IMMEDIATE}
        if spare:
            yield [(PreemptibleShare(victim, spare, kind), True)]
        yield [(PreemptibleShare(victim, {n: size - spare.get(n, NOTHING) for n, size in parts.items()}, kind), False)]
    at_once = _ONE_BY_ONE // 4
    while step := [(portion, False) for portion in islice(portions, at_once)]:
        yield step
        at_once *= 2


def _needed(portions: list[PreemptibleShare], node: Node, lacking: Resources) -> list[PreemptibleShare]:
    """Leaves out jobs that would be stopped whole, when later victims give enough without them."""
    chosen = []
    total = NOTHING
    for portion in portions:
        if lacking.fits_in(total):
            break
        chosen.append(portion)
        total += portion.parts[node]
    for portion in chosen[-2::-1]:
        if portion.kind is PreemptionKind.IMMEDIATE and lacking.fits_in(total - portion.parts[node]):
            chosen.remove(portion)
            total -= portion.parts[node]
    return chosen


def _whole_units(unit: Unit, node: Node, size: Resources) -> Resources:
    if unit is Unit.SOCKET:
        size = Resources(size.cores - size.cores % size_of_units(unit, node, 1).cores, size.gpus, size.memory)
    return size if size_of_units(unit, node, 1).fits_in(size) else NOTHING


def _enforce(world: World, job: Job, ceiling: dict[str, Resources], kind: PreemptionKind) -> None:
    used = in_use(job)
    for name, size in ceiling.items():
        allocation = job.allocations[name]
        if kind is PreemptionKind.IMMEDIATE:
            stopping.preempt_allocation(world, job, allocation)
        elif kind is PreemptionKind.TASK_LEVEL and size == NOTHING:
            stopping.evict_allocation(world, allocation, Reason.PREEMPTED)
        elif not used[name].fits_in(size):
            stopping.make_way(
                world, job, allocation, used[name].saturating_sub(size), kind is PreemptionKind.TASK_LEVEL
            )
            used = in_use(job) if kind is PreemptionKind.TASK_LEVEL else used
