"""Which sub-task of one sweep has the same item as a sub-task of another. Their numbers may differ after edits."""

from functools import cached_property

from orchestrator.model.number_sets import NO, Numbers
from orchestrator.model.records.matching import Matching
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.spec.sweeps import Sweep

_ANSWERS_KEPT = 4
_ITEMS_PER_LOOKUP = 256  # matching this many items in bulk costs about as much as looking one up


class _Side:
    def __init__(self, numbering: Numbering, sweep: Sweep) -> None:
        self.numbering = numbering
        self._sweep = sweep
        self.answers: dict[tuple[int, int], Numbers] = {}

    @cached_property
    def matching(self) -> Matching:
        return self.numbering.matching(self._sweep)

    @cached_property
    def paired(self) -> Numbers:
        """The numbers of the sweep's items."""
        return Numbers.flagged(self.matching.numbers())

    def position_of(self, number: int) -> int | None:
        position = self._sweep.position_of(self.numbering.sweep_item(number))
        return position if position is not None and self.matching.number_at(position) == number else None


class Pairing:
    def __init__(self, parent: Numbering, child: Numbering, sweep: Sweep) -> None:
        """Pairs the items of `sweep`, which is the parent's, so one that the child has dropped is still followed."""
        self._are_alike = parent == child
        self._parent = _Side(parent, sweep)
        self._child = _Side(child, sweep)

    def parents_of(self, children: Numbers) -> Numbers:
        return children if self._are_alike else _same_items(children, self._child, self._parent)

    def children_of(self, parents: Numbers) -> Numbers:
        return parents if self._are_alike else _same_items(parents, self._parent, self._child)

    def parents_in_order(self, child: int) -> list[int]:
        """Returns the number of a child's one parent, or nothing if the parent's sweep lacks its item."""
        position = self._child.position_of(child)
        number = None if position is None else self._parent.matching.number_at(position)
        return [number] if number else []


def _same_items(numbers: Numbers, ours: _Side, theirs: _Side) -> Numbers:
    size = ours.numbering.size
    if len(numbers) <= 1 + size // _ITEMS_PER_LOOKUP:
        positions = (position for position in map(ours.position_of, numbers.each()) if position is not None)
        return Numbers.among([number for number in map(theirs.matching.number_at, positions) if number])
    if not (numbers := numbers & ours.paired):
        return numbers
    # A chain is settled several times over after one edit, mostly with the same question.
    question = numbers.first, numbers.bits
    if question not in ours.answers:
        is_all = len(numbers) == len(ours.paired)
        flags = ours.matching.positions(None if is_all else numbers.flags(size))
        if len(ours.answers) >= _ANSWERS_KEPT:
            ours.answers.clear()
        ours.answers[question] = Numbers.flagged(theirs.matching.numbers(flags)) if NO in flags else theirs.paired
    return ours.answers[question]
