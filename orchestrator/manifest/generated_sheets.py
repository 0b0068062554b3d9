"""Reads and checks a sheet that a task has written, for the tasks that sweep over it with `from`."""

from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.manifest.findings import Findings
from orchestrator.manifest.job_sheets import columns_named, grouped
from orchestrator.manifest.row_filters import RowFilters
from orchestrator.manifest.sheet_sources import carried_sheet
from orchestrator.manifest.sheets import NO_COLUMNS, Sheet, read_sheet, sheet_error
from orchestrator.manifest.sweep_checks import check_items
from orchestrator.manifest.tables.rows import Unreadable
from orchestrator.model.diagnostics import Diagnostic
from orchestrator.model.errors import UserError, suggest
from orchestrator.model.protocol.parent_lists import MAX_LISTED
from orchestrator.model.records.pairing_checks import unpaired_items, unpaired_keys
from orchestrator.model.spec.dependencies import parent_names, sheet_writer
from orchestrator.model.spec.sheet_names import sheet_name, whole_sheet_name
from orchestrator.model.spec.specs import SHEETS, Document, task_spec
from orchestrator.model.spec.sweeps import Item, generated_name, listed_sweep, parse_sweep
from orchestrator.model.values import as_list
from orchestrator.placeholders.program import CompiledProgram, Setting, holes_of

_ERRORS_SHOWN = 3
_MAX_UNPACKED_SIZE = 8 * 2**20  # as for the file itself, since the controller waits while it is parsed


class GeneratedSheets(NamedTuple):
    by_name: dict[str, Document]  # by `sheet_name`
    warnings: list[str]


def read_generated_sheets(job: Document, writer: str, file: str, data: bytes) -> GeneratedSheets:
    """Returns the items in a file that a task of this job spec wrote, as each sweep reads them.

    Raises UserError if it cannot be swept over.
    """
    sheets: dict[str, Document] = {}
    warnings: list[str] = []
    filters = RowFilters(job)
    for readers in readings_of(job, writer, file).values():
        findings = Findings(file, data)
        named = columns_named(readers, job)
        sheet = read_sheet(findings, readers[0]["sweep"], named, may_be_empty=True, size_limit=_MAX_UNPACKED_SIZE)
        _raise_errors(findings)
        assert sheet
        sheets |= _checked_parts(job, readers, sheet, findings, filters)
        warnings += (f"{_described(warning)} ({warning.help})" for warning in findings.in_file_order())
    return GeneratedSheets(sheets, list(dict.fromkeys(warnings)))


def reread_generated_sheet(job: Document, readers: list[Document], saved: Document) -> dict[str, Document]:
    """Returns what `read_generated_sheets` would for the readers of a sheet that is saved. Raises UserError."""
    try:
        sheet = carried_sheet(saved, columns_named(readers, job))
    except Unreadable as error:
        raise UserError(error.message, error.remedy) from None
    return _checked_parts(job, readers, sheet, Findings(readers[0]["sweep"]["file"], b""), RowFilters(job))


def readings_of(job: Document, writer: str, file: str) -> dict[str, list[Document]]:
    """Returns the tasks of a job spec that sweep over a file which this task writes, by `whole_sheet_name`."""
    readers = (task for task in job["tasks"] if sheet_writer(task) == writer and task["sweep"]["file"] == file)
    return grouped(readers, lambda task: whole_sheet_name(task["sweep"]))


def check_links(document: Document, written: Mapping[str, Document]) -> None:
    """Makes the checks on `each` that had to wait for these sheets, which go by `generated_name`. Raises UserError."""
    spec = document["spec"]
    tasks = {task["name"]: task for task in spec["tasks"]}
    sheets = spec.get(SHEETS, {}) | dict(written)
    for child in tasks.values():
        for parent in map(tasks.__getitem__, parent_names(child, "each")):
            awaited = {
                generated_name(writer, sheet_name(task["sweep"]))
                for task in (child, parent)
                if (writer := sheet_writer(task))
            }
            if not awaited or not awaited <= written.keys():
                continue
            own = parse_sweep(child["sweep"], sheets)
            theirs = parse_sweep(parent["sweep"], sheets)
            if own.size and (fault := unpaired_keys(own, theirs) or unpaired_items(own, theirs)):
                message = f'{child["name"]} cannot follow "{parent["name"]}" item by item: {fault.why}'
                raise UserError(message, fault.remedy)


def _checked_parts(
    job: Document, readers: list[Document], whole: Sheet, findings: Findings, filters: RowFilters
) -> dict[str, Document]:
    """Returns a sheet and each part of it that a reader's `where` selects, by `sheet_name`."""
    if len(whole.lines) > MAX_LISTED:
        message = f"{findings.path} has {len(whole.lines):,} items; the limit is {MAX_LISTED:,}"
        raise UserError(message, "let each sub-task do more of the work")
    if not whole.lines:
        whole = Sheet({"values": []}, [])
    sheets = {whole_sheet_name(readers[0]["sweep"]): whole.data}
    for name, tasks in grouped(readers, lambda task: sheet_name(task["sweep"])).items():
        sweep = tasks[0]["sweep"]
        part = filters.apply(sweep, whole) if "where" in sweep else whole
        if part.lines:
            _check_keys(tasks, part, findings)
            _raise_errors(findings)
            _check_columns(tasks, job, listed_sweep(part.data, []).item_at(0), findings)
            _raise_errors(findings)
        sheets[name] = part.data
    return sheets


def _raise_errors(findings: Findings) -> None:
    if errors := [found for found in findings.in_file_order() if found.severity == "error"]:
        shown = errors[:_ERRORS_SHOWN]
        raise UserError("; ".join(map(_described, shown)), shown[0].help)


def _described(diagnostic: Diagnostic) -> str:
    return f"{diagnostic.file}:{diagnostic.line}: {diagnostic.message} [{diagnostic.code}]"


def _check_keys(readers: list[Document], sheet: Sheet, findings: Findings) -> None:
    for key in dict.fromkeys(tuple(as_list(task["sweep"].get("key"))) for task in readers):
        check_items(
            listed_sweep(sheet.data, list(key)),
            sheet.lines.__getitem__,
            report_key=lambda *problem: sheet_error(findings, 1, *problem),
            report_item=lambda position, *problem: sheet_error(findings, sheet.lines[position], *problem),
        )


def _check_columns(readers: list[Document], job: Document, first_item: Item, findings: Findings) -> None:
    """Reports each column that a task cannot do without, and that the sheet lacks."""
    columns = first_item if isinstance(first_item, dict) else {}
    for task in readers:
        compiled = CompiledProgram(task_spec(task, job).program, Setting("", 1, None, task["name"], ""))
        holes = (hole for pieces in compiled.fields.values() for hole in holes_of(pieces))
        for name, column in (lookup for hole in holes for lookup in hole.expression.required):
            if name == "item" and column not in columns:
                remedy = suggest(column, columns) if columns else NO_COLUMNS
                sheet_error(
                    findings, 1, "placeholder", f'there is no column "{column}", which {task["name"]} uses', remedy
                )
