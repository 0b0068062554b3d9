"""`order: Preview`, which starts the first, the last and the middle sub-task, and then halves the gaps between them."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.subtasks import SubTasks
from orchestrator.model.spec.sweeps import Sweep

# After so many the rest start in their usual order, which keeps the statuses of a huge sweep in long runs.
MOST_PREVIEWED = 2_000


def preview_positions(size: int) -> Iterator[int]:
    """Yields every position of a sweep once, in the order of a preview."""
    yield from dict.fromkeys((0, size - 1) if size else ())
    gaps = deque([(0, size - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            middle = (low + high) // 2
            yield middle
            gaps += [(low, middle), (middle, high)]


def previewed_numbers(numbering: Numbering, sweep: Sweep) -> list[int]:
    """Returns the sub-tasks that a preview starts before the rest, in its order."""
    positions = islice(preview_positions(sweep.size), MOST_PREVIEWED)
    return [number for number in map(numbering.matching(sweep).number_at, positions) if number]


class PreviewOrder:
    """Says which of a task's ready sub-tasks is to start next. It holds for one numbering and one sweep."""

    def __init__(self, numbering: Numbering, sweep: Sweep) -> None:
        self._numbering = numbering
        self._sweep = sweep
        self._numbers = previewed_numbers(numbering, sweep)
        self._unseen: Iterator[int] = iter(())
        self._ready_before = 0

    def is_for(self, numbering: Numbering, sweep: Sweep) -> bool:
        return self._numbering is numbering and self._sweep is sweep

    def take(self, subtasks: SubTasks) -> int | None:
        """Returns a ready sub-task, which the caller must start. None means that the usual order applies."""
        ready = subtasks.ready.get("", 0)
        if ready >= self._ready_before:  # one that was passed over may have become ready
            self._unseen = iter(self._numbers)
        self._ready_before = ready
        return next((number for number in self._unseen if subtasks[number].ready and not subtasks[number].avoid), None)
