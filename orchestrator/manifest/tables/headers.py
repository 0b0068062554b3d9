"""Finds a table's separator and its header, and notices when it seems to have none."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.manifest.tables.rows import SAMPLED_ROWS, Lines, Row, first_rows
from orchestrator.model.spec.column_names import folded

_QUOTED_WORDS = re.compile(r'"[^"]*"( "[^"]*")*\s*')
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
_FILE_NAME = re.compile(r".+(\.[A-Za-z][A-Za-z0-9]{0,5})")
_LONGEST_COMPARED = 500


class Header(NamedTuple):
    """A row that may be the header, when the sheet is split at this separator."""

    row: Row
    separator: str
    matches: int  # how many of the manifest's columns it has
    splits_rows: bool  # the separator gives most rows several cells
    has_row_names: bool = False  # each row starts with a cell for which the header has none, as R writes it

    @property
    def rank(self) -> tuple[int, ...]:
        if self.matches:
            return self.matches, self.row.extent
        return 0, self.splits_rows, -self.row.line


def find_header(lines: Lines, separators: str, named: set[str], may_use_spaces: bool = False) -> Header | None:
    """Returns the header, or None if there are no rows. `named` are the manifest's columns, folded.

    That is the row with most of the named columns or, with none, the first that is as wide as rows usually are.
    """
    best = _best_header(lines, separators, named)
    spaced = _best_header(lines, " ", named)
    if best is None or spaced is None or spaced.matches < best.matches:
        return best
    # Titles and values hold spaces too, so it takes more evidence for these to be the separator.
    text = lines.text(spaced.row.line)
    is_split = spaced.has_row_names or spaced.row.extent > 1
    is_from_r = is_split and spaced.row.line <= best.row.line and _QUOTED_WORDS.fullmatch(text)
    is_confirmed = may_use_spaces and spaced.matches > best.matches and not any(one in text for one in separators)
    return spaced if is_from_r or is_confirmed else best


def _best_header(lines: Lines, separators: str, named: set[str]) -> Header | None:
    plain: list[Header] = []
    commented: list[Header] = []
    for separator in separators:
        rows = first_rows(lines, separator)
        widths = Counter(row.extent for row in rows)
        usual = max(widths, key=lambda width: (widths[width], width), default=0)
        for row in rows:
            has_row_names = row is rows[0] and _has_row_names(lines, separator, rows)
            header = Header(row, separator, _matches(row, named), usual > 1, has_row_names)
            if header.matches or has_row_names or row.extent >= usual:
                plain.append(header)
        if lines.comment:
            commented += _commented_headers(lines.before(rows[0].line) if rows else lines, separator, named, usual)
    best = max(plain, key=lambda header: header.rank, default=None)
    in_comment = max(commented, key=lambda header: header.rank, default=None)
    if in_comment and (best is None or not best.matches or in_comment.matches > best.matches):
        return in_comment
    return best


def _commented_headers(lines: Lines, separator: str, named: set[str], usual: int) -> Iterator[Header]:
    """Yields the comments above the first row that may be a header, such as `#SampleID` and `#CHROM`."""
    numbers = range(lines.start, lines.stop)
    for number in sorted({*numbers[:SAMPLED_ROWS], *numbers[-SAMPLED_ROWS:]}):
        for row in first_rows(Lines(lines.of_file, number, number + 1), separator):
            matches = _matches(row, named)
            starts_with_name = row.cells[0].removeprefix(lines.comment)[:1].isalnum()
            if row.extent >= usual and (matches or (starts_with_name and usual > 1)):
                yield Header(row, separator, matches, usual > 1)


def _matches(row: Row, named: set[str]) -> int:
    return len(named.intersection(map(folded, row.cells)))


def _has_row_names(lines: Lines, separator: str, rows: list[Row]) -> bool:
    """Recognises R's `write.table`, whose header has no cell above the row names."""
    header, *data = rows
    if not any(row.cells[-1] for row in data) or any(len(row.cells) != len(header.cells) + 1 for row in data):
        return False
    is_numbered = all(row.cells[0] == str(number) for number, row in enumerate(data, 1))
    if all(lines.text(row.line).startswith('"') for row in rows):
        return is_numbered or len(header.cells) > 1 or separator == " "
    # With commas, a numbered row with one cell too many may just as well hold a decimal comma.
    return is_numbered and separator in "\t "


def separators_without_header(lines: Lines, separators: str, width: int | None) -> list[str]:
    """Returns the separators that split the first rows evenly, into `width` cells if that is known.

    There are several only if the file is ambiguous, and then the likeliest is first.
    """
    fitting = []
    for separator in separators:
        rows = first_rows(lines, separator)
        usual = usual_width(rows)
        if usual > 1 and width in (None, usual):
            fitting.append(separator)
    if "\t" in fitting:
        return ["\t"]
    if len(fitting) > 1 and " " in fitting:
        fitting.remove(" ")
    if {",", ";"} <= {*fitting}:
        cells = (cell for row in first_rows(lines, ";") for cell in row.cells)
        if all(_NUMBER.fullmatch(cell[:_LONGEST_COMPARED]) for cell in cells if "," in cell):
            fitting.remove(",")
    return fitting or [separators[0]]


def usual_width(rows: list[Row]) -> int:
    """Returns how many cells most of these rows have, leaving out last columns that are empty in all of them."""
    widths = Counter(len(row.cells) for row in rows)
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    return min(usual, max((row.extent for row in rows), default=0))


def looks_like_data(header: Row, rows: list[Row]) -> bool:
    """Says whether some cell of a header is of the same kind as most of the values below it."""
    for at, name in enumerate(header.cells):
        values = [row.cells[at] for row in rows if at < len(row.cells) and row.cells[at]]
        kind = _kind_of(name)
        if name in values or (kind and 2 * sum(_kind_of(value) == kind for value in values) >= len(values)):
            return True
    return False


def _kind_of(cell: str) -> str:
    """Returns a text that is equal for values which look alike, or an empty one for what may be any word."""
    cell = cell[:_LONGEST_COMPARED]
    if _NUMBER.fullmatch(cell):
        return "0"
    if file_name := _FILE_NAME.fullmatch(cell):
        return f"*{file_name[1]}"
    if "/" in cell:
        return "/"
    return re.sub("[0-9]+", "0", cell) if re.search("[0-9]", cell) else ""
