"""Reads and checks a sheet that a task has written, for the tasks that sweep over it with `from`."""

from orchestrator.manifest.findings import Findings
from orchestrator.manifest.sheets import read_sheet, sheet_error
from orchestrator.manifest.sweep_checks import check_items, columns_named
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.parent_lists import MAX_LISTED
from orchestrator.model.spec.dependencies import sheet_writer
from orchestrator.model.spec.specs import Document
from orchestrator.model.spec.sweeps import listed_sweep
from orchestrator.model.values import as_list

_ERRORS_SHOWN = 3


def read_generated_sheet(job: Document, writer: str, name: str, data: bytes) -> Document:
    """Returns the items in a file that a task of this job spec wrote. Raises UserError if it cannot be swept over."""
    readers = [task for task in job["tasks"] if sheet_writer(task) == writer and task["sweep"]["file"] == name]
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
    if errors := [found for found in findings.in_file_order() if found.severity == "error"]:
        shown = errors[:_ERRORS_SHOWN]
        raise UserError("; ".join(f"{name}:{one.line}: {one.message} [{one.code}]" for one in shown), shown[0].help)
    assert sheet
    return sheet.data if sheet.lines else {"values": []}
