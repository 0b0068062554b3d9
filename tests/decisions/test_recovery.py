"""A database that is behind its runners starts nothing until an administrator says so."""

import pytest

from orchestrator.model.errors import NotPermitted
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.messages import Ended, Ending, Reports
from orchestrator.model.states import Reason
from orchestrator.views.recovery import recovery_view
from tests.support.manifests import cluster, job, task

PAY = job("j", task(sweep="1-6", rerunnable=False))


def in_doubt(rig):
    items = recovery_view(rig.store, rig.store.header().recovery_hold).as_data()["items"]
    return {item["name"]: (item["subTasks"], item["notRerunnable"]) for item in items}


def confirm(rig):
    return rig.command(commands.Recover(), "root")


def lose_work_log(rig):
    rig.runner.work_log.__init__("another")


def test_a_restored_database_starts_nothing_until_it_is_confirmed(rig):
    rig.put(PAY)
    backup = rig.back_up()
    rig.drain()
    lose_work_log(rig)
    rig.restore(backup)
    rig.submit(job("new"))
    rig.put(job("unknown"))
    rig.advance(3600)
    rig.restart()
    assert (len(rig.starts), rig.state(), rig.state("new")) == (
        6,
        ("Running", "RecoveryHold"),
        ("Queued", "RecoveryHold"),
    )
    assert in_doubt(rig) == {"j": (6, 6), "unknown": (1, 0)}
    assert rig.node_states() == {"node": ("Offline", "RecoveryHold")}
    with pytest.raises(NotPermitted):
        rig.command(commands.Recover(), "ada")
    rig.do("Finish", "j")
    assert in_doubt(rig) == {"unknown": (1, 0)}
    confirm(rig)
    assert rig.drain() == ["new/t", "unknown/t"]
    rig.restart()
    assert (rig.store.header().recovery_hold, rig.state()[0]) == (None, "Finished")


def test_a_result_that_only_the_lost_database_had_is_noticed(rig):
    rig.put(job())
    backup = rig.back_up()
    rig.drain()
    rig.restore(backup)
    assert rig.store.header().recovery_hold.findings == [
        "node node has handed over results that the database does not have"
    ]
    confirm(rig)
    assert (rig.drain(), rig.state()[0]) == ([], "Finished")


def test_the_hold_leaves_the_runner_as_it_is_so_the_right_database_can_still_be_put_back(rig):
    rig.put(PAY)
    stale = rig.back_up()
    rig.end("j/t/1")
    right = rig.back_up()
    rig.restore(stale)
    rig.end("j/t/2")
    assert (rig.running, rig.held("j/t/3").stop_grace) == (["j/t/3"], None)
    rig.restore(right)
    rig.drain()
    assert (rig.state(), set(rig.runner.start_counts.values())) == (("Finished", "Succeeded"), {1})


def test_cancel_stops_processes_during_the_hold(rig):
    rig.put(PAY)
    backup = rig.back_up()
    rig.end("j/t/1")
    rig.restore(backup)
    rig.do("Cancel", "j", "force")
    assert [held.label for held in rig.processes if held.stop_grace is not None] == ["j/t/2", "j/t/3"]
    rig.let_stops_happen()
    confirm(rig)
    assert (rig.running, rig.state()[0]) == ([], "Canceled")


class TestWithANodeThatIsAway:
    @pytest.fixture
    def rig(self, make_rig):
        """The node `far` has a result for an attempt whose id the restored database has given to another node."""
        rig = make_rig(cores=1)
        rig.join("far")
        backup = rig.back_up()
        rig.submit(job("lost", requestedNodes="far"))
        rig.cut_off("far")
        self.old = rig.held("lost/t")
        rig.runners["far"].end(self.old, Ending.SUCCEEDED)
        rig.restore(backup)
        rig.submit(job("j", task(sweep="1-3")))
        assert rig.held("j/t/1").grant.id == self.old.grant.id
        return rig

    @pytest.mark.parametrize("restarts", [0, 2])
    def test_its_return_begins_the_hold_however_far_the_ids_have_got(self, rig, restarts):
        rig.end("j/t/1")
        for _ in range(restarts):
            rig.restart()
        rig.bring_back("far")
        assert rig.drain() == ["j/t/2"]
        assert (rig.state()[1], rig.status()["counts"]["finished"]) == ("RecoveryHold", 2)
        confirm(rig)
        assert rig.drain() == ["j/t/3"]

    def test_its_result_does_not_finish_the_other_nodes_attempt(self, rig):
        rig.bring_back("far")
        confirm(rig)
        result = Ended(self.old.grant.id, Ending.SUCCEEDED, 0.0, 1.0, 0, Reason.SUCCEEDED)
        rig.core.node_reported(rig.now, "far", Reports(0, [result]))
        rig.exchange()
        assert rig.outcomes()["t/1"] == ("Running", "Running")


def test_one_confirmation_covers_a_node_that_returns_later(make_rig):
    rig = make_rig(cores=1)
    rig.join("far")
    rig.put(PAY)
    backup = rig.back_up()
    rig.drain()
    rig.cut_off("far")
    rig.restore(backup)
    confirm(rig)
    rig.restart()
    rig.bring_back("far")
    assert (rig.store.header().recovery_hold, rig.node_states()["far"]) == (None, ("Online", "Ready"))


def test_a_node_that_was_forgotten_and_returns_is_no_evidence(make_rig):
    rig = make_rig(cores=1)
    rig.join("far")
    rig.put(job(requestedNodes="far"), cluster(historyRetention="1h"))
    rig.drain()
    rig.lose("far")
    rig.advance(7200)
    assert "far" not in rig.node_states()
    rig.restart()
    rig.bring_back("far")
    assert (rig.store.header().recovery_hold, rig.node_states()["far"]) == (None, ("Online", "Ready"))
