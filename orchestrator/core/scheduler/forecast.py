"""When a job will fit, if every running job uses its whole runTime."""

import heapq
import math
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from orchestrator.core.execution.node_allocations import run_time_left
from orchestrator.core.placement.eligibility import open_options
from orchestrator.core.placement.packing import NO_CAPS, Caps, fits, offer_of, units_to_start
from orchestrator.core.placement.units import (
    ResourcesByNode,
    footprint,
    held_parts,
    least_units,
    part_of,
    room_for,
    rounded_up,
    units_in,
)
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.spec.resources import NOTHING, ResourceRequest, Resources


class PlacementOption(NamedTuple):
    """Some nodes, and what the job must have room for on them."""

    nodes: list[Node]
    needs: list[ResourceRequest | None]
    units: int


def wants_of(world: World, job: Job, caps: Caps = NO_CAPS) -> list[PlacementOption]:
    """Returns each way in which a job could get what it lacks by waiting. Jobs that never end are not waited for."""
    held = {
        world.nodes[name]: allocation.record.size
        for name, allocation in job.allocations.items()
        if not allocation.record.leaving
    }
    lacking = [needs for needs in job.ready or [None] if not (held and fits(world, job, held, needs))]
    if not lacking:
        return []
    lasting: ResourcesByNode = {}
    for other in world.holders.values():
        if other.runs_until_stopped and other.spec.run_time is None and other.may_start_work and other is not job:
            for node, size in held_parts(world, other).items():
                lasting[node] = lasting.get(node, NOTHING) + size
    wants = []
    found = open_options(world, job)
    is_simple = len(found) == len(lacking) == 1 and not (job.allocations or lasting) and caps == NO_CAPS
    if is_simple and (units := units_to_start(world, job, now=True)) is not None:
        return [PlacementOption(found[0].nodes, lacking, units)]
    for _, suitable in found:
        nodes = [node for node in suitable if _is_within_limits(job, node, lacking, caps)]
        limits = {n: _limit(job, n, n.size.saturating_sub(lasting[n])) if n in lasting else n.size for n in nodes}
        layouts = {needs: layout for needs in lacking if (layout := fits(world, job, limits, needs, caps))}
        if layouts:
            wants.append(PlacementOption(nodes, list(layouts), max(layout.units for layout in layouts.values())))
    return wants


def _is_within_limits(job: Job, node: Node, all_needs: list[ResourceRequest | None], caps: Caps) -> bool:
    """Says whether its owner's limits leave a job the least that it could take of a node, which may be all of it."""
    if node.size.cores <= caps.owners_cores and node.size.gpus <= caps.owners_gpus:
        return True
    placement = job.spec.placement
    parts = (rounded_up(placement.unit, node, part_of(needs or ResourceRequest(), node, 1)) for needs in all_needs)
    return not placement.exclusive and any(
        part.cores <= caps.owners_cores and part.gpus <= caps.owners_gpus for part in parts
    )


# The time, a number that breaks ties since nodes cannot be compared, the node, and what comes free on it.
_Release = tuple[float, int, Node, Resources]


class Forecast:
    """The nodes from now on. Times are in seconds from now."""

    def __init__(self, world: World, withheld: ResourcesByNode, leave_out: Job | None = None) -> None:
        self.world = world
        self.time = 0.0
        self._changes: ResourcesByNode = {node: NOTHING - size for node, size in withheld.items()}
        self._order = count()
        self._releases: list[_Release] = []  # a heap
        for job in world.holders.values():
            left = 0.0 if job.is_being_stopped or job is leave_out else max(run_time_left(world, job), 0.0)
            for name, allocation in job.allocations.items():
                if (at := 0.0 if allocation.record.leaving else left) < math.inf:
                    size = footprint(world, allocation)
                    self._releases.append((at, next(self._order), world.nodes[name], size))
        heapq.heapify(self._releases)

    def available(self, node: Node) -> Resources:
        change = self._changes.get(node)
        return node.free if change is None else (node.free + change).at_least(NOTHING).at_most(node.size)

    def advance_until_fit(self, job: Job, wants: list[PlacementOption]) -> ResourcesByNode | None:
        """Moves on to the first time at which the job fits, and returns what it needs then. None if that is unknown."""
        self._release_until(self.time)
        tallies = [_Tally(job, want) for want in wants]
        by_node: dict[Node, list[_Tally]] = {}
        for tally in tallies:
            for node in tally.want.nodes:
                by_node.setdefault(node, []).append(tally)
        changed: Iterable[Node] = by_node
        while True:
            touched: dict[_Tally, None] = {}
            for node in changed:
                for tally in by_node.get(node, ()):
                    tally.update(node, _limit(job, node, self.available(node)))
                    touched[tally] = None
            for tally in touched:
                if tally.is_enough and (parts := self._lay_out(job, tally)):
                    return parts
            if not self._releases:
                return None
            self.time = self._next_release()
            changed = self._release_until(self.time)

    def occupy(self, parts: ResourcesByNode, seconds: float) -> None:
        for node, size in parts.items():
            self._changes[node] = self._changes.get(node, NOTHING) - size
            if seconds < math.inf:
                heapq.heappush(self._releases, (self.time + seconds, next(self._order), node, size))

    def _release_until(self, time: float) -> list[Node]:
        nodes = []
        while self._releases and self._next_release() <= time:
            _, _, node, size = heapq.heappop(self._releases)
            self._changes[node] = self._changes.get(node, NOTHING) + size
            nodes.append(node)
        return nodes

    def _next_release(self) -> float:
        return self._releases[0][0]

    def _lay_out(self, job: Job, tally: "_Tally") -> ResourcesByNode | None:
        # Cores that are busy until then come first, which leaves the most of what is idle now to others.
        nodes = sorted(
            tally.limits, key=lambda node: (node.name not in job.allocations, node.size.cores - node.held.cores)
        )
        limits = {node: tally.limits[node] for node in nodes}
        parts = dict[Node, Resources]()
        for needs in tally.want.needs:
            layout = fits(self.world, job, limits, needs)
            if layout is None:
                return None
            for node, size in layout.sizes.items():
                parts[node] = node.size if job.spec.placement.exclusive else size.at_least(parts.get(node, NOTHING))
        return parts


class _Tally:
    """Running sums that say when a layout is worth trying."""

    def __init__(self, job: Job, want: PlacementOption) -> None:
        self.want = want
        self.unit = job.spec.placement.unit
        self.least = least_units(job)
        self.needs = max(filter(None, want.needs), key=lambda needs: needs.amount, default=ResourceRequest())
        self.limits: ResourcesByNode = {}
        self.room = self.units = 0
        self._counted: dict[Node, tuple[int, int]] = {}

    @property
    def is_enough(self) -> bool:
        return self.room >= self.needs.amount and self.units >= self.least

    def update(self, node: Node, limit: Resources) -> None:
        if not limit.cores:
            return
        needs = self.needs
        (old_room, old_units) = self._counted.get(node, (0, 0))
        room = room_for(needs, node, limit)
        units = units_in(self.unit, node, limit)
        if not needs.spans_nodes and (room < needs.amount or needs.required_nodes not in ((), (node.key,))):
            room = 0
        self.limits[node] = limit
        self._counted[node] = (room, units)
        self.room += room - old_room
        self.units += units - old_units


def _limit(job: Job, node: Node, available: Resources) -> Resources:
    return available if node.record.name in job.allocations else offer_of(job, node, available)
