"""Finds the place of a fault inside a text that is written over several lines."""

import re
from bisect import bisect_left
from collections.abc import Callable

from orchestrator.manifest.findings import Findings, Position
from orchestrator.manifest.yaml_tree import Scalar
from orchestrator.model.spec.lookups import EXPRESSION

Span = tuple[int, int]  # offsets into a text
SpanFinder = Callable[[str], Span | None]

# An expression that is not closed takes the rest of the text with it, since searching on could take minutes.
_PLACEHOLDER = re.compile(rf"\^[*^]|\*+|{EXPRESSION.pattern}|\{{\{{(?!\{{)(?P<rest>(?s:.*))")


def first_match(pattern: str) -> SpanFinder:
    return lambda text: match.span() if (match := re.search(pattern, text)) else None


def faulty_placeholder(has_fault: Callable[[str], bool]) -> SpanFinder:
    """Returns a finder of the first placeholder with which a text has a fault.

    The finder replaces the later placeholders with a plain word, and finds by halving how many must stay.
    """

    def find(text: str) -> Span | None:
        spans = [(match.start(), match.end() - len(match["rest"] or "")) for match in _PLACEHOLDER.finditer(text)]

        def has_fault_with(kept: int) -> bool:
            start, _ = spans[kept]
            return has_fault(text[:start] + _PLACEHOLDER.sub("x", text[start:]))

        needed = bisect_left(range(len(spans)), True, key=has_fault_with)
        return spans[needed - 1] if needed else None

    return find


def position_in(findings: Findings, scalar: Scalar, find: SpanFinder) -> Position:
    """Returns where the part of a scalar that `find` picks is written. A scalar of one line stands for itself."""
    span = find(scalar.text) if scalar.last_line > scalar.at.line else None
    if span is None:
        return scalar.at
    start, end = span
    # Folding and indentation change only white space, so the nth { or * of the text is also the nth of its source.
    mark = scalar.text[start]
    earlier = scalar.text.count(mark, 0, start)
    first_line = scalar.at.line + 1 if scalar.is_block else scalar.at.line
    for number in range(first_line, scalar.last_line + 1):
        line = findings.file_of(scalar.at).line(number)
        skipped = scalar.at.column - 1 if number == scalar.at.line else 0
        columns = [column for column in range(skipped, len(line)) if line[column] == mark]
        if earlier < len(columns):
            return Position(number, columns[earlier] + 1, end - start, scalar.at.source)
        earlier -= len(columns)
    return scalar.at
