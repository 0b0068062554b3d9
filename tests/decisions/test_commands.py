"""Commands on jobs, tasks and sub-tasks, and how they combine with files."""

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import Submit, SubmittedManifest
from orchestrator.model.protocol.messages import Ending
from tests.support.manifests import cluster, document_of, job, job_template, task

SUCCEEDED = ("Finished", "Succeeded")
PIPELINE = job("j", task("work", sweep="1-3"), task("merge", dependsOn="work"))


def submit(rig, document):
    return rig.command(Submit([SubmittedManifest(document_of(document), "/home/ada")])).job_ids


def test_cancel_holds_the_cores_until_the_processes_are_gone(rig):
    rig.put(PIPELINE, job("next"))
    rig.do("Cancel", "j", message="wrong input")
    assert (rig.state()[0], rig.running) == ("Canceling", ["j/work/1", "j/work/2"])
    rig.do("Cancel", "j", "force")
    assert rig.held("j/work/1").stop_grace == 0
    assert rig.drain() == ["next/t"]
    assert (rig.state(), rig.status()["counts"]["canceled"]) == (("Canceled", "ForceCanceled"), 4)
    assert any("wrong input" in event.message and event.cause == "user ada" for _, event in rig.store.events())


def test_a_success_that_beats_the_stop_signal_counts(rig):
    rig.put(PIPELINE)
    rig.do("Cancel", "j")
    rig.end("j/work/1", Ending.SUCCEEDED)
    rig.drain()
    assert (rig.outcomes()["work/1"], rig.state()[0]) == (SUCCEEDED, "Canceled")


def test_a_graceful_cancel_leaves_running_sub_tasks_to_end(rig):
    rig.put(PIPELINE)
    rig.do("Cancel", "j", "graceful")
    assert (rig.drain(), rig.state()[0]) == (["j/work/1", "j/work/2"], "Canceled")


def test_canceling_a_sub_task_fails_its_dependents_and_the_job(rig):
    rig.put(PIPELINE)
    rig.do("Cancel", "j/work/1")
    rig.do("Cancel", "j/work/3")
    assert (rig.drain(), rig.state()[0]) == (["j/work/2"], "Failed")
    assert rig.outcomes()["merge"] == ("Failed", "DependencyFailed")


def test_finishing_a_task_lets_its_dependents_run(rig):
    rig.put(PIPELINE)
    rig.do("Finish", "j/work")
    assert (rig.drain(), rig.state()) == (["j/merge"], SUCCEEDED)
    assert rig.outcomes()["work/1"] == rig.outcomes()["work/3"] == ("Finished", "FinishedByRequest")


@pytest.mark.parametrize(
    ("target", "ran"),
    [
        ("j", ["j/work/1", "j/work/3", "j/merge"]),
        ("1/work", ["j/work/1", "j/work/3", "j/merge"]),
        ("j/work/3", ["j/work/3"]),
    ],
)
def test_requeue_repeats_only_what_did_not_succeed(rig, target, ran):
    rig.put(PIPELINE)
    rig.drain(failing={"j/work/1", "j/work/3"})
    rig.do("Requeue", target)
    assert rig.drain() == ran


def test_requeue_keeps_the_jobs_place_in_the_queue(make_rig):
    rig = make_rig(cores=1)
    rig.put(job("old"), job("busy"), job("new"))
    rig.fail("old/t")
    rig.do("Requeue", "old")
    assert rig.drain() == ["busy/t", "old/t", "new/t"]


def test_requeue_while_canceling_runs_each_sub_task_after_it_has_stopped(rig):
    rig.put(PIPELINE)
    rig.do("Cancel", "j")
    rig.do("Requeue", "j")
    assert (sorted(rig.drain()), rig.state()) == (["j/merge", "j/work/1", "j/work/2", "j/work/3"], SUCCEEDED)


@pytest.mark.parametrize(
    ("target", "ran", "job_id"),
    [
        ("j", ["j/work/1", "j/work/2", "j/work/3", "j/merge"], 2),
        ("j/work/2", ["j/work/2", "j/merge"], 1),
        ("j/merge", ["j/merge"], 1),
    ],
)
def test_rerun_repeats_what_succeeded_and_everything_downstream(rig, target, ran, job_id):
    rig.put(PIPELINE)
    rig.drain()
    rig.do("Rerun", target)
    assert (rig.drain(), rig.status()["id"], rig.conditions(), rig.scan()) == (ran, job_id, [], [])


def test_hold_drains_and_resume_carries_on(rig):
    rig.put(PIPELINE)
    rig.do("Hold", "j")
    assert (rig.drain(), rig.state(), rig.store.allocations()) == (["j/work/1", "j/work/2"], ("Queued", "Held"), [])
    rig.restart()
    assert rig.running == []
    rig.do("Resume", "j")
    assert rig.drain() == ["j/work/3", "j/merge"]


@pytest.mark.parametrize("release", [lambda rig: rig.advance(60), lambda rig: rig.do("Resume", "j")])
def test_hold_until(rig, release):
    rig.put(PIPELINE)
    rig.do("Hold", "j", until="2027-01-01T00:01Z")
    rig.drain()
    assert rig.state() == ("Queued", "Held")
    release(rig)
    assert rig.running == ["j/work/3"]


def test_resume_overrides_a_manifest_that_holds(rig):
    rig.put(job(desiredState="Held"))
    rig.do("Resume", "j")
    rig.restart()
    assert rig.drain() == ["j/t"]


def test_an_override_lasts_until_the_manifest_changes_that_field(rig):
    rig.put(job(priority=100))
    rig.do("Modify", "j", {"priority": "Highest"})
    rig.put(job(priority=100, runTime="1h"))
    rig.do("Rerun", "j")
    rig.restart()
    assert rig.status()["overrides"] == [{"field": "priority", "value": "Highest", "declared": 100, "by": "ada"}]
    assert rig.status()["priority"] == 4000
    rig.put(job(priority=200, runTime="1h"))
    assert (rig.status()["priority"], rig.status()["overrides"]) == (200, [])


@pytest.mark.parametrize("stop", ["Cancel", "Finish", "Hold"])
@pytest.mark.parametrize(
    "clear",
    [
        lambda rig: rig.do("Requeue", "j"),
        lambda rig: rig.do("Resume", "j"),
        lambda rig: rig.do("Rerun", "j"),
        lambda rig: rig.run(PIPELINE),
        lambda rig: rig.put(PIPELINE | {"spec": PIPELINE["spec"] | {"run": 2}}),
    ],
)
def test_a_cancel_hold_or_finish_belongs_to_one_run(rig, stop, clear):
    rig.put(PIPELINE)
    rig.do(stop, "j")
    rig.drain()
    rig.restart()
    assert rig.running == []
    clear(rig)
    assert (rig.drain()[-1], rig.state(), rig.status()["overrides"]) == ("j/merge", SUCCEEDED, [])


def test_an_added_task_outlives_edits_until_the_manifest_has_one_of_that_name(rig):
    rig.put(job("j", task("a"), task("b")))
    rig.do("Modify", "j", tasks=[task("extra", dependsOn=["a", "b"])])
    rig.put(job("j", task("a")))
    assert rig.drain() == ["j/a", "j/extra"]
    rig.put(job("j", task("a"), task("extra")))
    assert (rig.running, rig.status()["overrides"]) == ([], [])


def test_progress_is_the_share_ended_until_someone_sets_it(rig):
    rig.put(PIPELINE)
    rig.do("Modify", "j", progress=40, message="meshing")
    rig.end("j/work/1")
    assert (rig.status()["progress"], rig.status()["progressMessage"]) == (40, "meshing")


def test_a_submitted_job_is_never_pruned_and_no_manifest_may_take_its_name(rig):
    assert submit(rig, job()) == [1]
    rig.put(job("j", task("t", "other")))
    (file,) = rig.store.files()
    assert (file.objects, [problem.code for problem in file.diagnostics]) == ([], ["refused"])
    rig.remove("j.yaml")
    rig.advance(60)
    with pytest.raises(UserError, match="still active"):
        submit(rig, job())
    assert (rig.drain(), submit(rig, job())) == (["j/t"], [2])


def test_run_prunes_nothing_and_is_not_pruned(rig):
    rig.put(job("watched"))
    rig.run(job("loose"))
    rig.advance(60)
    assert rig.drain() == ["watched/t", "loose/t"]


def test_a_controller_for_run_leaves_other_jobs_waiting(rig):
    rig.put(job("other", task(sweep="1-3")))
    rig.load()
    rig.core.limit_to(set())
    rig.connect()
    rig.run(job())
    assert (rig.drain(), rig.state("other")) == (["other/t/1", "other/t/2", "j/t"], ("Queued", "WaitingForController"))


@pytest.mark.parametrize(
    ("kind", "target", "said"),
    [
        ("Cancel", "ghost", "no job"),
        ("Cancel", "j", "already ended"),
        ("Cancel", "j/wrk", "no task"),
        ("Finish", "j/work/9", "no index 9"),
        ("Hold", "j", "nothing to hold"),
        ("Resume", "j", "not held or canceled"),
        ("Requeue", "j/merge", "depends on a task that did not succeed"),
        ("Requeue", "1", "earlier run"),
    ],
)
def test_refusals(rig, kind, target, said):
    rig.put(PIPELINE)
    rig.do("Rerun", "j")
    rig.drain(failing={"j/work/1"})
    with pytest.raises(UserError, match=said):
        rig.do(kind, target)
    rig.exchange()
    assert (rig.running, rig.state()[0]) == ([], "Failed")


def test_run_does_not_undo_a_resume(rig):
    rig.put(document := job(desiredState="Canceled"))
    rig.do("Resume", "j")
    rig.run(document)
    assert rig.drain() == ["j/t"]


def test_rerunning_a_task_does_not_lift_a_hold(rig):
    rig.put(PIPELINE)
    rig.do("Hold", "j")
    rig.drain()
    rig.do("Rerun", "j/work/1")
    assert (rig.running, rig.state()) == ([], ("Queued", "Held"))


def test_running_a_finished_job_from_another_folder_says_so_and_repeats_nothing(rig):
    rig.run(job())
    rig.drain()
    reply = rig.command(
        commands.RunJobs([commands.SubmittedManifest(document_of(job()), "/other", "/other/j.yaml")], False)
    )
    assert "has run before from /jobs" in reply.messages[0] and not rig.running
    assert "from /jobs to /other" in [event.message for _, event in rig.store.events() if event.reason == "Moved"]


@pytest.mark.parametrize("fields", [{"env": {"A": "1"}}, {"validExitCodes": [0, 3]}], ids=str)
def test_modify_leaves_failed_work_to_requeue(rig, fields):
    rig.put(job())
    rig.fail("j/t")
    rig.do("Modify", "j", fields)
    assert (rig.state()[0], rig.running) == ("Failed", [])
    rig.do("Requeue", "j")
    assert rig.running == ["j/t"]


@pytest.mark.parametrize("new_run", [{}, {"run": "2"}])
@pytest.mark.parametrize("kind", ["NodePrep", "NodeRelease", "Service"])
def test_an_edit_that_does_not_suit_an_added_task_is_refused(rig, kind, new_run):
    rig.put(job("j", task("setup"), task("work"), desiredState="Held"))
    rig.do("Modify", "j", tasks=[task("extra", dependsOn=["setup"])])
    rig.put(job("j", task("setup", type=kind), task("work"), **new_run))
    (fault,) = rig.faults()
    assert f'"extra", which a command added, depends on "setup", and no task can depend on a {kind}' in fault
    assert rig.state() == ("Queued", "Held")
    rig.put(job("j", task("setup", type=kind), task("work"), task("extra"), **new_run))
    assert (rig.faults(), rig.state()[0]) == ([], "Running")


@pytest.mark.parametrize("added", [task("extra", dependsOn=["setup"]), task("extra", type="NodePrep")])
def test_a_task_that_an_edit_has_just_made_unsuitable_is_not_added(rig, added):
    rig.put(job("j", task("setup", type="NodePrep"), task("work"), desiredState="Held"))
    with pytest.raises(UserError, match="has just been edited"):
        rig.do("Modify", "j", tasks=[added])
    assert [entry["name"] for entry in rig.spec()["tasks"]] == ["setup", "work"]


def test_an_edit_cannot_bring_a_second_node_prep_beside_an_added_one(rig):
    rig.put(job(desiredState="Held"))
    rig.do("Modify", "j", tasks=[task("added", type="NodePrep")])
    rig.put(job("j", task(), task("declared", type="NodePrep")))
    assert ["a job can have only one" in fault for fault in rig.faults()] == [True]


def test_a_refused_run_leaves_the_cluster_and_templates_as_they_were(rig):
    def run(*documents):
        paths = (f"/jobs/{document['metadata']['name']}.yaml" for document in documents)
        offers = [
            SubmittedManifest(document_of(one), "/jobs", path) for one, path in zip(documents, paths, strict=True)
        ]
        return rig.command(commands.RunJobs(offers), "root")

    rig.filters["check"] = lambda call: 2 if call.job["spec"].get("project") == "bad" else 0
    run(job())
    settings = cluster(submissionFilter={"command": "check"}), job_template("new")
    events = rig.store.events()
    with pytest.raises(UserError, match="refused it"):
        run(*settings, job(project="bad", template="new"))
    *earlier, (_, refusal) = rig.store.events()
    assert (rig.store.header().cluster, rig.store.config_objects(), earlier) == (None, {}, events)
    assert refusal.reason == "EditRefused"
    run(*settings, job(project="good", template="new"))
    assert (rig.status()["template"], rig.store.header().cluster["kind"]) == ("new", "Cluster")


def test_a_run_time_that_stands_for_no_limit_gives_those_behind_it_no_estimate(rig):
    rig.put(job("endless", task(cores=2), runTime="9999999d"), job())
    assert (rig.explain()["reason"], rig.explain()["estimatedStart"]) == ("WaitingForResources", None)


def test_a_command_sees_the_effects_of_a_failure_that_came_in_the_same_turn(rig):
    rig.put(job("j", task("a"), task("b", dependsOn=["a"]), task("c", dependsOn=["b"])))
    rig.runner.end(rig.held("j/a"), Ending.FAILED)
    rig.core.node_reported(rig.now, rig.runner.name, rig.runner.flush())
    with pytest.raises(UserError, match="j/b has already ended"):
        rig.do("Finish", "j/b")
    assert rig.running == []
