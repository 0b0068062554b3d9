"""Seeded random work, edits and faults around a template that provisions nodes."""

import random

import pytest

from orchestrator.model.protocol.deployers import Fault, WorkerReport
from orchestrator.model.states import ENDED
from tests.support.fake_deployer import ProvisioningRig
from tests.support.manifests import cluster, job, task, template
from tests.support.seeds import seed_count, seeds

MOST = 4
BROKEN = WorkerReport(has_ended=True, fault=Fault("a node went away before it was released"))


def burst(**fields):
    provision = {"deployer": "SLURMCluster", "options": {"cores": 2}, "max": MOST, "idleFor": "30s", "wallTime": "20m"}
    return template("burst", groups="burst", provision=provision | fields)


def random_job(chance, name):
    shapes = [{"sweep": "1-5"}, {"cores": 2}, {"cores": 5, "spread": True}, {"runTime": "10m"}, {"exclusive": True}]
    tasks = [task(**chance.choice(shapes)), *[task("tidy", type="NodeRelease")] * chance.randrange(2)]
    return job(name, *tasks, **chance.choice([{}, {"nodeGroups": "burst"}]))


def start_requested(rig):
    rig.start(*(name for name in rig.requested if name not in rig.remote))


def act(rig, chance, step):
    joined = [name for name in rig.requested if name in rig.remote and name not in rig.cut]
    match chance.choices(["job", "start", "end", "wait", "break", "lose", "restart", "edit"], [3, 4, 6, 6, 1, 1, 1, 1]):
        case ["job"]:
            rig.put(random_job(chance, f"j{step}"))
        case ["start"]:
            start_requested(rig)
        case ["end"] if rig.processes:
            rig.let_stops_happen()
            for held in rig.processes[:1]:
                rig.end(held.label, on=held.runner.name)
        case ["wait"]:
            rig.wait(chance.choice([1, 2, 40, 400]))
        case ["break"] if rig.requested:
            rig.report(chance.choice(rig.requested), BROKEN)
        case ["lose"] if joined:
            rig.lose(name := chance.choice(joined))
            rig.runners[name].reboot()
        case ["restart"]:
            rig.restart()
        case ["edit"]:
            rig.put(burst(options={"cores": 2, "queue": step}, min=chance.randrange(2)))


@pytest.mark.parametrize("seed", seeds(seed_count(12), quick=2, once_failed=[2177]))
def test_max_holds_and_once_the_faults_stop_all_work_ends_and_every_node_is_given_back(make_rig, seed):
    chance = random.Random(seed)
    rig = make_rig(ProvisioningRig, cores=1)
    rig.cache_checks()
    rig.task_duration = 60.0
    rig.put(cluster(taskRetryCount=100))
    rig.put(burst())
    for step in range(80):
        act(rig, chance, step)
        rig.check_invariants()
        assert len(rig.requested) <= MOST
    rig.put(burst())
    for _ in range(200):
        start_requested(rig)
        rig.let_stops_happen()
        while rig.processes:
            rig.end(rig.processes[0].label, on=rig.processes[0].runner.name)
            rig.let_stops_happen()
        rig.wait(60)
    assert [record.name for record in rig.store.jobs() if record.state not in ENDED] == []
    assert [*rig.node_states()] == ["node"]
    assert [message for message in rig.events("Released") if message.startswith("was not needed for 30s;")] == []
