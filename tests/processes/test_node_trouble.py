"""A node that cannot record or start work: its disk is full or read-only, or its state folder has gone."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

from orchestrator.host import locks
from tests.support.manifests import job, node, task
from tests.support.network import Network
from tests.support.runner_hooks import run_in_runners
from tests.support.workspace import is_alive, until, wait_for_file

pytestmark = pytest.mark.slow

WORK = f"echo $$ >> pids; {wait_for_file('go')}"
WHERE = "echo $ORCHESTRATOR_NODE >> where"


@contextmanager
def mounted(folder, *arguments):
    if subprocess.run(["mount", *arguments, folder], capture_output=True).returncode:
        pytest.skip("mounting needs root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def full(folder):
    with suppress(OSError), open(folder / "filler", "wb", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    yield
    (folder / "filler").unlink()


def read_only(folder):
    return mounted(folder, "-o", "bind,ro", folder)


@contextmanager
def gone(folder):
    """A file takes its place, so that it cannot be made again yet."""
    shutil.rmtree(folder)
    folder.touch()
    yield
    folder.unlink()


@pytest.fixture
def network(workspace):
    """The node a has a small disk of its own."""
    (disk := workspace.path / "disk").mkdir()
    with mounted(disk, "-t", "tmpfs", "-o", "size=8m", "tmpfs"):
        network = Network(workspace)
        network.invite("a")
        workspace.start("node", "join", "a.join", "--cores", 2, "--state", disk)
        network.node_is("a", "Ready")
        network.folder = next(disk.glob("nodes/a-*"))
        yield network


def message_of(workspace, name):
    return workspace.json("describe", "node", name)["status"]["message"]


def runners_of(workspace, state):
    """Slots look like their runner, but hold no lock."""
    found = []
    for process in workspace.processes():
        with suppress(psutil.Error):
            found += [process.pid] * any(word.startswith(f"{state}/runners/") for word in process.cmdline())
    return [pid for pid in found if pid in locks.lock_holders()]


@pytest.mark.parametrize(("fault", "why"), [(full, "disk is full"), (read_only, "Read-only"), (gone, "deleted")])
def test_a_joined_node_pauses_and_recovers_with_no_grant_to_tell_it(workspace, network, fault, why):
    workspace.put(job("long", task("t", WORK, rerunnable=False)), job("canceled", task("t", WORK)))
    pids, runners = workspace.pids("pids", 2), runners_of(workspace, network.folder)
    with fault(network.folder):
        until(lambda: why in message_of(workspace, "a"))
        workspace.cli("cancel", "canceled")
        workspace.reaches("Canceled", "canceled")
        assert sum(map(is_alive, pids)) == 1
    until(lambda: "Resumed" in workspace.log)
    workspace.put(job("j", task("t", 'cat "$ORCHESTRATOR_HOSTFILE" | wc -l')))
    workspace.reaches("Finished")
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished", "long")
    assert (workspace.cli("logs", "j").stdout, len(workspace.lines("pids"))) == ("1\n", 2)
    assert runners_of(workspace, network.folder) == runners != []


@pytest.mark.parametrize("helper", [None, "NodePrep", "NodeRelease"])
def test_what_a_node_was_granted_and_cannot_start_goes_to_another(workspace, helper):
    # Only a start shows this fault, so the node is sure to be granted work first.
    network = Network(workspace)
    network.join("a")
    (next(workspace.path.glob("machines/nodes/a-*")) / "logs").write_text("in the way")
    helpers = [task("helper", WHERE, type=helper)] if helper else []
    workspace.put(job("j", task("t", WHERE, rerunnable=False), *helpers, resources={"max": 1}))
    until(lambda: "Not a directory" in message_of(workspace, "a"))
    network.join("b")
    workspace.reaches("Finished")
    assert (workspace.lines("where"), workspace.log.count("Paused")) == (["b"] * (1 + len(helpers)), 1)


def test_a_release_that_is_owed_waits_for_its_node_while_the_work_goes_on_elsewhere(workspace, network):
    work = task("t", f"{WHERE}; {wait_for_file('go')}", sweep="1-2")
    release = task("tidy", "echo $ORCHESTRATOR_NODE >> released", type="NodeRelease")
    workspace.put(job("j", work, release, resources={"max": 1}))
    workspace.has_running()
    network.join("b")
    with full(network.folder):
        until(lambda: "disk is full" in message_of(workspace, "a"))
        (workspace.jobs / "go").touch()
        until(lambda: workspace.lines("released") == ["b"])
    workspace.reaches("Finished")
    assert (workspace.lines("where"), workspace.lines("released")) == (["a", "b"], ["b", "a"])


def test_a_node_that_joins_again_after_losing_its_folder_finds_its_old_runner(workspace):
    network = Network(workspace, nodeTimeout="5s")  # until then, it counts as another machine of that name
    network.join("a")
    workspace.put(job("j", task("t", WORK, rerunnable=False)))
    workspace.pids("pids", 1)
    state = next(workspace.path.glob("machines/nodes/a-*"))
    (runner,) = runners_of(workspace, state)
    network.nodes["a"].terminate()
    network.nodes["a"].wait()
    psutil.Process(runner).suspend()
    shutil.rmtree(state)
    run_in_runners(workspace, f"import atexit; atexit.register(open, {str(workspace.path / 'gave-way')!r}, 'w')")
    network.start("a")
    until((workspace.path / "gave-way").exists, "a second runner to exit")
    psutil.Process(runner).resume()
    until(lambda: workspace.log.count("a has joined") == 2)
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    assert (runners_of(workspace, state), len(workspace.lines("pids"))) == ([runner], 1)


def test_a_local_runner_starts_nothing_more_and_never_brings_a_deleted_state_folder_back(workspace):
    workspace.put(job("j", task("t", WORK), task("tidy", "echo >> released", type="NodeRelease"), runTime="4s"))
    workspace.serve()
    workspace.pids("pids", 1)
    workspace.kill()
    shutil.rmtree(workspace.state)
    until(lambda: not workspace.processes(), "the runner to stop the task and exit")
    assert (workspace.state.exists(), workspace.lines("released")) == (False, [])


def test_short_sub_tasks_do_not_bring_a_deleted_state_folder_back(workspace):
    command = '[ * != 150 ] || { mv "$ORCHESTRATOR_STATE" moved; kill -KILL $(cat controller); }; echo *'
    workspace.serve()
    (workspace.jobs / "controller").write_text(str(workspace.controller.pid))
    workspace.put(job("j", task("t", command, sweep="1-1000")))
    until(lambda: not workspace.processes(), "the runner to exit")
    assert ((workspace.jobs / "moved").exists(), workspace.state.exists()) == (True, False)


def test_a_local_runner_makes_its_own_folder_again_and_loses_nothing(workspace):
    workspace.put(job("j", task("t", WORK, rerunnable=False)), node("a", cores=2))
    workspace.serve()
    workspace.has_running()
    runner = workspace.runner
    shutil.rmtree(workspace.state / "runners")
    until(lambda: "Resumed" in workspace.log)
    workspace.kill()
    workspace.serve()
    workspace.put(job("next"))
    workspace.reaches("Finished", "next")
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    assert (workspace.runner, len(workspace.lines("pids"))) == (runner, 1)
