"""What passes between the core and the store: a snapshot to start from, changes to save, and ended jobs on request."""

from typing import Protocol

from msgspec import Struct, field

from orchestrator.model.records.cluster import ConfigObject, Declaration, Event, FileRecord, Header
from orchestrator.model.records.jobs import (
    AllocationRecord,
    Attempt,
    JobRecord,
    ManifestVersions,
    QuarantineRecord,
    StoredJob,
    TaskRecord,
)
from orchestrator.model.records.learned_attempts import KeptResult
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.records.notices import Notice
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.recent_use import RecentUse
from orchestrator.model.records.result_files import ResultFiles, ResultFilesRow
from orchestrator.model.records.revisions import Parts, Revision
from orchestrator.model.records.submissions import Submission
from orchestrator.model.records.subtasks import StatusRange
from orchestrator.model.records.usage import Ledger


class TaskChange(Struct):
    job_id: int
    task_id: int
    ranges: list[StatusRange]
    record: TaskRecord | None  # these two only when they changed
    numbering: Numbering | None


class Changes(Struct):
    """Everything to write in one transaction. A value of None deletes its record."""

    header: Header | None = None
    jobs: dict[int, JobRecord] = {}
    versions: dict[int, ManifestVersions] = {}
    revisions: dict[tuple[int, int], Revision] = {}  # by job and number
    revision_parts: dict[tuple[int, int], Parts] = {}
    tasks: list[TaskChange] = []
    attempts: dict[int, Attempt | None] = {}
    result_files: list[ResultFilesRow] = []
    reopened: list[Attempt] = []  # were recorded as ended, and turn out not to have
    allocations: dict[int, AllocationRecord | None] = {}
    nodes: dict[str, NodeRecord | None] = {}
    config_objects: dict[str, ConfigObject | None] = {}
    declarations: dict[str, Declaration | None] = {}
    files: dict[str, FileRecord | None] = {}
    run_times: dict[str, list[float]] = {}
    recent_use: dict[str, RecentUse | None] = {}
    quarantines: dict[int, QuarantineRecord | None] = {}
    deadlines: dict[int, float | None] = {}
    notices: dict[str, Notice | None] = {}
    submissions: dict[str, Submission] = {}  # by user and idempotency key
    kept_results: dict[str, KeptResult | None] = {}
    usage: Ledger = {}
    events: list[Event] = []


class Snapshot(Struct):
    """What a controller starts from: all that is still in play."""

    header: Header = field(default_factory=Header)
    jobs: list[StoredJob] = []
    attempts: list[Attempt] = []
    allocations: list[AllocationRecord] = field(name="stays", default_factory=list)
    nodes: list[NodeRecord] = []
    config_objects: dict[str, ConfigObject] = field(name="described", default_factory=dict)
    declarations: dict[str, Declaration] = {}
    files: dict[str, FileRecord] = {}
    run_times: dict[str, list[float]] = {}  # of each owner's latest finished jobs
    recent_use: list[RecentUse] = []
    scheduled: list[JobRecord] = []  # those with a timetable, ended or not
    quarantines: dict[int, QuarantineRecord] = {}
    deadlines: dict[int, float] = {}  # by job: those that are yet to be judged
    kept_results: dict[str, KeptResult] = {}  # by node and attempt id
    unreadable_jobs: dict[int, str] = {}  # those that are missing from `jobs`, each with why
    newest_runs: frozenset[int] = frozenset()  # those of `jobs` whose names have no later run


class Archive(Protocol):
    """Ended jobs, which the core fetches when it needs one so that history costs it nothing."""

    def job(self, job_id: int) -> StoredJob | None: ...

    def record(self, job_id: int) -> JobRecord | None: ...

    def digest(self, job_id: int) -> str: ...

    def is_declared_as(self, job_id: int, digest: str) -> bool: ...

    def newest_run(self, name: str) -> JobRecord | None: ...

    def run_for(self, name: str, scheduled_time: float | None, run: str | None) -> JobRecord | None: ...

    def latest_runs(self, name: str, limit: int) -> list[JobRecord]: ...

    def durations(self, job_id: int, task: str, most: int) -> dict[int, float]: ...

    def submission(self, key: str) -> Submission | None: ...

    def children(self, parent: str) -> list[str]: ...

    def failures_like(self, job_id: int, task_id: int, subtask: int) -> list[int]: ...

    def attempt(self, job_id: int, task_id: int, subtask: int, number: int) -> Attempt | None: ...

    def latest_successes(self, job_id: int, task_id: int) -> dict[int, int]: ...

    def result_files(self, job_id: int, task_id: int, first: int, last: int) -> dict[int, ResultFiles]: ...
