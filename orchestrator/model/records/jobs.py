"""The stored records of a job: its manifest's versions, its tasks, its attempts and what it holds on nodes."""

import shlex
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from orchestrator.model.checkouts import Blobs
from orchestrator.model.errors import NotPermitted, UserError
from orchestrator.model.faults import quarantine_remedy
from orchestrator.model.protocol.log_ends import FileStamp
from orchestrator.model.protocol.messages import AsRendered, Report
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.subtasks import StatusRange
from orchestrator.model.spec.resources import Resources
from orchestrator.model.spec.schedules import Schedule
from orchestrator.model.spec.specs import Document, Program, TaskKind
from orchestrator.model.spec.sweeps import generated_name
from orchestrator.model.states import ATTEMPT_TRANSITIONS, CheckPurpose, IllegalTransition, Reason, State

_MOST_SERVED_SPANS = 20
_CLOCKS_DIFFER_BY = 10.0  # seconds, between a node and its file server


class Origin(StrEnum):
    FOLDER = "Folder"
    RUN = "Run"
    SUBMIT = "Submit"


class Source(Struct, frozen=True, omit_defaults=True):
    """Where a job came from."""

    origin: Origin
    owner: str
    folder: str  # relative paths in the job start here
    file: str | None = None
    commit: str | None = None  # at its last grant, or at a later edit if it had not ended by then
    submitter: str = ""  # who first submitted it, if it runs as someone else
    dirty: bool | None = None  # its files differed from that commit
    blobs: Blobs = {}  # of the files from which its manifest was read

    def belongs_to(self, user: str) -> bool:
        return user in (self.owner, self.submitter or self.owner)


class Override(Struct, frozen=True):
    """A field set by a command. It lasts until the manifest changes the value that it masks."""

    value: Any
    masked: Any
    by: str


class RejectedEdit(Struct, frozen=True):
    """The last edit of a job's file, if it was turned down."""

    attempted: str  # a digest of the edit and of the policy, so that the same question is never put twice
    message: str
    remedy: str
    spec_field: str = ""  # the field under `spec` that the message is about


class ManifestVersions(Struct, frozen=True):
    declared: Document
    digest: str  # of the declared document
    # In force: the declared document under its overrides, filters and template.
    effective: Document = field(name="admitted")
    overrides: dict[str, Override] = {}  # by field, or "tasks.NAME" for an added task
    rejected_edit: RejectedEdit | None = field(name="refusal", default=None)


class StopRequest(Struct, frozen=True):
    """A decision to stop a job or an attempt, and how it is to end."""

    state: State
    reason: Reason
    message: str = ""
    force: bool = False
    graceful: bool = False  # of a job: running sub-tasks are left to end
    discard: bool = False  # of an attempt: not even a success counts


class Counts(Struct, frozen=True, gc=False):
    queued: int = 0
    running: int = 0
    finished: int = 0
    failed: int = 0
    canceled: int = 0
    outdated: int = 0  # among the finished

    @property
    def ended(self) -> int:
        return self.finished + self.failed + self.canceled

    @property
    def total(self) -> int:
        return self.queued + self.running + self.ended

    def replacing(self, old: "Counts", new: "Counts") -> "Counts":
        return Counts(
            self.queued - old.queued + new.queued,
            self.running - old.running + new.running,
            self.finished - old.finished + new.finished,
            self.failed - old.failed + new.failed,
            self.canceled - old.canceled + new.canceled,
            self.outdated - old.outdated + new.outdated,
        )


class Trial(Struct, frozen=True):
    """A sub-task that failed on a suspect node, being tried on another."""

    node: str
    task_id: int
    subtask: int


class FailedSubtask(NamedTuple):
    task_id: int
    subtask: int


class FilterHold(NamedTuple):
    """A hold that an activation filter has put on a job."""

    until: float
    why: str


class ServedSpan(NamedTuple):
    """The first and last of an unbroken series of scheduled times that have come."""

    first: float
    last: float


class Timetable(Struct, frozen=True):
    """Where a name's schedule stands. Each run hands it on to the next."""

    schedule: Schedule  # with the time zone filled in
    next_time: float | None
    queued: list[float] = []  # times that have come, and wait for the active run
    served: list[ServedSpan] = []  # it outlasts the history of those times' runs
    next_time_before_rewind: float | None = None  # until a time comes: what it was before the clock went back

    def span_of(self, time: float) -> ServedSpan | None:
        """Returns the series of served times that the time lies in, if any."""
        return next((span for span in self.served if span.first <= time <= span.last), None)

    def with_served(self, time: float) -> "Timetable":
        """Returns the timetable with one more time that has come."""
        earlier = [span for span in self.served if span.last < time]
        later = [span for span in self.served if span.last >= time]
        first = time
        if earlier and self.schedule.next_after(earlier[-1].last) == time:
            first = earlier.pop().first
        spans = [*earlier, ServedSpan(first, time), *later]
        if len(spans) > _MOST_SERVED_SPANS:
            spans[:2] = [ServedSpan(spans[0].first, spans[1].last)]
        return replace(self, served=spans)


class DeadlineStatus(Struct, frozen=True):
    """When a run is to have Finished, and how it stands with that."""

    time: float
    is_met: bool | None = None  # None until the run has Finished or the time has come
    is_at_risk: bool = False  # its estimated end is later
    was_at_risk: bool = False


class JobRecord(Struct, omit_defaults=True):
    """One run of a named job, as it is stored. Each group of fields has one owner, in `core/state/`."""

    id: int
    name: str

    # Admission
    source: Source
    submitted_at: float
    turn: int = 0  # the order of submission, which a jump of the clock cannot upset
    run: str | None = None
    priority: int = 0
    template: str = ""
    project: str = ""
    is_configuring: bool = False  # it is being built up, and has yet to be submitted
    named_parents: dict[str, list[str]] = {}  # until then: by task, the names that it is to depend on
    is_admitted: bool = False  # it has passed its submission filters and its template
    filter_message: str = ""  # what filters printed as they let it pass
    held_by_filter: FilterHold | None = None
    needs_activating: bool = False  # its licences or template have changed since it started
    manifest_removed: bool = False
    is_removal_in_doubt: bool = False  # the manifest may have come back in the time that a restore has lost
    revision: int = 0  # counts the changes to its manifest in force
    keeps_revisions: bool = False  # false once they have been purged, and for a job of format 1
    stands_for: int | None = None  # the id of the run that a restore has lost, and whose attempts count for this one
    ran_revision: int | None = None  # the one with which it ended, if it has been edited and has run nothing since

    # Schedule
    scheduled_time: float | None = None
    timetable: Timetable | None = None

    # Status
    state: State = State.SUBMITTED
    reason: Reason = Reason.WAITING_FOR_RESOURCES
    message: str = ""
    stop_request: StopRequest | None = field(name="halt", default=None)
    started_at: float | None = None
    ended_at: float | None = None
    progress: int | None = None
    progress_message: str = ""
    has_new_results: bool = False  # since the jobs that depend on it were last told
    checks_due: tuple[CheckPurpose, ...] = ()  # checks of its files that have been requested, and not yet answered
    release_failure: str = ""
    tasks_in_doubt: list[str] = []  # after a recovery: their sub-tasks are to fail as InDoubt, as soon as they exist
    purged: bool = False  # attempts, events and logs are gone; what succeeded is remembered

    # Run-time account
    run_time_used: float = 0.0  # before `allocated_since`
    allocated_since: float | None = None  # monotonic
    run_time_in_doubt: float = 0.0  # across a reboot; it counts once a node shows that it has been running all along
    last_activity: float = 0.0  # when it last joined a node or had a result

    # Node health
    excluded_by_request: list[str] = []
    excluded_automatically: dict[str, str] = {}  # node to why
    failures_in_a_row: dict[str, list[FailedSubtask]] = {}  # by node
    trial: Trial | None = None
    cleared_nodes: list[str] = []  # tried and not to blame; not tried again until something succeeds

    # Outlook
    estimated_end: float | None = None  # while it is running
    deadline: DeadlineStatus | None = None
    last_result_at: float | None = None  # when the latest of its attempts ended, by its node's clock
    is_from_schedule: bool = False  # its scheduled time came; it was not run by hand for that time
    has_failed_subtask: bool = False  # FirstFailure has happened
    follows_failure: bool = False  # this run or an earlier one has failed, and none has Finished since

    # Summaries of its sub-tasks and its allocations
    counts: Counts = Counts()
    licenses: dict[str, int] = {}  # those that it holds

    is_unreadable: bool = False  # only ever in a stand-in for a record that cannot be decoded
    is_withheld: bool = False  # only ever in the copy that another user is shown

    @property
    def next_time(self) -> float | None:
        return self.timetable.next_time if self.timetable else None

    @property
    def is_refused(self) -> bool:
        """Says whether a filter or its template turned it down, so that it has run nothing."""
        return not self.is_admitted and self.state is State.FAILED

    @property
    def command_for_outdated(self) -> str:
        """The command that runs its outdated work. A job of `run` may have no controller to take `rerun`."""
        if self.source.origin is Origin.RUN and self.source.file:
            return f"orchestrator run {shlex.quote(self.source.file)} --outdated"
        return f"orchestrator rerun {self.name} --outdated"

    @property
    def awaits_full_check(self) -> bool:
        """Whether a check is due that may find any of its finished work outdated."""
        return any(purpose.is_full for purpose in self.checks_due)

    def is_run_for(self, scheduled_time: float | None, run: str | None) -> bool:
        return self.run == run if scheduled_time is None else self.scheduled_time == scheduled_time

    @property
    def percent_done(self) -> int:
        return 100 * self.counts.ended // max(self.counts.total, 1) if self.progress is None else self.progress


def not_yours(record: JobRecord, verb: str) -> UserError:
    """Returns the error for a user who may not do this to another user's job."""
    message = f"{record.name} (job {record.id}) belongs to {record.source.owner}"
    remedy = "give your job another name" if verb == "replace" else "ask its owner"
    return NotPermitted(f"{message}: only its owner or an administrator may {verb} it", remedy)


# By list, such as "map.items", and then by sub-task number. The number 0 stands for all of a task's sub-tasks.
ListDigests = dict[str, dict[int, str]]


class StopMessage(NamedTuple):
    """What a command said when it stopped a span of sub-tasks. A queued one has no attempt to hold that."""

    first: int
    last: int
    reason: Reason
    message: str


class TaskRecord(Struct):
    id: int  # from 1 within the job, never reused
    name: str
    kind: TaskKind = field(name="family")
    revision: int = 1
    in_spec: bool = True
    run: str | None = None  # its last `run` value, which outlives its removal
    succeeded_on: list[str] = []
    # By command hash, oldest first: the versions of the task that its outdated or running sub-tasks were given.
    earlier_programs: dict[str, Program] = {}
    sheets: dict[str, Document] = {}  # by file: what it last wrote for other tasks to sweep over
    earlier_lists: ListDigests = {}  # the lists that its sub-tasks had when they were removed, or ceased to use them
    stop_messages: list[StopMessage] = []  # the latest few, oldest first, until their sub-tasks are requeued


def generated_sheets(tasks: Iterable[TaskRecord]) -> dict[str, Document]:
    """Returns the sheets that these tasks have written, in the form that `job_spec` takes."""
    return {generated_name(task.name, file): data for task in tasks for file, data in task.sheets.items()}


class StoredTask(Struct):
    record: TaskRecord
    numbering: Numbering
    ranges: list[StatusRange] = field(name="runs")


class StoredJob(Struct):
    record: JobRecord
    versions: ManifestVersions = field(name="forms")
    tasks: list[StoredTask]


class AttemptPart(NamedTuple):
    """What an attempt uses on one node."""

    allocation_id: int
    node: str
    size: Resources


class Attempt(Struct, omit_defaults=True, gc=False):
    """One try at one sub-task, from the moment it is granted to a node."""

    id: int
    job_id: int
    task_id: int
    subtask: int
    number: int
    revision: int
    command_hash: str = field(name="recipe")
    node: str
    allocation_id: int = field(name="stay_id")
    size: Resources
    other_parts: list[AttemptPart] = []  # of one that spans nodes
    stated_memory: int | None = None  # its task's `memory` or 0, if `size` has all of the node's instead
    state: State = State.QUEUED
    reason: Reason = Reason.STARTING
    message: str = ""
    stop_request: StopRequest | None = field(name="halt", default=None)
    eviction: Reason | None = None  # it must leave its node, but is still wanted
    kill_at: float | None = None  # when its grace period ends, once it has been told to stop
    recalled: bool = False
    stale: bool = False  # something it depends on ran while it did
    charged_to: str | None = None  # "retries" or "taskRetryCount"
    exit_code: int | None = None
    started_at: float | None = None
    ended_at: float | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    last_line: str = ""  # of the standard error of one that failed
    is_metered: bool = True  # its cores count in reports
    metered_until: float = 0.0  # set only by the first release, on one that was lost and then adopted
    is_remote: bool = False  # its logs are on another machine
    files: dict[str, str] = {}  # streams that went to the task's own files
    stamps: dict[str, FileStamp] = {}  # of those files, by stream

    # With the job's revision, these tell what it ran. An attempt of format 1 has none of them.
    job_revision: int = 0
    commit: str | None = None
    dirty: bool | None = None
    item: Any = None  # only one that an edit could correct, or that its `last_line` may name
    scheduled_for: str = ""  # the job's scheduled time, as the node was given it
    as_rendered: AsRendered | None = None  # from its result, if it cannot be rendered again
    logged_under: int | None = None  # its job's id when it ran, if a recovery has since given the job another
    windows_encoding: str | None = None  # of its output, if it ran on Windows; `oem` is the node's code page

    @property
    def total_cores(self) -> int:
        """Returns how many cores the attempt has, summed over all its nodes."""
        if not self.other_parts:  # a scheduling pass asks this of every running attempt of a job
            return self.size.cores
        return sum(part.size.cores for part in self.parts)

    @property
    def parts(self) -> list[AttemptPart]:
        return [AttemptPart(self.allocation_id, self.node, self.size), *self.other_parts]

    @property
    def item_was_corrected(self) -> bool:
        """Whether an edit has corrected its item since it was granted. That is stored as a revision of 0."""
        return self.revision == 0

    def stamp_of(self, stream: str) -> FileStamp | None:
        """Returns how an ended attempt left the task's own file for a stream, or None if there is no such file."""
        if stream not in self.files or self.ended_at is None:
            return None
        leeway = 0.0 if self.charged_to else _CLOCKS_DIFFER_BY  # a retry may have come at once
        return self.stamps.get(stream) or FileStamp(None, self.ended_at + leeway)

    def uses(self, allocation_id: int) -> bool:
        """Says whether any part of the attempt is in this allocation."""
        return any(part.allocation_id == allocation_id for part in self.parts)

    def move_to(self, state: State) -> None:
        """Changes the attempt's state. Raises IllegalTransition unless ATTEMPT_TRANSITIONS allows that."""
        if state is not self.state and state not in ATTEMPT_TRANSITIONS[self.state]:
            raise IllegalTransition(f"attempt {self.id}", self.state, state)
        self.state = state


class AllocationRecord(Struct):
    """What a job holds on one node, from joining it until the runner says it is free again."""

    id: int
    job_id: int
    node: str
    size: Resources
    exclusive: bool = False
    prepared: bool = True
    leaving: bool = False  # nothing more starts in it, and it ends once its sub-tasks have
    released: bool = False  # its NodeRelease has run, or is skipped


class QuarantineRecord(Struct):
    """Why a job is quarantined, and what has happened to it since."""

    name: str
    cause: str = ""
    cancel: StopRequest | None = None
    reports: list[Report] = []
    parents_run: list[int] = []  # the ids of those that have had new results
    left_allocations: list[AllocationRecord] = []
    left_attempts: list[Attempt] = []

    @property
    def message(self) -> str:
        return f"is quarantined, as working on it raised {self.cause}"

    @property
    def remedy(self) -> str:
        return quarantine_remedy(self.name)
