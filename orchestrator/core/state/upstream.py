"""What predecessors mean for the sub-tasks that follow them, one by one and in groups."""

from enum import IntEnum
from functools import partial
from itertools import compress

from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.grouping import NO_GROUP, Grouping
from orchestrator.model.records.subtasks import SubTasks, SubtaskStatus
from orchestrator.model.states import ENDED, State

_MOST_COMPARED = 4096  # groups; if one change touches more, it is quicker to take them all as changed


class Upstream(IntEnum):
    """How a predecessor stands, for the sub-tasks that follow it. Of several predecessors, the highest counts."""

    SUCCEEDED = 0
    TOLERATED = 1  # it failed, and `failDependentTasks` is off
    OPEN = 2
    FAILED = 3


def by_meaning(subtasks: SubTasks, numbers: Numbers, fails_dependents: bool) -> dict[Upstream, Numbers]:
    """Sorts predecessors by what they mean for their followers."""
    return subtasks.grouped(numbers, partial(_meaning, fails_dependents))


class GroupTally:
    """Counts the predecessors in each group by what they mean, so that the end of one does not cost the whole group.

    It must be told of every change to the predecessors, and catches up with them when it is read. It is not stored.
    """

    def __init__(self, grouping: Grouping, parents: SubTasks, fails_dependents: bool) -> None:
        self._grouping = grouping
        self._parents = parents
        self._fails_dependents = fails_dependents
        self._counted_as = bytearray(len(grouping.parents.groups))  # by number; all start out as SUCCEEDED
        # By group, highest meaning first. Successes are not counted, since they hold nothing up.
        self._counts = {
            upstream: [0] * grouping.group_count for upstream in (Upstream.FAILED, Upstream.OPEN, Upstream.TOLERATED)
        }
        self._uncounted = [Numbers.between(1, parents.size)]
        self._changed_groups = set(range(grouping.group_count))

    def note_changed(self, parents: Numbers) -> None:
        self._uncounted.append(parents)

    def take_affected(self) -> Numbers:
        """Returns the followers for which their group may mean something else than when this was last called."""
        self._catch_up()
        groups = self._changed_groups
        self._changed_groups = set()
        groups.discard(NO_GROUP)
        return self._grouping.children.numbers_in(groups)

    def held_up(self, children: Numbers) -> dict[Upstream, Numbers]:
        """Sorts the groups of these followers that have not succeeded, and returns all the followers in them."""
        self._catch_up()
        groups = self._grouping.children.groups_of(children)
        found = {}
        for upstream, counts in self._counts.items():
            if some := list(filter(counts.__getitem__, groups)):
                found[upstream] = self._grouping.children.numbers_in(some)
                groups.difference_update(some)
        return found

    def _upstream(self, group: int) -> Upstream:
        for upstream, counts in self._counts.items():
            if counts[group]:
                return upstream
        return Upstream.SUCCEEDED

    def _catch_up(self) -> None:
        if not self._uncounted:
            return
        numbers = Numbers.union(self._uncounted)
        self._uncounted = []
        for upstream, some in by_meaning(self._parents, numbers, self._fails_dependents).items():
            for first, last in some:
                self._recount(slice(first, last + 1), upstream)

    def _recount(self, numbers: slice, new: Upstream) -> None:
        counted_as = self._counted_as[numbers]
        if counted_as.count(new) == len(counted_as):
            return
        self._counted_as[numbers] = bytes([new]) * len(counted_as)
        groups = self._grouping.parents.groups[numbers]
        touched = set(groups)
        before = {group: self._upstream(group) for group in touched} if len(touched) <= _MOST_COMPARED else {}
        for old, counts in self._counts.items():
            if old in counted_as:
                for group in compress(groups, map(old.__eq__, counted_as)):
                    counts[group] -= 1
        if new is not Upstream.SUCCEEDED:
            counts = self._counts[new]
            for group in groups:
                counts[group] += 1
        unchanged = {group for group in before if self._upstream(group) is before[group]}
        self._changed_groups |= touched - unchanged


def _meaning(fails_dependents: bool, status: SubtaskStatus) -> Upstream:
    if status.removed or status.state is State.FINISHED:
        return Upstream.SUCCEEDED
    if status.state not in ENDED:
        return Upstream.OPEN
    return Upstream.FAILED if fails_dependents else Upstream.TOLERATED
