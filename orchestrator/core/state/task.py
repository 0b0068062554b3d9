"""A task in memory, and its ties to the tasks that it depends on item by item."""

from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, partial

from orchestrator.core.state.lookahead import Lookahead
from orchestrator.core.state.upstream import GroupTally, Upstream, by_meaning
from orchestrator.model.errors import UserError
from orchestrator.model.number_sets import Numbers, Part, Span
from orchestrator.model.records.grouping import Grouping
from orchestrator.model.records.item_keys import with_item
from orchestrator.model.records.jobs import Attempt, Counts, TaskRecord
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.pairing import Pairing
from orchestrator.model.records.preview_order import PreviewOrder
from orchestrator.model.records.subtasks import SubTasks, is_outdated
from orchestrator.model.records.task_lists import NumberedTask, pairing_between
from orchestrator.model.records.timings import Timing
from orchestrator.model.spec.resources import ResourceRequest
from orchestrator.model.spec.specs import NODE_TASKS, TaskKind, TaskSpec
from orchestrator.model.states import State


class Outcome(Enum):
    """How a task stands as a whole, for the tasks that wait for all of it. A canceled sub-task counts as failed."""

    OPEN = auto()
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(eq=False, slots=True)
class Task:
    record: TaskRecord
    numbering: Numbering
    subtasks: SubTasks
    spec: TaskSpec | None = None  # None once it has been removed from the job
    position: int = 0  # its place among the job's tasks, for starting work; lower comes first
    children: list["Task"] = field(default_factory=list)  # those that wait for all of it
    leaders: list["Link"] = field(default_factory=list)  # the links in which it is the child
    followers: list["Link"] = field(default_factory=list)  # those in which it is the parent
    unsettled: list[Numbers] = field(default_factory=list)  # changed since its chains were last looked at
    open_parents: int = 0
    failed_parents: int = 0
    outcome: Outcome = Outcome.OPEN
    counts: Counts = field(default_factory=Counts)
    active_attempts: dict[int, Attempt] = field(default_factory=dict)  # by sub-task number
    typical_duration: float | None = None
    timing: Timing | None = None  # read from the store when the job's end is first estimated
    earlier_durations: dict[int, float] | None = None  # of some of its sub-tasks in an earlier run, by number
    children_outdated: bool = False  # a result has outdated `children` since its outcome last changed
    definition_unsaved: bool = False
    saved_numbering: Numbering | None = None
    lookahead: Lookahead | None = None  # only if its request is an expression
    _preview: PreviewOrder | None = None

    def __post_init__(self) -> None:
        self.outcome = self.current_outcome()

    @property
    def startable(self) -> int:
        """How many of its ready sub-tasks may start now, within its `maxParallel`."""
        assert self.spec
        ready = sum(self.subtasks.ready.values())
        cap = self.spec.max_parallel
        return ready if cap is None else max(min(ready, cap - len(self.active_attempts)), 0)

    @property
    def numbered(self) -> NumberedTask:
        assert self.spec
        return NumberedTask(self.spec, self.numbering)

    @property
    def whole(self) -> Span:
        return 1, self.subtasks.size

    @property
    def is_work(self) -> bool:
        return self.record.kind not in NODE_TASKS

    def current_outcome(self) -> Outcome:
        counts = self.subtasks.counts
        if counts[State.QUEUED] or self.subtasks.in_flight:
            return Outcome.OPEN
        return Outcome.FAILED if counts[State.FAILED] or counts[State.CANCELED] else Outcome.SUCCEEDED

    @property
    def numbers(self) -> Numbers:
        return Numbers.between(*self.whole)

    def needs_of(self, number: int) -> ResourceRequest:
        """Returns what a sub-task's next attempt asks for or, if that cannot be worked out, the least that it could."""
        assert self.spec
        if self.lookahead:
            with suppress(UserError):
                return self.lookahead.render(number)
        return self.spec.needs

    def next_ready(self, avoid: str) -> Span:
        """Returns the span whose first sub-tasks the caller is to start. `avoid` must be a key of `subtasks.ready`."""
        if self.spec and self.spec.has_preview_order and not avoid:
            if self._preview is None or not self._preview.is_for(self.numbering, self.spec.sweep):
                self._preview = PreviewOrder(self.numbering, self.spec.sweep)
            if number := self._preview.take(self.subtasks):
                return number, number
        return self.subtasks.next_ready(avoid)

    def active_attempts_in(self, span: Part | None) -> list[Attempt]:
        if isinstance(span, Numbers):
            cut = span.cutter()
            near = self.active_attempts_in((span.first, span.last))
            return [attempt for attempt in near if cut(attempt.subtask, attempt.subtask)]
        if span is None:
            return list(self.active_attempts.values())
        first, last = span
        if last - first < len(self.active_attempts):
            return [self.active_attempts[number] for number in range(first, last + 1) if number in self.active_attempts]
        return [attempt for number, attempt in self.active_attempts.items() if first <= number <= last]

    def outdated_in(self, numbers: Numbers) -> Numbers:
        assert self.spec
        return self.subtasks.where(numbers, partial(is_outdated, command_hash=self.spec.command_hash))

    def link_to(self, parent: str) -> "Link | None":
        """Returns the dependency with `each` on the named task, if there is one."""
        return next((link for link in self.leaders if link.parent.record.name == parent), None)

    def label(self, number: int) -> str:
        name = self.record.name
        return name if self.record.kind is TaskKind.BASIC else f"{name}/{self.numbering.index(number)}"

    def label_and_key(self, number: int) -> str:
        return with_item(self.label(number), self.numbering, number)


@dataclass(eq=False)
class Link:
    """A dependency with `each`. It lasts until the job's next edit."""

    parent: Task
    child: Task
    _tally: GroupTally | None = field(default=None, init=False)

    @cached_property
    def pairing(self) -> Pairing | Grouping:
        return pairing_between(self.parent.numbered, self.child.numbered)

    def parent_numbers(self, child_number: int) -> list[int]:
        """Returns the parent's sub-tasks that one of the child's follows.

        They are those in the parent's present sweep, in the order of that sweep, whatever their states.
        """
        return self.pairing.parents_in_order(child_number)

    def note_changed(self, parents: Numbers) -> None:
        """Takes note that the statuses of some of the parent's sub-tasks have changed."""
        if self._tally:
            self._tally.note_changed(parents)

    def take_affected(self, parents: Numbers, fails_dependents: bool) -> Numbers:
        """Returns the child's sub-tasks that must be looked at again, now that these of the parent have changed."""
        pairing = self.pairing
        if isinstance(pairing, Grouping):
            return self._tally_of(pairing, fails_dependents).take_affected()
        return pairing.children_of(parents)

    def held_up(self, children: Numbers, fails_dependents: bool) -> dict[Upstream, Numbers]:
        """Groups those of `children` whose predecessors have not all succeeded, by how those stand.

        The result may include other sub-tasks of the child.
        """
        pairing = self.pairing
        if isinstance(pairing, Grouping):
            return self._tally_of(pairing, fails_dependents).held_up(children)
        is_whole = len(children) == self.child.subtasks.size
        parents = self.parent.numbers if is_whole else pairing.parents_of(children)
        meanings = by_meaning(self.parent.subtasks, parents, fails_dependents)
        meanings.pop(Upstream.SUCCEEDED, None)
        return {upstream: pairing.children_of(some) for upstream, some in meanings.items()}

    def _tally_of(self, grouping: Grouping, fails_dependents: bool) -> GroupTally:
        if self._tally is None:
            self._tally = GroupTally(grouping, self.parent.subtasks, fails_dependents)
        return self._tally
