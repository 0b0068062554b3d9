"""Confirming a list of held removals: what is listed happens, and nothing else does."""

import pytest

from orchestrator.core.engine.inputs import RemovalsConfirmed
from orchestrator.model.errors import UserError
from orchestrator.views.cluster import held_removals
from tests.support.manifests import cluster, job, job_template, node, task, template


def confirm(rig, listed):
    try:
        return rig.core.handle(rig.now, RemovalsConfirmed([entry.removal for entry in listed], "root"))
    finally:
        rig.exchange()
        rig.let_stops_happen()


def lose_folder(rig, folder):
    rig.files = {path: text for path, text in rig.files.items() if not path.startswith(f"{folder}/")}
    rig.scan()
    return held_removals(rig.store)


def canceled(rig):
    return [record.name for record in rig.store.jobs() if record.state == "Canceled"]


def put_hourly(rig):
    rig.put(job("hourly", schedule={"cron": "0 * * * *", "timezone": "UTC"}), path="sub/hourly.yaml")
    rig.advance(3600)
    rig.drain()


def test_all_that_will_happen_is_listed_and_then_happens(rig):
    put_hourly(rig)
    rig.put(job("done"), path="sub/done.yaml")
    rig.drain()
    rig.put(cluster(), job_template(), template(), node("desk"), job("busy"), path="sub/all.yaml")
    listed = lose_folder(rig, "sub")
    assert [(entry.name, entry.effect) for entry in listed] == [
        ("cluster", "the Cluster's settings go back to their defaults, with no filters and no admins"),
        ("students", "the job template is removed"),
        ("desks", "the node template is removed"),
        ("desk", "the node is removed once its tasks end or, if it has joined, loses its settings"),
        ("busy", "job 3 is canceled"),
        ("hourly", "its schedule ends"),
        ("done", "nothing is stopped, and its history is kept"),
    ]
    assert rig.store.held_removal_count() == len(listed)
    confirm(rig, listed)
    rig.advance(7200)
    assert (canceled(rig), len(rig.store.jobs())) == (["busy"], 3)
    assert (rig.store.header().cluster, rig.store.config_objects(), rig.store.files()) == (None, {}, [])


@pytest.mark.parametrize("other", [job("other"), cluster(), node("desk", local=False)])
def test_a_removal_that_was_held_after_the_list_was_read_stops_it_all(rig, other):
    rig.put(job(), path="sub/j.yaml")
    rig.put(other, path="more/other.yaml")
    listed = lose_folder(rig, "sub")
    now_listed = lose_folder(rig, "more")
    with pytest.raises(UserError, match=f"more would happen than was listed .{other['kind']} "):
        confirm(rig, listed)
    assert (canceled(rig), held_removals(rig.store)) == ([], now_listed)
    confirm(rig, now_listed)
    assert ("j" in canceled(rig), held_removals(rig.store)) == (True, [])


def test_a_job_that_was_run_again_after_the_list_was_read_is_not_canceled(rig):
    put_hourly(rig)
    listed = lose_folder(rig, "sub")
    rig.do("Rerun", "hourly")
    with pytest.raises(UserError, match="job 2 is canceled and its schedule ends"):
        confirm(rig, listed)
    assert rig.running == ["hourly/t"]


def test_less_than_was_listed_may_happen(rig):
    rig.put(job("ends"), job("returns"), job("goes"), path="sub/all.yaml")
    listed = lose_folder(rig, "sub")
    rig.end("ends/t")
    rig.put(job("returns"))
    confirm(rig, listed)
    assert (canceled(rig), held_removals(rig.store)) == (["goes"], [])


def test_a_manifest_that_has_only_just_gone_keeps_its_delay(rig):
    rig.put(job(), path="sub/j.yaml")
    rig.put(job("saving"))
    listed = lose_folder(rig, "sub")
    rig.remove("saving.yaml")
    confirm(rig, listed)
    rig.put(job("saving"))
    rig.advance(60)
    assert canceled(rig) == ["j"]


def test_a_template_that_only_the_held_jobs_keep_in_force_is_listed(rig):
    rig.put(job_template())
    rig.put(job("j", task(), template="students"), path="sub/j.yaml")
    rig.remove("students.yaml")
    assert held_removals(rig.store) == []
    listed = lose_folder(rig, "sub")
    assert [entry.effect for entry in listed] == ["job 1 is canceled", "its removal follows once nothing uses it"]
    with pytest.raises(UserError, match="JobTemplate students"):
        confirm(rig, listed[:1])
    confirm(rig, listed)
    rig.advance(6)
    rig.advance(6)
    assert rig.store.config_objects() == {}
