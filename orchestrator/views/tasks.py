"""A job's tasks, sub-tasks and attempts. Sweeps are summed up as ranges, or streamed one sub-task at a time."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

from orchestrator.model.errors import NotFound, no_such_task
from orchestrator.model.number_sets import Numbers, Span
from orchestrator.model.records.index_text import indexes_text
from orchestrator.model.records.item_keys import item_label, with_item
from orchestrator.model.records.jobs import Attempt, JobRecord, StoredTask
from orchestrator.model.records.mixes import PlainRun
from orchestrator.model.records.outdating import causes_of
from orchestrator.model.records.result_files import ResultFiles
from orchestrator.model.records.selection import Searched, named_numbers, no_such_item, present_numbers
from orchestrator.model.records.subtasks import SubtaskStatus, failed_by_itself
from orchestrator.model.spec.dependencies import parent_names
from orchestrator.model.spec.request_failures import REQUEST_FAILURES
from orchestrator.model.spec.specs import NODE_TASKS, SWEEPS, TaskKind, task_spec
from orchestrator.model.spec.sweeps import item_text
from orchestrator.model.spec.task_files import Output, outputs_of
from orchestrator.model.states import (
    ENDED,
    OUTDATING_SENTENCES,
    SUBTASK_SENTENCES,
    Outdating,
    Reason,
    State,
)
from orchestrator.model.targets import Target
from orchestrator.model.values import as_list
from orchestrator.store.reader import Reader
from orchestrator.views.answers import Answer
from orchestrator.views.jobs import id_of_job, iso_time
from orchestrator.views.requests import TaskRequests
from orchestrator.views.runs import Runs

TELLING_FIRST = (State.RUNNING, State.QUEUED, State.FAILED, State.CANCELED, State.FINISHED)

RANGES_SHOWN = 8
_ITEMS_SHOWN = 5
_LONGEST_ITEM = 40
_BATCH = 500
_GAP_READ_THROUGH = 32  # sub-tasks; a query through the controller costs more than reading this many attempts


class OutdatingView(Answer):
    reason: str
    message: str


class SubtaskView(Answer):
    """A sub-task. The fields from `node` on are those of its latest attempt, if it has had one."""

    task: str
    index: int
    item: Any
    state: str
    reason: str
    message: str
    attempts: int
    node: str | None
    nodes: list[str]
    exit_code: int | None
    started_at: str | None
    ended_at: str | None
    cpu_time: float | None
    peak_memory: int | None
    outdated: list[OutdatingView]  # why it is, if it is
    kill_at: str | None  # when it is killed, if it is being stopped
    key: str | None  # of its item, in a sweep over items. For a chunk, its frames


class AttemptView(Answer):
    task: str
    index: int
    attempt: int
    state: str
    reason: str
    message: str
    node: str
    nodes: list[str]
    exit_code: int | None
    started_at: str | None
    ended_at: str | None
    cpu_time: float | None
    peak_memory: int | None
    key: str | None


class SubtaskGroup(Answer):
    """The sub-tasks of one task that have the same state and reason."""

    task: str
    indexes: str
    count: int
    state: str
    reason: str
    items: str  # the keys of the first few, if they are items that failed or were canceled


@dataclass(frozen=True)
class TaskView:
    """A selection of a task's sub-tasks, from which answers about them are made."""

    job: JobRecord
    stored: StoredTask
    runs: Runs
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
        first, _, _ = self.runs[0]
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
        return replace(self, runs=self.runs.where(lambda status: bool(self.causes(status))))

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
        return replace(self, runs=self.runs.where(lambda status: status.state in states)) if states else self

    def among(self, numbers: Numbers) -> "TaskView":
        return replace(self, runs=self.runs.among(numbers))

    def starting_at(self, number: int) -> "TaskView":
        return replace(self, runs=self.runs.between(number, self.stored.numbering.size))

    def first(self, count: int) -> "TaskView":
        """Returns only that many of the selection's first sub-tasks."""
        beyond = self.runs.number_after(count)
        return replace(self, runs=self.runs.between(1, beyond - 1)) if beyond else self

    def after(self, skipped: int) -> "TaskView":
        """Returns the selection without that many of its first sub-tasks."""
        number = self.runs.number_after(skipped)
        return self.starting_at(number) if number else replace(self, runs=Runs())

    @cached_property
    def _counts(self) -> Counter[State]:
        counts: Counter[State] = Counter()
        for status, count in self.runs.tally():
            counts[status.state] += count
        return counts


def failed_for_request(status: SubtaskStatus) -> bool:
    return status.state is State.FAILED and status.reason in REQUEST_FAILURES


def select_tasks(reader: Reader, job: JobRecord, target: Target | None = None) -> list[TaskView]:
    """Returns the job's tasks in the manifest's order, narrowed to the target if there is one."""
    stored = {task.record.name: task for task in reader.tasks(job.id) if task.record.in_spec}
    present = {name: Runs.stored(task.runs).where(lambda status: not status.removed) for name, task in stored.items()}
    is_open = {name: any(status.state not in ENDED for status, _ in runs.tally()) for name, runs in present.items()}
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
            runs = _select_runs(job, task, present[declared["name"]], target)
            is_work = task.record.kind not in NODE_TASKS
            view = TaskView(
                job=job,
                stored=task,
                runs=runs,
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
        runs = Runs.stored(task.runs).where(lambda status: status.attempts > 0)
        if task.record.in_spec:
            runs = runs.where(lambda status: status.removed)
        if target.names_subtasks:
            runs = runs.among(named_numbers(_searched(task), target))
        view = TaskView(job, task, runs.mapped(_as_removed), [], [], Reason.REMOVED, {})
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


def _select_runs(job: JobRecord, task: StoredTask, runs: Runs, target: Target | None) -> Runs:
    if target is None or not target.names_subtasks:
        return runs
    return runs.among(present_numbers(_searched(task), target, job.name, lambda named: runs.among(named).numbers()))


def _searched(task: StoredTask) -> Searched:
    size = max((last for _, last, _ in task.runs), default=0)
    return Searched(task.record.name, task.record.kind, task.numbering, size)


def attempts_of(reader: Reader, task: TaskView, first: int, last: int) -> Iterator[tuple[int, list[Attempt]]]:
    """Yields each sub-task in a short span that has started, with its attempts, oldest first."""
    running = {n: a for n, a in task.active_attempts.items() if first <= n <= last and a.state is State.RUNNING}
    # Read to its end, since an unfinished query keeps SQLite from reusing its log while the caller waits.
    ended = list(reader.ended_attempts(task.job.id, task.stored.record.id, first, last))
    for number, group in groupby(ended, key=attrgetter("subtask")):
        if running:
            for earlier in sorted(n for n in running if n < number):
                yield earlier, [running.pop(earlier)]
        attempts = list(group)
        if (current := running.pop(number, None)) and current.number > attempts[-1].number:
            attempts.append(current)
        yield number, attempts
    yield from ((number, [attempt]) for number, attempt in sorted(running.items()))


def _attempts_in(reader: Reader, task: TaskView, batch: list[PlainRun]) -> dict[int, list[Attempt]]:
    """Returns the attempts of a batch's sub-tasks, and of some that lie between them, by the sub-task's number."""
    attempts: dict[int, list[Attempt]] = {}
    for first, last in _spans_of(batch):
        attempts.update(attempts_of(reader, task, first, last))
    return attempts


def _spans_of(batch: list[PlainRun]) -> Iterator[tuple[int, int]]:
    """Yields the first and last number of each group of runs that lie close enough together to be read at once."""
    start, end, _ = batch[0]
    for first, last, _ in batch[1:]:
        if first - end > _GAP_READ_THROUGH:
            yield start, end
            start = first
        end = last
    yield start, end


def attempts_in_batches(reader: Reader, task: TaskView) -> Iterator[list[list[Attempt]]]:
    """Yields the attempts of each of the view's sub-tasks that has started, a few hundred sub-tasks at a time."""
    for runs in task.runs.where(lambda status: status.attempts > 0).batches(_BATCH):
        started = _attempts_in(reader, task, runs)
        yield [started[number] for first, last, _ in runs for number in range(first, last + 1) if number in started]


def failed_attempts(reader: Reader, tasks: list[TaskView]) -> Iterator[tuple[TaskView, Attempt]]:
    """Yields the last attempt of each sub-task that failed by itself."""
    for task in tasks:
        failed = task.runs.where(failed_by_itself)
        for batch in attempts_in_batches(reader, replace(task, runs=failed)):
            yield from ((task, attempts[-1]) for attempts in batch)


def request_failures(reader: Reader, tasks: list[TaskView]) -> Iterator[tuple[TaskView, SubtaskView]]:
    """Yields the sub-tasks that failed for what they asked for, which no attempt records."""
    for task in tasks:
        failed = replace(task, runs=task.runs.where(failed_for_request))
        yield from ((task, view) for view in subtask_views(reader, failed))


def subtask_views(reader: Reader, task: TaskView) -> Iterator[SubtaskView]:
    """Yields the sub-tasks as they were when the task was selected. It needs no transaction, and may run much later."""
    for runs in task.runs.batches(_BATCH):  # whoever wants a page must not pay for a million
        has_started = any(status.attempts for _, _, status in runs)
        started = _attempts_in(reader, task, runs) if has_started else {}
        findings = _findings_in(reader, task, runs)
        for first, last, status in runs:
            causes = task.causes(status)
            for number in range(first, last + 1):
                outdated = [_outdating_view(cause, status, findings.get(number)) for cause in causes]
                attempt = _latest_then(task, number, status, started.get(number, []))
                yield _subtask_view(task, number, status, attempt, outdated)


def _findings_in(reader: Reader, task: TaskView, batch: list[PlainRun]) -> dict[int, ResultFiles]:
    differing = [(first, last) for first, last, status in batch if status.files]
    if not differing:
        return {}
    first, _ = differing[0]
    _, last = differing[-1]
    return reader.result_files(task.job.id, task.stored.record.id, first, last)


def _outdating_view(cause: Outdating, status: SubtaskStatus, files: ResultFiles | None) -> OutdatingView:
    finding = files.finding if files and files.attempt == status.attempts and cause is status.files else ""
    return OutdatingView(cause.value, finding or OUTDATING_SENTENCES[cause])


def _latest_then(task: TaskView, number: int, status: SubtaskStatus, attempts: list[Attempt]) -> Attempt | None:
    if (live := task.active_attempts.get(number)) and live.state is State.RUNNING:
        return live
    return next((attempt for attempt in reversed(attempts) if attempt.number <= status.attempts), None)


def _subtask_view(
    task: TaskView, number: int, status: SubtaskStatus, attempt: Attempt | None, outdated: list[OutdatingView]
) -> SubtaskView:
    reason = task.reason(status)
    message = attempt.message if attempt and attempt.reason is reason else task.request_failure(number, status)
    kill_at = attempt.kill_at if attempt and status.state is State.RUNNING else None
    if kill_at:
        message = "is stopping"
    numbering = task.stored.numbering
    item = numbering.item(number) if task.is_sweep else None
    if attempt and attempt.item is not None and status.state is not State.QUEUED:
        item = attempt.item  # its row may have been corrected since
    return SubtaskView(
        task=task.name,
        index=numbering.index(number),
        item=item,
        state=status.state.value,
        reason=reason.value,
        message=message or sentence(task, reason),
        attempts=status.attempts,
        node=attempt.node if attempt else None,
        nodes=_nodes_of(attempt) if attempt else [],
        exit_code=attempt.exit_code if attempt else None,
        started_at=iso_time(attempt.started_at) if attempt else None,
        ended_at=iso_time(attempt.ended_at) if attempt else None,
        cpu_time=attempt.cpu_time if attempt else None,
        peak_memory=attempt.peak_memory if attempt else None,
        outdated=outdated,
        kill_at=iso_time(kill_at),
        key=task.key(number),
    )


def sentence(task: TaskView, reason: Reason) -> str:
    if reason is task.job.reason and reason not in SUBTASK_SENTENCES:
        return (
            f"the job {task.job.message}"
            if reason not in (Reason.NEVER_FITS, Reason.WAITING_FOR_NODES)
            else task.job.message
        )
    return SUBTASK_SENTENCES.get(reason, "failed")


def attempt_view(task: TaskView, attempt: Attempt) -> AttemptView:
    return AttemptView(
        task=task.name,
        index=task.stored.numbering.index(attempt.subtask),
        attempt=attempt.number,
        state=attempt.state.value,
        reason=attempt.reason.value,
        message=attempt.message or sentence(task, attempt.reason),
        node=attempt.node,
        nodes=_nodes_of(attempt),
        exit_code=attempt.exit_code,
        started_at=iso_time(attempt.started_at),
        ended_at=iso_time(attempt.ended_at),
        cpu_time=attempt.cpu_time,
        peak_memory=attempt.peak_memory,
        key=task.key(attempt.subtask),
    )


def _nodes_of(attempt: Attempt) -> list[str]:
    return [node for _, node, _ in attempt.parts]


def group_views(task: TaskView) -> list[SubtaskGroup]:
    """Returns one entry for each state and reason among the task's sub-tasks."""
    counts: Counter[tuple[State, Reason]] = Counter()
    for status, count in task.runs.tally():
        counts[status.state, task.reason(status)] += count
    return [
        SubtaskGroup(
            task=task.name,
            indexes=_ranges_text(task, state, reason) if task.has_indexes else "",
            count=count,
            state=state.value,
            reason=reason.value,
            items=_items_text(task, state, reason) if state in (State.FAILED, State.CANCELED) else "",
        )
        for (state, reason), count in counts.items()
    ]


def _ranges_text(task: TaskView, state: State, reason: Reason) -> str:
    return indexes_text(task.stored.numbering, _spans_in(task, state, reason), RANGES_SHOWN)


def _items_text(task: TaskView, state: State, reason: Reason) -> str:
    if task.stored.record.kind is not TaskKind.ITEMS:
        return ""
    numbers = (number for first, last in _spans_in(task, state, reason) for number in range(first, last + 1))
    keys = [" ".join((task.key(number) or "").split())[:_LONGEST_ITEM] for number in islice(numbers, _ITEMS_SHOWN + 1)]
    return "; ".join(keys if len(keys) <= _ITEMS_SHOWN else [*keys[:_ITEMS_SHOWN], "..."])


def _spans_in(task: TaskView, state: State, reason: Reason) -> Iterator[Span]:
    runs = task.runs.where(lambda status: status.state is state and task.reason(status) is reason)
    return ((first, last) for first, last, _ in runs)
