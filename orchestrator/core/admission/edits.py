"""What a new spec does to a job. Work that succeeded stays; work that has not yet succeeded gets the new spec."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.core.admission import changed_lists
from orchestrator.core.admission.changed_chunks import apply_changed_chunks
from orchestrator.core.execution import node_allocations, requeueing, standing_results, stopping
from orchestrator.core.execution.results import outdate
from orchestrator.core.state import item_dependencies, subtask_transitions
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.number_sets import Numbers
from orchestrator.model.records.grouping import Grouping
from orchestrator.model.records.jobs import StopRequest
from orchestrator.model.records.numbering import Numbering
from orchestrator.model.records.subtasks import SubtaskStatus
from orchestrator.model.spec.specs import JobSpec, TaskKind, TaskSpec
from orchestrator.model.spec.sweeps import RangeSweep, Sweep
from orchestrator.model.states import Outdating, Reason, State
from orchestrator.model.values import pluralize

_RENUMBERINGS_KEPT = 4
_REMOVED = StopRequest(State.CANCELED, Reason.REMOVED)


class _Renumbering(NamedTuple):
    """What a new sweep makes of a numbering."""

    before: Numbering
    sweep: Sweep
    after: Numbering
    numbers: Numbers  # of the sweep's items
    corrections: dict[str, Numbers]  # by folded field


def apply_spec(world: World, job: Job, spec: JobSpec, may_revive: bool = True) -> list[str]:
    """Puts the spec in force, and says in phrases what that did to the sub-tasks.

    With `may_revive`, failed sub-tasks that the edit touches are queued again, and a job that has failed may go on.
    """
    with job.editing():
        lists_before = changed_lists.digests_at_stake(world, job, spec)
        effects = _apply_spec(world, job, spec, may_revive)
        changed_lists.outdate_readers(world, job, lists_before)
    return [f"{pluralize(number, 'sub-task')} {effect}" for effect, number in effects.items() if number]


def apply_new_sheets(world: World, job: Job) -> None:
    """Puts in force the sheets that a job's tasks have just written."""
    effects = apply_spec(world, job, job.latest_spec(), may_revive=job.record.stop_request is None)
    if effects:
        world.note(job, EventReason.UPDATED, "; ".join(["a task wrote its sheet", *effects]))


def _apply_spec(world: World, job: Job, spec: JobSpec, may_revive: bool) -> Counter[str]:
    effects: Counter[str] = Counter()
    stop_request = job.record.stop_request
    may_revive &= stop_request is None or stop_request.state is State.FAILED
    had_failures = bool(job.counts.failed or job.record.excluded_automatically)
    known = {(task.record.name, task.record.kind): task for task in job.tasks.values()}
    to_rerun = []
    renumberings: list[_Renumbering] = []
    returned: item_dependencies.Selection = {}
    failures_dealt_with = 0
    for task_spec in spec.tasks:
        task = known.pop((task_spec.name, task_spec.program.kind), None) or job.add_task(task_spec)
        old = task.spec
        if old == task_spec:
            continue
        if not task.is_work:
            failures_dealt_with += _revise_node_task(job, task, task_spec)
            continue
        failed_before = task.subtasks.counts[State.FAILED]
        if not task.numbering.segments:
            job.renumber(task, Numbering.of(task_spec.sweep), SubtaskStatus())
            effects.update(removed=0, added=task_spec.sweep.size)  # the order of the keys is that of the phrases
        elif not task_spec.sweep.size:
            effects["removed"] += _remove(world, job, task, task.numbers)
        elif old is None or old.sweep != task_spec.sweep:
            renumbering = _renumber(task.numbering, task_spec.sweep, renumberings)
            returned[task] = _resweep(world, job, task, renumbering, effects)
            _correct(world, job, task, task_spec, renumbering, may_revive, effects)
            if queued := apply_changed_chunks(world, job, task, renumbering.before, may_revive):
                effects["queued again"] += queued
        if old and old.command_hash != task_spec.command_hash:
            job.remember_program(task, old)
            standing_results.carry_over(world, job, task, task_spec)
        if old is None or _changes_settings(world, job, task, old, task_spec):
            _revise(job, task, task_spec, may_revive, effects)
        if task.record.run != task_spec.run:
            to_rerun.append(task)
        job.keep_task(task, task_spec)
        failures_dealt_with += task.subtasks.counts[State.FAILED] < failed_before
    for task in known.values():
        if task.record.in_spec:
            if task.is_work:
                failures_dealt_with += task.subtasks.counts[State.FAILED]
                effects["removed"] += _remove(world, job, task, task.numbers)
            else:
                failures_dealt_with += _forgive_nodes(job, task)
            job.retire_task(task)

    asks_for_more = any(job.spec.licenses.get(name, 0) != number for name, number in spec.licenses.items())
    if job.allocations and (asks_for_more or spec.template != job.spec.template):
        job.admission.set_needs_activating(True)
    world.job_table.set_spec(job, spec)
    _outdate_rejoined_groups(world, job, returned)
    effects["queued again"] += requeueing.rerun(world, job, item_dependencies.all_of(to_rerun))
    if may_revive and had_failures and (failures_dealt_with or to_rerun):
        effects["queued again"] += requeueing.requeue(world, job, job.work_tasks.values(), only=Reason.JOB_FAILED)
    if may_revive and (failures_dealt_with or effects["added"] or effects["queued again"]):
        requeueing.clear_stop_request(world, job)
    stopping.recall_grants(world, job.active_attempts.values())
    node_allocations.announce_allocations(world, job)
    return effects


def _changes_settings(world: World, job: Job, task: Task, old: TaskSpec, new: TaskSpec) -> bool:
    """Says whether an edit changes a task other than by its sweep, or by variables that change none of its text."""
    old = replace(old, has_preview_order=new.has_preview_order)
    old = replace(old, item_types=new.item_types)  # see `retyping`
    if replace(old, sweep=new.sweep) == new:
        return False
    program = replace(old.program, vars=new.program.vars)
    is_only_in_vars = replace(old, sweep=new.sweep, program=program, command_hash=new.command_hash) == new
    return not (is_only_in_vars and standing_results.is_same_for_all(world, job, task, old, new))


def _revise_node_task(job: Job, task: Task, spec: TaskSpec) -> bool:
    """Applies an edit to a NodePrep, NodeRelease or Service. Returns whether that lifted any exclusion of a node.

    Its sub-tasks come into being one at a time, numbered from 1.
    """
    job.renumber(task, Numbering.of(RangeSweep(1, 10**15)), new_status=None)
    job.revise_task(task)
    job.keep_task(task, spec)
    return _forgive_nodes(job, task)


def _forgive_nodes(job: Job, task: Task) -> bool:
    """Lifts a job's automatic exclusions, since a changed NodePrep or Service may work where the old one did not."""
    if task.record.kind is TaskKind.RELEASE or not job.record.excluded_automatically:
        return False
    job.node_health.set_automatic_exclusions({})
    return True


def _revise(job: Job, task: Task, spec: TaskSpec, may_revive: bool, effects: Counter[str]) -> None:
    """Applies an edit of a work task's settings. `task.spec` is still the old one, or None if the job lacked it."""
    job.revise_task(task)
    before = task.spec.program if task.spec else None
    if before is None or (before.inputs, before.outputs) != (spec.program.inputs, spec.program.outputs):
        job.change(task, subtask_transitions.forget_findings)  # they may be about a path that it no longer has
    if task.spec is None:
        # A name that comes back with another command is new work, not an edit of the old.
        job.change(
            task,
            lambda status: (
                subtask_transitions.requeue_finished(status) if status.command_hash != spec.command_hash else status
            ),
        )
    elif may_revive:
        effects["queued again"] += job.change(task, subtask_transitions.requeue_failed)
        job.change(task, subtask_transitions.afresh_if_waiting)


def _renumber(numbering: Numbering, sweep: Sweep, recent: list[_Renumbering]) -> _Renumbering:
    """Works out a numbering for a new sweep, or takes it from `recent`.

    The stages of a pipeline mostly have one sweep and one history, so they share the work and its result.
    """
    for known in recent:
        if (known.before, known.sweep) == (numbering, sweep):
            return known
    matching = numbering.matching(sweep)
    after, numbers = numbering.extended(sweep, matching)
    recent.append(_Renumbering(numbering, sweep, after, numbers, matching.corrections))
    del recent[:-_RENUMBERINGS_KEPT]
    return recent[-1]


def _resweep(world: World, job: Job, task: Task, renumbering: _Renumbering, effects: Counter[str]) -> Numbers:
    """Gives a task its new sweep. Returns the finished sub-tasks that have come back, if it has dependents or links."""
    job.renumber(task, renumbering.after, SubtaskStatus(removed=True))
    numbers = renumbering.numbers
    returned = Numbers()
    if task.children or task.leaders or task.followers:
        returned = task.subtasks.where(numbers, lambda status: status.removed and status.state is State.FINISHED)
    if returned:
        for child in task.children:  # it may have run while these were away
            outdate(world, job, child, child.whole)
    effects["removed"] += _remove(world, job, task, task.numbers - numbers)
    effects["added"] += job.change(task, subtask_transitions.restore, numbers)
    requeueing.requeue(world, job, [task], only=Reason.REMOVED)
    return returned


def _outdate_rejoined_groups(world: World, job: Job, returned: item_dependencies.Selection) -> None:
    """Outdates the sub-tasks that may have run while one of their several predecessors was away."""
    for task, numbers in returned.items():
        for link in task.followers:
            if numbers and isinstance(link.pairing, Grouping):
                stayed = link.pairing.children_of(numbers) - returned.get(link.child, Numbers())
                outdate(world, job, link.child, stayed)


def _correct(
    world: World,
    job: Job,
    task: Task,
    spec: TaskSpec,
    renumbering: _Renumbering,
    may_revive: bool,
    effects: Counter[str],
) -> None:
    """Outdates the items whose rows have been corrected, and queues again those of them that failed."""
    corrections = renumbering.corrections
    if not (corrected := Numbers.union(corrections.values())):
        return
    effects["edited"] += len(corrected)
    for attempt in task.active_attempts_in(corrected):
        world.attempt_table.mark_item_corrected(attempt)
    changed = standing_results.changed_by_correction(world, job, task, spec, renumbering.before, corrections)
    outdate(world, job, task, changed, Outdating.ROW_CORRECTED)
    if may_revive:
        job.change(task, subtask_transitions.afresh_if_waiting, corrected)
        effects["queued again"] += job.change(task, subtask_transitions.requeue_failed, corrected)


def _remove(world: World, job: Job, task: Task, numbers: Numbers) -> int:
    for attempt in task.active_attempts_in(numbers):
        stopping.stop_attempt(world, attempt, _REMOVED)
    return job.change(task, subtask_transitions.remove, numbers)
