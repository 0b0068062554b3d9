"""The cluster's history as a trace in the Standard Workload Format, with one line for each job that has run."""

import json
import math
from collections.abc import Iterable, Iterator

from orchestrator.model.states import State
from orchestrator.model.values import parse_duration
from orchestrator.store.reader import Reader
from orchestrator.store.workload import PastJob

_JOBS_AT_ONCE = 500
_UNKNOWN = -1
_STATUSES = {State.FAILED: 0, State.FINISHED: 1, State.CANCELED: 5}


def jobs_that_ran(reader: Reader) -> list[PastJob]:
    """Returns the ended jobs that have run something and have not been purged, in their order of submission."""
    jobs: list[PastJob] = []
    while more := reader.past_jobs(jobs[-1].id if jobs else 0, _JOBS_AT_ONCE):
        jobs += more
    return sorted((job for job in jobs if job.started_at is not None), key=lambda job: job.submitted_at)


def trace_lines(jobs: list[PastJob], cluster_cores: int) -> Iterator[str]:
    """Yields the lines of a trace of one job or more."""
    start = math.floor(jobs[0].submitted_at)
    users = _numbered(job.owner for job in jobs)
    projects = _numbered(job.project.lower() for job in jobs)
    yield "; Version: 2.2"
    yield "; Computer: an Orchestrator cluster"
    yield f"; MaxJobs: {len(jobs)}"
    yield f"; MaxRecords: {len(jobs)}"
    yield f"; UnixStartTime: {start}"
    yield f"; MaxProcs: {max(cluster_cores, *map(_cores_of, jobs))}"
    for name, number in users.items():
        yield f"; Note: user {number} is {json.dumps(name, ensure_ascii=False)}"
    for name, number in projects.items():
        yield f"; Note: group {number} is {f'the project {json.dumps(name)}' if name else 'the jobs with no project'}"
    for number, job in enumerate(jobs, 1):
        assert job.started_at is not None
        duration = max(round(job.busy_seconds), 1)
        # A job that was requeued may have run for longer in all than its runTime allows at one go.
        run_time = _UNKNOWN if job.run_time is None else max(math.ceil(parse_duration(job.run_time)), duration)
        submitted = math.floor(job.submitted_at) - start
        wait = max(round(job.started_at - job.submitted_at), 0)
        cores = _cores_of(job)
        used = (duration, cores, _UNKNOWN, _UNKNOWN)  # the last two are CPU time and memory
        requested = (cores, run_time, _UNKNOWN)
        whose = (users[job.owner], projects[job.project.lower()])
        yield " ".join(
            map(str, (number, submitted, wait, *used, *requested, _STATUSES[job.state], *whose, *[_UNKNOWN] * 5))
        )


def _cores_of(job: PastJob) -> int:
    """Returns the mean of the cores that a job used while it ran, but no less than its widest sub-task took."""
    mean = job.core_seconds / job.busy_seconds if job.busy_seconds else 0
    return max(round(mean), job.widest_attempt, 1)


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names), 1)}
