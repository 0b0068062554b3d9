"""Today's controller with a real runner of the first release, as during an upgrade."""

from contextlib import contextmanager

import psutil
import pytest

from tests.support.manifests import job, task
from tests.support.network import Network
from tests.support.releases import unpack_first_release
from tests.support.workspace import is_alive, until, wait_for_file

pytestmark = pytest.mark.slow

LASTING = task(command=f"echo $$ >> started; {wait_for_file('go')}; echo adopted", rerunnable=False)


@contextmanager
def as_first_release(workspace):
    """Makes the commands that are started meanwhile those of the first release, and gives that release's folder."""
    today = workspace.env
    workspace.env = today | unpack_first_release(workspace.path / "release")
    try:
        yield workspace.env["PYTHONPATH"]
    finally:
        workspace.env = today


def check_that_it_takes_new_work(workspace):
    """Has the runner do a sweep with node tasks and a retry, and then a failure and a cancel."""
    sweep = task("sweep", "echo {{ index }} >> swept; [ {{ index }}-{{ attempt }} != 3-1 ]", sweep="1-20", retries=1)
    release = task("tidy", "echo tidied", type="NodeRelease")
    workspace.put(job("new", task("prepare", type="NodePrep"), sweep, release))
    workspace.reaches("Finished", "new")
    assert sorted(map(int, workspace.lines("swept"))) == sorted([*range(1, 21), 3])
    assert workspace.cli("logs", "new/tidy").stdout == "tidied\n"

    workspace.put(job("frames", task(command="echo **** >> frames", sweep="-2,7-9x2")))
    workspace.reaches("Finished", "frames")
    assert sorted(workspace.lines("frames")) == ["-002", "0007", "0009"]

    workspace.put(job("failing", task(command="exit 7")))
    workspace.reaches("Failed", "failing")
    assert [(one["reason"], one["exitCode"]) for one in workspace.subtasks("failing")] == [("ExitCode", 7)]

    workspace.put(job("canceled", task(command="echo $$ > pid; exec sleep 600")))
    (pid,) = workspace.pids("pid", 1)
    workspace.cli("cancel", "canceled")
    workspace.reaches("Canceled", "canceled")
    assert not is_alive(pid)


def test_an_upgraded_controller_adopts_the_runner_and_runs_nothing_again(workspace):
    once = task("once", "echo {{ vars.word }} >> once", env={"A": "1"}, shell="sh", stdout="once.log")
    workspace.put(job("done", once, onChange="Rerun", vars={"word": "ran"}))
    workspace.put(job("j", LASTING, dependsOn="done"))
    workspace.put(job("keeper", task(command="exec sleep 600")))  # or the runner would be replaced
    with as_first_release(workspace) as release:
        workspace.serve()
        until(lambda: workspace.lines("started"), "the task")
        workspace.has_running(name="keeper")
        workspace.stop()
    runner = workspace.runner
    assert runner.environ()["PYTHONPATH"] == release

    workspace.serve()
    assert (workspace.state / "state.format-1.db").exists()
    until(lambda: "its runner is from an earlier release" in workspace.log, "the runner's hello")
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    assert workspace.cli("logs", "j").stdout == "adopted\n"
    assert len(workspace.lines("started")) == 1

    # An edit makes the controller compare the hash that it computes with the one that the first release stored.
    workspace.put(job("done", once, task("added"), onChange="Rerun", vars={"word": "ran"}))
    until(lambda: workspace.status("done")["counts"]["finished"] == 2, "the added task")
    assert workspace.reaches("Finished", "done")["conditions"] == []
    assert workspace.lines("once") == ["ran"]

    check_that_it_takes_new_work(workspace)
    later = {"outputs": ["never-made"], "wrapper": ["env"], "scratch": True, "env": {"A": {"fromFile": "a"}}}
    later["container"] = {"image": "./root"}
    for field, value in later.items():
        workspace.put(job(field, task(**{field: value})))
        until(lambda name=field: workspace.status(name).get("reason") == "NeverFits", f"{field} to keep its job off")
        assert [node["reason"] for node in workspace.json("explain", field)["nodes"]] == ["OldRunner"]
    assert workspace.runner == runner


def test_a_node_of_the_first_release_joins_and_outlives_a_restart_of_the_controller(workspace):
    network = Network(workspace, enforce=["memory", "cores"])
    network.invite("old")
    with as_first_release(workspace) as release:
        network.start("old", cores=2)
    workspace.put(job("j", LASTING))
    (pid,) = workspace.pids("started", 1)
    slot = psutil.Process(pid).parent()
    assert slot.environ()["PYTHONPATH"] == release
    limits = workspace.json("describe", "node", "old")["status"]["limits"]
    unenforced = {"method": None, "message": "not enforced: its runner is from an earlier release"}
    assert limits == {"memory": unenforced, "cores": unenforced, "cpus": []}

    workspace.stop()
    (workspace.jobs / "go").touch()
    until(lambda: not is_alive(pid), "the task to end")
    network.serve()
    workspace.reaches("Finished")
    assert workspace.cli("logs", "j").stdout == "adopted\n"
    assert len(workspace.lines("started")) == 1
    check_that_it_takes_new_work(workspace)


def test_its_node_takes_sizes_that_are_expressions_but_leaves_such_run_times_to_another(workspace):
    network = Network(workspace)
    network.invite("old")
    with as_first_release(workspace):
        network.start("old", cores=2)
    network.node_is("old", "Ready")
    work = task(command="echo $ORCHESTRATOR_NODE $ORCHESTRATOR_CORES $CCP_RUNTIME", sweep="1-2", cores="{{ index }}")
    workspace.put(job("sizes", work, runTime="1h"), job("timed", work | {"runTime": "{{ index }}m"}))
    workspace.reaches("Finished", "sizes")
    assert workspace.cli("logs", "sizes").stdout == "old 1 3600\nold 2 3600\n"
    assert [node["reason"] for node in workspace.json("explain", "timed")["nodes"]] == ["OldRunner"]
    network.join("new", cores=2)
    workspace.reaches("Finished", "timed")
    assert workspace.cli("logs", "timed").stdout == "new 1 60\nnew 2 120\n"
