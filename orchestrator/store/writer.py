"""The one writer. It saves each batch of the core's changes in one durable transaction, and purges old history."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import astuple

from orchestrator.model.faults import Blame
from orchestrator.model.records import trial_jobs
from orchestrator.model.records.failure_keys import failure_key
from orchestrator.model.records.jobs import Attempt, JobRecord, ManifestVersions, Origin
from orchestrator.model.records.transfers import Changes, TaskChange
from orchestrator.model.records.usage import Usage, slot_of
from orchestrator.model.spec.dependencies import parent_names
from orchestrator.store.reader import Reader
from orchestrator.store.statements import insert, replace, upsert
from orchestrator.store.summaries import USAGE_COLUMNS

_encoder = msgspec.json.Encoder()
_NO_CHANGES = Changes()
_PURGE_ROWS = 20_000  # in one transaction, so that a huge sweep's history never stalls the controller

_SAVE_HEADER = replace("header", "only, record")
_CHANGING_JOB_COLUMNS = (
    "ended_at, purged, state, owner, project, template, priority, progress, submitted_at, started_at,"
    " scheduled_time, next_time, run, record"
)
# A job's name never changes, and leaving it out of the update saves writing its index.
_SAVE_JOB = upsert("jobs", "id", dict.fromkeys(_CHANGING_JOB_COLUMNS.split(", "), "{new}"), unchanging="name")
_SAVE_VERSIONS = replace("forms", "job_id, digest, overrides, refusal, metadata, declared, admitted")
_SAVE_REVISION = replace("revisions", "job_id, number, record")
_SAVE_REVISION_PART = replace("revision_parts", "job_id, name, revision, part")
_SAVE_RESULT_FILES = replace("result_files", "job_id, task_id, subtask, record")
_SAVE_TASK = replace("tasks", "job_id, id, record")
_SAVE_NUMBERING = replace("numberings", "job_id, id, numbering")
_SAVE_LIVE_ATTEMPT = replace("live_attempts", "id, job_id, record")
_ADD_PARENT = insert("parents", "parent, child", "INSERT OR IGNORE")
_SAVE_RANGE = replace("ranges", "job_id, task_id, first, last, mark")
_ADD_ATTEMPT = insert("attempts", "job_id, task_id, subtask, number, failure, record")
_ADD_EVENT = insert("events", "time, job_id, record")
_USAGE_UPDATES = dict.fromkeys(USAGE_COLUMNS, "{old} + {new}") | {"longest_wait": "max({old}, {new})"}
_ADD_USAGE = upsert("usage", "is_node, slot, name, project", _USAGE_UPDATES)
_FORGET_SUBMISSIONS = (
    "DELETE FROM submissions WHERE NOT EXISTS"
    " (SELECT 1 FROM json_each(submissions.record, '$.job_ids') AS made CROSS JOIN jobs ON jobs.id = made.value)"
)


def _json(value: Any) -> str:
    return _encoder.encode(value).decode()


@cache
def _saving_by_key(table: str) -> str:
    # REPLACE would write the index of keys too, which costs each commit another page.
    return upsert(table, "key", {"record": "{new}"})


class Writer(Reader):
    def commit(self, changes: Changes) -> None:
        """Saves all of the changes or none. They are on disk when it returns."""
        if changes == _NO_CHANGES:
            return
        with self._transaction():
            if changes.header:
                self.connection.execute(_SAVE_HEADER, (1, _json(changes.header)))
            for record in changes.jobs.values():
                with Blame("Job", record.id):
                    self._save_job(record)
            for job_id, versions in changes.versions.items():
                with Blame("Job", job_id):
                    self._save_versions(job_id, versions)
            self._save_revisions(changes)
            for task in changes.tasks:
                with Blame("Job", task.job_id):
                    self._save_task(task)
            self._execute_for_each(
                "DELETE FROM attempts WHERE (job_id, task_id, subtask, number) = (?, ?, ?, ?)",
                [(attempt.job_id, attempt.task_id, attempt.subtask, attempt.number) for attempt in changes.reopened],
            )
            self._save_attempts(changes.attempts)
            file_rows = [(row.job_id, row.task_id, row.subtask, _json(row.record)) for row in changes.result_files]
            self._execute_for_each(_SAVE_RESULT_FILES, file_rows)
            self._save_by_key("stays", changes.allocations)
            self._save_by_key("nodes", changes.nodes)
            self._save_by_key("described", changes.config_objects)
            self._save_by_key("declarations", changes.declarations)
            self._save_by_key("files", changes.files)
            self._save_by_key("quarantines", changes.quarantines)
            self._save_by_key("deadlines", changes.deadlines)
            self._save_by_key("kept_results", changes.kept_results)
            self._save_by_key("notices", changes.notices)
            self._save_by_key("submissions", changes.submissions)
            self._save_by_key("run_times", changes.run_times)
            self._save_by_key("recent_use", changes.recent_use)
            usage_rows = [
                (is_node, slot, name, project, *astuple(usage))
                for ((is_node, name, project), slot), usage in changes.usage.items()
            ]
            self._execute_for_each(_ADD_USAGE, usage_rows)
            event_rows = [(event.time, event.job_id, _json(event)) for event in changes.events]
            self._execute_for_each(_ADD_EVENT, event_rows)

    def checkpoint(self) -> None:
        """Moves the write-ahead log into the database file, unless a reader is using it at this moment.

        Closing does that too, but only if no other connection is open, even an idle one.
        """
        self.connection.execute("PRAGMA busy_timeout = 0")
        self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def data_version(self) -> int:
        """Returns a number that changes when another connection changes the database."""
        (version,) = self.connection.execute("PRAGMA data_version").fetchone()
        return int(version)

    def purge(self, ended_before: float) -> tuple[list[int], bool]:
        """Drops a batch of old history. Returns the jobs whose logs may go, and whether there may be more to do."""
        is_old = "purged = 0 AND ended_at < ? AND next_time IS NULL"  # a schedule stays in sight
        is_old += " AND id NOT IN (SELECT key FROM quarantines)"
        query = f"SELECT id, record FROM jobs WHERE {is_old} ORDER BY ended_at LIMIT 100"
        purged: list[int] = []
        with self._transaction():
            self.connection.execute("DELETE FROM events WHERE job_id IS NULL AND time < ?", (ended_before,))
            self._purge_usage(slot_of(ended_before))
            for record in list(self._job_records(query, ended_before)):
                if not self._purge_job(record):
                    return purged, True
                purged.append(record.id)
            if purged:
                self.connection.execute(_FORGET_SUBMISSIONS)
        return purged, bool(purged)

    def purge_trials(self, ended_before: float) -> list[int]:
        """Drops the jobs with which `doctor` has tried nodes. Returns their ids."""
        query = "SELECT id, record FROM jobs INDEXED BY jobs_by_name"
        query += f" WHERE name GLOB '{trial_jobs.NAME_PREFIX}*' AND purged = 0 AND ended_at < ?"
        query += " AND id NOT IN (SELECT key FROM quarantines)"
        ended = list(self._job_records(query, ended_before))
        trials = [record for record in ended if trial_jobs.is_trial(self.versions(record.id))]
        if not trials:
            return []
        with self._transaction():
            return [record.id for record in trials if self._purge_job(record)]

    def _purge_usage(self, first_kept: int) -> None:
        """Drops old sums. Attempts that were running at the first kept slot are entered as if they began then."""
        old = "FROM usage WHERE is_node IN (0, 1) AND slot < ?"
        query = f"SELECT is_node, name, project, sum(cores) {old} GROUP BY 1, 2, 3 HAVING sum(cores) < 0"
        starts = self.connection.execute(query, (first_kept,)).fetchall()
        self.connection.execute(f"DELETE {old}", (first_kept,))
        rows = [
            (is_node, first_kept, name, project, *astuple(Usage(cores=cores)))
            for is_node, name, project, cores in starts
        ]
        self._execute_for_each(_ADD_USAGE, rows)

    def _purge_job(self, record: JobRecord) -> bool:
        """Deletes the history of a job. Returns False if there was too much of it for one transaction."""
        execute = self.connection.execute
        some = "SELECT job_id, task_id, subtask, number FROM attempts WHERE job_id = ? LIMIT ?"
        delete = f"DELETE FROM attempts WHERE (job_id, task_id, subtask, number) IN ({some})"
        if execute(delete, (record.id, _PURGE_ROWS)).rowcount == _PURGE_ROWS:
            return False
        for table in ("events", "revisions", "revision_parts"):
            execute(f"DELETE FROM {table} WHERE job_id = ?", (record.id,))
        record.purged = True
        record.keeps_revisions = False
        record.ran_revision = None
        self._save_job(record)
        names = [record.name]
        while names:
            names += self._forget_purged_runs(names.pop())
        return True

    def _forget_purged_runs(self, name: str) -> list[str]:
        """Deletes the purged runs of a name that nothing needs. Returns its parents, if the name is then gone."""
        execute = self.connection.execute
        newest = self.newest_run(name)
        # The newest run's record is what keeps a manifest from running again, and a child from waiting for ever.
        is_remembered = newest and (newest.source.origin is not Origin.SUBMIT or self.children(name))
        keep = newest.id if newest and is_remembered else 0
        for (job_id,) in execute("SELECT id FROM jobs WHERE name = ? AND purged AND id != ?", (name, keep)).fetchall():
            execute("DELETE FROM jobs WHERE id = ?", (job_id,))
            for table in ("forms", "tasks", "numberings", "ranges", "revisions", "revision_parts", "result_files"):
                execute(f"DELETE FROM {table} WHERE job_id = ?", (job_id,))
        if self.newest_run(name):
            return []
        parents = [parent for (parent,) in execute("SELECT parent FROM parents WHERE child = ?", (name,))]
        execute("DELETE FROM parents WHERE child = ?", (name,))
        return parents

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self.connection.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield

    def _execute_for_each(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:  # most lists are empty, and a call into SQLite is slow even then
            self.connection.executemany(statement, rows)

    def _save_job(self, record: JobRecord) -> None:
        if record.is_unreadable:  # what is stored may yet be mended, so the stand-in must not replace it
            query = "UPDATE jobs SET state = ?, ended_at = ?, purged = ? WHERE id = ?"
            self.connection.execute(query, (record.state, record.ended_at, record.purged, record.id))
            return
        row = (
            record.id,
            record.name,
            record.ended_at,
            record.purged,
            record.state,
            record.source.owner,
            record.project,
            record.template,
            record.priority,
            record.percent_done,
            record.submitted_at,
            record.started_at,
            record.scheduled_time,
            record.next_time,
            record.run,
            _json(record),
        )
        self.connection.execute(_SAVE_JOB, row)

    def _save_versions(self, job_id: int, versions: ManifestVersions) -> None:
        metadata = versions.declared["metadata"]
        effective = None if versions.effective is versions.declared else _json(versions.effective)
        row = (
            job_id,
            versions.digest,
            _json(versions.overrides),
            _json(versions.rejected_edit),
            _json(metadata),
            _json(versions.declared),
            effective,
        )
        self.connection.execute(_SAVE_VERSIONS, row)
        parents = [(parent, metadata["name"]) for parent in parent_names(versions.effective["spec"])]
        self._execute_for_each(_ADD_PARENT, parents)

    def _save_revisions(self, changes: Changes) -> None:
        for (job_id, number), revision in changes.revisions.items():
            with Blame("Job", job_id):
                self.connection.execute(_SAVE_REVISION, (job_id, number, _json(revision)))
                parts = changes.revision_parts.get((job_id, number), {})
                rows = [(job_id, name, number, _json(part)) for name, part in parts.items()]
                self._execute_for_each(_SAVE_REVISION_PART, rows)

    def _save_task(self, change: TaskChange) -> None:
        key = (change.job_id, change.task_id)
        if change.record is not None:
            self.connection.execute(_SAVE_TASK, (*key, _json(change.record)))
        if change.numbering is not None:
            self.connection.execute(_SAVE_NUMBERING, (*key, _json(change.numbering)))
        self._execute_for_each(
            "DELETE FROM ranges WHERE job_id = ? AND task_id = ? AND first BETWEEN ? AND ?",
            [(*key, first + 1, last) for first, last, _ in change.ranges if last > first],
        )
        rows = [(*key, first, last, _json(status)) for first, last, status in change.ranges]
        self._execute_for_each(_SAVE_RANGE, rows)

    def _save_attempts(self, attempts: dict[int, Attempt | None]) -> None:
        """Saves the attempts that are under way, and moves those that have ended to the history. None deletes one."""
        live = []
        no_longer_live = []
        ended = []
        superseded = []
        for attempt_id, attempt in attempts.items():
            if attempt and attempt.ended_at is None:
                live.append((attempt_id, attempt.job_id, _json(attempt)))
                continue
            no_longer_live.append((attempt_id,))
            if attempt:
                subtask = (attempt.job_id, attempt.task_id, attempt.subtask)
                ended.append((*subtask, attempt.number, failure_key(attempt), _json(attempt)))
                if attempt.number > 1:
                    superseded.append((*subtask, attempt.number - 1))
        self._execute_for_each(_SAVE_LIVE_ATTEMPT, live)
        self._execute_for_each("DELETE FROM live_attempts WHERE id = ?", no_longer_live)
        self._execute_for_each(_ADD_ATTEMPT, ended)
        self._execute_for_each(
            "UPDATE attempts SET failure = NULL WHERE (job_id, task_id, subtask, number) = (?, ?, ?, ?)", superseded
        )

    def _save_by_key(self, table: str, records: Mapping[Any, object | None]) -> None:
        for key, record in records.items():
            if record is None:
                self.connection.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
            else:
                self.connection.execute(_saving_by_key(table), (key, _json(record)))
