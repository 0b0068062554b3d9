"""NodePrep, NodeRelease, Service, and excluded nodes."""

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import SetNodeState
from orchestrator.model.protocol.messages import Ending, Up
from tests.support.manifests import cluster, job, node, task, text_of

PREP, RELEASE = task("prep", type="NodePrep"), task("tidy", type="NodeRelease")
SUCCEEDED = ("Finished", "Succeeded")


@pytest.fixture
def rig(rig):
    rig.put(node("a"), node("b"), node("c"))
    return rig


def ran_on(rig, name):
    return [held.definition.task for held in rig.starts if held.runner.name == name]


def test_prep_comes_first_and_release_last_and_the_cores_wait_for_it(rig):
    rig.put(job("j", RELEASE, task(sweep="1-2"), PREP, requestedNodes=["a", "b"]), job("next", requestedNodes="a"))
    assert rig.placed == {"j/prep/1": "a", "j/prep/2": "b"}
    for label in ("j/prep/1", "j/prep/2", "j/t/1"):
        rig.end(label)
    assert rig.placed == {"j/t/2": "b", "j/tidy/1": "a"}
    rig.drain()
    assert (ran_on(rig, "a"), ran_on(rig, "b")) == (["prep", "t", "tidy", "t"], ["prep", "t", "tidy"])
    assert (rig.state(), rig.status()["counts"]["finished"]) == (SUCCEEDED, 2)


def test_a_failed_release_is_a_condition_and_not_a_failure(rig):
    rig.put(job("j", task(), RELEASE))
    rig.drain(failing={"j/tidy/1"})
    assert (rig.state(), rig.conditions()) == (SUCCEEDED, ["NodeReleaseFailed"])


@pytest.mark.parametrize(
    ("stop", "releases"),
    [
        (lambda rig: rig.do("Cancel", "j"), 1),
        (lambda rig: rig.do("Cancel", "j", "graceful"), 1),
        (lambda rig: rig.do("Finish", "j"), 1),
        (lambda rig: rig.do("Hold", "j"), 1),
        (lambda rig: rig.advance(3600), 1),
        (lambda rig: (rig.remove("j.yaml"), rig.advance(6)), 1),
        (lambda rig: rig.command(SetNodeState(["a"], "Forced")), 1),
        (lambda rig: rig.do("Cancel", "j", "force"), 0),
        (lambda rig: (rig.do("Cancel", "j"), rig.do("Cancel", "j", "force")), 0),
    ],
)
def test_release_runs_however_the_job_is_stopped_except_by_force(rig, stop, releases):
    rig.put(job("j", task(sweep="1-5"), RELEASE, requestedNodes="a", runTime="1h"))
    stop(rig)
    rig.drain()
    assert (ran_on(rig, "a"), rig.allocation()) == (["t"] + ["tidy"] * releases, {})


def test_force_kills_a_release_that_is_running(rig):
    rig.put(job("j", task(), RELEASE))
    rig.do("Cancel", "j")
    rig.end("j/t", Ending.STOPPED)
    rig.do("Cancel", "j", "force")
    assert rig.held("j/tidy/1").stop_grace == 0


@pytest.mark.parametrize("fault", [lambda rig: rig.reboot(), lambda rig: rig.runners["a"].crash()])
def test_after_a_crash_the_owed_release_runs_and_the_node_is_prepared_anew(rig, fault):
    rig.put(job("j", PREP, task(), RELEASE, requestedNodes="a"))
    rig.end("j/prep/1")
    fault(rig)
    rig.restart()
    rig.drain()
    assert ran_on(rig, "a") == ["prep", "t", "tidy"] * 2


@pytest.mark.parametrize(
    ("fields", "stopped_at", "allowed"), [({}, 85, 15), ({"runTime": "30s"}, 70, 30), ({"runTime": "5m"}, 50, 300)]
)
def test_tasks_stop_early_enough_for_the_release_to_fit(rig, fields, stopped_at, allowed):
    rig.put(job("j", task(), RELEASE | fields, runTime="100s"))
    rig.advance(stopped_at - 0.5)
    assert rig.held("j/t").stop_grace is None
    rig.advance(1)
    rig.let_stops_happen()
    assert rig.held("j/tidy/1").definition.program.run_time == allowed
    rig.drain()
    assert rig.state() == ("Canceled", "RunTimeExceeded")


def test_a_release_over_the_clusters_limit_is_refused(rig):
    rig.put(cluster(nodeReleaseTaskLimit="1m"), job("j", task(), RELEASE | {"runTime": "2m"}))
    assert (rig.store.jobs(), "over the limit of 1m" in str(rig.store.files())) == ([], True)


def test_a_failed_prep_excludes_its_node_where_the_release_still_runs(rig):
    rig.put(job("j", PREP, task(sweep="1-4"), RELEASE))
    rig.fail("j/prep/1")
    rig.drain()
    assert (ran_on(rig, "a"), rig.state(), rig.status()["excludedNodes"]) == (["prep", "tidy"], SUCCEEDED, ["a"])


@pytest.mark.parametrize(
    ("spec", "reason"), [({}, "AllNodesExcluded"), ({"maxExcludedNodes": 1}, "TooManyExcludedNodes")]
)
@pytest.mark.parametrize("fix", ["edit", "requeue"])
def test_too_many_exclusions_fail_the_job_until_it_is_fixed(rig, spec, reason, fix):
    rig.put(job("j", PREP, task(), **spec))
    rig.drain(failing={"a", "b", "c"})
    assert rig.state() == ("Failed", reason)
    rig.put(job("j", PREP | {"command": "fixed"}, task(), **spec)) if fix == "edit" else rig.do("Requeue", "j")
    rig.drain()
    assert (rig.state(), rig.status()["excludedNodes"]) == (SUCCEEDED, [])


@pytest.mark.parametrize(("retries", "outcome"), [(0, ("Failed", "NodeExcluded")), (1, SUCCEEDED)])
def test_excluding_a_node_fails_what_runs_there_and_starts_nothing_more(rig, retries, outcome):
    rig.put(job("j", task(sweep="1-9", retries=retries), RELEASE))
    rig.put(job("j", task(sweep="1-9", retries=retries), RELEASE, excludedNodes=["A"]))
    rig.drain()
    assert (rig.outcomes()["t/1"], ran_on(rig, "a"), rig.outcomes()["tidy/1"]) == (outcome, ["t", "tidy"], SUCCEEDED)


@pytest.mark.parametrize("lift", [{"remove_excluded": ["a"]}, {"clear_excluded": True}])
@pytest.mark.parametrize("spec", [{"resources": {"min": 3}}, {"requestedNodes": "a"}])
def test_a_job_that_falls_below_its_minimum_is_requeued_until_the_exclusion_is_lifted(rig, spec, lift):
    rig.put(job("j", task(sweep="1-4"), **spec))
    rig.do("Modify", "j", add_excluded=["a"])
    assert (rig.drain(), rig.state()[0], rig.status()["counts"]["queued"]) == ([], "Queued", 4)
    rig.do("Modify", "j", **lift)
    assert (len(rig.drain()), rig.state(), rig.status()["excludedNodes"]) == (4, SUCCEEDED, [])


def test_excluding_an_unknown_node_is_refused(rig):
    rig.put(job())
    with pytest.raises(UserError, match="no node"):
        rig.do("Modify", "j", add_excluded=["d"])


def test_a_task_that_spans_nodes_is_stopped_when_any_of_them_goes(rig):
    rig.put(job("j", task(nodes=2), RELEASE))
    rig.command(SetNodeState(["b"], "Forced"))
    assert rig.running == ["j/t"]
    rig.let_stops_happen()
    assert (rig.placed, rig.subtasks()["t"]["nodes"]) == ({"j/tidy/2": "b", "j/t": "a"}, ["a", "c"])


@pytest.mark.parametrize("retries", [0, 1])
def test_one_bad_node_of_three_is_excluded_and_the_job_finishes(rig, retries):
    rig.put(job("j", task(sweep="1-30", retries=retries)))
    rig.drain(failing={"b"})
    assert (rig.state(), rig.status()["excludedNodes"], ran_on(rig, "b")) == (SUCCEEDED, ["b"], ["t"] * 3)


def test_a_trial_that_loses_the_only_other_node_to_an_earlier_job_does_not_keep_its_job_waiting(make_rig):
    rig = make_rig()
    rig.put(node("a", cores=1), node("b", cores=2))
    rig.put(job("first", requestedNodes="b"))
    rig.put(job("wide", task(cores=2)))
    rig.put(job("j", task(sweep="1-3")))
    for index in (1, 2, 3):
        rig.fail(f"j/t/{index}")
    assert rig.running == ["first/t"]  # the trial waits for the core of b that is reserved
    rig.end("first/t")
    assert rig.placed == {"wide/t": "b", "j/t/3": "a"}


def test_nor_does_such_a_trial_leave_the_cores_of_a_job_that_may_not_grow_idle(make_rig):
    rig = make_rig()
    rig.put(cluster(scheduling={"grow": False, "shrink": False}), node("a", cores=2), node("b", cores=1))
    rig.put(job("first", requestedNodes="b"))
    rig.put(job("j", task(sweep="1-4")))
    rig.end("first/t")
    for index in (2, 3, 4):
        rig.fail(f"j/t/{index}")
    assert rig.placed == {"j/t/1": "a"}  # the trial waits until the job can move to b
    rig.put(job("later", requestedNodes="b"))
    assert rig.placed == {"j/t/1": "a", "later/t": "b", "j/t/4": "a"}


def test_a_retry_that_waits_for_another_node_runs_where_it_failed_once_that_node_is_taken(make_rig):
    rig = make_rig()
    rig.put(cluster(scheduling={"grow": False, "shrink": False}), node("a", cores=2), node("b", cores=1))
    rig.put(job("first", requestedNodes="b"))
    rig.put(job("j", task(sweep="1-2", retries=1)))
    rig.end("first/t")
    rig.fail("j/t/2")
    assert rig.placed == {"j/t/1": "a"}
    rig.put(job("later", requestedNodes="b"))
    assert rig.placed == {"j/t/1": "a", "later/t": "b", "j/t/2": "a"}


def test_a_job_that_fails_everywhere_blames_no_node(rig):
    rig.put(job("j", task(sweep="1-30")))
    attempts = len(rig.drain(failing={"a", "b", "c"}))
    assert (rig.status()["counts"]["failed"], rig.status()["excludedNodes"]) == (30, [])
    assert 30 < attempts <= 33


@pytest.mark.parametrize(
    ("fields", "spec"), [({"rerunnable": False}, {}), ({}, {"autoExclude": False}), ({}, {"requestedNodes": "b"})]
)
def test_nothing_is_tried_twice(rig, fields, spec):
    rig.put(job("j", task(sweep="1-15", **fields), **spec))
    assert (len(rig.drain(failing={"b"})), rig.status()["excludedNodes"]) == (15, [])


def test_a_node_where_the_task_has_succeeded_is_not_suspected(rig):
    rig.put(job("j", task(sweep="1-15")))
    rig.end("j/t/2")
    rig.restart()
    assert (len(rig.drain(failing={"b"})), rig.status()["excludedNodes"]) == (14, [])


SERVICE = task("serve", type="Service", endpointRetryPeriod="1m")


def come_up(rig, label):
    held = rig.held(label)
    held.runner.pending.append(Up(held.grant.id))
    rig.exchange()


def test_a_service_runs_once_for_each_unit_and_is_replaced_with_back_off(rig):
    rig.put(job("j", SERVICE, resources={"max": 2}))
    assert rig.placed == {"j/serve/1": "a", "j/serve/2": "b"}
    for index, delay in ((1, 0.5), (3, 1), (4, 2)):
        rig.fail(f"j/serve/{index}")
        rig.advance(delay * 0.75)
        assert rig.running == ["j/serve/2"]
        rig.advance(delay * 0.25)
    assert (rig.placed, rig.state()[0]) == ({"j/serve/2": "b", "j/serve/5": "a"}, "Running")
    rig.do("Hold", "j")
    assert (rig.drain(), rig.state()) == ([], ("Queued", "Held"))


@pytest.mark.parametrize(("forever", "state", "left"), [(False, "Finished", []), (True, "Running", ["j/serve/1"])])
def test_a_service_ends_with_the_jobs_work_unless_it_runs_until_canceled(rig, forever, state, left):
    rig.put(job("j", SERVICE, task(), runUntilCanceled=forever))
    rig.end("j/t")
    rig.let_stops_happen()
    assert (rig.state()[0], rig.running) == (state, left)


def test_a_node_where_no_instance_comes_up_is_excluded(rig):
    rig.put(job("j", SERVICE, resources={"max": 2}))
    come_up(rig, "j/serve/2")
    rig.advance(59)
    assert rig.status()["excludedNodes"] == []
    rig.advance(2)
    rig.let_stops_happen()
    assert (rig.status()["excludedNodes"], rig.placed) == (["a"], {"j/serve/2": "b", "j/serve/3": "c"})


def test_a_prep_that_hangs_does_not_keep_a_finished_job_open(rig):
    rig.put(job("j", PREP, task(sweep="1-2"), RELEASE))
    for label in ("j/prep/1", "j/t/1", "j/t/2", "j/tidy/1"):
        rig.end(label)
    assert (rig.state()[0], rig.held("j/prep/2").stop_grace) == ("Finishing", None)
    rig.advance(15)
    assert (rig.drain(), rig.state()) == (["j/tidy/2"], SUCCEEDED)


def test_the_job_fails_when_the_nodes_that_are_left_cannot_hold_it(rig):
    rig.put(node("big", cores=4), job("j", PREP, task(cores=4)))
    rig.drain(failing={"big"})
    assert rig.state() == ("Failed", "AllNodesExcluded")


def test_a_job_that_comes_back_to_life_is_not_shut_out_by_an_old_exclusion(rig):
    rig.put(job("j", PREP, task(), requestedNodes="a"))
    rig.do("Cancel", "j/t")
    rig.fail("j/prep/1")
    assert (rig.state()[0], rig.status()["excludedNodes"]) == ("Failed", ["a"])
    rig.do("Requeue", "j")
    assert rig.drain() == ["j/prep/2", "j/t"]


def test_the_cluster_sets_a_releases_default_run_time(rig):
    rig.put(cluster(nodeReleaseTaskTimeout="40s"), job("j", task(), RELEASE))
    rig.end("j/t")
    assert rig.held("j/tidy/1").definition.program.run_time == 40


def test_requeue_says_that_it_revives_a_job_of_one_service(rig):
    rig.put(job("j", task(type="Service")))
    rig.do("Cancel", "j")
    rig.let_stops_happen()
    assert (rig.do("Requeue", "j").messages, rig.state()[0]) == (["j: queued again"], "Running")


def test_a_job_fails_once_all_that_is_left_needs_a_node_that_was_excluded(rig):
    rig.put(node("big", cores=4), job("j", PREP, task("wide", cores=4), task("narrow", requiredNodes="a")))
    rig.end("j/prep/1", Ending.FAILED, on="big")
    assert "j/narrow" in rig.drain()
    assert rig.state() == ("Failed", "AllNodesExcluded")


def test_a_suspected_node_is_used_again_if_the_only_other_is_taken_that_instant(rig):
    rig.put(node("a", cores=2), job("j", task(sweep="1-9", maxParallel=2), requestedNodes=["a", "b"]))
    rig.fail("j/t/2")
    rig.fail("j/t/3")
    rig.files["k.yaml"] = text_of(job("k", priority="Highest", requestedNodes="b"))
    rig.runners["a"].end(rig.held("j/t/4"), Ending.FAILED)
    rig.core.node_reported(rig.now, "a", rig.runners["a"].flush())
    rig.scan()
    assert sorted((label[0], on) for label, on in rig.placed.items()) == [("j", "a"), ("j", "a"), ("k", "b")]


def test_cores_that_a_job_leaves_by_moving_go_to_the_next_at_once(rig):
    rig.put(node("a", cores=3), node("b", cores=2), job("hog", task(sweep="1-2"), requestedNodes="a"))
    rig.put(job("j", PREP, task(sweep="1-3"), requestedNodes=["a", "b"]), job("next", requestedNodes="b"))
    assert (rig.allocation(), rig.state("next")[0]) == ({"a": 1, "b": 2}, "Queued")
    rig.end("hog/t/1")
    assert (rig.allocation(), rig.placed["next/t"]) == ({"a": 2, "b": 1}, "b")


def test_tries_by_hand_do_not_count_against_a_node(rig):
    rig.put(job())
    for _ in range(4):
        assert rig.drain(failing={"j/t"}) == ["j/t"]
        rig.do("Requeue", "j")


def test_a_job_starts_elsewhere_without_waiting_to_hear_from_the_node_that_it_leaves(rig):
    rig.put(cluster(scheduling={"grow": False}), job("j", task(sweep="1-2", maxParallel=1), RELEASE))
    rig.command(SetNodeState(["a"], "Offline"))
    rig.runners["a"].end(rig.held("j/t/1"), Ending.SUCCEEDED)
    rig.core.node_reported(rig.now, "a", rig.runners["a"].flush())
    rig.commit()
    assert list(rig.allocation()) == ["a", "b"]


@pytest.mark.parametrize("sweep", ["1-30", {"values": [f"i{number}" for number in range(30)]}], ids=["range", "items"])
def test_a_node_that_was_good_in_the_last_run_can_be_excluded_from_the_next(rig, sweep):
    rig.put(job("j", task(sweep=sweep), run="1"))
    rig.drain()
    rig.put(job("j", task(sweep=sweep), run="2"))
    rig.drain(failing={"b"})
    assert (rig.status()["counts"]["failed"], rig.status()["excludedNodes"]) == (0, ["b"])
