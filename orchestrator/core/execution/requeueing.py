"""Takes a stop back, and queues sub-tasks again: those that did not succeed, those that are outdated, or all."""

from collections.abc import Iterable

from msgspec.structs import replace

from orchestrator.core.execution.stopping import stop_attempt
from orchestrator.core.state import item_dependencies, subtask_transitions
from orchestrator.core.state.job import Job
from orchestrator.core.state.task import Task
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.number_sets import Numbers, Part
from orchestrator.model.records.jobs import StopRequest
from orchestrator.model.states import Reason, State
from orchestrator.model.values import pluralize

EXCLUSION_FAILURES = (Reason.TOO_MANY_EXCLUDED_NODES, Reason.ALL_NODES_EXCLUDED)
RUN_AGAIN = StopRequest(State.QUEUED, Reason.SUPERSEDED, discard=True)


def clear_stop_request(world: World, job: Job) -> None:
    if job.record.stop_request and job.record.stop_request.reason in EXCLUSION_FAILURES:
        job.node_health.set_automatic_exclusions({})  # or it could only fail again
    job.resuming = job.resuming or job.record.stop_request is not None
    job.status.clear_stop_request()


def requeue(world: World, job: Job, tasks: Iterable[Task], span: Part | None = None, only: Reason | None = None) -> int:
    """Queues what failed or was canceled, and what is still being canceled; with `only`, for that reason alone."""
    queued = 0
    for task in tasks:
        if only is None:
            job.forget_stop_messages(task, span)
        queued += job.change(
            task, subtask_transitions.requeue_because(only) if only else subtask_transitions.requeue_unsuccessful, span
        )
        for attempt in task.active_attempts_in(span):
            stop_request = attempt.stop_request
            is_wanted = not task.subtasks[attempt.subtask].removed
            if (
                stop_request
                and is_wanted
                and stop_request.state is State.CANCELED
                and only in (None, stop_request.reason)
            ):
                stop_attempt(world, attempt, replace(stop_request, state=State.QUEUED))
                queued += 1
    return queued


def rerun(world: World, job: Job, chosen: item_dependencies.Selection) -> int:
    """Runs sub-tasks again whatever became of them, and everything downstream."""
    queued = 0
    downstream = item_dependencies.downstream(job.work_tasks, chosen)
    for task in chosen | downstream:
        numbers = chosen.get(task, Numbers()) | downstream.get(task, Numbers())
        queued += job.change(task, subtask_transitions.requeue_ended, numbers)
        job.change(task, subtask_transitions.forget_removed, numbers)
        world.drop_adoptable_attempts(job, task, numbers)
        for attempt in task.active_attempts_in(numbers):
            if not task.subtasks[attempt.subtask].removed:
                stop_attempt(world, attempt, RUN_AGAIN)
                queued += 1
    return queued


def rerun_outdated(world: World, job: Job, chosen: item_dependencies.Selection) -> int:
    """Runs outdated sub-tasks again, and what finished downstream. What is running carries on."""
    outdated = {task: task.outdated_in(numbers) for task, numbers in chosen.items() if job.has_outdated(task)}
    return sum(
        job.change(task, subtask_transitions.requeue_for_outdated, numbers)
        for selection in (outdated, item_dependencies.downstream(job.work_tasks, outdated))
        for task, numbers in selection.items()
    )


def rerun_all_outdated(world: World, job: Job, why: str) -> None:
    """Runs all of a job's outdated work again, and notes an event that ends with `why`."""
    queued = rerun_outdated(world, job, item_dependencies.all_of(job.work_tasks.values()))
    world.note(job, EventReason.RERUN, f"{pluralize(queued, 'sub-task')} queued again, {why}")
