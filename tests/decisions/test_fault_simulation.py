"""The seeded simulation under the controller's supervisor, with exceptions planted and cleared at random."""

import pytest

from orchestrator.model.protocol import commands
from orchestrator.model.protocol.commands import SubmittedManifest
from orchestrator.model.spec.resources import NOTHING
from orchestrator.views.cluster import file_state
from tests.decisions.test_simulation import JOBS, Simulation
from tests.support.manifests import document_of, job
from tests.support.rig import ROOT
from tests.support.seeds import seed_count, seeds
from tests.support.supervised_rig import JOB_SITES, Faults, SupervisedRig

STEPS = 150


class FaultSimulation(Simulation):
    def __init__(self, rig, seed, faults):
        super().__init__(rig, seed)
        self.faults = faults
        self.is_faulty = True

    def step(self):
        if self.chance(0.12):
            self.faults.plant(self.random.choice(list(JOB_SITES)), self.random.choice([*JOBS, "loose"]))
        elif self.chance(0.02):
            self.faults.plant(*self.random.choice([("node", self.any_runner().name), ("folder", "any")]))
        elif self.faults.planted and self.chance(0.15):
            self.faults.planted.remove(self.random.choice(sorted(self.faults.planted)))
        super().step()

    def fault(self):
        """A commit that is lost cannot be told from a controller that is killed."""
        if self.chance(0.5):
            self.rig.restart()
        else:
            (runner := self.any_runner()).crash()
            self.rig.core.node_disconnected(runner.name)

    def disturb_network(self):
        self.rig.commit()
        for quarantined in self.rig.world.quarantined.values():  # these are given up when it is released
            numberings = {task.record.id: task.numbering for task in self.rig.store.tasks(quarantined.record.id)}
            on_far = (attempt for attempt in quarantined.attempts.values() if attempt.node == "far")
            self.given_up |= {(a.job_id, a.task_id, numberings[a.task_id].index(a.subtask)) for a in on_far}
        super().disturb_network()

    def check(self):
        if not self.is_faulty:
            return super().check()
        self.check_starts()
        world = self.rig.world
        for node in world.nodes.values():
            work = [held for held in self.rig.processes if held.runner.name == node.name and held.is_work]
            running = sum((held.grant.size for held in work if node.name != "far"), NOTHING)
            assert running.fits_in(node.held), "a runner uses more than is held"
            assert node.held.fits_in(node.size), "a core is given twice"
        assert world.licenses.in_use["x"] <= 3, "a licence is given twice"
        assert world.header.recovery_hold is None, "a database that is up to date was suspected"
        return None

    def check_nothing_is_overdue(self):
        """With no new input, nothing more is quarantined, and no file at fault passes for Applied."""
        rig = self.rig
        rig.scan()
        rig.scan()
        generation = rig.supervisor.generation
        may_hear_from_filter = bool(rig.unanswered)
        rig.scan()
        assert may_hear_from_filter or rig.supervisor.generation == generation, "the core is rebuilt with no new cause"
        if not rig.world.quarantines.folder:
            assert "Applied" not in [file_state(rig.store.file(path)) for path in rig.world.quarantines.files]

    def check_others_are_served(self):
        """A sound job is admitted whatever is quarantined."""
        self.is_calm = True
        reply = self.rig.command(commands.Submit([SubmittedManifest(document_of(job("sound")), ROOT)]))
        assert self.rig.status(reply.job_ids[0])["state"] in ("Queued", "Running")

    def mend(self):
        self.faults.planted.clear()
        self.rig.restart()
        self.is_faulty = False
        assert not self.rig.store.quarantined_jobs()
        self.calm_down()


@pytest.mark.parametrize("seed", seeds(seed_count(30), quick=10, once_failed=[2289, 2463, 2554]))
def test_exceptions_are_confined_and_nothing_is_lost_or_repeated(make_rig, monkeypatch, seed):
    faults = Faults(monkeypatch)
    simulation = FaultSimulation(make_rig(SupervisedRig, cores=3, gpus=1), seed, faults)
    for _ in range(STEPS):
        simulation.step()
    for _ in range(10 * STEPS):  # a few seeds take longer to meet one
        if not faults.raised:
            simulation.step()
    simulation.check_others_are_served()
    simulation.mend()
    assert faults.raised, "no planted exception was ever met"
