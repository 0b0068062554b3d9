"""Upgrades from a real install of the first release, one machine at a time, with tasks running."""

import subprocess
from contextlib import contextmanager

import psutil
import pytest

from orchestrator.host import installation
from orchestrator.model.versions import FIRST_RELEASE
from tests.support import workspace as workspaces
from tests.support.manifests import job, task
from tests.support.network import Network
from tests.support.releases import Installation, build_first_release, build_wheel
from tests.support.workspace import PATIENCE, PROJECT, is_alive, until, wait_for_file

pytestmark = pytest.mark.slow

# Each sub-task writes down its index and its runner, which is its slot's parent.
NOTE = 'echo "$ORCHESTRATOR_JOB {{ index }} $(ps -o ppid= -p $PPID)" >> ledger'


@pytest.fixture(scope="module")
def first_wheel(tmp_path_factory):
    return build_first_release(tmp_path_factory.mktemp("first"))


@pytest.fixture(scope="module")
def present_wheel(tmp_path_factory):
    return build_wheel(PROJECT, tmp_path_factory.mktemp("present"))


@pytest.fixture
def machine(workspace, first_wheel):
    return Installation(workspace.path / "venv", first_wheel)


@contextmanager
def on(machine):
    """Makes the commands that are started meanwhile those of an installation."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workspaces, "ORCHESTRATOR", machine.command)
        yield


def gated(name, count, *others):
    """A sweep that cannot run twice, and whose sub-tasks each wait for a file of their own, or for `NAME.all`."""
    gate = f"until [ -e {name}.{{{{ index }}}} -o -e {name}.all ]; do sleep 0.02; done"
    return job(name, task(command=f"{NOTE}; {gate}", sweep=f"1-{count}", rerunnable=False), *others)


def let(workspace, *names):
    for name in names:
        (workspace.jobs / name).touch()


def runners(workspace, name, count):
    """Waits for so many of a job's sub-tasks to start, and returns the runner of each by its index."""

    def entries():
        return [tuple(map(int, line.split()[1:])) for line in workspace.lines("ledger") if line.split()[0] == name]

    until(lambda: len(entries()) >= count, f"{count} sub-tasks of {name}")
    assert sorted(index for index, _ in entries()) == list(range(1, count + 1)), "each runs once"
    return dict(entries())


def restart_agent(network, machine, cores):
    network.nodes["n"].terminate()
    network.nodes["n"].wait(PATIENCE)
    joins = network.workspace.log.count("n has joined")
    with on(machine):
        network.start("n", cores)
    until(lambda: network.workspace.log.count("n has joined") > joins, "the agent")


def shown(workspace):
    (node,) = workspace.json("get", "nodes")["items"]
    return node["status"]["version"], node["status"]["agentVersion"]


def upgrade_a_busy_controller(workspace, machine, cores):
    """Lets the first release fill its local node with the job `j`, and takes over from it. Returns its runner."""
    with on(machine):
        workspace.serve(cores=cores)
    old = runners(workspace, "j", cores)[1]
    workspace.stop()
    workspace.serve(cores=cores)
    until(lambda: shown(workspace) == (FIRST_RELEASE, None), "the old runner")
    return old


def test_the_controller_first_and_then_a_node_that_is_never_without_queued_work(workspace, machine, present_wheel):
    with on(machine):
        network = Network(workspace)
        network.join("n", cores=1)
    workspace.put(gated("j", 40))
    old = runners(workspace, "j", 1)[1]

    workspace.stop()
    network.serve()
    until(lambda: shown(workspace) == (FIRST_RELEASE, FIRST_RELEASE), "the old node")
    assert "upgrade the node and restart it" in workspace.cli("get", "nodes").stdout
    let(workspace, "j.1")
    runners(workspace, "j", 2)

    machine.upgrade(present_wheel)
    let(workspace, "j.2")  # the old agent and runner go on, although their files are gone
    assert set(runners(workspace, "j", 3).values()) == {old}
    restart_agent(network, machine, cores=1)
    present = installation.version()
    until(lambda: shown(workspace) == (FIRST_RELEASE, present), "the new agent")
    assert f"{FIRST_RELEASE} (agent {present})" in workspace.cli("get", "nodes").stdout
    checks = {one["check"]: one for one in workspace.json("doctor")["items"] if one["subject"] == "n"}
    assert (checks["version"]["result"], checks["clock"]["result"]) == ("warning", "skipped")
    assert is_alive(old)

    let(workspace, "j.all")
    assert workspace.reaches("Finished")["counts"]["finished"] == 40
    assert [index for index, runner in runners(workspace, "j", 40).items() if runner == old] == [1, 2, 3]
    assert not is_alive(old)
    assert shown(workspace) == (present, present)
    assert {one["attempts"] for one in workspace.subtasks()} == {1}


def test_a_node_first_under_the_first_controller(workspace, machine, first_wheel, present_wheel):
    head = Installation(workspace.path / "head", first_wheel)
    with on(head):
        network = Network(workspace)
        network.invite("n")
    with on(machine):
        network.start("n", cores=2)
    prepare = task("prepare", "sleep 600 & echo $! > daemon", type="NodePrep")
    workspace.put(gated("j", 4, prepare, task("tidy", "echo tidied >> tidied", type="NodeRelease")))
    old = runners(workspace, "j", 2)[1]

    machine.upgrade(present_wheel)
    restart_agent(network, machine, cores=2)
    let(workspace, "j.1", "j.2")
    assert set(runners(workspace, "j", 4).values()) == {old}
    assert is_alive(*workspace.pids("daemon", 1))
    workspace.put(gated("next", 20))
    let(workspace, "j.3")
    let(workspace, "j.4", "next.all")
    workspace.reaches("Finished")
    workspace.reaches("Finished", "next")
    runners(workspace, "next", 20)
    until(lambda: not is_alive(old), "the old runner to go")
    assert workspace.lines("tidied") == ["tidied"]

    workspace.put(gated("last", 10))
    (new,) = set(runners(workspace, "last", 2).values())
    with on(head):
        assert workspace.json("get", "nodes")["items"][0]["status"]["state"] == "Online"
    refusal = workspace.json("doctor", "--nodes")["items"]
    assert [one["result"] for one in refusal if one["check"] == "task"] == ["skipped"]  # it would notify people

    head.upgrade(present_wheel)
    workspace.stop()
    joins = workspace.log.count("n has joined")
    with on(head):
        network.serve()
    until(lambda: workspace.log.count("n has joined") > joins, "the node")
    let(workspace, "last.all")
    workspace.reaches("Finished", "last")
    assert set(runners(workspace, "last", 10).values()) == {new}
    assert shown(workspace) == (installation.version(), installation.version())


def test_a_local_runner_stays_for_what_a_node_prep_left_and_then_goes(workspace, machine):
    workspace.put(gated("j", 3, task("prepare", "sleep 600 & echo $! >> daemon", type="NodePrep")))
    old = upgrade_a_busy_controller(workspace, machine, cores=1)
    workspace.put(gated("next", 5))
    workspace.cli("sync")

    let(workspace, "j.1", "j.2", "next.all")
    assert set(runners(workspace, "j", 3).values()) == {old}
    (daemon,) = workspace.pids("daemon", 1)
    assert is_alive(daemon)
    let(workspace, "j.3")
    workspace.reaches("Finished", "next")
    assert old not in runners(workspace, "next", 5).values()
    assert not is_alive(old)
    assert shown(workspace) == (installation.version(), None)


def test_a_node_whose_subtasks_overlap_keeps_its_runner_until_it_is_drained(workspace, machine):
    workspace.put(gated("j", 8))
    old = upgrade_a_busy_controller(workspace, machine, cores=2)
    let(workspace, "j.1")
    assert runners(workspace, "j", 3)[3] == old

    (name,) = workspace.node_reasons()
    workspace.cli("node", "offline", name)
    let(workspace, "j.all")
    until(lambda: shown(workspace) == (installation.version(), None), "the new runner")
    workspace.cli("node", "online", name)
    workspace.reaches("Finished")
    assert sorted(index for index, runner in runners(workspace, "j", 8).items() if runner == old) == [1, 2, 3]


@pytest.mark.parametrize("starter", ["serve", "run"])
def test_builds_with_the_same_number_are_told_apart(workspace, present_wheel, starter):
    machine = Installation(workspace.path / "venv", present_wheel)
    manifest = workspace.put(job("j", task(command=f"{NOTE}; {wait_for_file('go')}", sweep="1-2", rerunnable=False)))
    with on(machine):
        if starter == "serve":
            workspace.serve(cores=1)
        else:
            workspace.controller = workspace.start("run", manifest, "--cores", 1, stdout=subprocess.DEVNULL)
    old = runners(workspace, "j", 1)[1]
    workspace.kill()

    (module,) = workspace.path.glob("venv/lib/*/site-packages/orchestrator/node/runner.py")
    module.write_text(module.read_text() + "# a later build\n")
    with on(machine):
        workspace.serve(cores=1)
    later = until(lambda: workspace.json("status", status=None)["controller"])["version"]
    assert later != installation.version()
    assert psutil.Process(old) == workspace.runner
    let(workspace, "go")
    workspace.reaches("Finished")
    assert runners(workspace, "j", 2)[2] != old
    assert shown(workspace) == (later, None)
