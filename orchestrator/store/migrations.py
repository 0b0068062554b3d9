"""The tables. A database's `user_version` is the number of these steps that it has had; steps are only ever added."""

MIGRATIONS = [
    """
    CREATE TABLE header (only INTEGER PRIMARY KEY CHECK (only = 1), record TEXT NOT NULL);
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, name TEXT NOT NULL, ended_at REAL, purged INTEGER NOT NULL,
                       record TEXT NOT NULL);
    CREATE INDEX jobs_by_name ON jobs (name, id);
    CREATE INDEX jobs_by_end ON jobs (purged, ended_at);
    CREATE TABLE forms (job_id INTEGER PRIMARY KEY, digest TEXT NOT NULL, overrides TEXT NOT NULL,
                        refusal TEXT NOT NULL, metadata TEXT NOT NULL, declared TEXT NOT NULL, admitted TEXT);
    CREATE TABLE parents (parent TEXT NOT NULL, child TEXT NOT NULL, PRIMARY KEY (parent, child)) WITHOUT ROWID;
    CREATE TABLE tasks (job_id INTEGER, id INTEGER, record TEXT NOT NULL, numbering TEXT NOT NULL,
                        PRIMARY KEY (job_id, id));
    CREATE TABLE ranges (job_id INTEGER, task_id INTEGER, first INTEGER, last INTEGER NOT NULL, mark TEXT NOT NULL,
                         PRIMARY KEY (job_id, task_id, first)) WITHOUT ROWID;
    CREATE TABLE live_attempts (id INTEGER PRIMARY KEY, job_id INTEGER NOT NULL, record TEXT NOT NULL);
    CREATE TABLE attempts (job_id INTEGER, task_id INTEGER, subtask INTEGER, number INTEGER, record TEXT NOT NULL,
                           PRIMARY KEY (job_id, task_id, subtask, number)) WITHOUT ROWID;
    CREATE TABLE stays (key INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE nodes (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE described (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE declarations (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE files (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE run_times (key TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, job_id INTEGER,
                         record TEXT NOT NULL);
    CREATE INDEX events_by_job ON events (job_id, id);
    """,
]
