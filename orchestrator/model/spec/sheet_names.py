"""The names under which a job keeps the items that its sweeps have read from files.

One file gives other items when it is read with other options, so a name holds the options too. A file that is read
with none goes by its plain path. These names are stored, so their form never changes.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import json

# The fields of a sweep that say how its file is read.
READING_OPTIONS = ("sheet", "section", "encoding", "comment", "header", "columns")
SHEET_OPTIONS = (*READING_OPTIONS, "where")


def sheet_name(sweep: Mapping[str, Any]) -> str:
    """Returns the name of the items that a sweep with `file` or `glob` runs."""
    return _name(sweep, SHEET_OPTIONS)


def whole_sheet_name(sweep: Mapping[str, Any]) -> str:
    """Returns the name of all that a sweep reads, including the items that its `where` leaves out."""
    return _name(sweep, READING_OPTIONS)


def _name(sweep: Mapping[str, Any], fields: tuple[str, ...]) -> str:
    options = [f"{field}: {json.encode(sweep[field]).decode()}" for field in fields if field in sweep]
    if "file" in sweep:
        path: str = sweep["file"]
    else:
        path = sweep["glob"]
        options.insert(0, "glob")
    return f"{path} ({', '.join(options)})" if options else path
