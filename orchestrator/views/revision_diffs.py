"""What one revision of a job changed: its manifest line by line, and its sheets row by row."""

import difflib
from collections import Counter
from itertools import islice, takewhile
from operator import eq
from typing import Any, Literal, NamedTuple

import msgspec

from orchestrator.model.records.jobs import JobRecord
from orchestrator.model.spec.item_types import as_written
from orchestrator.model.spec.specs import SHEETS, Document, without_sheets
from orchestrator.model.spec.sweeps import item_text
from orchestrator.store.reader import Reader
from orchestrator.views.formats import as_yaml
from orchestrator.views.revisions import manifest_at

LARGEST_MANIFEST = 100_000  # bytes; YAML is slow to write, and slower to compare
_CONTEXT = 3
_MOST_LINES_ALIGNED = 400
_MOST_ROWS = 200  # of each kind


class Line(NamedTuple):
    kind: Literal["same", "removed", "added", "gap"]
    text: str


class Diff(NamedTuple):
    title: str
    lines: list[Line] | None  # None if it is too large to compare


def diffs_of(reader: Reader, job: JobRecord, revision: int) -> list[Diff]:
    """Compares a revision with the one before it. Parts that did not change are left out."""
    old = manifest_at(reader, job, revision - 1, with_sheets=True)
    new = manifest_at(reader, job, revision, with_sheets=True)
    diffs = [Diff("Manifest", _manifest_lines(without_sheets(as_written(old)), without_sheets(as_written(new))))]
    old_sheets = old["spec"].get(SHEETS, {})
    new_sheets = new["spec"].get(SHEETS, {})
    for name in new_sheets | old_sheets:
        if old_sheets.get(name) != new_sheets.get(name):
            diffs.append(Diff(name, _unordered_lines(_rows(old_sheets.get(name)), _rows(new_sheets.get(name)), "rows")))
    return [diff for diff in diffs if diff.lines != []]


def _manifest_lines(old: Document, new: Document) -> list[Line] | None:
    if old == new:
        return []
    if max(len(msgspec.json.encode(document)) for document in (old, new)) > LARGEST_MANIFEST:
        return None
    before = as_yaml(old).splitlines()
    after = as_yaml(new).splitlines()
    # The search for the least change can take cubic time, so it gets only the lines between the common start and end.
    start = max(_common_length(before, after) - _CONTEXT, 0)
    end = max(_common_length(before[start:][::-1], after[start:][::-1]) - _CONTEXT, 0)
    before = before[start : len(before) - end]
    after = after[start : len(after) - end]
    if max(len(before), len(after)) > _MOST_LINES_ALIGNED:
        return _unordered_lines(before, after, "lines")
    lines: list[Line] = []
    for group in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT):
        if lines:
            lines.append(Line("gap", "…"))
        for change, old_start, old_end, new_start, new_end in group:
            lines += [Line("same" if change == "equal" else "removed", text) for text in before[old_start:old_end]]
            if change != "equal":
                lines += [Line("added", text) for text in after[new_start:new_end]]
    return lines


def _common_length(one: list[str], other: list[str]) -> int:
    return sum(1 for _ in takewhile(bool, map(eq, one, other)))


def _rows(sheet: Document | None) -> list[str]:
    if sheet is None:
        return []
    if "values" in sheet:
        return list(map(item_text, sheet["values"]))
    rows: list[list[Any]] = [sheet["columns"], *sheet["rows"]]
    return [", ".join(map(str, row)) for row in rows]


def _unordered_lines(old: list[str], new: list[str], noun: str) -> list[Line]:
    """Lists the lines or rows that went and came, whatever their order, which takes no longer than to read them."""
    lines = _some("removed", Counter(old) - Counter(new), noun) + _some("added", Counter(new) - Counter(old), noun)
    return lines or [Line("gap", f"The {noun} are the same, in another order.")]


def _some(kind: Literal["removed", "added"], rows: Counter[str], noun: str) -> list[Line]:
    lines = [Line(kind, row) for row in islice(rows.elements(), _MOST_ROWS)]
    if more := rows.total() - len(lines):
        lines.append(Line("gap", f"{more:,} more {noun} were {kind}."))
    return lines
