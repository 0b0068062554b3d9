"""Nodes that are set offline while no runner is connected."""

import pytest

from orchestrator.model.protocol.commands import SetNodeState
from tests.support.manifests import job, node


@pytest.mark.parametrize("state", ["Offline", "Forced"])
def test_a_lost_node_shows_as_offline_until_that_is_undone(rig, state):
    rig.join("far")
    rig.lose("far")
    rig.command(SetNodeState(["far"], state))
    rig.restart()
    assert rig.node_states()["far"] == ("Offline", "ByHand")
    assert rig.store.nodes()[0].message == "was taken offline by root, and was silent for longer than nodeTimeout"
    rig.command(SetNodeState(["far"], "Online"))
    assert rig.node_states()["far"] == ("Unreachable", "Lost")


def test_a_node_that_may_still_be_working_drains_until_it_is_lost(rig):
    rig.join("far")
    rig.put(job(requestedNodes="far"))
    rig.cut_off("far")
    rig.command(SetNodeState(["far"], "Offline"))
    assert rig.node_states()["far"] == ("Draining", "ByHand")
    rig.lose("far")
    assert rig.node_states()["far"] == ("Offline", "ByHand")
    rig.bring_back("far")
    rig.drain()
    assert rig.node_states()["far"] == ("Offline", "ByHand")


def test_a_lost_worker_that_is_offline_for_a_time_is_remembered_until_then(rig):
    rig.join("far", is_worker=True)
    rig.command(SetNodeState(["far"], "Offline", "3h"))
    rig.lose("far")
    rig.advance(2 * 3600)
    rig.bring_back("far")
    assert rig.node_states()["far"] == ("Offline", "ByHand")
    rig.advance(3600)
    assert rig.node_states()["far"] == ("Online", "Ready")


def test_a_node_that_is_declared_offline_need_not_have_joined(rig):
    rig.put(node("far", local=False, desiredState="Offline"))
    assert rig.node_states()["far"] == ("Offline", "DesiredState")
