"""A replay leaves out admission and dispatch, and must still start every job when a controller would."""

from pathlib import Path

import pytest

from orchestrator.model.spec.policy import Backfill, Order
from orchestrator.simulation.replay import Policy, replay
from orchestrator.simulation.results import by_size, by_user, summary_of
from orchestrator.simulation.trace import Trace, TraceJob, read_trace
from tests.support.replays import random_trace, replay_through_the_whole_core
from tests.support.seeds import seed_count, seeds

KTH = Path(__file__).parents[3] / "shared/data/workloads/KTH-SP2.swf"


@pytest.mark.parametrize("backfill", Backfill)
@pytest.mark.parametrize("order", Order)
@pytest.mark.parametrize("seed", seeds(seed_count(3), quick=1))
def test_the_whole_core_starts_every_job_at_the_same_time(seed, order, backfill):
    trace = random_trace(seed)
    policy = Policy(order, backfill)
    assert sorted(replay(trace, policy)) == sorted(replay_through_the_whole_core(trace, policy))


def test_the_orders_differ_on_those_traces():
    assert len({tuple(sorted(replay(random_trace(0), Policy(order)))) for order in Order}) == len(Order)


@pytest.mark.parametrize("order", Order)
def test_no_decision_depends_on_the_duration_of_a_job_that_has_yet_to_end(order):
    trace = random_trace(1)
    policy = Policy(order, Backfill.PREDICTIVE)
    waits = replay(trace, policy)
    now = trace.jobs[100].submitted
    unended = {job for job, wait in waits if job.submitted + wait + job.duration > now}
    longer = [job._replace(duration=job.run_time) if job in unended else job for job in trace.jobs]

    def starts_so_far(waits):
        return [(job.submitted, job.owner, wait) for job, wait in waits if job.submitted + wait <= now]

    assert longer != trace.jobs
    assert starts_so_far(replay(trace._replace(jobs=longer), policy)) == starts_so_far(waits)


def test_waits_are_summed_up_by_size_and_by_user():
    jobs = [TraceJob(0, 20, 100, 100, "1"), TraceJob(0, 1, 10, 10, "2"), TraceJob(0, 4, 30, 30, "2")]
    trace = Trace(20, jobs, 0, user_names={"2": "bob"})
    waits = replay(trace, Policy())
    assert by_size(trace, waits) == {(1, 1): (1, 100, 100, 11), (2, 4): (1, 100, 100, 13 / 3), (17, 20): (1, 0, 0, 1)}
    assert {user: one.jobs for user, one in by_user(trace, waits).items()} == {"1": 1, "bob": 2}


@pytest.mark.slow
@pytest.mark.skipif(not KTH.exists(), reason="the KTH SP2 trace is not beside the checkout")
def test_responsive_beats_the_published_slowdown_on_the_kth_trace():
    trace = read_trace(KTH.name, KTH.read_text().splitlines())
    results = summary_of(replay(trace, Policy(Order.RESPONSIVE, Backfill.PREDICTIVE)))
    assert results.mean_bounded_slowdown <= 48
    assert results.max_wait <= 330_000
