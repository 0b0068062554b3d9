"""Keeps the estimated ends of running jobs up to date, and warns when one passes its job's deadline."""

from orchestrator.core.alerts import deadlines
from orchestrator.core.alerts.time_left import time_left
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World
from orchestrator.model.faults import Blame
from orchestrator.model.states import State

_SHORTEST_INTERVAL = 1.0  # a job that ends sooner is never estimated
_LONGEST_INTERVAL = 30.0
_RESOLUTION = 0.02  # of the time left. A smaller move of the estimate is not saved


def note_reviewed(world: World, job: Job) -> None:
    """Has a job estimated soon, if it is running or has a deadline to meet."""
    timers = world.alerts.estimates
    is_running = job.record.state is State.RUNNING
    if job.record.estimated_end is not None and not is_running:
        job.outlook.set_estimated_end(None)
    if not world.mode.makes_estimates or not (is_running or deadlines.may_yet_be_met(job)):
        timers.set(job.id, None)
    elif job.id not in timers or (is_running and job.record.estimated_end is None):
        timers.bring_forward(job.id, world.now.monotonic + _SHORTEST_INTERVAL)


def update_due(world: World) -> None:
    """Estimates the end of each job whose turn has come."""
    for job_id in world.alerts.estimates.take_due(world.now.monotonic):
        if job := world.jobs.get(job_id):
            with Blame("Job", job_id):
                _update(world, job)


def _update(world: World, job: Job) -> None:
    left = None if job.record.stop_request else time_left(world, job)
    if left is None:  # only a result can change that, and it has the job reviewed
        job.outlook.set_estimated_end(None)
        return
    end = world.now.wall + left
    wait = min(left * _RESOLUTION, _LONGEST_INTERVAL)
    if job.record.state is State.RUNNING:
        saved = job.record.estimated_end
        if saved is None or abs(end - saved) > max(left * _RESOLUTION, _SHORTEST_INTERVAL):
            job.outlook.set_estimated_end(end)
    elif deadline := job.record.deadline:  # while it waits, its end moves as fast as the clock
        wait = deadline.time - end if end <= deadline.time else _LONGEST_INTERVAL
    deadlines.compare_estimate(world, job, end)
    world.alerts.estimates.set(job.id, world.now.monotonic + max(wait, _SHORTEST_INTERVAL))
