"""Learning where a name has several runs, and the limits of what is in doubt."""

import pytest

from orchestrator.store.expired_logs import jobs_with_expired_logs
from tests.decisions.test_learning import FINISHED, confirm, nodes, restore, two_node_rig  # noqa: F401
from tests.support.manifests import cluster, job, task


def test_the_second_of_two_lost_runs_has_its_own_results(rig):
    backup = rig.back_up()
    rig.put(job("j", task(retries=0, requiredNodes="far")))
    rig.do("Cancel", "j")
    rig.let_stops_happen()
    rig.advance(1)
    rig.do("Rerun", "j")
    rig.drain()
    assert rig.state() == FINISHED
    restore(rig, backup)
    confirm(rig)
    assert rig.drain() == []


@pytest.mark.parametrize(("first_run_ends", "second_run_ends", "left"), [(1, 2, []), (2, 1, ["j/t/2"])])
def test_a_manifest_that_comes_back_after_the_hold_has_the_results_of_its_latest_run(
    rig, first_run_ends, second_run_ends, left
):
    def run_and_cancel(subtasks):
        for index in range(1, subtasks + 1):
            rig.end(f"j/t/{index}")
        if rig.running:
            rig.do("Cancel", "j")
            rig.let_stops_happen()
        rig.advance(1)

    backup = rig.back_up()
    rig.put(manifest := job("j", task(sweep="1-2")))
    run_and_cancel(first_run_ends)
    rig.do("Rerun", "j")
    run_and_cancel(second_run_ends)
    del rig.files["j.yaml"]
    restore(rig, backup)
    confirm(rig)
    rig.put(manifest)
    assert (rig.drain(), rig.state()) == (left, FINISHED)


def test_a_scheduled_time_does_not_run_again_although_its_manifest_was_missing_during_the_hold(rig):
    rig.put(manifest := job("j", task(rerunnable=False), schedule={"cron": "0 * * * *"}))
    rig.advance(3600)
    rig.drain()
    backup = rig.back_up()
    rig.advance(3600)
    assert rig.drain() == ["j/t"]
    del rig.files["j.yaml"]
    restore(rig, backup)
    confirm(rig)
    rig.put(manifest)
    assert (rig.drain(), rig.state()) == ([], FINISHED)
    rig.advance(3600)
    assert rig.drain() == ["j/t"]


def test_a_lost_rerun_is_adopted_and_not_taken_for_the_run_before_it(rig):
    backup = rig.back_up()
    rig.put(job("j", task(sweep="1-4", rerunnable=False)))
    rig.drain()
    rig.advance(1)
    rig.do("Rerun", "j")
    restore(rig, backup)
    confirm(rig)
    assert ([h.stop_grace for h in rig.processes], rig.state()[0]) == ([None, None], "Running")


@pytest.mark.parametrize("restarts", [0, 1])
def test_the_lost_run_of_a_manifest_that_came_back_is_not_repeated_if_it_is_mended_after_the_hold(rig, restarts):
    rig.put(job("j", task("old")))
    rig.drain()
    del rig.files["j.yaml"]
    rig.scan(confirm=True)
    rig.advance(3600)
    backup = rig.back_up()
    rig.put(manifest := job("j", task("old"), task("new", rerunnable=False)))
    assert (sorted(rig.drain()), rig.status()["id"]) == (["j/new", "j/old"], 2)
    rig.files["j.yaml"] = "{{{"
    restore(rig, backup)
    confirm(rig)
    for _ in range(restarts):
        rig.restart()
    rig.put(manifest)
    assert (rig.drain(), rig.state(), rig.status()["counts"]["finished"]) == ([], FINISHED, 2)


def test_a_late_node_does_not_satisfy_a_rerun_that_was_asked_for_after_the_hold(rig):
    backup = rig.back_up()
    rig.put(job("j", task(requiredNodes="far")))
    rig.drain()
    rig.cut_off("far")
    restore(rig, backup)
    confirm(rig)
    rig.advance(60)
    rig.do("Cancel", "j")
    rig.do("Rerun", "j")
    rig.bring_back("far")
    assert rig.drain() == ["j/t"], rig.state()


def test_asking_for_one_task_leaves_the_items_to_come_of_another_in_doubt(rig):
    backup = rig.back_up()
    rig.sheets["s.csv"] = "id\na\nb"
    rig.put(
        job(
            "j",
            task("split"),
            task("other"),
            task("pay", rerunnable=False, sweep={"file": "s.csv", "from": "split"}),
            requestedNodes="far",
        )
    )
    rig.drain()
    rig.cut_off("far")
    restore(rig, backup)
    rig.put(
        job("j", task("split"), task("other"), task("pay", rerunnable=False, sweep={"file": "s.csv", "from": "split"}))
    )
    confirm(rig)
    rig.do("Requeue", "j/other")
    assert not [x for x in rig.drain() if "pay" in x]


def test_a_job_submitted_during_an_earlier_hold_is_in_doubt_after_the_next_restore(rig):
    restore(rig, rig.back_up())
    rig.submit(job("s", task(sweep="1-2", rerunnable=False)))
    backup = rig.back_up()
    confirm(rig)
    rig.drain()
    rig.cut_off("far")
    restore(rig, backup)
    assert nodes(rig)["far"] == "Awaited"
    confirm(rig)
    assert rig.drain() == []


@pytest.mark.parametrize("first", ["node", "far"])
def test_a_scheduled_run_that_was_active_in_the_backup_ends_finished(rig, first):
    rig.put(job("j", task(sweep="1-2"), schedule={"cron": "0 * * * *"}))
    rig.advance(3600)
    backup = rig.back_up()
    rig.drain()
    rig.advance(3600)
    rig.drain()
    rig.advance(1)
    rig.restore(backup, is_marked=True, connects=False)
    for n in (first, "far" if first == "node" else "node"):
        rig.connect([n])
        rig.exchange(connects=False)
    confirm(rig)
    assert [r.state for r in rig.store.jobs()] == ["Finished", "Finished"]


def test_work_that_is_stopped_while_its_job_awaits_a_filter_does_not_start_again(rig):
    rig.filters["check"] = lambda call: 0
    rig.put(cluster(submissionFilter={"command": "check"}))
    assert not rig.faults()
    backup = rig.back_up()
    rig.put(job("j", task(rerunnable=False)))
    assert rig.running == ["j/t"]
    rig.filters["check"] = lambda call: None
    restore(rig, backup)
    confirm(rig)
    rig.let_stops_happen()
    rig.filters["check"] = lambda call: 0
    rig.advance(1)
    rig.drain()
    assert [held.label for held in rig.starts] == ["j/t"]


def test_work_that_is_not_rerunnable_does_not_run_again_if_its_manifest_is_mended_after_the_hold(rig):
    backup = rig.back_up()
    manifest = job("j", task(rerunnable=False))
    rig.put(manifest)
    rig.drain()
    rig.files["j.yaml"] = "{{{"
    restore(rig, backup)
    confirm(rig)
    rig.put(manifest)
    assert rig.drain() == []


@pytest.mark.parametrize("restarts", [0, 1])
def test_what_a_job_with_no_manifest_has_done_counts_when_its_manifest_comes_back(rig, restarts):
    backup = rig.back_up()
    rig.put(manifest := job("j", task(sweep="1-2")))
    rig.end("j/t/1")
    del rig.files["j.yaml"]
    restore(rig, backup)
    confirm(rig)
    rig.let_stops_happen()
    for _ in range(restarts):
        rig.restart()
    rig.put(manifest)
    assert (rig.drain(), rig.state(), rig.store.snapshot().kept_results) == (["j/t/2"], FINISHED, {})


@pytest.mark.parametrize(("days", "runs_again"), [(29, []), (31, ["j/t/2"])])
def test_the_success_of_an_item_that_the_job_lacks_outlasts_a_restart_for_as_long_as_history(rig, days, runs_again):
    rig.put(job("j", task(sweep="1-1", rerunnable=False)))
    backup = rig.back_up()
    rig.put(edited := job("j", task(sweep="1-2", rerunnable=False)))
    rig.drain()
    rig.files["j.yaml"] = "{{{"
    restore(rig, backup)
    confirm(rig)
    rig.restart()
    rig.advance(days * 86400)
    rig.put(edited)
    assert (rig.drain(), rig.state(), rig.store.snapshot().kept_results) == (runs_again, FINISHED, {})


@pytest.mark.parametrize("doubt", [None, "missing node", "expired", "two runs"])
def test_the_rest_of_a_job_whose_manifest_comes_back_is_in_doubt_only_if_more_of_it_may_have_run(rig, doubt):
    backup = rig.back_up()
    tasks = [task("first", rerunnable=False, requiredNodes="node"), task("second", rerunnable=False)]
    rig.put(job("j", tasks[0]))
    rig.drain()
    if doubt == "two runs":
        rig.advance(1)
        rig.do("Rerun", "j")
        rig.drain()
    elif doubt == "missing node":
        rig.cut_off("far")
    del rig.files["j.yaml"]
    restore(rig, backup)
    confirm(rig)
    rig.restart()
    rig.advance(31 * 86400 if doubt == "expired" else 1)
    rig.put(job("j", *tasks))
    assert (rig.drain(), rig.outcomes()["second"][1]) == (([], "InDoubt") if doubt else (["j/second"], "Succeeded"))


def test_a_result_counts_for_the_row_with_its_key_and_not_for_a_removed_item_that_has_that_key_too(rig):
    by_key = {"file": "s.csv", "key": "id"}
    rig.put_sheet("id,value\np,1")
    rig.put(job("j", task(sweep={"matrix": {"id": ["p"], "lane": [1, 2]}}), desiredState="Held"))
    backup = rig.back_up()
    rig.put(job("j", task(sweep=by_key)))
    assert rig.drain() == ["j/t/1"]
    rig.put_sheet("id,value\np,2")
    restore(rig, backup)
    confirm(rig)
    assert (rig.drain(), rig.state()) == ([], FINISHED)


def test_a_run_that_got_its_schedule_and_its_first_time_since_the_backup_keeps_its_results(rig):
    rig.put(job("j", task(rerunnable=False), desiredState="Held"))
    backup = rig.back_up()
    rig.put(job("j", task(rerunnable=False), schedule={"cron": "0 * * * *"}))
    rig.advance(3600)
    assert rig.drain() == ["j/t"]
    rig.put(job("j", task(rerunnable=False)))
    restore(rig, backup)
    confirm(rig)
    assert (rig.drain(), rig.state()) == ([], FINISHED)


def test_an_attempt_at_a_missing_item_that_succeeds_before_its_stop_arrives_counts(rig):
    backup = rig.back_up()
    rig.put(manifest := job("j", task()))
    del rig.files["j.yaml"]
    restore(rig, backup)
    confirm(rig)
    rig.end("j/t")
    rig.restart()
    rig.put(manifest)
    assert (rig.drain(), rig.state()) == ([], FINISHED)


def test_rows_that_are_added_after_the_hold_are_not_in_doubt(rig):
    rig.put_sheet("id\na")
    rig.put(job("j", task(sweep={"file": "s.csv", "key": "id"}, rerunnable=False), task("long")))
    backup = rig.back_up()
    rig.cut_off("far")
    restore(rig, backup)
    confirm(rig)
    rig.bring_back("far")
    rig.advance(86400)
    rig.put_sheet("id\na\nb")
    assert rig.outcomes()["t/2"][1] != "InDoubt"


def test_a_requeue_since_the_backup_is_learned_from_a_node_that_was_given_up(rig):
    rig.put(job("j", task(requiredNodes="far")))
    backup = rig.back_up()
    rig.fail("j/t")
    rig.do("Requeue", "j")
    rig.drain()
    rig.cut_off("far")
    restore(rig, backup)
    rig.lose("far")
    rig.bring_back("far")
    confirm(rig)
    assert (rig.drain(), rig.state()) == ([], FINISHED)


def test_every_lost_run_of_a_schedule_and_of_its_child_ends_finished(make_rig):
    rig = make_rig(cores=1)
    hourly = {"cron": "0 * * * *"}
    rig.put(
        job("p", task(), schedule=hourly), job("j", task(), schedule=hourly, dependsOn=[{"job": "p", "sameRun": True}])
    )
    backup = rig.back_up()
    for _ in range(3):
        rig.advance(3600)
        rig.drain()
    restore(rig, backup)
    confirm(rig)
    assert (rig.drain(), [r.state for r in rig.store.jobs()]) == ([], ["Finished"] * 6)


def test_a_job_that_one_restore_made_again_is_the_same_run_after_a_second_restore_of_that_backup(rig):
    backup = rig.back_up()
    rig.put(job("j", task(sweep="1-8", rerunnable=False)))
    for index in (1, 3):
        rig.end(f"j/t/{index}")
        restore(rig, backup)
        confirm(rig)
    rig.drain()
    assert (rig.state(), len(rig.starts), len(list(rig.store.jobs()))) == (FINISHED, 8, 1)


def test_going_back_to_a_state_that_has_the_job_which_a_standby_made_again_goes_on_with_that_job(rig):
    standbys = rig.back_up()
    rig.put(job("j", task(sweep="1-8")))
    rig.end("j/t/1")
    old_machines = rig.back_up()
    restore(rig, standbys)
    confirm(rig)
    for index in (2, 3, 4):
        rig.end(f"j/t/{index}")
    restore(rig, old_machines)
    confirm(rig)
    rig.drain()
    assert (rig.state(), len(rig.starts), [run.id for run in rig.store.jobs()]) == (FINISHED, 8, [1])
    assert jobs_with_expired_logs(rig.store, [100_000], rig.now.wall + 1) == []


def test_the_logs_of_lost_jobs_expire_from_the_end_of_the_hold_and_not_before_the_job_that_took_them_over(rig):
    backup = rig.back_up()
    rig.submit(job("unknown"))
    rig.put(job("j"))
    rig.drain()
    restore(rig, backup)
    confirm(rig)
    ids = [1, 2, rig.store.newest_run("j").id]
    assert jobs_with_expired_logs(rig.store, ids, rig.now.wall - 1) == []
    assert jobs_with_expired_logs(rig.store, ids, rig.now.wall + 1) == [1]
    rig.store.purge(rig.now.wall + 1)
    assert sorted(jobs_with_expired_logs(rig.store, ids, rig.now.wall + 1)) == ids
