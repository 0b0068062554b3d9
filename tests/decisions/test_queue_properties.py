"""What must hold of the queue for any workload. To try more: make simulate SIMULATION=policies"""

import heapq
import math
import random
from collections import Counter

import pytest

from orchestrator.model.protocol.messages import Ending
from orchestrator.model.spec.policy import Backfill
from orchestrator.model.states import ENDED
from orchestrator.simulation.replay import Policy, replay
from orchestrator.simulation.trace import Trace, TraceJob, read_trace
from tests.support.manifests import cluster, job, job_template, node, task
from tests.support.seeds import seed_count, seeds

SEEDS = seeds(seed_count(9))
ONCE_CIRCLED = [49, 79, 122, 449, 501, 2097, 4006, 4044]
ONCE_CIRCLED_WITH_MIXED_SIZES = [24, 51, 53, 57, 135, 381, 2079]
SIZES = {"a": 4, "b": 4, "c": 6}


def textbook_starts(jobs, free, backfill):
    """First come, first served, with EASY backfill if asked, on one machine. It shares no code with the scheduler."""
    arrivals, queue, running, starts = list(jobs), [], [], {}
    while arrivals or running:
        now = min([job.submitted for job in arrivals[:1]] + [entry[0] for entry in running[:1]])
        while running and running[0][0] == now:
            free += heapq.heappop(running)[2]
        while arrivals and arrivals[0].submitted == now:
            queue.append(arrivals.pop(0))
        shadow = spare = None
        for one in list(queue):
            if one.cores > free and shadow is None:
                if not backfill:
                    break
                free_at = {end: free + sum(cores for _, by, cores in running if by <= end) for _, end, _ in running}
                shadow = min(end for end, cores in free_at.items() if cores >= one.cores)
                spare = free_at[shadow] - one.cores
            outlasts = shadow is not None and now + one.run_time > shadow
            if one.cores <= free and not (outlasts and one.cores > spare):
                spare = spare - one.cores if outlasts else spare
                free, starts[one] = free - one.cores, now
                heapq.heappush(running, (now + one.duration, now + one.run_time, one.cores))
                queue.remove(one)
    return starts


@pytest.mark.parametrize("backfill", [Backfill.NONE, Backfill.EASY])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_job_starts_when_the_textbook_says(seed, backfill):
    chance, jobs = random.Random(seed), []
    for number, submitted in enumerate(sorted(chance.randrange(400) for _ in range(150))):
        run_time = chance.randint(1, 30)
        duration = chance.choice([run_time, chance.randint(1, run_time)])
        jobs.append(TraceJob(submitted, chance.choice([1, 1, 2, 3, 5, 8, 16]), run_time, duration, str(number)))
    starts = {one: one.submitted + wait for one, wait in replay(Trace(16, jobs, 0), Policy(backfill=backfill))}
    assert starts == textbook_starts(jobs, 16, backfill is Backfill.EASY)


def days_of_a_cluster(chance):
    """Yields a made-up trace with the traits of real ones: bursts, ties, round limits, overruns and canceled jobs."""
    yield "; MaxProcs: 100"
    submitted = 0
    for number in range(1, 601):
        submitted += chance.choice([0, 1, 20, 300, 900, 4000])
        cores = chance.choice([1, 1, 1, 2, 4, 4, 5, 8, 16, 17, 32, 64, 100])
        limit = chance.choice([60, 900, 3600, 14400, 54000])
        duration = 0 if number % 50 == 0 else 1 + int(1.1 * limit * chance.random() ** 3)
        yield f"{number} {submitted} -1 {duration} {cores} -1 -1 {cores} {limit} -1 1 {number} 1 -1 -1 -1 -1 -1"


def test_so_does_every_job_of_a_long_trace():
    trace = read_trace("days.swf", days_of_a_cluster(random.Random(0)))
    starts = {one: one.submitted + wait for one, wait in replay(trace, Policy())}
    assert (len(trace.jobs), trace.skipped) == (588, 12)
    assert starts == textbook_starts(trace.jobs, 100, True)
    assert starts != textbook_starts(trace.jobs, 100, False)


class Workload:
    """Three nodes, on which each one-task job runs for a time of its own."""

    def __init__(self, rig, seed, **scheduling):
        self.rig, self.chance = rig, random.Random(seed)
        self.time, self.jobs, self.started = 0, {}, {}
        rig.put(cluster(scheduling=scheduling), *(node(name, cores=cores) for name, cores in SIZES.items()))

    def submit(self, cores, duration, run_time, spread=False):
        name = f"j{len(self.jobs)}"
        self.jobs[name] = cores, duration, run_time, spread
        self.rig.submit(job(name, task(cores=cores, spread=spread), runTime=run_time and f"{run_time}s"))
        self.note_starts()
        return name

    def tick(self):
        self.time += 1
        self.rig.advance(1)
        for held in self.rig.processes:
            if self.started[held.definition.job] + self.jobs[held.definition.job][1] <= self.time:
                held.runner.end(held, Ending.SUCCEEDED)
        self.rig.exchange()
        self.note_starts()

    def note_starts(self):
        for held in self.rig.processes:
            self.started.setdefault(held.definition.job, self.time)

    def shadow_time(self, name):
        cores, _, _, spread = self.jobs[name]
        running = {held.definition.job for held in self.rig.processes}
        ends = {other: self.started[other] + self.jobs[other][2] for other in running}
        for time in sorted(ends.values()):
            free = Counter(SIZES)
            for other in (other for other in running if ends[other] > time):
                free.subtract(self.rig.allocation(other))
            if (sum if spread else max)(free.values()) >= cores:
                return time
        return self.time


@pytest.mark.parametrize("seed", SEEDS)
def test_under_easy_a_backfilled_job_never_delays_the_reserving_one(rig, seed):
    load = Workload(rig, seed)
    chance, promised = load.chance, {}
    while load.time < 40 or len(load.started) < len(load.jobs):
        if load.time < 40:
            duration, cores = chance.randint(1, 8), chance.choice([1, 1, 2, 3, 4, 6, 9, 14])
            load.submit(cores, duration, duration + chance.randint(1, 6), cores > 6 or chance.random() < 0.2)
        if first := next((name for name in load.jobs if name not in load.started), None):
            promised[first] = min(promised.get(first, math.inf), load.shadow_time(first))
        load.tick()
    assert {name: time for name, time in promised.items() if load.started[name] > time} == {}
    assert list(load.started) != list(load.jobs), "nothing was backfilled"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stream_of_small_jobs_never_starves_a_wide_one(rig, seed):
    chance = random.Random(seed)
    settings = {"mode": chance.choice(["Queued", "Balanced"]), "pools": chance.choice([{}, {"default": 1, "idle": 1}])}
    load = Workload(rig, seed, backfill=list(Backfill)[seed % 3], predictiveWaitLimit="10s", **settings)
    with_run_time = [0, 0.5, 1][seed // 3 % 3]

    def stream():
        for _ in range(3):
            duration = chance.randint(1, 5)
            load.submit(chance.choice([1, 1, 2]), duration, 8 if chance.random() < with_run_time else None)
        load.tick()

    for _ in range(4):
        stream()
    ahead = list(load.jobs)
    wide = load.submit(*chance.choice([(6, 1, None, False), (14, 1, 5, True)]))
    while wide not in load.started:
        stream()
        first_in_line_since = max(load.started.get(name, load.time) for name in ahead)
        assert load.time <= max(first_in_line_since + 8, 4 + 10) + 1


def random_job(chance, name):
    pick = chance.choice
    work = task(sweep=f"1-{pick([1, 1, 3, 12])}", cores=pick([1, 1, 2, 3, 4]), gpus=pick([0, 0, 0, 1]))
    work |= pick(
        [{}, {}, {}, {"spread": True}, {"maxParallel": 2}, {"exclusive": True}, {"cores": {"min": 1, "max": 3}}]
    )
    tasks = [work, *pick([[], [], [task("next", dependsOn="t", cores=pick([1, 4]))], [task("r", type="NodeRelease")]])]
    spec = pick([{}] * 6 + [{"exclusive": True}, {"singleNode": True}, {"requestedNodes": pick("abc")}])
    resources = pick([None] * 4 + [{"min": 5}, {"max": 6}, {"unit": "Node"}, {"unit": "Socket", "min": 2}])
    return job(
        name,
        *tasks,
        priority=pick([0, 1000, 2000, 2000, 4000]),
        template=pick(["default", "p", "q"]),
        preemptable=chance.random() < 0.85,
        licenses=pick([None, None, None, {"x": 2}, {"x": "PerUnit"}]),
        runTime=pick([None, "10h", "20h"]),
        resources=None if "exclusive" in work and resources == {"max": 6} else resources,
        **spec,
    )


def job_of_mixed_sizes(chance, name):
    document = random_job(chance, name)
    if chance.random() < 0.7:
        work = document["spec"]["tasks"][0]
        work["cores"] = f"{{{{ 1 + (index * {chance.randint(1, 3)}) % 4 }}}}"
        work["gpus"] = chance.choice([0, "{{ 1 if index % 3 == 0 else 0 }}"])
        work["memory"] = chance.choice([None, "{{ index % 7 }}Gi"])
    return document


@pytest.mark.parametrize("seed", seeds(3 * len(SEEDS), quick=6, once_failed=ONCE_CIRCLED))
def test_no_mix_of_policies_deadlocks_preempts_in_circles_or_gives_anything_twice(make_rig, seed):
    rig = run_under_random_policies(make_rig, seed, random_job)
    assert {record.reason for record in rig.store.jobs()} <= {"Succeeded", "NeverFits"}


@pytest.mark.parametrize("seed", seeds(2 * len(SEEDS), quick=3, once_failed=ONCE_CIRCLED_WITH_MIXED_SIZES))
def test_nor_does_any_with_sweeps_of_mixed_sizes(make_rig, seed):
    rig = run_under_random_policies(make_rig, seed, job_of_mixed_sizes)
    ended = (record for record in rig.store.jobs() if record.state in ENDED)
    reasons = {reason for record in ended for _, reason in rig.outcomes(record.id).values()}
    assert reasons <= {"Succeeded", "OverJobLimit", "NeverFits", "DependencyFailed", "Preempted"}


@pytest.mark.parametrize("seed", seeds(4 * len(SEEDS), quick=6))
def test_nor_does_any_under_another_order_and_user_limits(make_rig, seed):
    make_job, seed = [random_job, job_of_mixed_sizes][seed % 2], seed // 2
    chance = random.Random(seed)
    limit = {"cores": chance.choice([6, 9, 99]), "gpus": chance.choice([1, 2]), "runningJobs": chance.choice([1, 2, 9])}
    more = {"order": chance.choice(["FairShare", "FairShare", "Responsive"]), "limits": {"default": limit}}
    run_under_random_policies(make_rig, seed, make_job, more, owners=["ada", "bob", "cy"])


def check_user_limits(rig):
    """Checks what the runners run, since an allocation that is being left may overlap with its successor."""
    limits = rig.world.cluster.scheduling.limits
    for owner in {one.account.owner for one in rig.world.holders.values()} if limits else ():
        jobs = [one for one in rig.world.holders.values() if one.account.owner == owner]
        sizes = [size for one in jobs for attempt in one.active_attempts.values() for _, _, size in attempt.parts]
        assert len(jobs) <= limits.of(owner).running_jobs
        assert sum(size.cores for size in sizes) <= limits.of(owner).cores
        assert sum(size.gpus for size in sizes) <= limits.of(owner).gpus


def run_under_random_policies(make_rig, seed, make_job, more_scheduling=None, owners=("ada",)):
    rig, chance = make_rig(gpus=3), random.Random(seed)
    scheduling = {
        "mode": chance.choice(["Queued", "Queued", "Balanced"]),
        "preemption": ["Graceful", "Immediate", "TaskLevel"][seed % 3],
        "backfill": chance.choice(list(Backfill)),
        "pools": chance.choice([{}, {"p": 1, "q": 1}, {"p": 3, "q": 1, "default": 2}]),
        **(more_scheduling or {}),
    }
    rig.cache_checks()
    codes = []
    rig.filters["gate"] = lambda call: codes.pop() if codes else 0
    gate = chance.choice([None, {"command": "gate"}])
    rig.put(cluster(scheduling=scheduling, licenses={"x": 5}, activationFilter=gate, defaultHoldDuration="1m"))
    rig.put(*(job_template(pool, pool=pool) for pool in "pq"))
    rig.put(*(node(name, cores=cores, sockets=2, gpus=1) for name, cores in SIZES.items()))

    def come_to_rest():
        for _ in range(60):
            rig.check_invariants()
            assert rig.world.licenses.in_use["x"] <= 5
            check_user_limits(rig)
            assert rig.world.scheduler.passes - passes_before < 400, "passes go round in circles"
            ending = [held for held in rig.processes if held.stop_grace is not None or not held.is_work]
            if not ending:
                return
            rig.end(ending[0].label, Ending.STOPPED if ending[0].is_work else Ending.SUCCEEDED)
        pytest.fail("jobs keep stopping each other, though none arrives or ends")

    for step in range(400):
        passes_before = rig.world.scheduler.passes
        if step < 40 and chance.random() < 0.4:
            codes += [chance.choice([1, 2, 3])] * (chance.random() < 0.3)
            rig.submit(make_job(chance, f"j{step}"), user=owners[step % len(owners)])
        elif rig.processes:
            if more_scheduling:
                rig.advance(5)  # so that use accrues
            rig.end(chance.choice(rig.running))
        elif step >= 40 and rig.core.seconds_to_next_timer(rig.now) is None:
            break
        else:
            rig.advance(61)
        come_to_rest()
    assert [record for record in rig.store.jobs() if record.state not in ENDED and record.reason != "NeverFits"] == []
    return rig
