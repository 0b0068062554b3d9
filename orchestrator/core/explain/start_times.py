"""Estimates when a waiting job will start, as `squeue --start` does in Slurm.

A job that waits for a time or for a node's window starts at that time. For one that waits for resources, the
scheduler's `Forecast` starts each job ahead of it that could use the same nodes, and then the job itself.
"""

import math
from datetime import UTC, datetime

from orchestrator.core.execution import user_limits
from orchestrator.core.execution.node_allocations import run_time_left
from orchestrator.core.explain.node_verdicts import too_small
from orchestrator.core.explain.wait_reasons import hold_ends
from orchestrator.core.placement.eligibility import why_not
from orchestrator.core.placement.provisionable import templates_for
from orchestrator.core.placement.units import is_running
from orchestrator.core.scheduler.forecast import Forecast, wants_of
from orchestrator.core.state.job import Job
from orchestrator.core.state.node import Node
from orchestrator.core.state.world import World
from orchestrator.model.spec.windows import Phase, moment_at
from orchestrator.model.states import DesiredState, Reason

_MOST_JOBS_AHEAD = 200  # an estimate from further back would be slow, and a guess
_WINDOWS_AHEAD = 64
_LAST_DATE = datetime(9999, 1, 2, tzinfo=UTC).timestamp()


def estimated_start(world: World, job: Job, ahead: list[Job]) -> float | None:
    """Returns the wall time at which a waiting job is expected to start, or None if that cannot be said."""
    estimate = _forecast_start(world, job, ahead)
    # A runTime that stands for "no limit" gives a time that no date can express.
    return estimate if estimate is not None and estimate < _LAST_DATE else None


def _forecast_start(world: World, job: Job, ahead: list[Job]) -> float | None:
    """Estimates when a job starts, if the jobs ahead start in order and every job uses its whole runTime."""
    now = world.now.wall
    reason = job.record.reason
    if reason is Reason.SCHEDULED:
        return job.record.next_time
    if reason is Reason.HELD:
        return None if job.spec.desired_state is DesiredState.HELD else hold_ends(world, job)
    if reason is Reason.WAITING_FOR_NODES:
        return min(filter(None, (_opens_at(world, job, node) for node in world.nodes.values())), default=None)
    if reason is not Reason.WAITING_FOR_RESOURCES or not job.queue_key or len(ahead) >= _MOST_JOBS_AHEAD:
        return None
    forecast = Forecast(world, {})
    wants = wants_of(world, job, user_limits.caps_if_alone(world, job))
    nodes = {node for want in wants for node in want.nodes}
    for other in ahead:
        if is_running(other) or other.record.reason in (Reason.WAITING_FOR_LICENSE, Reason.USER_LIMIT):
            continue
        theirs = wants_of(world, other, user_limits.caps_if_alone(world, other))
        if any(not nodes.isdisjoint(want.nodes) for want in theirs):
            if (parts := forecast.advance_until_fit(other, theirs)) is None:
                return None
            forecast.occupy(parts, run_time_left(world, other))
    return now + forecast.time if forecast.advance_until_fit(job, wants) else None


def why_no_estimate(world: World, job: Job, ahead: list[Job]) -> str:
    """Says why `estimated_start` has no answer for a waiting job."""
    if job.record.reason is Reason.HELD:
        return "it is held until someone resumes it"
    if job.record.reason is Reason.WAITING_FOR_NODES and templates_for(world, job, job.ready):
        return "a deployer does not say when its nodes will start"
    if job.record.reason is Reason.WAITING_FOR_NODES:
        return "no node that suits it is due to open"
    if job.record.reason is Reason.WAITING_FOR_RESOURCES and job.empty_allocations:
        return "its node has it already, and starts it as soon as earlier jobs have ended"
    if job.record.reason is not Reason.WAITING_FOR_RESOURCES or not job.queue_key:
        return "only a wait for resources, for a node's window or for a set time can be estimated"
    if len(ahead) >= _MOST_JOBS_AHEAD:
        return f"only the first {_MOST_JOBS_AHEAD} jobs in the queue get an estimate"
    return "an estimate needs a runTime on the jobs that run or are ahead"


def _opens_at(world: World, job: Job, node: Node) -> float | None:
    """Returns the start of the node's next window that is long enough for one of the job's ready sub-tasks."""
    policy = node.record.availability
    timed = node.record.timed_offline
    at = timed.until if timed else node.changes_at
    if why_not(job, node) or too_small(world, job, node) or node.record.provisioned:
        return None
    if policy is None:
        return None if node.kept_out else at
    for _ in range(_WINDOWS_AHEAD):
        if at is None:
            break
        moment = moment_at(policy, at)
        if moment.phase is Phase.OPEN and at + job.shortest_run_time <= (moment.closes_at or math.inf):
            return at
        at = moment.changes_at
    return None
