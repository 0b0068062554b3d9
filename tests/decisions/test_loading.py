"""What a new core takes on trust from the store."""

from orchestrator.core.engine import Core
from orchestrator.model.records.jobs import Counts
from orchestrator.model.records.transfers import Changes
from tests.support.manifests import job, task


def first_changes(rig):
    core = Core(rig.store.snapshot(), rig.store, rig.now, f"boot-{rig.boots}", rig.machine)
    return core.decide(rig.now).changes


def test_a_job_that_loading_does_not_change_is_not_saved_again(rig):
    rig.put(job(desiredState="Held"))
    assert first_changes(rig).jobs == {}


def test_one_whose_counts_come_out_differently_is(rig):
    rig.put(job("j", task(sweep="1-3"), desiredState="Held"))
    record = rig.store.record(1)
    record.counts = Counts()
    rig.store.commit(Changes(jobs={1: record}))
    rig.restart()
    assert rig.store.record(1).counts.queued == 3


def test_an_active_run_is_not_taken_for_the_newest_if_a_later_one_has_ended(rig):
    rig.put(job(run=1))
    rig.put(job(run=2))
    rig.do("Cancel", "2")
    assert (rig.state(1)[0], rig.state(2)[0]) == ("Canceling", "Canceled")
    rig.restart()
    assert [record.id for record in rig.store.jobs()] == [1, 2]
    assert rig.world.newest_record("j").id == 2
