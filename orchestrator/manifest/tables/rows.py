"""Splits the lines of a sheet into rows of cells."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, NoReturn

MAX_SHEET_SIZE = 64 * 2**20
SAMPLED_ROWS = 100

# Python's own limit on a cell is 128 KiB, which a sequence or a mesh may well exceed.
csv.field_size_limit(MAX_SHEET_SIZE)


class Unreadable(Exception):
    """A fault that ends the reading of a sheet."""

    def __init__(self, line: int, message: str, remedy: str, code: str = "invalid-sheet") -> None:
        self.line = line
        self.message = message
        self.remedy = remedy
        self.code = code


def fail(line: int, message: str, remedy: str) -> NoReturn:
    raise Unreadable(line, message, remedy)


class Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """Counts the row's cells, up to the last that holds anything."""
        return next((len(self.cells) - at for at, cell in enumerate(reversed(self.cells)) if cell), 0)


class Lines(NamedTuple):
    """A stretch of a file's lines, which are numbered from 1."""

    of_file: list[str]
    start: int
    stop: int  # the first line that is not part of it
    comment: str = ""  # what a comment starts with, if the file has comments

    def text(self, number: int) -> str:
        return self.of_file[number - 1]

    def starting_at(self, number: int) -> "Lines":
        return self._replace(start=number)

    def before(self, number: int) -> "Lines":
        return self._replace(stop=number)

    def with_comments(self) -> "Lines":
        """Returns the same lines, with comments read as rows."""
        return self._replace(comment="")

    def is_comment(self, text: str) -> bool:
        return bool(self.comment) and text.lstrip(" ").startswith(self.comment)


def first_rows(lines: Lines, separator: str) -> list[Row]:
    """Returns the first rows as they would be with this separator, which may be the wrong one."""
    rows: list[Row] = []
    with suppress(Unreadable):
        rows.extend(islice(rows_of(lines, separator, strict=False), SAMPLED_ROWS))
    return rows


def rows_of(lines: Lines, separator: str, strict: bool = True) -> Iterator[Row]:
    """Yields the rows that hold anything. Spaces around a value are dropped, unless they are inside its quotes."""
    line = lines.start

    def without_comments() -> Iterator[str]:
        # A comment may hold a stray quote, so it is never parsed. A line inside a quoted value is not a comment.
        for number in range(lines.start, lines.stop):
            text = lines.text(number)
            yield "\n" if number == line and lines.is_comment(text) else text

    texts = without_comments() if lines.comment else lines.of_file[lines.start - 1 : lines.stop - 1]
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            following = lines.start + reader.line_num
            bare = list(map(str.strip, cells))
            # Spreadsheets put quotes around a comment that holds a separator.
            if any(bare) and not (lines.comment and lines.is_comment(bare[0])):
                if bare != cells:
                    typed = "".join(lines.of_file[line - 1 : following - 1])
                    bare = [c if _quoted(c) in typed else b for c, b in zip(cells, bare, strict=True)]
                yield Row(line, following, bare)
            line = following
    except csv.Error as error:
        if "expected after" in str(error):  # the csv module's errors differ only in their text
            hint = '; in R, write the table with qmethod = "double"' if '\\"' in lines.text(line) else ""
            fail(line, "text follows a closing quote in this row", f'inside quotes, write "" for each quote{hint}')
        fail(line, "a quote in this row is not closed", "close it, or finish saving the sheet")


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
