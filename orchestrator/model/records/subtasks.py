"""The state of a task's sub-tasks, as ranges of neighbours that are in the same state.

An edit can leave every other sub-task of ten million in another state. So a page of numbers that would need many ranges
is kept as one mix, which bounds the pieces in memory and the rows on disk.
"""

import heapq
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import TypeVar

from orchestrator.model.number_sets import Numbers, Span, ones
from orchestrator.model.records.mixes import Mix, Places, PlainRange, count_ranges, lowest_bit, ranges_in, status_at
from orchestrator.model.records.mixes import SubtaskStatus as SubtaskStatus
from orchestrator.model.states import FAILED_UPSTREAM, Reason, State

K = TypeVar("K")

PAGE = 2**14  # sub-tasks; no mix reaches into two pages
MOST_RANGES = 32  # in a page. A mix that is down to half as many becomes ranges again.

StatusRange = tuple[int, int, SubtaskStatus | Mix]  # as it is stored
_Piece = tuple[int, SubtaskStatus | Places]  # with its first number


def is_outdated(status: SubtaskStatus, command_hash: str) -> bool:
    """Says whether a sub-task has a result that no longer stands, given its task's present command hash."""
    return status.state is State.FINISHED and not status.removed and _standing_hash(status) != command_hash


def failed_by_itself(status: SubtaskStatus) -> bool:
    """Says whether a sub-task is Failed, and not merely because of something that it depends on."""
    return status.state is State.FAILED and status.reason not in FAILED_UPSTREAM


def _standing_hash(status: SubtaskStatus) -> str | None:
    """Returns the command hash under which a finished sub-task is up to date, or None if there is none."""
    return None if status.stale or status.files else status.command_hash


class SubTasks:
    """Maps the sub-task numbers 1..size to statuses, and remembers which ranges need saving."""

    def __init__(self, ranges: Iterable[StatusRange] = ()) -> None:
        self._firsts: list[int] = []
        self._statuses: list[SubtaskStatus | Places] = []
        # By the node to avoid, a heap that holds the first number of every piece with a ready one, and stale entries.
        self._ready_hints: dict[str, list[int]] = {}
        self._unsaved: list[Span] = []
        self.size = 0
        self.ready: dict[str, int] = {}  # how many may start, by the node that they avoid
        self.in_flight = 0  # granted or running, even if removed
        self.counts: Counter[State] = Counter()
        self.own_failures = 0  # not for a dependency
        self._up_to_date: Counter[str | None] = Counter()  # by command hash
        self._load(ranges)

    def __getitem__(self, number: int) -> SubtaskStatus:
        at = bisect_right(self._firsts, number) - 1
        held = self._statuses[at]
        return status_at(held, number - self._firsts[at]) if isinstance(held, dict) else held

    @property
    def unended(self) -> int:
        return self.counts[State.QUEUED] + self.counts[State.RUNNING]

    def outdated(self, command_hash: str) -> int:
        return self.counts[State.FINISHED] - self._up_to_date[command_hash]

    def has_results_under(self, command_hash: str) -> bool:
        return self._up_to_date[command_hash] > 0

    def ranges(self, wanted: Callable[[SubtaskStatus], bool] = lambda status: True) -> Iterator[PlainRange]:
        """Yields, in order, the ranges whose statuses are wanted. There may be millions."""
        for at, (first, held) in enumerate(zip(self._firsts, self._statuses, strict=True)):
            if isinstance(held, dict):
                yield from ranges_in(first, {status: bits for status, bits in held.items() if wanted(status)})
            elif wanted(held):
                yield first, self._last(at), held

    def rows(self, first: int = 1, last: int | None = None) -> Iterator[StatusRange]:
        """Yields the ranges and mixes that overlap a span, uncut and as they are stored."""
        for at in self._overlapping(first, self.size if last is None else last):
            held = self._statuses[at]
            yield self._firsts[at], self._last(at), Mix.of(held) if isinstance(held, dict) else held

    def grouped(self, numbers: Numbers, key: Callable[[SubtaskStatus], K]) -> dict[K, Numbers]:
        """Sorts these numbers into groups by what `key` says of their statuses."""
        first = numbers.first
        last = min(numbers.last, self.size)
        parts: defaultdict[K, list[Numbers]] = defaultdict(list)
        pieces = self._overlapping(first, last)
        key = cache(key) if len(pieces) > MOST_RANGES else key
        for at in pieces:
            start = self._firsts[at]
            held = self._statuses[at]
            if isinstance(held, dict):
                for status, bits in held.items():
                    parts[key(status)].append(Numbers(start, bits))
            else:
                parts[key(held)].append(Numbers.between(max(start, first), min(self._last(at), last)))
        return {name: group for name, some in parts.items() if (group := Numbers.union(some) & numbers)}

    def where(self, numbers: Numbers, wanted: Callable[[SubtaskStatus], bool]) -> Numbers:
        """Returns those of these numbers whose statuses are wanted."""
        return self.grouped(numbers, wanted).get(True, Numbers())

    def next_ready(self, avoid: str) -> Span:
        """Returns the lowest span that may start. `avoid` must be a key of `ready`."""
        hints = self._ready_hints[avoid]
        while True:
            at = bisect_right(self._firsts, hints[0]) - 1
            first = self._firsts[at]
            held = self._statuses[at]
            if isinstance(held, dict):
                if bits := sum(bits for status, bits in held.items() if status.ready and status.avoid == avoid):
                    start = lowest_bit(bits)
                    return first + start, first + start + lowest_bit(~(bits >> start)) - 1
            elif held.ready and held.avoid == avoid:
                return first, self._last(at)
            heapq.heappop(hints)

    def ready_between(self, first: int, last: int) -> Iterator[int]:
        """Yields the ready sub-tasks of a span, lowest first. No status may change meanwhile."""
        for at in self._overlapping(first, last):
            start = self._firsts[at]
            held = self._statuses[at]
            low = max(start, first)
            high = min(self._last(at), last)
            if isinstance(held, dict):
                all_ready = sum(bits for status, bits in held.items() if status.ready)
                bits = (all_ready >> (low - start)) & ones(high - low + 1)
                while bits:
                    yield low + lowest_bit(bits)
                    bits &= bits - 1
            elif held.ready:
                yield from range(low, high + 1)

    def grow(self, size: int, status: SubtaskStatus) -> None:
        if size > self.size:
            first = self.size + 1
            self.size = size
            self._tally(status, size - first + 1)
            self._splice(len(self._firsts), len(self._firsts), [(first, status)])
            self._unsaved.append((first, size))
            self._fold(first, first)

    def update(
        self, first: int, last: int, change: Callable[[SubtaskStatus], SubtaskStatus], only: Numbers | None = None
    ) -> int:
        """Passes the statuses of a span through `change`, and returns how many sub-tasks changed.

        With `only`, which must not start after `first`, the span's other sub-tasks are left alone.
        """
        overlapping = self._overlapping(first, last)
        change = cache(change) if len(overlapping) > MOST_RANGES else change
        cut = only.cutter() if only is not None else None
        pieces: list[_Piece] = []
        changed = 0
        for at in overlapping:
            start = self._firsts[at]
            end = self._last(at)
            old = self._statuses[at]
            low = max(first, start)
            high = min(last, end)
            if isinstance(old, dict):
                chosen = cut(low, high) if cut else ones(high - low + 1)
                changed += self._update_places(start, end, old, chosen << (low - start), change, pieces)
            elif (new := change(old)) == old:
                pieces.append((start, old))
            else:
                if start < low:
                    pieces.append((start, old))
                changed += self._update_range(low, high, old, new, cut, pieces)
                if high < end:
                    pieces.append((high + 1, old))
        if changed:
            self._splice(overlapping.start, overlapping.stop, pieces)
            self._fold(first, last)
        return changed

    def take_unsaved(self) -> list[StatusRange]:
        """Returns the ranges that have changed, in order. Each replaces the saved ranges that start inside it."""
        ranges: list[StatusRange] = []
        for first, last in sorted(self._unsaved):
            # A change may have cut its neighbours short, or merged with them.
            start = max(first - 1, ranges[-1][1] + 1 if ranges else 1)
            if start <= min(last + 1, self.size):
                ranges.extend(self.rows(start, last + 1))
        self._unsaved.clear()
        return ranges

    def _load(self, ranges: Iterable[StatusRange]) -> None:
        pieces: list[_Piece] = []
        totals: defaultdict[SubtaskStatus, int] = defaultdict(int)
        for first, last, stored in ranges:
            self.size = last
            if isinstance(stored, Mix):
                places = stored.places()
                pieces.append((first, places))
                for status, bits in places.items():
                    totals[status] += bits.bit_count()
            else:
                pieces.append((first, stored))
                totals[stored] += last - first + 1
        for status, total in totals.items():
            self._tally(status, total)
        self._splice(0, 0, pieces)
        self._fold(1, self.size)  # a state of format 1 has no mixes

    def _update_range(
        self,
        first: int,
        last: int,
        old: SubtaskStatus,
        new: SubtaskStatus,
        cut: Callable[[int, int], int] | None,
        pieces: list[_Piece],
    ) -> int:
        changed = 0
        spans = _by_page(first, last) if cut else [(first, last)]
        for low, high in spans:
            size = high - low + 1
            chosen = cut(low, high) if cut else 0
            count = chosen.bit_count() if cut else size
            if 0 < count < size:
                pieces += _simplest(low, {old: ones(size) ^ chosen, new: chosen})
            else:
                pieces.append((low, new if count else old))
            if count:
                self._unsaved.append((low, high))
            changed += count
        self._tally(old, -changed)
        self._tally(new, changed)
        return changed

    def _update_places(
        self,
        first: int,
        last: int,
        places: Places,
        chosen: int,
        change: Callable[[SubtaskStatus], SubtaskStatus],
        pieces: list[_Piece],
    ) -> int:
        changed = 0
        result = dict(places)
        for old, bits in places.items():
            if (moved := bits & chosen) and (new := change(old)) != old:
                result[old] ^= moved
                result[new] = result.get(new, 0) | moved
                count = moved.bit_count()
                self._tally(old, -count)
                self._tally(new, count)
                changed += count
        if changed:
            pieces += _simplest(first, {status: bits for status, bits in result.items() if bits})
            self._unsaved.append((first, last))
        else:
            pieces.append((first, places))
        return changed

    def _fold(self, first: int, last: int) -> None:
        """Makes one mix of each page that the span touches and that has too many pieces."""
        if len(self._firsts) <= MOST_RANGES:
            return
        # From the end, so that a long list is not shifted once for each page.
        for page in range((last - 1) // PAGE, (first - 1) // PAGE - 1, -1):
            low = page * PAGE + 1
            high = min((page + 1) * PAGE, self.size)
            if len(overlapping := self._overlapping(low, high)) > MOST_RANGES:
                start = overlapping[0]
                end = overlapping[-1]
                pieces: list[_Piece] = [(low, self._places(overlapping, low, high))]
                if self._firsts[start] < low:
                    pieces.insert(0, (self._firsts[start], self._statuses[start]))
                if high < self._last(end):
                    pieces.append((high + 1, self._statuses[end]))
                self._splice(start, end + 1, pieces)
                self._unsaved.append((low, high))

    def _places(self, overlapping: range, first: int, last: int) -> Places:
        places: defaultdict[SubtaskStatus, int] = defaultdict(int)
        for at in overlapping:
            low = max(self._firsts[at], first)
            held = self._statuses[at]
            if isinstance(held, dict):
                for status, bits in held.items():
                    places[status] |= bits << (low - first)
            else:
                high = min(self._last(at), last)
                places[held] |= ones(high - low + 1) << (low - first)
        return dict(places)

    def _overlapping(self, first: int, last: int) -> range:
        if first > last:
            return range(0)
        return range(max(bisect_right(self._firsts, first) - 1, 0), bisect_right(self._firsts, last))

    def _last(self, at: int) -> int:
        return self._firsts[at + 1] - 1 if at + 1 < len(self._firsts) else self.size

    def _splice(self, start: int, stop: int, pieces: list[_Piece]) -> None:
        firsts = []
        statuses = []
        previous = self._statuses[start - 1] if start else None
        for first, held in pieces:
            if isinstance(held, dict) or held != previous:
                firsts.append(first)
                statuses.append(held)
                previous = held
                in_piece = held if isinstance(held, dict) else (held,)
                for status in in_piece:
                    if status.ready:
                        heapq.heappush(self._ready_hints.setdefault(status.avoid, []), first)
        if stop < len(self._statuses) and isinstance(previous, SubtaskStatus) and self._statuses[stop] == previous:
            stop += 1
        self._firsts[start:stop] = firsts
        self._statuses[start:stop] = statuses

    def _tally(self, status: SubtaskStatus, amount: int) -> None:
        if status.reason is Reason.STARTING or status.state is State.RUNNING:
            self.in_flight += amount
        if status.removed:
            return
        self.counts[status.state] += amount
        if status.reason is Reason.WAITING_FOR_RESOURCES:
            self.ready[status.avoid] = self.ready.get(status.avoid, 0) + amount
            if not self.ready[status.avoid]:
                del self.ready[status.avoid]
        elif status.state is State.FINISHED:
            self._up_to_date[_standing_hash(status)] += amount
        elif failed_by_itself(status):
            self.own_failures += amount


def _by_page(first: int, last: int) -> Iterator[Span]:
    while first <= last:
        end = min(((first - 1) // PAGE + 1) * PAGE, last)
        yield first, end
        first = end + 1


def _simplest(first: int, places: Places) -> list[_Piece]:
    if count_ranges(places) > MOST_RANGES // 2:
        return [(first, places)]
    return [(start, status) for start, _, status in ranges_in(first, places)]
