"""The queue, divided into lanes. A lane holds jobs of one user and priority that never overtake each other."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.core.state.job import Job, QueueKey
from orchestrator.model.spec.fair_share import Account
from orchestrator.model.spec.policy import Order


@dataclass(eq=False, slots=True)
class Lane:
    """The fields after `jobs` describe the first job. Every pass reads them from every lane, so they are kept here."""

    account: Account
    project: str
    jobs: list[Job] = field(default_factory=list)
    first_turn: int = 0
    first_id: int = 0
    first_submitted_at: float = 0.0
    length: float = 0.0  # the seconds that it counts as taking, if the order goes by that


class _Place(NamedTuple):
    lane_key: object
    queue_key: QueueKey
    owner: str


class Lanes:
    def __init__(self, order: Order) -> None:
        self.order = order  # the one for which the queue has been divided
        self._by_rank: dict[int, dict[object, Lane]] = {}
        self._by_owner: dict[str, set[Lane]] = {}
        self._places: dict[Job, _Place] = {}
        self._changed_owners: set[str] = set()

    def by_priority(self, length_of: Callable[[Job], float] = lambda job: 0.0) -> Iterator[Collection[Lane]]:
        """Yields the lanes of each priority, the highest first. No lane is empty."""
        for owner in self._changed_owners:
            for lane in self._by_owner.get(owner, ()):
                first = lane.jobs[0]
                lane.first_turn = first.record.turn
                lane.first_id = first.id
                lane.first_submitted_at = first.record.submitted_at
                lane.length = length_of(first)
        self._changed_owners.clear()
        return (self._by_rank[rank].values() for rank in sorted(self._by_rank))

    def put(self, job: Job, lane_key: object | None) -> None:
        """Moves a job to its place in a lane or, given None, takes it out.

        All of its owner's lanes are then described afresh, since a job that ends changes what is predicted for them.
        """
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
            lanes[place.lane_key] = Lane(job.account, job.account.project)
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
