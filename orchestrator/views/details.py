"""One job in detail, as `describe` shows it."""

from itertools import islice

from msgspec.structs import asdict

from orchestrator.model.records.jobs import Attempt
from orchestrator.model.targets import Target
from orchestrator.store.reader import Reader
from orchestrator.views.attempt_batches import attempts_of, failed_attempts
from orchestrator.views.attempts import AttemptDetails, AttemptHistory
from orchestrator.views.cluster import EventView, event_views
from orchestrator.views.jobs import JobView, find_job, job_view
from orchestrator.views.subtasks import SubtaskGroup, SubtaskView, group_views, request_failures
from orchestrator.views.task_usage import TaskUsage, task_usage
from orchestrator.views.tasks import TaskView, select_with_removed

_EVENTS_SHOWN = 15
_FAILURES_SHOWN = 10


class JobDetails(JobView, kw_only=True):
    """A job with its sub-tasks, first failures and latest events. `attempts` is empty unless there is one sub-task."""

    tasks: list[SubtaskGroup]
    failures: list[AttemptDetails]
    attempts: list[AttemptDetails]
    events: list[EventView]
    removed_tasks: list[SubtaskGroup]  # they ran, and an edit has since removed them
    usage: list[TaskUsage]
    request_failures: list[SubtaskView]  # they failed for what they asked for


def job_details(reader: Reader, target: Target) -> JobDetails:
    job = find_job(reader, target.job)
    tasks, removed = select_with_removed(reader, job, target)
    chosen = tasks or removed
    is_single = len(chosen) == 1 and chosen[0].counts().total() == 1
    view = job_view(reader, job)
    history = AttemptHistory(reader, job)
    failures = islice(failed_attempts(reader, tasks), _FAILURES_SHOWN)
    return JobDetails(
        **asdict(view),
        tasks=[group for task in tasks for group in group_views(task)],
        removed_tasks=[group for task in removed for group in group_views(task)],
        failures=[history.details(task, attempt) for task, attempt in failures],
        attempts=first_subtask_attempts(reader, chosen[0]) if is_single else [],
        events=event_views(reader, job.id, None, _EVENTS_SHOWN),
        usage=task_usage(reader, tasks),
        request_failures=[view for _, view in islice(request_failures(reader, tasks), _FAILURES_SHOWN)],
    ).ordered_like(view.manifest)


def first_subtask_attempts(reader: Reader, task: TaskView) -> list[AttemptDetails]:
    """Returns the attempts of the first sub-task that the task's view selects, oldest first."""
    history = AttemptHistory(reader, task.job)
    return [history.details(task, attempt) for attempt in started_attempts(reader, task)]


def started_attempts(reader: Reader, task: TaskView) -> list[Attempt]:
    """Returns the records of the attempts of the first sub-task that the task's view selects, oldest first."""
    started = attempts_of(reader, task, task.first_number, task.first_number)
    return [attempt for _, attempts in started for attempt in attempts]
