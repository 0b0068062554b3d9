"""Short jobs are granted to a full node before it has room for them, and start as the queue would have started them."""

import random
from functools import partial

import pytest
from msgspec.structs import replace

from orchestrator.core.scheduler import granting_ahead
from orchestrator.core.state.timers import Now
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.messages import Ending
from tests.support.manifests import cluster, job, node, task
from tests.support.seeds import seed_count, seeds
from tests.support.supervised_rig import Faults, SupervisedRig

SHORT = 0.01


def short_jobs(make_rig, *others, count=8, cores=1, fields=None, **spec):
    """Returns a rig that has run the first of many short jobs, and so knows that they are short."""
    rig = make_rig(cores=cores)
    rig.task_duration = SHORT
    for document in others:
        rig.put(document)
    rig.put(*(job(f"j{number}", task(**fields or {}), **spec) for number in range(1, count + 1)))
    rig.end(rig.running[0])
    return rig


def ahead(rig):
    held = (held for runner in rig.runners.values() for held in runner.held.values())
    return [one.definition.job for one in held if one.label not in rig.running]


def started(rig):
    return [held.definition.job for held in rig.starts]


def end_unheard(rig, ending=Ending.SUCCEEDED, seconds=0.0):
    """Ends the first process, and lets the runner go on without a word from the controller."""
    rig.now = Now(rig.now.wall + seconds, rig.now.monotonic + seconds)
    held = rig.processes[0]
    held.runner.end(held, ending)
    held.runner.start_what_fits()


def test_a_runner_gets_through_them_with_no_word_from_the_controller(make_rig):
    rig = short_jobs(make_rig)
    rig.end("j2/t")
    for number in range(3, 9):
        assert rig.running == [f"j{number}/t"]
        end_unheard(rig)
    rig.exchange()
    assert {rig.state(f"j{number}") for number in range(1, 9)} == {("Finished", "Succeeded")}
    assert not rig.runner.machine.allocations


def test_a_core_given_to_a_job_that_has_been_handed_another_goes_to_the_next(make_rig):
    rig = short_jobs(make_rig, cores=2)
    rig.end("j2/t")
    assert rig.running == ["j3/t", "j4/t"]
    end_unheard(rig)
    rig.core.node_reported(rig.now, rig.runner.name, rig.runner.flush())
    rig.commit()  # the core of j3 goes to j5, but the order is still on its way when j4 ends
    end_unheard(rig)
    while rig.runner.orders:
        rig.runner.obey(rig.runner.orders.popleft())
    rig.runner.start_what_fits()
    assert rig.running == ["j5/t", "j6/t"]
    rig.exchange()
    rig.check_invariants()


def test_a_job_takes_the_core_of_a_lower_priority_job_that_needs_a_retry(make_rig):
    rig = short_jobs(make_rig, count=3)
    rig.drain()
    rig.put(job("low", task(retries=1), priority="Lowest"))
    rig.put(*(job(f"high{number}") for number in range(1, 4)))
    rig.fail("low/t")
    assert rig.drain() == ["high1/t", "high2/t", "high3/t", "low/t"]


@pytest.mark.parametrize("preemption", ["Immediate", "TaskLevel"])
def test_nothing_is_stopped_for_a_job_that_has_to_wait_behind_a_wider_one(make_rig, preemption):
    rig = short_jobs(make_rig, cluster(scheduling={"preemption": preemption}), count=3, cores=2)
    rig.drain()
    rig.put(job("low", priority="Lowest"), job("equal"))
    rig.put(job("wide", task(cores=2)))
    rig.put(job("narrow"))
    assert rig.held("low/t").stop_grace is None
    assert rig.drain() == ["equal/t", "wide/t", "narrow/t", "low/t"]  # wide can use the core of low in the end


def test_it_works_on_a_remote_node(make_rig):
    rig = make_rig(cores=1)
    rig.task_duration = SHORT
    rig.join("far")
    rig.put(*(job(f"j{number}", requestedNodes=["far"]) for number in range(1, 5)))
    rig.end("j1/t")
    rig.end("j2/t")
    end_unheard(rig)
    assert rig.placed == {"j4/t": "far"}


def test_one_that_waits_is_queued_and_holds_nothing(make_rig):
    rig = short_jobs(make_rig)
    assert ahead(rig) == [f"j{number}" for number in range(3, 9)]
    status = rig.status("j5")
    assert (status["state"], status["reason"]) == ("Queued", "WaitingForResources")
    assert (status["startedAt"], status["allocation"]) == (None, [])
    assert len(rig.store.allocations()) == 1
    assert "starts it as soon as earlier jobs have ended" in rig.explain("j5")["nodes"][0]["message"]


def test_one_that_ran_unheard_has_its_true_start_and_its_events(make_rig):
    rig = short_jobs(make_rig)
    rig.end("j2/t")
    end_unheard(rig, seconds=0.1)
    started_at = rig.now.wall
    end_unheard(rig, seconds=0.1)
    rig.exchange()
    record = rig.store.newest_run("j4")
    assert record.started_at == started_at
    assert record.run_time_used == pytest.approx(0.1, abs=1e-4)
    events = [event for _, event in rig.store.events() if event.name == "j4"]
    assert [event.reason for event in events][-2:] == ["Running", "Finished"]


def test_waiting_uses_none_of_a_jobs_run_time(make_rig):
    rig = short_jobs(make_rig, runTime="10s")
    rig.end("j2/t")
    rig.runner.hang_up()
    end_unheard(rig, seconds=9)
    end_unheard(rig, seconds=9)
    assert [held.stop_grace for held in rig.processes] == [None]
    rig.now = Now(rig.now.wall + 11, rig.now.monotonic + 11)
    rig.runner.start_what_fits()
    assert [(held.label, held.stop_grace is not None) for held in rig.processes] == [("j5/t", True)]


def test_a_job_of_higher_priority_goes_next(make_rig):
    rig = short_jobs(make_rig)
    rig.put(job("urgent", priority="Highest"))
    assert ahead(rig) == []
    rig.drain()
    assert started(rig) == ["j1", "j2", "urgent", *(f"j{number}" for number in range(3, 9))]


def test_nothing_is_preempted_for_cores_that_a_recall_is_about_to_free(make_rig):
    rig = short_jobs(make_rig, cluster(scheduling={"preemption": "Immediate"}), cores=2)
    rig.runner.end(rig.held("j2/t"), Ending.FAILED)
    rig.core.node_reported(rig.now, rig.runner.name, rig.runner.flush())
    rig.put(job("urgent", priority="Highest"))
    assert [(held.label, held.stop_grace) for held in rig.processes] == [("j3/t", None), ("urgent/t", None)]


@pytest.mark.parametrize(("command", "state"), [("Cancel", "Canceled"), ("Hold", "Queued")])
def test_one_that_is_stopped_while_it_waits_never_starts(make_rig, command, state):
    rig = short_jobs(make_rig)
    rig.do(command, "j4")
    rig.drain()
    assert started(rig) == [f"j{number}" for number in (1, 2, 3, 5, 6, 7, 8)]
    assert (rig.state("j4")[0], rig.subtasks("j4")["t"]["attempts"]) == (state, 0)


def test_one_that_is_edited_while_it_waits_runs_as_edited(make_rig):
    rig = short_jobs(make_rig)
    rig.put(*(job(f"j{number}", task(command="edited" if number == 4 else "true")) for number in range(1, 9)))
    rig.drain()
    assert [held.definition.job for held in rig.starts if held.definition.program.command == "edited"] == ["j4"]
    assert len(rig.starts) == 8


def test_a_failure_keeps_its_place_for_the_retry(make_rig):
    rig = short_jobs(make_rig, fields={"retries": 1})
    rig.end("j2/t")
    end_unheard(rig)
    end_unheard(rig, Ending.FAILED)
    assert rig.running == []
    rig.exchange()
    assert rig.running == ["j4/t"]


def test_those_behind_a_long_one_come_back_and_are_not_granted_again(make_rig):
    rig = short_jobs(make_rig)
    rig.advance(2)
    assert ahead(rig) == []
    assert rig.explain("j3")["position"] == 1


def test_a_restart_of_the_controller_runs_each_once_and_in_order(make_rig):
    rig = short_jobs(make_rig)
    rig.end("j2/t")
    rig.load()
    end_unheard(rig)
    end_unheard(rig)
    rig.scan()
    rig.check_invariants()
    assert rig.state("j5") == ("Running", "Running")
    rig.drain()
    assert started(rig) == [f"j{number}" for number in range(1, 9)]


@pytest.mark.parametrize(
    ("others", "settings"),
    [
        ([cluster(scheduling={"order": "FairShare"})], {}),
        ([cluster(scheduling={"order": "Responsive"})], {}),
        ([cluster(scheduling={"mode": "Balanced"})], {}),
        ([cluster(scheduling={"pools": {"default": 1}})], {}),
        ([cluster(scheduling={"limits": {"default": {"runningJobs": 5}}})], {}),
        ([cluster(licenses={"x": 5})], {"licenses": {"x": 1}}),
        ([node("a", cores=1), node("b", cores=1)], {}),
        ([job("child", dependsOn=["j3"])], {}),
        ([], {"fields": {"rerunnable": False}}),
        ([], {"fields": {"sweep": "1-2"}}),
        ([], {"exclusive": True}),
    ],
)
def test_none_is_granted_ahead_where_something_else_has_a_say(make_rig, others, settings):
    rig = short_jobs(make_rig, *others, **settings)
    assert not rig.world.empty_allocations


def test_none_is_granted_ahead_of_its_activation_filter(make_rig):
    rig = make_rig(cores=1)
    rig.task_duration = SHORT
    rig.filters = {"gate": lambda call: 0}
    rig.put(cluster(activationFilter={"command": "gate"}))
    rig.put(*(job(f"j{number}") for number in range(1, 5)))
    rig.end("j1/t")
    assert (rig.running, ahead(rig)) == (["j2/t"], [])


def test_none_is_granted_ahead_to_a_node_that_an_exclusive_job_has(make_rig):
    rig = short_jobs(make_rig, count=1, cores=2)
    rig.put(job("alone", exclusive=True))
    rig.put(job("later"))
    assert (rig.running, ahead(rig)) == (["alone/t"], [])


def test_none_is_granted_ahead_to_a_runner_that_cannot_hand_cores_on(make_rig):
    rig = short_jobs(make_rig, count=1)
    rig.core.node_reported(rig.now, "node", replace(rig.runner.hello(), revision=0))
    rig.put(job("first"), job("second"))
    assert (rig.running, ahead(rig)) == (["first/t"], [])


def test_none_with_a_schedule_is_granted_ahead(make_rig):
    rig = short_jobs(make_rig, job("nightly", schedule={"cron": "0 3 * * *"}), count=2)
    rig.do("Rerun", "nightly")
    assert (rig.running, ahead(rig)) == (["j2/t"], [])


def test_a_job_that_comes_to_depend_on_one_that_waits_keeps_its_priority(make_rig):
    rig = short_jobs(make_rig)
    rig.put(job("child", dependsOn=["j4"], priority="Highest"))
    assert "j4" not in ahead(rig)
    rig.drain()
    assert started(rig).index("child") < started(rig).index("j6")


def test_a_node_release_that_is_added_while_it_waits_runs_only_after_it(make_rig):
    rig = short_jobs(make_rig)
    rig.do("Modify", "j4", tasks=[task("tidy", type="NodeRelease")])
    assert [label for label in rig.drain() if label.startswith("j4/")] == ["j4/t", "j4/tidy/1"]


def test_a_node_release_that_is_added_as_it_hands_on_still_runs(make_rig):
    rig = short_jobs(make_rig)
    rig.end("j2/t")
    end_unheard(rig)
    end_unheard(rig)
    rig.do("Modify", "j4", tasks=[task("tidy", type="NodeRelease")])
    assert rig.held("j4/tidy/1").grant.size.cores == 1
    rig.drain()
    assert rig.state("j4") == ("Finished", "Succeeded")


def waiting_on_far(make_rig):
    """Returns a rig in which j2 runs on a remote node, where j3 waits with a runTime."""
    rig = make_rig(cores=1)
    rig.task_duration = SHORT
    rig.join("far")
    rig.put(*(job(f"j{number}", requestedNodes=["far"], runTime="1m" if number == 3 else "1h") for number in (1, 2, 3)))
    rig.end("j1/t")
    assert ahead(rig) == ["j3"]
    return rig


def test_waiting_on_a_lost_node_uses_none_of_its_run_time(make_rig):
    rig = waiting_on_far(make_rig)
    rig.lose("far")
    rig.advance(120)
    rig.bring_back("far")
    rig.drain()
    assert rig.state("j3") == ("Finished", "Succeeded")


def test_waiting_behind_another_on_a_lost_node_uses_none_of_its_run_time(make_rig):
    rig = waiting_on_far(make_rig)
    rig.put(job("j4", requestedNodes=["far"], runTime="1m"))
    rig.end("j2/t")
    rig.lose("far")
    rig.advance(50)
    rig.bring_back("far")
    assert rig.store.newest_run("j4").run_time_used == 0
    rig.advance(11)
    rig.let_stops_happen()
    assert rig.state("j3") == ("Canceled", "RunTimeExceeded")


def test_a_requeue_while_it_waits_does_not_start_its_run_time(make_rig):
    rig = waiting_on_far(make_rig)
    rig.cut_off("far")
    rig.do("Requeue", "j3")
    assert rig.store.newest_run("j3").allocated_since is None


def test_adoption_after_a_restore_does_not_start_its_run_time(make_rig):
    rig = make_rig(cores=1)
    rig.task_duration = SHORT
    rig.put(*(job(f"j{number}") for number in range(1, 5)))
    backup = rig.back_up()
    rig.end("j1/t")
    rig.end("j2/t")
    rig.restore(backup)
    assert rig.world.empty_allocations and rig.store.newest_run("j4").allocated_since is None
    rig.command(commands.Recover(), "root")
    rig.drain()
    assert started(rig) == ["j1", "j2", "j3", "j4"]


def test_one_that_ran_with_no_controller_has_used_its_run_time(make_rig):
    rig = short_jobs(make_rig)
    rig.end("j2/t")
    rig.load()
    end_unheard(rig)
    rig.task_duration = 5
    end_unheard(rig, seconds=5)
    rig.advance(60)
    assert rig.store.newest_run("j4").run_time_used == pytest.approx(5)


def test_a_start_that_is_heard_late_is_told_once_and_keeps_the_events_in_order(make_rig):
    settings = cluster(channels={"hook": {"webhook": {"url": "https://example.org/hook"}}})
    rig = short_jobs(make_rig, settings, notify=[{"when": ["Started"], "channel": "hook"}])
    rig.end("j2/t")
    end_unheard(rig)
    rig.now = Now(rig.now.wall + 0.1, rig.now.monotonic + 0.1)
    rig.do("Modify", "j4", {"priority": "3000"})
    times = [event.time for _, event in rig.store.events()]
    assert times == sorted(times)
    assert [notice.occurrence.name for notice in rig.store.notices()].count("j4") == 1


@pytest.mark.parametrize("ending", [Ending.SUCCEEDED, Ending.FAILED])
def test_with_no_controller_a_runner_keeps_none_that_it_can_never_start(make_rig, ending):
    rig = short_jobs(make_rig)
    if ending is Ending.FAILED:  # j2 was not granted ahead, so not even its success hands its core on
        rig.end("j2/t")
    rig.load()
    end_unheard(rig, ending)
    assert not rig.runner.machine.has_work
    rig.scan()
    rig.drain()
    assert started(rig) == [f"j{number}" for number in range(1, 9)]


def test_a_runner_forgets_an_allocation_that_handed_on_although_its_leave_was_lost(make_rig):
    rig = short_jobs(make_rig)
    rig.end("j2/t")
    end_unheard(rig)
    rig.core.node_reported(rig.now, rig.runner.name, rig.runner.flush())
    rig.commit()
    rig.restart()
    rig.drain()
    assert not rig.runner.machine.allocations


def test_the_core_that_is_handed_to_a_quarantined_job_is_not_given_to_another(make_rig, monkeypatch):
    faults = Faults(monkeypatch)
    rig = short_jobs(partial(make_rig, SupervisedRig))
    rig.end("j2/t")
    faults.plant("review", "j4")
    rig.restart()
    assert rig.status("j4")["reason"] == "InternalError"
    rig.end("j3/t")
    assert rig.running == ["j4/t"]
    rig.end("j4/t")
    assert rig.running == ["j5/t"]
    faults.planted.clear()
    rig.restart()
    rig.drain()
    assert started(rig) == [f"j{number}" for number in range(1, 9)]
    assert rig.state("j4") == ("Finished", "Succeeded")


def test_explain_tells_those_that_wait_from_those_that_run(make_rig):
    rig = short_jobs(make_rig)
    rig.put(job("wide", task(sweep="1-2")))
    explanation = rig.explain("wide")
    assert explanation["nodes"][0]["message"] == "is busy with j2 (job 2, ada)"
    assert explanation["message"].startswith("waits behind j3 (job 3, ada)")
    assert [other["name"] for other in explanation["inTheWay"] if other["role"].startswith("holds")] == ["j2"]
    assert [rig.explain(name)["position"] for name in ("j3", "j8", "wide")] == [1, 6, 7]


def random_workload(make_rig, seed):
    """Runs a random workload. Yields what runs after each step, and how many jobs are granted ahead."""
    chance = random.Random(seed)
    rig = make_rig(cores=chance.choice([1, 2, 4]))
    rig.task_duration = SHORT
    preemption = chance.choice(["Graceful", "Immediate", "None"])
    rig.put(cluster(scheduling={"preemption": preemption}))
    names = []
    for _ in range(120):
        roll = chance.random()
        if roll < 0.12:
            for _ in range(chance.randint(1, 12)):
                unusual = [{"cores": 2}, {"sweep": "1-3"}, {"retries": 1}, {"memory": "5Gi"}]
                fields = chance.choice(unusual) if chance.random() < 0.1 else {}
                unusual = [{"priority": "Highest"}, {"priority": "Lowest"}, {"dependsOn": names[-3:-2]}]
                spec = chance.choice(unusual) if chance.random() < 0.1 else {}
                names.append(f"j{len(names)}")
                rig.submit(job(names[-1], task(**fields), **spec))
        elif roll < 0.16 and names and not rig.status(name := chance.choice(names[-10:]))["endedAt"]:
            kind, *arguments = chance.choice([("Cancel",), ("Hold",), ("Modify", {"priority": "3000"})])
            rig.do(kind, name, *arguments)
        elif rig.running:
            rig.end(chance.choice(sorted(rig.running)), Ending.FAILED if chance.random() < 0.05 else Ending.SUCCEEDED)
        rig.let_stops_happen()
        yield sorted(rig.running), len(rig.world.empty_allocations)


@pytest.mark.parametrize("seed", seeds(seed_count(8), quick=2, once_failed=[2980, 3968]))
def test_the_same_jobs_run_at_each_moment_as_with_none_granted_ahead(make_rig, monkeypatch, seed):
    running, granted_ahead = zip(*random_workload(make_rig, seed), strict=True)
    monkeypatch.setattr(granting_ahead, "_MOST", 0)
    expected, none = zip(*random_workload(make_rig, seed), strict=True)
    assert running == expected
    assert any(granted_ahead) and not any(none)
