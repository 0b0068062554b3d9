"""What the core makes of bases, of settings, and of edits that change only the types of items."""

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import RunJobs, SubmittedManifest
from orchestrator.model.spec.specs import job_spec, needs_current_runner
from tests.support.manifests import cluster, document_of, job, job_text, task
from tests.support.rig import ROOT

BASE = "spec: {tasks: [{name: t, command: 'true'}]}"


def test_a_job_whose_file_loses_its_header_is_kept(rig):
    rig.put(job())
    rig.put(BASE, path="j.yaml")
    rig.advance(60)
    assert rig.running == ["j/t"]
    assert [(one.severity, one.code) for file in rig.store.files() for one in file.diagnostics] == [
        ("error", "unused-base")
    ]


def test_an_administrator_cannot_read_a_base_for_another_owner(rig):
    rig.put_sheet(BASE + "\n", "base.yaml")
    rig.put(job("j", task(command="hers")))
    rig.owners["j.yaml"] = "root"
    rig.put(job_text("extends: base.yaml"), path="j.yaml")
    (refusal,) = (one for file in rig.store.files() for one in file.diagnostics)
    assert (refusal.help, rig.spec()["tasks"][0]["command"]) == ("add owner: ada", "hers")
    with pytest.raises(UserError, match="its base would be read with the rights of root"):
        rig.command(RunJobs([SubmittedManifest(document_of(job()), ROOT, f"{ROOT}/j.yaml", has_base=True)]), "root")
    rig.put(job_text("extends: base.yaml\nowner: ada"), path="j.yaml")
    assert rig.spec()["tasks"][0]["command"] == "true"


def test_run_cannot_set_a_field_of_a_watched_job(rig):
    rig.put(job())
    offer = SubmittedManifest(document_of(job(retries=1)), ROOT, f"{ROOT}/j.yaml", has_settings=True)
    with pytest.raises(UserError, match="--set cannot change"):
        rig.command(RunJobs([offer]))


def test_a_job_that_was_stored_without_types_gets_them_and_nothing_else_happens(rig):
    seen = []
    rig.filters["/check"] = lambda call: seen.append(call) or 0
    rig.put(cluster(submissionFilter={"command": "/check"}))
    rig.put(job("j", task(sweep={"values": ["1", "2", "3"]}, maxParallel=1)))
    rig.end("j/t/1")
    rig.fail("j/t/2")
    before = rig.status()["counts"]
    assert rig.put(job("j", task(sweep={"values": [1, 2, 3]}, maxParallel=1))) == []
    assert (rig.status()["counts"], rig.conditions(), len(seen)) == (before, [], 1)
    assert rig.spec()["tasks"] == [task(sweep={"values": ["1", "2", "3"]}, maxParallel=1)]

    rig.restart()
    rig.end("j/t/3")
    rig.do("Requeue", "j")
    assert (rig.running, rig.held("j/t/2").grant.item_mask) == (["j/t/2"], "1")


def test_a_task_that_names_the_json_is_kept_off_a_runner_that_would_not_set_it():
    commands = ('echo "$ORCHESTRATOR_ITEM"', 'echo "$ORCHESTRATOR_ITEM_JSON"')
    assert [needs_current_runner(job_spec(job("j", task(command=one)))) for one in commands] == [False, True]
