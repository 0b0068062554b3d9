"""The stand-in that `simulate` uses for a runner, checked against the runner's own state machine."""

from types import SimpleNamespace

import pytest

from orchestrator.core.engine import Now
from orchestrator.model.protocol import messages
from orchestrator.model.protocol.messages import Ending
from orchestrator.model.spec.policy import Backfill
from orchestrator.simulation import stand_ins
from orchestrator.simulation.replay import Policy
from orchestrator.simulation.stand_ins import PaperCluster, PaperRunner, manifest
from tests.support.replays import random_trace, replay_through_the_whole_core
from tests.support.simulated_runner import SimulatedRunner


class RealRunner:
    """The shipped state machine, behind the methods of a PaperRunner."""

    starts_work = True

    def __init__(self):
        self._rig = SimpleNamespace(cpus=[[0]], now=Now(0, 0), starts=[], task_duration=0)
        self._runner = SimulatedRunner("node", self._rig)
        self._runner.hello()

    def obey(self, orders):
        self._runner.machine.obey(orders)
        return self._reports()

    def succeed(self, attempt, now):
        # Only the wall clock moves. A replay tells the core of an ending before it tells it that the time is up.
        self._rig.now = Now(now, 0)
        self._rig.task_duration = now - attempt.began
        (running,) = [one for one in self._runner.running if one.grant.id == attempt.id]
        self._runner.end(running, Ending.SUCCEEDED)
        return self._reports()

    def _reports(self):
        if self.starts_work:
            self._runner.start_what_fits()
        return [report for report in self._runner.flush().reports if not isinstance(report, messages.Started)]


@pytest.mark.parametrize("backfill", Backfill)
def test_a_replay_gives_the_same_waits_with_the_real_state_machine(monkeypatch, backfill):
    trace = random_trace(seed=0)
    on_paper = replay_through_the_whole_core(trace, Policy(backfill=backfill))
    monkeypatch.setattr(stand_ins, "PaperRunner", RealRunner)
    assert replay_through_the_whole_core(trace, Policy(backfill=backfill)) == on_paper


@pytest.mark.parametrize(("preemption", "order"), [("Graceful", messages.Recall), ("Immediate", messages.Stop)])
def test_it_answers_preemption_as_a_real_runner_that_has_yet_to_start_the_work(monkeypatch, preemption, order):
    obeyed = set()

    class Both(RealRunner):
        starts_work = False

        def __init__(self):
            super().__init__()
            self._paper = PaperRunner()

        def obey(self, orders):
            obeyed.update(map(type, orders))
            reports = super().obey(orders)
            if not self._runner.held:  # a turn, in which it answers a Leave, can then start nothing
                self._runner.start_what_fits()
                reports += self._reports()
            assert self._paper.obey(orders) == reports
            return reports

    monkeypatch.setattr(stand_ins, "PaperRunner", Both)
    settings = [
        manifest("Cluster", "cluster", {"scheduling": {"preemption": preemption}}),
        manifest("Node", "node", {"local": True, "cores": 2, "gpus": 2}),
    ]
    cluster = PaperCluster(settings, start=0)
    for priority in ("Lowest", "Highest"):
        task = {"name": "work", "command": "work", "sweep": "1-9", "gpus": 1}
        cluster.submit(manifest("Job", priority.lower(), {"priority": priority, "tasks": [task]}), "ada")
        cluster.settle()
    assert {order, messages.Leave} <= obeyed
    assert {attempt.job_id for attempt in cluster.core.attempts.values()} == {2}
