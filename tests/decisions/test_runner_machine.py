"""The runner's own decisions: series, timers, and what it does with no controller."""

from orchestrator.model.protocol.messages import Ending
from tests.support.manifests import job, task

TIDY = task("tidy", type="NodeRelease")


def start_a_series(make_rig):
    """Returns a rig whose one slot has just been given several short sub-tasks at once."""
    rig = make_rig(cores=1)
    rig.task_duration = 0.001
    rig.runner.executor.runs_series = True
    rig.put(job("j", task(sweep="1-40")))
    while not any(len(slot.attempts) > 3 for slot in rig.runner.executor.slots):
        rig.end(rig.running[0])
    return rig


def test_a_series_is_no_more_than_one_slots_share_of_the_backlog(make_rig):
    rig = make_rig(cores=4)
    rig.task_duration = 0.001
    rig.runner.executor.runs_series = True
    rig.put(job("j", task(sweep="1-44")))
    rig.end("j/t/1")  # the controller now knows that they are short, and grants the other 40
    assert sorted(len(slot.attempts) for slot in rig.runner.executor.slots) == [1, 1, 1, 10]


def test_a_crash_in_a_series_repeats_only_the_attempt_that_was_under_way(make_rig):
    rig = start_a_series(make_rig)
    rig.end(rig.running[0])
    (under_way,) = rig.running
    rig.runner.crash()
    rig.core.node_disconnected(rig.runner.name)
    rig.exchange()
    rig.drain()
    assert rig.state() == ("Finished", "Succeeded")
    assert rig.runner.start_counts == {f"j/t/{index}": 1 for index in range(1, 41)} | {under_way: 2}


def test_a_graceful_cancel_starts_no_more_of_a_series(make_rig):
    rig = start_a_series(make_rig)
    rig.end(rig.running[0])
    started = len(rig.starts)
    rig.do("Cancel", "j", "graceful")
    rig.drain()
    assert (rig.state()[0], len(rig.starts), rig.status()["counts"]["finished"]) == ("Canceled", started, started)


def test_what_a_node_prep_left_is_stopped_only_after_the_release(rig):
    rig.put(job("j", task("prep", type="NodePrep"), task(), TIDY))
    rig.runner.end(rig.held("j/prep/1"), Ending.SUCCEEDED, leaves_processes=True)
    rig.exchange()
    (prep_slot,) = [slot for slot in rig.runner.executor.slots if not slot.attempts]
    rig.end("j/t")
    assert (rig.running, prep_slot in rig.runner.executor.slots) == (["j/tidy/1"], True)
    rig.end("j/tidy/1")
    assert (rig.state()[0], rig.runner.executor.slots, rig.runner.allocations) == ("Finished", [], {})


def test_with_no_controller_it_ends_a_job_at_its_run_time_and_runs_the_release(make_rig):
    rig = make_rig(cores=1)
    rig.join("far")
    rig.put(job("j", task(), TIDY, runTime="10s", excludedNodes="node"))
    rig.cut_off("far")
    rig.advance(4)  # the second half of the run time is kept for the release
    assert rig.held("j/t").stop_grace is None
    rig.advance(1)
    rig.let_stops_happen()
    assert rig.drain() == ["j/tidy/1"]
    rig.bring_back("far")
    assert rig.state()[1] == "RunTimeExceeded"
