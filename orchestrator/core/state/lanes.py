"""The queue, divided into lanes. A lane holds jobs of one user and priority that never overtake each other.

What an order needs to know of a lane is kept from pass to pass, and is worked out again only for the users who have had
a job reviewed. There may be thousands of users, and few of them change between two passes.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.core.state.job import Job
from orchestrator.core.state.queue_entries import QueueKey
from orchestrator.model.records.fair_tree import UseSums
from orchestrator.model.spec.fair_share import Account
from orchestrator.model.spec.policy import Order


@dataclass(eq=False, slots=True)
class Lane:
    """`ResponsiveLanes` keeps the fields after `jobs`, which describe the first job, since every pass reads them."""

    jobs: list[Job] = field(default_factory=list)
    first_turn: int = 0
    first_id: int = 0
    first_submitted_at: float = 0.0
    length: float = 0.0  # the seconds that it counts as taking


class RankedLane(NamedTuple):
    least_level: float  # of its account, as `UseSums.least_level` gives it
    first_key: QueueKey
    account: Account
    lane: Lane


class _Place(NamedTuple):
    lane_key: object
    queue_key: QueueKey
    owner: str


class Lanes:
    order: Order  # the one for which the queue has been divided

    def __init__(self) -> None:
        self._by_rank: dict[int, dict[object, Lane]] = {}
        self._by_owner: dict[str, set[Lane]] = {}
        self._places: dict[Job, _Place] = {}
        self._changed_owners: set[str] = set()

    def put(self, job: Job, lane_key: object | None) -> None:
        """Moves a job to its place in a lane or, given None, takes it out."""
        owner = job.account.owner
        self._changed_owners.add(owner)
        old = self._places.get(job)
        new = _Place(lane_key, job.queue_key, owner) if lane_key and job.queue_key else None
        if new == old:
            return
        if old:
            self._remove(job, old)
        if new:
            self._add(job, new)

    def _add(self, job: Job, place: _Place) -> None:
        lanes = self._by_rank.setdefault(place.queue_key.rank, {})
        if place.lane_key not in lanes:
            lanes[place.lane_key] = Lane()
            self._by_owner.setdefault(place.owner, set()).add(lanes[place.lane_key])
        lane = lanes[place.lane_key]
        lane.jobs.insert(self._index(lane, place), job)
        self._places[job] = place

    def _remove(self, job: Job, place: _Place) -> None:
        lanes = self._by_rank[place.queue_key.rank]
        lane = lanes[place.lane_key]
        del lane.jobs[self._index(lane, place)]
        del self._places[job]
        self._changed_owners.add(place.owner)
        if not lane.jobs:
            del lanes[place.lane_key]
            self._by_owner[place.owner].remove(lane)
        if not lanes:
            del self._by_rank[place.queue_key.rank]

    def _index(self, lane: Lane, place: _Place) -> int:
        return bisect_left(lane.jobs, place.queue_key, key=lambda job: self._places[job].queue_key)


class ResponsiveLanes(Lanes):
    order = Order.RESPONSIVE

    def by_priority(self, length_of: Callable[[Job], float]) -> Iterator[Iterable[Lane]]:
        """Yields the lanes of each priority, the highest first. No lane is empty."""
        for owner in self._changed_owners:  # a job that has ended changes what is predicted for all their lanes
            for lane in self._by_owner.get(owner, ()):
                first = lane.jobs[0]
                lane.first_turn = first.record.turn
                lane.first_id = first.id
                lane.first_submitted_at = first.record.submitted_at
                lane.length = length_of(first)
        self._changed_owners.clear()
        return (self._by_rank[rank].values() for rank in sorted(self._by_rank))


class FairShareLanes(Lanes):
    order = Order.FAIR_SHARE

    def __init__(self) -> None:
        super().__init__()
        self._sums: UseSums | None = None  # those by which the lanes have been ranked
        self._ranked: dict[int, dict[str, list[RankedLane]]] = {}  # by the rank of a priority, and by project
        self._ranked_by_owner: dict[str, list[RankedLane]] = {}

    def by_priority(self, sums: UseSums) -> Iterator[Mapping[str, Sequence[RankedLane]]]:
        """Yields each project's sorted lanes, for one priority after another. No lane or project is empty."""
        self._changed_owners.update(sums.take_changed_users())
        if sums is not self._sums:
            self._sums = sums
            self._changed_owners.update(self._by_owner)
        for owner in self._changed_owners:
            for ranked in self._ranked_by_owner.pop(owner, ()):
                self._unrank(ranked)
            self._ranked_by_owner[owner] = [self._rank(lane, sums) for lane in self._by_owner.get(owner, ())]
        self._changed_owners.clear()
        # They are copied because a filter's question about a job's position ranks them again in the middle of a walk.
        return ({name: list(lanes) for name, lanes in self._ranked[rank].items()} for rank in sorted(self._ranked))

    def _rank(self, lane: Lane, sums: UseSums) -> RankedLane:
        first = lane.jobs[0]
        key = self._places[first].queue_key
        ranked = RankedLane(sums.least_level(first.account), key, first.account, lane)
        insort(self._ranked.setdefault(key.rank, {}).setdefault(first.account.project, []), ranked)
        return ranked

    def _unrank(self, ranked: RankedLane) -> None:
        projects = self._ranked[ranked.first_key.rank]
        lanes = projects[ranked.account.project]
        del lanes[bisect_left(lanes, ranked)]
        if not lanes:
            del projects[ranked.account.project]
        if not projects:
            del self._ranked[ranked.first_key.rank]
