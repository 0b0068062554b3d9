"""Nodes on other machines: joining, going silent, and coming back."""

import pytest
from msgspec.structs import replace

from orchestrator.core.state.timers import Now
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.messages import Ending
from orchestrator.model.records.transfers import Changes
from orchestrator.views.report import report_view
from tests.support.manifests import cluster, job, node, task, template

RELEASE = task("tidy", type="NodeRelease")


@pytest.fixture
def rig(make_rig):
    rig = make_rig(cores=1)
    rig.join("far")
    return rig


def only_far(*tasks, **spec):
    return job("j", *tasks, requestedNodes="far", **spec)


def test_a_release_that_was_being_stopped_when_its_node_was_lost_still_gets_its_record(rig):
    rig.put(only_far(task(), RELEASE))
    rig.end("j/t")
    rig.cut_off("far")
    rig.do("Cancel", "j", "force")
    rig.lose("far")
    rig.bring_back("far")
    assert rig.held("j/tidy/1").stop_grace == 0
    rig.let_stops_happen()
    assert [(one.node, one.reason) for one in rig.store.ended_attempts(1, 2, 1, 1)] == [("far", "ForceCanceled")]


def test_a_node_brings_its_hardware_and_gets_its_template_and_manifest_by_name(rig):
    rig.put(template(nodes="ws-*", groups="lab"), node("WS-2", local=False, cores=3), node("ws-3", local=False))
    rig.join("ws-1", cores=8, gpus=["0", "1"])
    rig.remote["WS-2"] = rig.remote["ws-1"]
    rig.exchange()
    found = {one.name: (one.size.cores, one.size.gpus, one.groups, one.reason) for one in rig.store.nodes()}
    assert [found[name] for name in ("ws-1", "WS-2", "ws-3")] == [
        (8, 2, ["lab"], "Ready"),
        (3, 2, ["lab"], "Ready"),
        (0, 0, ["lab"], "NotJoined"),
    ]
    with pytest.raises(UserError, match="controller's own machine"):
        rig.core.node_joined(rig.now, "Node", rig.remote["far"])


def test_a_task_across_machines_is_told_their_hosts(rig):
    rig.join("other", cores=2)
    rig.put(job("j", task(cores=4, spread=True)))
    assert (rig.placed, rig.held("j/t").grant.elsewhere) == (
        {"j/t": "far"},
        [("node", "node", 1), ("other", "other.example", 2)],
    )


def test_work_stays_on_a_node_that_is_only_disconnected(rig):
    rig.put(job())
    rig.cut_off("far")
    rig.advance(3600)
    assert (rig.placed, rig.node_states()["far"]) == ({"j/t": "far"}, ("Unreachable", "Disconnected"))


def test_a_job_moves_on_and_ends_without_its_lost_node_whose_release_then_comes_before_new_work(rig):
    rig.put(job("j", task(), RELEASE))
    rig.lose("far")
    rig.end("j/t", on="node")
    rig.end("j/tidy/2")
    rig.put(job("next", requestedNodes="far"))
    assert (rig.state(), rig.subtasks()["t"]["attempts"]) == (("Finished", "Succeeded"), 2)
    rig.restart()
    rig.bring_back("far")
    assert (rig.held("j/t").stop_grace, rig.node_states()["far"]) == (15, ("Draining", "Returning"))
    rig.let_stops_happen()
    assert (rig.running, rig.state()[0]) == (["j/tidy/1"], "Finished")
    rig.fail("j/tidy/1")
    assert (rig.running, rig.state()[0], rig.conditions()) == (["next/t"], "Finished", ["NodeReleaseFailed"])


def test_a_success_that_a_later_attempt_has_overtaken_is_ignored(rig):
    rig.put(job())
    rig.lose("far")
    rig.end("j/t", on="far")
    rig.bring_back("far")
    assert (rig.placed, rig.state()[0]) == ({"j/t": "node"}, "Running")


@pytest.mark.parametrize("rerunnable", [True, False])
@pytest.mark.parametrize("has_ended", [True, False])
def test_an_attempt_that_nothing_has_overtaken_is_adopted(rig, rerunnable, has_ended):
    rig.put(only_far(task(rerunnable=rerunnable), task("then", dependsOn="t"), RELEASE))
    rig.lose("far")
    assert rig.state() == (("Queued", "WaitingForNodes") if rerunnable else ("Failed", "TaskFailed"))
    if has_ended:
        rig.end("j/t")
    rig.restart()
    rig.bring_back("far")
    rig.drain()
    assert ([held.label for held in rig.starts], rig.state()[0]) == (["j/t", "j/then", "j/tidy/1"], "Finished")
    assert rig.subtasks()["t"]["attempts"] == 1


def test_a_task_that_is_not_rerunnable_never_starts_twice(rig):
    rig.put(job("j", task(rerunnable=False)))
    rig.lose("far")
    rig.reboot()
    rig.bring_back("far")
    assert (len(rig.starts), rig.outcomes()) == (1, {"t": ("Failed", "NodeLost")})


def test_one_that_never_reached_its_node_runs_when_the_node_says_so(rig):
    rig.runners["far"].obey = lambda order: None
    rig.put(only_far(task(rerunnable=False)))
    rig.lose("far")
    del rig.runners["far"].obey
    assert rig.state()[0] == "Failed"
    rig.bring_back("far")
    assert (rig.drain(), rig.state()[0]) == (["j/t"], "Finished")


@pytest.mark.parametrize(
    "change",
    [
        lambda rig: rig.do("Cancel", "j"),
        lambda rig: rig.do("Rerun", "j/t"),
        lambda rig: rig.do("Rerun", "j"),
        lambda rig: rig.put(only_far(task(command="other"), licenses={"x": 1})),
        lambda rig: rig.put(job("rival", licenses={"x": 1})),
    ],
    ids=["canceled", "rerun", "new run", "edited", "licence taken"],
)
def test_an_attempt_that_is_no_longer_wanted_is_stopped(rig, change):
    rig.put(cluster(licenses={"x": 1}))
    rig.put(only_far(licenses={"x": 1}))
    first = rig.held("j/t")
    rig.lose("far")
    change(rig)
    rig.bring_back("far")
    assert first.stop_grace is not None


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("wanted", [{"licenses": {"x": 1}}, {"requestedNodes": "wide"}], ids=str)
def test_what_is_stopped_beside_an_adopted_attempt_keeps_its_grace_cores_and_licence(rig, wanted, restarts):
    rig.join("wide", cores=2)
    rig.put(cluster(licenses={"x": 1}))
    rig.put(job("j", task("slow"), task("quick"), requestedNodes="wide", licenses={"x": 1}))
    rig.lose("wide")
    rig.do("Cancel", "j/slow")
    rig.end("j/quick")
    rig.bring_back("wide")
    if restarts:
        rig.restart()
    rig.put(job("next", **wanted))
    assert (rig.running, rig.held("j/slow").stop_grace) == (["j/slow"], 15)
    rig.let_stops_happen()
    assert (rig.running, rig.node_states()["wide"][0]) == (["next/t"], "Online")


@pytest.mark.parametrize(("mode", "releases"), [("plain", ["j/tidy/1"]), ("force", [])])
@pytest.mark.parametrize("has_rebooted", [True, False])
def test_the_release_is_owed_through_a_reboot_unless_the_job_is_forced(rig, mode, releases, has_rebooted):
    rig.put(only_far(task(), RELEASE))
    rig.lose("far")
    rig.do("Cancel", "j", mode)
    if has_rebooted:
        rig.reboot()
    rig.bring_back("far")
    assert (rig.drain(), rig.node_states()["far"][0], rig.state()[0]) == (releases, "Online", "Canceled")


def test_task_retry_count_limits_the_restarts(rig):
    rig.put(cluster(taskRetryCount=1))
    rig.put(only_far())
    for _ in range(2):
        rig.lose("far")
        rig.reboot()
        rig.bring_back("far")
    assert (len(rig.starts), rig.outcomes()) == (2, {"t": ("Failed", "NodeLost")})


def test_a_task_that_spans_a_lost_node_is_stopped_on_the_other(rig):
    rig.join("a")
    rig.put(job("j", task(cores=2, spread=True)))
    rig.lose("far")
    rig.let_stops_happen()
    assert (rig.allocation(), len(rig.starts)) == ({"a": 1, "node": 1}, 2)


def test_a_worker_that_has_gone_is_forgotten_after_an_hour_and_an_invited_node_is_not(rig):
    rig.join("worker", is_worker=True)
    rig.lose("worker")
    rig.lose("far")
    rig.advance(3601)
    assert list(rig.node_states()) == ["far", "node"]


@pytest.mark.parametrize("rerunnable", [True, False])
@pytest.mark.parametrize(("ending", "state"), [(Ending.SUCCEEDED, "Finished"), (Ending.FAILED, "Failed")])
def test_a_node_returns_with_its_jobs_last_result(rig, rerunnable, ending, state):
    rig.put(only_far(task(rerunnable=rerunnable)), job("child", dependsOn="j"))
    rig.lose("far")
    rig.end("j/t", ending)
    rig.bring_back("far")
    assert (rig.state()[0], rig.running) == (state, ["child/t"] * (state == "Finished"))


@pytest.mark.parametrize("rerunnable", [True, False])
def test_the_time_that_an_adopted_attempt_ran_unseen_counts_towards_the_run_time(rig, rerunnable):
    rig.put(only_far(task(rerunnable=rerunnable), runTime="10m"))
    rig.advance(60)
    rig.lose("far")
    rig.advance(500)
    rig.bring_back("far")
    assert [allocation.time_left for allocation in rig.runners["far"].allocations.values()] == [40]


def test_a_lost_node_can_be_declared_local(rig):
    rig.put(only_far(task(), RELEASE))
    rig.lose("far")
    del rig.remote["far"], rig.runners["far"]
    rig.put(node("far"))
    assert rig.drain() == ["j/t", "j/tidy/2"]


@pytest.mark.parametrize("from_first_release", [False, True])
def test_a_reboot_of_the_controllers_machine_gives_a_remote_job_no_more_run_time(rig, from_first_release):
    rig.put(only_far(runTime="1h"))
    rig.advance(3500)
    if from_first_release:
        rig.store.commit(Changes(header=replace(rig.store.header(), clock_offset=None)))
    rig.boots += 1
    rig.now = Now(rig.now.wall + 10, 5.0)
    rig.restart()
    assert [allocation.time_left for allocation in rig.runners["far"].allocations.values()] == [90]


def test_run_time_survives_a_reboot_that_follows_a_jump_of_the_clock(rig):
    rig.put(only_far(runTime="1h"))
    rig.advance(600, wall=-86400)
    rig.boots += 1
    rig.now = Now(rig.now.wall + 60, 5.0)
    rig.restart()
    assert [allocation.time_left for allocation in rig.runners["far"].allocations.values()] == [2940]


@pytest.mark.parametrize("ending", [Ending.SUCCEEDED, Ending.FAILED])
def test_a_report_counts_an_adopted_attempt_once_by_its_real_outcome(rig, ending):
    rig.put(only_far(task(rerunnable=False)))
    rig.cut_off("far")
    rig.task_duration = 1800
    rig.advance(1800)
    rig.runners["far"].end(rig.held("j/t"), ending)
    rig.advance(1800)
    rig.lose("far")
    assert report_view(rig.store, 86400, "owner", rig.now.wall).as_data()["total"]["subTasksFailed"] == 1
    rig.advance(1800)
    rig.bring_back("far")
    total = report_view(rig.store, 86400, "owner", rig.now.wall).as_data()["total"]
    expected = (1, 0) if ending is Ending.SUCCEEDED else (0, 1)
    assert (total["subTasksFinished"], total["subTasksFailed"]) == expected
    assert (total["jobsFinished"], total["jobsFailed"]) == expected
    (by_node,) = report_view(rig.store, 86400, "node", rig.now.wall).as_data()["items"]
    assert (by_node["subTasksFinished"], by_node["subTasksFailed"]) == expected
    assert (total["coreHours"], by_node["coreHours"]) == (0.5, 0.5)


def test_a_gpu_that_is_known_by_uuid_is_not_counted_again_by_its_number(rig):
    rig.put(node("gpu", local=False, gpus=2))
    rig.join("gpu", gpus=["GPU-1234"])
    assert [one.gpus for one in rig.store.nodes() if one.name == "gpu"] == [["GPU-1234", "1"]]


@pytest.mark.parametrize("where", ["node", "far"])
def test_a_night_with_every_machine_switched_off_costs_a_job_no_run_time(rig, where):
    rig.put(job(requestedNodes=where, runTime="2h"))
    rig.advance(60)
    rig.reboot()
    rig.now = Now(rig.now.wall + 12 * 3600, 5.0)
    rig.restart()
    assert (rig.state(), rig.drain()) == (("Running", "Running"), ["j/t"])


def test_a_runner_of_the_first_release_takes_work_but_says_what_it_lacks(rig):
    def message():
        return next(record.message for record in rig.store.nodes() if record.name == "far")

    rig.core.node_reported(rig.now, "far", replace(rig.runners["far"].hello(), revision=0))
    rig.put(only_far())
    assert (rig.placed, "ignores maxLogSize" in message()) == ({"j/t": "far"}, True)
    rig.restart()
    assert message() == ""
