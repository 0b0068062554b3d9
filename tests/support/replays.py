"""Made-up traces, and a replay that takes each job through admission, dispatch and a runner."""

import heapq
import math
import random
from collections import deque

from orchestrator.simulation.replay import Wait, settings_for
from orchestrator.simulation.stand_ins import PaperCluster, manifest
from orchestrator.simulation.trace import Trace, TraceJob


def random_trace(seed, jobs=150):
    chance = random.Random(seed)
    found = []
    for number, submitted in enumerate(sorted(chance.randrange(3 * jobs) for _ in range(jobs))):
        run_time = chance.randint(1, 30)
        duration = chance.choice([run_time, chance.randint(1, run_time)])
        cores = chance.choice([1, 1, 2, 3, 5, 8, 16])
        found.append(TraceJob(submitted, cores, run_time, duration, f"user{number % 5}", f"project{number % 5 // 3}"))
    return Trace(16, found, 0)


def replay_through_the_whole_core(trace, policy):
    cluster = PaperCluster(settings_for(trace, policy), trace.jobs[0].submitted)
    arrivals = deque(trace.jobs)
    queued = {}
    endings = []
    waits = []
    while arrivals or endings:
        now = min(arrivals[0].submitted if arrivals else math.inf, endings[0][0] if endings else math.inf)
        cluster.move_to(now)
        ended = []
        while endings and endings[0][0] == now:
            ended.append(heapq.heappop(endings)[1])
        if ended:
            cluster.succeed(sorted(ended, key=lambda attempt: attempt.job_id))
        while arrivals and arrivals[0].submitted == now:
            job = arrivals.popleft()
            task = {"name": "work", "command": "work", "cores": job.cores}
            spec = {"runTime": f"{job.run_time}s", "project": job.project, "tasks": [task]}
            queued[cluster.submit(manifest("Job", f"job-{len(arrivals)}", spec), job.owner)] = job
        for attempt in sorted(cluster.decide(), key=lambda attempt: attempt.job_id):
            job = queued.pop(attempt.job_id)
            waits.append(Wait(job, now - job.submitted))
            heapq.heappush(endings, (now + job.duration, attempt))
    return waits
