"""Finds the jobs that a search matches. Letter case and accents make no difference."""

import sqlite3
from functools import cache

from msgspec.json import decode

from orchestrator.model.targets import as_job_id
from orchestrator.model.values import searchable


def matching_ids(connection: sqlite3.Connection, search: str) -> list[int]:
    """Matches `#ID`; or a label, as `KEY=VALUE`; or else an id, or part of a name, a project or a label's value."""
    if search.startswith("#") and (job_id := as_job_id(search[1:].strip())) is not None:
        return [job_id]
    wanted = searchable(search)
    # Names are ASCII, for which SQLite's own `lower` will do.
    query = "SELECT json_group_array(id) FROM jobs WHERE instr(lower(name), ?)"
    (named,) = connection.execute(query, (wanted,)).fetchone()
    found = decode(named, type=list[int])
    if (job_id := as_job_id(search)) is not None:
        found.append(job_id)
    return found + _in_project(connection, wanted) + _with_label(connection, wanted)


def _in_project(connection: sqlite3.Connection, wanted: str) -> list[int]:
    query = "SELECT project, json_group_array(id) FROM jobs WHERE project != '' GROUP BY project"
    matching = (ids for project, ids in connection.execute(query) if wanted in searchable(project))
    return [job_id for ids in matching for job_id in decode(ids, type=list[int])]


def _with_label(connection: sqlite3.Connection, wanted: str) -> list[int]:
    key, is_pair, value = (part.strip() for part in wanted.partition("="))

    @cache  # the runs of one job have the same labels
    def matches(text: str) -> bool:
        labels = {searchable(name): searchable(str(label)) for name, label in decode(text).items()}
        return labels.get(key) == value if is_pair else any(wanted in label for label in labels.values())

    query = """SELECT job_id, json_extract(metadata, '$.labels') FROM forms WHERE instr(metadata, '"labels":{')"""
    return [job_id for job_id, labels in connection.execute(query) if matches(labels)]
