"""All that the core knows, and what it has decided but not yet handed over."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

from orchestrator.core.clock import Now, Timers
from orchestrator.core.job import Job, Stay, Task
from orchestrator.model.commands import as_job_id
from orchestrator.model.errors import UserError
from orchestrator.model.messages import Order
from orchestrator.model.records import Archive, Attempt, Changes, Event, JobRecord, NodeRecord, Snapshot, StoredJob
from orchestrator.model.resources import NOTHING, Machine, Resources
from orchestrator.model.specs import cluster_spec
from orchestrator.model.states import NodeState, Reason

CONTROLLER = "controller"


@dataclass(eq=False, slots=True)
class Node:
    record: NodeRecord
    connected: bool = False
    held: Resources = NOTHING
    stays: dict[int, Stay] = field(default_factory=dict)
    kept_out: tuple[str, str] | None = None  # the reason and message, if its manifests keep it offline
    busy: str | None = None  # what its runner last said of its user
    awaited_until: float | None = None  # monotonic, while its runner first starts
    closes_at: float | None = None
    changes_at: float | None = None

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def size(self) -> Resources:
        return self.record.size

    @property
    def is_open(self) -> bool:
        return self.record.state is NodeState.ONLINE and not self.record.trouble

    @property
    def free(self) -> Resources:
        if any(stay.record.exclusive for stay in self.stays.values()):
            return NOTHING
        return (self.size - self.held).at_least(NOTHING)


class World:
    def __init__(self, snapshot: Snapshot, archive: Archive, now: Now, machine: Machine) -> None:
        self.machine = machine
        self.archive = archive
        self.now = now
        self.cause = CONTROLLER  # who or what brought about the input being handled
        self.header = snapshot.header
        self.cluster = cluster_spec(snapshot.header.cluster)
        self.nodes = {record.name: Node(record) for record in snapshot.nodes}
        self.described = snapshot.described
        self.inventory_changed = True  # which nodes exist, or their settings
        self.has_taken_stock = False
        self.nodes_changed = True  # their states need working out again
        self.states_worked_out_at = now.wall

        self.jobs: dict[int, Job] = {}  # those in play, and any ended one fetched since the last commit
        self.runs: defaultdict[str, set[int]] = defaultdict(set)  # the same, by name
        self.children: defaultdict[str, set[int]] = defaultdict(set)  # the same, by the name of each parent
        self.attempts: dict[int, Attempt] = {}
        self.stays: dict[int, Stay] = {}
        self.queue: list[tuple[int, int]] = []  # jobs that could use more, as sorted (-priority, id)
        self.timers = Timers()
        self.wall_timers = Timers()
        self.scope: set[str] | None = None  # if set, only these jobs start work

        self.declarations = snapshot.declarations
        self.files = snapshot.files
        self.watching = False
        self.applied_digests: dict[str, str] = {}  # what the folder last said of each object
        self.missing_since: dict[str, float] = {}
        self.admission_blocked = ""

        self.touched: dict[int, Job] = {}  # to be reviewed
        self.unsaved: dict[int, Job] = {}
        self.changes = Changes()
        self.orders: defaultdict[str, list[Order]] = defaultdict(list)
        self._fetched: list[Job] = []

        for stored in snapshot.jobs:
            self.touch(self.add_job(stored))
        for record in snapshot.stays:
            self.add_stay(Stay(record))
        for attempt in snapshot.attempts:
            self.add_attempt(attempt)

    def add_job(self, stored: StoredJob) -> Job:
        job = self.jobs[stored.record.id] = Job(stored)
        self.runs[job.record.name].add(job.id)
        self.index_parents(job)
        self._fetched.append(job)
        for task in job.named.values():
            for first, last, mark in task.subtasks.runs():
                if mark.reason is Reason.RETRY_DELAY:  # after a restart the delay starts over: late, but never early
                    self.delay_retry(job, task, first, last)
        return job

    def index_parents(self, job: Job) -> None:
        for parent in job.spec.depends_on:
            self.children[parent].add(job.id)

    def delay_retry(self, job: Job, task: Task, first: int, last: int) -> None:
        assert task.spec
        due = self.now.monotonic + task.spec.retry_delay
        heapq.heappush(job.retries_due, (due, task.record.id, first, last, task.subtasks[first].attempts))

    def add_stay(self, stay: Stay) -> None:
        record = stay.record
        self.stays[record.id] = self.jobs[record.job_id].stays[record.node] = stay
        self.nodes[record.node].stays[record.id] = stay
        self.nodes[record.node].held += record.size

    def add_attempt(self, attempt: Attempt) -> None:
        job = self.jobs[attempt.job_id]
        task = job.tasks[attempt.task_id]
        self.attempts[attempt.id] = task.live[attempt.subtask] = attempt
        if not task.is_work:
            self.stays[attempt.stay_id].helpers[attempt.id] = attempt
            return
        job.live[attempt.id] = attempt
        self.stays[attempt.stay_id].granted += attempt.size
        for stay_id, _, size in attempt.other_parts:
            self.stays[stay_id].granted += size

    def remove_attempt(self, attempt: Attempt) -> None:
        job = self.jobs[attempt.job_id]
        del self.attempts[attempt.id], job.tasks[attempt.task_id].live[attempt.subtask]
        if self.stays[attempt.stay_id].helpers.pop(attempt.id, None) is None:
            del job.live[attempt.id]
            self.stays[attempt.stay_id].granted -= attempt.size
            for stay_id, _, size in attempt.other_parts:
                self.stays[stay_id].granted -= size

    def save_stay(self, stay: Stay) -> None:
        self.changes.stays[stay.record.id] = stay.record

    def save_node(self, node: Node) -> None:
        self.changes.nodes[node.name] = node.record

    def job_by_id(self, job_id: int) -> Job | None:
        if job_id not in self.jobs and (stored := self.archive.job(job_id)):
            self.add_job(stored)
        if job := self.jobs.get(job_id):
            job.refresh()
        return job

    def newest_record(self, name: str) -> JobRecord | None:
        stored = self.archive.newest_run(name)
        loaded = max(self.runs.get(name, ()), default=0)
        return self.jobs[loaded].record if loaded and (stored is None or loaded >= stored.id) else stored

    def newest_run(self, name: str) -> Job | None:
        record = self.newest_record(name)
        return self.job_by_id(record.id) if record else None

    def find_job(self, reference: str) -> Job:
        job_id = as_job_id(reference)
        job = self.newest_run(reference) if job_id is None else self.job_by_id(job_id)
        if job is None:
            raise UserError(f'there is no job "{reference}"', "list them with: orchestrator get jobs")
        return job

    def next_grant_id(self) -> int:
        self.header.next_grant_id += 1
        self.save_header()
        return self.header.next_grant_id - 1

    def save_header(self) -> None:
        self.changes.header = self.header

    def touch(self, job: Job) -> None:
        self.touched[job.id] = self.unsaved[job.id] = job

    def touch_all(self) -> None:
        for job in self.jobs.values():
            if not job.has_ended:
                self.touch(job)

    def send(self, node: str, order: Order) -> None:
        """An order for a node that is away is dropped. Its next hello makes up for it."""
        if self.nodes[node].connected:
            self.orders[node].append(order)

    def note(self, job: Job, reason: str, message: str) -> None:
        self.changes.events.append(Event(self.now.wall, "Job", job.record.name, job.id, reason, message, self.cause))

    def note_about(self, kind: str, name: str, reason: str, message: str) -> None:
        self.changes.events.append(Event(self.now.wall, kind, name, None, reason, message, self.cause))

    def take_changes(self) -> Changes:
        """Hands over what must be saved, and forgets the jobs that have ended."""
        changes, self.changes = self.changes, Changes()
        for job in self.unsaved.values():
            changes.jobs[job.id] = job.record
            changes.tasks += job.take_unsaved()
        for job in (*self.unsaved.values(), *self._fetched):
            if job.has_ended and job.id in self.jobs:
                del self.jobs[job.id]
                _discard(self.runs, job.record.name, job.id)
                for parent in job.spec.depends_on:
                    _discard(self.children, parent, job.id)
        self.unsaved.clear()
        self._fetched.clear()
        return changes


def _discard(index: defaultdict[str, set[int]], name: str, job_id: int) -> None:
    index[name].discard(job_id)
    if not index[name]:
        del index[name]
