"""What is left to give out during one scheduling pass."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from orchestrator.core.placement.eligibility import class_ranks
from orchestrator.core.placement.units import ResourcesByNode, footprint
from orchestrator.core.scheduler.reservation import Access, Reservation
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.spec.resources import NOTHING, Resources


class _Summary(NamedTuple):
    """No less than what some nodes offer, so that most waiting jobs are turned down without a look at any."""

    cores: int
    largest: list[Resources]  # what single nodes offer, leaving out any that another one covers
    has_empty_node: bool


class FreeResources:
    def __init__(self, world: World) -> None:
        self.world = world
        self.reservation: Reservation | None = None
        # A runner may already have handed these to jobs that were granted ahead. If not, they will soon be free.
        ahead = {allocation.record.node for allocation in world.empty_allocations.values() if allocation.granted.cores}
        self._in_doubt = {node: node.free for name in sorted(ahead) if (node := world.nodes[name]).free.cores}
        self.withheld = dict(self._in_doubt)  # also for jobs that wait for a filter, or for other jobs to leave
        self.set_aside: dict[Node, list[Job]] = {}  # for whom
        self._nodes_with_free_cores = [
            node for node in world.nodes.values() if node.held.cores < node.size.cores and node.is_open
        ]
        self._has_exclusive_room = any(node.is_exclusive for node in self._nodes_with_free_cores)
        self._by_class: dict[str, list[Node]] = {}
        self._summaries: dict[tuple[str, Access], _Summary] = {}
        self._maybe_free: dict[Access, list[Node]] = {}
        self._is_stale = False

    @cached_property
    def releasing(self) -> ResourcesByNode:
        """What jobs are leaving."""
        releasing = {node: size for node, size in self._in_doubt.items() if node.is_open}
        for job in self.world.holders.values():
            for name, allocation in job.allocations.items():
                if (allocation.record.leaving or job.is_being_stopped) and (node := self.world.nodes[name]).is_open:
                    releasing[node] = releasing.get(node, NOTHING) + footprint(self.world, allocation)
        return releasing

    def free(self, node: Node, access: Access = Access.ALL) -> Resources:
        free = node.free.saturating_sub(self.withheld[node]) if node in self.withheld else node.free
        return self.reservation.leaves(node, free, access) if self.reservation and access is not Access.ALL else free

    def free_after_release(self, node: Node) -> Resources:
        return (node.free + self.releasing.get(node, NOTHING)).saturating_sub(self.withheld.get(node, NOTHING))

    def is_full(self, access: Access) -> bool:
        nodes = self._maybe_free.get(access)
        if nodes is None:
            nodes = self._maybe_free[access] = list(self._nodes_with_free_cores)
        while nodes and not self.free(nodes[-1], access).cores:
            nodes.pop()
        return not nodes and not self._has_exclusive_room

    def widest(self, access: Access) -> int:
        """Returns the most cores that one node offers."""
        return max((self.free(node, access).cores for node in self._nodes_with_free_cores), default=0)

    def may_fit(self, job: Job, access: Access) -> bool:
        _, cores, part, needs_empty_node = job.minimum_request
        total, largest, has_empty_node = self._summaries.get((job.node_class, access)) or self._summary(job, access)
        if cores > total or (needs_empty_node and not has_empty_node):
            return False
        for offer in largest:
            if offer.cores < part.cores:
                return False
            if offer.memory >= part.memory and offer.gpus >= part.gpus:
                return True
        return not part.cores

    def offers(self, job: Job, access: Access) -> Iterator[tuple[Node, Resources]]:
        """Yields what each node offers a job, in the job's order of preference."""
        # Any room helps towards a minimum, but otherwise a node must hold a sub-task's share.
        least = Resources(1) if job.spec.placement.min or job.runs_until_stopped else job.minimum_request.part
        for node in self._nodes_for(job):
            if least.fits_in(node.free) and (offer := self.free(node, access)).cores and least.fits_in(offer):
                yield node, offer

    def note_taken(self, extra: ResourcesByNode, access: Access) -> None:
        if self.reservation and access is Access.SPARE:
            self.reservation.spend(extra)
        self._is_stale = True

    def withhold(self, job: Job, extra: ResourcesByNode) -> None:
        for node, size in extra.items():
            self.set_aside.setdefault(node, []).append(job)
            self.withheld[node] = self.withheld.get(node, NOTHING) + size
        self._is_stale = True

    def replace_reservation(self, reservation: Reservation | None) -> None:
        self.reservation = reservation
        self._summaries.clear()
        self._maybe_free.clear()

    def look_again(self) -> None:
        """Has the summary of free resources worked out again, after it has promised too much."""
        if self._is_stale:
            self._summaries.clear()
            self._is_stale = False

    def _nodes_for(self, job: Job) -> list[Node]:
        if job.node_class not in self._by_class:
            ranks = class_ranks(self.world, job)
            self._by_class[job.node_class] = sorted(
                filter(ranks.__contains__, self._nodes_with_free_cores), key=ranks.__getitem__
            )
        return self._by_class[job.node_class]

    def _summary(self, job: Job, access: Access) -> _Summary:
        offers = {node: free for node in self._nodes_for(job) if (free := self.free(node, access)).cores}
        largest: list[Resources] = []
        for offer in sorted(set(offers.values()), key=lambda size: (-size.cores, -size.gpus, -size.memory)):
            if not any(map(offer.fits_in, largest)):
                largest.append(offer)
        has_empty_node = any(not node.allocations and offer == node.size for node, offer in offers.items())
        summary = _Summary(sum(offer.cores for offer in offers.values()), largest, has_empty_node)
        self._summaries[job.node_class, access] = summary
        return summary
