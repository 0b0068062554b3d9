"""Picks the table in a sheet that is divided by lines such as `[Data]`, as Illumina's and Cell Ranger's are."""

import re
from typing import NamedTuple

from orchestrator.manifest.tables.headers import Header, find_header
from orchestrator.manifest.tables.rows import Lines, fail, first_rows, rows_of
from orchestrator.model.errors import suggest
from orchestrator.model.spec.column_names import folded

# Spreadsheets pad the line with empty cells.
_HEADING = re.compile(r' *"?\[([^\[\],;"\t\n]{1,200})\][,;|"\s]*')
_MOST_SECTIONS = 1000
_MOST_NAMED = 10


class Section(NamedTuple):
    name: str
    line: int  # of its heading
    body: Lines


def is_heading(text: str) -> bool:
    """Says whether a line holds nothing but a name in square brackets."""
    return _HEADING.fullmatch(text) is not None


def has_sections(lines: Lines, header: Header) -> bool:
    """Says whether a sheet is divided, given the row that would otherwise be its header.

    `[x]` may also be a column's name or a value, so a sheet is divided only if a heading comes before its table.
    """
    rows = first_rows(lines, header.separator)
    headings = [row.line for row in rows if is_heading(lines.text(row.line))]
    if not headings or headings[0] > header.row.line:
        return False
    return headings[0] < header.row.line or any(row.extent > 1 for row in rows)


def chosen_section(lines: Lines, header: Header, wanted: str | None, named: set[str], separators: str) -> Lines:
    """Returns the lines of the section named `wanted`, or else of the only one that fits the manifest's columns."""
    sections = _sections(lines, header.separator)
    if wanted is None:
        fitting = _fitting(sections, named, separators)
        if len(fitting) > 1:
            names = ", ".join(f"[{section.name}]" for section in fitting[:_MOST_NAMED])
            remedy = f"choose one in the sweep, as in section: {fitting[0].name}"
            fail(fitting[1].line, f"several sections could hold the items: {names}", remedy)
    else:
        fitting = [section for section in sections if folded(section.name) == folded(wanted)]
        if not fitting:
            remedy = suggest(wanted, [one.name for one in sections]) if sections else "remove section from the sweep"
            fail(1, f'the sheet has no section "{wanted}"', remedy)
        if len(fitting) > 1:
            message = f"the section [{fitting[1].name}] is repeated here, after the one on line {fitting[0].line}"
            fail(fitting[1].line, message, "join the two, or rename one")
    return fitting[0].body


def _sections(lines: Lines, separator: str) -> list[Section]:
    sections: list[Section] = []
    for row in rows_of(lines, separator, strict=False):
        if heading := _HEADING.fullmatch(lines.text(row.line)):
            if len(sections) == _MOST_SECTIONS:
                fail(row.line, f"the sheet has more than {_MOST_SECTIONS:,} sections", "split it")
            if sections:
                sections[-1] = sections[-1]._replace(body=sections[-1].body.before(row.line))
            sections.append(Section(heading[1].strip(), row.line, lines.starting_at(row.next_line)))
    return sections


def _fitting(sections: list[Section], named: set[str], separators: str) -> list[Section]:
    """Returns the sections that have most of the named columns. Among those, one such as `[Data]` is preferred."""
    headers = [find_header(section.body, separators, named) for section in sections]
    scores = [header.matches if header else -1 for header in headers]
    most = max(scores)
    best = [section for section, score in zip(sections, scores, strict=True) if score == most]
    return [section for section in best if folded(section.name).endswith("data")] or best
