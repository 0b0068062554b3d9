"""The finer points of removal. tests/processes/test_folder.py has the same ground against a real folder."""

import pytest

from orchestrator.model.folder import ManifestFile
from tests.support.manifests import job, task, text_of


def put_jobs(rig, number):
    for position in range(number):
        rig.put(job(f"j{position}"))


def canceled(rig):
    rig.let_stops_happen()
    return [record.name for record in rig.store.jobs() if record.state == "Canceled"]


@pytest.mark.parametrize(("active", "removed", "is_held"), [(2, 2, False), (3, 3, True), (5, 3, True), (6, 3, False)])
def test_three_or_more_and_over_half_are_held(rig, active, removed, is_held):
    put_jobs(rig, active)
    for position in range(removed):
        rig.remove(f"j{position}.yaml")
        rig.advance(1)
    rig.advance(60)
    assert len(canceled(rig)) == (0 if is_held else removed)
    rig.scan(confirm=True)
    assert len(canceled(rig)) == removed


def test_a_hold_lasts_as_jobs_end_and_across_restarts(rig):
    put_jobs(rig, 3)
    rig.files.clear()
    rig.scan()
    rig.advance(6)
    rig.end("j0/t")
    rig.restart()
    rig.advance(60)
    assert (canceled(rig), rig.conditions("j2")) == ([], ["ManifestMissing"])
    rig.put(job("j2"))
    assert rig.conditions("j2") == []


def test_a_job_that_is_moved_and_broken_at_once_is_not_canceled(rig):
    rig.put(job())
    rig.files = {"renamed.yaml": text_of(job())[:-5]}
    rig.scan()
    rig.advance(60)
    assert (canceled(rig), rig.conditions()) == ([], ["ManifestInvalid"])


def test_a_mistyped_api_version_among_several_documents_cancels_nothing(rig):
    rig.put(job("k"), job(), path="both.yaml")
    rig.put(job("k"), job() | {"apiVersion": "orchestator/v1"}, path="both.yaml")
    rig.advance(60)
    assert (canceled(rig), rig.conditions()) == ([], ["ManifestInvalid"])


def test_commenting_a_job_out_removes_it(rig):
    rig.put(job())
    rig.put("# " + text_of(job()), path="j.yaml")
    rig.advance(6)
    assert canceled(rig) == ["j"]


def test_of_two_new_definitions_neither_runs_until_one_goes(rig):
    rig.files = {"a.yaml": text_of(job()), "b.yaml": text_of(job(priority=1))}
    rig.scan()
    assert (rig.running, [len(file.diagnostics) for file in rig.store.files()]) == ([], [1, 1])
    rig.remove("a.yaml")
    assert rig.status()["priority"] == 1


def test_a_removal_waits_for_a_new_file_that_is_still_being_written(rig):
    rig.put(job())
    rig.files.clear()
    view = rig.view()
    view.files["/jobs/renamed.yaml"] = ManifestFile("/jobs/renamed.yaml", settled=False)
    steps = [rig.core.folder_seen(rig.now._replace(monotonic=rig.now.monotonic + after), view) for after in (0, 11, 21)]
    rig.exchange()
    assert [[step.action for step in found] for found in steps] == [[], [], ["cancel"]]


@pytest.mark.parametrize("mode", ["plain", "force", "graceful"])
@pytest.mark.parametrize("has_stopped", [False, True])
def test_a_job_that_is_canceled_while_its_manifest_is_gone_does_not_resume_with_it(rig, mode, has_stopped):
    rig.put(job("j", task(sweep="1-3")), path="j.yaml")
    rig.put(job("other", desiredState="Held"))
    text = rig.files.pop("j.yaml")
    rig.scan()
    rig.advance(10)
    if has_stopped:
        rig.let_stops_happen()
        assert rig.state() == ("Canceled", "ManifestRemoved")
    assert not rig.do("Cancel", "j", mode).is_unchanged
    rig.let_stops_happen()
    assert rig.do("Cancel", "j").is_unchanged
    rig.restart()
    rig.files["j.yaml"] = text
    rig.scan()
    assert (rig.drain(), rig.state()[0], rig.status()["message"]) == ([], "Canceled", "canceled by ada")
    rig.do("Resume", "j")
    assert (len(rig.drain()), rig.state()[0]) == (3, "Finished")


def test_canceling_an_earlier_run_that_a_removal_had_canceled_changes_nothing(rig):
    rig.put(job("j"), path="j.yaml")
    rig.put(job("other", desiredState="Held"))
    rig.remove("j.yaml")
    rig.advance(10)
    rig.let_stops_happen()
    rig.put(job("j", run=2), path="j.yaml")
    assert rig.do("Cancel", "1").is_unchanged
    assert (rig.state(1), rig.running) == (("Canceled", "ManifestRemoved"), ["j/t"])


def test_a_failure_just_as_the_manifest_goes_keeps_its_retry(rig):
    rig.put(job("j", task(retries=1)), path="j.yaml")
    rig.put(job("other", desiredState="Held"))
    text = rig.files.pop("j.yaml")
    rig.scan()
    rig.advance(10)
    rig.scan()
    rig.fail("j/t")
    assert rig.state() == ("Canceled", "ManifestRemoved")
    rig.files["j.yaml"] = text
    rig.scan()
    assert (rig.drain(), rig.state()[0]) == (["j/t"], "Finished")
