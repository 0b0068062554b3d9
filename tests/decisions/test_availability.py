"""Node states: by hand, by windows and by the user's presence. The clock starts at 00:00 UTC on a Friday."""

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.protocol.commands import SetNodeState
from orchestrator.views.answers import iso_time
from orchestrator.views.nodes import node_views
from tests.support.manifests import job, node, task, template
from tests.support.rig import MIDNIGHT_2027

HOUR = 3600
ONLINE = ("Online", "Ready")
SWEEP = job("j", task(sweep="1-3"))


def nights(**availability):
    hours = {"timezone": "UTC", "windows": [{"from": "18:00", "to": "07:00"}]}
    return template(nodes="ws-*", availability=hours | availability)


@pytest.mark.parametrize(("drain", "draining"), [("0s", "Online"), ("2h", "Draining")])
def test_the_stop_signal_comes_at_the_windows_end_whatever_the_drain(rig, drain, draining):
    rig.put(nights(drain=drain), node("ws-1", cores=2), SWEEP)
    rig.advance(7 * HOUR - 1)
    rig.end("j/t/1")
    assert (rig.node_states()["ws-1"][0], "j/t/3" in rig.running) == (draining, draining == "Online")
    assert rig.held("j/t/2").stop_grace is None
    rig.advance(1)
    assert rig.held("j/t/2").stop_grace == 15
    assert (rig.drain(), rig.node_states()["ws-1"]) == ([], ("Offline", "WindowClosed"))
    assert (rig.state(), "opens Fri 18:00" in rig.status()["message"]) == (("Queued", "WaitingForNodes"), True)
    rig.advance(11 * HOUR)
    assert (rig.drain(), rig.state()[0]) == (["j/t/2", "j/t/3"], "Finished")


def test_a_task_that_is_not_rerunnable_fails_when_the_window_closes(rig):
    rig.put(nights(), node("ws-1"), job("j", task(rerunnable=False, retries=3)))
    rig.advance(7 * HOUR)
    rig.drain()
    assert rig.outcomes() == {"t": ("Failed", "WindowClosed")}


def test_a_task_that_would_outlast_the_window_is_not_started_and_blocks_nobody(rig):
    rig.put(nights(), node("ws-1"), job("j", task(runTime="8h")), job("short", task(runTime="7h")))
    assert rig.drain() == ["short/t"]
    rig.advance(7 * HOUR)
    rig.advance(11 * HOUR)
    assert rig.running == ["j/t"]


def test_a_window_is_kept_when_the_wall_clock_jumps_back(rig):
    rig.put(nights(), node("ws-1"))
    rig.advance(1, wall=-12 * HOUR)
    assert rig.node_states()["ws-1"] == ("Offline", "WindowClosed")


def test_the_users_return_queues_work_again_at_no_cost(rig):
    rig.put(nights(userActivity={"inputIdleFor": "10m"}), node("ws-1"), job())
    assert (rig.running, rig.node_states()["ws-1"]) == ([], ("Offline", "UserActive"))
    for busy in ("", "typing") * 5 + ("",):
        rig.runners["ws-1"].see_user(busy)
        rig.exchange()
        rig.let_stops_happen()
        assert rig.running == ([] if busy else ["j/t"])


def test_offline_drains_first_and_force_stops(rig):
    rig.put(node("a", cores=2), SWEEP)
    rig.command(SetNodeState(["A"], "Offline"))
    rig.end("j/t/1")
    rig.restart()
    assert (rig.node_states()["a"], rig.running) == (("Draining", "ByHand"), ["j/t/2"])
    rig.command(SetNodeState(["a"], "Forced"))
    assert (rig.drain(), rig.node_states()["a"]) == ([], ("Offline", "ByHand"))
    rig.command(SetNodeState(["a"], "Online"))
    assert rig.drain() == ["j/t/2", "j/t/3"]


def test_a_command_lasts_until_the_manifest_changes_desired_state(rig):
    rig.put(node("a", desiredState="Offline"))
    assert rig.node_states()["a"] == ("Offline", "DesiredState")
    rig.command(SetNodeState(["a"], "Online"))
    rig.put(node("a", desiredState="Offline", cores=2))
    assert rig.node_states()["a"] == ONLINE
    rig.put(node("a"))
    rig.put(node("a", desiredState="Offline"))
    assert rig.node_states()["a"][0] == "Offline"


@pytest.mark.parametrize("state", ["Online", "Offline"])
def test_by_hand_is_refused_under_a_policy(rig, state):
    rig.put(nights(), node("ws-1"), node("server"))
    with pytest.raises(UserError, match='template "desks"'):
        rig.command(SetNodeState(["server", "ws-1"], state))
    assert set(rig.node_states().values()) == {ONLINE}


def offline_for(rig, name, duration, state="Offline"):
    (message,) = rig.command(SetNodeState([name], state, duration)).messages
    return message


def test_a_desk_is_kept_for_a_set_time_across_a_restart_and_an_edit(rig):
    rig.put(nights(), node("ws-1"), SWEEP)
    assert offline_for(rig, "WS-1", "2h").endswith("its tasks end, and takes no work until 2027-01-01 02:00:00 UTC")
    assert rig.node_states()["ws-1"] == ("Draining", "ByHand")
    assert rig.drain() == ["j/t/1"]
    rig.restart()
    rig.put(nights(drain="1m"), node("ws-1"), SWEEP)
    assert rig.explain()["estimatedStart"] == iso_time(MIDNIGHT_2027 + 2 * HOUR)
    rig.advance(2 * HOUR - 1)
    assert (rig.node_states()["ws-1"], rig.running) == (("Offline", "ByHand"), [])
    assert rig.core.seconds_to_next_timer(rig.now) == 1
    rig.advance(1)
    assert (rig.node_states()["ws-1"], rig.running) == (ONLINE, ["j/t/2"])


def test_a_time_offline_that_ends_outside_a_window_opens_nothing(rig):
    rig.put(nights(), node("ws-1"), job())
    offline_for(rig, "ws-1", "8h", "Forced")
    assert rig.drain() == []
    (view,) = node_views(rig.store, has_controller=True)
    assert view.status.offline_until == iso_time(MIDNIGHT_2027 + 8 * HOUR)
    assert view.status.next_change.as_data() == {"at": "2027-01-01T18:00:00+00:00", "state": "Online"}
    assert rig.explain()["estimatedStart"] == iso_time(MIDNIGHT_2027 + 18 * HOUR)
    rig.advance(8 * HOUR)
    assert rig.node_states()["ws-1"] == ("Offline", "WindowClosed")


def test_under_a_policy_online_only_ends_a_set_time(rig):
    rig.put(nights(), node("ws-1"))
    offline_for(rig, "ws-1", "2h")
    with pytest.raises(UserError, match="except for a set time") as refusal:
        rig.command(SetNodeState(["ws-1"], "Offline"))
    assert "node offline ws-1 --for 2h" in refusal.value.remedy
    assert rig.command(SetNodeState(["ws-1"], "Online")).messages == ["ws-1 follows its availability policy again"]
    assert rig.node_states()["ws-1"] == ONLINE


@pytest.mark.parametrize(
    ("declared", "commands", "afterwards"),
    [
        (None, [("Offline", None), ("Offline", "1h")], ONLINE),
        (None, [("Offline", "1h"), ("Offline", None)], ("Offline", "ByHand")),
        (None, [("Offline", "9h"), ("Offline", "1h")], ONLINE),
        ("Offline", [("Offline", "1h")], ("Offline", "DesiredState")),
        ("Offline", [("Online", None), ("Offline", "1h")], ONLINE),
    ],
)
def test_what_follows_a_time_offline(rig, declared, commands, afterwards):
    rig.put(node("a", desiredState=declared))
    for state, duration in commands:
        rig.command(SetNodeState(["a"], state, duration))
    assert rig.node_states()["a"] == ("Offline", "ByHand")
    rig.advance(HOUR)
    assert rig.node_states()["a"] == afterwards


@pytest.mark.parametrize(
    ("state", "duration", "said"),
    [("Offline", "0", "for 0"), ("Offline", "400d", "for 400d"), ("Offline", "", "duration"), ("Online", "1h", "only")],
)
def test_a_bad_time_offline_changes_nothing(rig, state, duration, said):
    with pytest.raises(UserError, match=said):
        offline_for(rig, "node", duration, state)
    assert rig.node_states()["node"] == ONLINE


def test_a_template_edit_reaches_all_its_nodes_and_a_nodes_own_template_wins(rig):
    rig.put(node("WS-1"), node("ws-2"), node("ws-3", template="Servers"), node("other", template="desks"))
    assert rig.node_states()["other"] == ("Offline", "TemplateMissing")
    rig.put(nights(), template("servers"))
    assert set(rig.node_states().values()) == {ONLINE}
    rig.put(nights(windows=[{"days": "Sun"}]), template("servers"))
    assert [name for name, state in rig.node_states().items() if state == ONLINE] == ["ws-3"]


def test_a_removed_template_stays_in_force_until_it_is_unused(rig):
    rig.put(nights(windows=[{"days": "Sun"}]))
    rig.put(node("ws-1"))
    rig.remove("desks.yaml")
    rig.advance(60)
    assert (rig.node_states()["ws-1"][1], "stays in force" in str(rig.store.files())) == ("WindowClosed", True)
    rig.remove("ws-1.yaml")
    for _ in range(3):
        rig.advance(6)
    assert rig.store.config_objects() == {}


def test_a_removed_node_drains_before_it_goes(rig):
    rig.put(node("a"))
    rig.put(node("b"))
    rig.put(SWEEP)
    rig.remove("a.yaml")
    rig.advance(6)
    assert rig.node_states()["a"] == ("Draining", "Removed")
    rig.end("j/t/1")
    assert (list(rig.node_states()), rig.placed) == (["b"], {"j/t/2": "b"})


@pytest.mark.parametrize(
    ("run_time", "drain", "reason", "said"),
    [
        ("1h", "0s", "WaitingForNodes", "ws opens Fri 03:00"),
        ("61m", "0s", "NeverFits", "ws is never open for more than 1h, and a sub-task's runTime is 1h1m"),
        ("1m", "1h", "NeverFits", "ws has no window that is longer than its drain"),
    ],
)
def test_a_task_that_no_window_can_hold_never_fits_until_one_does(rig, run_time, drain, reason, said):
    policy = {"timezone": "UTC", "windows": [{"from": "03:00", "to": "04:00"}], "drain": drain}
    rig.put(template(nodes="ws", availability=policy))
    rig.put(node("ws"), job("j", task(runTime=run_time)))
    explanation = rig.explain()
    assert (explanation["reason"], said in explanation["message"]) == (reason, True)
    assert explanation["nodes"][0]["reason"] == ("WindowTooShort" if reason == "NeverFits" else "WindowClosed")
    rig.put(template(nodes="ws", availability=policy | {"windows": [{"from": "03:00", "to": "06:00"}]}))
    assert rig.state() == ("Queued", "WaitingForNodes")


def test_a_runner_whose_clock_goes_back_out_of_the_drain_takes_work_at_once(rig):
    hours = {"timezone": "UTC", "windows": [{"to": "01:00"}], "drain": "10m"}
    rig.put(node("desk"), template(nodes="desk", availability=hours))
    rig.advance(50 * 60 + 1)
    rig.advance(0.1, wall=-5)
    rig.put(job("j"))
    assert rig.running == ["j/t"]
