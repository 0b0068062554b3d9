"""Lists a task's sub-tasks for the tasks that read `tasks.NAME.items` or `tasks.NAME.outputs`."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from orchestrator.model.protocol.parent_lists import ParentList
from orchestrator.model.records.grouping import Grouping
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.pairing import Pairing
from orchestrator.model.records.shared_fields import shared_fields
from orchestrator.model.spec.specs import TaskSpec
from orchestrator.model.spec.sweeps import key_of


class NumberedTask(NamedTuple):
    spec: TaskSpec
    numbering: Numbering

    def numbers_in_order(self) -> list[int]:
        """Returns the numbers of the sub-tasks in the task's present sweep, in the order of that sweep."""
        sweep = self.spec.sweep
        if not sweep.size:
            return []
        matching = self.numbering.matching(sweep)
        return [number for number in map(matching.number_at, range(sweep.size)) if number]

    def list_of(self, numbers: list[int]) -> ParentList:
        items = list(map(self.numbering.item, numbers))
        indexes = list(map(self.numbering.index, numbers)) if self.numbering.is_range else numbers
        return ParentList(self.spec.program, key_of(self.spec.sweep), indexes, items)


def pairing_between(parent: NumberedTask, child: NumberedTask) -> Pairing | Grouping:
    """Returns which sub-tasks follow which, for a dependency with `each`."""
    sweep = parent.spec.sweep
    if fields := shared_fields(sweep, child.spec.sweep):
        return Grouping(parent.numbering, child.numbering, sweep, fields)
    return Pairing(parent.numbering, child.numbering, sweep)


class ListsOfTask:
    """The lists of its parents' sub-tasks that one task reads.

    A task that follows a parent item by item gets, for each sub-task, only the parent's sub-tasks that it follows.
    """

    def __init__(self, parents: Mapping[str, NumberedTask], pairings: Mapping[str, Pairing | Grouping]) -> None:
        self._parents = parents
        self._pairings = pairings

    @classmethod
    def among(cls, name: str, tasks: Mapping[str, NumberedTask]) -> Self:
        """Returns the lists of the named task, for code that has a job's tasks but no core."""
        reader = tasks[name]
        parents = {parent: tasks[parent] for parent in reader.spec.program.lists}
        followed = (parent for parent in parents if parent in reader.spec.follows)
        return cls(parents, {parent: pairing_between(tasks[parent], reader) for parent in followed})

    def of_whole_parents(self) -> dict[str, ParentList]:
        """Returns the lists that are the same for all of the task's sub-tasks, by the parent's name."""
        whole = {name: parent for name, parent in self._parents.items() if name not in self._pairings}
        return {name: parent.list_of(parent.numbers_in_order()) for name, parent in whole.items()}

    def of_followed_parents(self, number: int) -> dict[str, ParentList]:
        """Returns the lists that are one sub-task's own, by the parent's name."""
        return {
            name: self._parents[name].list_of(pairing.parents_in_order(number))
            for name, pairing in self._pairings.items()
        }
