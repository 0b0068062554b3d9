"""The item-to-index map: which sub-task number each item of a sweep has, across edits.

Sub-tasks are numbered from 1 in the order in which their items first appeared, and state is kept as ranges
of those numbers. In a range sweep the index that users see is the item itself; elsewhere it is the number.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct

from orchestrator.model.sweeps import Item, RangeSweep, Sweep, ValuesSweep

Span = tuple[int, int]  # first and last sub-task number, inclusive

_first = attrgetter("first")


class Segment(Struct, frozen=True, array_like=True, gc=False):
    """`length` sub-tasks from number `first`, whose items follow each other in `sweeps[sweep]`."""

    first: int
    length: int
    sweep: int
    position: int


class Numbering(Struct, frozen=True):
    sweeps: list[Sweep] = []
    segments: list[Segment] = []

    @property
    def size(self) -> int:
        return self.segments[-1].first + self.segments[-1].length - 1 if self.segments else 0

    @property
    def is_range(self) -> bool:
        return isinstance(self.sweeps[0], RangeSweep)

    def item(self, number: int) -> Item:
        segment = self.segments[bisect_right(self.segments, number, key=_first) - 1]
        return self.sweeps[segment.sweep].item_at(segment.position + number - segment.first)

    def index(self, number: int) -> int:
        return int(self.item(number)) if self.is_range else number

    def number(self, index: int) -> int | None:
        if not self.is_range:
            return index if 1 <= index <= self.size else None
        for segment in self.segments:
            position = self.sweeps[segment.sweep].position_of(index)
            if position is not None and 0 <= position - segment.position < segment.length:
                return segment.first + position - segment.position
        return None

    def index_ranges(self, first: int, last: int) -> Iterator[range]:
        """The indexes of a span of sub-tasks."""
        if not self.is_range:
            yield range(first, last + 1)
            return
        at = bisect_right(self.segments, first, key=_first) - 1
        while first <= last:
            segment = self.segments[at]
            end = min(last, segment.first + segment.length - 1)
            sweep = self.sweeps[segment.sweep]
            assert isinstance(sweep, RangeSweep)
            yield range(self.index(first), self.index(end) + 1, sweep.step)
            first, at = end + 1, at + 1

    def extended(self, sweep: Sweep) -> tuple["Numbering", list[Span]]:
        """This numbering with the sweep's new items appended, and the numbers of all the sweep's items."""
        if not self.segments:
            return Numbering([sweep], [Segment(1, sweep.size, 0, 0)]), [(1, sweep.size)]
        has_number = bytearray(sweep.size)
        in_sweep = bytearray(self.size)
        for segment in self.segments:
            for offset, position, length in _shared(self.sweeps[segment.sweep], segment, sweep):
                start = segment.first - 1 + offset
                has_number[position : position + length] = in_sweep[start : start + length] = b"\1" * length
        fresh = [match.span() for match in re.finditer(b"\0+", has_number)]
        if fresh and isinstance(sweep, ValuesSweep):
            # Keep only the new values, so that many edits of a long list do not store it many times.
            sweep = ValuesSweep([item for start, end in fresh for item in sweep.values[start:end]])
            fresh = [(0, sweep.size)]
        segments = list(self.segments)
        for start, end in fresh:
            segments.append(Segment(len(in_sweep) + 1, end - start, len(self.sweeps), start))
            in_sweep += b"\1" * (end - start)
        spans = [(match.start() + 1, match.end()) for match in re.finditer(b"\1+", in_sweep)]
        return (Numbering([*self.sweeps, sweep], segments) if fresh else self), spans


def _shared(old: Sweep, segment: Segment, new: Sweep) -> Iterator[tuple[int, int, int]]:
    """The segment's items that `new` has too, as (offset in the segment, position in `new`, length)."""
    if old == new:
        yield 0, segment.position, segment.length
    elif isinstance(old, RangeSweep) and isinstance(new, RangeSweep) and old.step == new.step:
        position, remainder = divmod(old.item_at(segment.position) - new.start, new.step)
        start, end = max(position, 0), min(position + segment.length, new.size)
        if remainder == 0 and start < end:
            yield start - position, start, end - start
    else:
        for offset in range(segment.length):
            found = new.position_of(old.item_at(segment.position + offset))
            if found is not None:
                yield offset, found, 1
