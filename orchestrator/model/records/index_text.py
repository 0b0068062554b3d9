"""Writes the indexes of some sub-tasks as ranges, such as `1-3,7,10-50:10`."""

from collections.abc import Iterable

from orchestrator.model.number_sets import Span
from orchestrator.model.records.numbering import Numbering


def indexes_text(numbering: Numbering, spans: Iterable[Span], most_ranges: int) -> str:
    """Returns the indexes of these spans of sub-tasks. It ends in `...` if they make more than so many ranges."""
    ranges: list[range] = []
    for first, last in spans:
        for indexes in numbering.index_ranges(first, last):
            if ranges and ranges[-1].step == indexes.step and ranges[-1][-1] + indexes.step == indexes.start:
                indexes = range(ranges.pop().start, indexes.stop, indexes.step)
            ranges.append(indexes)
            if len(ranges) > most_ranges:
                return ",".join(map(_range_text, ranges[:-1])) + ",..."
    return ",".join(map(_range_text, ranges))


def _range_text(indexes: range) -> str:
    if len(indexes) == 1:
        return str(indexes[0])
    return f"{indexes[0]}-{indexes[-1]}" + (f":{indexes.step}" if indexes.step > 1 else "")
