"""A task in memory, and its ties to the tasks that it depends on item by item."""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, partial

from orchestrator.model.number_sets import Numbers, Part, Span
from orchestrator.model.records.jobs import Attempt, Counts, TaskRecord
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.pairing import Pairing
from orchestrator.model.records.subtasks import SubTasks, is_outdated
from orchestrator.model.spec.specs import NODE_TASKS, TaskKind, TaskSpec
from orchestrator.model.states import State


class Standing(Enum):
    OPEN = auto()
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(eq=False, slots=True)
class Task:
    record: TaskRecord
    numbering: Numbering
    subtasks: SubTasks
    spec: TaskSpec | None = None  # None once it has been removed from the job
    position: int = 0
    children: list["Task"] = field(default_factory=list)  # those that wait for all of it
    leaders: list["Link"] = field(default_factory=list)
    followers: list["Link"] = field(default_factory=list)
    unsettled: list[Numbers] = field(default_factory=list)  # changed since its chains were last looked at
    open_parents: int = 0
    failed_parents: int = 0
    standing: Standing = Standing.OPEN
    counts: Counts = field(default_factory=Counts)
    active_attempts: dict[int, Attempt] = field(default_factory=dict)  # by sub-task number
    typical_duration: float | None = None
    children_outdated: bool = False
    definition_unsaved: bool = False
    saved_numbering: Numbering | None = None

    def __post_init__(self) -> None:
        self.standing = self.current_standing()

    @property
    def startable(self) -> int:
        assert self.spec
        ready = sum(self.subtasks.ready.values())
        cap = self.spec.max_parallel
        return ready if cap is None else max(min(ready, cap - len(self.active_attempts)), 0)

    @property
    def whole(self) -> Span:
        return 1, self.subtasks.size

    @property
    def is_work(self) -> bool:
        return self.record.kind not in NODE_TASKS

    def current_standing(self) -> Standing:
        counts = self.subtasks.counts
        if counts[State.QUEUED] or self.subtasks.in_flight:
            return Standing.OPEN
        return Standing.FAILED if counts[State.FAILED] or counts[State.CANCELED] else Standing.SUCCEEDED

    @property
    def numbers(self) -> Numbers:
        return Numbers.between(*self.whole)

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

    def label(self, number: int) -> str:
        name = self.record.name
        return name if self.record.kind is TaskKind.BASIC else f"{name}/{self.numbering.index(number)}"


@dataclass(eq=False)
class Link:
    """A dependency with `each`."""

    parent: Task
    child: Task

    @cached_property
    def pairing(self) -> Pairing:
        assert self.parent.spec
        return Pairing(self.parent.numbering, self.child.numbering, self.parent.spec.sweep)
