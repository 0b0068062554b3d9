"""How long a job is likely to run: the mean of its owner's last two finished jobs, within its runTime."""

import math

from orchestrator.core.execution.node_allocations import run_time_left
from orchestrator.core.state.job import Job
from orchestrator.core.state.world import World


def predicted_run_time(world: World, owner: str) -> float:
    """Predicts the seconds that a user's next job takes, or returns infinity if none of theirs has finished."""
    latest = world.run_times.get(owner)
    return sum(latest) / len(latest) if latest else math.inf


def predicted_left(world: World, job: Job) -> float:
    """Predicts the seconds that a job has left.

    A job that has outlived its prediction is expected to use its whole runTime.
    """
    left = run_time_left(world, job)
    if job.spec.run_time is None:
        return left
    predicted = predicted_run_time(world, job.record.source.owner) - (job.spec.run_time - left)
    return min(predicted if predicted >= 0 else math.inf, left)
