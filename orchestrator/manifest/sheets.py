"""A sweep's file, as spreadsheets, programs and people save it, to its items. Every value stays text."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from orchestrator.manifest.findings import START, Findings, Position
from orchestrator.manifest.tables.columns import spelled_columns
from orchestrator.manifest.tables.headers import (
    Header,
    find_header,
    looks_like_data,
    separators_without_header,
    usual_width,
)
from orchestrator.manifest.tables.rows import MAX_SHEET_SIZE, Lines, Row, Unreadable, fail, first_rows, rows_of
from orchestrator.manifest.tables.sections import chosen_section, has_sections, is_heading
from orchestrator.manifest.tables.text import text_lines
from orchestrator.model.spec.column_names import folded
from orchestrator.model.spec.specs import Document
from orchestrator.model.values import pluralize

__all__ = ["MAX_SHEET_SIZE", "NO_COLUMNS", "Sheet", "is_workbook", "read_sheet", "sheet_error"]

NO_COLUMNS = "this file is read as a list of plain values; if it is a table, add header: true or columns: [...]"

_SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|"}  # the likeliest first
_OTHER_SEPARATORS = "\t,;|"
_QIIME_DIRECTIVE = "#q2:"
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_MAX_ERRORS = 20


class Sheet(NamedTuple):
    data: Document  # `columns` and `rows`, or `values`
    lines: Sequence[int]  # where each item starts


class _Layout(NamedTuple):
    """Where a table's rows are, and which of their cells are its columns."""

    body: Lines
    separator: str
    names: list[str]  # one for each cell, which is empty for a column that has none
    header: Row | None

    @property
    def described(self) -> str:
        return f"the header on line {self.header.line}" if self.header else "the table"


def read_sheet(
    findings: Findings, sweep: Document, named: list[str], may_be_empty: bool = False, size_limit: int = MAX_SHEET_SIZE
) -> Sheet | None:
    """Reads a sheet with a sweep's options, or reports why it cannot.

    `named` are the columns that the manifest uses. They tell the header from a title, and lend it their spelling.
    `size_limit` is for a workbook once it is unpacked.
    """
    try:
        sheet = _SheetReader(findings, sweep, named).read(size_limit)
        if not (sheet.lines or may_be_empty or findings.has_errors):
            fail(1, "the sheet has no items", "add a row; to run nothing, remove the task")
    except Unreadable as error:
        sheet_error(findings, error.line, error.code, error.message, error.remedy)
        return None
    return None if findings.has_errors else sheet


def is_workbook(path: str) -> bool:
    return path.lower().endswith((".xlsx", ".xlsm"))


def sheet_error(findings: Findings, line: int, code: str, message: str, remedy: str) -> None:
    if len(findings.found) < _MAX_ERRORS:
        findings.error(Position(line, 1, len(findings.line(line))), code, message, remedy)


class _SheetReader:
    """Reads one file with the options of one sweep."""

    def __init__(self, findings: Findings, sweep: Document, named: list[str]) -> None:
        self._findings = findings
        self._sweep = sweep
        self._named = named
        self._columns: list[str] = sweep.get("columns", [])
        self._has_header: bool = sweep.get("header", not self._columns)
        self._expected = {folded(name) for name in self._columns or named}
        extension = posixpath.splitext(findings.path)[1].lower()
        self._is_table_file = extension in _SEPARATORS or is_workbook(findings.path)
        self._separators = _SEPARATORS.get(extension, _OTHER_SEPARATORS)
        self._may_use_spaces = not self._is_table_file

    def read(self, size_limit: int) -> Sheet:
        texts = self._lines(size_limit)
        comment = self._sweep.get("comment", "none")
        whole = Lines(texts, 1, len(texts) + 1, "" if comment.lower() == "none" else comment)
        is_table = self._is_table_file or self._sweep.get("header") or self._columns or "section" in self._sweep
        if not (is_table or self._named):
            return self._list(whole)
        lines = self._after_separator_line(whole)
        header = self._find_header(lines)
        if not is_table and self._has_header and not _confirms_table(header):
            return self._list(whole)
        if header and ("section" in self._sweep or has_sections(lines, header)):
            lines = chosen_section(lines, header, self._sweep.get("section"), self._expected, self._separators)
            header = self._find_header(lines)
        if header is None:
            return Sheet({}, [])
        return self._table(self._under_header(lines, header) if self._has_header else self._without_header(lines))

    def _lines(self, size_limit: int) -> list[str]:
        findings = self._findings
        if is_workbook(findings.path):
            findings.set_lines([])
            lines = self._worksheet_lines(size_limit)
        elif re.search(r"\.(xlsb?|ods|numbers)$", findings.path, re.IGNORECASE) or findings.data.startswith(b"PK\3\4"):
            findings.set_lines([])
            fail(1, "this is a workbook, not text", "save the sheet as CSV UTF-8, or as a file that ends in .xlsx")
        else:
            lines = text_lines(findings.data, self._sweep.get("encoding"))
        findings.set_lines(lines)
        return lines

    def _worksheet_lines(self, size_limit: int) -> list[str]:
        from orchestrator.manifest.tables.workbooks import read_worksheet  # openpyxl is slow to import

        worksheet = read_worksheet(self._findings.data, self._sweep.get("sheet"), size_limit)
        if worksheet.others:
            message = f'the worksheet "{worksheet.name}" is read, and not "{worksheet.others[0]}"'
            remedy = f"name the one that you mean in the sweep, as in sheet: {worksheet.name}"
            self._findings.warning(START, "several-worksheets", message, remedy)
        self._separators = ","
        return worksheet.lines

    def _after_separator_line(self, lines: Lines) -> Lines:
        """Takes the separator from a first line such as `sep=;`, which is Excel's own way to name it."""
        has_text = lines.of_file and not is_workbook(self._findings.path)
        if has_text and (hint := re.fullmatch(r'"?sep=([^"\n ])"?\s*', lines.text(1))):
            self._separators = hint[1]
            self._may_use_spaces = False
            return lines.starting_at(2)
        return lines

    def _find_header(self, lines: Lines) -> Header | None:
        return find_header(lines, self._separators, self._expected, self._may_use_spaces)

    def _list(self, lines: Lines) -> Sheet:
        values = (line.strip() for line in lines.of_file)
        found = {number: value for number, value in enumerate(values, 1) if value and not lines.is_comment(value)}
        if "comment" not in self._sweep:
            self._warn_of_hashes([number for number, value in found.items() if value.startswith("#")], [])
        return Sheet({"values": list(found.values())}, list(found))

    def _under_header(self, lines: Lines, header: Header) -> _Layout:
        separator = header.separator
        row = next(rows_of(lines.with_comments().starting_at(header.row.line), separator))
        body = lines.starting_at(row.next_line)
        title = lines.before(row.line)
        if not header.matches:
            self._warn_of_doubtful_header(title, header, body)
        _refuse_earlier_table(title, separator, self._expected.intersection(map(folded, row.cells)), row.line)
        names = row.cells[: row.extent]
        if header.has_row_names:
            names = ["", *names]
        return _Layout(body, separator, self._columns or names, row)

    def _warn_of_doubtful_header(self, title: Lines, header: Header, body: Lines) -> None:
        """Warns where a header that no named column confirms may be the wrong row, or may be an item."""
        at = Position(header.row.line, 1)
        name_one = "name a column in the manifest, as in key: [id]"
        if title.is_comment(header.row.cells[0]):
            self._findings.warning(at, "sheet-title", "this comment is taken as the header", name_one)
        elif first_rows(title, header.separator):
            message = "this line is taken as the header, and all above it as a title"
            self._findings.warning(at, "sheet-title", message, name_one)
        elif "header" not in self._sweep and looks_like_data(header.row, first_rows(body, header.separator)):
            message = "this line looks like an item, but is taken as the header and does not run"
            remedy = "add header: false to the sweep, with columns: [...] to name the cells; or else header: true"
            self._findings.warning(at, "missing-header", message, remedy)

    def _without_header(self, lines: Lines) -> _Layout:
        separators = self._separators + (" " if self._columns and self._may_use_spaces else "")
        separator, *others = separators_without_header(lines, separators, len(self._columns) or None)
        rows = first_rows(lines, separator)
        if others:
            message = f"the cells are split at {separator!r}, but {others[0]!r} would fit too"
            remedy = f"put the line sep={separator} at the top of the sheet, or add a header"
            self._findings.warning(Position(rows[0].line, 1), "unclear-separator", message, remedy)
        if rows and "header" not in self._sweep and self._expected.intersection(map(folded, rows[0].cells)):
            if [*map(folded, rows[0].cells[: rows[0].extent])] == [*map(folded, self._columns)]:
                return _Layout(lines.starting_at(rows[0].next_line), separator, self._columns, rows[0])
            message = "this line looks like a header, but runs as an item because the sweep has columns"
            remedy = "add header: true to the sweep if it is one, or else header: false"
            self._findings.warning(Position(rows[0].line, 1), "unexpected-header", message, remedy)
        numbered = [f"column{number}" for number in range(1, max(usual_width(rows), 1) + 1)]
        return _Layout(lines, separator, self._columns or numbered, None)

    def _table(self, layout: _Layout) -> Sheet:
        places = [at for at, name in enumerate(layout.names) if name]
        header_line = layout.header.line if layout.header else 1
        columns = spelled_columns([layout.names[at] for at in places], self._named, header_line)
        rows = []
        lines = []
        for row in self._sound_rows(layout):
            if any(kept := [row.cells[at] for at in places]):
                rows.append(kept)
                lines.append(row.line)
        if len(columns) > 1:
            self._warn_of_heading(layout.body, lines)
            self._warn_of_totals(rows, lines)
        if len(columns) == 1 and not (self._has_header or self._columns or self._named):
            return Sheet({"values": [value for (value,) in rows]}, lines)
        return Sheet({"columns": columns, "rows": rows}, lines)

    def _sound_rows(self, layout: _Layout) -> Iterator[Row]:
        """Yields the rows that fit the table, and reports the others."""
        width = len(layout.names)
        # An unnamed first column holds the row numbers that R and pandas write.
        unnamed = [at for at in range(1, width) if not layout.names[at]]
        titles = [folded(name) for name in layout.header.cells[: layout.header.extent]] if layout.header else []
        first_title = next((at for at, title in enumerate(titles) if title), 0)
        may_have_comments = "comment" not in self._sweep
        hashes_run = []
        hashes_skipped = []
        for row in rows_of(layout.body, layout.separator):
            cells = row.cells
            is_too_long = any(cells[width:]) or (unnamed and any(cells[at] for at in unnamed if at < len(cells)))
            if titles and _repeats(titles, cells, first_title):
                self._error(row.line, "the header is repeated here", "remove this line")
            elif may_have_comments and cells[0].startswith("#"):
                if cells[0].startswith(_QIIME_DIRECTIVE):
                    continue
                if is_too_long or len(cells) < width:
                    hashes_skipped.append(row.line)
                else:
                    hashes_run.append(row.line)
                    yield row
            elif len(cells) < width:
                message = f"the row has {pluralize(len(cells), 'cell')}, but {layout.described} has {width}"
                self._error(row.line, message, "complete it, with a separator for each empty cell")
            elif is_too_long:
                message = f"the row has a value in a column that {layout.described} does not name"
                remedy = f"put a value that holds {layout.separator!r} in double quotes, or name the column"
                if layout.header and layout.separator in "\t ":
                    remedy += "; for R's row names, add header: true and list every column in columns: [...]"
                self._error(row.line, message, remedy)
            else:
                yield row
        self._warn_of_hashes(hashes_run, hashes_skipped)

    def _warn_of_heading(self, body: Lines, item_lines: list[int]) -> None:
        """Warns of a line such as `[Settings]` among the items. It starts no section, since the table is in none."""
        bracketed = (line for line in item_lines if "[" in body.text(line))
        if line := next((line for line in bracketed if is_heading(body.text(line))), None):
            message = "this line looks like the start of a section, but it and the rows below it run as items"
            remedy = "to end the table here, put a line such as [Data] above its header"
            self._findings.warning(Position(line, 1), "unexpected-section", message, remedy)

    def _warn_of_totals(self, rows: list[list[str]], item_lines: list[int]) -> None:
        """Warns of a last row that seems to sum up the others. A sweep with `where` has said which rows it wants."""
        if len(rows) > 1 and "where" not in self._sweep and _TOTAL.fullmatch(next(filter(None, rows[-1]))):
            message = "this line looks like a row of totals, but runs as an item"
            remedy = "remove it, or say which rows are items with where"
            self._findings.warning(Position(item_lines[-1], 1), "totals-row", message, remedy)

    def _warn_of_hashes(self, run: list[int], skipped: list[int]) -> None:
        """Warns of the lines that start with `#`, where the sweep does not say whether they are comments."""
        remedy = 'add comment: "#" to the sweep to skip such rows, or comment: none if they are data'
        for lines, outcome in ((run, "runs as an item"), (skipped, "is skipped as it does not fit the table")):
            if lines:
                more = f" (and {pluralize(len(lines) - 1, 'more line')} like it)" if len(lines) > 1 else ""
                message = f"line {lines[0]} starts with #, and {outcome}{more}"
                self._findings.warning(Position(lines[0], 1), "commented-row", message, remedy)

    def _error(self, line: int, message: str, remedy: str) -> None:
        sheet_error(self._findings, line, "invalid-sheet", message, remedy)


def _confirms_table(header: Header | None) -> bool:
    """Says whether a file that is not named like a table has a header with columns that the manifest uses."""
    return header is not None and header.matches > 0 and (header.row.extent > 1 or header.row.line == 1)


def _repeats(titles: list[str], cells: list[str], first: int) -> bool:
    """Says whether a row repeats the header. `titles` are the header's cells, folded."""
    if len(cells) < len(titles) or folded(cells[first]) != titles[first]:
        return False
    return [*map(folded, cells[: len(titles)])] == titles


def _refuse_earlier_table(title: Lines, separator: str, columns: set[str], header_line: int) -> None:
    """Refuses a table above the header, or appending a batch under a wider header would drop every earlier row."""
    for row, following in pairwise(rows_of(title, separator, strict=False)):
        if columns.intersection(map(folded, row.cells)) and len(following.cells) == len(row.cells):
            message = f"the header is repeated here, after the one on line {row.line}"
            fail(header_line, message, "keep one header, at the top, and give every row all its columns")
