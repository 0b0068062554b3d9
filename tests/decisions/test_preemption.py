"""Taking cores from running jobs: by priority, and to make good a pool's guarantee."""

import pytest

from orchestrator.core.scheduler.victims import note_claim
from orchestrator.model.protocol.commands import SetNodeState
from orchestrator.model.protocol.messages import Ending
from tests.support.manifests import cluster, job, job_template, node, task

MANY = task(sweep="1-999")
RELEASE = task("tidy", type="NodeRelease")
KINDS = ["Graceful", "Immediate", "TaskLevel"]


@pytest.fixture
def rig(make_rig):
    return make_rig(cores=4)


def preempt(rig, kind, **scheduling):
    rig.put(cluster(scheduling={"preemption": kind, **scheduling}))


def stopping(rig):
    return [held.label for held in rig.processes if held.stop_grace is not None]


def play_out(rig):
    """Long enough for any kind to have had its effect."""
    for _ in range(2):
        rig.let_stops_happen()
        for label in rig.running:
            if label.count("/") == 2 and label in rig.running:
                rig.end(label)
    rig.let_stops_happen()


def test_graceful_lets_sub_tasks_end_and_keeps_their_cores_for_the_waiting_job(rig):
    rig.put(job("low", MANY, priority=0, runTime="10h"))
    rig.put(job("j", task(cores=2)))
    rig.put(job("sneak", runTime="1m", priority=1))
    assert (stopping(rig), rig.state()) == ([], ("Queued", "WaitingForPreemption"))
    rig.end("low/t/3")
    rig.restart()
    rig.exchange()
    assert rig.running == ["low/t/1", "low/t/2", "low/t/4"]
    rig.end("low/t/1")
    assert rig.running == ["low/t/2", "low/t/4", "j/t"]


def test_a_job_of_equal_priority_is_left_alone_when_lower_ones_are_not_enough(rig):
    preempt(rig, "Immediate")
    rig.put(job("equal", task(cores=3)), job("low", priority=0))
    rig.put(job("j", task(cores=2)))
    assert (stopping(rig), rig.state()) == ([], ("Queued", "WaitingForResources"))


def test_graceful_takes_the_first_core_to_come_free_on_any_node(rig):
    rig.put(node("a", cores=2), node("b", cores=2), job("low", MANY, RELEASE, priority=0))
    rig.put(job())
    rig.end("low/t/4")
    assert rig.placed["j/t"] == "b"


def test_a_victim_gets_its_idle_core_back_when_a_graceful_claim_moves_to_another_node(rig):
    rig.put(*(node(name, cores=3) for name in "abc"))
    rig.put(job("low", MANY, priority=0, requestedNodes=["a", "b"]))
    rig.put(job("j", task(sweep="1-2", cores=3)))
    rig.end("low/t/1")
    assert rig.allocation("low") == {"a": 2, "b": 3}
    rig.do("Modify", "j", add_excluded=["a"])
    assert rig.allocation("low") == {"a": 3, "b": 3}


def test_a_claim_that_lapses_whenever_its_cores_are_idle_does_not_stop_the_victim_from_working(make_rig):
    rig = make_rig(gpus=3)
    preempt(rig, "Graceful", pools={"p": 1, "q": 1})
    rig.put(job_template("p", pool="p"), job_template("q", pool="q"))
    rig.put(node("a", cores=4, gpus=1), node("b", cores=6, gpus=1))
    rig.put(job("small"))
    rig.put(job("whole", task(sweep="1-12", exclusive=True), template="q"))
    rig.put(job("j", task(sweep="1-12", gpus=1), template="p"))
    rig.end("whole/t/1")
    assert "b" in rig.placed.values()
    rig.drain()
    assert (rig.state("whole")[0], rig.state()[0]) == ("Finished", "Finished")


def test_a_job_that_waits_on_a_graceful_claim_keeps_its_turn_on_other_nodes(rig):
    rig.put(node("a", cores=2), node("b", cores=2), job("low", MANY, priority=0, requestedNodes="a"))
    rig.put(*(job(f"small{number}", priority=0) for number in range(4)))
    rig.put(job("j", task(cores=2)))
    rig.end("small0/t")
    rig.end("small1/t")
    assert rig.placed["j/t"] == "b"


def test_a_claim_outlasts_a_restart_in_which_runners_come_back_one_by_one(rig):
    rig.put(node("a", cores=2), node("b"), job("low", MANY, priority=0, requestedNodes="a"))
    rig.put(job("j", task(cores=2)))
    rig.end("low/t/1")
    rig.runners["a"].end(rig.held("low/t/2"), Ending.SUCCEEDED)
    rig.restart()
    assert rig.running == ["j/t"]


def test_task_level_spares_a_narrow_sub_task_if_a_wide_one_must_go_anyway(rig):
    preempt(rig, "TaskLevel")
    rig.put(job("low", task("wide", cores=3), task("narrow"), priority=0))
    rig.put(job("j", task(cores=2)))
    assert (stopping(rig), rig.state()[1]) == (["low/wide"], "WaitingForPreemption")


def test_a_claim_lapses_with_its_cause(rig):
    rig.put(job("low", MANY, priority=0))
    rig.put(job("j", task(cores=4)))
    rig.end("low/t/1")
    rig.do("Cancel", "j")
    assert rig.cores("low") == len(rig.running) == 4


def test_immediate_stops_the_whole_job_with_grace_skips_its_release_and_costs_no_retry(rig):
    preempt(rig, "Immediate")
    rig.put(job("low", task(sweep="1-3"), task("once", rerunnable=False), RELEASE, priority=0))
    rig.put(job("j", task(cores=4)))
    assert [held.stop_grace for held in rig.processes] == [15] * 4
    rig.let_stops_happen()
    assert (rig.running, rig.state("low")[0]) == (["j/t"], "Queued")
    assert rig.outcomes("low")["once"] == ("Failed", "Preempted")
    assert rig.drain() == ["j/t", "low/t/1", "low/t/2", "low/t/3", "low/tidy/2"]


def test_task_level_stops_only_as_many_as_it_must_youngest_first(rig):
    preempt(rig, "TaskLevel")
    rig.put(job("low", task(sweep="1-3"), task("once", rerunnable=False), priority=0))
    rig.put(job("j", task(cores=2)))
    rig.advance(1)
    assert stopping(rig) == ["low/t/2", "low/t/3"]
    rig.let_stops_happen()
    assert (rig.running, rig.state("low")[0]) == (["low/t/1", "low/once", "j/t"], "Running")


@pytest.mark.parametrize("kind", ["Graceful", "TaskLevel"])
def test_the_release_runs_on_a_node_that_is_left_before_its_cores_are_handed_over(rig, kind):
    preempt(rig, kind)
    rig.put(node("a"), node("b"), job("low", MANY, RELEASE, priority=0))
    rig.put(job(requestedNodes="b"))
    rig.let_stops_happen() if kind == "TaskLevel" else rig.end("low/t/2")
    assert rig.placed == {"low/t/1": "a", "low/tidy/2": "b"}
    rig.end("low/tidy/2")
    assert rig.placed["j/t"] == "b"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("spec", [{"preemptable": False, "priority": 0}, {}], ids=str)
def test_equal_and_unpreemptable_jobs_are_left_alone(rig, kind, spec):
    preempt(rig, kind)
    rig.put(job("low", MANY, **spec))
    rig.put(job())
    play_out(rig)
    assert (rig.cores("low"), rig.state()[0]) == (4, "Queued")


def test_none_takes_nothing(rig):
    preempt(rig, "None")
    rig.put(job("low", MANY, priority=0))
    rig.put(job())
    play_out(rig)
    assert rig.cores("low") == 4


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_taken_unless_it_is_enough(rig, kind):
    preempt(rig, kind)
    rig.put(job("fixed", preemptable=False), job("low", MANY, priority=0))
    rig.put(job("j", task(cores=4)))
    assert stopping(rig) == []
    play_out(rig)
    assert rig.cores("low") == 3


@pytest.mark.parametrize("kind", ["Immediate", "TaskLevel"])
def test_the_lowest_and_youngest_go_first(rig, kind):
    preempt(rig, kind)
    for name, priority in (("old", 1), ("young", 1), ("lowest", 0), ("best", 2)):
        rig.put(job(name, priority=priority))
        rig.advance(1)
    rig.put(job("j", task(cores=2)))
    assert stopping(rig) == ["young/t", "lowest/t"]


def test_a_job_is_spared_if_a_later_victim_gives_enough_alone(rig):
    preempt(rig, "Immediate")
    rig.put(job("small", priority=0), job("large", task(cores=3), priority=1))
    rig.put(job("j", task(cores=3)))
    assert stopping(rig) == ["large/t"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_running_job_preempts_to_grow(rig, kind):
    preempt(rig, kind)
    rig.put(job("j", MANY, resources={"max": 1}))
    rig.put(job("low", MANY, priority=0))
    rig.put(job("j", MANY, resources={"max": 3}))
    play_out(rig)
    assert (rig.cores(), rig.cores("low")) == (3, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_victim_that_falls_below_its_minimum_gives_up_everything(rig, kind):
    preempt(rig, kind)
    rig.put(job("low", MANY, priority=0, resources={"min": 4}))
    rig.put(job())
    play_out(rig)
    assert (rig.running, rig.state("low")[0]) == (["j/t"], "Queued")


def test_a_gpu_is_taken_like_a_core(make_rig):
    rig = make_rig(cores=8, gpus=2)
    preempt(rig, "TaskLevel")
    rig.put(job("low", MANY | {"gpus": 1}, priority=0))
    rig.put(job("j", task(gpus=1)))
    rig.let_stops_happen()
    assert rig.running == ["low/t/1", "j/t"]


def test_a_service_gives_way(rig):
    rig.put(job("low", task(type="Service"), priority=0, resources={"max": 4}))
    rig.put(job("j", task(cores=3)))
    rig.let_stops_happen()
    assert rig.running == ["low/t/1", "j/t"]


@pytest.mark.parametrize("kind", KINDS)
class TestPools:
    @pytest.fixture
    def rig(self, make_rig, kind):
        rig = make_rig(cores=8)
        preempt(rig, kind, pools={"a": 1, "B": 3})
        rig.put(job_template("a", pool="A"), job_template("b", pool="b"))
        return rig

    def test_idle_cores_are_lent_and_taken_back_whatever_the_priority(self, rig):
        rig.put(job("borrower", MANY, template="a", priority=4000))
        assert rig.cores("borrower") == 8
        rig.put(job("j", MANY, template="b", priority=0))
        play_out(rig)
        assert (rig.cores("borrower"), rig.cores()) == (2, 6)

    def test_priority_takes_no_pool_below_its_guarantee(self, rig):
        rig.put(job("low", MANY, template="b", priority=0))
        rig.put(job("j", MANY, priority=4000))
        play_out(rig)
        assert (rig.cores("low"), rig.cores()) == (6, 2)

    def test_a_guarantee_is_a_share_of_the_cores_that_are_online(self, rig):
        rig.put(node("on", cores=8), node("off", cores=8))
        rig.command(SetNodeState(["off"], "Offline"))
        rig.put(job("borrower", MANY, template="b"))
        rig.put(job("j", MANY, template="a"))
        play_out(rig)
        assert (rig.cores("borrower"), rig.cores()) == (6, 2)

    def test_priority_still_counts_within_a_pool(self, rig):
        rig.put(job("other", MANY, template="b"), job("low", MANY, template="a", priority=0))
        rig.put(job("j", MANY, template="a"))
        play_out(rig)
        assert [rig.cores(name) for name in ("other", "low", "j")] == [6, 0, 2]

    def test_a_job_wider_than_the_guarantee_does_not_cost_its_pool_the_guarantee(self, rig):
        rig.put(job("borrower", MANY, template="b"))
        rig.put(job("wide", task(cores=4), template="a"), job(template="a"))
        play_out(rig)
        assert "j/t" in rig.running


def test_explain_does_not_tell_a_job_to_outrank_those_that_it_outranks(make_rig):
    rig = make_rig(cores=1)
    rig.put(job("low"))
    rig.put(job("high", priority="Highest"))
    assert "Graceful preemption lets their sub-tasks end" in rig.explain("high")["help"]


def test_a_job_that_has_taken_from_another_to_no_avail_tries_again_after_ten_minutes(rig):
    preempt(rig, "Immediate")
    rig.put(job("low", MANY), job("high", priority="Highest", holdUntil="2027-01-01T00:00:01Z"))
    world = rig.world
    for _ in range(3):
        note_claim(world, world.find_job("high"), world.find_job("low"))
    rig.advance(599)
    assert not stopping(rig) and rig.core.seconds_to_next_timer(rig.now) == pytest.approx(1, abs=0.01)
    rig.advance(2)
    assert stopping(rig)
