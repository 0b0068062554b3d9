"""Runs the simulation with a stream of short jobs, so that its faults and edits meet jobs that are granted ahead."""

from contextlib import suppress

import pytest

from orchestrator.model.errors import UserError
from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import SubmittedManifest
from orchestrator.model.targets import Target
from tests.decisions.test_simulation import STEPS, Simulation
from tests.support.manifests import document_of, job, task
from tests.support.rig import ROOT
from tests.support.seeds import seed_count, seeds

LONGEST_QUEUE = 10


class ShortJobs(Simulation):
    def __init__(self, rig, seed):
        # Multiples of eight have one local node and no policy. Those of three also have a remote node.
        super().__init__(rig, 8 * seed)
        rig.task_duration = 0.005
        self.names = []
        self.placement = {"requestedNodes": ["far"]} if self.has_network else {}

    def edit(self):
        while len(self.rig.world.scheduler.queue) < LONGEST_QUEUE and self.chance(0.9):
            unusual = [{"cores": 2}, {"sweep": "1-2"}, {"retries": 1}, {"rerunnable": False}]
            fields = self.random.choice(unusual) if self.chance(0.05) else {}
            unusual = [{"priority": "Highest"}, {"runTime": "8s"}, {"dependsOn": self.names[-1:]}]
            spec = self.random.choice(unusual) if self.chance(0.05) else {}
            self.names.append(f"short-{len(self.names)}")
            document = document_of(job(self.names[-1], task(**fields), **spec, **self.placement))
            self.give(commands.Submit([SubmittedManifest(document, ROOT)]))

    def command(self):
        if not self.names or self.chance(0.7):
            return
        target = Target(self.random.choice(self.names[-2 * LONGEST_QUEUE :]))
        added = self.random.choice([task("more"), task("more", dependsOn=["t"]), task("more", type="NodeRelease")])
        options = [
            commands.Cancel(target, self.random.choice(["plain", "force", "graceful"])),
            commands.Finish(target),
            commands.Requeue(target),
            commands.Hold(target),
            commands.Resume(target),
            commands.Modify(target, {"priority": self.random.choice(["1", "3999"])}),
            commands.Modify(target, tasks=[added]),
        ]
        self.give(self.random.choice(options))

    def give(self, command):
        with suppress(UserError):
            self.rig.core.command(self.rig.now, command, "ada")

    def pass_time(self):
        if self.chance(0.2):
            super().pass_time()

    def disturb_node(self):
        if self.chance(0.3):
            super().disturb_node()

    def disturb_network(self):
        if self.rig.cut or self.chance(0.2):
            super().disturb_network()

    def fault(self):
        if self.chance(0.4):
            super().fault()


@pytest.mark.parametrize("seed", seeds(seed_count(8), quick=2, once_failed=[1000]))
def test_safe_under_faults_and_drains_after_them(make_rig, seed):
    simulation = ShortJobs(make_rig(cores=2), seed)
    for _ in range(STEPS):
        simulation.step()
    simulation.calm_down()
    assert simulation.rig.starts, "the simulation never ran anything"
