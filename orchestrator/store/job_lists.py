"""Lists of jobs that a client reads in pieces while they change, with the times at which each was made and changed."""

import sqlite3
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.json import decode, encode

from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.hpc_names import GIVEN_NAME
from orchestrator.model.states import State
from orchestrator.store.job_rows import job_record

_Whole = Annotated[int, Meta(ge=0, lt=2**62)]
SortKey = float | str

_EVENT_TIME = "coalesce((SELECT time FROM events WHERE job_id = jobs.id ORDER BY id {} LIMIT 1), submitted_at)"
_CREATED_AT = f"min(submitted_at, {_EVENT_TIME.format('ASC')})"
_CHANGED_AT = f"coalesce(ended_at, max(submitted_at, coalesce(started_at, 0), {_EVENT_TIME.format('DESC')}))"
_GIVEN_NAME = f"""(SELECT json_extract(metadata, '$.labels."{GIVEN_NAME}"') FROM forms WHERE job_id = jobs.id)"""
# None of these is ever NULL, so that a key and an id always say where a list is to go on.
_SORTS = {
    **{name: name for name in ("id", "owner", "priority", "progress")},
    **{name: f"lower({name})" for name in ("project", "template")},
    "name": f"lower(substr(coalesce({_GIVEN_NAME}, name), 1, 128))",
    "state": f"instr(',{','.join(State)},', ',' || state || ',')",
    "created": _CREATED_AT,
    "submitted": "submitted_at",
    "started": "coalesce(started_at, 0)",
    "ended": "coalesce(ended_at, 0)",
    "changed": _CHANGED_AT,
}
_CHANGED_SINCE = (
    "id IN (SELECT id FROM jobs WHERE purged = 0 AND ended_at >= :since"
    f" UNION ALL SELECT id FROM jobs WHERE purged = 0 AND ended_at IS NULL AND {_CHANGED_AT} >= :since)"
)
_ASKS_FOR_GROUP = (
    "EXISTS (SELECT 1 FROM forms, json_each(coalesce(admitted, declared), '$.spec.nodeGroups')"
    " WHERE job_id = jobs.id AND lower(value) = lower(:group))"
)


class JobSelection(Struct, frozen=True):
    """Which jobs to list, and in what order. A filter that is None matches all."""

    ids: list[_Whole] | None = None  # these are listed even if they have been purged
    states: list[str] | None = None
    owners: list[str] | None = None
    node_group: str | None = None
    changed_since: float | None = None
    sort: str = "id"
    is_descending: bool = False
    after: tuple[SortKey, _Whole] | None = None  # the sort key and the id of the last job that has been read
    offset: _Whole = 0
    limit: _Whole = 1
    is_counted: bool = False


class ListedJob(Struct):
    record: JobRecord
    created_at: float
    changed_at: float  # its end, or else its latest event
    sort_key: SortKey


class JobList(Struct):
    jobs: list[ListedJob]
    total: int | None  # of all that match, if they were to be counted


def job_list(connection: sqlite3.Connection, selection: JobSelection) -> JobList:
    matches, given = _conditions(selection)
    total = None
    if selection.is_counted:
        (total,) = connection.execute(f"SELECT count(*) FROM jobs WHERE {matches}", given).fetchone()
    if matches == "purged = 0":
        matches = "+purged = 0"  # the plus makes SQLite read one page in the table's order, and not sort an index
    key = _SORTS[selection.sort]
    direction, beyond = ("DESC", "<") if selection.is_descending else ("ASC", ">")
    order = f"id {direction}" if key == "id" else f"{key} {direction}, id {direction}"
    if selection.after:
        given["key"], given["id"] = selection.after
        matches += f" AND id {beyond} :id" if key == "id" else f" AND ({key}, id) {beyond} (:key, :id)"
    query = f"SELECT id, {key} FROM jobs WHERE {matches} ORDER BY {order} LIMIT :limit OFFSET :offset"
    jobs = []
    for job_id, sort_key in connection.execute(query, given | {"limit": selection.limit, "offset": selection.offset}):
        one = f"SELECT record, {_CREATED_AT}, {_CHANGED_AT} FROM jobs WHERE id = ?"
        record, created_at, changed_at = connection.execute(one, (job_id,)).fetchone()
        jobs.append(ListedJob(job_record(connection, job_id, record), created_at, changed_at, sort_key))
    return JobList(jobs, total)


def _conditions(selection: JobSelection) -> tuple[str, dict[str, object]]:
    """Returns the selection's filters as SQL, and the values of its parameters."""
    is_by_id = selection.ids is not None or selection.changed_since is not None
    tests = ["1" if is_by_id else "purged = 0"]
    given: dict[str, object] = {"since": selection.changed_since, "group": selection.node_group}
    for column, wanted in (("id", selection.ids), ("state", selection.states), ("owner", selection.owners)):
        if wanted is not None:
            tests.append(f"{column} IN (SELECT value FROM json_each(:{column}s))")
            given[f"{column}s"] = encode(wanted).decode()
    if selection.changed_since is not None:
        tests.append(_CHANGED_SINCE)
    if selection.node_group is not None:
        tests.append(_ASKS_FOR_GROUP)
    return " AND ".join(tests), given


def ended_since(connection: sqlite3.Connection, job_id: int, since: float) -> dict[int, list[int]]:
    """Returns the numbers of the sub-tasks that have had an attempt end since a time, by their task's id."""
    query = "SELECT task_id, json_group_array(subtask) FROM attempts"
    query += " WHERE job_id = ? AND json_extract(record, '$.ended_at') >= ? GROUP BY task_id"
    return {task_id: decode(numbers) for task_id, numbers in connection.execute(query, (job_id, since))}
