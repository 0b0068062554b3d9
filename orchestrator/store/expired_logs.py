"""Decides which jobs' logs may be deleted, given the ids under which a node keeps logs.

An id that the database does not have is either that of a run which was purged and forgotten, or that of a job which
was lost with an earlier database. The logs of a lost job are still wanted, above all if a new job has taken over its
attempts.
"""

import json

from orchestrator.store.reader import Reader

_MICROSECONDS = 1e6
_NOT_IN_HISTORY = """
    SELECT value, purged FROM json_each(?) AS wanted LEFT JOIN jobs ON jobs.id = value WHERE purged IS NOT 0
"""
_FIRST_TAKEN_OVER = """
    SELECT min(json_extract(record, '$.stands_for')) FROM jobs
    WHERE purged = 0 AND instr(record, '"stands_for"') AND json_valid(record)
"""


def jobs_with_expired_logs(reader: Reader, job_ids: list[int], ended_before: float) -> list[int]:
    """Returns those of these jobs whose logs may be deleted, if history is kept back to a wall time.

    Lost jobs count as having ended when the last recovery hold did.
    """
    rows = reader.connection.execute(_NOT_IN_HISTORY, (json.dumps(job_ids),)).fetchall()
    purged = [job_id for job_id, is_purged in rows if is_purged]
    unknown = [job_id for job_id, is_purged in rows if not is_purged]
    hold_ended_at = reader.header().epoch / _MICROSECONDS  # the epoch is taken from the wall clock
    if not hold_ended_at:
        return purged + unknown
    if not unknown or hold_ended_at >= ended_before:
        return purged
    # After several restores, one job may have logs under several ids. None is below the one that it stands for.
    (first_in_use,) = reader.connection.execute(_FIRST_TAKEN_OVER).fetchone()
    return purged + [job_id for job_id in unknown if first_in_use is None or job_id < first_in_use]
