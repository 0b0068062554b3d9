"""Two controllers from one backup, and a node that must follow only the newer."""

import shutil

import pytest

from tests.support.manifests import job, task
from tests.support.network import HOST, DaskCluster, Network, free_port
from tests.support.releases import unpack_first_release
from tests.support.workspace import PATIENCE, Workspace, until, wait_for_file

pytestmark = pytest.mark.slow

PAY = job("j", task("t", f"echo * >> ledger; {wait_for_file('go*')}", sweep="1-3", rerunnable=False))


@pytest.fixture
def standby(workspace):
    (path := workspace.path / "standby").mkdir()
    other = Workspace(path)
    other.port = free_port()
    yield other
    other.close()


def take_over(standby, workspace, network=()):
    """Starts a controller from the backup, with a copy of the folder, as on another machine."""
    shutil.copytree(workspace.jobs, standby.jobs, dirs_exist_ok=True)
    standby.cli("restore", workspace.path / "b.tar.gz")
    standby.serve(options=[*(network or ["--listen", f"{HOST}:{standby.port}"]), "--no-local-node"])


def confirm_once_reported(controller):
    def account():
        return {node["name"]: node["state"] for node in controller.json("recover")["nodes"]}.get("a", "Awaited")

    until(lambda: account() != "Awaited", "the node's report")
    controller.cli("recover", "--confirm")


def restart_node(network):
    network.nodes["a"].terminate()
    assert network.nodes["a"].wait(PATIENCE) == 0
    network.start("a")


def test_a_standby_takes_over_while_the_old_controller_runs_and_an_administrator_can_go_back(workspace, standby):
    network = Network(workspace)
    network.invite("a", options=["--address", f"{HOST}:{standby.port}"])
    network.start("a")
    workspace.put(PAY | {"spec": PAY["spec"] | {"workDir": str(workspace.jobs)}})
    until(lambda: workspace.lines("ledger") == ["1"])
    workspace.cli("backup", "b.tar.gz")
    (workspace.jobs / "go1").touch()
    until(lambda: workspace.lines("ledger") == ["1", "2"])

    take_over(standby, workspace)
    confirm_once_reported(standby)
    until(lambda: "this controller is superseded" in workspace.log, "the old controller to be told")
    until(lambda: workspace.node_reasons()["a"] != "Ready", "the old session to end", patience=10)
    assert "is superseded" in workspace.cli("recover", "--confirm", status=1).stderr
    (workspace.jobs / "go2").touch()
    until(lambda: workspace.lines("ledger") == ["1", "2", "3"])

    # The old controller comes back with a node of its own, while the new one is away and the node restarts.
    standby.stop()
    workspace.kill()
    restart_node(network)
    workspace.put(job("local", task(command="echo local >> ledger")))
    workspace.serve(options=["--listen", f"{HOST}:{network.port}"])
    until(lambda: f"refusing the controller at tls://{HOST}:{network.port}" in workspace.log, "the refusal")
    assert workspace.reaches("Queued", "local")["reason"] == "RecoveryHold"
    assert workspace.json("recover")["hold"]["superseded"]
    assert workspace.lines("ledger") == ["1", "2", "3"]

    # The new machine is lost for good, so the old one is restored from its own state.
    workspace.stop()
    workspace.cli("backup", "back.tar.gz")
    for path in workspace.state.glob("state.db*"):
        path.unlink()
    workspace.cli("restore", "back.tar.gz")
    network.serve()
    confirm_once_reported(workspace)
    (workspace.jobs / "go3").touch()
    workspace.reaches("Finished")
    workspace.reaches("Finished", "local")
    assert workspace.lines("ledger") == ["1", "2", "3", "local"]


def test_a_node_that_has_met_a_restored_controller_refuses_one_of_the_first_release(workspace, standby):
    today = workspace.env
    workspace.env = release = today | unpack_first_release(workspace.path / "release")
    network = Network(workspace)
    invitation = network.invite("a")
    invitation.write_text(f"{invitation.read_text()}\notherAddresses: [tls://{HOST}:{standby.port}]\n")
    workspace.env = today
    network.start("a")
    until(lambda: "a has joined" in workspace.log, "the node")
    workspace.cli("backup", "b.tar.gz")
    take_over(standby, workspace)
    confirm_once_reported(standby)
    standby.stop()
    joins = workspace.log.count("a has joined")

    workspace.env = release
    workspace.cli("submit", "--", "touch", workspace.path / "ran")
    until(lambda: "refusing the controller" in workspace.log, "the refusal")
    standby.serve(options=["--listen", f"{HOST}:{standby.port}", "--no-local-node"])
    standby.put(job("next"))
    standby.reaches("Finished", "next")
    assert workspace.log.count("a has joined") == joins + 1
    assert not (workspace.path / "ran").exists()


def test_on_a_shared_dask_scheduler_the_old_controller_cannot_disturb_the_new_ones_session(workspace, standby):
    dask = DaskCluster(workspace)
    dask.worker("a", "--nthreads", 1, "--no-nanny")
    dask.serve()
    workspace.put(PAY | {"spec": PAY["spec"] | {"workDir": str(workspace.jobs)}})
    until(lambda: workspace.lines("ledger") == ["1"])
    workspace.cli("backup", "b.tar.gz")
    take_over(standby, workspace, ["--dask", dask.address])
    confirm_once_reported(standby)
    until(lambda: "this controller is superseded" in workspace.log, "the old controller to be told")
    until(lambda: standby.node_reasons()["a"] == "Ready")
    disconnections = standby.log.count("node a Unreachable")

    workspace.stop()
    dask.serve()  # it calls on every node to begin a new session
    until(lambda: workspace.log.count("listening for nodes") == 2)
    for index in "123":
        (workspace.jobs / f"go{index}").touch()
    until(lambda: standby.status()["state"] in ("Finished", "Failed"))
    assert standby.log.count("node a Unreachable") == disconnections
    # Workers come and go unasked, so the work that had not started is in doubt.
    assert [one["reason"] for one in standby.subtasks()] == ["Succeeded", "InDoubt", "InDoubt"]
    assert workspace.lines("ledger") == ["1"]
