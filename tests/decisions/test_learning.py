"""What a restored database learns from its nodes' work logs, and what stays in doubt."""

import pytest
from msgspec.structs import replace

from orchestrator.model.protocol import commands
from orchestrator.model.protocol.messages import Ending
from orchestrator.model.records.recovery import Evidence
from orchestrator.views.recovery import recovery_view
from tests.support.manifests import job, task
from tests.support.simulated_runner import FakeWorkLog

PAY = job("j", task(sweep="1-6", rerunnable=False))
FINISHED = ("Finished", "Succeeded")


@pytest.fixture(name="rig")
def two_node_rig(make_rig):
    """Two nodes of one core, of which `far` is on another machine."""
    rig = make_rig(cores=1)
    rig.join("far")
    return rig


def report(rig):
    return recovery_view(rig.store, rig.store.header().recovery_hold).as_data()


def counts(jobs):
    return {one["name"]: (one["succeeded"], one["unsuccessful"], one["adopted"]) for one in jobs}


def nodes(rig):
    return {one["name"]: one["state"] for one in report(rig)["nodes"]}


def confirm(rig):
    return rig.command(commands.Recover(), "root").messages[0]


def restore(rig, backup):
    rig.advance(1)
    rig.restore(backup, is_marked=True)


def each_ran_once(rig):
    labels = [held.label for held in rig.starts if held.is_work]
    return len(labels) == len(set(labels))


@pytest.mark.parametrize("backup_has_job", [True, False])
@pytest.mark.parametrize("restarts", [0, 2])
def test_what_has_succeeded_counts_and_what_runs_is_adopted(rig, backup_has_job, restarts):
    backup = rig.back_up()
    rig.put(PAY)
    backup = rig.back_up() if backup_has_job else backup
    for index in (1, 2, 3):
        rig.end(f"j/t/{index}")
    restore(rig, backup)
    for _ in range(restarts):
        rig.restart()
    assert (counts(report(rig)["learned"]), report(rig)["items"]) == ({"j": (3, 0, 2)}, [])
    assert nodes(rig) == {"far": "Reported", "node": "Reported"}
    assert confirm(rig) == "the recovery hold has ended, and work goes on"
    assert [held.stop_grace for held in rig.processes] == [None, None]
    assert rig.drain() == ["j/t/4", "j/t/5", "j/t/6"]
    assert (rig.state(), each_ran_once(rig)) == (FINISHED, True)


def test_a_running_task_is_not_adopted_as_the_node_prep_that_had_its_name(rig):
    rig.put(job("j", task("setup", type="NodePrep"), task(), desiredState="Held"))
    backup = rig.back_up()
    rig.put(job("j", task("setup"), task(dependsOn="setup")))
    rig.files["j.yaml"] = "{"  # so the backup's version stays in force
    restore(rig, backup)
    confirm(rig)
    assert rig.held("j/setup").stop_grace is not None
    rig.let_stops_happen()
    rig.do("Resume", "j")
    assert (rig.drain(), rig.state()) == (["j/setup/1", "j/t"], FINISHED)


def test_what_ends_during_the_hold_is_learned_too(rig):
    backup = rig.back_up()
    rig.put(PAY)
    restore(rig, backup)
    rig.drain()
    assert rig.status()["counts"]["finished"] == 2
    confirm(rig)
    assert sorted(rig.drain()) == [f"j/t/{index}" for index in range(3, 7)]


def test_failures_use_up_their_retries(rig):
    rig.put(job("j", task(retries=2), task("other")))
    backup = rig.back_up()
    rig.end("j/other")
    rig.fail("j/t")
    rig.fail("j/t")
    restore(rig, backup)
    confirm(rig)
    assert rig.drain(failing=["j/t"]) == ["j/t"]
    assert (rig.outcomes()["t"][0], rig.subtasks()["t"]["attempts"]) == ("Failed", 3)


@pytest.mark.parametrize(("rerunnable", "afterwards"), [(True, ["j/t"]), (False, [])])
def test_what_a_reboot_cut_short_runs_again_only_if_it_is_rerunnable(rig, rerunnable, afterwards):
    backup = rig.back_up()
    rig.put(job("j", task(rerunnable=rerunnable)))
    rig.reboot()
    restore(rig, backup)
    confirm(rig)
    assert rig.drain() == afterwards


@pytest.mark.parametrize("has_room_again", [False, True])
def test_a_result_that_came_while_the_nodes_disk_was_full_is_learned(rig, monkeypatch, has_room_again):
    backup = rig.back_up()
    rig.put(job("j", task(), requestedNodes="far"))
    runner = rig.runners["far"]
    monkeypatch.setattr(runner.work_log, "append", lambda *_, **__: "the disk is full")
    monkeypatch.setattr(runner.machine._ports.health, "health_error", "the disk is full")
    rig.end("j/t")
    if has_room_again:
        monkeypatch.undo()
        runner.start_what_fits()
        runner.crash()
    restore(rig, backup)
    monkeypatch.undo()
    confirm(rig)
    assert (rig.drain(), rig.state()) == ([], FINISHED)


def test_a_launch_is_synced_only_if_it_must_not_run_twice(rig):
    rig.put(job("plain", task(), requestedNodes="node"), job("once", task(rerunnable=False), requestedNodes="far"))
    assert [rig.runners[name].work_log.synced for name in ("node", "far")] == [0, 1]


class TestWithANodeThatIsAway:
    @pytest.fixture
    def rig(self, rig):
        backup = rig.back_up()
        rig.put(job("j", task("once", sweep="1-2", rerunnable=False), task("plain"), requestedNodes="far"))
        rig.end("j/once/1")
        rig.cut_off("far")
        restore(rig, backup)
        return rig

    def test_it_is_named_and_its_work_is_in_doubt(self, rig):
        assert nodes(rig) == {"far": "Awaited", "node": "Reported"}
        assert [(one["name"], one["subTasks"], one["notRerunnable"]) for one in report(rig)["items"]] == [("j", 3, 2)]
        rig.bring_back("far")
        assert (report(rig)["items"], counts(report(rig)["learned"])) == ([], {"j": (1, 0, 1)})

    def test_work_that_is_not_rerunnable_fails_until_it_is_requeued(self, rig):
        rig.put(job("j", task("once", sweep="1-2", rerunnable=False), task("plain")))
        rig.submit(job("new", task(rerunnable=False)))
        assert "what is in doubt and not rerunnable fails" in confirm(rig)
        rig.restart()
        assert rig.outcomes()["once/1"] == rig.outcomes()["once/2"] == ("Failed", "InDoubt")
        rig.put(job("j", task("once", sweep="1-2", rerunnable=False, command="edited"), task("plain")))
        assert rig.outcomes()["once/1"] == ("Failed", "InDoubt")
        rig.do("Requeue", "j/once/1")
        rig.runners["far"].reboot()
        assert sorted(rig.drain()) == ["j/once/1", "j/plain", "new/t"]

    def test_its_return_after_the_hold_settles_what_it_ran(self, rig):
        confirm(rig)
        rig.restart()
        rig.bring_back("far")
        assert rig.drain() == ["j/once/2", "j/plain"]
        assert (rig.state(), each_ran_once(rig)) == (FINISHED, True)


def test_where_workers_come_and_go_work_is_in_doubt_although_all_known_nodes_have_reported(rig):
    rig.join("worker", is_worker=True)
    rig.put(PAY)
    restore(rig, rig.back_up())
    assert (set(nodes(rig).values()), [one["name"] for one in report(rig)["items"]]) == ({"Reported"}, ["j"])


def test_a_node_that_has_lost_its_log_cannot_rule_anything_out(rig):
    backup = rig.back_up()
    rig.put(PAY)
    rig.runners["far"].work_log = FakeWorkLog("another")
    rig.runners["far"].reboot()
    rig.restore(backup, is_marked=True)
    assert nodes(rig) == {"far": "Incomplete", "node": "Reported"}
    confirm(rig)
    assert (rig.drain(), rig.state()[0]) == (["j/t/2"], "Failed")


@pytest.mark.parametrize("first", ["node", "far"])
@pytest.mark.parametrize("shape", ["tasks", "each", "jobs"])
@pytest.mark.parametrize("parent_ran_again", [False, True])
def test_the_order_of_the_reports_does_not_decide_what_is_outdated(rig, first, shape, parent_ran_again):
    backup = rig.back_up()
    parent = task("a", sweep="1-2", requiredNodes="node")
    child = task("b", sweep="1-2", requiredNodes="far")
    if shape == "jobs":
        rig.put(job("p", parent), job("j", child, dependsOn="p"))
    else:
        rig.put(job("j", parent, child | {"dependsOn": [{"task": "a", "each": shape == "each"}]}))
    rig.drain()
    if parent_ran_again:
        rig.do("Rerun", "p/a/1" if shape == "jobs" else "j/a/1")
        rig.cut_off("far")
        rig.drain()
    expected = {"tasks": 2, "each": 1, "jobs": 2}[shape] * parent_ran_again
    rig.advance(1)
    rig.cut.clear()
    rig.restore(backup, is_marked=True, connects=False)
    for name in (first, "far" if first == "node" else "node"):
        rig.connect([name])
        rig.exchange(connects=False)
    record = rig.store.newest_run("j")
    assert (record.state, record.counts.outdated) == ("Finished", expected)


def test_items_are_found_by_their_keys_and_a_corrected_row_is_outdated(rig):
    backup = rig.back_up()
    rig.put_sheet("id,value\na,1\nb,1\nc,1")
    rig.put(job("j", task(sweep={"file": "s.csv", "key": "id"}, command="use {{ item.value }}")))
    rig.drain()
    rig.sheets["s.csv"] = "id,value\nnew,1\nc,1\nb,2\na,1"
    rig.restore(backup, is_marked=True)
    confirm(rig)
    assert [held.grant.item["id"] for held in rig.processes] == ["new"]
    rig.drain()
    totals = rig.store.newest_run("j").counts
    assert (totals.finished, totals.outdated) == (4, 1)


def test_the_items_of_a_sheet_that_a_task_wrote_are_learned(rig):
    backup = rig.back_up()
    rig.sheets["s.csv"] = "id\na\nb\nc"
    rig.put(job("j", task("split"), task("each", sweep={"file": "s.csv", "from": "split"})))
    rig.end("j/split")
    rig.end("j/each/1")
    restore(rig, backup)
    confirm(rig)
    assert rig.drain() == ["j/each/2", "j/each/3"]
    assert (rig.state(), each_ran_once(rig)) == (FINISHED, True)


@pytest.mark.parametrize("edit", [{"run": 2}, {"tasks": [task(run=2)]}])
def test_a_new_run_value_is_not_satisfied_by_an_old_result(rig, edit):
    backup = rig.back_up()
    rig.put(job("j", task()))
    rig.drain()
    manifest = job("j", task())
    rig.files.clear()
    rig.advance(0)
    rig.restore(backup, is_marked=True)
    rig.put(manifest | {"spec": manifest["spec"] | edit})
    confirm(rig)
    assert rig.drain() == ["j/t"]


def test_a_scheduled_run_that_the_backup_lacks_is_made_again_and_adopted(rig):
    rig.put(job("j", task(sweep="1-3", rerunnable=False), schedule={"cron": "0 * * * *"}))
    backup = rig.back_up()
    rig.advance(3600)
    rig.drain()
    rig.advance(3600)
    rig.end("j/t/1")
    before = len(rig.starts)
    restore(rig, backup)
    confirm(rig)
    assert rig.drain() == ["j/t/2", "j/t/3"]
    assert (len(rig.starts), [run.state for run in rig.store.jobs()]) == (before, ["Finished", "Finished"])


def test_a_time_that_a_missing_node_may_have_served_is_in_doubt_and_the_next_is_not(rig):
    rig.put(job("j", task(rerunnable=False), schedule={"cron": "0 * * * *"}))
    backup = rig.back_up()
    rig.cut_off("far")
    rig.restore(backup, is_marked=True)
    rig.advance(3600)
    confirm(rig)
    assert (rig.outcomes(), rig.running) == ({"t": ("Failed", "InDoubt")}, [])
    rig.advance(3600)
    assert rig.running == ["j/t"]


def test_a_submitted_job_that_the_backup_lacks_is_listed_and_stopped_and_not_taken_for_a_new_one(rig):
    backup = rig.back_up()
    rig.submit(job("j", task(sweep="1-3")))
    rig.end("j/t/1")
    restore(rig, backup)
    rig.submit(job("j", task(sweep="1-3")))
    assert (counts(report(rig)["unknownJobs"]), report(rig)["learned"]) == ({"j": (1, 0, 2)}, [])
    confirm(rig)
    assert rig.drain() == ["j/t/1", "j/t/2", "j/t/3"]
    assert not rig.world.learning.unapplied


def test_an_adopted_allocation_keeps_its_service_and_runs_its_release_once(rig):
    backup = rig.back_up()
    per_node = [task(kind, type=kind) for kind in ("NodePrep", "Service", "NodeRelease")]
    rig.put(job("j", task(), *per_node, requestedNodes="far"))
    rig.end("j/NodePrep/1")
    restore(rig, backup)
    confirm(rig)
    assert {held.definition.task: held.stop_grace for held in rig.processes} == {"t": None, "Service": None}
    rig.end("j/t")
    rig.drain()
    assert sorted(held.definition.task for held in rig.starts) == ["NodePrep", "NodeRelease", "Service", "t"]
    assert rig.state() == FINISHED


@pytest.mark.parametrize("node", ["node", "far"])
@pytest.mark.parametrize("has_left", [False, True])
def test_a_release_that_the_database_and_the_runner_have_both_forgotten_runs_once(rig, node, has_left):
    backup = rig.back_up()
    per_node = [task(kind, type=kind) for kind in ("NodePrep", "NodeRelease")]
    rig.put(job("j", task(rerunnable=False), *per_node, requestedNodes=node))
    rig.end("j/NodePrep/1")
    if has_left:
        rig.drain()
    rig.advance(1)
    rig.runners[node].crash()
    rig.restore(backup, is_marked=True)
    rig.restart()
    confirm(rig)
    rig.drain()
    assert [held.definition.task for held in rig.starts] == ["NodePrep", "t", "NodeRelease"]
    assert [record.lost for record in rig.store.nodes()] == [[], []]


@pytest.mark.parametrize("rerunnable", [False, True])
@pytest.mark.parametrize("has_ended", [False, True])
def test_an_attempt_counts_although_the_backup_has_its_number_as_lost(rig, rerunnable, has_ended):
    rig.runners["far"].obey = lambda order: None
    rig.put(job("j", task(rerunnable=rerunnable), requestedNodes="far"))
    rig.lose("far")
    del rig.runners["far"].obey
    backup = rig.back_up()
    assert (rig.starts, rig.subtasks()["t"]["attempts"]) == ([], 1)
    rig.bring_back("far")
    assert [held.grant.attempt for held in rig.starts] == [1]
    if has_ended:
        rig.end("j/t")
    restore(rig, backup)
    confirm(rig)
    rig.drain()
    assert (rig.state(), len(rig.starts), rig.subtasks()["t"]["attempts"]) == (FINISHED, 1, 1)


def test_an_attempt_counts_although_a_withdrawn_one_with_its_number_is_lost_during_the_hold(rig):
    rig.runners["far"].obey = lambda order: None
    rig.put(job("j", task(), requestedNodes="far"))
    rig.command(commands.SetNodeState(["far"], "Forced"), "root")
    backup = rig.back_up()
    del rig.runners["far"].obey
    rig.cut_off("far")
    rig.bring_back("far")
    rig.command(commands.SetNodeState(["far"], "Online"), "root")
    rig.end("j/t")
    rig.cut_off("far")
    restore(rig, backup)
    rig.lose("far")
    rig.bring_back("far")
    confirm(rig)
    assert (rig.state(), len(rig.starts)) == (FINISHED, 1)


def test_an_adopted_release_does_not_become_the_task_that_now_has_its_id(rig):
    backup = rig.back_up()
    first, release, added = task("first"), task("tidy", type="NodeRelease"), task("added", rerunnable=False)
    rig.put(job("j", first, release, requestedNodes="far"))
    rig.put(job("j", first, added, release, requestedNodes="far"))
    restore(rig, backup)
    confirm(rig)
    assert (rig.drain(), rig.state()) == (["j/first", "j/added", "j/tidy/1"], FINISHED)


def test_a_success_counts_although_its_node_was_given_up_during_the_hold(rig):
    rig.put(job("j", task(rerunnable=False), requestedNodes="far"))
    backup = rig.back_up()
    rig.end("j/t", Ending.SUCCEEDED)
    rig.cut_off("far")
    restore(rig, backup)
    rig.lose("far")
    assert rig.outcomes() == {"t": ("Failed", "NodeLost")}
    rig.bring_back("far")
    assert rig.state() == FINISHED


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_node_that_is_known_to_have_joined_after_the_backup_is_awaited(rig, comes_back):
    backup = rig.back_up()
    rig.join("late")
    rig.put(job("j", task(sweep="1-3", rerunnable=False)))
    rig.drain()
    rig.cut_off("late")
    rig.advance(1)
    backup.backup(rig.store.connection)
    rig.load(Evidence(["it was restored"], 100_000, 0, restore_epoch=1, new_nodes=["LATE", "FAR"]))
    rig.scan()
    assert nodes(rig) == {"LATE": "Awaited", "far": "Reported", "node": "Reported"}
    if comes_back:
        rig.bring_back("late")
        assert nodes(rig) == {"late": "Reported", "far": "Reported", "node": "Reported"}
    confirm(rig)
    assert (rig.drain(), rig.state()[0]) == ([], "Finished" if comes_back else "Failed")


@pytest.mark.parametrize("restarts", [0, 1])
def test_after_a_move_the_work_that_the_old_machines_own_node_may_have_run_is_in_doubt(rig, restarts):
    backup = rig.back_up()
    rig.put(job("j", task(sweep="1-2", rerunnable=False)))
    rig.drain()
    rig.machine = replace(rig.machine, name="standby")
    restore(rig, backup)
    for _ in range(restarts):
        rig.restart()
    assert nodes(rig) == {"far": "Reported", "node": "Awaited", "standby": "Reported"}
    confirm(rig)
    assert (rig.drain(), sorted(rig.outcomes().values())) == ([], [("Failed", "InDoubt"), FINISHED])
