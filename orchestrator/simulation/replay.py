"""Feeds a trace to the core, instant by instant, and measures the waits."""

import heapq
import math
from collections import deque
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

from orchestrator.model.spec.policy import Backfill
from orchestrator.model.spec.specs import Document
from orchestrator.simulation.stand_ins import PaperCluster, RunningAttempt, manifest
from orchestrator.simulation.trace import Trace, TraceJob

_SHORTEST_COUNTED = 10.0  # seconds; bounds the slowdown of very short jobs
_NO_LIMIT = 10**9


class Results(NamedTuple):
    jobs: int
    mean_wait: float
    max_wait: float
    mean_bounded_slowdown: float
    utilization: float


class _Ending(NamedTuple):
    at: float
    attempt: RunningAttempt


def replay(trace: Trace, backfill: Backfill, on_start: Callable[[int], object] = lambda number: None) -> Results:
    waits = waits_of(trace, backfill, on_start)
    slowdowns = (max(1, (wait + job.duration) / max(job.duration, _SHORTEST_COUNTED)) for job, wait in waits)
    span = max(job.submitted + wait + job.duration for job, wait in waits) - trace.jobs[0].submitted
    return Results(
        jobs=len(waits),
        mean_wait=fmean(wait for _, wait in waits),
        max_wait=max(wait for _, wait in waits),
        mean_bounded_slowdown=fmean(slowdowns),
        utilization=sum(job.cores * job.duration for job in trace.jobs) / (trace.cores * span),
    )


def waits_of(trace: Trace, backfill: Backfill, on_start: Callable[[int], object]) -> list[tuple[TraceJob, float]]:
    """Replays a trace, and returns each job with its wait, in the order in which the jobs start."""
    # All priorities are equal, so there is nothing to preempt.
    scheduling = {"backfill": backfill.value, "backfillLookAhead": _NO_LIMIT, "preemption": "None"}
    settings = [
        manifest("Cluster", "cluster", {"scheduling": scheduling}),
        manifest("Node", "machine", {"local": True, "cores": trace.cores}),
    ]
    cluster = PaperCluster(settings, trace.jobs[0].submitted)
    arrivals = deque(trace.jobs)
    queued: dict[int, TraceJob] = {}
    endings: list[_Ending] = []  # a heap
    waits = []
    while arrivals or endings:
        now = min(arrivals[0].submitted if arrivals else math.inf, endings[0].at if endings else math.inf)
        cluster.move_to(now)
        ended = []
        while endings and endings[0].at == now:
            ended.append(heapq.heappop(endings).attempt)
        if ended:
            cluster.succeed(ended)
        while arrivals and arrivals[0].submitted == now:
            job = arrivals.popleft()
            job_id = cluster.submit(_manifest_of(job, len(trace.jobs) - len(arrivals)), job.owner)
            queued[job_id] = job
        for attempt in cluster.decide():
            job = queued.pop(attempt.job_id)
            waits.append((job, now - job.submitted))
            heapq.heappush(endings, _Ending(now + job.duration, attempt))
            on_start(len(waits))
    assert not queued, "the scheduler left jobs waiting on an empty machine"
    return waits


def _manifest_of(job: TraceJob, number: int) -> Document:
    task = {"name": "work", "command": "work", "cores": job.cores}
    return manifest("Job", f"job-{number}", {"runTime": f"{job.run_time:.6f}s", "tasks": [task]})
