"""The steps that build the tables, and that bring the database of an earlier release up to date.

A database's format is the number of steps that it has had, and is kept in its `user_version`. A step that has been
released never changes. A step is a Python function, so it can rewrite the JSON in rows as well as the tables. It should
treat that JSON as plain data, because today's record classes describe only today's format.

All the steps that a database lacks run in one transaction. So a step must not commit, nor call `executescript`, which
commits.
"""

import sqlite3
from collections.abc import Callable
from typing import NamedTuple

from orchestrator.store.shell_hashes import renew_shell_hashes

Step = Callable[[sqlite3.Connection], None]


class Migration(NamedTuple):
    """The change from one format to the next."""

    apply: Step
    # A reader may not migrate. This makes the temporary tables or views with which today's queries work without it.
    stand_in: Step | None = None


_FORMAT_1 = """
    CREATE TABLE header (only INTEGER PRIMARY KEY CHECK (only = 1), record TEXT NOT NULL);
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, name TEXT NOT NULL, ended_at REAL, purged INTEGER NOT NULL,
                       state TEXT NOT NULL, owner TEXT NOT NULL, project TEXT NOT NULL, template TEXT NOT NULL,
                       priority INTEGER NOT NULL, progress INTEGER NOT NULL, submitted_at REAL NOT NULL,
                       started_at REAL, scheduled_time REAL, next_time REAL, run TEXT, record TEXT NOT NULL);
    CREATE INDEX jobs_by_time ON jobs (name, scheduled_time) WHERE scheduled_time IS NOT NULL;
    CREATE INDEX jobs_by_state ON jobs (purged, state, owner);
    CREATE INDEX jobs_by_name ON jobs (name, id);
    CREATE INDEX scheduled_jobs ON jobs (next_time) WHERE next_time IS NOT NULL;
    CREATE INDEX jobs_by_end ON jobs (purged, ended_at);
    CREATE TABLE forms (job_id INTEGER PRIMARY KEY, digest TEXT NOT NULL, overrides TEXT NOT NULL,
                        refusal TEXT NOT NULL, metadata TEXT NOT NULL, declared TEXT NOT NULL, admitted TEXT);
    CREATE TABLE parents (parent TEXT NOT NULL, child TEXT NOT NULL, PRIMARY KEY (parent, child)) WITHOUT ROWID;
    CREATE TABLE tasks (job_id INTEGER, id INTEGER, record TEXT NOT NULL, PRIMARY KEY (job_id, id)) WITHOUT ROWID;
    CREATE TABLE numberings (job_id INTEGER, id INTEGER, numbering TEXT NOT NULL, PRIMARY KEY (job_id, id));
    CREATE TABLE ranges (job_id INTEGER, task_id INTEGER, first INTEGER, last INTEGER NOT NULL, mark TEXT NOT NULL,
                         PRIMARY KEY (job_id, task_id, first)) WITHOUT ROWID;
    CREATE TABLE live_attempts (id INTEGER PRIMARY KEY, job_id INTEGER NOT NULL, record TEXT NOT NULL);
    CREATE TABLE attempts (job_id INTEGER, task_id INTEGER, subtask INTEGER, number INTEGER, failure TEXT,
                           record TEXT NOT NULL, PRIMARY KEY (job_id, task_id, subtask, number)) WITHOUT ROWID;
    CREATE INDEX failures ON attempts (job_id, task_id, failure) WHERE failure IS NOT NULL;
    CREATE TABLE usage (is_node INTEGER, slot INTEGER, name TEXT, project TEXT, jobs_finished INTEGER,
                        jobs_failed INTEGER, jobs_canceled INTEGER, subtasks_finished INTEGER, subtasks_failed INTEGER,
                        subtasks_canceled INTEGER, jobs_started INTEGER, total_wait REAL, longest_wait REAL,
                        cores INTEGER, core_seconds REAL, PRIMARY KEY (is_node, slot, name, project)) WITHOUT ROWID;
    CREATE TABLE stays (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE nodes (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE described (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE declarations (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE files (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE run_times (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, job_id INTEGER,
                         record TEXT NOT NULL);
    CREATE INDEX events_by_job ON events (job_id, id);
"""
_FORMAT_2_TABLES = [
    "deadlines (key INTEGER PRIMARY KEY, record TEXT NOT NULL)",
    "kept_results (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "notices (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "quarantines (key INTEGER PRIMARY KEY, record TEXT NOT NULL)",
    "recent_use (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "submissions (key TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "revisions (job_id INTEGER, number INTEGER, record TEXT NOT NULL, PRIMARY KEY (job_id, number)) WITHOUT ROWID",
    "revision_parts (job_id INTEGER, name TEXT, revision INTEGER, part TEXT NOT NULL,"
    " PRIMARY KEY (job_id, name, revision))",
    "result_files (job_id INTEGER, task_id INTEGER, subtask INTEGER, record TEXT NOT NULL,"
    " PRIMARY KEY (job_id, task_id, subtask)) WITHOUT ROWID",
]


def _create_format_1(connection: sqlite3.Connection) -> None:
    for statement in _FORMAT_1.split(";"):
        connection.execute(statement)


def _upgrade_to_format_2(connection: sqlite3.Connection) -> None:
    for table in _FORMAT_2_TABLES:
        connection.execute(f"CREATE TABLE {table}")
    renew_shell_hashes(connection)


def _stand_in_for_format_2(connection: sqlite3.Connection) -> None:
    for table in _FORMAT_2_TABLES:
        connection.execute(f"CREATE TEMP TABLE {table}")


MIGRATIONS = [
    Migration(_create_format_1),
    Migration(_upgrade_to_format_2, _stand_in_for_format_2),
]
