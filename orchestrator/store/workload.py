"""Sums each ended job's attempts into one size and one duration, for a workload trace."""

import sqlite3

from msgspec import Struct

from orchestrator.model.states import State

# `busy` is the time in which at least one attempt ran, so a wait between two of them does not count.
_SUMS = """
    WITH spans AS (
        SELECT json_extract(record, '$.started_at') AS began, json_extract(record, '$.ended_at') AS ended,
               json_extract(record, '$.size[0]') + (
                   SELECT total(json_extract(value, '$[2][0]')) FROM json_each(record, '$.other_parts')
               ) AS cores
        FROM attempts WHERE job_id = ? AND began IS NOT NULL AND json_extract(record, '$.is_metered') IS NOT 0
    ), overlapping AS (
        SELECT *, max(ended) OVER (ORDER BY began ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS covered
        FROM spans
    )
    SELECT min(began), max(cores), total(cores * max(ended - began, 0)),
           total(max(ended - max(began, coalesce(covered, began)), 0)) AS busy
    FROM overlapping
"""
_JOBS = """
    SELECT id, owner, project, state, submitted_at, json_extract(coalesce(admitted, declared), '$.spec.runTime')
    FROM jobs CROSS JOIN forms ON forms.job_id = jobs.id
    WHERE id > ? AND +purged = 0 AND ended_at IS NOT NULL AND started_at IS NOT NULL ORDER BY id LIMIT ?
"""


class PastJob(Struct, frozen=True):
    id: int
    owner: str
    project: str
    state: State
    submitted_at: float
    run_time: str | int | None  # as its manifest gives it
    started_at: float | None  # None if none of its attempts started
    widest_attempt: int  # in cores
    core_seconds: float
    busy_seconds: float


def past_jobs(connection: sqlite3.Connection, after_id: int, most: int) -> list[PastJob]:
    """Returns the next so many jobs that have started and ended, in the order of their ids."""
    found = []
    for job_id, owner, project, state, submitted_at, run_time in connection.execute(_JOBS, (after_id, most)).fetchall():
        began, widest, work, busy = connection.execute(_SUMS, (job_id,)).fetchone()
        found.append(
            PastJob(job_id, owner, project, State(state), submitted_at, run_time, began, int(widest or 0), work, busy)
        )
    return found
