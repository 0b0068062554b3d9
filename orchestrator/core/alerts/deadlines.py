"""Works out each run's deadline, and whether the run has met it. A deadline never stops or starts anything.

A run that has failed is still Late when its time comes, although it has left memory by then. So the deadlines that are
yet to be judged are stored apart from their jobs.
"""

from msgspec.structs import replace

from orchestrator.core.execution.node_allocations import all_runners_connected
from orchestrator.core.state import timetables
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.events import EventReason
from orchestrator.model.faults import Blame
from orchestrator.model.records.jobs import DeadlineStatus
from orchestrator.model.spec.deadlines import deadline_time
from orchestrator.model.states import State
from orchestrator.model.values import format_duration

_RESULTS_ARRIVE_WITHIN = 30.0  # of a controller's start, for work that ended while there was none
_LOOK_AGAIN_AFTER = 1.0


def may_yet_be_met(job: Job) -> bool:
    """Says whether a job is active and has a deadline that it may yet meet."""
    return job.record.deadline is not None and job.record.deadline.is_met is None and not job.has_ended


def note_reviewed(world: World, job: Job) -> None:
    """Brings a job's deadline into line with its spec and its state."""
    status = job.record.deadline
    time = _time_of(world, job)
    if time is None:
        _set(world, job, None)
        return
    is_finished = job.record.state is State.FINISHED
    if status is None or status.time != time:
        status = DeadlineStatus(time)
        if job.has_ended and time <= world.now.wall and job.record.ended_at != world.now.wall:
            status = replace(status, is_met=is_finished and _finished_at(job) <= time)  # old news, with no event
        elif _was_requested_after(job, time):
            status = replace(status, is_met=False)  # with no event, since whoever asked for the run knows
    if status.is_met is None and is_finished:
        status = _judged(world, job, status)
    elif status.is_met and not is_finished and time > world.now.wall:  # it has more work, and still has time
        status = replace(status, is_met=None)
    _set(world, job, status)


def judge_due(world: World) -> None:
    """Judges the runs whose deadlines have come."""
    alerts = world.alerts
    for job_id in alerts.take_due_deadlines(world.now.wall):
        with Blame("Job", job_id):
            job = world.job_by_id(job_id)
            status = job.record.deadline if job else None
            is_starting_up = world.now.monotonic < alerts.loaded_at + _RESULTS_ARRIVE_WITHIN
            if job_id in world.quarantined:
                alerts.judge_later(job_id, world.now.wall + _RESULTS_ARRIVE_WITHIN)
            elif job is None or status is None or status.is_met is not None or _is_given_up(world, job):
                alerts.set_deadline(job_id, None)
            elif is_starting_up and not all_runners_connected(world, job):
                alerts.judge_later(job_id, world.now.wall + _LOOK_AGAIN_AFTER)
            else:
                _set(world, job, _judged(world, job, status))


def compare_estimate(world: World, job: Job, end: float) -> None:
    """Sets or clears AtRisk. Only the first time for each deadline leaves an event."""
    status = job.record.deadline
    if status is None or status.is_met is not None:
        return
    is_at_risk = end > status.time
    if is_at_risk and not status.was_at_risk:
        how = "is expected to end" if job.record.state is State.RUNNING else "is waiting, and even now would end"
        message = f"{how} {format_duration(end - status.time)} after its deadline, {_shown(world, job, status)}"
        world.note(job, EventReason.AT_RISK, message)
    job.outlook.set_deadline(replace(status, is_at_risk=is_at_risk, was_at_risk=status.was_at_risk or is_at_risk))


def _time_of(world: World, job: Job) -> float | None:
    record = job.record
    if job.spec.deadline is None or record.is_configuring or timetables.awaits_first_time(world, job):
        return None
    start = record.submitted_at if record.scheduled_time is None else record.scheduled_time
    return deadline_time(job.spec.deadline, start, timetables.timezone_of(world, job))


def _was_requested_after(job: Job, deadline: float) -> bool:
    """Says whether someone asked for this run of a scheduled time when that time's deadline had already passed."""
    record = job.record
    return record.scheduled_time is not None and not record.is_from_schedule and record.submitted_at > deadline


def _judged(world: World, job: Job, status: DeadlineStatus) -> DeadlineStatus:
    is_finished = job.record.state is State.FINISHED
    is_met = is_finished and _finished_at(job) <= status.time
    if not is_met:
        what = "finished after" if is_finished else "had not finished by"
        world.note(job, EventReason.LATE, f"{what} its deadline, {_shown(world, job, status)}")
    return replace(status, is_met=is_met, is_at_risk=False)


def _finished_at(job: Job) -> float:
    """Returns when a Finished job's work was done, which is long before it ended if no controller was running."""
    record = job.record
    assert record.ended_at is not None
    return record.ended_at if record.stop_request else min(record.last_result_at or record.ended_at, record.ended_at)


def _is_given_up(world: World, job: Job) -> bool:
    """Says whether nobody expects this run to finish, as its manifest is gone or another run stands in its place."""
    record = job.record
    newest = world.newest_record(record.name)
    is_replaced = newest is not None and newest.id != job.id and newest.scheduled_time == record.scheduled_time
    return record.manifest_removed or is_replaced


def _set(world: World, job: Job, status: DeadlineStatus | None) -> None:
    if status != job.record.deadline:
        job.outlook.set_deadline(status)
        world.alerts.set_deadline(job.id, status.time if status and status.is_met is None else None)


def _shown(world: World, job: Job, status: DeadlineStatus) -> str:
    return timetables.text_of(world, job, round(status.time))
