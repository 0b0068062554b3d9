"""Where a manifest's sheets come from: files, the matches of a glob, or the rows that a stored job already has."""

import errno
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from orchestrator.manifest.sheets import Sheet
from orchestrator.manifest.tables.columns import spelled_columns
from orchestrator.manifest.tables.rows import fail


class GlobResult(NamedTuple):
    paths: list[str]  # sorted, and relative to the manifest's folder unless the glob is absolute
    vanished: Sequence[str] = ()  # folders that have gone, and whose files are still among the paths


# From a file's name as the manifest gives it, and the job's `owner`, to its bytes. It raises OSError.
SheetSource = Callable[[str, str | None], bytes]
# Likewise, from a glob to the files that it matches.
GlobSource = Callable[[str, str | None], GlobResult]


def no_sheets(name: str, owner: str | None) -> bytes:
    raise OSError(errno.ENOENT, "only a manifest in a file can name a new sheet, or read one in a new way")


def no_globs(pattern: str, owner: str | None) -> GlobResult:
    raise OSError(errno.ENOENT, "only a manifest in a file can name a new glob")


class SheetSources:
    """A `SheetSource` that can also match globs.

    `carried` are the sheets that came with a job's document, by `sheet_name`. They stand in for their files.
    """

    def __init__(self, read: SheetSource, match: GlobSource = no_globs, carried: Mapping[str, Any] = {}) -> None:
        self._read = read
        self.match = match
        self.carried = carried

    def __call__(self, name: str, owner: str | None) -> bytes:
        return self._read(name, owner)

    @staticmethod
    def of(source: SheetSource) -> "SheetSources":
        return source if isinstance(source, SheetSources) else SheetSources(source)


class _List(msgspec.Struct, forbid_unknown_fields=True):
    values: list[str]


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    columns: list[str]
    rows: list[list[str]]


def carried_sheet(data: Any, named: list[str]) -> Sheet:
    """Checks a sheet that has been read before, and spells its columns as `named` does. Raises Unreadable.

    It may have come in a request, and so may hold anything.
    """
    try:
        if isinstance(data, dict) and "values" in data:
            values = msgspec.convert(data, _List).values
            _refuse_nul(values)
            return Sheet({"values": values}, range(1, len(values) + 1))
        table = msgspec.convert(data, _Table)
    except msgspec.ValidationError as error:
        fail(1, f"the job's copy of the sheet is malformed: {error}", "submit the job from its files")
    if not table.columns or any(len(row) != len(table.columns) for row in table.rows):
        fail(1, "the job's copy of the sheet has rows that do not fit its columns", "submit the job from its files")
    _refuse_nul([*table.columns, *map("".join, table.rows)])
    columns = spelled_columns(table.columns, named, 1)
    return Sheet({"columns": columns, "rows": table.rows}, range(2, len(table.rows) + 2))


def _refuse_nul(texts: list[str]) -> None:
    if "\0" in "".join(texts):
        fail(1, "the job's copy of the sheet holds a NUL character", "submit the job from its files")
