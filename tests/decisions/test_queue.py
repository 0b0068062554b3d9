"""Reservation, backfill, the two modes, licences, and what `explain` says of them."""

from datetime import datetime

import pytest

from orchestrator.core.scheduler.predictions import predicted_left
from orchestrator.model.protocol.commands import SetNodeState
from orchestrator.model.protocol.messages import Ending
from tests.support.manifests import cluster, job, job_template, node, task, template
from tests.support.rig import MIDNIGHT_2027

MANY = task(sweep="1-999")


def sized(name, cores, run_time=None, **spec):
    return job(name, task(cores=cores), runTime=run_time, **spec)


@pytest.fixture
def rig(make_rig):
    return make_rig(cores=8)


def schedule_with(rig, **scheduling):
    rig.put(cluster(scheduling=scheduling))


def turn_over(rig, rounds=2):
    for _ in range(rounds):
        for label in rig.running:
            rig.end(label)


@pytest.mark.parametrize(
    ("scheduling", "running_for", "later", "starts"),
    [
        ({}, "1h", (3, "1h"), True),
        ({}, "1h", (3, "61m"), False),
        ({}, "1h", (3, None), False),
        ({}, "1h", (2, None), True),
        ({}, None, (1, "1s"), False),
        ({"backfill": "None"}, "1h", (1, "1s"), False),
        ({"backfillLookAhead": 1}, "1h", (1, "1s"), False),
        ({"backfillLookAhead": 2}, "1h", (1, "1s"), True),
    ],
    ids=str,
)
def test_backfill(rig, scheduling, running_for, later, starts):
    schedule_with(rig, **scheduling)
    rig.put(sized("busy", 5, running_for), sized("wide", 6), sized("wider", 7), sized("later", *later))
    assert rig.running == ["busy/t"] + ["later/t"] * starts


def test_spare_cores_are_given_out_only_once_and_growth_is_held_to_them_too(rig):
    rig.put(sized("busy", 4, "1h"), sized("wide", 6), sized("one", 1), job("sweep", MANY), sized("late", 1))
    assert rig.running == ["busy/t", "one/t", "sweep/t/1"]
    rig.end("busy/t")
    assert "wide/t" in rig.running


def test_a_waiting_job_leaves_open_the_cores_that_it_could_not_use(make_rig):
    rig = make_rig(cores=8, gpus=1)
    schedule_with(rig, backfill="None")
    rig.put(job("first", task(gpus=1)), job("second", task(gpus=1)), job("plain", MANY))
    assert rig.cores("plain") == 6


def test_with_no_shadow_time_a_wide_job_takes_whichever_node_empties_first(rig):
    rig.put(
        node("a", cores=2), node("b", cores=2), sized("long", 1), job("short", task(sweep="1-2"), requestedNodes="b")
    )
    rig.put(sized("wide", 2), job("stream", MANY))
    rig.end("short/t/1")
    rig.end("short/t/2")
    assert rig.placed == {"long/t": "a", "wide/t": "b", "stream/t/1": "a"}


@pytest.mark.parametrize(("limit", "starts"), [("24h", True), ("9h", False)])
def test_predictive_trusts_the_owners_record_within_the_wait_limit(rig, limit, starts):
    schedule_with(rig, backfill="Predictive", predictiveWaitLimit=limit)
    rig.put(sized("earlier", 1, "10h"))
    rig.advance(60)
    rig.drain()
    rig.restart()
    rig.put(sized("busy", 5, "1h"), sized("wide", 8), sized("j", 3, "10h"))
    assert ("j/t" in rig.running) == starts
    rig.advance(1800)
    assert all(held.stop_grace is None for held in rig.processes)


def test_a_job_that_has_outlived_its_prediction_is_expected_to_use_its_run_time(rig):
    rig.put(sized("earlier", 1, "1h"))
    rig.advance(60)
    rig.drain()
    rig.put(sized("j", 1, "1h"))
    for seconds, left in (50, 10), (50, 3500):
        rig.advance(seconds)
        assert predicted_left(rig.world, rig.world.find_job("j")) == left


def test_predictive_tries_the_shortest_first(rig):
    schedule_with(rig, backfill="Predictive")
    rig.put(sized("busy", 5, "1h"), sized("wide", 8), sized("longer", 3, "30m"), sized("shorter", 3, "5m"))
    assert rig.running == ["busy/t", "shorter/t"]


@pytest.mark.parametrize(("setting", "cores"), [({}, 8), ({"grow": False}, 2)])
def test_grow(rig, setting, cores):
    schedule_with(rig, **setting)
    rig.put(sized("busy", 6), job("j", MANY))
    rig.end("busy/t")
    assert rig.cores() == cores


@pytest.mark.parametrize(("setting", "cores"), [({}, 1), ({"shrink": False}, 3)])
def test_shrink(rig, setting, cores):
    schedule_with(rig, **setting)
    rig.put(job("j", task(sweep="1-3")))
    rig.end("j/t/1")
    rig.end("j/t/2")
    assert rig.cores() == cores
    rig.drain()
    assert (rig.state()[0], rig.cores()) == ("Finished", 0)


@pytest.mark.parametrize(("bias", "shares"), [("None", (12, 12)), ("Medium", (8, 16)), ("High", (3, 21))])
@pytest.mark.parametrize("together", [True, False])
def test_balanced_gives_each_its_minimum_and_the_rest_by_weight(make_rig, bias, shares, together):
    rig = make_rig(cores=24)
    schedule_with(rig, mode="Balanced", priorityBias=bias)
    jobs = [job("high", MANY, priority="AboveNormal"), job("low", MANY)]
    for documents in [jobs] if together else [jobs[:1], jobs[1:]]:
        rig.put(*documents)
    turn_over(rig, 0 if together else 1)
    assert (rig.cores("low"), rig.cores("high")) == shares


def test_balanced_passes_on_what_a_job_cannot_use(rig):
    schedule_with(rig, mode="Balanced")
    rig.put(job("capped", MANY, resources={"max": 2}), job("a", MANY), job("b", MANY))
    assert [rig.cores(name) for name in ("capped", "a", "b")] == [2, 3, 3]


def test_balanced_shares_what_is_scarce_for_the_jobs_that_want_it(make_rig):
    rig = make_rig(gpus=4)
    schedule_with(rig, mode="Balanced")
    rig.put(node("small", cores=4, gpus=0, groups="few"), node("big", cores=32, gpus=4))
    rig.put(*(job(name, MANY, nodeGroups="few") for name in "ab"), *(job(name, MANY | {"gpus": 1}) for name in "cd"))
    assert [rig.cores(name) for name in "abcd"] == [2, 2, 2, 2]


def test_balanced_keeps_to_the_pools(rig):
    schedule_with(rig, mode="Balanced", pools={"default": 1, "vip": 1})
    rig.put(job_template("vip", pool="vip"))
    rig.put(job("a", MANY), job("b", MANY), job("v", MANY, template="vip", priority=0))
    turn_over(rig)
    assert [rig.cores(name) for name in "abv"] == [2, 2, 4]


class TestLicences:
    @pytest.fixture
    def rig(self, rig):
        rig.put(cluster(licenses={"Solver": 3}))
        return rig

    def test_a_job_waits_for_one_and_blocks_nobody(self, rig):
        rig.put(job("a", licenses={"solver": 2}), job("b", task(cores=7), licenses={"SOLVER": 2}), job("c"))
        rig.restart()
        rig.exchange()
        assert (rig.running, rig.state("b")) == (["a/t", "c/t"], ("Queued", "WaitingForLicense"))
        assert "a (job 1, ada)" in rig.explain("b")["message"]
        rig.end("a/t")
        assert rig.status("b")["licenses"] == {"solver": 2}

    def test_per_unit_caps_the_allocation_and_follows_it(self, rig):
        rig.put(job("j", task(sweep="1-4"), licenses={"solver": "PerUnit"}), job("k", licenses={"solver": 1}))
        assert rig.cores() == 3
        rig.end("j/t/1")
        rig.end("j/t/2")
        assert rig.running == ["j/t/3", "j/t/4", "k/t"]

    @pytest.mark.parametrize("spec", [{"licenses": {"solver": 4}}, {"licenses": {"typo": 1}}], ids=str)
    def test_what_the_cluster_lacks_never_fits(self, rig, spec):
        rig.put(job(**spec), job("next"))
        assert (rig.state()[1], rig.running, rig.explain()["estimatedStart"]) == ("NeverFits", ["next/t"], "never")

    def test_an_edit_cannot_take_more_than_is_free_nor_free_what_is_in_use(self, rig):
        rig.put(job("a", task(sweep="1-9", maxParallel=1), licenses={"solver": 1}))
        rig.put(job("b", licenses={"solver": 2}))
        rig.put(job("b"))
        rig.put(job("a", task(sweep="1-9", maxParallel=1), licenses={"solver": 2}))
        rig.end("a/t/1")
        assert (rig.running, rig.state("a")) == (["b/t"], ("Queued", "WaitingForLicense"))
        rig.end("b/t")
        assert rig.running == ["a/t/2"]

    def test_backfill_leaves_the_reserving_job_its_licences(self, rig):
        rig.put(sized("busy", 5, "1h"), sized("wide", 6, licenses={"solver": 3}), sized("j", 1, licenses={"solver": 1}))
        assert rig.running == ["busy/t"]


def seconds_to_start(explanation):
    return datetime.fromisoformat(explanation["estimatedStart"]).timestamp() - MIDNIGHT_2027


def test_explain_gives_a_reason_for_each_node(rig):
    hours = {"timezone": "UTC", "windows": [{"from": "18:00", "to": "20:00"}]}
    nodes = [node(name, cores=4, groups="lab") for name in ("busy", "desk", "shunned")]
    rig.put(template(nodes="desk", availability=hours), *nodes, node("tiny", groups="lab"), node("other", cores=4))
    rig.put(sized("hog", 3, "1h", requestedNodes="busy"), sized("j", 2, nodeGroups="lab", excludedNodes="shunned"))
    explanation = rig.explain()
    assert {entry["name"]: entry["reason"] for entry in explanation["nodes"]} == {
        "busy": "Busy",
        "desk": "WindowClosed",
        "other": "WrongGroup",
        "shunned": "Excluded",
        "tiny": "TooSmall",
    }
    messages = " ".join(entry["message"] for entry in explanation["nodes"])
    assert "busy with hog (job 1, ada)" in messages and "opens Fri 18:00" in messages
    assert (explanation["reason"], seconds_to_start(explanation)) == ("WaitingForResources", 3600)
    rig.put(sized("night", 2, requestedNodes="desk"))
    assert seconds_to_start(rig.explain("night")) == 18 * 3600


def test_explain_counts_the_jobs_ahead_and_says_what_would_be_backfilled(rig):
    rig.put(sized("busy", 5, "1h"), sized("wide", 8, "2h"), sized("j", 1), sized("endless", 8), sized("last", 1))
    explanation = rig.explain()
    assert (seconds_to_start(explanation), explanation["position"]) == (3 * 3600, 2)
    assert ("runTime under 1h" in explanation["help"], explanation["nodes"][0]["reason"]) == (True, "Reserved")
    assert rig.explain("last")["estimatedStart"] is None


def test_in_balanced_mode_a_reservation_binds_only_the_jobs_behind_it(rig):
    schedule_with(rig, mode="Balanced")
    rig.put(sized("long", 1, preemptable=False))
    rig.put(sized("wide", 8, priority=0), job("j", MANY))
    assert rig.cores() == 7


def test_no_backfill_takes_a_licence_that_would_cost_the_reserving_job_its_turn(rig):
    rig.put(cluster(licenses={"x": 1}), sized("busy", 5, "1h"), sized("j", 8, licenses={"x": 1}))
    rig.put(sized("long", 1, "100h"), sized("short", 1, "1m", licenses={"x": 1}))
    assert rig.running == ["busy/t"]


def test_a_task_that_takes_a_whole_node_gets_one_for_which_there_are_licences(rig):
    rig.put(cluster(licenses={"x": 3}), node("a", cores=4), node("b", cores=2))
    rig.put(job("j", task(exclusive=True), licenses={"x": "PerUnit"}))
    assert rig.allocation() == {"b": 2}


def test_explain_calls_reserved_only_what_is(rig):
    rig.put(node("a", cores=2), node("b"), sized("busy", 1), sized("wide", 2, requestedNodes="a"))
    rig.put(job("j", resources={"min": 3}))
    assert [entry["reason"] for entry in rig.explain()["nodes"]] == ["Reserved", "Free"]


@pytest.mark.parametrize(("helpers", "is_at_once"), [([], True), ([task("r", type="NodeRelease")], False)])
def test_the_next_job_waits_for_the_runner_only_if_that_has_something_to_wind_up(rig, helpers, is_at_once):
    rig.put(job("a", task("t", cores=8), *helpers), sized("b", 8))
    rig.runner.end(rig.held("a/t"), Ending.SUCCEEDED)
    rig.core.node_reported(rig.now, rig.runner.name, rig.runner.flush())
    rig.commit()
    assert (rig.state("a")[0], rig.cores("b")) == (("Finished", 8) if is_at_once else ("Finishing", 0))


@pytest.mark.parametrize("fields", [{"nodes": 1}, {"exclusive": True}], ids=str)
def test_explain_names_a_maximum_that_is_too_low_for_a_task(rig, fields):
    rig.put(job("j", task(**fields), resources={"max": 2}))
    explanation = rig.explain()
    assert explanation["message"].endswith("but the job's resources.max is 2 cores")
    assert (explanation["reason"], "raise resources.max" in explanation["help"]) == ("NeverFits", True)
    assert "not enough" not in explanation["nodes"][0]["message"]


def test_a_balanced_job_that_gets_its_minimum_back_goes_on_to_take_the_idle_cores(make_rig):
    rig = make_rig()
    rig.put(cluster(scheduling={"mode": "Balanced"}), node("a", cores=5), node("b", cores=1), node("c", cores=1))
    rig.put(job("first", task("wide", cores=3), task("narrow"), requestedNodes="a", preemptable=False))
    tasks = task("small"), task(sweep="1-9"), task("big", cores=3, dependsOn="small"), task("prep", type="NodePrep")
    rig.put(job("j", *tasks, resources={"min": 3}))
    rig.end("j/prep/2", on="b")
    rig.end("j/small")
    rig.command(SetNodeState(["c"], "Forced"))
    rig.let_stops_happen()
    assert rig.allocation() == {"a": 1, "b": 1}
    rig.end("first/wide")
    assert rig.allocation() == {"a": 4, "b": 1}
