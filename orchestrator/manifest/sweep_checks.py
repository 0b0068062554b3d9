"""Checks a job's sweeps, and the items that they list or have read."""

from collections.abc import Callable, Hashable
from functools import partial

from orchestrator.manifest.job_sheets import Sheets
from orchestrator.manifest.sheet_sources import SheetSource, no_sheets
from orchestrator.manifest.sheets import sheet_error
from orchestrator.manifest.task_site import TaskSite
from orchestrator.manifest.yaml_tree import Path
from orchestrator.model.errors import UserError, suggest
from orchestrator.model.spec.column_names import spelled
from orchestrator.model.spec.dependencies import sheet_writer
from orchestrator.model.spec.specs import NODE_TASKS, sheet_of
from orchestrator.model.spec.sweeps import (
    ListedSweep,
    MatrixSweep,
    Sweep,
    SweepTooLarge,
    TableSweep,
    ValuesSweep,
    item_shown,
    parse_sweep,
)

__all__ = ["SheetSource", "Sheets", "check_items", "checked_sweep", "no_sheets"]


def checked_sweep(site: TaskSite, sheets: Sheets) -> Sweep | None:
    """Checks a task's sweep and returns it, or None if the task has none that can be used."""
    task = site.declared
    name = sheet_of(site.declared)
    if task.get("type") == "Basic" and "sweep" in task:
        site.error(("type",), "invalid-value", "a Basic task cannot have a sweep", "remove type, or the sweep")
    if "sweep" not in task or task.get("type") in NODE_TASKS or (name and name not in sheets.data):
        return None
    if not sheets.has_sound_options(site):
        return None
    try:
        sweep = parse_sweep(task["sweep"], sheets.data)
    except UserError as error:
        code = "limit" if isinstance(error, SweepTooLarge) else "invalid-value"
        site.error(("sweep",), code, error.message, error.remedy)
        return None
    if isinstance(sweep, MatrixSweep):
        for axis, items in sweep.axes:
            _check_written(site, ("sweep", "matrix", axis), ValuesSweep(items))
    elif isinstance(sweep, ListedSweep) and sheet_writer(task) is None:
        is_sound = _check_read(site, sheets, name, sweep) if name else _check_written(site, ("sweep", "values"), sweep)
        return sweep if is_sound else None
    return sweep


def _check_read(site: TaskSite, sheets: Sheets, name: str, sweep: ListedSweep) -> bool:
    if (name, *sweep.key) not in sheets.checked_keys:
        sheet, findings = sheets.by_name[name]
        sheets.checked_keys[name, *sweep.key] = check_items(
            sweep,
            sheet.lines.__getitem__,
            partial(site.error, ("sweep", "key")),
            lambda position, *problem: sheet_error(findings, sheet.lines[position], *problem),
        )
        site.findings.include(findings)
    return sheets.checked_keys[name, *sweep.key]


def _check_written(site: TaskSite, field: Path, sweep: ListedSweep) -> bool:
    return check_items(
        sweep,
        lambda position: site.node((*field, position)).at.line,
        partial(site.error, ("sweep", "key")),
        lambda position, *problem: site.error((*field, position), *problem),
    )


def check_items(
    sweep: ListedSweep,
    line_of: Callable[[int], int],
    report_key: Callable[[str, str, str], None],
    report_item: Callable[[int, str, str, str], None],
) -> bool:
    """Says whether every item has the key and no two are the same. Each fault is reported with its code and remedy."""
    if not sweep.size:
        return True
    fields = sweep.item_at(0) if isinstance(sweep.item_at(0), dict) else {}
    key = [spelled(name, fields) or name for name in sweep.key] if isinstance(sweep, TableSweep) else sweep.key
    if unknown := [name for name in key if name not in fields]:
        plain = "remove key, as a plain value is known by itself; for a file that is a table, add header: true"
        remedy = suggest(unknown[0], fields) if fields else plain
        report_key("unknown-key", f'the items have no field "{unknown[0]}"', remedy)
        return False
    if isinstance(sweep, TableSweep) and sweep.has_distinct_rows:
        return True
    seen: dict[Hashable, int] = {}
    for position in range(sweep.size):
        item = sweep.item_at(position)
        if empty := [name for name in key if not isinstance(item, dict) or item.get(name, "") == ""]:
            report_item(
                position, "missing-key", f'the item has no "{empty[0]}"', "fill it in: an item is known by its key"
            )
        elif (first := seen.setdefault(sweep.identity(item), position)) != position:
            message = f"{item_shown({name: item[name] for name in key} or item)} is in the sweep twice"
            remedy = f"remove one: an item is known by its {'key' if key else 'value'}"
            report_item(position, "duplicate-item", f"{message}, first on line {line_of(first)}", remedy)
    return len(seen) == sweep.size
