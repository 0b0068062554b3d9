"""A sweep's file, as spreadsheets and people save it, to its items. Every value stays text."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import NamedTuple, NoReturn

from orchestrator.manifest.findings import Findings, Position
from orchestrator.model.spec.specs import Document
from orchestrator.model.spec.sweeps import folded
from orchestrator.model.values import pluralize

MAX_SHEET_SIZE = 64 * 2**20

_SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|"}  # the likeliest first
_HEADER_WITHIN = 100  # rows
_MAX_ERRORS = 20

# Python's own limit on a cell is 128 KiB, which a sequence or a mesh may well exceed.
csv.field_size_limit(MAX_SHEET_SIZE)


class Sheet(NamedTuple):
    data: Document  # `columns` and `rows`, or `values`
    lines: list[int]  # where each item starts


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """Counts the row's cells, up to the last that holds anything."""
        return next((len(self.cells) - at for at, cell in enumerate(reversed(self.cells)) if cell), 0)


class _Unreadable(Exception):
    def __init__(self, line: int, message: str, remedy: str) -> None:
        self.line = line
        self.message = message
        self.remedy = remedy


def read_sheet(findings: Findings, named: list[str], may_be_empty: bool = False) -> Sheet | None:
    """Reads a sheet, or reports why it cannot.

    `named` are the columns that the manifest uses. They tell the header from a title, and lend it their spelling.
    """
    try:
        lines = _lines(findings)
        separators = _SEPARATORS.get(findings.path[-4:].lower())
        sheet = _table(lines, separators, named, findings) if separators else _list(lines)
        if not (sheet.lines or may_be_empty or findings.has_errors):
            _fail(1, "the sheet has no items", "add a row; to run nothing, remove the task")
    except _Unreadable as error:
        sheet_error(findings, error.line, "invalid-sheet", error.message, error.remedy)
        return None
    return None if findings.has_errors else sheet


def sheet_bytes(data: Document) -> bytes:
    """Returns the contents of a file that would be read as this sheet."""
    if "values" in data:
        return "\n".join(data["values"]).encode("utf-8-sig")
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([data["columns"], *data["rows"]])
    return f"sep=,\n{text.getvalue()}".encode()


def sheet_error(findings: Findings, line: int, code: str, message: str, remedy: str) -> None:
    if len(findings.found) < _MAX_ERRORS:
        findings.error(Position(line, 1, len(findings.line(line))), code, message, remedy)


def _fail(line: int, message: str, remedy: str) -> NoReturn:
    raise _Unreadable(line, message, remedy)


def _lines(findings: Findings) -> list[str]:
    data = findings.data
    if re.search(r"\.(xls[xmb]?|ods|numbers)$", findings.path, re.IGNORECASE) or data.startswith(b"PK\3\4"):
        _fail(1, "this is a workbook, not text", "save the sheet as CSV UTF-8")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        offset = error.start + len(data) - len(error.object)  # the error may not count a BOM
        _fail(len(findings.lines_before(offset)), "the sheet is not UTF-8 or UTF-16 text", "save it as CSV UTF-8")
    lines = io.StringIO(text, newline=None).readlines()
    if "\0" in text or "<<<<<<< " in text:
        for number, line in enumerate(lines, 1):
            if "\0" in line:
                _fail(number, "the line holds a NUL character", "save the sheet again, as CSV UTF-8")
            if line.startswith("<<<<<<< "):
                _fail(number, "the sheet holds a merge conflict", "resolve the conflict and remove its markers")
    return lines


def _list(lines: list[str]) -> Sheet:
    found = {number: value for number, line in enumerate(lines, 1) if (value := line.strip())}
    return Sheet({"values": list(found.values())}, list(found))


def _table(lines: list[str], separators: str, named: list[str], findings: Findings) -> Sheet:
    if hint := re.fullmatch(r'"?sep=([^"\n ])"?\s*', lines[0] if lines else ""):  # Excel's own way to say it
        lines[0] = "\n"
        separators = hint[1]
    separator, start = _find_header(lines, separators, {folded(name) for name in named})
    rows = _rows(lines, separator, start)
    if (header := next(rows, None)) is None:
        return Sheet({}, [])
    places = [at for at, name in enumerate(header.cells) if name]
    width = header.extent
    names = [header.cells[at] for at in places]
    if not {*map(folded, names)} & {*map(folded, named)} and "".join(lines[: start - 1]).strip(separator + " \n"):
        message = "this line is taken as the header, and all above it as a title"
        findings.warning(Position(start, 1), "sheet-title", message, "name a column in the manifest, as in key: [id]")
    for name, times in Counter(map(folded, names)).most_common(1):
        if times > 1:
            twins = " and ".join(f'"{one}"' for one in names if folded(one) == name)
            _fail(header.line, f"the columns {twins[:200]} have the same name", "rename one of them")
    # An unnamed first column holds the row numbers that R and pandas write.
    unnamed = [at for at in range(1, width) if not header.cells[at]]
    spelling = {folded(name): name for name in reversed(named)}
    sheet = Sheet({"columns": [spelling.get(folded(name), name) for name in names], "rows": []}, [])
    _refuse_earlier_table(lines[: start - 1], separator, {*map(folded, names)} & {*map(folded, named)}, header.line)
    titles = [folded(name) for name in header.cells[:width]]
    for line, cells in rows:
        if _repeats(titles, cells, places[0]):
            sheet_error(findings, line, "invalid-sheet", "the header is repeated here", "remove this line")
        elif len(cells) < width:
            message = f"the row has {pluralize(len(cells), 'cell')}, but the header on line {header.line} has {width}"
            sheet_error(findings, line, "invalid-sheet", message, "complete it, with a separator for each empty cell")
        elif any(cells[width:]) or (unnamed and any(cells[at] for at in unnamed)):
            message = f"the row has a value in a column that the header on line {header.line} does not name"
            remedy = f"put a value that holds {separator!r} in double quotes, or name the column"
            sheet_error(findings, line, "invalid-sheet", message, remedy)
        elif any(kept := [cells[at] for at in places]):
            sheet.data["rows"].append(kept)
            sheet.lines.append(line)
    return sheet


def _repeats(titles: list[str], cells: list[str], first: int) -> bool:
    """Says whether a row repeats the header. `titles` are the header's cells, folded."""
    if len(cells) < len(titles) or folded(cells[first]) != titles[first]:
        return False
    return [*map(folded, cells[: len(titles)])] == titles


def _refuse_earlier_table(title: list[str], separator: str, columns: set[str], header_line: int) -> None:
    """Refuses a table above the header, or appending a batch under a wider header would drop every earlier row."""
    for row, following in pairwise(_rows(title, separator, 1, strict=False)):
        if columns.intersection(map(folded, row.cells)) and len(following.cells) == len(row.cells):
            message = f"the header is repeated here, after the one on line {row.line}"
            _fail(header_line, message, "keep one header, at the top, and give every row all its columns")


class _Header(NamedTuple):
    """A row that may be the header, when the sheet is split at this separator."""

    score: tuple[int, ...]
    separator: str
    line: int


def _find_header(lines: list[str], separators: str, named: set[str]) -> tuple[str, int]:
    """Returns the separator and the line of the header.

    That is the row with most of the named columns or, with none, the first that is as wide as rows usually are.
    """
    candidates: list[_Header] = []
    for separator in separators:
        rows: list[_Row] = []
        with suppress(_Unreadable):
            rows.extend(islice(_rows(lines, separator, 1, strict=False), _HEADER_WITHIN))
        widths = Counter(row.extent for row in rows)
        usual = max(widths, key=lambda width: (widths[width], width), default=0)
        for row in rows:
            if matches := len(named.intersection(map(folded, row.cells))):
                candidates.append(_Header((matches, row.extent), separator, row.line))
            elif row.extent >= usual:
                candidates.append(_Header((0, usual > 1, -row.line), separator, row.line))
    if not candidates:
        return separators[0], 1
    best = max(candidates, key=lambda candidate: candidate.score)
    return best.separator, best.line


def _rows(lines: list[str], separator: str, start: int, strict: bool = True) -> Iterator[_Row]:
    """Yields the rows that hold anything. Spaces around a value are dropped, unless they are inside its quotes."""
    reader = csv.reader(islice(lines, start - 1, None), delimiter=separator, skipinitialspace=True, strict=strict)
    line = start
    try:
        for cells in reader:
            following = start + reader.line_num
            bare = list(map(str.strip, cells))
            if any(bare):
                if bare != cells:
                    typed = "".join(lines[line - 1 : following - 1])
                    bare = [c if _quoted(c) in typed else b for c, b in zip(cells, bare, strict=True)]
                yield _Row(line, bare)
            line = following
    except csv.Error as error:
        if "expected after" in str(error):  # the csv module's errors differ only in their text
            _fail(line, "text follows a closing quote in this row", 'inside quotes, write "" for each quote')
        _fail(line, "a quote in this row is not closed", "close it, or finish saving the sheet")


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
