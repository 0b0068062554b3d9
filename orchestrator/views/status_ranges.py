"""A selection of a task's sub-tasks, as **ranges** of neighbours that have the same status.

There may be millions of ranges, so they are made only as they are asked for. A stored mix stays a bit set for each
status while the selection is narrowed.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from orchestrator.model.number_sets import Numbers, ones
from orchestrator.model.records.mixes import Mix, Places, PlainRange, SubtaskStatus, lowest_bit, ranges_in
from orchestrator.model.records.subtasks import StatusRange

_Piece = tuple[int, int, SubtaskStatus | Places]


class StatusRanges:
    def __init__(self, pieces: Iterable[_Piece] = ()) -> None:
        self._pieces = [(first, last, held) for first, last, held in pieces if held]

    @staticmethod
    def stored(ranges: Iterable[StatusRange]) -> "StatusRanges":
        return StatusRanges(
            (first, last, held.places() if isinstance(held, Mix) else held) for first, last, held in ranges
        )

    def __iter__(self) -> Iterator[PlainRange]:
        for first, last, held in self._pieces:
            yield from ranges_in(first, held) if isinstance(held, dict) else [(first, last, held)]

    def __getitem__(self, at: int) -> PlainRange:
        return list(islice(self, at + 1))[at]

    def tally(self) -> Iterator[tuple[SubtaskStatus, int]]:
        """Yields statuses and how many sub-tasks have them, in order of first appearance. A status may come again."""
        for first, last, held in self._pieces:
            if isinstance(held, dict):
                yield from (
                    (status, held[status].bit_count()) for status in sorted(held, key=lambda m: lowest_bit(held[m]))
                )
            else:
                yield held, last - first + 1

    def where(self, wanted: Callable[[SubtaskStatus], bool]) -> "StatusRanges":
        pieces: list[_Piece] = []
        for first, last, held in self._pieces:
            if isinstance(held, dict):
                pieces.append((first, last, {status: bits for status, bits in held.items() if wanted(status)}))
            elif wanted(held):
                pieces.append((first, last, held))
        return StatusRanges(pieces)

    def mapped(self, change: Callable[[SubtaskStatus], SubtaskStatus]) -> "StatusRanges":
        pieces: list[_Piece] = []
        for first, last, held in self._pieces:
            if isinstance(held, dict):
                changed: Places = {}
                for status, bits in held.items():
                    changed[change(status)] = changed.get(change(status), 0) | bits
                pieces.append((first, last, changed))
            else:
                pieces.append((first, last, change(held)))
        return StatusRanges(pieces)

    def between(self, first: int, last: int) -> "StatusRanges":
        overlapping = ((start, end, held) for start, end, held in self._pieces if end >= first and start <= last)
        return StatusRanges(_cut(piece, first, last) for piece in overlapping)

    def numbers(self) -> Numbers:
        return Numbers.union(Numbers(first, bits) for first, _, places in self._as_places() for bits in places.values())

    def among(self, numbers: Numbers) -> "StatusRanges":
        """Returns the ranges of only these sub-tasks."""
        pieces: list[_Piece] = []
        cut = numbers.cutter()
        for first, last, places in self.between(numbers.first, numbers.last)._as_places():  # noqa: SLF001
            chosen = cut(first, last)
            pieces.append((first, last, {status: bits & chosen for status, bits in places.items() if bits & chosen}))
        return StatusRanges(pieces)

    def _as_places(self) -> Iterator[tuple[int, int, Places]]:
        for first, last, held in self._pieces:
            yield first, last, held if isinstance(held, dict) else {held: ones(last - first + 1)}

    def batches(self, width: int) -> Iterator[list[PlainRange]]:
        """Yields the ranges, cut and grouped so that no batch reaches over more than `width` numbers."""
        batch: list[PlainRange] = []
        batch_end = 0  # the highest number that fits in the batch
        for first, last, status in self:
            while first <= last:
                if batch and first > batch_end:
                    yield batch
                    batch = []
                if not batch:
                    batch_end = first + width - 1
                end = min(last, batch_end)
                batch.append((first, end, status))
                first = end + 1
        if batch:
            yield batch

    def number_after(self, skipped: int) -> int | None:
        """Returns the number of the sub-task that has `skipped` others before it, if there is one."""
        for piece in self._pieces:
            one = StatusRanges([piece])
            if skipped >= (size := sum(count for _, count in one.tally())):
                skipped -= size
                continue
            for first, last, _ in one:
                if skipped <= last - first:
                    return first + skipped
                skipped -= last - first + 1
        return None


def _cut(piece: _Piece, first: int, last: int) -> _Piece:
    start, end, held = piece
    low = max(start, first)
    high = min(end, last)
    if isinstance(held, dict):
        kept = ones(high - low + 1)
        held = {status: left for status, bits in held.items() if (left := bits >> (low - start) & kept)}
    return low, high, held
