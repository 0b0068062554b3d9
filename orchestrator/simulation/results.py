"""Sums up the waits of a replay: as a whole, by the size of the job, and by user."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple, TypeVar

from orchestrator.simulation.replay import Wait
from orchestrator.simulation.trace import Trace, TraceJob

K = TypeVar("K")

_SHORTEST_COUNTED = 10.0  # seconds; bounds the slowdown of very short jobs
_SIZE_RATIO = 4


class Summary(NamedTuple):
    jobs: int
    mean_wait: float
    max_wait: float
    mean_bounded_slowdown: float


class SizeClass(NamedTuple):
    least_cores: int
    most_cores: int


def summary_of(waits: list[Wait]) -> Summary:
    slowdowns = (max(1, (wait + job.duration) / max(job.duration, _SHORTEST_COUNTED)) for job, wait in waits)
    seconds = [wait.seconds for wait in waits]
    return Summary(len(waits), fmean(seconds), max(seconds), fmean(slowdowns))


def utilization_of(trace: Trace, waits: list[Wait]) -> float:
    span = max(job.submitted + wait + job.duration for job, wait in waits) - trace.jobs[0].submitted
    return sum(job.cores * job.duration for job in trace.jobs) / (trace.cores * span)


def by_size(trace: Trace, waits: list[Wait]) -> dict[SizeClass, Summary]:
    """Sums up the jobs of 1 core, of 2 to 4, of 5 to 16 and so on. A class with no job is left out."""
    groups = _grouped(waits, lambda job: _size_class(job.cores, trace.cores))
    return {size: summary_of(groups[size]) for size in sorted(groups)}


def by_user(trace: Trace, waits: list[Wait]) -> dict[str, Summary]:
    """Sums up each user's jobs. The user with the most core-time comes first."""
    groups = _grouped(waits, lambda job: trace.user_names.get(job.owner, job.owner))
    used = {user: sum(job.cores * job.duration for job, _ in own) for user, own in groups.items()}
    return {user: summary_of(groups[user]) for user in sorted(groups, key=lambda user: (-round(used[user]), user))}


def _grouped(waits: list[Wait], key: Callable[[TraceJob], K]) -> dict[K, list[Wait]]:
    groups = defaultdict(list)
    for wait in waits:
        groups[key(wait.job)].append(wait)
    return groups


def _size_class(cores: int, machine_cores: int) -> SizeClass:
    least = most = 1
    while most < cores:
        least = most + 1
        most *= _SIZE_RATIO
    return SizeClass(least, min(most, machine_cores))
