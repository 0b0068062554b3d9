"""A job's tasks and their dependencies, with the counts and the index of ready work that follow from them.

A change to sub-tasks is only noted. What follows from it is worked out when the counts or the index are next read, so
a batch of results costs one update and no reader ever sees stale figures.
"""

from collections import OrderedDict

from orchestrator.core.state import item_dependencies, subtask_transitions
from orchestrator.core.state.lookahead import Lookahead
from orchestrator.core.state.subtask_phases import check_transition
from orchestrator.core.state.task import Link, Outcome, Task
from orchestrator.model.number_sets import Numbers, Part, as_numbers
from orchestrator.model.records.jobs import Counts, JobRecord, StoredTask
from orchestrator.model.records.subtasks import SubTasks, SubtaskStatus
from orchestrator.model.records.transfers import TaskChange
from orchestrator.model.spec.resources import ResourceRequest
from orchestrator.model.spec.specs import SWEEPS, JobSpec, TaskKind
from orchestrator.model.states import Reason, State

# Tasks with a sub-task that may start, by what each needs, so that a full node ends the search at once.
# A task whose request is an expression is there under each request of its lookahead's summary.
ReadyTasks = dict[ResourceRequest, OrderedDict[int, Task]]


class TaskGraph:
    def __init__(self, record: JobRecord, stored_tasks: list[StoredTask], spec: JobSpec) -> None:
        self.tasks = {
            stored.record.id: Task(stored.record, stored.numbering, SubTasks(stored.ranges)) for stored in stored_tasks
        }
        for task in self.tasks.values():
            task.saved_numbering = task.numbering
        self.work_tasks: dict[str, Task] = {}
        self.node_tasks: dict[TaskKind, Task] = {}
        self._record = record
        record.counts = Counts()
        self._ready: ReadyTasks = {}
        self._changed: dict[int, Task] = {}  # since the last update
        self._unsaved: dict[int, Task] = {}
        self.link(spec)
        self.update()
        self._unsaved.clear()

    @property
    def counts(self) -> Counts:
        if self._changed:
            self.update()
        return self._record.counts

    @property
    def ready(self) -> ReadyTasks:
        if self._changed:
            self.update()
        return self._ready

    def is_blocked(self, task: Task) -> bool:
        """Says whether a task cannot run, because one that it depends on has failed."""
        self.update()
        return self._is_blocked(task)

    def outdated_count(self, task: Task) -> int:
        self.update()
        return task.counts.outdated

    def link(self, spec: JobSpec) -> None:
        """Ties the tasks together as a spec says. The tasks that it names must be there."""
        self._fails_dependents = spec.fail_dependent_tasks
        present = {task.record.name: task for task in self.tasks.values() if task.record.in_spec}
        self.work_tasks = {name: task for name, task in present.items() if task.is_work}
        self.node_tasks = {task.record.kind: task for task in present.values() if not task.is_work}
        self._ready.clear()
        for task in self.tasks.values():
            task.spec = None
            task.lookahead = None
            task.children = []
            task.open_parents = 0
            task.failed_parents = 0
            task.children_outdated = False
            task.leaders = []
            task.followers = []
        for position, task_spec in enumerate(spec.tasks):
            task = present[task_spec.name]
            task.spec = task_spec
            # Later stages of a chain come first, so an item that is under way goes on before another begins.
            task.position = -position - 1 if task_spec.follows else position
            if task_spec.request_expressions:
                task.lookahead = Lookahead(task_spec, task.numbering, task.subtasks)
        # A task also waits for the last processes of a removed one of its name, which wrote to the same files.
        namesakes: dict[str, list[Task]] = {}
        for task in self.tasks.values():
            if not task.record.in_spec and task.is_work:
                namesakes.setdefault(task.record.name, []).append(task)
        for task in self.work_tasks.values():
            assert task.spec
            for parent in self._parents_of(task) + namesakes.get(task.record.name, []):
                are_sweeps_of_one_kind = task.record.kind in SWEEPS and parent.record.kind is task.record.kind
                if parent.record.in_spec and are_sweeps_of_one_kind and parent.record.name in task.spec.follows:
                    link = Link(parent, task)
                    task.leaders.append(link)
                    parent.followers.append(link)
                    continue
                parent.children.append(task)
                task.open_parents += parent.outcome is Outcome.OPEN
                task.failed_parents += parent.outcome is Outcome.FAILED
        self._changed = {task.record.id: task for task in sorted(self.tasks.values(), key=lambda t: t.position)}

    def _parents_of(self, task: Task) -> list[Task]:
        """Returns the tasks that one waits for. A sweep with no items cannot hold it up, so its parents do instead."""
        assert task.spec
        found: dict[Task, None] = {}
        pending = sorted(task.spec.depends_on)
        for name in pending:
            parent = self.work_tasks[name]
            assert parent.spec
            if parent not in found:
                found[parent] = None
                if not parent.spec.sweep.size:
                    pending += sorted(parent.spec.depends_on)
        return list(found)

    def change(self, task: Task, change: subtask_transitions.StatusChange, part: Part | None = None) -> int:
        """Passes sub-tasks through `change`, and returns how many changed. Raises IllegalTransition for a bad one."""

        def checked(old: SubtaskStatus) -> SubtaskStatus:
            new = change(old)
            if new is not old:
                check_transition(task.record.name, task.is_work, old, new)
            return new

        part = task.whole if part is None else part
        if isinstance(part, Numbers):
            first, last = part.first, part.last
            changed = task.subtasks.update(first, last, checked, part)
        else:
            first, last = part
            changed = task.subtasks.update(first, last, checked)
        if changed:
            self.note_changed(task)
            if task.lookahead:
                task.lookahead.note_changed(first, last)
            if task.leaders or task.followers:
                numbers = as_numbers(part)
                task.unsettled.append(numbers)
                for link in task.followers:
                    link.note_changed(numbers)
        return changed

    def note_changed(self, task: Task) -> None:
        self._changed[task.record.id] = task
        self._unsaved[task.record.id] = task

    def note_lookahead_changed(self, task: Task) -> None:
        self._changed[task.record.id] = task

    def take_unsaved(self) -> list[TaskChange]:
        self.update()
        changes = []
        for task in self._unsaved.values():
            record = task.record if task.definition_unsaved else None
            numbering = None if task.numbering is task.saved_numbering else task.numbering
            changes.append(TaskChange(self._record.id, task.record.id, task.subtasks.take_unsaved(), record, numbering))
            task.definition_unsaved = False
            task.saved_numbering = task.numbering
        self._unsaved.clear()
        return changes

    def update(self) -> None:
        """Brings counts and the ready index up to date, and passes failure and recovery down the dependencies."""
        while self._changed:
            self._settle_chains()
            affected = {task_id: task for task_id, task in self._changed.items() if task.is_work}
            self._changed = {}
            freed: list[Task] = []
            for task in list(affected.values()):
                self._recount(task)
                old = task.outcome
                task.outcome = task.current_outcome()
                if old is task.outcome:
                    continue
                task.children_outdated = False
                for child in task.children:
                    child.open_parents += (task.outcome is Outcome.OPEN) - (old is Outcome.OPEN)
                    child.failed_parents += (task.outcome is Outcome.FAILED) - (old is Outcome.FAILED)
                    affected[child.record.id] = child
                if old is Outcome.FAILED:
                    freed += task.children
            for task in freed:
                if not self._is_blocked(task):
                    self.change(task, subtask_transitions.requeue_because(Reason.DEPENDENCY_FAILED))
            for task in affected.values():
                if self._is_blocked(task) and task.counts.queued:
                    self.change(task, subtask_transitions.fail_for_dependency)
                self._index(task)

    def _is_blocked(self, task: Task) -> bool:
        return bool(task.failed_parents) and self._fails_dependents

    def _settle_chains(self) -> None:
        pending = [task for task in self._changed.values() if task.unsettled]
        while pending:
            task = pending.pop()
            numbers = Numbers.union(task.unsettled)
            task.unsettled = []
            if task.spec and task.spec.follows:
                self._settle(task, numbers)
            for link in task.followers:
                self._settle(link.child, link.take_affected(numbers, self._fails_dependents))
            pending += [one for one in (task, *(link.child for link in task.followers)) if one.unsettled]

    def _settle(self, task: Task, numbers: Numbers) -> None:
        for upstream, part in item_dependencies.upstream_of(task, numbers, self._fails_dependents).items():
            self.change(task, item_dependencies.settlement(task, upstream), part)

    def _recount(self, task: Task) -> None:
        by_state = task.subtasks.counts
        counts = Counts(
            by_state[State.QUEUED],
            by_state[State.RUNNING],
            by_state[State.FINISHED],
            by_state[State.FAILED],
            by_state[State.CANCELED],
            task.subtasks.outdated(task.spec.command_hash) if task.spec else 0,
        )
        self._record.counts = self._record.counts.replacing(task.counts, counts)
        task.counts = counts

    def _index(self, task: Task) -> None:
        if task.spec is None:
            return
        is_ready = bool(task.subtasks.ready) and not task.open_parents
        if task.lookahead is None:
            self._index_under(task.spec.needs, task, is_ready)
            return
        summary = task.lookahead.summary() if is_ready else []
        for needs in dict.fromkeys([*task.lookahead.indexed, *summary]):
            self._index_under(needs, task, needs in summary)
        task.lookahead.indexed = summary

    def _index_under(self, needs: ResourceRequest, task: Task, is_ready: bool) -> None:
        if is_ready:
            self._ready.setdefault(needs, OrderedDict())[task.record.id] = task
            if task.leaders:
                self._ready[needs].move_to_end(task.record.id, last=False)
        elif needs in self._ready:
            self._ready[needs].pop(task.record.id, None)
            if not self._ready[needs]:
                del self._ready[needs]
