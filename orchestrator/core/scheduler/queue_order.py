"""The policy that orders jobs: by priority, and within one priority as the Cluster's `scheduling.order` says.

The queue is kept in the order of submission. The other orders change with time, so they are worked out as the queue is
walked, from its lanes. A lane holds the jobs of one priority that never overtake each other. The queue, backfill,
balancing, provisioning, `explain` and blocking by a filter all take their order from here.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from orchestrator.core.scheduler.predictions import predicted_run_time
from orchestrator.core.state.job import Job
from orchestrator.core.state.lanes import FairShareLanes, Lane, Lanes, RankedLane, ResponsiveLanes
from orchestrator.core.state.queue_entries import QueueKey
from orchestrator.core.state.world import World
from orchestrator.model.records.fair_tree import FairTree
from orchestrator.model.spec.fair_share import Account
from orchestrator.model.spec.policy import Order
from orchestrator.model.spec.resources import Resources

L = TypeVar("L", bound=Lanes)

_HEAD_START = 60.0  # seconds of waiting that every job is credited with, so that new ones too go shortest first
_LEAST_PREDICTION = 1.0
_UNSTATED_RUN_TIME = 48 * 3600.0  # what a job with no runTime is ordered by

# Yields those of some jobs that are worth a closer look.
Sieve = Callable[[Iterable[Job]], Iterable[Job]]


def priority_rank(job: Job) -> int:
    """Returns a number that sorts jobs of higher priority first."""
    return -job.spec.priority


def submission_key(job: Job) -> QueueKey:
    """Returns the key that sorts a job by priority and then by submission, whether or not it is in the queue."""
    return QueueKey(priority_rank(job), job.record.turn, job.id)


class Walk:
    """One walk down some jobs. Its first ones are read from `jobs`, and then the remainder from `rest`."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self.jobs = iter(jobs)

    def rest(self, sieve: Sieve) -> Iterable[Job]:
        return sieve(self.jobs)

    def may_have(self, is_wanted: Callable[[Job], bool]) -> bool:
        """Returns False if it is cheap to see that no job of the remainder is wanted."""
        return True


class QueueOrder:
    """The order of submission, as it stands at one instant. The other orders derive from it."""

    tree: FairTree | None = None  # the accounts' levels, if the order goes by them

    def __init__(self, world: World) -> None:
        self._world = world

    def hold(self, job: Job, size: Resources) -> None:
        """Takes note of what a job has been given or, if negative, has lost. A walk under way may allow for it."""

    def key_of(self, job: Job) -> tuple[Any, ...]:
        """Returns the key by which a job sorts among the others, whether or not it is in the queue."""
        return submission_key(job)

    def walk(self) -> Walk:
        return Walk(self.as_submitted())

    def in_turn(self) -> Iterator[Job]:
        """Yields the queue in the order in which its jobs would start, if each did in its turn and none ended."""
        return self.walk().jobs

    def as_submitted(self) -> Iterator[Job]:
        return map(self._world.jobs.__getitem__, map(attrgetter("job_id"), self._world.scheduler.queue))


class FairShareOrder(QueueOrder):
    """The account that has used least for its weight goes first. Each account's jobs form one lane."""

    tree: FairTree

    def __init__(self, world: World) -> None:
        super().__init__(world)
        cores = sum(node.record.size.cores for node in world.nodes.values())
        self._sums = world.use_table.sums(world.now)
        self.tree = FairTree(self._sums, world.now.wall, cores)
        self._changes = 0

    def hold(self, job: Job, size: Resources) -> None:
        self.tree.hold(job.account, self.tree.settings.cost(size.cores, size.gpus))
        self._changes += 1

    def key_of(self, job: Job) -> tuple[Any, ...]:
        return priority_rank(job), *self.tree.standing(job.account), job.record.turn

    def walk(self) -> Walk:
        bands = _lanes_of_kind(self._world, FairShareLanes).by_priority(self._sums)
        return _FairShareWalk(self, (job for lanes in bands for job in self._merged(lanes)))

    def in_turn(self) -> Iterator[Job]:
        supposed = FairShareOrder(self._world)
        for job in supposed.walk().jobs:
            _, cores, part, _ = job.minimum_request
            supposed.hold(job, Resources(cores, part.gpus))
            yield job

    def _merged(self, by_project: Mapping[str, Sequence[RankedLane]]) -> Iterator[Job]:
        """Yields the jobs of one priority. Whenever something has been given out, the next account is chosen afresh."""
        tree = self.tree
        projects = [(tree.project_level(name), lanes[0].first_key.turn, name) for name, lanes in by_project.items()]
        heapq.heapify(projects)
        begun: dict[str, _ProjectsUsers] = {}
        while projects:
            _, _, project = heapq.heappop(projects)
            if project not in begun:
                begun[project] = _ProjectsUsers(tree, by_project[project])
            users = begun[project]
            account, lane, place = users.pop()
            changes = self._changes
            while place < len(lane.jobs) and changes == self._changes:
                yield lane.jobs[place]
                place += 1
            if place < len(lane.jobs):
                users.push(account, lane, place)
            if (turn := users.next_turn()) is not None:
                heapq.heappush(projects, (tree.project_level(project), turn, project))


class _ProjectsUsers:
    """One project's lanes, the lowest level first. A user's level is worked out only once it could be the lowest."""

    def __init__(self, tree: FairTree, lanes: Sequence[RankedLane]) -> None:
        self._tree = tree
        self._lanes = lanes
        self._opened = 0  # how many of them have been put on the heap
        self._heap: list[tuple[float, int, int, Account, Lane]] = []

    def push(self, account: Account, lane: Lane, place: int) -> None:
        """Lines up the jobs of a lane from this place on."""
        heapq.heappush(self._heap, (self._tree.user_level(account), lane.jobs[place].record.turn, place, account, lane))

    def pop(self) -> tuple[Account, Lane, int]:
        self._open_lanes()
        _, _, place, account, lane = heapq.heappop(self._heap)
        return account, lane, place

    def next_turn(self) -> int | None:
        """Returns the turn of the job that comes next, or None if there is none."""
        self._open_lanes()
        return self._heap[0][1] if self._heap else None

    def _open_lanes(self) -> None:
        tree = self._tree
        heap = self._heap
        for index in range(self._opened, len(self._lanes)):
            ranked = self._lanes[index]
            turn = ranked.first_key.turn
            if heap and heap[0] < (tree.level_now(ranked.least_level), turn):
                return
            heapq.heappush(heap, (tree.user_level(ranked.account), turn, 0, ranked.account, ranked.lane))
            self._opened += 1


class _FairShareWalk(Walk):
    def __init__(self, order: FairShareOrder, jobs: Iterable[Job]) -> None:
        super().__init__(jobs)
        self._order = order

    def may_have(self, is_wanted: Callable[[Job], bool]) -> bool:
        return any(map(is_wanted, self._order.as_submitted()))


class ResponsiveOrder(QueueOrder):
    """Short jobs go first, and a job moves up as it waits. A user's jobs with the same runTime form one lane."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._now = world.now.wall
        self._wait_limit = world.cluster.scheduling.responsive_wait_limit
        self._predictions: dict[str, float] = {}

    def key_of(self, job: Job) -> tuple[Any, ...]:
        return priority_rank(job), -self._urgency(job.record.submitted_at, self.length_of(job)), job.record.turn

    def walk(self) -> Walk:
        return _ResponsiveWalk(self)

    def jobs(self) -> Iterator[Job]:
        urgency = self._urgency
        for lanes in _lanes_of_kind(self._world, ResponsiveLanes).by_priority(self.length_of):
            heads = [
                (-urgency(lane.first_submitted_at, lane.length), lane.first_turn, lane.first_id, 0, lane)
                for lane in lanes
            ]
            heapq.heapify(heads)
            while heads:
                *_, place, lane = heapq.heappop(heads)
                yield lane.jobs[place]
                if place + 1 < len(lane.jobs):
                    job = lane.jobs[place + 1]
                    rank = -urgency(job.record.submitted_at, lane.length)
                    heapq.heappush(heads, (rank, job.record.turn, job.id, place + 1, lane))

    def _urgency(self, submitted_at: float, length: float) -> float:
        """Returns a job's wait in proportion to its likely length, or infinity once it has waited too long."""
        wait = self._now - submitted_at
        return math.inf if wait > self._wait_limit else (wait + _HEAD_START) / length

    def length_of(self, job: Job) -> float:
        """Returns the geometric mean of a job's runTime and its predicted run time."""
        run_time = job.spec.run_time or _UNSTATED_RUN_TIME
        owner = job.account.owner
        if (prediction := self._predictions.get(owner)) is None:
            prediction = self._predictions[owner] = max(predicted_run_time(self._world, owner), _LEAST_PREDICTION)
        return math.sqrt(run_time * prediction) if prediction < run_time else run_time


class _ResponsiveWalk(Walk):
    """Sifts the remainder before it sorts it, since most of a long queue is turned down at a glance."""

    def __init__(self, order: ResponsiveOrder) -> None:
        self._order = order
        self._seen: set[Job] = set()
        super().__init__(self._noting(order.jobs()))

    def _noting(self, jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            self._seen.add(job)
            yield job

    def rest(self, sieve: Sieve) -> Iterable[Job]:
        left = [job for job in sieve(self._order.as_submitted()) if job not in self._seen]
        return sieve(sorted(left, key=self._order.key_of))


def in_force(world: World) -> QueueOrder:
    """Returns the Cluster's order, as it stands now."""
    match world.cluster.scheduling.order:
        case Order.FAIR_SHARE:
            return FairShareOrder(world)
        case Order.RESPONSIVE:
            return ResponsiveOrder(world)
    return QueueOrder(world)


def update_lane(world: World, job: Job) -> None:
    """Puts a job into the lane that it belongs in now, or takes it out if it has left the queue."""
    order = world.cluster.scheduling.order
    if order is Order.SUBMITTED:
        world.scheduler.lanes = None
    else:
        kind = FairShareLanes if order is Order.FAIR_SHARE else ResponsiveLanes
        _lanes_of_kind(world, kind).put(job, _lane_key(order, job) if job.queue_key else None)


def _lanes_of_kind(world: World, kind: type[L]) -> L:
    """Returns the queue's lanes, having divided it afresh if the order has changed."""
    lanes = world.scheduler.lanes
    if not isinstance(lanes, kind):
        lanes = world.scheduler.lanes = kind()
        for key in world.scheduler.queue:
            job = world.jobs[key.job_id]
            lanes.put(job, _lane_key(kind.order, job))
    return lanes


def _lane_key(order: Order, job: Job) -> object:
    return job.account if order is Order.FAIR_SHARE else (job.account.owner, job.spec.run_time)
