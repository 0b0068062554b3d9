"""States, failures, retries, run times and the queue, on a virtual clock."""

import tracemalloc

import pytest

from orchestrator.model.protocol.messages import Ending
from tests.support.manifests import cluster, job, task, text_of

SUCCEEDED = ("Finished", "Succeeded")


def test_a_sweep_fills_the_cores_and_its_dependent_waits(rig):
    rig.put(job("j", task("last", dependsOn=["sweep"]), task("sweep", sweep="0-20:10")))
    assert (rig.running, rig.state()) == (["j/sweep/0", "j/sweep/10"], ("Running", "Running"))
    assert rig.outcomes()["last"] == ("Queued", "WaitingForDependency")
    rig.end("j/sweep/10")
    assert rig.status()["counts"] == {"queued": 1, "running": 2, "finished": 1, "failed": 0, "canceled": 0}
    assert rig.status()["progress"] == 25
    assert rig.drain() == ["j/sweep/0", "j/sweep/20", "j/last"]
    assert rig.state() == SUCCEEDED


def test_a_failure_lets_the_others_run_and_fails_its_dependents(rig):
    tasks = task("a", sweep="1-4"), task("b", dependsOn="a"), task("c", dependsOn="b"), task("apart")
    rig.put(job("j", *tasks))
    assert sorted(rig.drain(failing={"j/a/1"})) == ["j/a/1", "j/a/2", "j/a/3", "j/a/4", "j/apart"]
    outcomes = rig.outcomes()
    assert outcomes["a/1"] == ("Failed", "ExitCode")
    assert outcomes["b"] == outcomes["c"] == ("Failed", "DependencyFailed")
    assert rig.state() == ("Failed", "TaskFailed")


def test_dependents_run_anyway_when_asked(rig):
    rig.put(job("j", task("a"), task("b", dependsOn="a"), failDependentTasks=False))
    assert rig.drain(failing={"j/a"}) == ["j/a", "j/b"]
    assert rig.state() == ("Failed", "TaskFailed")


def test_fail_on_task_failure_stops_the_rest(rig):
    rig.put(job("j", task(sweep="1-4"), failOnTaskFailure=True))
    rig.fail("j/t/1")
    assert (rig.state()[0], rig.held("j/t/2").stop_grace) == ("Finishing", 15)
    assert rig.drain() == []
    assert rig.state() == ("Failed", "TaskFailed")
    assert list(rig.outcomes().values()) == [("Failed", "ExitCode")] + [("Canceled", "JobFailed")] * 3


def test_fail_job_after_counts_sub_tasks_that_are_out_of_retries(make_rig):
    rig = make_rig(cores=1)
    rig.put(job("j", task(sweep="1-9", failJobAfter=2, retries=1)))
    assert rig.drain(failing={"j/t/1", "j/t/3"}) == ["j/t/1", "j/t/1", "j/t/2", "j/t/3", "j/t/3"]
    assert rig.state() == ("Failed", "TooManyFailures")


@pytest.mark.parametrize("restart", [False, True])
def test_a_retry_waits_for_its_delay_and_holds_no_core_meanwhile(rig, restart):
    rig.put(job("j", task(retries=1, retryDelay="1m")))
    rig.fail("j/t")
    if restart:
        rig.restart()
    rig.advance(59)
    assert (rig.running, rig.state(), rig.store.allocations()) == ([], ("Queued", "RetryDelay"), [])
    rig.advance(1)
    assert rig.drain(failing={"j/t"}) == ["j/t"]
    assert (rig.state()[0], rig.subtasks()["t"]["attempts"]) == ("Failed", 2)


def test_max_parallel_leaves_the_other_cores_to_other_jobs(make_rig):
    rig = make_rig(cores=4)
    rig.put(job("j", task(sweep="1-9", maxParallel=2)), job("k", task(sweep="1-9")))
    rig.end("j/t/1")
    assert sorted(rig.running) == ["j/t/2", "j/t/3", "k/t/1", "k/t/2"]


@pytest.mark.parametrize(("needs", "at_once"), [({"cores": 3}, 2), ({"memory": "3Gi"}, 2), ({"gpus": 1}, 3), ({}, 8)])
def test_cores_memory_and_gpus_each_limit_what_runs_together(make_rig, needs, at_once):
    rig = make_rig(cores=8, gpus=3, memory=8 * 2**30)
    rig.put(job("j", task(sweep="1-9", **needs)))
    assert len(rig.running) == at_once
    assert len(rig.drain()) == 9


def test_a_range_of_cores_takes_what_is_free(make_rig):
    rig = make_rig(cores=8)
    rig.put(job("k", task(cores=3)), job("j", task("a"), task("b", cores={"min": 2, "max": 6}, dependsOn="a")))
    rig.end("j/a")
    assert rig.held("j/b").grant.size.cores == 5


def test_the_queue_runs_by_priority_then_submit_time(make_rig):
    rig = make_rig(cores=1)
    for name, priority in [("first", 0), ("low", "Lowest"), ("old", "Normal"), ("high", "Normal+1"), ("new", 2000)]:
        rig.put(job(name, priority=priority))
    assert rig.state("high") == ("Queued", "WaitingForResources")
    assert rig.drain() == ["first/t", "high/t", "old/t", "new/t", "low/t"]


def test_small_jobs_do_not_starve_a_wide_one(rig):
    for document in (job("busy"), job("wide", task(cores=2)), job("small")):
        rig.put(document)
    assert rig.running == ["busy/t"]
    assert rig.drain() == ["busy/t", "wide/t", "small/t"]


def test_cores_that_a_waiting_job_cannot_use_stay_open(make_rig):
    rig = make_rig(cores=3, gpus=1)
    for document in (job("a", task(gpus=1)), job("b", task(gpus=1)), job("c", task(sweep="1-2"))):
        rig.put(document)
    assert rig.running == ["a/t", "c/t/1"]


def test_a_job_that_can_never_fit_says_so_and_blocks_nobody(rig):
    rig.put(job("j", task(cores=3)), job("k"))
    assert (rig.state(), rig.running) == (("Queued", "NeverFits"), ["k/t"])
    assert "needs 3 cores, but node has 2 cores" in rig.status()["message"]


def test_a_job_gives_back_what_it_cannot_use(rig):
    rig.put(job("j", task(sweep="1-2")), job("k"))
    rig.end("j/t/1")
    assert rig.running == ["j/t/2", "k/t"]


def test_run_time_counts_only_while_the_job_holds_cores(make_rig):
    rig = make_rig(cores=1)
    rig.put(job("busy"), job("j", task(sweep="1-3"), runTime="1m"))
    rig.advance(600)
    rig.end("busy/t")
    rig.advance(30)
    rig.restart()
    rig.advance(29)
    assert rig.state()[0] == "Running"
    rig.advance(1.1)
    assert rig.state()[0] == "Canceling"
    assert rig.drain() == []
    assert rig.state() == ("Canceled", "RunTimeExceeded")
    rig.do("Requeue", "j")
    rig.advance(59)
    assert len(rig.drain()) == 3


@pytest.mark.parametrize("jump", [86400, -86400])
def test_a_jump_of_the_wall_clock_leaves_run_times_alone(rig, jump):
    rig.put(job(runTime="1m"))
    rig.advance(30, wall=jump)
    rig.restart()
    assert rig.state()[0] == "Running"
    rig.advance(31)
    assert rig.state() == ("Canceling", "RunTimeExceeded")


def test_a_job_that_finished_in_time_with_the_controller_away_is_finished(rig):
    rig.put(job(runTime="1m"))
    rig.load()
    rig.runner.end(rig.held("j/t"), Ending.SUCCEEDED)
    rig.now = rig.now._replace(wall=rig.now.wall + 3600, monotonic=rig.now.monotonic + 3600)
    rig.restart()
    assert rig.state() == SUCCEEDED


def test_a_lost_sub_task_starts_again_up_to_task_retry_count(rig):
    rig.put(cluster(taskRetryCount=2), job("j", task("again"), task("once", rerunnable=False, retries=5)))
    for _ in range(3):
        rig.reboot()
        rig.restart()
    assert rig.runner.start_counts == {"j/again": 3, "j/once": 1}
    assert set(rig.outcomes().values()) == {("Failed", "NodeLost")}


def test_a_grant_that_never_arrived_costs_nothing(rig):
    rig.files["j.yaml"] = text_of(job("j", task(rerunnable=False)))
    rig.core.folder_seen(rig.now, rig.view())
    rig.commit()
    rig.restart()
    assert rig.drain() == ["j/t"]
    assert rig.subtasks()["t"]["attempts"] == 1


@pytest.mark.parametrize(
    ("fields", "ahead"),
    [({}, True), ({"rerunnable": False}, False), ({"maxParallel": 2}, False), ({"failJobAfter": 1}, False)],
)
def test_short_sub_tasks_are_granted_ahead_unless_that_breaks_a_promise(rig, fields, ahead):
    rig.task_duration = 0.01
    rig.put(job("j", task(sweep="1-100", **fields)))
    rig.end("j/t/1")
    assert (len(rig.runner.held) > 2) is ahead
    assert (rig.status()["counts"]["running"], rig.status()["counts"]["queued"]) == (2, 97)
    rig.do("Hold", "j")
    assert rig.drain() == ["j/t/2", "j/t/3"]


def test_short_sub_tasks_are_granted_ahead_from_each_ready_task_that_asks_for_the_same(rig):
    rig.task_duration = 0.01
    names = list("abcdef")
    rig.put(job("j", *(task(name, sweep="1-4") for name in names), task("last", dependsOn=names)))
    while rig.running != ["j/last"]:
        rig.end(rig.running[0])
    rig.do("Hold", "j")
    for name in names:  # all are now known to be short
        rig.do("Rerun", f"j/{name}")
    rig.let_stops_happen()
    rig.do("Resume", "j")
    waiting = {held.definition.task for held in rig.runner.held.values() if held.label not in rig.running}
    assert waiting == set(names)


def test_ten_million_sub_tasks_need_no_row_or_object_each(rig):
    rig.put(job("warm-up", desiredState="Held"))
    axes = {name: list(range(size)) for name, size in (("a", 1000), ("b", 100), ("c", 100))}
    tracemalloc.start()
    rig.put(job("j", task("range", sweep="1-10000000"), task("matrix", sweep={"matrix": axes})))
    rig.end("j/range/2")
    rig.do("Cancel", "j")
    rig.drain()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rig.status()["counts"] == {"queued": 0, "running": 0, "finished": 1, "failed": 0, "canceled": 19_999_999}
    assert rig.store.connection.execute("SELECT count(*) FROM ranges").fetchone()[0] < 10
    assert peak < 3_000_000


def test_a_long_chain_of_tasks_fails_all_the_way_down(rig):
    rig.put(job("j", task("t0"), *(task(f"t{n}", dependsOn=f"t{n - 1}") for n in range(1, 1500))))
    rig.fail("j/t0")
    assert rig.status()["counts"]["failed"] == 1500


def test_ended_jobs_leave_the_cores_memory(rig):
    rig.put(job("a"), job("b"))
    rig.drain()
    assert rig.world.jobs == {}


def test_time_in_which_nothing_could_run_for_want_of_a_controller_is_not_charged(make_rig):
    rig = make_rig(cores=1)
    rig.put(job("j", task(sweep="1-2"), runTime="1m"))
    rig.advance(20)
    rig.load()
    rig.runner.end(rig.held("j/t/1"), Ending.SUCCEEDED)
    rig.now = rig.now._replace(wall=rig.now.wall + 3600, monotonic=rig.now.monotonic + 3600)
    rig.restart()
    rig.advance(39)
    assert rig.held("j/t/2").stop_grace is None
    rig.advance(2)
    assert rig.state() == ("Canceling", "RunTimeExceeded")


def test_a_reboot_charges_nothing_to_sub_tasks_that_were_only_granted_ahead(rig):
    rig.task_duration = 0.001
    rig.put(cluster(taskRetryCount=0), job("j", task(sweep="1-20")))
    rig.end("j/t/1")
    rig.reboot()
    rig.restart()
    rig.drain()
    assert rig.status()["counts"]["failed"] == 2


def test_a_restart_loads_only_those_ended_jobs_whose_manifests_have_changed(rig, monkeypatch):
    for name in ("same", "edited", "moved"):
        rig.put(job(name))
    rig.drain()
    rig.files["edited.yaml"] = text_of(job("edited", task(), task("more")))
    rig.files["elsewhere.yaml"] = rig.files.pop("moved.yaml")
    loaded = []
    load = rig.store.job
    monkeypatch.setattr(rig.store, "job", lambda job_id: loaded.append(job_id) or load(job_id))
    rig.restart()
    assert {rig.store.record(job_id).name for job_id in loaded} == {"edited", "moved"}
    assert rig.running == ["edited/more"]
