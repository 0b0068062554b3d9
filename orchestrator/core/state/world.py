"""The argument that the core's functions take: the parts of the state, with the time and cause of one input.

A `World` never changes. `at` and `because` return another over the same parts. A part is changed by its own methods,
and at most one other package may assign to it. `tests/decisions/test_ownership.py` names them and checks that.
"""

import heapq
from collections.abc import Mapping, Sequence
from copy import copy

from msgspec.structs import replace

from orchestrator.core.state.accounts import AccountTable
from orchestrator.core.state.alerts import Alerts
from orchestrator.core.state.allocation_table import AllocationTable
from orchestrator.core.state.attempt_table import AttemptTable
from orchestrator.core.state.checkout_table import CheckoutTable
from orchestrator.core.state.configuration import Configuration
from orchestrator.core.state.filter_calls import FilterCalls
from orchestrator.core.state.folder_state import FolderState
from orchestrator.core.state.header import HeaderState
from orchestrator.core.state.job import DueRetry, Job
from orchestrator.core.state.job_parts.base import RecordHolder
from orchestrator.core.state.job_table import JobTable
from orchestrator.core.state.learning import Learning
from orchestrator.core.state.license_counts import LicenseCounts
from orchestrator.core.state.mode import Mode
from orchestrator.core.state.node import Node
from orchestrator.core.state.node_table import NodeTable
from orchestrator.core.state.outbox import Contents, Outbox
from orchestrator.core.state.pending_checks import PendingChecks
from orchestrator.core.state.pending_filters import PendingAdmission
from orchestrator.core.state.placement_cache import PlacementCache
from orchestrator.core.state.provisioning import ProvisioningState
from orchestrator.core.state.quarantined import QuarantinedJob, Quarantines, QuarantineTable
from orchestrator.core.state.reviews import ReviewQueue
from orchestrator.core.state.schedule_table import ScheduleTable
from orchestrator.core.state.scheduler_state import SchedulerState
from orchestrator.core.state.task import Task
from orchestrator.core.state.timers import Now
from orchestrator.core.state.use_table import UseTable
from orchestrator.model.checkouts import Checkouts
from orchestrator.model.disk import DiskRoom
from orchestrator.model.errors import NotFound
from orchestrator.model.events import AnyEventReason
from orchestrator.model.faults import Blame, Culprit, InternalError
from orchestrator.model.number_sets import Part, as_numbers
from orchestrator.model.protocol.messages import Order, ReadWork, Stop
from orchestrator.model.records.cluster import ConfigObject, Event, FieldChange
from orchestrator.model.records.jobs import JobRecord, StoredJob
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.records.transfers import Archive, Snapshot
from orchestrator.model.spec.cluster_settings import ClusterSpec
from orchestrator.model.spec.policy import BUILT_IN_TEMPLATES, DEFAULT_TEMPLATE, Filter, JobTemplate
from orchestrator.model.spec.resources import Machine
from orchestrator.model.states import Reason
from orchestrator.model.targets import as_job_id

CONTROLLER = "controller"

_RUN_TIMES_KEPT = 2  # of each owner's finished jobs, for predictions


class World:
    def __init__(
        self,
        snapshot: Snapshot,
        archive: Archive,
        now: Now,
        machine: Machine,
        quarantines: Quarantines,
        checkouts: Checkouts | None = None,
    ) -> None:
        self.now = now
        self.cause = CONTROLLER  # who or what brought about the input being handled
        self.machine = machine
        self.archive = archive

        self.outbox = Outbox()
        self.mode = Mode()
        self.header_state = HeaderState(snapshot.header, self.outbox)
        self.configuration = Configuration(snapshot, self.header_state, self.outbox)
        self.job_table = JobTable()
        self.node_table = NodeTable(snapshot.nodes, now.wall, self.outbox)
        self.account_table = AccountTable(self.node_table.by_name)
        self.use_table = UseTable(snapshot.recent_use, self.account_table, self.configuration, self.outbox, now)
        self.allocation_table = AllocationTable(
            self.job_table.by_id, self.node_table.by_name, self.account_table, self.outbox
        )
        self.attempt_table = AttemptTable(self.job_table.by_id, self.allocation_table.by_id, self.outbox)
        self.checkout_table = CheckoutTable(checkouts)
        self.placement_cache = PlacementCache()
        self.provisioning = ProvisioningState(snapshot.header, self.header_state, now)
        self.licenses = LicenseCounts()
        self.reviews = ReviewQueue()
        self.scheduler = SchedulerState()
        self.folder = FolderState(snapshot, self.outbox)
        self.schedules = ScheduleTable()
        self.learning = Learning(snapshot.kept_results, self.outbox)
        self.filter_calls = FilterCalls()
        self.pending_checks = PendingChecks(self.outbox)
        self.alerts = Alerts(snapshot.deadlines, now, self.outbox)
        self.pending_admissions: dict[str, dict[str, PendingAdmission]] = {}  # by requester, then by the job's name
        self.quarantines = quarantines
        self.quarantine_table = QuarantineTable(quarantines, self.licenses, self.outbox)
        self._run_times = snapshot.run_times

        # Read-only views, for the look-ups that nearly every module makes.
        self.header = snapshot.header
        self.config_objects = self.configuration.objects
        self.jobs = self.job_table.by_id
        self.quarantined = self.quarantine_table.by_id
        self.attempts = self.attempt_table.by_id
        self.allocations = self.allocation_table.by_id
        self.empty_allocations = self.allocation_table.empty
        self.holders = self.allocation_table.holders
        self.nodes = self.node_table.by_name
        self.run_times: Mapping[str, list[float]] = self._run_times  # by owner, for predictions

    def __copy__(self) -> "World":
        # The default goes by way of pickling, which is slow for something that every input does.
        world = object.__new__(World)
        world.__dict__ = self.__dict__.copy()
        return world

    def at(self, now: Now, cause: str) -> "World":
        """Returns the world for an input. Events that are noted through it carry this time and cause."""
        world = copy(self)
        world.now = now
        world.cause = cause
        return world

    def because(self, cause: str) -> "World":
        return self.at(self.now, cause)

    def supposing(self, offered: dict[str, ConfigObject]) -> "World":
        """Returns a world for checking jobs against a Cluster and templates that are not yet in force."""
        world = copy(self)
        world.configuration = self.configuration.supposing(offered)
        return world

    @property
    def cluster(self) -> ClusterSpec:
        return self.configuration.cluster

    @property
    def templates(self) -> Mapping[str, JobTemplate]:
        return self.configuration.templates

    @property
    def starts_nothing(self) -> bool:
        """Whether no work may start, for lack of disk space or during a recovery hold."""
        return self.mode.disk_room is not DiskRoom.ENOUGH or self.header.recovery_hold is not None

    @property
    def uses_deployers(self) -> bool:
        """Whether any template provisions nodes, or has until now."""
        return bool(
            self.configuration.provisioning_templates or self.provisioning.templates or self.node_table.provisioned
        )

    @property
    def timezone(self) -> str:
        """The zone of times that name none."""
        return self.cluster.timezone or self.machine.timezone

    def add_job(self, stored: StoredJob) -> Job:
        """Brings a stored job into memory, and into the tables that follow jobs."""
        job = Job(stored, self.reviews, self.schedules)
        self.job_table.add(job)
        self.account_table.update(job)
        self.licenses.load(job)
        for task in job.work_tasks.values():
            for first, last, _ in task.subtasks.ranges(lambda status: status.reason is Reason.RETRY_DELAY):
                self.delay_retry(job, task, first, last)  # after a restart the delay starts over: late, but never early
        return job

    def delay_retry(self, job: Job, task: Task, first: int, last: int) -> None:
        """Starts the retryDelay of the sub-tasks from `first` to `last`."""
        assert task.spec
        due = self.now.monotonic + task.spec.retry_delay
        heapq.heappush(job.retries_due, DueRetry(due, task.record.id, first, last, task.subtasks[first].attempts))

    def add_node(self, name: str) -> Node:
        header = self.header
        record = NodeRecord(name, grant_ceiling=header.forgotten_nodes_ceiling, unlearned_from=header.unlearned_from)
        return self.node_table.add(record)

    def forget_node(self, node: Node) -> None:
        self.node_table.remove(node)
        self.header_state.raise_forgotten_nodes_ceiling()

    def release_node(self, name: str) -> None:
        """Takes a node out of quarantine, if it is there."""
        if self.quarantines.remove(Culprit("Node", name)):
            self.node_table.invalidate_inventory()

    def set_config_object(self, key: str, config_object: ConfigObject | None) -> bool:
        """Puts a Node or a template in force, or takes it out. Returns whether that changed anything."""
        if self.config_objects.get(key) == config_object:
            return False
        kind = (config_object or self.config_objects[key]).document["kind"]
        self.configuration.set_object(key, config_object)
        if kind == "JobTemplate":
            self.request_review_of_all()
        else:
            self.node_table.invalidate_inventory()
        return True

    def note_run_time(self, job: Job) -> None:
        """Remembers how long a finished job ran, to predict its owner's next."""
        owner = job.record.source.owner
        latest = [*self.run_times.get(owner, ()), job.record.run_time_used][-_RUN_TIMES_KEPT:]
        self._run_times[owner] = latest
        self.outbox.save_run_times(owner, latest)

    def template_of(self, job: Job) -> JobTemplate:
        return self.templates.get(job.spec.template) or BUILT_IN_TEMPLATES[DEFAULT_TEMPLATE]

    def activation_filters(self, job: Job) -> list[Filter]:
        return self.cluster.activation_filters + self.template_of(job).activation_filters

    def is_admin(self, user: str) -> bool:
        return self.cluster.has_admin(user, self.machine)

    def drop_adoptable_attempts(self, job: Job, task: Task, part: Part) -> None:
        """Keeps these sub-tasks' attempts on lost nodes from being adopted, as they are no longer wanted."""
        if not self.node_table.has_lost_allocations:
            return
        numbers = as_numbers(part)
        for node in self.nodes.values():
            for lost in node.record.lost:
                if lost.allocation.job_id != job.id:
                    continue
                kept = [
                    entry
                    for entry in lost.attempts
                    if entry.attempt.task_id != task.record.id or entry.attempt.subtask not in numbers
                ]
                self.node_table.update_lost_allocation(node, replace(lost, attempts=kept))

    def tell_dependents(self, job: RecordHolder) -> None:
        """Has the job's other runs and its children reviewed."""
        record = job.record
        name = record.name
        for other_id in self.job_table.runs_of(name) | self.job_table.children_of(name):
            other = self.jobs.get(other_id)
            if other and other.id != record.id and not other.has_ended:
                other.parents_to_check.add(name)
                other.request_review()

    def job_by_id(self, job_id: int) -> Job | None:
        """Loads a job. Returns None if it is quarantined, or does not exist."""
        with Blame("Job", job_id):
            if job_id not in self.jobs and job_id not in self.quarantined and (stored := self.archive.job(job_id)):
                self.add_job(stored)
            if job := self.jobs.get(job_id):
                job.settle()  # a command must find a failure passed on that came just before it
        return job

    def newest_record(self, name: str) -> JobRecord | None:
        """Returns the record of a name's newest run. The store is asked at most once about a run in memory."""
        loaded = self.jobs.get(max(self.job_table.runs_of(name), default=0))
        if loaded and loaded.is_known_newest:
            return loaded.record
        stored = self.archive.newest_run(name)
        if loaded and (stored is None or loaded.id >= stored.id):
            loaded.is_known_newest = True
            return loaded.record
        if stored and stored.id in self.quarantined:
            return self.quarantined[stored.id].record
        return stored

    def run_for(self, name: str, scheduled_time: float | None, run: str | None) -> JobRecord | None:
        """Returns a name's newest run for a scheduled time or, with no time, for a `run` value."""
        loaded = [self.jobs[job_id].record for job_id in self.job_table.runs_of(name)]
        loaded += [job.record for job in self.quarantined.values() if job.record.name == name]
        records = filter(None, (*loaded, self.archive.run_for(name, scheduled_time, run)))
        return max((one for one in records if one.is_run_for(scheduled_time, run)), key=lambda r: r.id, default=None)

    def newest_run(self, name: str) -> Job | None:
        """Loads a name's newest run. Raises InternalError if it is quarantined, since None means a new name."""
        record = self.newest_record(name)
        return self._usable_job(record.id) if record else None

    def _usable_job(self, job_id: int) -> Job | None:
        if job := self.quarantined.get(job_id):
            raise InternalError(f"{job.record.name} (job {job_id}) {job.saved.message}", job.saved.remedy)
        return self.job_by_id(job_id)

    def find_record(self, reference: str) -> JobRecord | None:
        """Returns the record of a job given by name or id, without loading the job."""
        job_id = as_job_id(reference)
        if job_id is None:
            return self.newest_record(reference)
        job = self.jobs.get(job_id) or self.quarantined.get(job_id)
        return job.record if job else self.archive.record(job_id)

    def find_quarantined(self, reference: str) -> QuarantinedJob | None:
        record = self.find_record(reference) if self.quarantined else None
        return self.quarantined.get(record.id) if record else None

    def find_job(self, reference: str) -> Job:
        job_id = as_job_id(reference)
        job = self.newest_run(reference) if job_id is None else self._usable_job(job_id)
        if job is None:
            raise NotFound(f'there is no job "{reference}"', "list them with: orchestrator get jobs")
        return job

    def request_review_of_all(self) -> None:
        for job in self.jobs.values():
            if not job.has_ended:
                job.request_review()

    def send(self, node: str, order: Order) -> None:
        """Sends an order to a node's runner. It is dropped if the node is away: the next hello makes up for it."""
        if self.nodes[node].connected or (isinstance(order, Stop | ReadWork) and node in self.node_table.deferred):
            self.outbox.send(node, order)

    def note(
        self, job: RecordHolder, reason: AnyEventReason, message: str, changes: Sequence[FieldChange] = ()
    ) -> None:
        """Adds an event to a job."""
        self.note_on_record(job.record, reason, message, changes)

    def note_on_record(
        self, record: JobRecord, reason: AnyEventReason, message: str, changes: Sequence[FieldChange] = ()
    ) -> None:
        """Adds an event to a job that need not be in memory."""
        event = Event(self.now.wall, "Job", record.name, record.id, reason, message, self.cause, list(changes))
        self.outbox.add_event(event)

    def note_about(self, kind: str, name: str, reason: AnyEventReason, message: str) -> None:
        """Adds an event about something other than a job."""
        self.outbox.add_event(Event(self.now.wall, kind, name, None, reason, message, self.cause))

    def empty_outbox(self) -> Contents:
        """Returns what must be saved and sent, and forgets the jobs that have ended."""
        self.use_table.follow_holdings(self.now)
        changed = [self.jobs[job_id] for job_id in self.reviews.take_unsaved()]
        for job in changed:
            unsaved = job.take_unsaved()
            if unsaved.record:
                self.outbox.save_job(unsaved.record)
            if unsaved.versions:
                self.outbox.save_versions(job.id, unsaved.versions)
            self.outbox.save_tasks(unsaved.tasks)
        self.job_table.forget_ended(changed)
        self.checkout_table.forget_answers()
        return self.outbox.take()
