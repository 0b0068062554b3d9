"""Selects the tasks and sub-tasks of a job that a target names, and narrows such a selection."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.model.errors import NotFound, no_such_task
from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.item_keys import item_label, with_item
from orchestrator.model.records.jobs import Attempt, JobRecord, StoredTask
from orchestrator.model.records.outdating import causes_of
from orchestrator.model.records.selection import Searched, named_numbers, no_such_item, present_numbers
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.dependencies import parent_names
from orchestrator.model.spec.request_failures import REQUEST_FAILURES
from orchestrator.model.spec.specs import NODE_TASKS, SWEEPS, TaskKind, task_spec
from orchestrator.model.spec.sweeps import item_text
from orchestrator.model.spec.task_files import Output, outputs_of
from orchestrator.model.states import (
    ENDED,
    Outdating,
    Reason,
    State,
)
from orchestrator.model.targets import Target
from orchestrator.model.values import as_list
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import id_of_job
from orchestrator.views.requests import TaskRequests
from orchestrator.views.status_ranges import StatusRanges

TELLING_FIRST = (State.RUNNING, State.QUEUED, State.FAILED, State.CANCELED, State.FINISHED)


@dataclass(frozen=True)
class TaskView:
    """A selection of a task's sub-tasks, from which answers about them are made."""

    job: JobRecord
    stored: StoredTask
    ranges: StatusRanges
    depends_on: list[str]
    follows: list[str]  # those of them that it depends on item by item
    waits_for: Reason  # what its ready sub-tasks wait for
    active_attempts: dict[int, Attempt]
    inputs: Sequence[str] = ()  # these two as they are declared
    outputs: Sequence[Output] = ()
    command_hash: str | None = None  # None if nothing of the job's is outdated
    requests: TaskRequests | None = None  # None for a task that has been removed

    @property
    def name(self) -> str:
        return self.stored.record.name

    @property
    def is_sweep(self) -> bool:
        return self.stored.record.kind in SWEEPS

    @property
    def is_work(self) -> bool:
        return self.stored.record.kind not in NODE_TASKS

    @property
    def is_removed(self) -> bool:
        """Whether these sub-tasks ran, and an edit has since removed them."""
        return self.waits_for is Reason.REMOVED

    @property
    def has_indexes(self) -> bool:
        return self.stored.record.kind is not TaskKind.BASIC

    @property
    def first_number(self) -> int:
        """The number of the first selected sub-task. There must be one."""
        first, _, _ = self.ranges[0]
        return first

    def label(self, number: int) -> str:
        return f"{self.name}/{self.stored.numbering.index(number)}" if self.has_indexes else self.name

    def key(self, number: int) -> str | None:
        """Returns the key of a sub-task's item, or None if its index is all that it has."""
        return item_label(self.stored.numbering, number)

    def label_and_key(self, number: int) -> str:
        return with_item(self.label(number), self.stored.numbering, number)

    def label_and_item(self, number: int) -> str:
        """Returns the sub-task's label with its item, since an index alone does not say which sample it is."""
        if self.stored.record.kind is not TaskKind.ITEMS:
            return self.label_and_key(number)
        return f"{self.label(number)} ({item_text(self.stored.numbering.item(number))[:80]})"

    def reason(self, status: SubtaskStatus) -> Reason:
        return self.waits_for if status.ready else status.reason

    def causes(self, status: SubtaskStatus) -> list[Outdating]:
        """Lists why a sub-task is outdated, which is empty if it is not."""
        return [] if self.command_hash is None else causes_of(status, self.command_hash)

    def request_failure(self, number: int, status: SubtaskStatus) -> str:
        """Says why a sub-task failed, if that was for what it asked for. Otherwise it returns an empty text."""
        if not (self.requests and failed_for_request(status)):
            return ""
        numbering = self.stored.numbering
        attempt = status.attempts + 1
        message = self.requests.failure(status.reason, numbering.index(number), numbering.item(number), attempt)
        return f"{message} (for attempt {attempt})" if attempt > 1 else message

    def only_outdated(self) -> "TaskView":
        return replace(self, ranges=self.ranges.where(lambda status: bool(self.causes(status))))

    def counts(self) -> Counter[State]:
        return self._counts.copy()

    @property
    def state(self) -> State:
        """The state of the task as a whole."""
        if self.job.state is State.CONFIGURING:
            return self.job.state
        return next(
            (state for state in TELLING_FIRST if self._counts[state]),
            self.job.state if self.job.state in ENDED else State.QUEUED,
        )

    def only(self, states: Collection[str]) -> "TaskView":
        return replace(self, ranges=self.ranges.where(lambda status: status.state in states)) if states else self

    def among(self, numbers: Numbers) -> "TaskView":
        return replace(self, ranges=self.ranges.among(numbers))

    def starting_at(self, number: int) -> "TaskView":
        return replace(self, ranges=self.ranges.between(number, self.stored.numbering.size))

    def first(self, count: int) -> "TaskView":
        """Returns only that many of the selection's first sub-tasks."""
        beyond = self.ranges.number_after(count)
        return replace(self, ranges=self.ranges.between(1, beyond - 1)) if beyond else self

    def after(self, skipped: int) -> "TaskView":
        """Returns the selection without that many of its first sub-tasks."""
        number = self.ranges.number_after(skipped)
        return self.starting_at(number) if number else replace(self, ranges=StatusRanges())

    @cached_property
    def _counts(self) -> Counter[State]:
        counts: Counter[State] = Counter()
        for status, count in self.ranges.tally():
            counts[status.state] += count
        return counts


def failed_for_request(status: SubtaskStatus) -> bool:
    return status.state is State.FAILED and status.reason in REQUEST_FAILURES


def select_tasks(reader: Reader, job: JobRecord, target: Target | None = None) -> list[TaskView]:
    """Returns the job's tasks in the manifest's order, narrowed to the target if there is one."""
    stored = {task.record.name: task for task in reader.tasks(job.id) if task.record.in_spec}
    present = {
        name: StatusRanges.stored(task.ranges).where(lambda status: not status.removed) for name, task in stored.items()
    }
    is_open = {name: any(status.state not in ENDED for status, _ in ranges.tally()) for name, ranges in present.items()}
    live: dict[int, dict[int, Attempt]] = {}
    for attempt in reader.live_attempts(job.id):
        live.setdefault(attempt.task_id, {})[attempt.subtask] = attempt
    job_waits = job.reason not in (Reason.RUNNING, Reason.RETRY_DELAY)
    wanted = target.task if target else None
    if wanted is not None and wanted not in stored:
        raise no_such_task(job.name, wanted, stored)
    views = []
    spec = reader.versions(job.id).effective["spec"]
    has_outdated = job.counts.outdated and id_of_job(reader, job.name) == job.id
    for declared in spec["tasks"]:
        if wanted in (None, declared["name"]):
            task = stored[declared["name"]]
            parents = parent_names(declared)
            waits_for = job.reason if job_waits else Reason.WAITING_FOR_RESOURCES
            follows = parent_names(declared, "each")
            if any(is_open[parent] for parent in parents if parent not in follows):
                waits_for = Reason.WAITING_FOR_DEPENDENCY
            ranges = _select_ranges(job, task, present[declared["name"]], target)
            is_work = task.record.kind not in NODE_TASKS
            view = TaskView(
                job=job,
                stored=task,
                ranges=ranges,
                depends_on=parents,
                follows=follows,
                waits_for=waits_for,
                active_attempts=live.get(task.record.id, {}),
                inputs=as_list(declared.get("inputs")),
                outputs=outputs_of(declared),
                command_hash=task_spec(declared, spec).command_hash if has_outdated and is_work else None,
                requests=TaskRequests(declared, spec),
            )
            views.append(view)
    if target and target.item is not None:
        views = [view for view in views if view.counts().total()]
        if not views:
            raise no_such_item(job.name, target)
    return views


def removed_tasks(reader: Reader, job: JobRecord, target: Target) -> list[TaskView]:
    """Returns the target's sub-tasks that ran and that an edit has since removed. Tasks with none are left out."""
    views = []
    for task in reader.tasks(job.id):
        if target.task not in (None, task.record.name):
            continue
        ranges = StatusRanges.stored(task.ranges).where(lambda status: status.attempts > 0)
        if task.record.in_spec:
            ranges = ranges.where(lambda status: status.removed)
        if target.names_subtasks:
            ranges = ranges.among(named_numbers(_searched(task), target))
        view = TaskView(job, task, ranges.mapped(_as_removed), [], [], Reason.REMOVED, {})
        if view.counts().total():
            views.append(view)
    return views


def _as_removed(status: SubtaskStatus) -> SubtaskStatus:
    """Shows a removed sub-task as canceled if it is stored as queued, since it would run only if it came back."""
    if status.state is not State.QUEUED:
        return status
    return SubtaskStatus(State.CANCELED, Reason.REMOVED, status.attempts, removed=True)


def select_with_removed(reader: Reader, job: JobRecord, target: Target) -> tuple[list[TaskView], list[TaskView]]:
    """Returns the target's sub-tasks, and those that ran and were removed. Raises NotFound if it has neither."""
    removed = removed_tasks(reader, job, target)
    try:
        return select_tasks(reader, job, target), removed
    except NotFound:
        if not removed:
            raise
        return [], removed if target.task is None else removed[-1:]


def _select_ranges(job: JobRecord, task: StoredTask, ranges: StatusRanges, target: Target | None) -> StatusRanges:
    if target is None or not target.names_subtasks:
        return ranges
    return ranges.among(present_numbers(_searched(task), target, job.name, lambda named: ranges.among(named).numbers()))


def _searched(task: StoredTask) -> Searched:
    size = max((last for _, last, _ in task.ranges), default=0)
    return Searched(task.record.name, task.record.kind, task.numbering, size)
