"""Nodes from Slurm: they come for waiting work, outlast a controller, respect wall time, and leave no job behind."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.slurm.daemons import CORES, PROGRAMS, Slurm
from tests.support.manifests import cluster, job, task
from tests.support.network import HOST
from tests.support.provisioning import RECORDED, Burst
from tests.support.workspace import until

OPTIONS = {"cores": 1, "memory": "500MiB", "scheduler_options": {"host": HOST}, "worker_extra_args": ["--host", HOST]}


@pytest.fixture(scope="module")
def daemons():
    missing = [program for program in PROGRAMS if not shutil.which(program)]
    assert not missing, "install Debian's munge, slurmctld, slurmd and slurm-client"
    assert os.geteuid() == 0, "Slurm's daemons need root"
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        slurm = Slurm(Path(folder))
        try:
            slurm.start()
            yield slurm
        finally:
            slurm.stop()


@pytest.fixture
def slurm(daemons, workspace):
    workspace.env |= daemons.env
    yield daemons
    daemons.cancel_all()


def provision(workspace, options=(), **fields):
    return Burst(workspace, deployer="SLURMCluster", options=OPTIONS | dict(options), **fields)


def test_running_and_pending_jobs_outlast_a_killed_controller_and_are_all_given_back(workspace, slurm):
    burst = provision(workspace, max=CORES + 1, idleFor="20s")
    workspace.put(job("j", RECORDED | {"sweep": f"1-{CORES + 1}"}))
    workspace.has_running(CORES)
    before = slurm.jobs()
    assert sorted(before.values()) == ["PENDING", *["RUNNING"] * CORES]
    assert burst.listening_addresses() == {HOST}
    closes_at = [node["status"]["provisioned"]["closesAt"] for node in workspace.json("get", "nodes")["items"]]
    assert sum(map(bool, closes_at)) == CORES  # dask-jobqueue's own default is half an hour

    workspace.kill()
    burst.serve()
    until(lambda: list(workspace.node_reasons().values()).count("Ready") == CORES, "the nodes to return")
    assert slurm.jobs() == before
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    assert len(workspace.lines("started")) == CORES + 1
    burst.is_gone()
    until(lambda: not slurm.jobs(), "Slurm's queue to empty")
    assert workspace.cli("logs", "j/t/1").stdout.startswith("ran on burst-")


def test_a_controller_that_never_returns_leaves_no_job(workspace, slurm):
    burst = provision(workspace, min=CORES + 1, max=CORES + 1, idleFor="2s")
    until(lambda: list(workspace.node_reasons().values()).count("Ready") == CORES, "the nodes")
    assert len(slurm.jobs()) == CORES + 1
    workspace.kill()
    until(lambda: not slurm.jobs() and not burst.deployers(), "everything to be given back")


def test_a_task_leaves_before_the_wall_time_ends_and_goes_on_in_the_next_allocation(workspace, slurm):
    provision(workspace, {"walltime": "00:01:00"}, max=1)
    workspace.put(cluster(taskRetryCount=0, taskCancelGracePeriod="1s"))
    workspace.put(job("j", RECORDED), job("long", task(runTime="2m")))
    until(lambda: workspace.lines("started") == ["burst-1", "burst-2"], "a second attempt", patience=150)
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    assert "burst-1 Released: its wall time is ending [" in workspace.log
    assert workspace.status("long")["reason"] == "NeverFits"


def test_a_job_that_slurm_cancels_is_replaced(workspace, slurm):
    provision(workspace, max=1)
    workspace.put(job("j", RECORDED))
    workspace.has_running()
    slurm.cancel_all()
    until(lambda: workspace.lines("started") == ["burst-1", "burst-2"], "a second attempt", patience=120)


def test_explain_quotes_a_refusal_by_sbatch(workspace, slurm):
    burst = provision(workspace, {"queue": "missing"}, max=1)
    workspace.put(job("j"))
    assert "invalid partition" in burst.failure()
    assert slurm.jobs() == {}


def test_dasks_own_configuration_of_the_site_is_used(workspace, slurm):
    workspace.env |= {"DASK_JOBQUEUE__SLURM__LOG_DIRECTORY": str(workspace.path / "site-logs")}
    burst = provision(workspace, max=1)
    workspace.put(job("j"))
    workspace.reaches("Finished")
    burst.is_gone()
    assert list(workspace.path.glob("site-logs/*.err"))
