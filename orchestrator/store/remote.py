"""Puts the store's queries to the controller, for someone who cannot open the database.

That is another user, or a task on another machine. Each method names its query and the type of its answer, and
`controller/api/reads.py` answers it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, TypeVar, cast

from msgspec import json

from orchestrator.model.errors import ErrorCode, UserError
from orchestrator.model.protocol.commands import QueryArgument
from orchestrator.model.records.cluster import ConfigObject, Declaration, Event, FileRecord, Header
from orchestrator.model.records.jobs import (
    AllocationRecord,
    Attempt,
    JobRecord,
    ManifestVersions,
    StoredJob,
    StoredTask,
)
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.records.recent_use import RecentUse
from orchestrator.model.records.result_files import ResultFiles
from orchestrator.model.records.revisions import RevisedManifest, Revision
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.records.transfers import Snapshot
from orchestrator.model.records.usage import Usage
from orchestrator.model.spec.specs import Document
from orchestrator.model.states import State
from orchestrator.store.job_lists import JobList, JobSelection
from orchestrator.store.reader import Reader
from orchestrator.store.summaries import FailureGroup, JobPage
from orchestrator.store.workload import PastJob

T = TypeVar("T")

_MOST_SINGLE_QUERIES = 20  # after so many in one transaction, all jobs' metadata is fetched at once


class QueryName(StrEnum):
    """The queries that a controller answers. The values never change, since either side may be of an older release."""

    ACTIVE_JOBS = "active_jobs"
    ALL_METADATA = "all_metadata"
    ALLOCATIONS = "stays"
    CHILDREN = "children"
    CONFIG_OBJECTS = "described"
    DECLARATION = "declaration"
    DECLARATIONS = "declarations"
    DIGEST = "digest"
    ENDED_ATTEMPTS = "ended_attempts"
    ENDED_SINCE = "ended_since"
    EVENTS = "events"
    FAILURE_GROUPS = "failure_groups"
    FAILURES_LIKE = "failures_like"
    FILES = "files"
    HEADER = "header"
    HELD_REMOVAL_COUNT = "held_removal_count"
    INVALID_FILES = "invalid_files"
    JOB = "packed_job"
    JOB_LIST = "job_list"
    JOB_NAMES = "job_names"
    JOB_PAGE = "job_page"
    JOBS = "jobs"
    LAST_EVENT_ID = "last_event_id"
    LATEST_RUNS = "latest_runs"
    LIVE_ATTEMPTS = "live_attempts"
    METADATA = "metadata"
    NEWEST_RUN = "newest_run"
    NODES = "nodes"
    OWNERS = "owners"
    PAST_JOBS = "past_jobs"
    QUARANTINED_JOBS = "quarantined_jobs"
    RECENT_USE = "recent_use"
    RECORD = "record"
    RESULT_FILES = "result_files"
    REVISED_MANIFEST = "revised_manifest"
    REVISIONS = "revisions"
    RUN_FOR = "run_for"
    SNAPSHOT = "packed_snapshot"
    STATUS = "mark"
    TASK = "packed_task"
    TASKS = "packed_tasks"
    UNPACKED_JOB = "job"  # these four answer with no mixes or picks, which the first release does not know
    UNPACKED_SNAPSHOT = "snapshot"
    UNPACKED_TASK = "task"
    UNPACKED_TASKS = "tasks"
    USAGE = "usage"
    VERSIONS = "forms"


class RemoteReader(Reader):
    """A reader with no database. Each query sees its own commit, and none is asked twice in a `read_transaction`.

    A method of `Reader` that runs SQL and is not overridden here cannot be called.
    """

    def __init__(self, ask: Callable[[str, list[QueryArgument]], bytes]) -> None:
        self._ask = ask
        self._answers: dict[tuple[QueryArgument, ...], Any] | None = None

    def close(self) -> None:
        pass

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        self._answers = {}
        try:
            yield
        finally:
            self._answers = None

    def snapshot(self) -> Snapshot:
        with _unless_refused():
            return self._query(Snapshot, QueryName.SNAPSHOT)
        return self._query(Snapshot, QueryName.UNPACKED_SNAPSHOT)

    def header(self) -> Header:
        return self._query(Header, QueryName.HEADER)

    def allocations(self) -> list[AllocationRecord]:
        return self._query(list[AllocationRecord], QueryName.ALLOCATIONS)

    def nodes(self) -> list[NodeRecord]:
        return self._query(list[NodeRecord], QueryName.NODES)

    def recent_use(self) -> list[RecentUse]:
        return self._query(list[RecentUse], QueryName.RECENT_USE)

    def config_objects(self) -> dict[str, ConfigObject]:
        return self._query(dict[str, ConfigObject], QueryName.CONFIG_OBJECTS)

    def files(self) -> list[FileRecord]:
        return self._query(list[FileRecord], QueryName.FILES)

    def invalid_files(self) -> list[FileRecord]:
        return self._query(list[FileRecord], QueryName.INVALID_FILES)

    def declarations(self) -> dict[str, Declaration]:
        return self._query(dict[str, Declaration], QueryName.DECLARATIONS)

    def declaration(self, key: str) -> Declaration | None:
        return self.declarations().get(key)

    def record(self, job_id: int) -> JobRecord | None:
        return self._optional(JobRecord, QueryName.RECORD, job_id)

    def records(self, job_ids: list[int], with_queued: bool = True) -> list[JobRecord]:
        found = filter(None, map(self.record, job_ids))
        return [record for record in found if with_queued or record.state is not State.QUEUED]

    def newest_run(self, name: str) -> JobRecord | None:
        return self._optional(JobRecord, QueryName.NEWEST_RUN, name)

    def run_for(self, name: str, scheduled_time: float | None, run: str | None) -> JobRecord | None:
        return self._optional(JobRecord, QueryName.RUN_FOR, name, scheduled_time, run)

    def latest_runs(self, name: str, limit: int) -> list[JobRecord]:
        return self._query(list[JobRecord], QueryName.LATEST_RUNS, name, limit)

    def active_jobs(self) -> list[JobRecord]:
        return self._query(list[JobRecord], QueryName.ACTIVE_JOBS)

    def jobs(self) -> list[JobRecord]:
        return self._query(list[JobRecord], QueryName.JOBS)

    def job_page(self, states: str, owner: str, search: str, sort: str, offset: int, limit: int) -> JobPage:
        return self._query(JobPage, QueryName.JOB_PAGE, states, owner, search, sort, offset, limit)

    def job_list(self, selection: JobSelection) -> JobList:
        return self._query(JobList, QueryName.JOB_LIST, json.encode(selection).decode())

    def ended_since(self, job_id: int, since: float) -> dict[int, list[int]]:
        return self._query(dict[int, list[int]], QueryName.ENDED_SINCE, job_id, since)

    def held_removal_count(self) -> int:
        return self._query(int, QueryName.HELD_REMOVAL_COUNT)

    def owners(self) -> list[str]:
        return self._query(list[str], QueryName.OWNERS)

    def failure_groups(self, job_id: int, limit: int) -> list[FailureGroup]:
        return self._query(list[FailureGroup], QueryName.FAILURE_GROUPS, job_id, limit)

    def failures_like(self, job_id: int, task_id: int, subtask: int) -> list[int]:
        return self._query(list[int], QueryName.FAILURES_LIKE, job_id, task_id, subtask)

    def usage(self, since: int, by: str, now: float) -> dict[str, Usage]:
        return self._query(dict[str, Usage], QueryName.USAGE, since, by, now)

    def past_jobs(self, after_id: int, most: int) -> list[PastJob]:
        return self._query(list[PastJob], QueryName.PAST_JOBS, after_id, most)

    def job_names(self) -> list[str]:
        return self._query(list[str], QueryName.JOB_NAMES)

    def children(self, parent: str) -> list[str]:
        return self._query(list[str], QueryName.CHILDREN, parent)

    def job(self, job_id: int) -> StoredJob | None:
        with _unless_refused():
            return self._optional(StoredJob, QueryName.JOB, job_id)
        return self._optional(StoredJob, QueryName.UNPACKED_JOB, job_id)

    def digest(self, job_id: int) -> str:
        return self._query(str, QueryName.DIGEST, job_id)

    def is_declared_as(self, job_id: int, digest: str) -> bool:
        return self.digest(job_id) == digest and self.versions(job_id).rejected_edit is None

    def quarantined_jobs(self) -> list[JobRecord]:
        return self._query(list[JobRecord], QueryName.QUARANTINED_JOBS)

    def versions(self, job_id: int) -> ManifestVersions:
        return self._query(ManifestVersions, QueryName.VERSIONS, job_id)

    def revisions(self, job_id: int) -> list[Revision]:
        return self._query(list[Revision], QueryName.REVISIONS, job_id)

    def revised_manifest(self, job_id: int, number: int, with_sheets: bool) -> RevisedManifest | None:
        return self._optional(RevisedManifest, QueryName.REVISED_MANIFEST, job_id, number, int(with_sheets))

    def metadata(self, job_id: int) -> Document:
        is_listing = self._answers is not None and len(self._answers) > _MOST_SINGLE_QUERIES
        if is_listing and (found := self.all_metadata().get(job_id)):
            return found
        return self._query(Document, QueryName.METADATA, job_id)

    def all_metadata(self) -> dict[int, Document]:
        return self._query(dict[int, Document], QueryName.ALL_METADATA)

    def tasks(self, job_id: int) -> list[StoredTask]:
        with _unless_refused():
            return self._query(list[StoredTask], QueryName.TASKS, job_id)
        return self._query(list[StoredTask], QueryName.UNPACKED_TASKS, job_id)

    def task(self, job_id: int, name: str) -> StoredTask | None:
        with _unless_refused():
            return self._optional(StoredTask, QueryName.TASK, job_id, name)
        return self._optional(StoredTask, QueryName.UNPACKED_TASK, job_id, name)

    def status(self, job_id: int, task_id: int, number: int) -> SubtaskStatus:
        return self._query(SubtaskStatus, QueryName.STATUS, job_id, task_id, number)

    def live_attempts(self, job_id: int) -> list[Attempt]:
        return self._query(list[Attempt], QueryName.LIVE_ATTEMPTS, job_id)

    def ended_attempts(self, job_id: int, task_id: int, first: int, last: int) -> Iterator[Attempt]:
        return iter(self._query(list[Attempt], QueryName.ENDED_ATTEMPTS, job_id, task_id, first, last))

    def result_files(self, job_id: int, task_id: int, first: int, last: int) -> dict[int, ResultFiles]:
        return self._query(dict[int, ResultFiles], QueryName.RESULT_FILES, job_id, task_id, first, last)

    def events(
        self, job_id: int | None = None, after: int | None = None, most: int | None = None
    ) -> list[tuple[int, Event]]:
        return self._query(list[tuple[int, Event]], QueryName.EVENTS, job_id, after, most)

    def last_event_id(self) -> int:
        return self._query(int, QueryName.LAST_EVENT_ID)

    def _optional(self, answer: type[T], name: QueryName, *arguments: QueryArgument) -> T | None:
        return self._query(cast("type[T | None]", answer | None), name, *arguments)

    def _query(self, answer: type[T], name: QueryName, *arguments: QueryArgument) -> T:
        answers = {} if self._answers is None else self._answers
        key = (name, *arguments)
        if key not in answers:
            answers[key] = json.decode(self._ask(name.value, list(arguments)), type=answer)
        return cast(T, answers[key])


@contextmanager
def _unless_refused() -> Iterator[None]:
    """Suppresses a refusal, such as an older controller gives to a query that it does not know."""
    try:
        yield
    except UserError as error:
        if error.code is not ErrorCode.REFUSED:
            raise
