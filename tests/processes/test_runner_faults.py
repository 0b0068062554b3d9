"""Unexpected exceptions inside a real runner and its slots."""

import os
import time
from collections import Counter
from contextlib import suppress

import pytest

from tests.support.manifests import cluster, job, node, task, template
from tests.support.runner_hooks import Injection
from tests.support.workspace import is_alive, until, wait_for_file

pytestmark = pytest.mark.slow

BYSTANDER = job("bystander", task("t", f"echo $$ >> bystander; {wait_for_file('go')}", rerunnable=False))
WITH_A_DAEMON = "(setsid sh -c 'echo $$ >> pids; exec sleep 1000' &); echo $$ >> pids; exec sleep 1000"
RECORD_THE_GRANTS = (
    "(ids := [order.id for order in args[1] if type(order).__name__ == 'Grant'])"
    " and args[0]._ledger.add(pkgutil.resolve_name('orchestrator.node.ledger:Accepted')(ids))"
)
ALWAYS_OPEN = template(nodes="*", availability={"timezone": "UTC", "windows": [{"days": ["Mon-Sun"]}]})


def serve_a_bystander(workspace, *documents):
    workspace.put(BYSTANDER, node("a", cores=3), *documents)
    workspace.serve()
    workspace.has_running(name="bystander")
    return workspace.runner.pid


def assert_unharmed(workspace, runner, injection):
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished", "bystander")
    assert (workspace.runner.pid, len(workspace.lines("bystander"))) == (runner, 1)
    assert (injection.log.count("RuntimeError: injected"), injection.log.count("Traceback")) == (1, 1)


def assert_failed_once(workspace):
    workspace.reaches("Failed")
    (attempt,) = workspace.json("describe", "job", "j/t")["attempts"]
    assert attempt["reason"] == "InternalError"
    assert all(part in attempt["message"] for part in ("on node a", "RuntimeError: injected", "requeue", "runner.log"))


@pytest.mark.parametrize(
    ("target", "when"),
    [
        ("node.slots.launching.Launcher.__init__", "True"),
        ("node.slots.launching.Launcher.prepare", "True"),
        ("node.decisions.attempts.Attempts.accept", "True"),
        ("node.decisions.allocations.NodeAllocation.fit_gpus", "args[0].id > 1"),
        ("node.slots.pool.Pool.take", "True"),
        ("node.spool.Spool.add", "type(args[1]).__name__ == 'Starting'"),
        ("node.slots.pool.SlotHandle.send", "True"),
        ("node.slots.slot.Slot.__init__", "True"),
        ("node.slots.streams.Streams.open", "True"),
        ("host.processes.spawn", "True"),
    ],
)
def test_an_exception_before_the_start_fails_only_that_attempt(workspace, target, when):
    injection = Injection(workspace, target, when)
    runner = serve_a_bystander(workspace)
    with injection:
        workspace.put(job("j", task("t", "echo >> ran", cores=2)))
        assert_failed_once(workspace)
    assert workspace.lines("ran") == []
    workspace.cli("requeue", "j")
    workspace.reaches("Finished")
    assert len(workspace.lines("ran")) == 1
    assert_unharmed(workspace, runner, injection)


@pytest.mark.parametrize(
    ("target", "when"),
    [
        (
            "node.slots.supervision.Supervision._act",
            "any(type(order).__name__ == 'Stop' for order in args[0].slot.inbox)",
        ),
        ("node.decisions.attempts.Attempts.stop", "True"),
    ],
)
def test_an_exception_while_stopping_still_ends_every_process(workspace, target, when):
    injection = Injection(workspace, target, when)
    runner = serve_a_bystander(workspace)
    workspace.put(job("j", task("t", WITH_A_DAEMON)))
    pids = workspace.pids("pids", 2)
    with injection:
        workspace.cli("cancel", "j")
        workspace.reaches("Canceled")
    assert (workspace.subtasks()[0]["reason"], any(map(is_alive, pids))) == ("InternalError", False)
    assert_unharmed(workspace, runner, injection)


@pytest.mark.parametrize(
    "target",
    [
        "node.slots.supervision.Supervision._outcome",
        "node.slots.pool.Pool._take_reports",
        "node.decisions.attempts.Attempts._on_end",
        "node.decisions.attempts.Attempts._finish",
    ],
)
def test_an_exception_after_the_start_leaves_no_process_and_repeats_nothing(workspace, target):
    injection = Injection(workspace, target, once=True)
    runner = serve_a_bystander(workspace)
    workspace.put(job("j", task("t", WITH_A_DAEMON, cores=2)))
    pids = workspace.pids("pids", 2)
    workspace.has_running()
    with injection:
        for pid in pids:
            with suppress(ProcessLookupError):  # the slot stops the daemon as soon as the command is gone
                os.kill(pid, 9)
        assert_failed_once(workspace)
    workspace.put(job("next", task(cores=2)))
    workspace.reaches("Finished", "next")
    assert (len(workspace.lines("pids")), any(map(is_alive, pids))) == (2, False)
    assert_unharmed(workspace, runner, injection)


@pytest.mark.parametrize(
    ("target", "when"),
    [
        ("node.slots.launching.Launcher.prepare", "args[1].index == 150"),
        ("node.slots.slot.Slot._spawn", "args[1].env['ORCHESTRATOR_INDEX'] == '150'"),
    ],
)
def test_in_a_series_the_others_run_exactly_once(workspace, target, when):
    with Injection(workspace, target, when) as injection:
        workspace.run(job("j", task("t", "echo * >> ran", sweep="1-300")), status=1)
    assert Counter(workspace.lines("ran")) == {str(index): 1 for index in range(1, 301) if index != 150}
    assert Counter(one["reason"] for one in workspace.subtasks()) == {"Succeeded": 299, "InternalError": 1}
    assert "Traceback" in injection.log
    assert not list(workspace.state.glob("logs/*/orchestrator-item-*"))


@pytest.mark.parametrize(
    "target",
    [
        "node.decisions.presence.moment_at",
        "node.decisions.presence.Presence.configure",
        "node.slots.pool.Pool.reap_slots",
        "node.health.Health.check",
        "node.decisions.machine.RunnerMachine._review_allocation",
    ],
)
def test_a_lasting_exception_pauses_the_node_without_spinning_until_it_passes(workspace, target):
    injection = Injection(workspace, target)
    runner = serve_a_bystander(workspace, cluster(taskCancelGracePeriod="1s"))
    with injection:
        began = time.monotonic()
        workspace.put(ALWAYS_OPEN)
        until(lambda: "Paused: its runner met an internal error" in workspace.log)
        workspace.put(job("j", task("t", "echo >> ran")))
        until(lambda: injection.count >= 3)
        assert "RuntimeError: injected" in workspace.json("get", "nodes")["items"][0]["status"]["message"]
        assert (workspace.status()["state"], workspace.lines("ran")) == ("Queued", [])
        assert injection.count <= 2 + 2 * (time.monotonic() - began)
    workspace.reaches("Finished")
    assert workspace.log.count("Paused") == 1
    assert_unharmed(workspace, runner, injection)


@pytest.mark.parametrize(
    ("target", "when"),
    [
        ("node.decisions.orders.Orders.obey", "True"),
        ("node.decisions.outbox.Outbox.batch", "True"),
        # Just after the grants have been recorded, and before any has been taken in.
        ("node.decisions.orders.Orders.obey", RECORD_THE_GRANTS),
    ],
)
def test_after_an_exception_in_the_conversation_the_next_hello_makes_up_for_it(workspace, target, when):
    injection = Injection(workspace, target, when, once=True)
    runner = serve_a_bystander(workspace)
    with injection:
        workspace.put(job("j", task("t", "echo >> ran", rerunnable=False)))
        workspace.reaches("Finished")
    assert (injection.count, len(workspace.lines("ran"))) == (1, 1)
    assert_unharmed(workspace, runner, injection)


def test_a_job_still_ends_when_the_order_to_leave_raises(workspace):
    injection = Injection(workspace, "node.decisions.attempts.Attempts.clear_out", once=True)
    runner = serve_a_bystander(workspace)
    with injection:
        workspace.put(job("j", task(), task("tidy", "echo >> released", type="NodeRelease")))
        workspace.reaches("Finished")
    assert len(workspace.lines("released")) == 1
    assert_unharmed(workspace, runner, injection)


def test_a_prober_that_raises_says_why_the_node_takes_no_work(workspace):
    policy = template(nodes="*", availability={"userActivity": {"probe": "true"}})
    with Injection(workspace, "node.prober.Prober.look") as injection:
        workspace.put(job(), node("a"), policy)
        workspace.serve()
        until(lambda: "RuntimeError: injected" in workspace.status().get("message", "") and injection.count > 1)
    workspace.reaches("Finished")
    assert injection.log.count("Traceback") == 1
