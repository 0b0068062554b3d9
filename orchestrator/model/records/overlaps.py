"""The items that two frame lists, ranges or two matrices share, found by slices of flags and never one by one."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from operator import setitem
from typing import NamedTuple

from orchestrator.model.number_sets import NO, YES, Flags, blank, ones
from orchestrator.model.spec.frame_sets import FrameSet
from orchestrator.model.spec.sweeps import ComputedSweep, FrameSweep, IndexSweep, MatrixSweep, RangeSweep

Match = tuple[int, int, int]  # an item's places in two sequences, and how many items follow on in both

_Shape = dict[str, int]  # how many values each axis has, the fastest axis last
_Loop = tuple[int, int, int]  # a count, and the stride in the source and in the target
_Put = Callable[[bytearray, slice, Flags], None]


def carry(flags: Flags, source: ComputedSweep, target: ComputedSweep, into: bytearray) -> None:
    """Copies each set flag from an item's position in `source` to the same item's position in `target`."""
    if isinstance(source, IndexSweep) and isinstance(target, IndexSweep):
        for shared in _shared_positions(source.indexes, target.indexes):
            _add(into, shared.in_target, flags[shared.in_source])
    elif isinstance(source, MatrixSweep) and isinstance(target, MatrixSweep):
        _carry_between_matrices(flags, source, target, into)


def covered(target: ComputedSweep, sources: list[ComputedSweep]) -> bytearray:
    """Flags the positions of `target` whose items any of the sources has."""
    if isinstance(target, MatrixSweep):
        return bytearray(_covered_matrix(target, [source for source in sources if isinstance(source, MatrixSweep)]))
    flags = blank(target.size)
    for source in sources:
        if isinstance(source, IndexSweep):
            for shared in _shared_positions(source.indexes, target.indexes):
                flags[shared.in_target] = YES * shared.size
    return flags


def trimmed(sweep: ComputedSweep, flags: Flags) -> tuple[ComputedSweep, Flags]:
    """Returns a smaller sweep that has all the flagged items in the same order, and their flags in it."""
    if isinstance(sweep, IndexSweep):
        first = flags.find(YES)
        last = flags.rfind(YES)
        if isinstance(sweep, FrameSweep):
            return FrameSweep(sweep.indexes.at_positions(range(first, last + 1))), flags[first : last + 1]
        return RangeSweep(sweep.item_at(first), sweep.item_at(last), sweep.step), flags[first : last + 1]
    axes = []
    rest = flags
    for name, values in sweep.axes:
        width = len(rest) // len(values)
        used = [at for at in range(len(values)) if rest.find(YES, at * width, (at + 1) * width) >= 0]
        axes.append((name, [values[at] for at in used]))
        rest = _either({bytes(rest[at * width : (at + 1) * width]) for at in used}, width)
    smaller = MatrixSweep(axes)
    into = blank(smaller.size)
    carry(flags, sweep, smaller, into)
    return smaller, into


def joined(pairs: Iterable[tuple[int, int]]) -> list[Match]:
    """Returns pairs of places as matches, in which pairs that follow on in both sequences are made one."""
    matches: list[Match] = []
    start = other_start = length = 0
    for place, other in pairs:
        if place != start + length or other != other_start + length:
            if length:
                matches.append((start, other_start, length))
            start = place
            other_start = other
            length = 0
        length += 1
    return [*matches, (start, other_start, length)] if length else matches


class _Shared(NamedTuple):
    """Some evenly spaced indexes that two sets share, by their positions in each."""

    in_source: slice
    in_target: slice
    size: int


class _Progression(NamedTuple):
    """Evenly spaced indexes of a set, whose positions in it are evenly spaced too."""

    indexes: range
    first_position: int
    stride: int

    def positions(self, some: range) -> slice:
        first = self.first_position + self.indexes.index(some[0]) * self.stride
        last = self.first_position + self.indexes.index(some[-1]) * self.stride
        return slice(first, last + 1, some.step // self.indexes.step * self.stride if len(some) > 1 else 1)


def _shared_positions(source: FrameSet, target: FrameSet) -> Iterator[_Shared]:
    """Yields the positions, in each of two frame lists, of the frames that are in both."""
    at_source = at_target = 0
    while at_source < len(source.stretches) and at_target < len(target.stretches):
        ours = source.stretches[at_source]
        theirs = target.stretches[at_target]
        if ours.start <= theirs.last and theirs.start <= ours.last:
            for one, other in product(_progressions(source, at_source), _progressions(target, at_target)):
                if shared := _shared_items(one.indexes, other.indexes):
                    yield _Shared(one.positions(shared), other.positions(shared), len(shared))
        if ours.last < theirs.last:
            at_source += 1
        else:
            at_target += 1


def _progressions(indexes: FrameSet, at: int) -> list[_Progression]:
    """Splits one of a set's stretches into a progression for each of its offsets."""
    stretch = indexes.stretches[at]
    stop = stretch.last + 1
    return [
        _Progression(range(stretch.start + offset, stop, stretch.period), position, len(stretch.offsets))
        for position, offset in enumerate(stretch.offsets, indexes.first_positions[at])
    ]


def _shared_items(one: range, other: range) -> range:
    divisor = math.gcd(one.step, other.step)
    distance, remainder = divmod(other.start - one.start, divisor)
    if remainder:
        return range(0)
    # The Chinese remainder theorem gives a number that is on both grids.
    common = one.start + one.step * distance * pow(one.step // divisor, -1, other.step // divisor)
    lowest = max(one.start, other.start)
    step = math.lcm(one.step, other.step)
    return range(lowest + (common - lowest) % step, min(one.stop, other.stop), step)


def _covered_matrix(target: MatrixSweep, sources: list[MatrixSweep]) -> bytes:
    """Flags the positions of a matrix whose items some source also has.

    What lies under a choice of the first axes depends only on which sources have those choices, so it repeats.
    """
    alike = [source.choices for source in sources if source.choices.keys() == target.choices.keys()]
    # For each axis and value, a bit for each source that has it.
    axes = [
        [sum(1 << at for at, choices in enumerate(alike) if key in choices[name]) for key in places]
        for name, places in target.choices.items()
    ]
    levels = [{ones(len(alike))}]  # for each axis, the sets of sources that may be left on reaching it
    for axis in axes:
        levels.append({left & owners for owners in set(axis) for left in levels[-1]})
    under = {left: YES if left else NO for left in levels.pop()}
    for axis in reversed(axes):
        under = {left: b"".join([under[left & owners] for owners in axis]) for left in levels.pop()}
    return under[ones(len(alike))]


def _carry_between_matrices(flags: Flags, source: MatrixSweep, target: MatrixSweep, into: bytearray) -> None:
    """Carries flags from one matrix to another, one axis at a time.

    The axes that shrink go first, so that no step handles more than the larger matrix.
    """
    shape = _shape_of(source)
    wanted = _shape_of(target)
    if shape.keys() != wanted.keys():
        return
    moves = {name: _moves(source, target, name) for name in shape}
    if not all(moves.values()):
        return
    changed = [name for name, size in shape.items() if size != wanted[name] or moves[name] != [(0, 0, size)]]
    *earlier, final = sorted(changed, key=lambda name: wanted[name] / shape[name]) or [next(iter(wanted))]
    for name in [*earlier, final]:
        if name == final or wanted[name] > shape[name]:
            flags, shape = _in_order(flags, shape, list(wanted))
        new_shape = shape | {name: wanted[name]}
        result = into if name == final else blank(math.prod(new_shape.values()))
        put = _add if name == final else setitem
        outer, inner = _around(shape, name)
        for start, new_start, length in moves[name]:
            loops = [(outer, shape[name] * inner, wanted[name] * inner), (length * inner, 1, 1)]
            _copy(flags, start * inner, result, new_start * inner, loops, put)
        flags = result
        shape = new_shape


def _shape_of(matrix: MatrixSweep) -> _Shape:
    return {name: len(values) for name, values in matrix.axes}


def _moves(source: MatrixSweep, target: MatrixSweep, axis: str) -> list[Match]:
    """Returns where the values of one axis of the source stand on that axis of the target."""
    places = target.choices[axis]
    return joined((at, places[key]) for key, at in source.choices[axis].items() if key in places)


def _in_order(flags: Flags, shape: _Shape, order: list[str]) -> tuple[Flags, _Shape]:
    """Transposes the flags, by moving to the end each axis that is out of turn."""
    remaining = iter(shape)
    in_turn = sum(name in remaining for name in order)
    if NO in flags:
        for name in order[in_turn:]:
            size = shape[name]
            outer, inner = _around(shape, name)
            if size > 1 and inner > 1:
                loops = [(outer, size * inner, size * inner), (size, inner, 1), (inner, 1, size)]
                result = blank(len(flags))
                _copy(flags, 0, result, 0, loops, setitem)
                flags = result
            shape = {other: count for other, count in shape.items() if other != name} | {name: size}
    return flags, {name: shape[name] for name in order}


def _around(shape: _Shape, axis: str) -> tuple[int, int]:
    """Returns how many combinations the axes before this one have, and how many those after it."""
    sizes = list(shape.values())
    at = list(shape).index(axis)
    return math.prod(sizes[:at]), math.prod(sizes[at + 1 :])


def _copy(source: Flags, start: int, target: bytearray, new_start: int, loops: list[_Loop], put: _Put) -> None:
    """Runs nested loops of copies. The longest loop is a slice, so Python makes only the others."""
    *shorter, (count, stride, new_stride) = sorted(loops, key=lambda loop: (loop[0], -loop[1]))
    offsets = map(sum, product(*(range(0, times * step, step) for times, step, _ in shorter)))
    new_offsets = map(sum, product(*(range(0, times * step, step) for times, _, step in shorter)))
    for offset, new_offset in zip(offsets, new_offsets, strict=True):
        at = start + offset
        new_at = new_start + new_offset
        piece = source[at : at + count * stride : stride]
        if YES in piece:
            put(target, slice(new_at, new_at + count * new_stride, new_stride), piece)


def _add(into: bytearray, where: slice, flags: Flags) -> None:
    """Sets flags, and clears none."""
    if NO in flags and YES in (present := into[where]):
        flags = _either((present, flags), len(flags))
    into[where] = flags


def _either(rows: Iterable[Flags], width: int) -> bytes:
    # The codes of the digits 0 and 1 differ only in their lowest bit.
    whole = 0
    for row in rows:
        whole |= int.from_bytes(row)
    return whole.to_bytes(width)
