"""Lays a job's sub-tasks out on nodes, on paper. Sizing, shrinking, dispatch and reservation all use this."""

import math
from collections import deque
from collections.abc import Collection, Iterable
from itertools import product
from typing import NamedTuple

from orchestrator.core.placement import headroom
from orchestrator.core.placement.eligibility import Option, open_options, options_at_start, whole_option
from orchestrator.core.placement.units import (
    ResourcesByNode,
    least_units,
    part_of,
    room_for,
    rounded_up,
    size_of_units,
    units_in,
)
from orchestrator.core.state.job import Job
from orchestrator.core.state.lookahead import Candidate
from orchestrator.core.state.node import Node
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.spec.resources import NOTHING, ResourceRequest, Resources, Unit
from orchestrator.model.spec.user_limits import NO_LIMIT

_ANSWERS_KEPT = 20_000


class Placed(NamedTuple):
    task: Task
    avoid: str
    parts: ResourcesByNode
    number: int  # of sub-tasks, each with these parts
    candidate: Candidate | None = None  # which sub-task it is, if each has its own request


class Caps(NamedTuple):
    """The most that the job may hold, for reasons other than its own maximum."""

    units: float = math.inf
    cores: float = math.inf
    owners_cores: float = math.inf  # these two are what its owner's limits leave it
    owners_gpus: float = math.inf


NO_CAPS = Caps()


class Layout:
    """How much of each node the job would need, within `limits`, `caps` and its own maximum."""

    def __init__(
        self,
        world: World,
        job: Job,
        limits: ResourcesByNode,
        caps: Caps = NO_CAPS,
        *,
        from_scratch: bool = False,
        any_time: bool = False,
    ) -> None:
        self.world = world
        self.job = job
        self.limits = limits
        self._usable = limits  # less, once room must be left for a sub-task that could not be placed
        self.caps = caps
        self.any_time = any_time
        self.unit = job.spec.placement.unit
        self._is_exclusive = job.spec.placement.exclusive
        self.most_units = min(caps.units, job.spec.placement.max or math.inf)
        self.used: ResourcesByNode = {}
        self.sizes: ResourcesByNode = {}
        self.units = self.cores = self.gpus = 0
        self.placed: list[Placed] = []
        self.is_short = False  # the last packing left something out
        self.met_maximum = self.met_core_cap = False
        self._packed: dict[Task, dict[str, int]] = {}
        self._packed_numbers: dict[Task, set[int]] = {}  # of the tasks that have lookaheads
        held = {} if from_scratch else job.allocations
        for name, allocation in held.items():
            if allocation.granted != NOTHING:
                node = world.nodes[name]
                self.used[node] = allocation.granted.at_most(allocation.record.size)
                self._resize(node, rounded_up(self.unit, node, self.used[node]).at_most(allocation.record.size))

    @property
    def could_use_more(self) -> bool:
        return self.is_short and not self.met_maximum and not self.met_core_cap

    def pack(self, frugal: bool = False) -> list[Placed]:
        """Places as many more ready sub-tasks as fit, roughly in the manifest's order.

        If `frugal`, each gets its minimum.
        """
        self.is_short = False
        self._usable = self.limits
        ready = self.job.ready
        lookaheads_done = []
        for needs in sorted(ready, key=lambda needs: next(iter(ready[needs].values())).position):
            if self.is_short and all(size.cores <= self.used.get(n, NOTHING).cores for n, size in self.limits.items()):
                break
            nodes = self._suitable(needs)
            for task in ready[needs].values():
                if task.lookahead is None:
                    if not self._pack_task(task, nodes, frugal):
                        break
                elif task not in lookaheads_done:
                    lookaheads_done.append(task)
                    self._pack_lookahead(task, frugal)
        return self.placed

    def place(self, needs: ResourceRequest, avoid: str = "") -> bool:
        """Places one sub-task at its minimum, on any node but the one to avoid. Returns whether it fits."""
        return self._place(needs, needs.amount, _without(self._suitable(needs), avoid), 1, 1) is not None

    def pad(self, units: int) -> bool:
        """Adds idle units until there are this many. Returns whether there are."""
        for node, limit in self.limits.items():
            if self.units >= units:
                break
            has = units_in(self.unit, node, self.sizes.get(node, NOTHING))
            step = min(units - self.units, units_in(self.unit, node, limit) - has)
            while step > 0:
                larger = self.sizes.get(node, NOTHING).at_least(size_of_units(self.unit, node, has + step))
                if self._admits({node: larger}, is_last_try=step == 1):
                    self._resize(node, larger)
                    has += step
                    step = min(step, units - self.units, units_in(self.unit, node, limit) - has)
                else:
                    step //= 2
        self.is_short |= self.units < units
        return self.units >= units

    def _pack_task(self, task: Task, nodes: deque[Node], frugal: bool) -> bool:
        """Returns whether there may be room for another task with the same needs."""
        assert task.spec
        needs = task.spec.needs
        packed = self._packed.setdefault(task, {})
        most = needs.amount if frugal else task.spec.max_amount
        left = task.startable - sum(packed.values())
        # Retries go first, since they are choosier.
        for avoid, ready in sorted(task.subtasks.ready.items(), reverse=True):
            is_avoiding = bool(avoid) and has_alternative(self.world, self.job, needs, avoid)
            allowed = _without(nodes, avoid) if is_avoiding else nodes
            while wanted := min(ready - packed.get(avoid, 0), left):
                found = self._place(needs, most, allowed, left, wanted)
                if found is None:
                    self.is_short = True
                    if is_avoiding:
                        break
                    return False
                parts, number = found
                self.placed.append(Placed(task, avoid, parts, number))
                packed[avoid] = packed.get(avoid, 0) + number
                left -= number
        return True

    def _pack_lookahead(self, task: Task, frugal: bool) -> None:
        """Places, in their order, the sub-tasks of a task whose request is an expression."""
        assert task.spec and task.lookahead
        packed = self._packed_numbers.setdefault(task, set())
        left = task.startable - len(packed)
        suitable: dict[tuple[ResourceRequest, str], deque[Node]] = {}
        unplaced: list[tuple[ResourceRequest, str]] = []
        for candidate in task.lookahead.candidates:
            _, number, avoid, needs = candidate
            if not left:
                return
            if number in packed or (needs, avoid) in unplaced:
                continue
            if any(other.is_within(needs) and not avoided for other, avoided in unplaced):
                continue
            if (needs, avoid) not in suitable:
                barred = self._barred(needs, avoid)
                suitable[needs, avoid] = _without(self._suitable(needs), barred)
            most = needs.amount if frugal else max(task.spec.max_amount, needs.amount)
            if found := self._place(needs, most, suitable[needs, avoid], left, 1):
                self.placed.append(Placed(task, avoid, *found, candidate))
                packed.add(number)
                left -= 1
                continue
            self.is_short = True
            unplaced.append((needs, avoid))
            if self._usable is self.limits and headroom.has_begun(self.job, task):
                self._leave_room_for(needs, avoid)

    def _leave_room_for(self, needs: ResourceRequest, avoid: str) -> None:
        """Keeps later sub-tasks out of the room that a waiting one needs, if only its own job's work is in its way."""
        world = self.world
        job = self.job
        barred = self._barred(needs, avoid)
        for _, nodes in open_options(world, job):
            reach = _within_reach(job, (node for node in nodes if node.name != barred))
            # A claim's limits include what its victims would give up.
            reach = {node: size.at_least(self.limits.get(node, NOTHING)) for node, size in reach.items()}
            layout = Layout(world, job, headroom.nearest_first(job, needs, reach), from_scratch=True)
            if layout.place(needs):
                if headroom.is_at_limit(world, job, layout.units):
                    most = dict.fromkeys(self.limits, NOTHING)
                else:
                    most = {node: reach[node].saturating_sub(part) for node, part in layout.used.items()}
                self._usable = self.limits | {
                    node: size.at_least(self.used.get(node, NOTHING)).at_most(self.limits[node])
                    for node, size in most.items()
                    if node in self.limits
                }
                return

    def _barred(self, needs: ResourceRequest, avoid: str) -> str:
        """Returns the node that a retry must keep off, or an empty name if it has no other node to go to."""
        return avoid if avoid and has_alternative(self.world, self.job, needs, avoid) else ""

    def _suitable(self, needs: ResourceRequest) -> deque[Node]:
        if self.any_time:
            return deque(node for node in self.limits if (needs.run_time or 0) <= node.longest_window)
        trial = self.job.record.trial
        ends_at = self.world.now.wall + (needs.run_time or 0)
        return deque(
            node
            for node in self.limits
            if (node.closes_at is None or ends_at <= node.closes_at) and not (trial and trial.node == node.name)
        )

    def _place(
        self, needs: ResourceRequest, most: int, nodes: deque[Node], sharers: int, wanted: int
    ) -> tuple[ResourcesByNode, int] | None:
        """Takes room for up to `wanted` like sub-tasks, of `sharers` in all. Full nodes are dropped from `nodes`."""
        if needs.spans_nodes:
            parts = self._place_across(needs, most, nodes, sharers)
            return (parts, 1) if parts else None
        while nodes:
            node = nodes[0]
            room = self._room(needs, node) if not needs.required_nodes or node.key in needs.required_nodes else 0
            for amount in range(min(most, room, max(room // sharers, needs.amount)), needs.amount - 1, -1):
                part = part_of(needs, node, amount)
                number = min(wanted, room // amount) if most == needs.amount else 1
                while number:
                    if self._take({node: part * number}, is_last_try=number == 1 and amount == needs.amount):
                        return {node: part}, number
                    number //= 2
            nodes.popleft()
        return None

    def _place_across(
        self, needs: ResourceRequest, most: int, nodes: deque[Node], sharers: int
    ) -> ResourcesByNode | None:
        while nodes and not self._room(needs, nodes[0]):
            nodes.popleft()
        met_before = self.met_maximum
        self.met_maximum = False
        parts = self._place_in_order(needs, most, nodes, sharers)
        if parts is None and self.met_maximum and self._size_depends_on_nodes(needs):
            # Other nodes may count for less: the smallest if it takes them whole, or else the fewest.
            for key in (lambda node: node.size.cores, lambda node: -self._room(needs, node)):
                if parts := self._place_in_order(needs, most, sorted(nodes, key=key), sharers):
                    self.met_maximum = False
                    break
        self.met_maximum |= met_before
        return parts

    def _size_depends_on_nodes(self, needs: ResourceRequest) -> bool:
        """Says whether the choice of nodes changes how much a sub-task counts against the job's limits."""
        counts_plain_cores = self.unit is Unit.CORE and needs.unit is Unit.CORE
        return not counts_plain_cores or self._is_exclusive or needs.exclusive or needs.gpus > 0

    def _place_in_order(
        self, needs: ResourceRequest, most: int, nodes: Collection[Node], sharers: int
    ) -> ResourcesByNode | None:
        """Places a sub-task across the first of these nodes that have room."""
        required = [node for name in needs.required_nodes for node in nodes if node.key == name]
        rooms = {node: self._room(needs, node) for node in required}
        if len(rooms) < len(needs.required_nodes) or not all(rooms.values()):
            return None
        room = sum(rooms.values())
        if needs.spread or needs.unit is Unit.NODE:
            for node in nodes:
                if room >= (most if most == needs.amount else most * sharers):
                    break
                if node not in rooms and (more := self._room(needs, node)):
                    rooms[node] = more
                    room += more
        for amount in range(min(most, room, max(room // sharers, needs.amount)), needs.amount - 1, -1):
            shares = dict.fromkeys(required, 1)
            left = amount - len(required)
            for node in rooms:
                if more := min(left, rooms[node] - shares.get(node, 0)):
                    shares[node] = shares.get(node, 0) + more
                    left -= more
            parts = {node: part_of(needs, node, share) for node, share in shares.items()}
            if self._take(parts, is_last_try=amount == needs.amount):
                self.is_short |= amount < most and amount == room  # more nodes would have made it wider
                return parts
        return None

    def _room(self, needs: ResourceRequest, node: Node) -> int:
        return room_for(needs, node, self._usable[node] - self.used.get(node, NOTHING))

    def _take(self, parts: ResourcesByNode, is_last_try: bool) -> bool:
        used = {node: self.used.get(node, NOTHING) + part for node, part in parts.items()}
        sizes = {n: rounded_up(self.unit, n, size).at_least(self.sizes.get(n, NOTHING)) for n, size in used.items()}
        if not self._admits(sizes, is_last_try):
            return False
        self.used |= used
        for node, size in sizes.items():
            self._resize(node, size)
        return True

    def _admits(self, sizes: ResourcesByNode, is_last_try: bool) -> bool:
        units = self.units
        cores = self.cores
        gpus = self.gpus
        for node, size in sizes.items():
            if not size.fits_in(self.limits[node]):
                return False
            before = self.sizes.get(node, NOTHING)
            units += units_in(self.unit, node, size) - units_in(self.unit, node, before)
            if self._is_exclusive:
                size = _whole_if_any(node, size)
                before = _whole_if_any(node, before)
            cores += size.cores - before.cores
            gpus += size.gpus - before.gpus
        caps = self.caps
        is_allowed = units <= self.most_units and cores <= caps.owners_cores and gpus <= caps.owners_gpus
        if is_last_try:
            self.met_maximum |= not is_allowed
            self.met_core_cap |= is_allowed and cores > caps.cores
        return is_allowed and cores <= caps.cores

    def _resize(self, node: Node, size: Resources) -> None:
        before = self.sizes.get(node, NOTHING)
        self.sizes[node] = size
        self.units += units_in(self.unit, node, size) - units_in(self.unit, node, before)
        if self._is_exclusive:
            size = _whole_if_any(node, size)
            before = _whole_if_any(node, before)
        self.cores += size.cores - before.cores
        self.gpus += size.gpus - before.gpus


def _without(nodes: deque[Node], name: str) -> deque[Node]:
    """Returns the nodes other than the one named. An empty name leaves them as they are."""
    return deque(node for node in nodes if node.name != name) if name else nodes


def _whole_if_any(node: Node, size: Resources) -> Resources:
    """Returns what an exclusive job keeps from others by holding so much of a node."""
    return node.size if size.cores else NOTHING


def has_alternative(world: World, job: Job, needs: ResourceRequest, avoid: str) -> bool:
    """Says whether the sub-task fits on other nodes that the job holds, or could get now and start with."""
    limits = world.cluster.scheduling.limits
    limit = limits.of(job.account.owner) if limits else NO_LIMIT
    caps = Caps(units=most_licensed_units(world, job), owners_cores=limit.cores, owners_gpus=limit.gpus)
    for _, nodes in open_options(world, job):
        layout = Layout(world, job, _within_reach(job, nodes), caps, from_scratch=True)
        if layout.place(needs, avoid) and layout.pad(least_units(job)):
            return True
    return False


def _within_reach(job: Job, nodes: Iterable[Node]) -> ResourcesByNode:
    """Returns what the job holds of each node, together with what is free there."""
    held = {name: allocation.record.size for name, allocation in job.allocations.items()}
    return {node: held.get(node.name, NOTHING) + offer_of(job, node, node.free) for node in nodes}


def offer_of(job: Job, node: Node, free: Resources) -> Resources:
    """Returns what a job can take of a node on which `free` is on offer."""
    allocation = job.allocations.get(node.record.name)
    if allocation and allocation.record.exclusive:
        return node.size.saturating_sub(node.held)
    return NOTHING if job.spec.placement.exclusive and not allocation and free != node.size else free


def fits(
    world: World,
    job: Job,
    limits: ResourcesByNode,
    needs: ResourceRequest | None,
    caps: Caps = NO_CAPS,
    any_time: bool = False,
) -> Layout | None:
    """Places one sub-task with these needs on nodes, and adds resources until the job has its minimum allocation.

    Returns None if that takes more than `limits` allows on those nodes.
    """
    layout = Layout(world, job, limits, caps, from_scratch=True, any_time=any_time)
    return layout if (needs is None or layout.place(needs)) and layout.pad(least_units(job)) else None


def fits_when_empty(world: World, job: Job, option: str, needs: ResourceRequest | None) -> bool:
    """Says whether a sub-task would fit on the option's open nodes if they were empty."""
    key = kind_of(job), option, needs
    if key not in world.placement_cache.empty_fits:
        whole = {node: node.size for node in whole_option(world, job, option) if node.is_open}
        remember(world, key, layout.units if (layout := fits(world, job, whole, needs)) else None)
    return world.placement_cache.empty_fits[key] is not None


def units_to_start(world: World, job: Job, now: bool) -> int | None:
    """Returns the units that a job would start with on empty nodes, or None if it could not start.

    With `now`, only the nodes that are open count.
    """
    key = kind_of(job), now, *job.ready
    if key not in world.placement_cache.empty_fits:
        remember(world, key, units_for(world, job, options_at_start(world, job), job.ready, now))
    return world.placement_cache.empty_fits[key]


def units_for(
    world: World, job: Job, found: list[Option], requests: Collection[ResourceRequest], now: bool
) -> int | None:
    """Returns the units that a job needs on empty nodes for the widest request that fits, or None if none fits."""
    for nodes in _cheapest_first(job, found, requests):
        whole = {node: node.size for node in nodes if node.is_open or not now}
        layouts = (fits(world, job, whole, needs, any_time=not now) for needs in requests or (None,))
        if (units := max((layout.units for layout in layouts if layout), default=None)) is not None:
            return units
    return None


def _cheapest_first(job: Job, found: list[Option], requests: Collection[ResourceRequest]) -> list[list[Node]]:
    """Returns each option's nodes. If sub-tasks take whole nodes, the smallest come first: they use fewest units."""
    takes_whole_nodes = any(needs.exclusive or needs.unit is Unit.NODE for needs in requests)
    if not takes_whole_nodes or any(needs.spread for needs in requests) or job.spec.placement.unit is Unit.NODE:
        return [nodes for _, nodes in found]
    by_size = [sorted(nodes, key=lambda node: node.size.cores) for _, nodes in found]
    return sorted(by_size, key=lambda nodes: [node.size.cores for node in nodes[:1]])


def could_start(world: World, job: Job, now: bool) -> bool:
    return units_to_start(world, job, now) is not None


def is_over_maximum(world: World, job: Job) -> bool:
    """Says whether a ready sub-task would fit on empty nodes, but needs more of them than the job may hold."""
    if (most := job.spec.placement.max) is None:
        return False
    key = kind_of(job), "unlimited", *job.ready
    if key not in world.placement_cache.empty_fits:
        remember(world, key, units_without_maximum(world, job, options_at_start(world, job), job.ready))
    return (world.placement_cache.empty_fits[key] or 0) > most


def units_without_maximum(
    world: World, job: Job, found: list[Option], requests: Collection[ResourceRequest]
) -> int | None:
    """Returns the fewest units that any of these requests takes on empty nodes, or None if none fits on them."""
    sizes = []
    for (_, nodes), needs in product(found, requests):
        layout = Layout(world, job, {node: node.size for node in nodes}, from_scratch=True, any_time=True)
        layout.most_units = math.inf
        sizes += [layout.units] if layout.place(needs) else []
    return min(sizes, default=None)


def most_licensed_units(world: World, job: Job) -> float:
    """Returns the most units that a job could hold if it had all of the Cluster's `PerUnit` licences that it uses."""
    per_unit = (name for name, number in job.spec.licenses.items() if number is None)
    return min((world.cluster.licenses.get(name, math.inf) for name in per_unit), default=math.inf)


def kind_of(job: Job) -> object:
    """Returns a key that is equal for jobs that fit alike on empty nodes."""
    record = job.record
    return job.placement_key, job.runs_until_stopped, record.source.owner, record.trial, *record.excluded_automatically


def remember(world: World, key: object, units: int | None) -> None:
    if len(world.placement_cache.empty_fits) >= _ANSWERS_KEPT:
        world.placement_cache.empty_fits.clear()
    world.placement_cache.empty_fits[key] = units
