"""An exception in the core is confined to the job, file, node or command that caused it."""

import pytest

from orchestrator.model.errors import NotPermitted
from orchestrator.model.faults import InternalError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.messages import Ending
from orchestrator.views.cluster import file_views
from tests.support.manifests import cluster, job, node, task, text_of
from tests.support.rig import NODE
from tests.support.supervised_rig import JOB_SITES, Faults, SupervisedRig

SUCCEEDED = ("Finished", "Succeeded")
SWEEP = job("j", task(sweep="1-3", maxParallel=1))


@pytest.fixture
def faults(monkeypatch):
    return Faults(monkeypatch)


@pytest.fixture
def rig(make_rig, faults):
    rig = make_rig(SupervisedRig, cores=2)
    yield rig
    faults.planted.clear()
    rig.restart()


def files(rig):
    return {file.path: (file.state, [one.code for one in file.diagnostics]) for file in file_views(rig.store)}


def quarantine(rig, faults, site="review", name="j"):
    faults.plant(site, name)
    rig.restart()
    assert rig.status(name)["reason"] == "InternalError"


def assert_at_rest(rig):
    generation = rig.supervisor.generation
    for _ in range(3):
        rig.advance(60)
    assert rig.supervisor.generation == generation


@pytest.mark.parametrize("site", sorted(JOB_SITES.keys() - {"halt", "lose"}))
def test_other_jobs_go_on_and_the_faulty_one_runs_once_after_a_restart(rig, faults, site):
    faults.plant(site, "j")
    rig.files |= {"j.yaml": text_of(SWEEP), "other.yaml": text_of(job("other", task(cores=2)))}
    rig.scan()
    rig.drain()
    assert faults.raised
    assert rig.state("other") == SUCCEEDED
    assert files(rig) == {"j.yaml": ("Invalid", ["InternalError"]), "other.yaml": ("Applied", [])}
    assert f"ZeroDivisionError: planted in {site}" in rig.faults()[0]
    assert_at_rest(rig)
    faults.planted.clear()
    rig.restart()
    rig.drain()
    assert (rig.state(), files(rig)["j.yaml"]) == (SUCCEEDED, ("Applied", []))
    assert rig.runner.start_counts == dict.fromkeys(["j/t/1", "j/t/2", "j/t/3", "other/t"], 1)


@pytest.mark.parametrize("how", ["requeue", "edit", "run", "restart"])
def test_a_job_is_tried_again_and_keeps_the_results_that_came_meanwhile(rig, faults, how):
    rig.put(SWEEP)
    quarantine(rig, faults, "load")
    assert rig.drain() == ["j/t/1"]
    faults.planted.clear()
    rig.advance(60)
    assert (rig.state(), rig.running) == (("Queued", "InternalError"), [])
    assert "orchestrator requeue j" in rig.explain()["help"]
    {
        "requeue": lambda: rig.do("Requeue", "j"),
        "edit": lambda: rig.put(job("j", *SWEEP["spec"]["tasks"], priority=1)),
        "run": lambda: rig.run(SWEEP),
        "restart": rig.restart,
    }[how]()
    assert rig.drain() == ["j/t/2", "j/t/3"]
    assert (rig.state(), files(rig), rig.store.quarantined_jobs()) == (SUCCEEDED, {"j.yaml": ("Applied", [])}, [])


def test_a_retry_that_fails_again_is_refused_and_loses_nothing(rig, faults):
    rig.put(SWEEP)
    quarantine(rig, faults, "load")
    rig.drain()
    with pytest.raises(InternalError, match="planted in load"):
        rig.do("Requeue", "j")
    rig.put(job("j", *SWEEP["spec"]["tasks"], priority=1))
    assert (rig.state(), files(rig)["j.yaml"]) == (("Queued", "InternalError"), ("Invalid", ["InternalError"]))
    assert_at_rest(rig)
    faults.planted.clear()
    rig.do("Requeue", "j")
    assert (rig.drain(), rig.status()["priority"]) == (["j/t/2", "j/t/3"], 1)


def test_a_quarantined_job_keeps_its_cores_only_while_its_work_runs(rig, faults):
    rig.put(job("j", task(cores=2), task("tidy", type="NodeRelease"), licenses={"x": 1}), cluster(licenses={"x": 1}))
    quarantine(rig, faults)
    rig.put(job("next", licenses={"x": 1}))
    assert (rig.running, rig.state()) == (["j/t"], ("Running", "InternalError"))
    assert rig.drain() == ["j/t", "j/tidy/1", "next/t"]


@pytest.mark.parametrize(("mode", "grace_period"), [("plain", 15), ("force", 0), ("graceful", None)])
def test_a_quarantined_jobs_processes_can_be_canceled(rig, faults, mode, grace_period):
    rig.put(SWEEP, job("child", dependsOn="j"))
    quarantine(rig, faults, "load")
    with pytest.raises(NotPermitted):
        rig.do("Cancel", "j", user="bob")
    rig.do("Cancel", "j", mode)
    assert (rig.state()[0], rig.held("j/t/1").stop_grace) == ("Canceling", grace_period)
    rig.drain()
    assert (rig.state()[0], rig.state("child")) == ("Canceled", ("Queued", "ParentFailed"))
    faults.planted.clear()
    rig.restart()
    assert (rig.state()[0], rig.running, rig.status()["counts"]["finished"]) == ("Canceled", [], mode == "graceful")
    rig.do("Resume", "j")
    assert rig.drain()[-2:] == ["j/t/3", "child/t"]


def test_a_cancel_that_raises_stops_the_processes_all_the_same(rig, faults):
    rig.put(SWEEP)
    faults.plant("halt", "j")
    rig.do("Cancel", "j")
    rig.let_stops_happen()
    assert (rig.state(), rig.running) == (("Canceled", "Canceled"), [])


def test_removing_a_quarantined_jobs_manifest_cancels_it(rig, faults):
    rig.put(SWEEP)
    quarantine(rig, faults, "load")
    rig.remove("j.yaml")
    rig.advance(5)
    rig.let_stops_happen()
    assert (rig.state(), rig.running) == (("Canceled", "ManifestRemoved"), [])


def test_an_edit_that_raises_leaves_the_last_version_running(rig, faults):
    rig.put(SWEEP)
    faults.plant("nameless", "poison")
    rig.put(job("j", *SWEEP["spec"]["tasks"], project="poison"))
    assert (files(rig)["j.yaml"], rig.conditions()) == (("Invalid", ["InternalError"]), ["ManifestInvalid"])
    assert rig.drain() == ["j/t/1", "j/t/2", "j/t/3"]


def test_the_one_file_at_fault_is_found_among_many_that_arrive_together(rig, faults):
    faults.plant("nameless", "poison")
    rig.files = {f"{n:02}.yaml": text_of(job(f"j{n}", project="poison" if n == 13 else None)) for n in range(20)}
    rig.scan()
    assert [path for path, (state, _) in files(rig).items() if state != "Applied"] == ["13.yaml"]
    assert rig.drain() == [f"j{n}/t" for n in range(20) if n != 13]


def test_a_command_that_raises_is_refused_and_changes_nothing(rig, faults):
    rig.put(SWEEP)
    faults.plant("nameless", "poison")
    with pytest.raises(InternalError, match="nothing was changed"):
        rig.submit(job("loose", project="poison"))
    assert (rig.store.job_names(), rig.drain()) == (["j"], ["j/t/1", "j/t/2", "j/t/3"])


def test_a_folder_that_cannot_be_applied_waits_while_commands_and_work_go_on(rig, faults):
    rig.put(SWEEP)
    faults.plant("folder", "any")
    rig.scan()
    assert "planted in folder" in rig.store.header().folder_status
    rig.submit(job("loose"))
    assert_at_rest(rig)
    assert len(rig.drain()) == 4
    faults.planted.clear()
    rig.put(job("late"))
    assert (rig.running, rig.store.header().folder_status) == (["late/t"], "")


def test_while_inputs_are_applied_one_at_a_time_a_new_connection_gets_no_order_of_the_old_one(rig, faults):
    rig.put(job("j", task(sweep="1-2", maxParallel=1), task("last", dependsOn="t")))
    faults.plant("folder", "any")
    rig.core.node_reported(rig.now, NODE, rig.runner.flush())
    rig.scan()  # the two inputs fail together, and no culprit can be named
    faults.planted.clear()
    rig.end("j/t/1")
    rig.runner.end(rig.held("j/t/2"), Ending.SUCCEEDED)
    rig.core.node_reported(rig.now, NODE, rig.runner.flush())
    rig.runner.crash()
    rig.core.node_disconnected(NODE)
    rig.core.node_reported(rig.now, NODE, rig.runner.hello())
    rig.exchange()
    assert (rig.drain(), rig.state()) == (["j/last"], SUCCEEDED)


@pytest.mark.parametrize("how", ["online", "edit"])
def test_a_node_is_quarantined_and_its_results_wait_for_it(rig, faults, how):
    rig.put(node("a"), node("b"), path="nodes.yaml")
    rig.put(job("j", task(sweep="1-4")))
    faults.plant("node", "a")
    rig.restart()
    assert rig.node_states()["a"] == ("Unreachable", "InternalError")
    rig.drain()
    assert rig.status()["counts"] == {"queued": 0, "running": 1, "finished": 3, "failed": 0, "canceled": 0}
    faults.planted.clear()
    if how == "online":
        rig.command(commands.SetNodeState(["a"], "Online"))
    else:
        rig.put(node("a", cores=2), node("b"), path="nodes.yaml")
    assert (rig.state(), len(rig.starts), rig.node_states()["a"]) == (SUCCEEDED, 4, ("Online", "Ready"))


def test_a_reboot_during_a_quarantine_loses_what_ran_and_nothing_else(rig, faults):
    rig.put(job("j", task(sweep="1-2", rerunnable=False)))
    quarantine(rig, faults)
    rig.end("j/t/1")
    rig.reboot()
    rig.restart()
    faults.planted.clear()
    rig.restart()
    assert rig.outcomes() == {"t/1": SUCCEEDED, "t/2": ("Failed", "NodeLost")}


def test_a_parent_that_runs_again_outdates_its_quarantined_child(rig, faults):
    rig.put(job("parent"), job("j", dependsOn="parent"))
    rig.drain()
    faults.plant("load", "j")
    rig.do("Rerun", "parent")
    rig.drain()
    assert [record.name for record in rig.store.quarantined_jobs()] == ["j"]
    faults.planted.clear()
    rig.restart()
    assert rig.conditions() == ["Outdated"]


@pytest.mark.parametrize("change", ["forms SET declared", "jobs SET record", "ranges SET mark"])
def test_a_job_that_cannot_be_decoded_stops_no_other_and_can_be_canceled(make_rig, change):
    rig = make_rig(SupervisedRig, cores=2)
    rig.put(SWEEP)
    whole = rig.back_up()
    rig.store.connection.execute(f"UPDATE {change} = '{{\"cut short'")
    rig.restart()
    rig.put(job("other"))
    assert (rig.running, rig.state()) == (["j/t/1", "other/t"], ("Running", "InternalError"))
    assert "InternalError" in rig.conditions()
    rig.do("Cancel", "j")
    rig.end("j/t/1", Ending.STOPPED)
    rig.drain()
    assert (rig.state()[0], rig.state("other")) == ("Canceled", SUCCEEDED)
    rig.restore(whole)  # for the rig's last look at the store
    rig.command(commands.Recover(), "root")


def test_a_node_that_was_blamed_for_a_passing_fault_comes_back_by_itself(rig, faults):
    rig.put(SWEEP)
    rig.runner.end(rig.held("j/t/1"), Ending.SUCCEEDED)
    rig.core.node_reported(rig.now, "node", rig.runner.flush())
    faults.plant("pass", "any")
    rig.commit()
    faults.planted.clear()
    rig.exchange()
    rig.advance(1)  # the job is estimated then
    assert (rig.node_states()["node"][1], rig.supervisor.seconds_to_next_timer()) == ("InternalError", 1)
    rig.advance(1)
    assert rig.drain() == ["j/t/2", "j/t/3"]


def test_only_its_owner_learns_why_a_job_is_quarantined(rig, faults):
    rig.put(SWEEP)
    quarantine(rig, faults)
    with pytest.raises(NotPermitted):
        rig.do("Requeue", "j", user="bob")


def test_a_quarantined_job_counts_towards_its_owners_limits_and_use_while_it_holds_cores(rig, faults):
    rig.put(cluster(scheduling={"limits": {"default": {"cores": 1}}}), SWEEP, job("other"))
    quarantine(rig, faults, "load")
    assert (rig.running, rig.state("other")) == (["j/t/1"], ("Queued", "UserLimit"))
    assert [use.cores for use in rig.store.recent_use()] == [1]
    rig.end("j/t/1")
    assert rig.running == ["other/t"]
