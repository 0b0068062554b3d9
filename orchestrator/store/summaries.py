"""Queries that SQLite sums, sorts or pages itself, so that a long history or a huge sweep stays out of Python."""

import sqlite3

from msgspec import Struct
from msgspec.json import decode, encode

from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.records.usage import Usage
from orchestrator.store import job_search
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

HELD = "Held"  # a filter like a state, although a held job is Queued or Running

_IS_HELD = '(ended_at IS NULL AND instr(record, \'"reason":"Held"\'))'
_USAGE_GROUPS = {"owner": "name", "node": "name", "project": "project", "slot": "slot"}


class JobPage(Struct):
    jobs: list[JobRecord]
    counts: dict[str, int]  # by state, of all that match in other ways. A held job is also counted under HELD


class FailureGroup(Struct):
    """Sub-tasks whose latest attempts failed alike. Some may since have been queued again, or removed."""

    task_id: int
    subtasks: list[int]


def job_page(
    connection: sqlite3.Connection, states: str, owner: str, search: str, sort: str, offset: int, limit: int
) -> JobPage:
    """Returns one page of the jobs that match. `states` is a comma-separated list; an empty filter matches all."""
    tests = ["purged = 0"]
    given: dict[str, object] = {"owner": owner, "states": f",{states},", "offset": offset, "limit": limit}
    if owner:
        tests.append("owner = :owner")
    if search:
        tests.append("id IN (SELECT value FROM json_each(:found))")
        given["found"] = encode(job_search.matching_ids(connection, search)).decode()
    matches = " AND ".join(tests)
    counts = dict(connection.execute(f"SELECT state, count(*) FROM jobs WHERE {matches} GROUP BY state", given))
    (counts[HELD],) = connection.execute(f"SELECT count(*) FROM jobs WHERE {matches} AND {_IS_HELD}", given).fetchone()
    if states:
        or_held = f" OR {_IS_HELD}" if HELD in states.split(",") else ""
        matches += f" AND (instr(:states, ',' || state || ','){or_held})"
    if sort.removeprefix("-") == "id" and not (states or owner or search):
        matches = "+purged = 0"  # the plus makes SQLite read one page in the table's order, and not sort an index
    direction = "DESC" if sort.startswith("-") else "ASC"
    order = f"{SORTS[sort.removeprefix('-')]} {direction} NULLS LAST, id {direction}"
    query = f"SELECT id FROM jobs WHERE {matches} ORDER BY {order} LIMIT :limit OFFSET :offset"
    one = "SELECT id, record FROM jobs WHERE id = ?"
    rows = (connection.execute(one, row).fetchone() for row in connection.execute(query, given))
    return JobPage([job_record(connection, *row) for row in rows], counts)


def failure_groups(connection: sqlite3.Connection, job_id: int, limit: int) -> list[FailureGroup]:
    """Groups a job's failed attempts by task, reason, exit code, node and last line, with the largest group first."""
    query = (
        "SELECT task_id, json_group_array(subtask) FROM attempts INDEXED BY failures"
        " WHERE job_id = ? AND failure IS NOT NULL GROUP BY task_id, failure"
        " ORDER BY count(*) DESC, task_id, min(subtask) LIMIT ?"
    )
    return [FailureGroup(task_id, decode(numbers)) for task_id, numbers in connection.execute(query, (job_id, limit))]


def failures_like(connection: sqlite3.Connection, job_id: int, task_id: int, subtask: int) -> list[int]:
    """Returns the sub-tasks of a task whose latest attempts failed as this one's did."""
    own = "SELECT failure FROM attempts WHERE (job_id, task_id, subtask) = (:job, :task, :subtask) ORDER BY number DESC"
    query = "SELECT subtask FROM attempts INDEXED BY failures WHERE (job_id, task_id) = (:job, :task)"
    query += f" AND failure = ({own})"
    return [number for (number,) in connection.execute(query, {"job": job_id, "task": task_id, "subtask": subtask})]


def usage_since(connection: sqlite3.Connection, since: int, by: str) -> dict[str, Usage]:
    """Sums the usage since a time, by owner, node, project or time slot."""
    special = {"longest_wait": "max(longest_wait)", "core_seconds": "sum(core_seconds + cores * (slot - :since))"}
    sums = ", ".join(special.get(column, f"sum({column})") for column in USAGE_COLUMNS)
    query = f"SELECT {_USAGE_GROUPS[by]}, {sums} FROM usage WHERE is_node = :is_node AND slot >= :since GROUP BY 1"
    rows = connection.execute(query, {"since": since, "is_node": by == "node"})
    return {str(key): Usage(*figures) for key, *figures in rows}
