"""The random simulation again, with files that change, vanish and are checked at any moment."""

from contextlib import suppress

import pytest

from orchestrator.model.errors import UserError
from tests.decisions.test_simulation import JOBS, TASKS, Simulation
from tests.support.seeds import seed_count, seeds

STEPS = 150
PATHS = [f"{name}{index}" for name in TASKS for index in range(1, 6)]


class FileSimulation(Simulation):
    def __init__(self, rig, seed):
        super().__init__(rig, 2 * seed + 1)  # in an odd one, finished work may run again
        self.untold = []

    def edit_task(self, name, tasks):
        super().edit_task(name, tasks)
        if "outputs" not in tasks[name] or self.chance(0.2):
            tasks[name]["outputs"] = [{"path": name + "{{ index }}", "temporary": self.chance(0.6)}]
            tasks[name]["inputs"] = [self.random.choice(TASKS) + "{{ index }}"]

    def step(self):
        disk = self.rig.disk
        if self.chance(0.1):
            disk.gone = set(self.random.sample(PATHS, 8))
            disk.changed = set(self.random.sample(PATHS, 2))
        if self.chance(0.2):
            with suppress(UserError):
                self.untold.append(disk.look(self.random.choice(JOBS), "root"))
        if self.untold and self.chance(0.3) and (findings := self.untold.pop(0)):
            self.rig.core.files_seen(self.rig.now, findings)
        if self.chance(0.5):
            disk.answer()
        self.rig.commit()
        super().step()


@pytest.mark.parametrize("seed", seeds(seed_count(12), quick=2, once_failed=[2009, 5855]))
def test_no_job_waits_for_ever_for_its_files(make_rig, seed):
    simulation = FileSimulation(make_rig(cores=3, gpus=1), seed)
    for _ in range(STEPS):
        simulation.step()
    simulation.rig.disk.gone = set()
    simulation.calm_down()
    assert not any(map(simulation.rig.world.pending_checks.is_awaited, range(simulation.rig.world.header.next_job_id)))
