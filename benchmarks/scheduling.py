"""Times the scheduler on a full cluster with a long queue. Run it with `make benchmark`."""

import gc
import itertools
import random
import statistics
import time

from orchestrator.simulation.stand_ins import PaperCluster, RunningAttempt, manifest

NODES = 1000
CORES = 16
PASSES = 40
POLICIES = {
    "Queued, Easy, Graceful (the defaults)": {},
    "FairShare": {"order": "FairShare"},
    "Responsive": {"order": "Responsive"},
    "a limit of 1,000 cores for each user": {"limits": {"default": {"cores": 1000}}},
    "Predictive, TaskLevel": {"backfill": "Predictive", "preemption": "TaskLevel"},
    "Balanced": {"mode": "Balanced"},
    "pools, no backfill": {"pools": {"default": 1, "other": 1}, "backfill": "None"},
}


def random_job(chance: random.Random, number: int) -> dict:
    task = {"name": "work", "command": "work", "cores": chance.choice([2, 3, 4, 6, 8, 12, 16])}
    task["memory"] = f"{chance.randint(1, 32)}Gi"
    spec = {"runTime": f"{chance.randint(1, 600)}m", "priority": chance.choice(["BelowNormal", "Normal", "Highest"])}
    kind = chance.random()
    if kind < 0.03:
        task |= {"cores": chance.randint(17, 200), "spread": True}
    elif kind < 0.13:
        task["sweep"] = f"1-{chance.randint(2, 10)}"
    if chance.random() < 0.3:
        spec["nodeGroups"] = f"rack-{chance.randrange(10)}"
    if chance.random() < 0.5:
        spec["template"] = "other"
    return manifest("Job", f"job-{number}", spec | {"tasks": [task]})


def pass_times(scheduling: dict, queued: int) -> list[float]:
    """Times all that follows from one sub-task's end, in seconds, once the nodes are full and `queued` jobs wait."""
    chance = random.Random(1)
    node = {"local": True, "cores": CORES, "memory": "128Gi"}
    settings = [manifest("Node", f"n{n}", node | {"groups": f"rack-{n % 10}"}) for n in range(NODES)]
    settings += [manifest("Cluster", "cluster", {"scheduling": scheduling})]
    cluster = PaperCluster([*settings, manifest("JobTemplate", "other", {"pool": "other"})], start=0.0)
    core = cluster.core
    numbers = itertools.count(1)
    times = []
    while (waiting := core.statistics.jobs - core.statistics.allocated_jobs) < queued:
        for _ in range(max(queued - waiting, 100)):
            cluster.submit(random_job(chance, next(numbers)), f"user{chance.randrange(20)}")
        cluster.settle()
    while len(times) < PASSES:
        cluster.move_to(cluster.now.wall + 1)
        attempt = chance.choice(list(core.attempts.values()))
        cluster.succeed([RunningAttempt(attempt.id, attempt.job_id, began=0.0)])
        passes_before = core.statistics.scheduling_passes
        began = time.perf_counter()
        cluster.decide()
        elapsed = time.perf_counter() - began
        passes = core.statistics.scheduling_passes - passes_before
        if passes:  # a sub-task that ends inside an allocation may need none
            times.append(elapsed / passes)
        cluster.settle()
    return times


def summary(times: list[float]) -> str:
    """Gives the median and the slowest, in milliseconds."""
    return f"{1000 * statistics.median(times):.0f}, {1000 * max(times):.0f}"


def main() -> None:
    gc.set_threshold(20_000)  # as the command does
    print(f"One scheduling pass on {NODES:,} nodes, in ms: the median and the slowest of {PASSES}")
    for name, scheduling in POLICIES.items():
        few, many = (pass_times(scheduling, queued) for queued in (1000, 10_000))
        ratio = statistics.median(many) / statistics.median(few)
        print(f"{name}: 1,000 jobs {summary(few)}; 10,000 jobs {summary(many)}; ratio {ratio:.1f}")


if __name__ == "__main__":
    main()
