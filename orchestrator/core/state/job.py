"""A job in memory: its records, its tasks, and what it holds on nodes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.allocation import NodeAllocation
from orchestrator.core.state.job_parts.admission import JobAdmission
from orchestrator.core.state.job_parts.file_checks import JobFileChecks
from orchestrator.core.state.job_parts.node_health import NodeHealth
from orchestrator.core.state.job_parts.outlook import JobOutlook
from orchestrator.core.state.job_parts.run_time import RunTimeAccount
from orchestrator.core.state.job_parts.schedule import JobSchedule
from orchestrator.core.state.job_parts.status import JobStatus
from orchestrator.core.state.queue_entries import Claims, Holding, MinimumRequest, QueueKey
from orchestrator.core.state.reviews import ReviewQueue
from orchestrator.core.state.schedule_table import ScheduleTable
from orchestrator.core.state.task import Task
from orchestrator.core.state.task_graph import ReadyTasks, TaskGraph
from orchestrator.model.number_sets import Part, as_numbers
from orchestrator.model.records.chunk_edits import with_kept_chunks
from orchestrator.model.records.jobs import (
    Attempt,
    Counts,
    JobRecord,
    ListDigests,
    ManifestVersions,
    RejectedEdit,
    StopMessage,
    StopRequest,
    StoredJob,
    TaskRecord,
    generated_sheets,
)
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.subtasks import SubTasks, SubtaskStatus
from orchestrator.model.records.task_lists import ListsOfTask
from orchestrator.model.records.transfers import TaskChange
from orchestrator.model.spec.fair_share import Account
from orchestrator.model.spec.resources import NOTHING, Resources
from orchestrator.model.spec.specs import (
    Document,
    JobSpec,
    TaskKind,
    TaskSpec,
    job_spec,
    needs_current_runner,
    runtimes_needed,
)
from orchestrator.model.states import ENDED, CheckPurpose, Reason, State

_EARLIER_PROGRAMS_KEPT = 4
_STOP_MESSAGES_KEPT = 20
_encode = msgspec.json.Encoder().encode


class Why(NamedTuple):
    """Why a job is in its state."""

    reason: Reason
    message: str


class DueRetry(NamedTuple):
    """Sub-tasks that wait for their retryDelay."""

    due: float  # monotonic
    task_id: int
    first: int
    last: int
    attempts: int  # how many they had had, which tells this delay from a later one


class UnsavedJob(NamedTuple):
    """What has changed about a job since it was last saved. None stands for no change."""

    record: JobRecord | None
    versions: ManifestVersions | None
    tasks: list[TaskChange]


class Job:
    """One run. Its stored parts change only through its methods and those in `job_parts`, which have them saved."""

    def __init__(
        self, stored: StoredJob, reviews: ReviewQueue, schedules: ScheduleTable, spec: JobSpec | None = None
    ) -> None:
        """`spec` is that of the stored manifest, if the caller has it already."""
        self._reviews = reviews
        self.record = stored.record
        self.id = stored.record.id
        self.status = JobStatus(self)
        self.admission = JobAdmission(self)
        self.run_time = RunTimeAccount(self)
        self.node_health = NodeHealth(self)
        self.schedule = JobSchedule(self, schedules)
        self.file_checks = JobFileChecks(self)
        self.outlook = JobOutlook(self)

        self.versions = stored.versions
        self._saved_versions: ManifestVersions | None = stored.versions
        self._saved_record = b""
        if spec is None:
            spec = job_spec(stored.versions.effective, generated_sheets(task.record for task in stored.tasks))
            spec = with_kept_chunks(spec, stored.tasks)
        self._graph = TaskGraph(stored.record, stored.tasks, spec)
        self.tasks: Mapping[int, Task] = self._graph.tasks
        self._follow_spec(spec)

        self.active_attempts: dict[int, Attempt] = {}  # attempts of its work
        self.spanning_attempts: dict[int, Attempt] = {}  # those of them that were granted parts on other nodes
        self.attempt_widths: dict[int, int] = {}  # how many of them have each number of cores on their own node
        self.allocations: dict[str, NodeAllocation] = {}
        self.empty_allocations: dict[int, NodeAllocation] = {}  # those of them that hold nothing, by id
        self.retries_due: list[DueRetry] = []  # a heap
        self.start_heard_at: float | None = None  # if its first start was recorded after the fact
        self.is_known_newest = False  # true once the store has shown that its name has no later run
        self.account = Account(stored.record.project.lower(), stored.record.source.owner)  # the AccountTable keeps it

        # Kept by its reviews:
        self.resuming = False  # its stop request has been cleared since its last review
        self.was_edited = False  # since its last review
        self.has_new_sheets = False  # a task has written some that are not yet in its spec
        self.waits_for: Why | None = None  # what keeps it from starting anything
        self.is_paused = False  # while its edit or its files are checked, it keeps what it holds and starts nothing

        # Kept by the scheduler:
        self.ceiling: dict[str, Resources] = {}  # by node: what it may go on using, where another job has a claim
        self.claims_made: dict[int, Claims] = {}  # by victim, since it last got anywhere
        self.minimum_request = MinimumRequest(None, 0, NOTHING, False)
        self.size_to_start = NOTHING  # its cores and GPUs, which are worked out only if users have limits
        self.holding: Holding | None = None  # worked out when wanted, and dropped when the job changes
        self.queue_key: QueueKey | None = None

    @property
    def counts(self) -> Counts:
        return self._graph.counts

    @property
    def ready(self) -> ReadyTasks:
        return self._graph.ready

    @property
    def reach_key(self) -> object:
        """A key that is equal for jobs that may use the same nodes."""
        return (
            self.node_class,
            self.record.source.owner,
            self.excluded_nodes,
            tuple(self.spec.placement.requested_nodes),
            *self.record.excluded_automatically,
        )

    @property
    def has_ended(self) -> bool:
        return self.record.state in ENDED

    @property
    def is_being_stopped(self) -> bool:
        """Whether its running sub-tasks are to be stopped, and not left to end."""
        return self.record.stop_request is not None and not self.record.stop_request.graceful

    @property
    def has_work(self) -> bool:
        if self.is_open_ended and not self.record.stop_request and (self.resuming or not self.has_ended):
            return True
        counts = self._graph.counts
        return bool(counts.queued or counts.running or self.active_attempts)

    @property
    def is_open_ended(self) -> bool:
        """Whether the job goes on even with no sub-task to run."""
        return self.record.is_configuring or self.runs_until_stopped

    @property
    def holds_cores(self) -> bool:
        """Whether it has an allocation that is not empty. Only then is it Running, and using its run time."""
        return len(self.allocations) > len(self.empty_allocations)

    @property
    def is_single_subtask(self) -> bool:
        return len(self.tasks) == 1 and all(task.is_work and task.subtasks.size == 1 for task in self.tasks.values())

    @property
    def tasks_that_run_once(self) -> list[str]:
        """The names of its tasks that are not rerunnable."""
        return [name for name, task in self.work_tasks.items() if task.spec and not task.spec.rerunnable]

    @property
    def waiting_state(self) -> State:
        if self.record.is_admitted:
            return State.QUEUED
        return State.CONFIGURING if self.record.is_configuring else State.SUBMITTED

    @property
    def shortest_run_time(self) -> float:
        """The shortest runTime of the ready sub-tasks. One with none counts as 0, since any window may take it."""
        return min((needs.run_time or 0 for needs in self.ready), default=0)

    @property
    def may_start_work(self) -> bool:
        return self.has_work and not self.record.stop_request and not self.waits_for

    def node_task_attempts(self, allocation: NodeAllocation, kind: TaskKind) -> list[Attempt]:
        return [
            attempt
            for attempt in allocation.node_task_attempts.values()
            if self.tasks[attempt.task_id].record.kind is kind
        ]

    def prep_and_service_attempts(self, allocation: NodeAllocation) -> list[Attempt]:
        preps = self.node_task_attempts(allocation, TaskKind.PREP)
        return preps + self.node_task_attempts(allocation, TaskKind.SERVICE)

    def is_blocked(self, task: Task) -> bool:
        """Says whether a task cannot run, because one that it depends on has failed."""
        return self._graph.is_blocked(task)

    def has_outdated(self, task: Task) -> bool:
        return bool(self._graph.outdated_count(task))

    def lists_of(self, task: Task) -> ListsOfTask:
        """Returns what `tasks.NAME.items` and `tasks.NAME.outputs` stand for in one of the job's tasks."""
        assert task.spec
        parents = {name: self.work_tasks[name].numbered for name in task.spec.program.lists}
        return ListsOfTask(parents, {name: link.pairing for name in parents if (link := task.link_to(name))})

    def without_automatic_exclusions(self) -> "Job":
        """Returns a copy, for reading only, that may use the nodes which this job has excluded by itself."""
        supposed = copy(self)
        supposed.record = replace(self.record, excluded_automatically={})
        return supposed

    def request_review(self) -> None:
        """Has the job reviewed before the next commit, and saved if anything about it has changed."""
        self._reviews.request(self.record.id)

    def mark_unsaved(self) -> None:
        """Has the job saved at the next commit, if anything about it has changed."""
        self._reviews.mark_unsaved(self.record.id)

    def set_versions(self, versions: ManifestVersions) -> None:
        self.versions = versions
        self.mark_unsaved()

    def latest_spec(self) -> JobSpec:
        """Returns the spec of the effective manifest, with the sheets that the job's tasks have written."""
        spec = job_spec(self.versions.effective, generated_sheets(task.record for task in self.tasks.values()))
        return with_kept_chunks(spec, self.tasks.values())

    def set_generated_sheets(self, task: Task, sheets: dict[str, Document]) -> None:
        if sheets != task.record.sheets:
            task.record.sheets = sheets
            self.has_new_sheets = True
            self._save_definition(task)

    def set_earlier_lists(self, task: Task, digests: ListDigests) -> None:
        if digests != task.record.earlier_lists:
            task.record.earlier_lists = digests
            self._save_definition(task)

    def set_rejected_edit(self, rejected_edit: RejectedEdit | None) -> None:
        self.set_versions(replace(self.versions, rejected_edit=rejected_edit))

    def settle(self) -> None:
        """Passes the failures and recoveries so far down the dependencies, as reading the counts would."""
        self._graph.update()

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Makes the changes inside it one step, so that failures pass down the dependencies only before and after."""
        self._graph.update()
        yield
        self._graph.update()

    def take_spec(self, spec: JobSpec) -> None:
        """Puts in force the spec of the effective manifest. The tasks that it names must have been added."""
        self._graph.link(spec)
        self._follow_spec(spec)
        for task in self.work_tasks.values():
            task.unsettled = [task.numbers] if task.spec and task.spec.follows else []
        self.claims_made.clear()
        self.has_new_sheets = False
        if self.file_checks.has_temporaries:  # they may have been deleted while the job was held
            self.file_checks.request(CheckPurpose.FOR_TEMPORARIES)
        self.admission.follow_manifest(self.versions.effective, spec)
        self.node_health.set_requested_exclusions(spec.placement.excluded_nodes)

    def change(self, task: Task, change: subtask_transitions.StatusChange, part: Part | None = None) -> int:
        """Passes sub-tasks through `change`, and returns how many changed. Raises IllegalTransition for a bad one."""
        if not self.file_checks.guards_outputs:
            changed = self._graph.change(task, change, part)
        else:
            unended = task.subtasks.unended
            queued = task.subtasks.counts[State.QUEUED]
            changed = self._graph.change(task, change, part)
            if task.subtasks.unended > unended:
                self.file_checks.request(CheckPurpose.BEFORE_QUEUED_WORK)
            elif self.file_checks.has_temporaries and task.subtasks.counts[State.QUEUED] > queued:
                self.file_checks.request_before_retry(task, as_numbers(task.whole if part is None else part))
        if changed:
            self.request_review()
        return changed

    def change_each(self, tasks: Iterable[Task], change: subtask_transitions.StatusChange) -> int:
        return sum(self.change(task, change) for task in tasks)

    def set_subtask_status(self, task: Task, number: int, status: SubtaskStatus) -> None:
        self.change(task, lambda _: status, (number, number))

    def mark_granted(self, task: Task, first: int, last: int) -> None:
        """Records that sub-tasks have been granted. That is the last step of a review, so it calls for no other."""
        self._graph.change(task, subtask_transitions.grant, (first, last))
        self.mark_unsaved()

    def note_lookahead_changed(self, task: Task) -> None:
        """Marks a task's entries in the index of ready tasks as stale, because its lookahead has changed."""
        self._graph.note_lookahead_changed(task)

    def add_node_subtask(self, task: Task, status: SubtaskStatus) -> int:
        """Adds a sub-task to a NodePrep, NodeRelease or Service, and returns its number."""
        task.subtasks.grow(task.subtasks.size + 1, status)
        self._graph.note_changed(task)
        self.mark_unsaved()
        return task.subtasks.size

    def add_task(self, spec: TaskSpec) -> Task:
        record = TaskRecord(len(self.tasks) + 1, spec.name, spec.program.kind, revision=0, run=spec.run)
        task = Task(record, Numbering(), SubTasks())
        self._graph.tasks[record.id] = task
        self._save_definition(task)
        return task

    def empty_task(self, task: Task, spec: TaskSpec) -> None:
        """Empties a task that has never run, so that it keeps its id when it takes the name and kind of `spec`."""
        task.record.name = spec.name
        task.record.kind = spec.program.kind
        task.spec = None
        task.numbering = Numbering()
        task.subtasks = SubTasks()
        self._save_definition(task)

    def revise_task(self, task: Task) -> None:
        """Counts an edit of a task's settings."""
        task.record.revision += 1
        task.typical_duration = None
        self._save_definition(task)

    def remember_program(self, task: Task, spec: TaskSpec) -> None:
        """Keeps the version of a task that an edit replaces, and the latest others that sub-tasks still go by."""
        running = {attempt.command_hash for attempt in task.active_attempts.values()}
        in_use = [
            (command_hash, program)
            for command_hash, program in task.record.earlier_programs.items()
            if command_hash != spec.command_hash
            and (command_hash in running or task.subtasks.has_results_under(command_hash))
        ]
        in_use.append((spec.command_hash, spec.program))
        task.record.earlier_programs = dict(in_use[-_EARLIER_PROGRAMS_KEPT:])
        self._save_definition(task)

    def keep_task(self, task: Task, spec: TaskSpec) -> None:
        """Records that the manifest has the task, as it does from its first version or again after a removal."""
        task.record.run = spec.run
        task.record.in_spec = True
        self._save_definition(task)

    def retire_task(self, task: Task) -> None:
        """Records that the manifest no longer has the task."""
        task.record.in_spec = False
        self._save_definition(task)

    def renumber(self, task: Task, numbering: Numbering, new_status: SubtaskStatus | None) -> None:
        """Gives a task a new numbering. The sub-tasks that it adds get `new_status` or, with None, are made later."""
        task.numbering = numbering
        if new_status is not None:
            unended = task.subtasks.unended
            task.subtasks.grow(numbering.size, new_status)
            if self.file_checks.guards_outputs and task.subtasks.unended > unended:
                self.file_checks.request(CheckPurpose.BEFORE_QUEUED_WORK)
        self._save_definition(task)

    def note_succeeded_on(self, task: Task, node: str) -> None:
        if node not in task.record.succeeded_on:
            task.record.succeeded_on = [*task.record.succeeded_on, node]
            self._save_definition(task)

    def note_stop_message(self, task: Task, part: Part | None, stop_request: StopRequest) -> None:
        """Keeps the message with which a span of queued sub-tasks was stopped. That of scattered ones is not kept."""
        numbers = as_numbers(task.whole if part is None else part)
        if len(numbers) == numbers.last - numbers.first + 1:
            added = StopMessage(numbers.first, numbers.last, stop_request.reason, stop_request.message)
            task.record.stop_messages = [*task.record.stop_messages, added][-_STOP_MESSAGES_KEPT:]
            self._save_definition(task)

    def forget_stop_messages(self, task: Task, part: Part | None) -> None:
        if task.record.stop_messages:
            numbers = as_numbers(task.whole if part is None else part)
            kept = [one for one in task.record.stop_messages if one.first not in numbers or one.last not in numbers]
            task.record.stop_messages = kept
            self._save_definition(task)

    def mark_new(self) -> None:
        """Has all of a job saved that the store does not have yet. Items that it inherits start out as removed."""
        self._saved_versions = None
        self.is_known_newest = True
        for task in self.tasks.values():
            task.saved_numbering = None
            self.renumber(task, task.numbering, SubtaskStatus(removed=True))
        self.request_review()

    def note_stored_as(self, encoded_record: bytes) -> None:
        """Takes the JSON of the record that the store has, so that the job is saved only once it differs."""
        self._saved_record = encoded_record

    def take_unsaved(self) -> UnsavedJob:
        tasks = self._graph.take_unsaved()
        encoded = _encode(self.record)
        record = None if encoded == self._saved_record else self.record  # most reviews change nothing
        versions = None if self.versions is self._saved_versions else self.versions
        self._saved_record = encoded
        self._saved_versions = self.versions
        return UnsavedJob(record, versions, tasks)

    def _save_definition(self, task: Task) -> None:
        task.definition_unsaved = True
        self._graph.note_changed(task)
        self.request_review()

    def _follow_spec(self, spec: JobSpec) -> None:
        self.spec = spec
        self.work_tasks: Mapping[str, Task] = self._graph.work_tasks  # the Basic and sweep tasks
        self.node_tasks: Mapping[TaskKind, Task] = self._graph.node_tasks
        self.tasks_with_lookahead = [task for task in self.work_tasks.values() if task.lookahead]
        has_only_services = TaskKind.SERVICE in self.node_tasks and not self.work_tasks
        self.runs_until_stopped = spec.run_until_canceled or has_only_services
        placement = spec.placement
        self.file_checks.follow_spec(spec)
        self.may_hold_remakes = self.file_checks.has_temporaries  # false once none is found to wait for its readers
        self.needs_current_runner = needs_current_runner(spec)
        self.runtimes_needed = runtimes_needed(spec)
        self.placement_key = _encode((placement, self.needs_current_runner, self.runtimes_needed)).decode()
        limits = (placement.systems, placement.cores, placement.memory, self.needs_current_runner, self.runtimes_needed)
        self.node_class = _encode((placement.groups, placement.group_op, limits, placement.order_by)).decode()
        self.excluded_nodes = frozenset(name.lower() for name in placement.excluded_nodes)
        self.unfinished_parents: dict[str, Why] = {}
        self.parents_to_check = set(spec.depends_on)
