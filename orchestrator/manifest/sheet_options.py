"""Checks the fields of a sweep that say how its items are read, before any file is opened."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.manifest.row_filters import check_where
from orchestrator.manifest.sheets import is_workbook
from orchestrator.manifest.tables.text import check_encoding
from orchestrator.manifest.task_site import TaskSite
from orchestrator.model.errors import UserError
from orchestrator.model.spec.sheet_names import READING_OPTIONS
from orchestrator.model.spec.specs import Document


def check_sheet_options(site: TaskSite) -> bool:
    """Reports what is wrong with a task's options for reading items, and says whether they are sound."""
    sweep = site.declared.get("sweep")
    if not isinstance(sweep, dict):
        return True
    faults = dict(_misplaced(sweep))
    for field, check in _CHECKS.items():
        if field in sweep and field not in faults:
            try:
                check(sweep[field])
            except UserError as error:
                faults[field] = error
    for field, fault in faults.items():
        site.error(("sweep", field), "invalid-value", fault.message, fault.remedy)
    return not faults


def _misplaced(sweep: Document) -> Iterator[tuple[str, UserError]]:
    """Yields each field that does not suit the sweep's form, or its kind of file."""
    if "file" not in sweep:
        for field in READING_OPTIONS:
            if field in sweep:
                yield field, UserError(f"{field} is only for a sweep over a file", "remove it")
        if "where" in sweep and "glob" not in sweep:
            yield "where", UserError("where is only for a sweep over a file or a glob", "remove it")
        if "key" in sweep and "glob" in sweep:
            yield "key", UserError("a glob has no key, as each file is known by its path", "remove key")
    elif is_workbook(sweep["file"]):
        if "encoding" in sweep:
            yield "encoding", UserError("a workbook states its own encoding", "remove encoding")
    elif "sheet" in sweep:
        yield "sheet", UserError("sheet is only for an .xlsx file", "for a part such as [Data], use section")


def _check_columns(columns: list[str]) -> None:
    for name, times in Counter(columns).items():
        if times > 1:
            raise UserError(f'two columns are named "{name}"', "rename one of them")


def _check_comment(start: str) -> None:
    if start.lower() != "none" and (start[0].isalnum() or start[0].isspace() or start[0] == '"'):
        raise UserError(f'a comment cannot start with "{start[:80]}"', 'write comment: "#", or comment: none')


def _check_glob(pattern: str) -> None:
    if "\0" in pattern:  # the system refuses to look such a name up
        raise UserError("text cannot hold a NUL character", "remove it")
    if "{{" in pattern:
        raise UserError("a glob cannot have placeholders", "write it out; to choose among its files, use where")
    if pattern.endswith("/"):
        remedy = "match a file in each folder, as in runs/*/done, and use {{ item | dirname }}"
        raise UserError("a glob matches files, and not folders", remedy)


_CHECKS: dict[str, Callable[[Any], None]] = {
    "columns": _check_columns,
    "comment": _check_comment,
    "encoding": check_encoding,
    "glob": _check_glob,
    "where": check_where,
}
