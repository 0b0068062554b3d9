"""Feeds a trace to the scheduler, instant by instant, and notes how long each job waits."""

import heapq
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from orchestrator.core.engine import Now
from orchestrator.model.spec.policy import Backfill, Order
from orchestrator.model.spec.specs import Document
from orchestrator.simulation.stand_ins import PaperCluster, manifest
from orchestrator.simulation.trace import Trace, TraceJob

_NO_LIMIT = 10**9


class Policy(NamedTuple):
    order: Order = Order.SUBMITTED
    backfill: Backfill = Backfill.EASY


class Wait(NamedTuple):
    job: TraceJob
    seconds: float


def settings_for(trace: Trace, policy: Policy, **other_scheduling: object) -> list[Document]:
    """Returns the manifests of a cluster that is like the trace's machine."""
    scheduling = {"order": policy.order.value, "backfill": policy.backfill.value, "backfillLookAhead": _NO_LIMIT}
    return [
        manifest("Cluster", "cluster", {"scheduling": scheduling | other_scheduling}),
        manifest("Node", "machine", {"local": True, "cores": trace.cores}),
    ]


def replay(trace: Trace, policy: Policy, on_start: Callable[[int], object] = lambda number: None) -> list[Wait]:
    """Replays a trace, and returns each job with its wait, in the order in which the jobs start."""
    # All priorities are equal and each job has one size, so none is ever preempted, grown or shrunk.
    settings = settings_for(trace, policy, preemption="None", grow=False, shrink=False)
    scheduler = PaperCluster(settings, trace.jobs[0].submitted).core.rigid_jobs()
    arrivals = deque(trace.jobs)
    queued: dict[int, TraceJob] = {}
    endings: list[tuple[float, int]] = []  # a heap of times and job ids
    waits = []
    while arrivals or endings:
        now = min(arrivals[0].submitted if arrivals else math.inf, endings[0][0] if endings else math.inf)
        scheduler.move_to(Now(now, now))
        while endings and endings[0][0] == now:
            _, job_id = heapq.heappop(endings)
            scheduler.finish(job_id)
        while arrivals and arrivals[0].submitted == now:
            job = arrivals.popleft()
            queued[scheduler.submit(job.owner, job.project, job.cores, job.run_time)] = job
        for job_id in scheduler.start_what_fits():
            job = queued.pop(job_id)
            waits.append(Wait(job, now - job.submitted))
            heapq.heappush(endings, (now + job.duration, job_id))
            on_start(len(waits))
    assert not queued, "the scheduler left jobs waiting on an empty machine"
    return waits
