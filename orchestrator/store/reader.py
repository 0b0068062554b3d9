"""The queries of the store. The views read through a `Reader`, and the core uses one as its archive."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from msgspec import DecodeError
from msgspec.json import Decoder, decode, encode

from orchestrator.model.errors import describe_exception
from orchestrator.model.records.cluster import ConfigObject, Declaration, Event, FileRecord, Header
from orchestrator.model.records.jobs import (
    AllocationRecord,
    Attempt,
    JobRecord,
    ManifestVersions,
    Override,
    QuarantineRecord,
    RejectedEdit,
    StoredJob,
    StoredTask,
    TaskRecord,
)
from orchestrator.model.records.learned_attempts import KeptResult
from orchestrator.model.records.metering import enter_attempt
from orchestrator.model.records.mixes import Mix, status_at
from orchestrator.model.records.nodes import NodeRecord
from orchestrator.model.records.notices import Notice
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.recent_use import RecentUse
from orchestrator.model.records.result_files import ResultFiles
from orchestrator.model.records.revisions import SHEET_PART, RevisedManifest, Revision, manifest_from
from orchestrator.model.records.submissions import Submission
from orchestrator.model.records.subtasks import StatusRange, SubtaskStatus
from orchestrator.model.records.transfers import Snapshot
from orchestrator.model.records.usage import Ledger, Usage
from orchestrator.model.spec.specs import Document
from orchestrator.model.states import State
from orchestrator.store import job_lists, summaries, workload
from orchestrator.store.job_lists import JobList, JobSelection
from orchestrator.store.job_rows import UNREADABLE, job_record
from orchestrator.store.summaries import FailureGroup, JobPage

T = TypeVar("T")

# A restart uses these for every active job, and making a decoder costs more than using it.
_decode_overrides = Decoder(dict[str, Override]).decode
_decode_rejected_edit: Callable[[str], RejectedEdit | None] = Decoder(RejectedEdit | None).decode
_decode_status: Callable[[str], SubtaskStatus | Mix] = Decoder(SubtaskStatus | Mix).decode


class Reader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def read_transaction(self) -> Iterator[None]:
        """Makes all queries within the context see the same commit. Inside another, it changes nothing."""
        if self.connection.in_transaction:
            yield
            return
        self.connection.execute("BEGIN")
        try:
            yield
        finally:
            self.connection.rollback()

    def snapshot(self) -> Snapshot:
        jobs = []
        unreadable = {}
        for record in self.active_jobs():
            try:
                jobs.append(self._stored_job(record))
            except (ValueError, TypeError, DecodeError) as error:
                unreadable[record.id] = describe_exception(error)
        return Snapshot(
            header=self.header(),
            jobs=jobs,
            unreadable_jobs=unreadable,
            quarantines=self._by_key(QuarantineRecord, "quarantines"),
            attempts=list(self._records(Attempt, "SELECT record FROM live_attempts ORDER BY id")),
            allocations=list(self._by_key(AllocationRecord, "stays").values()),
            nodes=self.nodes(),
            config_objects=self.config_objects(),
            declarations=self.declarations(),
            files=self._by_key(FileRecord, "files"),
            run_times=self._by_key(list[float], "run_times"),
            recent_use=self.recent_use(),
            deadlines=self._by_key(float, "deadlines"),
            kept_results=self._by_key(KeptResult, "kept_results"),
            scheduled=list(self._job_records("SELECT id, record FROM jobs WHERE next_time IS NOT NULL")),
            newest_runs=self._newest_active_runs(),
        )

    def _newest_active_runs(self) -> frozenset[int]:
        query = "SELECT id FROM jobs AS job WHERE purged = 0 AND ended_at IS NULL"
        query += " AND id = (SELECT max(id) FROM jobs WHERE name = job.name)"
        return frozenset(job_id for (job_id,) in self.connection.execute(query))

    def header(self) -> Header:
        return next(self._records(Header, "SELECT record FROM header"), Header())

    def allocations(self) -> list[AllocationRecord]:
        """Returns what jobs hold on nodes. A job that is only granted ahead holds nothing yet."""
        return [record for record in self._by_key(AllocationRecord, "stays").values() if record.size.cores]

    def nodes(self) -> list[NodeRecord]:
        return list(self._by_key(NodeRecord, "nodes").values())

    def recent_use(self) -> list[RecentUse]:
        return list(self._by_key(RecentUse, "recent_use").values())

    def config_objects(self) -> dict[str, ConfigObject]:
        return self._by_key(ConfigObject, "described")

    def files(self) -> list[FileRecord]:
        return list(self._by_key(FileRecord, "files").values())

    def file(self, path: str) -> FileRecord | None:
        return next(self._records(FileRecord, "SELECT record FROM files WHERE key = ?", path), None)

    def invalid_files(self) -> list[FileRecord]:
        return list(self._records(FileRecord, "SELECT record FROM files WHERE instr(record, ?)", '"severity":"error"'))

    def declarations(self) -> dict[str, Declaration]:
        return self._by_key(Declaration, "declarations")

    def held_removal_count(self) -> int:
        query = "SELECT count(*) FROM declarations WHERE json_extract(record, '$.removal_held') != ''"
        (count,) = self.connection.execute(query).fetchone()
        return int(count)

    def declaration(self, key: str) -> Declaration | None:
        return next(self._records(Declaration, "SELECT record FROM declarations WHERE key = ?", key), None)

    def record(self, job_id: int) -> JobRecord | None:
        return next(self._job_records("SELECT id, record FROM jobs WHERE id = ?", job_id), None)

    def records(self, job_ids: list[int], with_queued: bool = True) -> list[JobRecord]:
        """Returns the records of those of these jobs that exist, in the order given."""
        query = "SELECT jobs.id, record FROM json_each(?) AS wanted CROSS JOIN jobs ON jobs.id = value"
        query += " WHERE ? OR state != 'Queued'"
        return list(self._job_records(query, encode(job_ids).decode(), with_queued))

    def newest_run(self, name: str) -> JobRecord | None:
        query = "SELECT id, record FROM jobs WHERE name = ? ORDER BY id DESC LIMIT 1"
        return next(self._job_records(query, name), None)

    def run_for(self, name: str, scheduled_time: float | None, run: str | None) -> JobRecord | None:
        test = "run IS ?" if scheduled_time is None else "scheduled_time = ?"
        value = run if scheduled_time is None else scheduled_time
        query = f"SELECT id, record FROM jobs WHERE name = ? AND {test} ORDER BY id DESC LIMIT 1"
        return next(self._job_records(query, name, value), None)

    def latest_runs(self, name: str, limit: int) -> list[JobRecord]:
        query = (
            "SELECT id, record FROM jobs INDEXED BY jobs_by_name WHERE name = ? AND purged = 0 ORDER BY id DESC LIMIT ?"
        )
        return list(self._job_records(query, name, limit))

    def active_jobs(self) -> list[JobRecord]:
        query = "SELECT id, record FROM jobs WHERE purged = 0 AND ended_at IS NULL ORDER BY id"
        return list(self._job_records(query))

    def jobs(self) -> list[JobRecord]:
        return list(self._job_records("SELECT id, record FROM jobs WHERE purged = 0 ORDER BY id"))

    def job_page(self, states: str, owner: str, search: str, sort: str, offset: int, limit: int) -> JobPage:
        return summaries.job_page(self.connection, states, owner, search, sort, offset, limit)

    def job_list(self, selection: JobSelection) -> JobList:
        return job_lists.job_list(self.connection, selection)

    def ended_since(self, job_id: int, since: float) -> dict[int, list[int]]:
        return job_lists.ended_since(self.connection, job_id, since)

    def owners(self) -> list[str]:
        # With the state, the rows come in an index's order, so SQLite need not remember those that it has seen.
        query = "SELECT DISTINCT state, owner FROM jobs WHERE purged = 0"
        return sorted({owner for _, owner in self.connection.execute(query)})

    def failure_groups(self, job_id: int, limit: int) -> list[FailureGroup]:
        return summaries.failure_groups(self.connection, job_id, limit)

    def failures_like(self, job_id: int, task_id: int, subtask: int) -> list[int]:
        return summaries.failures_like(self.connection, job_id, task_id, subtask)

    def usage(self, since: int, by: str, now: float) -> dict[str, Usage]:
        """Sums usage by owner, project, node or slot. What is running counts until now."""
        sums = summaries.usage_since(self.connection, since, by)
        jobs = cache(self.record)
        running = Ledger()
        for attempt in self._records(Attempt, "SELECT record FROM live_attempts"):
            if job := jobs(attempt.job_id):
                enter_attempt(running, job, attempt, now)
        for ((is_node, name, project), slot), usage in running.items():
            if slot >= since and is_node == (by == "node"):
                usage.core_seconds += usage.cores * (slot - since)
                group = {"slot": str(slot), "project": project}.get(by, name)
                sums.setdefault(group, Usage()).add(usage)
        return sums

    def past_jobs(self, after_id: int, most: int) -> list[workload.PastJob]:
        return workload.past_jobs(self.connection, after_id, most)

    def job_names(self) -> list[str]:
        return [name for (name,) in self.connection.execute("SELECT DISTINCT name FROM jobs")]

    def submission(self, key: str) -> Submission | None:
        return next(self._records(Submission, "SELECT record FROM submissions WHERE key = ?", key), None)

    def children(self, parent: str) -> list[str]:
        return [name for (name,) in self.connection.execute("SELECT child FROM parents WHERE parent = ?", (parent,))]

    def job(self, job_id: int) -> StoredJob | None:
        record = self.record(job_id)
        return self._stored_job(record) if record else None

    def _stored_job(self, record: JobRecord) -> StoredJob:
        if record.is_unreadable:
            raise ValueError(UNREADABLE)
        return StoredJob(record, self.versions(record.id), self.tasks(record.id))

    def digest(self, job_id: int) -> str:
        """Returns the digest of the job's declared manifest."""
        rows = self.connection.execute("SELECT digest FROM forms WHERE job_id = ?", (job_id,)).fetchall()
        return next((digest for (digest,) in rows), "")

    def is_declared_as(self, job_id: int, digest: str) -> bool:
        """Says whether the job's declared manifest has this digest, and no edit of it stands rejected."""
        query = "SELECT 1 FROM forms WHERE job_id = ? AND digest = ? AND refusal = 'null'"
        return bool(self.connection.execute(query, (job_id, digest)).fetchall())

    def quarantined_jobs(self) -> list[JobRecord]:
        return list(self._job_records("SELECT id, record FROM jobs WHERE id IN (SELECT key FROM quarantines)"))

    def versions(self, job_id: int) -> ManifestVersions:
        query = "SELECT declared, digest, admitted, overrides, refusal FROM forms WHERE job_id = ?"
        declared, digest, effective, overrides, rejected = self.connection.execute(query, (job_id,)).fetchone()
        document = decode(declared)
        effective_document = decode(effective) if effective else document
        by_field = _decode_overrides(overrides)
        return ManifestVersions(document, digest, effective_document, by_field, _decode_rejected_edit(rejected))

    def revisions(self, job_id: int) -> list[Revision]:
        return list(self._records(Revision, "SELECT record FROM revisions WHERE job_id = ? ORDER BY number", job_id))

    def revised_manifest(self, job_id: int, number: int, with_sheets: bool) -> RevisedManifest | None:
        """Returns the manifest that was in force at one of a job's revisions."""
        query = "SELECT record FROM revisions WHERE job_id = ? AND number = ?"
        revision = next(self._records(Revision, query, job_id, number), None)
        if revision is None:
            return None
        latest = "SELECT job_id, name, max(revision) FROM revision_parts WHERE job_id = ? AND revision <= ?"
        latest += " AND (? OR instr(name, ?) != 1) GROUP BY name"
        query = f"SELECT name, part FROM revision_parts WHERE (job_id, name, revision) IN ({latest})"
        rows = self.connection.execute(query, (job_id, number, with_sheets, SHEET_PART))
        return RevisedManifest(revision, manifest_from({name: decode(part) for name, part in rows}, with_sheets))

    def metadata(self, job_id: int) -> Document:
        return next(self._records(Document, "SELECT metadata FROM forms WHERE job_id = ?", job_id))

    def all_metadata(self) -> dict[int, Document]:
        return {job_id: decode(text) for job_id, text in self.connection.execute("SELECT job_id, metadata FROM forms")}

    def tasks(self, job_id: int) -> list[StoredTask]:
        runs = self._ranges(job_id)
        query = "SELECT id, record, numbering FROM tasks NATURAL JOIN numberings WHERE job_id = ? ORDER BY id"
        return [
            StoredTask(decode(record, type=TaskRecord), decode(numbering, type=Numbering), runs[task_id])
            for task_id, record, numbering in self.connection.execute(query, (job_id,))
        ]

    def task(self, job_id: int, name: str) -> StoredTask | None:
        """Returns the task of that name, without the statuses of its sub-tasks."""
        query = (
            "SELECT record, numbering FROM tasks NATURAL JOIN numberings"
            " WHERE job_id = ? AND json_extract(record, '$.name') = ? AND json_extract(record, '$.in_spec')"
        )
        row = self.connection.execute(query, (job_id, name)).fetchone()
        if row is None:
            return None
        record, numbering = row
        return StoredTask(decode(record, type=TaskRecord), decode(numbering, type=Numbering), [])

    def _ranges(self, job_id: int) -> defaultdict[int, list[StatusRange]]:
        ranges: defaultdict[int, list[StatusRange]] = defaultdict(list)
        query = "SELECT task_id, first, last, mark FROM ranges WHERE job_id = ? ORDER BY task_id, first"
        statuses: dict[str, SubtaskStatus | Mix] = {}  # many ranges, and few distinct statuses
        for task_id, first, last, encoded in self.connection.execute(query, (job_id,)):
            if encoded not in statuses:
                statuses[encoded] = _decode_status(encoded)
            ranges[task_id].append((first, last, statuses[encoded]))
        return ranges

    def status(self, job_id: int, task_id: int, number: int) -> SubtaskStatus:
        query = "SELECT first, mark FROM ranges WHERE job_id = ? AND task_id = ? AND first <= ? ORDER BY 1 DESC LIMIT 1"
        row = self.connection.execute(query, (job_id, task_id, number)).fetchone()
        if row is None:
            return SubtaskStatus()
        first, encoded = row
        held = _decode_status(encoded)
        return status_at(held.places(), number - first) if isinstance(held, Mix) else held

    def live_attempts(self, job_id: int) -> list[Attempt]:
        return list(self._records(Attempt, "SELECT record FROM live_attempts WHERE job_id = ? ORDER BY id", job_id))

    def ended_attempts(self, job_id: int, task_id: int, first: int, last: int) -> Iterator[Attempt]:
        query = (
            "SELECT record FROM attempts WHERE job_id = ? AND task_id = ? AND subtask BETWEEN ? AND ?"
            " ORDER BY subtask, number"
        )
        return self._records(Attempt, query, job_id, task_id, first, last)

    def attempts_on(self, job_id: int, node: str, ids: range) -> list[Attempt]:
        """Returns a job's ended attempts on one node whose ids are in a range."""
        query = (
            "SELECT record FROM attempts WHERE job_id = ? AND json_extract(record, '$.node') = ?"
            " AND json_extract(record, '$.id') BETWEEN ? AND ?"
        )
        return list(self._records(Attempt, query, job_id, node, ids.start, ids.stop - 1))

    def durations(self, job_id: int, task: str, most: int) -> dict[int, float]:
        """Returns how long some of a task's sub-tasks took to succeed, by number. They are spread over the task."""
        stored = self.task(job_id, task)
        if stored is None:
            return {}
        of_task = "FROM attempts WHERE job_id = ? AND task_id = ?"
        (last,) = self.connection.execute(f"SELECT max(subtask) {of_task}", (job_id, stored.record.id)).fetchone()
        numbers = range(1, (last or 0) + 1, max((last or 0) // most, 1))
        query = f"SELECT record {of_task} AND subtask IN (SELECT value FROM json_each(?))"
        attempts = self._records(Attempt, query, job_id, stored.record.id, encode(list(numbers)).decode())
        return {
            attempt.subtask: max(attempt.ended_at - attempt.started_at, 0.0)
            for attempt in attempts
            if attempt.state is State.FINISHED and attempt.ended_at and attempt.started_at
        }

    def notices(self) -> list[Notice]:
        """Returns the notices that are owed, oldest first."""
        return list(self._records(Notice, "SELECT record FROM notices ORDER BY rowid"))

    def latest_successes(self, job_id: int, task_id: int) -> dict[int, int]:
        """Returns the id of each sub-task's last attempt that succeeded, by the sub-task's number."""
        query = "SELECT record FROM attempts WHERE job_id = ? AND task_id = ? ORDER BY subtask, number"
        attempts = (decode(record, type=Attempt) for (record,) in self.connection.execute(query, (job_id, task_id)))
        return {attempt.subtask: attempt.id for attempt in attempts if attempt.state is State.FINISHED}

    def result_files(self, job_id: int, task_id: int, first: int, last: int) -> dict[int, ResultFiles]:
        """Returns what is stored about the files of a span of sub-tasks, by their numbers."""
        query = "SELECT subtask, record FROM result_files WHERE job_id = ? AND task_id = ? AND subtask BETWEEN ? AND ?"
        rows = self.connection.execute(query, (job_id, task_id, first, last))
        return {number: decode(record, type=ResultFiles) for number, record in rows}

    def attempt(self, job_id: int, task_id: int, subtask: int, number: int) -> Attempt | None:
        for found in (self.ended_attempts(job_id, task_id, subtask, subtask), self.live_attempts(job_id)):
            for attempt in list(found):
                if (attempt.task_id, attempt.subtask, attempt.number) == (task_id, subtask, number):
                    return attempt
        return None

    def events(
        self, job_id: int | None = None, after: int | None = None, most: int | None = None
    ) -> list[tuple[int, Event]]:
        """Returns events with their ids, oldest first.

        With `most`, they are the newest, or those next `after` an id, so that whoever follows them misses none.
        """
        return self.filtered_events(job_id, after, most, lambda event: event)

    def filtered_events(
        self, job_id: int | None, after: int | None, most: int | None, as_shown: Callable[[Event], Event | None]
    ) -> list[tuple[int, Event]]:
        """Returns what `as_shown` makes of each event. Those for which it gives None do not count towards `most`."""
        of_job = "job_id = ?" if job_id else "NULL IS ?"
        direction = "DESC" if after is None else "ASC"
        query = f"SELECT id, record FROM events WHERE id > ? AND {of_job} ORDER BY id {direction}"
        with closing(self.connection.execute(query, (after or 0, job_id))) as rows:
            events = ((event_id, as_shown(decode(record, type=Event))) for event_id, record in rows)
            return sorted(islice(((event_id, event) for event_id, event in events if event is not None), most))

    def last_event_id(self) -> int:
        """Returns the highest id that an event was ever given, even if it has been purged."""
        rows = self.connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'").fetchall()
        return next((last_id for (last_id,) in rows), 0)

    def _records(self, kind: type[T], query: str, *parameters: Any) -> Iterator[T]:
        return (decode(record, type=kind) for (record,) in self.connection.execute(query, parameters))

    def _job_records(self, query: str, *parameters: Any) -> Iterator[JobRecord]:
        return (job_record(self.connection, *row) for row in self.connection.execute(query, parameters))

    def _by_key(self, kind: type[T], table: str) -> dict[Any, T]:
        rows = self.connection.execute(f"SELECT key, record FROM {table} ORDER BY key")
        decoder = Decoder(kind)
        return {key: decoder.decode(record) for key, record in rows}
