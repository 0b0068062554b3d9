"""The sub-task numbers whose items are taken from one sweep."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from msgspec import Struct

from orchestrator.model.number_sets import NO, YES, Flags, blank
from orchestrator.model.records.picks import Picks
from orchestrator.model.spec.sweeps import Sweep

_position = attrgetter("position")


class Segment(Struct, frozen=True, array_like=True, gc=False):
    """`length` sub-tasks from number `first`, whose items follow each other in `sweeps[sweep]`, or among its picks."""

    first: int
    length: int
    sweep: int
    position: int


@dataclass(eq=False)
class SweepNumbers:
    """One of a numbering's sweeps, with the segments that take their items from it."""

    sweep: Sweep
    picks: Picks | None
    segments: list[Segment]  # in order of number
    precedence: int  # where two numbers fit one item, the higher precedence keeps it, and then the lower number
    is_complete: bool  # every item of the sweep has a number, here or elsewhere

    def entries(self) -> Iterator[tuple[int, int]]:
        """Yields each number with its item's position."""
        for segment in self.segments:
            ranks = range(segment.position, segment.position + segment.length)
            yield from enumerate(map(self.picks.position, ranks) if self.picks else ranks, segment.first)

    def number_at(self, position: int) -> int | None:
        rank = self.picks.rank(position) if self.picks else position
        if rank is None:
            return None
        segment = self._by_position[bisect_right(self._by_position, rank, key=_position) - 1]
        return segment.first + rank - segment.position if 0 <= rank - segment.position < segment.length else None

    def positions(self, numbers: Flags | None = None) -> Flags:
        """Turns a flag for each number of the task into one for each position of the sweep. None stands for all."""
        ranks = blank(self.picks.count if self.picks else self.sweep.size)
        for segment in self.segments:
            start = segment.first - 1
            length = segment.length
            chosen = YES * length if numbers is None else numbers[start : start + length]
            ranks[segment.position : segment.position + length] = chosen
        return self.picks.spread(ranks) if self.picks else ranks

    def flag_numbers(self, positions: Flags, into: bytearray) -> None:
        """Gives each of its numbers the flag of that item's position."""
        ranks = self.picks.squeeze(positions) if self.picks and NO in positions else positions
        for segment in self.segments:
            start = segment.first - 1
            length = segment.length
            into[start : start + length] = ranks[segment.position : segment.position + length]

    @cached_property
    def _by_position(self) -> list[Segment]:
        return sorted(self.segments, key=_position)
