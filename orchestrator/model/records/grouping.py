"""Which sub-tasks of two sweeps agree on the fields that the sweeps share, such as the lanes and regions of a sample.

Those that agree form a group, and each child in a group follows all the parents in it. Only the group of each sub-task
is kept, never the pairs, so the cost is linear in the sizes of the two sweeps.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import chain, compress, count, repeat
from operator import mul

from orchestrator.model.number_sets import NO, YES, Flags, Numbers, blank, unpack
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.picks import Picks
from orchestrator.model.records.shared_fields import SharedFields, shared_values
from orchestrator.model.spec.sweeps import Sweep

NO_GROUP = 0

_FEW_GROUPS = 8  # whose sets of numbers are quicker to join than to build afresh
_ITEMS_PER_LOOKUP = 64  # going through this many sub-tasks in bulk costs about as much as looking up one group
_BITS_KEPT_PER_MEMBER = 512  # a group's set of numbers is kept only if it is no sparser than this
_TO_TRUTH = bytes.maketrans(NO + YES, b"\0\1")


class Members:
    """The group of each sub-task of one task, and the sub-tasks of each group."""

    def __init__(self, groups: Sequence[int], group_count: int) -> None:
        self.groups = groups  # by number, so the first entry is unused
        self._group_count = group_count
        self._kept: dict[int, Numbers] = {}

    def groups_of(self, numbers: Numbers) -> set[int]:
        found = set(chain.from_iterable(self.groups[first : last + 1] for first, last in numbers))
        found.discard(NO_GROUP)
        return found

    def listed(self, group: int) -> Sequence[int]:
        """Returns the numbers in a group, lowest first."""
        start = bisect_left(self._by_group, group, key=self.groups.__getitem__)
        stop = bisect_right(self._by_group, group, start, key=self.groups.__getitem__)
        return self._by_group[start:stop]

    def numbers_in(self, groups: Collection[int]) -> Numbers:
        if len(groups) <= _FEW_GROUPS:
            return Numbers.union(map(self._numbers, groups))
        if len(groups) <= len(self.groups) // _ITEMS_PER_LOOKUP:
            return Numbers.among(list(chain.from_iterable(map(self.listed, groups))))
        is_chosen = blank(self._group_count)
        for group in groups:
            is_chosen[group] = ord(YES)
        return Numbers.flagged(bytes(map(is_chosen.__getitem__, self.groups)), first=0)

    def _numbers(self, group: int) -> Numbers:
        if group in self._kept:
            return self._kept[group]
        members = self.listed(group)
        if not members:
            return Numbers()
        first = members[0]
        span = members[-1] - first + 1
        if span == len(members):
            return Numbers.between(first, members[-1])
        packed = bytearray(span // 8 + 1)
        for number in members:
            at, bit = divmod(number - first, 8)
            packed[at] |= 1 << bit
        numbers = Numbers(first, unpack(bytes(packed)))
        if span <= len(members) * _BITS_KEPT_PER_MEMBER:
            self._kept[group] = numbers
        return numbers

    @cached_property
    def _by_group(self) -> Sequence[int]:
        return array("i", sorted(range(1, len(self.groups)), key=self.groups.__getitem__))


class Grouping:
    def __init__(self, parent: Numbering, child: Numbering, sweep: Sweep, fields: SharedFields) -> None:
        """Groups the items of `sweep`, which is the parent's, with all the child's, even those that it has dropped."""
        self._parent = parent
        self._sweep = sweep
        known: defaultdict[Hashable, int] = defaultdict(count(NO_GROUP + 1).__next__)
        parent_groups = _groups(parent, fields.parent, lambda values: map(known.__getitem__, values))
        child_groups = _groups(child, fields.child, lambda values: map(known.get, values, repeat(NO_GROUP)))
        if parent.sweeps != [sweep]:
            is_present = _truths(NO + parent.matching(sweep).numbers())
            parent_groups = array("i", map(mul, parent_groups, is_present))
        self.group_count = len(known) + 1  # with NO_GROUP
        self.parents = Members(parent_groups, self.group_count)
        self.children = Members(child_groups, self.group_count)

    def parents_of(self, children: Numbers) -> Numbers:
        return self.parents.numbers_in(self.children.groups_of(children))

    def children_of(self, parents: Numbers) -> Numbers:
        return self.children.numbers_in(self.parents.groups_of(parents))

    def parents_in_order(self, child: int) -> list[int]:
        """Returns the numbers of a child's parents that are in the parent's sweep, in the order of that sweep."""
        group = self.children.groups[child]
        if group == NO_GROUP:
            return []
        return sorted(self.parents.listed(group), key=self._position)

    def _position(self, number: int) -> int:
        position = self._sweep.position_of(self._parent.item(number))
        assert position is not None
        return position


def _groups(
    numbering: Numbering, fields: list[str], look_up: Callable[[Iterable[Hashable]], Iterable[int]]
) -> "array[int]":
    """Returns the group of each number, after an unused first entry. `look_up` turns shared values into groups."""
    by_sweep = []
    for at, sweep in enumerate(numbering.sweeps):
        values = shared_values(sweep, fields)
        if at in numbering.picks:
            picks = Picks(numbering.picks[at], sweep.size)
            values = compress(values, _truths(picks.spread(YES * picks.count)))
        by_sweep.append(array("i", look_up(values)))
    groups = array("i", [NO_GROUP])
    for segment in numbering.segments:
        groups += by_sweep[segment.sweep][segment.position : segment.position + segment.length]
    return groups


def _truths(flags: Flags) -> Flags:
    return flags.translate(_TO_TRUTH)
