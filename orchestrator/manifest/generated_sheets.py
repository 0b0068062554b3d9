"""Reads and checks a sheet that a task has written, for the tasks that sweep over it with `from`."""

from collections.abc import Mapping

from orchestrator.manifest.findings import Findings
from orchestrator.manifest.sheets import read_sheet, sheet_error
from orchestrator.manifest.sweep_checks import check_items, columns_named
from orchestrator.model.errors import UserError, suggest
from orchestrator.model.protocol.parent_lists import MAX_LISTED
from orchestrator.model.records.pairing_checks import unpaired_items, unpaired_keys
from orchestrator.model.spec.dependencies import parent_names, sheet_writer
from orchestrator.model.spec.specs import SHEETS, Document, task_spec
from orchestrator.model.spec.sweeps import Item, generated_name, listed_sweep, parse_sweep
from orchestrator.model.values import as_list
from orchestrator.placeholders.program import CompiledProgram, Setting, holes_of

_ERRORS_SHOWN = 3


def read_generated_sheet(job: Document, writer: str, name: str, data: bytes) -> Document:
    """Returns the items in a file that a task of this job spec wrote. Raises UserError if it cannot be swept over."""
    readers = readers_of(job, writer, name)
    findings = Findings(name, data)
    sheet = read_sheet(findings, columns_named(readers, job), may_be_empty=True)
    if sheet and len(sheet.lines) > MAX_LISTED:
        message = f"{name} has {len(sheet.lines):,} items; the limit is {MAX_LISTED:,}"
        raise UserError(message, "let each sub-task do more of the work")
    if sheet and sheet.lines:
        lines = sheet.lines
        for key in dict.fromkeys(tuple(as_list(task["sweep"].get("key"))) for task in readers):
            check_items(
                listed_sweep(sheet.data, list(key)),
                lines.__getitem__,
                report_key=lambda *problem: sheet_error(findings, 1, *problem),
                report_item=lambda position, *problem: sheet_error(findings, lines[position], *problem),
            )
    if sheet and sheet.lines and not findings.has_errors:
        _check_columns(readers, job, listed_sweep(sheet.data, []).item_at(0), findings)
    if errors := [found for found in findings.in_file_order() if found.severity == "error"]:
        shown = errors[:_ERRORS_SHOWN]
        raise UserError("; ".join(f"{name}:{one.line}: {one.message} [{one.code}]" for one in shown), shown[0].help)
    assert sheet
    return sheet.data if sheet.lines else {"values": []}


def readers_of(job: Document, writer: str, name: str) -> list[Document]:
    """Returns the tasks of a job spec that sweep over a file which this task writes."""
    return [task for task in job["tasks"] if sheet_writer(task) == writer and task["sweep"]["file"] == name]


def check_links(document: Document, written: Mapping[str, Document]) -> None:
    """Makes the checks on `each` that had to wait for these sheets, which go by `generated_name`. Raises UserError."""
    spec = document["spec"]
    tasks = {task["name"]: task for task in spec["tasks"]}
    sheets = spec.get(SHEETS, {}) | dict(written)
    for child in tasks.values():
        for parent in map(tasks.__getitem__, parent_names(child, "each")):
            awaited = {
                generated_name(writer, task["sweep"]["file"])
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


def _check_columns(readers: list[Document], job: Document, first_item: Item, findings: Findings) -> None:
    """Reports each column that a task cannot do without, and that the sheet lacks."""
    columns = first_item if isinstance(first_item, dict) else {}
    for task in readers:
        compiled = CompiledProgram(task_spec(task, job).program, Setting("", 1, None, task["name"], ""))
        holes = (hole for pieces in compiled.fields.values() for hole in holes_of(pieces))
        for name, column in (lookup for hole in holes for lookup in hole.expression.required):
            if name == "item" and column not in columns:
                remedy = suggest(column, columns) if columns else "only a .csv or .tsv file has columns"
                sheet_error(
                    findings, 1, "placeholder", f'there is no column "{column}", which {task["name"]} uses', remedy
                )
