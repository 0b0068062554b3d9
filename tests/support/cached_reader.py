"""A reader for checks that look at the whole store after every step. It reads again only what has been written."""

from collections import Counter

from orchestrator.store.reader import Reader

# The column that holds a row's job, for each table that is read one job at a time.
_JOB_COLUMNS = {"jobs": "id"} | dict.fromkeys(["forms", "tasks", "numberings", "ranges", "live_attempts"], "job_id")


class CachedReader(Reader):
    """Learns of writes from triggers, so it trusts neither the core nor the writer to say what they changed.

    Its answers are shared between calls, so they must not be changed or given to a core.
    """

    def __init__(self, connection):
        super().__init__(connection)
        self._writes = Counter()  # by table, and by table and job
        self._answers = {}
        self._watched = set()
        self._changed_jobs = set()
        connection.create_function("note_write", 2, self._note_write)
        for table in _JOB_COLUMNS:
            self._watch(table)
        self.forget()

    def forget(self):
        """Must be called when the database is replaced, which fires no trigger."""
        self._answers.clear()
        self._changed_jobs = {job_id for (job_id,) in self.connection.execute("SELECT id FROM jobs")}

    def take_changed_jobs(self):
        """Returns the records of the jobs that have had any row written since the last call."""
        changed, self._changed_jobs = self._changed_jobs, set()
        return [record for record in self.jobs() if record.id in changed]

    def header(self):
        return self._cached(super().header, "header")

    def jobs(self):
        return self._cached(self._read_jobs, "jobs")

    def active_jobs(self):
        return self._cached(super().active_jobs, "jobs")

    def record(self, job_id):
        return self._cached_for_job(super().record, job_id, "jobs")

    def versions(self, job_id):
        return self._cached_for_job(super().versions, job_id, "forms")

    def tasks(self, job_id):
        return self._cached_for_job(super().tasks, job_id, "tasks", "numberings", "ranges")

    def _read_jobs(self):
        rows = self.connection.execute("SELECT id FROM jobs WHERE purged = 0 ORDER BY id").fetchall()
        return [self.record(job_id) for (job_id,) in rows]

    def _by_key(self, kind, table):
        return self._cached(super()._by_key, table, kind, table)

    def _cached(self, read, table, *arguments):
        if table not in self._watched:
            self._watch(table)
        return self._answer(self._writes[table], read, arguments)

    def _cached_for_job(self, read, job_id, *tables):
        return self._answer([self._writes[table, job_id] for table in tables], read, (job_id,))

    def _answer(self, writes, read, arguments):
        key = read.__name__, arguments
        known = self._answers.get(key)
        if known is None or known[0] != writes:
            known = self._answers[key] = writes, read(*arguments)
        return known[1]

    def _watch(self, table):
        self._watched.add(table)
        for action, row in (("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old")):
            job = f"{row}.{_JOB_COLUMNS[table]}" if table in _JOB_COLUMNS else "NULL"
            self.connection.execute(
                f"CREATE TEMP TRIGGER {table}_{action} AFTER {action} ON main.{table}"
                f" BEGIN SELECT note_write('{table}', {job}); END"
            )

    def _note_write(self, table, job_id):
        self._writes[table] += 1
        if job_id is not None:
            self._writes[table, job_id] += 1
            self._changed_jobs.add(job_id)
