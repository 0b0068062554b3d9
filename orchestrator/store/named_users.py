"""Finds the users whom the stored jobs name."""

import sqlite3

# Each is a table, one of its columns of JSON, and the path to a user's name in that.
_PLACES = [
    ("jobs", "record", "$.source.submitter"),
    ("forms", "declared", "$.spec.owner"),
    ("forms", "admitted", "$.spec.owner"),
    ("forms", "overrides", "$.priority.by"),
]


def named_users(connection: sqlite3.Connection) -> set[str]:
    """Returns every user who owns a job, has submitted one, is named as one's owner, or has set one's priority."""
    names = {owner for (owner,) in connection.execute("SELECT DISTINCT owner FROM jobs")}
    for table, column, path in _PLACES:
        query = f"SELECT DISTINCT json_extract({column}, ?) FROM {table} WHERE json_valid({column})"
        names.update(name for (name,) in connection.execute(query, (path,)))
    return {name for name in names if name and isinstance(name, str)}
