"""What each kind of edit does to a job."""

import pytest
import yaml

from orchestrator.model.protocol.messages import Ending
from orchestrator.model.spec import specs
from tests.support.manifests import cluster, job, task

SUCCEEDED = ("Finished", "Succeeded")


def pipeline(command="work", sweep="1-3", merge=None, **spec):
    return job("j", task("work", command, sweep=sweep), task("merge", dependsOn="work", **(merge or {})), **spec)


def finished(rig, document, failing=()):
    rig.put(document)
    rig.drain(failing)


def test_a_new_name_is_submitted_by_path_then_position(rig):
    rig.files["b.yaml"] = yaml.dump_all([job("z"), job("y")])
    rig.files["a/c.yaml"] = yaml.dump(job("x"))
    assert [(step.action, step.name) for step in rig.scan()] == [("submit", "x"), ("submit", "z"), ("submit", "y")]
    assert [rig.status(name)["id"] for name in "xzy"] == [1, 2, 3]


def test_comments_layout_moves_and_restarts_do_nothing(rig):
    document = pipeline(sweep={"matrix": {"b": [1], "a": [1, 2]}})
    finished(rig, document, failing={"j/work/2"})
    before = rig.store.events()
    rig.files = {"elsewhere/renamed.yml": "# a comment\n" + yaml.dump(document, sort_keys=True, indent=6)}
    assert rig.scan() == rig.advance(60) == []
    rig.restart()
    assert (rig.running, rig.store.events()) == ([], before)
    assert (rig.status()["file"], rig.status()["folder"]) == ("/jobs/elsewhere/renamed.yml", "/jobs")


def test_a_release_with_new_defaults_does_nothing(rig, monkeypatch):
    finished(rig, pipeline(), failing={"j/work/2"})
    monkeypatch.setattr(specs, "DEFAULT_SHELL", ["zsh", "-c"])
    rig.restart()
    rig.put(pipeline(priority=1))
    assert (rig.running, rig.conditions()) == ([], [])


def test_job_settings_apply_live(make_rig):
    rig = make_rig(cores=1)
    rig.put(job("busy", runTime="1h"), job("a"), job("b"), path="all.yaml")
    rig.advance(100)
    rig.put(job("busy", runTime="1m"), job("a"), job("b", priority="Highest"), path="all.yaml")
    assert rig.drain() == ["b/t", "a/t"]
    assert rig.state("busy") == ("Canceled", "RunTimeExceeded")


@pytest.mark.parametrize("setting", [{"priority": 1}, {"runTime": "1h"}, {"failDependentTasks": False}])
def test_job_settings_leave_an_ended_job_ended(rig, setting):
    finished(rig, pipeline(), failing={"j/work/2"})
    rig.put(pipeline(**setting))
    assert (rig.running, rig.state()[0]) == ([], "Failed")


def test_hold_until_is_in_the_clusters_time_zone(rig):
    rig.put(cluster(timezone="Europe/Berlin"), job(holdUntil="2027-01-01 02:00"))
    rig.advance(3599)
    assert rig.state() == ("Queued", "Held")
    rig.advance(1)
    assert rig.running == ["j/t"]


def test_a_hold_that_ended_while_the_clock_was_ahead_is_in_force_again_once_it_is_corrected(rig):
    rig.put(job("first", task(cores=2)))
    rig.put(job(holdUntil="2027-01-01T01:00Z"))
    rig.advance(1, wall=7200)
    assert rig.state() == ("Queued", "WaitingForResources")
    rig.advance(1, wall=-7200)
    assert (rig.drain(), rig.state()) == (["first/t"], ("Queued", "Held"))


def test_an_added_task_runs_even_if_the_job_had_finished(rig):
    finished(rig, job("j", task("a")))
    rig.put(job("j", task("a"), task("b", dependsOn="a")))
    assert (rig.drain(), rig.state(), rig.status()["id"]) == (["j/b"], SUCCEEDED, 1)


def test_widening_a_sweep_runs_only_the_new_part(rig):
    finished(rig, job("j", task(sweep="2-3")), failing={"j/t/2"})
    rig.put(job("j", task(sweep="1-5")))
    assert rig.drain() == ["j/t/1", "j/t/4", "j/t/5"]


def test_narrowing_cancels_those_sub_tasks_and_they_no_longer_count(rig):
    rig.put(job("j", task(sweep="1-5"), task("gone")))
    rig.fail("j/t/2")
    rig.put(job("j", task(sweep="1-1")))
    assert rig.held("j/t/3").stop_grace == 15
    assert (rig.drain(), rig.state(), rig.outcomes()) == (["j/t/1"], SUCCEEDED, {"t/1": SUCCEEDED})


def test_narrowing_away_the_failure_runs_what_it_blocked(rig):
    finished(rig, pipeline(), failing={"j/work/3"})
    rig.put(pipeline(sweep="1-2"))
    assert (rig.drain(), rig.state()) == (["j/merge"], SUCCEEDED)


def test_what_is_removed_and_comes_back_keeps_its_successes(rig):
    whole = job("j", task(sweep="1-3"), task("u"))
    finished(rig, whole, failing={"j/t/3"})
    rig.put(job("j", task(sweep="1-1")))
    rig.put(whole)
    assert rig.drain() == ["j/t/3"]


def test_a_task_name_that_comes_back_with_another_command_runs(rig):
    finished(rig, job("j", task("a"), task("b", "old")))
    rig.put(job("j", task("a")))
    rig.put(job("j", task("a"), task("b", "new")))
    assert rig.drain() == ["j/b"]


def test_an_item_keeps_its_index_across_edits_and_runs(rig):
    def items():
        return {held.grant.item: held.grant.index for held in rig.starts}

    finished(rig, job("j", task(sweep={"values": ["a", "c", "d"]})))
    rig.put(job("j", task(sweep={"values": ["a", "b", "c"]})))
    assert (rig.drain(), items()) == (["j/t/4"], {"a": 1, "c": 2, "d": 3, "b": 4})
    rig.starts.clear()
    finished(rig, job("j", task(sweep={"values": ["e", "c", "b"]}), run=2))
    assert items() == {"c": 2, "b": 4, "e": 5}


def test_editing_a_task_runs_its_failures_and_the_work_they_blocked(rig):
    finished(rig, pipeline(), failing={"j/work/2"})
    rig.put(pipeline("fixed"))
    assert rig.held("j/work/2").definition.program.command == "fixed"
    assert (rig.drain(), rig.state()) == (["j/work/2", "j/merge"], SUCCEEDED)


def test_editing_a_task_runs_the_work_that_its_failure_stopped(rig):
    finished(rig, pipeline(failOnTaskFailure=True), failing={"j/work/1"})
    rig.put(pipeline("fixed", failOnTaskFailure=True))
    assert rig.drain() == ["j/work/1", "j/work/2", "j/work/3", "j/merge"]


def test_env_and_vars_are_an_edit_only_to_the_tasks_that_they_reach(rig):
    def version(x, e):
        tasks = task("reads", "{{ vars.x }}", env={"E": 0}), task("inherits"), task("masks", env={"E": 0})
        return job("j", *tasks, vars={"x": x}, env={"E": e})

    everything = {"j/reads", "j/inherits", "j/masks"}
    finished(rig, version(1, 1), failing=everything)
    rig.put(version(2, 1))
    assert rig.drain(everything) == ["j/reads"]
    rig.put(version(2, 2))
    assert rig.drain(everything) == ["j/inherits"]


def test_running_sub_tasks_carry_on_and_count_as_ended_before_the_edit(rig):
    rig.put(pipeline())
    rig.put(pipeline("new"))
    assert [(held.stop_grace, held.definition.program.command) for held in rig.runner.running] == [(None, "work")] * 2
    rig.end("j/work/1")
    rig.fail("j/work/2")
    assert {held.label: held.definition.program.command for held in rig.runner.running} == {
        "j/work/2": "new",
        "j/work/3": "new",
    }
    rig.drain()
    assert (rig.state(), rig.conditions()) == (SUCCEEDED, ["Outdated"])


def test_sub_tasks_that_were_granted_ahead_get_the_new_text(rig):
    rig.task_duration = 0.001
    rig.put(job("j", task("t", "old", sweep="1-9")))
    rig.end("j/t/1")
    rig.put(job("j", task("t", "new", sweep="1-9")))
    rig.drain()
    assert [held.definition.program.command for held in rig.starts] == ["old"] * 3 + ["new"] * 6


@pytest.mark.parametrize("change", [{"command": "new"}, {"env": {"A": 1}}, {"stdout": "f"}, {"workDir": "d"}])
def test_finished_work_that_no_longer_matches_is_kept_but_outdated(rig, change):
    finished(rig, job("j", task("a"), task("b", dependsOn="a"), task("apart")))
    (step,) = rig.put(job("j", task("a", **change), task("b", dependsOn="a"), task("apart")))
    assert (rig.running, rig.state(), rig.conditions()) == ([], SUCCEEDED, ["Outdated"])
    assert "rerun j --outdated" in step.message
    rig.do("Rerun", "j", outdated=True)
    assert (rig.drain(), rig.conditions(), rig.status()["id"]) == (["j/a", "j/b"], [], 1)


def test_taking_an_edit_back_ends_outdated(rig):
    finished(rig, pipeline())
    rig.put(pipeline("new"))
    rig.put(pipeline())
    assert rig.conditions() == []


@pytest.mark.parametrize("change", [{"cores": 2}, {"memory": "1Gi"}, {"retries": 3}, {"runTime": "1h"}])
def test_resources_limits_and_retries_outdate_nothing(rig, change):
    finished(rig, pipeline(onChange="Rerun"))
    rig.put(pipeline(merge=change, onChange="Rerun"))
    assert (rig.running, rig.conditions()) == ([], [])


def test_work_is_outdated_when_something_it_depends_on_ran_since(rig):
    finished(rig, pipeline())
    rig.put(pipeline(sweep="1-4"))
    assert (rig.drain(), rig.conditions()) == (["j/work/4"], ["Outdated"])
    rig.do("Rerun", "j", outdated=True)
    assert rig.drain() == ["j/merge"]


def test_on_change_rerun_does_that_by_itself(rig):
    finished(rig, pipeline(onChange="Rerun"))
    rig.put(pipeline(sweep="1-4", onChange="Rerun"))
    assert rig.drain() == ["j/work/4", "j/merge"]
    rig.put(pipeline("new", sweep="1-4", onChange="Rerun"))
    assert (rig.drain(), rig.conditions()) == (["j/work/1", "j/work/2", "j/work/3", "j/work/4", "j/merge"], [])


def test_changing_run_starts_afresh_once_the_active_run_has_ended(rig):
    rig.put(job(run=1))
    rig.put(job(run=2))
    assert (rig.state(1), rig.state(2)) == (("Canceling", "Superseded"), ("Queued", "WaitingForPreviousRun"))
    rig.end("j/t", Ending.STOPPED)
    assert (rig.drain(), rig.state(1)[0], rig.state(2), rig.status()["id"]) == (["j/t"], "Canceled", SUCCEEDED, 2)


def test_changing_a_tasks_run_repeats_it_and_everything_downstream(rig):
    def version(run):
        return job("j", task("a"), task("b", dependsOn="a", run=run), task("c", dependsOn="b"))

    finished(rig, version(1))
    rig.put(version(2))
    assert (rig.drain(), rig.status()["id"]) == (["j/b", "j/c"], 1)


@pytest.mark.parametrize(
    ("desired", "grace", "state", "resumed"),
    [
        ("Held", None, ("Queued", "Held"), ["j/t/4"]),
        ("Canceled", 15, ("Canceled", "Canceled"), ["j/t/2", "j/t/3", "j/t/4"]),
        ("ForceCanceled", 0, ("Canceled", "ForceCanceled"), ["j/t/2", "j/t/3", "j/t/4"]),
        ("Finished", 15, ("Finished", "FinishedByRequest"), ["j/t/2", "j/t/3", "j/t/4"]),
    ],
)
def test_desired_state_and_back(rig, desired, grace, state, resumed):
    rig.put(job("j", task(sweep="1-4")))
    rig.end("j/t/1")
    rig.put(job("j", task(sweep="1-4"), desiredState=desired))
    assert rig.held("j/t/2").stop_grace == grace
    rig.drain()
    assert rig.state() == state
    rig.put(job("j", task(sweep="1-4")))
    assert (rig.drain(), rig.state()) == (resumed, SUCCEEDED)


@pytest.mark.parametrize(("command", "state"), [("Cancel", "Canceled"), ("Finish", "Finished")])
def test_task_edits_never_revive_a_job_that_someone_stopped(rig, command, state):
    rig.put(pipeline(onChange="Rerun"))
    rig.end("j/work/1")
    rig.fail("j/work/2")
    rig.do(command, "j")
    rig.drain()
    rig.put(pipeline("fixed", sweep="1-9", onChange="Rerun"))
    assert (rig.running, rig.state()[0]) == ([], state)


def test_a_removed_manifest_cancels_after_prune_delay_and_resumes_if_it_returns(rig):
    rig.put(pipeline())
    rig.end("j/work/1")
    rig.remove("j.yaml")
    rig.advance(4.9)
    assert rig.state()[0] == "Running"
    assert [step.action for step in rig.advance(0.2)] == ["cancel"]
    rig.drain()
    assert rig.state() == ("Canceled", "ManifestRemoved")
    rig.put(pipeline(priority=5))
    assert (rig.drain(), rig.status()["id"]) == (["j/work/2", "j/work/3", "j/merge"], 1)


@pytest.mark.parametrize(("command", "ran", "job_id"), [("true", [], 1), ("other", ["j/t"], 2)])
def test_a_finished_jobs_manifest_comes_back(rig, command, ran, job_id):
    finished(rig, job())
    rig.remove("j.yaml")
    rig.advance(6)
    assert rig.state() == SUCCEEDED
    rig.put(job("j", task("t", command)))
    assert (rig.drain(), rig.status()["id"]) == (ran, job_id)


def test_a_child_waits_for_its_parent_and_says_why(rig):
    rig.put(job("child", dependsOn="parent"))
    assert rig.state("child") == ("Queued", "ParentMissing")
    rig.put(job("parent"))
    assert rig.state("child") == ("Queued", "WaitingForParent")
    rig.fail("parent/t")
    assert rig.state("child") == ("Queued", "ParentFailed")
    rig.put(job("parent", task("t", "fixed")))
    assert rig.drain() == ["parent/t", "child/t"]


def test_a_parent_that_runs_again_outdates_its_children(rig):
    rig.put(job("parent"), job("keeps", dependsOn="parent"), job("follows", dependsOn="parent", onChange="Rerun"))
    rig.drain()
    assert rig.conditions("keeps") == []
    rig.do("Rerun", "parent")
    assert (rig.drain(), rig.conditions("keeps")) == (["parent/t", "follows/t"], ["Outdated"])


def test_cluster_settings_apply_and_go_back_to_their_defaults(rig):
    rig.put(job("j", task(sweep="1-9")))
    rig.put(cluster(env={"SITE": "lab"}, taskCancelGracePeriod="1m", pruneDelay="1s"))
    rig.end("j/t/1")
    assert rig.held("j/t/3").definition.cluster_env == {"SITE": "lab"}
    rig.do("Cancel", "j/t/2")
    rig.remove("cluster.yaml")
    rig.advance(1)
    rig.do("Cancel", "j/t/3")
    assert [held.stop_grace for held in rig.runner.running] == [60, 15]


def test_no_job_is_admitted_while_the_first_cluster_manifest_is_invalid(rig):
    rig.put(cluster(pruneDelay=5))
    rig.put(job())
    assert (rig.running, rig.store.jobs()) == ([], [])
    assert "Cluster manifest is invalid" in rig.store.header().folder_status
    rig.put(cluster())
    rig.put(cluster(pruneDelay=5))
    rig.put(job("k"))
    assert rig.running == ["j/t", "k/t"]


def test_a_running_child_starts_nothing_more_while_its_parent_runs_again(rig):
    rig.put(job("parent"), job("child", task(sweep="1-9"), dependsOn="parent"))
    rig.end("parent/t")
    rig.do("Rerun", "parent/t")
    assert rig.drain(failing={"parent/t"}) == ["child/t/1", "child/t/2", "parent/t"]
    assert rig.state("child") == ("Queued", "ParentFailed")


@pytest.mark.parametrize(("sweep", "then"), [("1-1", ["j/merge"]), ({"values": ["a"]}, ["j/work/1", "j/merge"])])
def test_nothing_that_follows_a_removed_sub_task_starts_until_it_is_gone(rig, sweep, then):
    rig.put(pipeline(sweep="1-2"))
    rig.end("j/work/1")
    rig.put(pipeline(sweep=sweep))
    rig.restart()
    assert (rig.running, rig.drain()) == (["j/work/2"], then)


def test_on_change_rerun_applies_to_a_job_that_failed_early(rig):
    settings = {"onChange": "Rerun", "failOnTaskFailure": True}
    finished(rig, pipeline(**settings), failing={"j/merge"})
    rig.put(pipeline("new", **settings))
    assert rig.drain() == ["j/work/1", "j/work/2", "j/work/3"]


def test_desired_state_hurries_a_graceful_cancel(rig):
    rig.put(job())
    rig.do("Cancel", "j", "graceful")
    rig.put(job(desiredState="Canceled"))
    assert rig.held("j/t").stop_grace == 15


def test_a_tasks_run_reaches_items_that_come_back_later(rig):
    finished(rig, job("j", task(sweep="1-2", run=1)))
    finished(rig, job("j", task(sweep="1-1", run=2)))
    rig.put(job("j", task(sweep="1-2", run=2)))
    assert rig.drain() == ["j/t/2"]


def test_a_manifest_that_comes_back_with_its_axes_reordered_is_the_same_job(rig):
    finished(rig, pipeline(sweep={"matrix": {"a": [1, 2], "b": [1, 2]}}))
    rig.remove("j.yaml")
    rig.advance(6)
    rig.put(pipeline(sweep={"matrix": {"b": [1, 2], "a": [1, 2]}}, priority=1))
    assert (rig.running, rig.status()["id"]) == ([], 1)
