"""Reads a job's sheets into it, and checks its sweeps."""

import errno
import posixpath
from collections.abc import Callable, Hashable
from functools import partial

from orchestrator.manifest.findings import Findings
from orchestrator.manifest.sheets import MAX_SHEET_SIZE, Sheet, read_sheet, sheet_error
from orchestrator.manifest.task_site import TaskSite
from orchestrator.manifest.yaml_tree import Path
from orchestrator.model.errors import UserError, suggest
from orchestrator.model.spec.dependencies import sheet_writer
from orchestrator.model.spec.specs import NODE_TASKS, Document, names_read, sheet_of
from orchestrator.model.spec.sweeps import (
    ListedSweep,
    MatrixSweep,
    Sweep,
    SweepTooLarge,
    TableSweep,
    ValuesSweep,
    folded,
    item_shown,
    parse_sweep,
)
from orchestrator.model.values import as_list

# From a sheet's name as the manifest gives it, and the job's `owner`, to its bytes. It raises OSError.
SheetSource = Callable[[str, str | None], bytes]


def no_sheets(name: str, owner: str | None) -> bytes:
    raise OSError(errno.ENOENT, "only a manifest in a file can name a new sheet")


class Sheets:
    """The sheets of one job. Each is read once, for all the tasks that name it."""

    def __init__(self, sites: list[TaskSite], source: SheetSource) -> None:
        self._sheets: dict[str, tuple[Sheet, Findings]] = {}
        self._checked: dict[tuple[str, ...], bool] = {}
        users: dict[str, list[TaskSite]] = {}
        for site in sites:
            if name := sheet_of(site.declared):
                users.setdefault(name, []).append(site)
        for name, some in users.items():
            self._read(name, some, source)
        self.data: Document = {name: sheet.data for name, (sheet, _) in self._sheets.items()}

    def check(self, site: TaskSite, name: str, sweep: ListedSweep) -> bool:
        if (name, *sweep.key) not in self._checked:
            sheet, findings = self._sheets[name]
            self._checked[name, *sweep.key] = check_items(
                sweep,
                sheet.lines.__getitem__,
                partial(site.error, ("sweep", "key")),
                lambda position, *problem: sheet_error(findings, sheet.lines[position], *problem),
            )
            site.findings.include(findings)
        return self._checked[name, *sweep.key]

    def _read(self, name: str, sites: list[TaskSite], source: SheetSource) -> None:
        first = sites[0]
        try:
            data = source(name, first.job.get("owner"))
        except OSError as error:
            remedy = "check the path, which starts from the manifest's folder, and its permissions"
            if "*" in name:
                remedy = f"it names one file; to sweep over files, list them: ls {name} > list.txt"
            first.error(("sweep", "file"), "unreadable", f'"{name}" cannot be read: {error.strerror}', remedy)
            return
        if len(data) > MAX_SHEET_SIZE:
            message = f'"{name}" is larger than {MAX_SHEET_SIZE // 2**20} MiB'
            first.error(("sweep", "file"), "limit", message, "split it over several jobs")
            return
        findings = Findings(posixpath.normpath(posixpath.join(posixpath.dirname(first.findings.path), name)), data)
        if sheet := read_sheet(findings, columns_named([site.declared for site in sites], first.job)):
            self._sheets[name] = sheet, findings
        first.findings.include(findings)


def columns_named(tasks: list[Document], job: Document) -> list[str]:
    """Returns the columns that these tasks use of the sheet which they sweep over."""
    read = [column for task in tasks for column in names_read("item", task, job) if column]
    return read + [column for task in tasks for column in as_list(task["sweep"].get("key"))]


def checked_sweep(site: TaskSite, sheets: Sheets) -> Sweep | None:
    """Checks a task's sweep and returns it, or None if the task has none that can be used."""
    task = site.declared
    name = sheet_of(site.declared)
    if task.get("type") == "Basic" and "sweep" in task:
        site.error(("type",), "invalid-value", "a Basic task cannot have a sweep", "remove type, or the sweep")
    if "sweep" not in task or task.get("type") in NODE_TASKS or (name and name not in sheets.data):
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
        is_sound = sheets.check(site, name, sweep) if name else _check_written(site, ("sweep", "values"), sweep)
        return sweep if is_sound else None
    return sweep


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
    fields = sweep.item_at(0) if isinstance(sweep.item_at(0), dict) else {}
    spelling = {folded(name): name for name in fields} if isinstance(sweep, TableSweep) else {}
    key = [spelling.get(folded(name), name) for name in sweep.key]
    if unknown := [name for name in key if name not in fields]:
        plain = "remove key, as a plain value is known by itself; only a .csv or .tsv file has columns"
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
