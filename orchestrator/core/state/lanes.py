"""The queue, divided into lanes. A lane holds jobs of one priority that stay in their order of submission."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from orchestrator.core.state.job import Job, QueueKey
from orchestrator.model.spec.policy import Order

Lane = list[Job]


class _Place(NamedTuple):
    lane_key: object
    queue_key: QueueKey


class Lanes:
    def __init__(self, order: Order) -> None:
        self.order = order  # the one for which the queue has been divided
        self._by_rank: dict[int, dict[object, Lane]] = {}
        self._places: dict[Job, _Place] = {}

    def by_priority(self) -> Iterator[Iterable[Lane]]:
        """Yields the lanes of each priority, the highest first. No lane is empty."""
        return (self._by_rank[rank].values() for rank in sorted(self._by_rank))

    def put(self, job: Job, lane_key: object | None) -> None:
        """Moves a job to its place in a lane or, given None, takes it out."""
        old = self._places.get(job)
        new = _Place(lane_key, job.queue_key) if lane_key and job.queue_key else None
        if new == old:
            return
        if old:
            self._remove(job, old)
        if new:
            lane = self._by_rank.setdefault(new.queue_key.rank, {}).setdefault(new.lane_key, [])
            lane.insert(self._index(lane, new), job)
            self._places[job] = new

    def _remove(self, job: Job, place: _Place) -> None:
        lanes = self._by_rank[place.queue_key.rank]
        lane = lanes[place.lane_key]
        del lane[self._index(lane, place)]
        del self._places[job]
        if not lane:
            del lanes[place.lane_key]
        if not lanes:
            del self._by_rank[place.queue_key.rank]

    def _index(self, lane: Lane, place: _Place) -> int:
        return bisect_left(lane, place.queue_key, key=lambda job: self._places[job].queue_key)
