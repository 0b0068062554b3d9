"""The item-to-index map: which sub-task number each item of a sweep has, across edits.

Sub-tasks are numbered from 1 in the order in which their items first appeared, and state is kept as ranges
of those numbers. In a range sweep the index that users see is the item itself; elsewhere it is the number.
A chunk of frames is numbered by its first frame, so it keeps its number when an edit changes its other frames.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.model.number_sets import NO, YES, Flags, Numbers, flagged_slices, flipped
from orchestrator.model.records.matching import Matching
from orchestrator.model.records.overlaps import joined, trimmed
from orchestrator.model.records.picks import Picks, packed_picks
from orchestrator.model.records.sweep_numbers import Segment, SweepNumbers
from orchestrator.model.spec.frame_lists import MAX_FRAME
from orchestrator.model.spec.sweeps import (
    ComputedSweep,
    FrameSweep,
    IndexSweep,
    Item,
    ListedSweep,
    RangeSweep,
    Sweep,
    TableSweep,
    ValuesSweep,
    chunk_size_of,
)

_MOST_SEGMENTS = 32  # that one edit of a range or matrix adds; items that are more scattered are picked instead
_CHUNK_HISTORY_KEPT = 5
_SINGLE_FRAMES = FrameSweep(RangeSweep(-MAX_FRAME, MAX_FRAME).indexes)  # stands for all sweeps before the first chunks
_first = attrgetter("first")


class Numbering(Struct, frozen=True, dict=True):
    """The items of all the sub-tasks that a task has had. Each segment gives some numbers their items."""

    sweeps: list[Sweep] = []
    segments: list[Segment] = []
    picks: dict[int, bytes] = {}  # by place in `sweeps`: the only positions that its segments count
    chunk_history: list[FrameSweep] = []  # once a task has had chunks: its latest sweeps, the present one last

    @staticmethod
    def of(sweep: Sweep) -> "Numbering":
        if not sweep.size:
            return Numbering()
        history = [sweep] if isinstance(sweep, FrameSweep) and sweep.chunk else []
        return Numbering([sweep], [Segment(1, sweep.size, 0, 0)], chunk_history=history)

    @property
    def size(self) -> int:
        return self.segments[-1].first + self.segments[-1].length - 1 if self.segments else 0

    @property
    def is_range(self) -> bool:
        return bool(self.sweeps) and isinstance(self.sweeps[0], IndexSweep)

    @property
    def chunked_sweep(self) -> FrameSweep | None:
        """The task's present sweep, if that has `chunk`."""
        return self.chunk_history[-1] if self.chunk_history and self.chunk_history[-1].chunk else None

    def item(self, number: int) -> Item:
        """Returns the item that a sub-task is given. That of a chunk is its frames, as a frame list."""
        item = self.sweep_item(number)
        for sweep in reversed(self.chunk_history):
            if (position := sweep.position_of(item)) is not None:
                return sweep.given_item(position)
        return item

    def sweep_item(self, number: int) -> Item:
        """Returns a sub-task's item as sweeps know it, which for a chunk is its first frame."""
        segment = self.segments[bisect_right(self.segments, number, key=_first) - 1]
        position = segment.position + number - segment.first
        if segment.sweep in self.picks:
            position = self._picks[segment.sweep].position(position)
        return self.sweeps[segment.sweep].item_at(position)

    def index(self, number: int) -> int:
        return int(self.sweep_item(number)) if self.is_range else number

    def number(self, index: int) -> int | None:
        if not self.is_range:
            return index if 1 <= index <= self.size else None
        for holding in self._holdings:
            position = holding.sweep.position_of(index)
            if position is not None and (number := holding.number_at(position)):
                return number
        return None

    def number_holding(self, index: int) -> int | None:
        """Returns the number of the chunk that has this frame, or else of the sub-task that has this index."""
        sweep = self.chunked_sweep
        if sweep and sweep.frames.position_of(index) is not None:
            index = sweep.item_at(sweep.indexes.count_below(index + 1) - 1)
        return self.number(index)

    def index_ranges(self, first: int, last: int) -> Iterator[range]:
        """Yields the indexes of a span of sub-tasks, as ranges."""
        if not self.is_range:
            yield range(first, last + 1)
            return
        at = bisect_right(self.segments, first, key=_first) - 1
        while first <= last:
            segment = self.segments[at]
            end = min(last, segment.first + segment.length - 1)
            sweep = self.sweeps[segment.sweep]
            picks = self._picks.get(segment.sweep)
            assert isinstance(sweep, IndexSweep)
            ends = first - segment.first + segment.position, end - segment.first + segment.position
            spans = picks.spans(*ends) if picks else [ends]
            for low, high in spans:
                if isinstance(sweep, RangeSweep):
                    yield range(sweep.item_at(low), sweep.item_at(high) + 1, sweep.step)
                else:
                    yield from sweep.indexes.at_positions(range(low, high + 1)).ranges()
            first = end + 1
            at += 1

    def matching(self, sweep: Sweep) -> Matching:
        return Matching(self._holdings, self.size, sweep)

    def extended(self, sweep: Sweep, matching: Matching | None = None) -> tuple["Numbering", Numbers]:
        """Returns this numbering with a sweep's new items appended, and the numbers of all that sweep's items."""
        if not self.segments:
            return Numbering.of(sweep), Numbers.between(1, sweep.size)
        if not sweep.size:
            return self, Numbers()
        matching = matching or self.matching(sweep)
        in_sweep = matching.numbers()
        fresh = flipped(matching.positions())
        if isinstance(sweep, ListedSweep):  # a row may have been corrected, so every item is taken from the new list
            numbering = self._without(in_sweep).with_list(sweep, matching.listed, fresh, self.size + 1)
        else:
            numbering = self._with_fresh(*trimmed(sweep, fresh)) if YES in fresh else self
        if self.chunk_history or chunk_size_of(sweep):
            numbering = replace(numbering, chunk_history=self._chunk_history_with(sweep))
        return numbering, Numbers.flagged(in_sweep) | Numbers.between(self.size + 1, numbering.size)

    def with_list(self, sweep: ListedSweep, known: dict[int, int], fresh: Flags, next_number: int) -> "Numbering":
        """Returns this numbering with a list added. `known` has numbers by position, and `fresh` items get new ones."""
        new_positions = (position for start, stop in flagged_slices(fresh) for position in range(start, stop))
        pairs = sorted(zip(known.values(), known, strict=True)) + list(zip(count(next_number), new_positions))
        added = [Segment(first, length, len(self.sweeps), position) for first, position, length in joined(pairs)]
        return Numbering([*self.sweeps, sweep], sorted(self.segments + added, key=_first), self.picks)

    def _chunk_history_with(self, sweep: Sweep) -> list[FrameSweep]:
        assert isinstance(sweep, IndexSweep)
        latest = sweep if isinstance(sweep, FrameSweep) else FrameSweep(sweep.indexes)
        earlier = [one for one in self.chunk_history or [_SINGLE_FRAMES] if one != latest]
        return [*earlier, latest][-_CHUNK_HISTORY_KEPT:]

    def _with_fresh(self, sweep: ComputedSweep, fresh: Flags) -> "Numbering":
        at = len(self.sweeps)
        picks = self.picks
        slices = list(islice(flagged_slices(fresh), _MOST_SEGMENTS + 1))
        if len(slices) > _MOST_SEGMENTS:
            slices = [(0, len(fresh) - fresh.count(NO))]
            picks = picks | {at: packed_picks(fresh)}
        segments = list(self.segments)
        first = self.size + 1
        for start, stop in slices:
            segments.append(Segment(first, stop - start, at, start))
            first += stop - start
        return Numbering([*self.sweeps, sweep], segments, picks)

    def _without(self, numbers: Flags) -> "Numbering":
        """Returns this numbering without the items of these numbers.

        Lists are cut down too, so that many edits of one do not store it many times.
        """
        left_out = flipped(numbers)
        rest = _Remainder()
        if YES in left_out:
            for segment in self.segments:
                offset = segment.first - 1
                for start, stop in flagged_slices(left_out, offset, offset + segment.length):
                    rest.add(self, Segment(start + 1, stop - start, segment.sweep, segment.position + start - offset))
        return Numbering(rest.sweeps, rest.segments, rest.picks)

    @cached_property
    def _picks(self) -> dict[int, Picks]:
        return {at: Picks(packed, self.sweeps[at].size) for at, packed in self.picks.items()}

    @cached_property
    def _holdings(self) -> list[SweepNumbers]:
        # A later sweep takes precedence, but all that the latest list left out counts as equally old.
        latest_list = max((at for at, sweep in enumerate(self.sweeps) if isinstance(sweep, ListedSweep)), default=-1)
        holdings = [
            SweepNumbers(sweep, self._picks.get(at), [], at if at >= latest_list else 0, at >= latest_list)
            for at, sweep in enumerate(self.sweeps)
        ]
        for segment in self.segments:
            holdings[segment.sweep].segments.append(segment)
        return holdings


class _Remainder:
    """Collects the items that a list leaves out: a matrix's by reference, and those of alike lists in one list."""

    def __init__(self) -> None:
        self.sweeps: list[Sweep] = []
        self.segments: list[Segment] = []
        self.picks: dict[int, bytes] = {}
        self._places: dict[int, int] = {}  # in `sweeps`, by the old place
        self._lists: dict[tuple[str, ...] | None, int] = {}  # the same, by the columns of a list

    def add(self, numbering: Numbering, segment: Segment) -> None:
        old = numbering.sweeps[segment.sweep]
        position = segment.position
        if segment.sweep not in self._places:
            self._places[segment.sweep] = self._place_for(old)
        at = self._places[segment.sweep]
        kept = self.sweeps[at]
        if isinstance(old, ListedSweep) and isinstance(kept, ListedSweep):
            position = kept.size
            kept.entries.extend(old.entries[segment.position : segment.position + segment.length])
        elif segment.sweep in numbering.picks:
            self.picks[at] = numbering.picks[segment.sweep]
        self.segments.append(Segment(segment.first, segment.length, at, position))

    def _place_for(self, old: Sweep) -> int:
        if isinstance(old, ListedSweep):
            columns = tuple(old.columns) if isinstance(old, TableSweep) else None
            if columns in self._lists:
                return self._lists[columns]
            self._lists[columns] = len(self.sweeps)
            old = ValuesSweep([]) if columns is None else TableSweep(list(columns), [])
        self.sweeps.append(old)
        return len(self.sweeps) - 1
