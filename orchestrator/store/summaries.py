"""Queries that SQLite sums, sorts or pages itself, so that a long history or a huge sweep stays out of Python."""

import sqlite3

from msgspec import Struct
from msgspec.json import decode

from orchestrator.model.records.jobs import Attempt, JobRecord
from orchestrator.model.records.usage import Usage
from orchestrator.store.job_rows import job_record

SORTS = {
    **{name: name for name in ("id", "state", "owner", "project", "template", "priority", "progress")},
    "name": "name COLLATE NOCASE",
    "submitted": "submitted_at",
    "started": "started_at",
    "ended": "ended_at",
    "duration": "coalesce(ended_at, strftime('%s')) - started_at",
}
USAGE_COLUMNS = Usage.__struct_fields__

_USAGE_GROUPS = {"owner": "name", "node": "name", "project": "project", "slot": "slot"}


class JobPage(Struct):
    jobs: list[JobRecord]
    counts: dict[str, int]  # by state, of all that match in other ways


class FailureGroup(Struct):
    """Sub-tasks whose latest attempts failed alike."""

    count: int
    first: Attempt


def job_page(
    connection: sqlite3.Connection, states: str, owner: str, search: str, sort: str, offset: int, limit: int
) -> JobPage:
    """Returns one page of the jobs that match. `states` is a comma-separated list; an empty filter matches all."""
    tests = ["purged = 0"]
    if owner:
        tests.append("owner = :owner")
    if "=" in search:
        labels = "forms, json_each(forms.metadata, '$.labels') AS label WHERE label.key || '=' || label.value = :search"
        tests.append(f"id IN (SELECT job_id FROM {labels})")
    elif search:
        tests.append("(instr(lower(name || ' ' || project), lower(:search)) OR id = :search)")
    given = {"owner": owner, "search": search, "states": f",{states},", "offset": offset, "limit": limit}
    query = f"SELECT state, count(*) FROM jobs WHERE {' AND '.join(tests)} GROUP BY state"
    counts = dict(connection.execute(query, given))
    if states:
        tests.append("instr(:states, ',' || state || ',')")
    direction = "DESC" if sort.startswith("-") else "ASC"
    order = f"{SORTS[sort.removeprefix('-')]} {direction} NULLS LAST, id {direction}"
    query = f"SELECT id FROM jobs WHERE {' AND '.join(tests)} ORDER BY {order} LIMIT :limit OFFSET :offset"
    one = "SELECT id, record FROM jobs WHERE id = ?"
    rows = (connection.execute(one, row).fetchone() for row in connection.execute(query, given))
    return JobPage([job_record(connection, *row) for row in rows], counts)


def failure_groups(connection: sqlite3.Connection, job_id: int, limit: int) -> list[FailureGroup]:
    """Groups a job's failed sub-tasks by task, reason, exit code and node, with the largest group first."""
    groups = (
        "SELECT count(*), task_id, min(subtask), number FROM attempts INDEXED BY failures"
        " WHERE job_id = ? AND failure IS NOT NULL GROUP BY task_id, failure ORDER BY 1 DESC LIMIT ?"
    )
    one = "SELECT record FROM attempts WHERE (job_id, task_id, subtask, number) = (?, ?, ?, ?)"
    found = []
    for count, task_id, subtask, number in connection.execute(groups, (job_id, limit)):
        (record,) = connection.execute(one, (job_id, task_id, subtask, number)).fetchone()
        found.append(FailureGroup(count, decode(record, type=Attempt)))
    return found


def usage_since(connection: sqlite3.Connection, since: int, by: str) -> dict[str, Usage]:
    """Sums the usage since a time, by owner, node, project or time slot."""
    special = {"longest_wait": "max(longest_wait)", "core_seconds": "sum(core_seconds + cores * (slot - :since))"}
    sums = ", ".join(special.get(column, f"sum({column})") for column in USAGE_COLUMNS)
    query = f"SELECT {_USAGE_GROUPS[by]}, {sums} FROM usage WHERE is_node = :is_node AND slot >= :since GROUP BY 1"
    rows = connection.execute(query, {"since": since, "is_node": by == "node"})
    return {str(key): Usage(*figures) for key, *figures in rows}
