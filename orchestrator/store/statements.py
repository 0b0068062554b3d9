"""Builds the SQL statements that add rows. Their parameters are the values of the columns, in the order given."""

from collections.abc import Mapping


def insert(table: str, columns: str, verb: str = "INSERT") -> str:
    marks = ", ".join("?" for _ in columns.split(","))
    return f"{verb} INTO {table} ({columns}) VALUES ({marks})"


def replace(table: str, columns: str) -> str:
    return insert(table, columns, "REPLACE")


def upsert(table: str, key: str, updates: Mapping[str, str], unchanging: str = "") -> str:
    """Builds a statement that adds a row or, if its key is taken, sets each column of `updates` to its expression.

    The columns are the key's, then the `unchanging` ones, and then those of `updates`. In an expression, `{old}` is
    the column's stored value and `{new}` is the parameter.
    """
    columns = ", ".join(filter(None, [key, unchanging, *updates]))
    settings = [f"{name} = {value.format(old=name, new=f'excluded.{name}')}" for name, value in updates.items()]
    # SQLite before 3.35 needs the key to be named.
    return f"{insert(table, columns)} ON CONFLICT ({key}) DO UPDATE SET {', '.join(settings)}"
