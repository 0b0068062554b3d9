"""The queued jobs whose reason for waiting depends on their owner's limits, so that it can be kept true cheaply."""

from bisect import bisect_left, insort
from collections.abc import Collection, Mapping
from typing import NamedTuple

from orchestrator.core.state.job import Job
from orchestrator.core.state.queue_entries import QueueKey
from orchestrator.model.spec.resources import Resources
from orchestrator.model.states import Reason


class Waiters(NamedTuple):
    """One user's queued jobs that need the same cores and GPUs in order to start. Both lists are sorted."""

    at_limit: list[QueueKey]  # those that say UserLimit
    for_resources: list[QueueKey]  # those that say WaitingForResources


class _Place(NamedTuple):
    owner: str
    size: Resources
    is_at_limit: bool
    key: QueueKey


class LimitWaiters:
    def __init__(self) -> None:
        self._by_owner: dict[str, dict[Resources, Waiters]] = {}
        self._places: dict[Job, _Place] = {}
        self._changed_owners: dict[str, None] = {}

    def of(self, owner: str) -> Mapping[Resources, Waiters]:
        return self._by_owner.get(owner, {})

    def follow(self, job: Job) -> None:
        """Lists a job under its present owner, size and reason, or takes it out if it no longer waits."""
        reason = job.record.reason
        old = self._places.get(job)
        new = None
        if job.queue_key and reason in (Reason.USER_LIMIT, Reason.WAITING_FOR_RESOURCES):
            new = _Place(job.account.owner, job.size_to_start, reason is Reason.USER_LIMIT, job.queue_key)
        if new == old:
            return
        self.forget(job)
        if new:
            insort(self._keys_at(new), new.key)
            self._places[job] = new
            self._changed_owners[new.owner] = None

    def forget(self, job: Job) -> None:
        if place := self._places.pop(job, None):
            keys = self._keys_at(place)
            del keys[bisect_left(keys, place.key)]
            self._changed_owners[place.owner] = None
            if not any(self._by_owner[place.owner][place.size]):
                del self._by_owner[place.owner][place.size]

    def take_changed_owners(self) -> Collection[str]:
        """Returns the users whose lists have changed since the last call."""
        changed = self._changed_owners
        self._changed_owners = {}
        return changed

    def _keys_at(self, place: _Place) -> list[QueueKey]:
        waiters = self._by_owner.setdefault(place.owner, {}).setdefault(place.size, Waiters([], []))
        return waiters.at_limit if place.is_at_limit else waiters.for_resources
