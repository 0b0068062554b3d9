"""Which sub-task number each item of a sweep already has.

Items of lists are looked up one by one. Ranges and matrices may be far longer, so they are matched in bulk.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import compress
from operator import ne

from orchestrator.model.number_sets import NO, YES, Flags, Numbers, blank
from orchestrator.model.records.overlaps import carry, covered
from orchestrator.model.records.sweep_numbers import SweepNumbers
from orchestrator.model.spec.sweeps import (
    ComputedSweep,
    ListedSweep,
    MatrixSweep,
    Sweep,
    TableSweep,
    differing_fields,
    folded,
)

_Claim = tuple[int, int, int]  # a number, its item's position in its own sweep, and the position that it fits
_SEARCHES_PER_LOOKUP = 8  # looking up one item of a matrix in a list costs as much as the reverse for this many
_NO = ord(NO)
_YES = ord(YES)


class Matching:
    """Maps between the positions of a sweep's items and the numbers that a task has already given to those items.

    After a change of key, several numbers may fit one item. The one from the latest sweep then keeps it.
    """

    def __init__(self, holdings: list[SweepNumbers], size: int, sweep: Sweep) -> None:
        self._size = size
        self._sweep = sweep
        self._in_bulk = [one for one in holdings if _is_computed(one.sweep) and _is_computed(sweep)]
        self._claims = {one: _claims(one, sweep) for one in holdings if one not in self._in_bulk}
        self._contested = self._add_rival_claims()
        by_precedence: defaultdict[int, list[_Claim]] = defaultdict(list)
        for holding, claims in self._claims.items():
            by_precedence[holding.precedence] += claims
        self.listed: dict[int, int] = {}  # by position, the numbers that were not matched in bulk
        for precedence in sorted(by_precedence):
            self.listed |= {position: number for number, _, position in sorted(by_precedence[precedence])[::-1]}

    def number_at(self, position: int) -> int | None:
        if position in self.listed:
            return self.listed[position]
        return next((number for _, (number, _, _) in self._bulk_claims(position)), None)

    def positions(self, numbers: Flags | None = None) -> Flags:
        """Turns a flag for each number into one for each position of the sweep. None stands for all numbers."""
        found = self._positions_in_bulk(numbers)
        for position, number in self.listed.items():
            found[position] = _YES if numbers is None else numbers[number - 1]
        return found

    def numbers(self, positions: Flags | None = None) -> Flags:
        """Turns a flag for each position of the sweep into one for each number. None stands for all positions."""
        found = blank(self._size)
        for holding in self._in_bulk:
            assert isinstance(holding.sweep, ComputedSweep) and isinstance(self._sweep, ComputedSweep)
            if positions is None or NO not in positions:
                own = covered(holding.sweep, [self._sweep])
            else:
                own = blank(holding.sweep.size)
                carry(positions, self._sweep, holding.sweep, own)
            holding.flag_numbers(own, found)
        for number in self._contested:
            found[number - 1] = _NO
        for position, number in self.listed.items():
            found[number - 1] = _YES if positions is None else positions[position]
        return found

    @cached_property
    def corrections(self) -> dict[str, Numbers]:
        """The numbers whose item has another value in a sweep with a key, by the folded name of the field."""
        found: defaultdict[str, list[int]] = defaultdict(list)
        new = self._sweep
        if isinstance(new, ListedSweep) and new.key:
            for holding, claims in self._claims.items():
                old = holding.sweep
                upheld = [(number, own, fit) for number, own, fit in claims if self.listed[fit] == number]
                if isinstance(old, TableSweep) and isinstance(new, TableSweep):
                    for field, numbers in _corrected_cells(old, new, upheld):
                        found[field] += numbers
                    continue
                for number, own_position, position in upheld:
                    for field in differing_fields(old.item_at(own_position), new.item_at(position)):
                        found[field].append(number)
        return {field: Numbers.among(numbers) for field, numbers in found.items() if numbers}

    def _positions_in_bulk(self, numbers: Flags | None) -> bytearray:
        if not isinstance(self._sweep, ComputedSweep):
            return blank(self._sweep.size)
        complete = [one for one in self._in_bulk if one.is_complete and numbers is None]
        found = covered(self._sweep, [one.sweep for one in complete if isinstance(one.sweep, ComputedSweep)])
        for holding in self._in_bulk:
            assert isinstance(holding.sweep, ComputedSweep)
            if holding not in complete and YES in (own := holding.positions(numbers)):
                carry(own, holding.sweep, self._sweep, found)
        return found

    def _bulk_claims(self, position: int) -> Iterator[tuple[SweepNumbers, _Claim]]:
        item = self._sweep.item_at(position)
        for holding in self._in_bulk:
            own_position = holding.sweep.position_of(item)
            if own_position is not None and (number := holding.number_at(own_position)):
                yield holding, (number, own_position, position)

    def _add_rival_claims(self) -> list[int]:
        """Adds the claims of matrix items that a corrected item of a list now equals. Returns their numbers."""
        claimed = {position for claims in self._claims.values() for _, _, position in claims} if self._in_bulk else ()
        taken = self._positions_in_bulk(None) if claimed else b""
        rivals = [rival for position in claimed if taken[position] == _YES for rival in self._bulk_claims(position)]
        for holding, claim in rivals:
            self._claims.setdefault(holding, []).append(claim)
        return [number for _, (number, _, _) in rivals]


def _is_computed(sweep: Sweep) -> bool:
    return isinstance(sweep, ComputedSweep)


def _claims(holding: SweepNumbers, sweep: Sweep) -> list[_Claim]:
    old = holding.sweep
    if isinstance(old, MatrixSweep) and isinstance(sweep, ListedSweep) and _can_search(old, sweep):
        return list(_search(holding, old, sweep))
    if isinstance(old, TableSweep) and isinstance(sweep, TableSweep):
        fits = sweep.positions_of(old)
        return [(number, own, fit) for number, own in holding.entries() if (fit := fits[own]) is not None]
    found = ((number, own, sweep.position_of(old.item_at(own))) for number, own in holding.entries())
    return [(number, own, fit) for number, own, fit in found if fit is not None]


def _can_search(matrix: MatrixSweep, sweep: ListedSweep) -> bool:
    """Says whether it is quicker to look for the list's items in the matrix, and each field names one axis."""
    is_quicker = matrix.size * _SEARCHES_PER_LOOKUP > sweep.size
    return is_quicker and len({sweep.spelling(name) for name, _ in matrix.axes}) == len(matrix.axes)


def _search(holding: SweepNumbers, matrix: MatrixSweep, sweep: ListedSweep) -> Iterator[_Claim]:
    """Finds, for each item of a list, the first of the matrix's held items that fits it."""
    key = {*map(sweep.spelling, sweep.key)}
    telling = [axis for axis in matrix.axes if not key or sweep.spelling(axis[0]) in key]
    others = [axis for axis in matrix.axes if key and sweep.spelling(axis[0]) not in key]
    # With the axes of the key first, all that fits one item lies together, and in its old order.
    ordered = MatrixSweep(telling + others)
    width = math.prod(len(values) for _, values in others)
    held = blank(ordered.size)
    carry(holding.positions(), matrix, ordered, held)
    is_in_order = ordered.axes == matrix.axes
    for position, start in enumerate(sweep.positions_in(MatrixSweep(telling))):
        if start is not None and (found := held.find(YES, start * width, (start + 1) * width)) >= 0:
            own = found if is_in_order else matrix.position_of(ordered.item_at(found))
            assert own is not None
            yield holding.number_at(own) or 0, own, position


def _corrected_cells(old: TableSweep, new: TableSweep, claims: list[_Claim]) -> Iterator[tuple[str, list[int]]]:
    if old.columns == new.columns:
        claims = [(number, own, fit) for number, own, fit in claims if old.rows[own] != new.rows[fit]]
    if claims:
        numbers = [number for number, _, _ in claims]
        before = TableSweep(old.columns, [old.rows[own] for _, own, _ in claims])
        after = TableSweep(new.columns, [new.rows[position] for _, _, position in claims])
        for field in {*old.columns, *new.columns}:
            yield folded(field), list(compress(numbers, map(ne, before.column(field), after.column(field))))
