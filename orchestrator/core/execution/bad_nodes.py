"""Tells a bad node from a bad job: after three failures in a row on one node, one of them is tried on another."""

from msgspec.structs import replace

from orchestrator.core.execution.exclusion import exclude_automatically
from orchestrator.core.execution.stopping import recall_grants
from orchestrator.core.placement.packing import has_alternative
from orchestrator.core.state import subtask_transitions
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.records.jobs import Attempt, FailedSubtask, Trial
from orchestrator.model.records.subtasks import SubtaskStatus, failed_by_itself
from orchestrator.model.states import Reason, State
from orchestrator.model.values import pluralize

FAILURES_IN_A_ROW = 3


def record_result(world: World, job: Job, task: Task, attempt: Attempt) -> None:
    """Takes in an attempt that succeeded or failed by itself."""
    record = job.record
    node = attempt.node
    has_succeeded = attempt.state is State.FINISHED
    trial = record.trial
    if trial and (trial.task_id, trial.subtask) == (attempt.task_id, attempt.subtask):
        _conclude(world, job, trial, has_succeeded and node != trial.node and attempt.revision == task.record.revision)
    if has_succeeded:
        job.node_health.note_success(node)
        job.note_succeeded_on(task, node)
        return
    if attempt.reason is Reason.OUT_OF_MEMORY:  # its own request is at fault, even if a laxer node would let it pass
        return
    is_telling = task.spec and task.spec.rerunnable and node not in task.record.succeeded_on and not attempt.other_parts
    # A sub-task that asks for more each time may succeed elsewhere for that reason alone.
    is_telling = is_telling and not (task.lookahead and task.lookahead.grows_with_attempts)
    is_current = attempt.revision == task.record.revision and not record.stop_request and not attempt.stop_request
    if not (job.spec.placement.auto_exclude and is_telling and is_current) or node in record.cleared_nodes:
        return
    if node in record.excluded_automatically:  # it failed just before it could be stopped
        job.change(task, _forgive, (attempt.subtask, attempt.subtask))
        return
    failures = job.node_health.note_failure(node, FailedSubtask(attempt.task_id, attempt.subtask))
    if failures >= FAILURES_IN_A_ROW and record.trial is None and not (trial and trial.subtask == attempt.subtask):
        _begin(world, job, task, attempt)


def check_trial(world: World, job: Job) -> None:
    """Ends a node's trial with no verdict if its sub-task has been canceled, or no other node is left for it."""
    if trial := job.record.trial:
        task = job.tasks[trial.task_id]
        status = task.subtasks[trial.subtask]
        is_over = status.removed or status.state not in (State.QUEUED, State.RUNNING)
        is_placeable = task.spec and has_alternative(world, job, task.needs_of(trial.subtask), trial.node)
        if is_over or (subtask_transitions.is_waiting(status) and not is_placeable):
            job.node_health.abandon_trial()


def _begin(world: World, job: Job, task: Task, attempt: Attempt) -> None:
    needs = task.needs_of(attempt.subtask)
    if task.subtasks[attempt.subtask].removed or not has_alternative(world, job, needs, attempt.node):
        return

    def elsewhere(status: SubtaskStatus) -> SubtaskStatus:
        return replace(status, state=State.QUEUED, reason=Reason.WAITING_FOR_RESOURCES, avoid=attempt.node)

    job.change(task, elsewhere, (attempt.subtask, attempt.subtask))
    job.node_health.begin_trial(Trial(attempt.node, attempt.task_id, attempt.subtask))
    recall_grants(world, job.active_attempts.values())
    label = task.label_and_key(attempt.subtask)
    message = f"{FAILURES_IN_A_ROW} failures in a row on node {attempt.node}: trying {label} elsewhere"
    world.note(job, EventReason.NODE_SUSPECTED, message)


def _conclude(world: World, job: Job, trial: Trial, is_to_blame: bool) -> None:
    failures = job.node_health.conclude_trial(is_to_blame)
    if not is_to_blame:
        world.note(
            job, EventReason.NODE_CLEARED, f"node {trial.node} is not to blame: the sub-task failed elsewhere too"
        )
        return
    for task_id, subtask in failures:
        job.change(job.tasks[task_id], _forgive, (subtask, subtask))
    why = (
        f"{pluralize(len(failures), 'attempt')} in a row failed on node {trial.node}, and one then succeeded elsewhere"
    )
    exclude_automatically(world, job, trial.node, why)


def _forgive(status: SubtaskStatus) -> SubtaskStatus:
    if failed_by_itself(status):
        return replace(status, state=State.QUEUED, reason=Reason.WAITING_FOR_RESOURCES)
    return replace(status, failures=max(status.failures - 1, 0))
