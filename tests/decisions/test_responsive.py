"""The order Responsive: short jobs first, with ageing and a limit on the wait."""

import pytest

from tests.support.manifests import cluster, job, task

HOUR = 3600


@pytest.fixture
def rig(make_rig):
    rig = make_rig(cores=1)
    rig.put(cluster(scheduling={"order": "Responsive"}))
    rig.submit(job("gate"), "root")
    return rig


def order_of(rig, names):
    """Returns the order in which jobs start, having checked that `explain` foretold it."""
    foretold = sorted(names, key=lambda name: rig.explain(name)["position"])
    started = [label.removesuffix("/t") for label in rig.drain()[1:]]
    assert started == foretold
    return "".join(started)


def submit(rig, name, run_time=None, **spec):
    """Each job has an owner of its own, so that no prediction changes as they end."""
    rig.submit(job(name, runTime=run_time, **spec), name)


def test_the_shortest_job_goes_first_within_each_priority(rig):
    submit(rig, "a", "10h")
    submit(rig, "b", "1m", priority="Lowest")
    submit(rig, "c", "1h")
    submit(rig, "d", "20h", priority="Highest")
    submit(rig, "e", "1h")
    assert order_of(rig, "abcde") == "dceab"


@pytest.mark.parametrize(("waited", "order"), [(8 * 60, "ba"), (10 * 60, "ab")])
def test_a_job_that_is_ten_times_as_long_is_level_after_ten_times_the_wait_and_a_minute(rig, waited, order):
    submit(rig, "a", "10h")
    rig.advance(waited)
    submit(rig, "b", "1h")
    assert order_of(rig, "ab") == order


@pytest.mark.parametrize(("limit", "order"), [("48h", "cba"), ("2h", "abc"), ("150m", "acb")])
def test_jobs_that_have_waited_too_long_go_first_in_their_order_of_submission(rig, limit, order):
    rig.put(cluster(scheduling={"order": "Responsive", "responsiveWaitLimit": limit}))
    submit(rig, "a", "1000h")
    rig.advance(HOUR / 2)
    submit(rig, "b", "100h")
    rig.advance(HOUR)
    submit(rig, "c", "1s")
    rig.advance(1.25 * HOUR)
    assert order_of(rig, "abc") == order


def test_a_job_with_no_run_time_is_ordered_as_one_of_48_hours(rig):
    submit(rig, "a", "49h")
    submit(rig, "b")
    submit(rig, "c", "47h")
    assert rig.explain("b")["whyThisPlace"].endswith("counts as taking 2d, since it has no runTime")
    assert order_of(rig, "abc") == "cba"


def test_explain_does_not_say_that_a_requeued_job_has_waited_all_along(rig):
    rig.fail("gate/t")
    rig.advance(72 * HOUR)
    submit(rig, "running")
    submit(rig, "new", "1h")
    rig.do("Requeue", "gate", user="root")
    assert rig.explain("gate")["whyThisPlace"].startswith("it was submitted more than 2d ago")
    assert rig.explain("new")["whyThisPlace"] == "short jobs go first: it has waited 0s, and counts as taking 1h"


def test_jobs_that_are_already_queued_move_up_when_their_owners_prediction_falls(rig):
    rig.submit(job("earlier", runTime="1m"), "b")
    submit(rig, "a", "2h")
    submit(rig, "b", "4h")
    rig.end("gate/t")
    rig.advance(30)
    assert rig.drain() == ["earlier/t", "b/t", "a/t"]


def test_a_user_whose_jobs_end_early_moves_up(rig):
    rig.submit(job("earlier", runTime="4h"), "b")
    rig.end("gate/t")
    rig.advance(900)
    rig.end("earlier/t")
    rig.submit(job("gate"), "root")
    submit(rig, "a", "2h")
    submit(rig, "b", "4h")
    rig.advance(5)
    assert rig.explain("b")["whyThisPlace"] == "short jobs go first: it has waited 5s, and counts as taking 1h"
    assert order_of(rig, "ab") == "ba"


def test_the_order_holds_among_the_jobs_beyond_backfills_look_ahead(make_rig):
    rig = make_rig(cores=3, gpus=1)
    rig.put(cluster(scheduling={"order": "Responsive", "backfillLookAhead": 0}))
    rig.put(job("gpu", task(gpus=1)), job("busy", task(cores=2)))
    rig.put(job("long", runTime="9h"), job("short", runTime="1h"), job("reserving", task(gpus=1), runTime="1s"))
    rig.end("busy/t")
    assert rig.running == ["gpu/t", "short/t"]
