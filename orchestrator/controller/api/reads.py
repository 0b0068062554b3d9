"""Answers the store's queries for users who cannot open it, and leaves out what is not theirs to see.

Each query has one case in `_answer`, which gives the types of its arguments and says who may see the result.
"""

from functools import cache
from typing import TypeVar, cast

from msgspec import json
from msgspec.structs import replace

from orchestrator.controller.api import public_fields
from orchestrator.controller.api.first_release import unpacked_job, unpacked_snapshot, unpacked_task
from orchestrator.controller.api.requester import Requester
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import QueryArgument
from orchestrator.model.records.cluster import ConfigObject, Declaration, Event, FileRecord, Header
from orchestrator.model.records.jobs import AllocationRecord, JobRecord
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.spec.specs import Document
from orchestrator.store.job_lists import JobList, JobSelection
from orchestrator.store.reader import Reader
from orchestrator.store.remote import QueryName, RemoteReader
from orchestrator.store.summaries import JobPage

T = TypeVar("T")

_EVENT_ARGUMENTS = 3
_MOST_PAST_JOBS = 500


def read_for(user: str, is_admin: bool, reader: Reader, query: str, arguments: list[QueryArgument]) -> object:
    """Answers one query with what that user may see."""
    return read_with_rights(Requester(user, is_admin), reader, query, arguments)


def read_with_rights(requester: Requester, reader: Reader, query: str, arguments: list[QueryArgument]) -> object:
    """Answers one query with what a requester may see."""
    try:
        name = QueryName(query)
    except ValueError:
        remedy = "if you have upgraded, restart the controller"
        raise UserError(f'the controller knows no query "{query}"', remedy) from None
    if name is QueryName.EVENTS:  # an older command leaves out the arguments that have defaults
        arguments = arguments + [None] * (_EVENT_ARGUMENTS - len(arguments))
    try:
        return _answer(reader, _Visibility(requester, reader), name, arguments)
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError, StopIteration):
        remedy = "the job may have just been purged"
        raise UserError(f'the query "{query}" does not take those arguments', remedy) from None


def _answer(reader: Reader, visible: "_Visibility", name: QueryName, arguments: list[QueryArgument]) -> object:
    match name, arguments:
        # Anyone may see these whole.
        case QueryName.JOB_NAMES, []:
            return reader.job_names()
        case QueryName.OWNERS, []:
            return reader.owners()
        case QueryName.HELD_REMOVAL_COUNT, []:
            return reader.held_removal_count()
        case QueryName.METADATA, [int(job_id)]:
            return reader.metadata(job_id)
        case QueryName.ALL_METADATA, []:
            return reader.all_metadata()
        case QueryName.USAGE, [int(since), str(by), int() | float() as now]:
            return reader.usage(since, by, now)
        case QueryName.PAST_JOBS, [int(after_id), int(most)]:
            return reader.past_jobs(after_id, min(max(most, 0), _MOST_PAST_JOBS))
        case QueryName.RECENT_USE, []:
            return reader.recent_use()

        # Anyone may see a part of these.
        case QueryName.HEADER, []:
            return visible.header(reader.header())
        case QueryName.ALLOCATIONS, []:
            return visible.allocations(reader.allocations())
        case QueryName.NODES, []:
            return visible.nodes(reader.nodes())
        case QueryName.CONFIG_OBJECTS, []:
            return visible.config_objects(reader.config_objects())
        case QueryName.FILES, []:
            return visible.files(reader.files())
        case QueryName.INVALID_FILES, []:
            return visible.files(reader.invalid_files())
        case QueryName.DECLARATIONS, []:
            return {key: visible.declaration(one) for key, one in reader.declarations().items()}
        case QueryName.DECLARATION, [str(key)]:
            return visible.declaration(reader.declaration(key))
        case QueryName.RECORD, [int(job_id)]:
            return visible.job(reader.record(job_id))
        case QueryName.NEWEST_RUN, [str(job)]:
            return visible.job(reader.newest_run(job))
        case QueryName.RUN_FOR, [str(job), int() | float() | None as scheduled_time, str() | None as run]:
            return visible.job(reader.run_for(job, scheduled_time, run))
        case QueryName.LATEST_RUNS, [str(job), int(limit)]:
            return visible.jobs(reader.latest_runs(job, limit))
        case QueryName.JOBS, []:
            return visible.jobs(reader.jobs())
        case QueryName.ACTIVE_JOBS, []:
            return visible.jobs(reader.active_jobs())
        case QueryName.QUARANTINED_JOBS, []:
            return visible.jobs(reader.quarantined_jobs())
        case QueryName.JOB_PAGE, [str(states), str(owner), str(search), str(sort), int(offset), int(limit)]:
            page = reader.job_page(states, owner, search, sort, offset, limit)
            return JobPage(visible.jobs(page.jobs), page.counts)
        case QueryName.JOB_LIST, [str(selection)]:
            return visible.job_list(json.decode(selection, type=JobSelection))
        case QueryName.EVENTS, [int() | None as of_job, int() | None as after, int() | None as most]:
            return visible.events(of_job, after, most)

        # Only a job's owner and administrators may see these.
        case QueryName.VERSIONS, [int(job_id)]:
            visible.require_job(job_id)
            return reader.versions(job_id)
        case QueryName.REVISIONS, [int(job_id)]:
            visible.require_job(job_id)
            return reader.revisions(job_id)
        case QueryName.REVISED_MANIFEST, [int(job_id), int(number), int(with_sheets)]:
            visible.require_job(job_id)
            return reader.revised_manifest(job_id, number, bool(with_sheets))
        case QueryName.TASKS, [int(job_id)]:
            visible.require_job(job_id)
            return reader.tasks(job_id)
        case QueryName.TASK, [int(job_id), str(task)]:
            visible.require_job(job_id)
            return reader.task(job_id, task)
        case QueryName.UNPACKED_TASKS, [int(job_id)]:
            visible.require_job(job_id)
            return [unpacked_task(stored) for stored in reader.tasks(job_id)]
        case QueryName.UNPACKED_TASK, [int(job_id), str(task)]:
            visible.require_job(job_id)
            stored = reader.task(job_id, task)
            return unpacked_task(stored) if stored else None
        case QueryName.STATUS, [int(job_id), int(task_id), int(number)]:
            visible.require_job(job_id)
            return reader.status(job_id, task_id, number)
        case QueryName.LIVE_ATTEMPTS, [int(job_id)]:
            visible.require_job(job_id)
            return reader.live_attempts(job_id)
        case QueryName.ENDED_ATTEMPTS, [int(job_id), int(task_id), int(first), int(last)]:
            visible.require_job(job_id)
            return list(reader.ended_attempts(job_id, task_id, first, last))
        case QueryName.ENDED_SINCE, [int(job_id), int() | float() as since]:
            visible.require_job(job_id)
            return reader.ended_since(job_id, since)
        case QueryName.RESULT_FILES, [int(job_id), int(task_id), int(first), int(last)]:
            visible.require_job(job_id)
            return reader.result_files(job_id, task_id, first, last)
        case QueryName.FAILURE_GROUPS, [int(job_id), int(limit)]:
            visible.require_job(job_id)
            return reader.failure_groups(job_id, limit)
        case QueryName.FAILURES_LIKE, [int(job_id), int(task_id), int(number)]:
            visible.require_job(job_id)
            return reader.failures_like(job_id, task_id, number)

        # Only administrators may see these.
        case QueryName.SNAPSHOT, []:
            visible.require_whole_state()
            return reader.snapshot()
        case QueryName.JOB, [int(job_id)]:
            visible.require_whole_state()
            return reader.job(job_id)
        case QueryName.UNPACKED_SNAPSHOT, []:
            visible.require_whole_state()
            return unpacked_snapshot(reader.snapshot())
        case QueryName.UNPACKED_JOB, [int(job_id)]:
            visible.require_whole_state()
            stored_job = reader.job(job_id)
            return unpacked_job(stored_job) if stored_job else None
        case QueryName.CHILDREN, [str(parent)]:
            visible.require_whole_state()
            return reader.children(parent)
        case QueryName.DIGEST, [int(job_id)]:
            visible.require_whole_state()
            return reader.digest(job_id)
        case QueryName.LAST_EVENT_ID, []:
            visible.require_whole_state()
            return reader.last_event_id()
    raise TypeError(f"wrong arguments for {name}")


class UsersReader(RemoteReader):
    """Reads for a user who is no administrator, inside the controller, with the limits that their commands have."""

    def __init__(self, user: str, reader: Reader) -> None:
        self._user = user
        self._reader = reader

    def declaration(self, key: str) -> Declaration | None:
        return self._optional(Declaration, QueryName.DECLARATION, key)

    def metadata(self, job_id: int) -> Document:
        return self._reader.metadata(job_id)

    def _query(self, answer: type[T], name: QueryName, *arguments: QueryArgument) -> T:
        return cast(T, read_for(self._user, False, self._reader, name, list(arguments)))


class _Visibility:
    """Cuts records down to what one user may see. An administrator sees them whole."""

    def __init__(self, requester: Requester, reader: Reader) -> None:
        self._requester = requester
        self._reader = reader
        self._is_admin = requester.is_admin

    def require_whole_state(self) -> None:
        if not self._is_admin:
            remedy = "check your own files with: orchestrator validate"
            raise UserError("only an administrator can see the whole state", remedy)

    def require_job(self, job_id: int) -> None:
        if self._is_admin:
            return
        record = self._reader.record(job_id)
        if record is None:
            raise UserError(f"there is no job {job_id}")
        self._requester.require_access(record, "read")

    def job(self, record: JobRecord | None) -> JobRecord | None:
        return None if record is None else self._job(record)

    def jobs(self, records: list[JobRecord]) -> list[JobRecord]:
        return [self._job(record) for record in records]

    def job_list(self, selection: JobSelection) -> JobList:
        """Lists jobs. A job's node groups are private, so a filter on them finds only the user's own."""
        if selection.node_group is not None and not self._is_admin:
            is_wanted = selection.owners is None or self._requester.user in selection.owners
            selection = replace(selection, owners=[self._requester.user] if is_wanted else [])
        found = self._reader.job_list(selection)
        return JobList([replace(job, record=self._job(job.record)) for job in found.jobs], found.total)

    def _job(self, record: JobRecord) -> JobRecord:
        return record if self._requester.may_access(record) else public_fields.public_job(record)

    def header(self, header: Header) -> Header:
        return header if self._is_admin else public_fields.public_header(header)

    def allocations(self, records: list[AllocationRecord]) -> list[AllocationRecord]:
        return records if self._is_admin else [public_fields.public_allocation(record) for record in records]

    def nodes(self, records: list[NodeRecord]) -> list[NodeRecord]:
        return records if self._is_admin else [public_fields.public_node(record) for record in records]

    def config_objects(self, entries: dict[str, ConfigObject]) -> dict[str, ConfigObject]:
        if self._is_admin:
            return entries
        return {key: public_fields.public_config_object(entry) for key, entry in entries.items()}

    def files(self, files: list[FileRecord]) -> list[FileRecord]:
        return [file for file in files if self._is_admin or file.owner == self._requester.user]

    def declaration(self, declaration: Declaration | None) -> Declaration | None:
        if declaration is None or self._is_admin:
            return declaration
        file = self._reader.file(declaration.file)
        is_own = file is not None and file.owner == self._requester.user
        return declaration if is_own else public_fields.public_declaration(declaration)

    def events(self, job_id: int | None, after: int | None, most: int | None) -> list[tuple[int, Event]]:
        """Returns the events of the user's own jobs, and those that concern no job or file."""
        if self._is_admin:
            return self._reader.events(job_id, after, most)
        record_of = cache(self._reader.record)

        def as_shown(event: Event) -> Event | None:
            if event.kind not in ("Job", "File"):
                return public_fields.public_event(event)
            record = record_of(event.job_id) if event.job_id else None
            return event if record and self._requester.may_access(record) else None

        return self._reader.filtered_events(job_id, after, most, as_shown)
