"""Turns a worksheet of an `.xlsx` file into lines of CSV, one for each row.

It uses openpyxl, which streams the rows and tells each cell's number format. Faster readers give neither: they lose
the zeros of `007`, and fill the whole rectangle between two cells, however far apart those are.
"""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from orchestrator.manifest.tables.cell_text import cell_text
from orchestrator.manifest.tables.rows import Unreadable, fail
from orchestrator.model.errors import suggest

_MOST_PARTS = 10_000
_MOST_WORKSHEETS = 1000
_MOST_ROWS = 1_048_576  # Excel's own limit
_BYTES_PER_CELL = 8  # less than any stored cell takes, so only a sheet that is mostly gaps has too many
_MOST_PASSES = 6  # over the unpacked bytes
_SAVE_AGAIN = "save it again as an Excel workbook with no password, or as CSV UTF-8"

# It warns of each feature that it would lose if it saved the workbook.
warnings.filterwarnings("ignore", module="openpyxl")


class Worksheet(NamedTuple):
    name: str
    lines: list[str]
    others: list[str]  # the other visible worksheets that are not empty, if none was asked for


def read_worksheet(data: bytes, wanted: str | None, size_limit: int) -> Worksheet:
    """Reads the worksheet of this name, or else the first that is visible and not empty. Raises Unreadable."""
    try:
        return _read(_unpacked(data, size_limit), wanted, size_limit)
    except Unreadable:
        raise
    except Exception as error:  # openpyxl has no exception of its own for a damaged file
        fail(1, f"the workbook is damaged, locked or not an .xlsx file: {str(error)[:200]}", _SAVE_AGAIN)


class _LimitedFile(io.BytesIO):
    """Ends the reading of a workbook whose worksheets all point to one large part."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._bytes_left = _MOST_PASSES * len(data) + 2**20

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            fail(1, "the workbook uses the same parts over and over", _SAVE_AGAIN)
        return data


def _unpacked(data: bytes, size_limit: int) -> _LimitedFile:
    """Returns the workbook with no compression. No part is unpacked past the size that the archive states for it."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as archive, zipfile.ZipFile(copy, "w") as unpacked:
        parts = {part.filename: part for part in archive.infolist()}
        if len(parts) > _MOST_PARTS:
            raise _too_large(f"the workbook has more than {_MOST_PARTS:,} parts")
        if sum(part.file_size for part in parts.values()) > size_limit:
            raise _too_large(f"the workbook is larger than {size_limit // 2**20} MiB when it is unpacked")
        for name, part in parts.items():
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile bounds only these
                fail(1, "the workbook is compressed in a way that Excel does not use", _SAVE_AGAIN)
            with archive.open(part) as stream:
                unpacked.writestr(name, stream.read(part.file_size))
    return _LimitedFile(copy.getvalue())


def _too_large(message: str, line: int = 1) -> Unreadable:
    return Unreadable(line, message, "save the worksheet as CSV UTF-8, or split it", "limit")


def _read(file: _LimitedFile, wanted: str | None, size_limit: int) -> Worksheet:
    worksheets = _worksheets(file, with_formulas=False)
    if wanted is None:
        in_use = [name for name, one in worksheets.items() if one.sheet_state == "visible" and _has_values(one)]
        if not in_use:
            return Worksheet("", [], [])
        name, *others = in_use
    else:
        alike = [name for name in worksheets if name.strip().casefold() == wanted.strip().casefold()]
        if not alike:
            fail(1, f'the workbook has no worksheet "{wanted}"', suggest(wanted, worksheets))
        name = wanted if wanted in alike else alike[0]
        others = []
    rows, blanks = _cells(worksheets[name], size_limit)
    if blanks:
        _refuse_formulas_without_values(_worksheets(file, with_formulas=True)[name], blanks)
    return Worksheet(name, _csv_lines(rows), others)


def _worksheets(file: _LimitedFile, with_formulas: bool) -> dict[str, Any]:
    workbook = openpyxl.load_workbook(file, read_only=True, data_only=not with_formulas, keep_links=False)
    if len(workbook.worksheets) > _MOST_WORKSHEETS:
        raise _too_large(f"the workbook has more than {_MOST_WORKSHEETS:,} worksheets")
    for worksheet in workbook.worksheets:
        worksheet.reset_dimensions()  # some programs state a wrong size, which would cut the table short
    return {worksheet.title: worksheet for worksheet in workbook.worksheets}


def _numbered_rows(worksheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    for number, row in enumerate(worksheet.iter_rows(), 1):
        if number > _MOST_ROWS:
            raise _too_large(f"the worksheet has more than {_MOST_ROWS:,} rows")
        yield number, row


def _has_values(worksheet: Any) -> bool:
    """Says whether a worksheet holds anything. One that starts with a long stretch of empty cells is taken to."""
    cells_left = 2000
    for number, row in _numbered_rows(worksheet):
        cells_left -= len(row)
        if cells_left < number or any(cell.value is not None for cell in row):
            return True
    return False


def _cells(worksheet: Any, size_limit: int) -> tuple[list[list[str]], set[str]]:
    """Returns the text of the cells, and the addresses of those that are stored with no value."""
    rows: list[list[str]] = []
    blanks: set[str] = set()
    most_cells = size_limit // _BYTES_PER_CELL
    cells_seen = filled_rows = width = size = 0
    for number, row in _numbered_rows(worksheet):
        texts = ["" if cell is EMPTY_CELL else cell_text(cell.value, cell.number_format or "") for cell in row]
        blanks.update(cell.coordinate for cell in row if _may_be_formula(cell))
        while texts and not texts[-1]:
            texts.pop()
        rows.append(texts)
        cells_seen += len(row)
        filled_rows += bool(texts)
        width = max(width, len(texts))
        size += sum(map(len, texts))
        if max(cells_seen, filled_rows * width) > most_cells:
            raise _too_large(f"the worksheet has more than {most_cells:,} cells", number)
        if size > size_limit:  # a text is stored once, however many cells show it
            raise _too_large(f"the worksheet holds more than {size_limit // 2**20} MiB of text", number)
    return rows, blanks


def _may_be_formula(cell: Any) -> bool:
    return cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"


def _refuse_formulas_without_values(with_formulas: Any, blanks: set[str]) -> None:
    """Refuses a formula that a program wrote and nothing has worked out, since it would read as an empty cell."""
    for number, row in _numbered_rows(with_formulas):
        for cell in row:
            if cell.data_type == "f" and cell.coordinate in blanks:
                message = f"the cell {cell.coordinate} holds a formula whose value was never saved"
                fail(number, message, "open the workbook in Excel or LibreOffice and save it, or write the value")


def _csv_lines(rows: list[list[str]]) -> list[str]:
    width = max(map(len, rows), default=0)
    lines = []
    for cells in rows:
        line = io.StringIO()
        csv.writer(line).writerow(cells + [""] * (width - len(cells)) if cells else [])
        lines.append(line.getvalue())
    return lines
