"""Tasks on a Windows node: running, stopping and adopting them. `.ci/run` runs this file."""

import json

import pytest

from tests.support.manifests import job, node, task
from tests.support.workspace import until
from tests.windows.machine import PYTHON
from tests.windows.work import ended, is_up, on_windows, waiter


def test_the_node_reports_its_system_and_account(workspace):
    (status,) = [one["status"] for one in workspace.json("get", "nodes")["items"] if one["metadata"]["name"] == "pc"]
    assert (status["os"], status["version"]) == ("Windows", workspace.json("status")["controller"]["version"])
    assert f"where every task runs as {status['account']}" in workspace.cli("describe", "node", "pc").stdout


def test_a_sweep_runs_through_cmd_in_the_mapped_folder(workspace):
    ended(workspace, on_windows("sweep", task(command="echo * %Orchestrator_Index% %CD%", sweep="1-40")))
    assert workspace.cli("logs", "sweep").stdout == "".join(f"{n} {n} S:\\\n" for n in range(1, 41))
    assert workspace.cli("logs", "sweep/t/7", "--tail", 1).stdout == "7 7 S:\\\n"


def test_exit_codes_have_a_sign(workspace):
    crash = [PYTHON, "-c", "import os; os._exit(-1073741819)"]
    tasks = task("valid", "exit -1", validExitCodes=[-1]), task("invalid", "exit -1"), task("crash", crash)
    results = ended(workspace, on_windows("codes", *tasks), "Failed")
    assert [(one["state"], one["exitCode"]) for one in results] == [
        ("Finished", -1),
        ("Failed", -1),
        ("Failed", -1073741819),
    ]
    assert "exited with code -1073741819 (0xC0000005)" in results[2]["message"]


def test_cancel_asks_first_and_then_kills_escaped_grandchildren(site, workspace):
    workspace.put(on_windows("cancel", waiter("cancel", "stubborn", "escape")))
    is_up(workspace, "cancel")
    is_up(workspace, "cancel-escaped")
    assert len(site.machine.processes("wait.py")) == 2
    workspace.cli("cancel", "cancel")
    until((workspace.jobs / "cancel.stopping").exists, "the console event")
    workspace.reaches("Canceled", "cancel")
    until(lambda: not site.machine.processes("wait.py"), "the tree to be gone", patience=5)


def test_a_task_outlives_a_killed_agent_and_runs_once(site, workspace):
    workspace.put(on_windows("adopted", waiter("adopted")))
    is_up(workspace, "adopted")
    site.kill_agent()
    site.start_agent()
    assert workspace.status("adopted")["state"] == "Running"
    (workspace.jobs / "adopted.go").touch()
    workspace.reaches("Finished", "adopted")
    assert (len(workspace.lines("adopted.up")), workspace.cli("logs", "adopted").stdout) == (1, "went\n")


def test_a_result_waits_in_the_spool_for_the_agent(site, workspace):
    workspace.put(on_windows("spooled", waiter("spooled", rerunnable=False)))
    is_up(workspace, "spooled")
    site.kill_agent()
    (workspace.jobs / "spooled.go").touch()
    until(lambda: not site.machine.processes("wait.py"), "the task to end")
    site.start_agent()
    workspace.reaches("Finished", "spooled")


def test_the_node_rejoins_a_killed_controller_after_a_second_agent_was_refused(site, workspace):
    workspace.put(on_windows("rejoined", waiter("rejoined", rerunnable=False)))
    is_up(workspace, "rejoined")
    said = site.machine.cli("node", "join", r"T:\pc.join", "--state", r"T:\state", status=1)
    assert "already runs the node pc" in said
    workspace.kill()
    (workspace.jobs / "rejoined.go").touch()
    site.serve()
    workspace.reaches("Finished", "rejoined")
    assert len(workspace.lines("rejoined.up")) == 1


@pytest.mark.parametrize("victim", ["host.windows.helper", "orchestrator.node"])
def test_a_tree_dies_with_its_slot_or_its_runner(site, workspace, victim):
    workspace.put(on_windows(victim, waiter(victim, "escape", rerunnable=False)))
    is_up(workspace, victim)
    is_up(workspace, f"{victim}-escaped")
    for process in site.machine.processes(victim):
        if "wait.py" not in " ".join(process.cmdline()):
            process.kill()
    workspace.reaches("Failed", victim)
    assert workspace.subtasks(victim)[0]["reason"] == "NodeLost"
    until(lambda: not site.machine.processes("wait.py"), "the tree to be gone", patience=5)
    site.node_is("pc", "Ready")


def test_what_a_node_prep_starts_lasts_until_after_the_release(site, workspace):
    check = [PYTHON, "-c", "import psutil; psutil.Process(int(open('prep.up').read())); open('released', 'w')"]
    prep = f"start /b {PYTHON} wait.py prep"
    tasks = task("prep", prep, type="NodePrep"), waiter("work"), task("release", check, type="NodeRelease")
    workspace.put(on_windows("per-node", *tasks))
    is_up(workspace, "prep")
    is_up(workspace, "work")
    (workspace.jobs / "work.go").touch()
    workspace.reaches("Finished", "per-node")
    assert (workspace.jobs / "released").exists()
    until(lambda: not site.machine.processes("wait.py"), "the NodePrep's process to be gone")


def test_one_job_has_tasks_on_both_systems(site, workspace):
    site.join("linux")
    workspace.put(node("linux", local=False))
    source = str(workspace.jobs / "mixed/first.txt")
    tasks = [
        task("first", "echo one > mixed/first.txt", outputs=["mixed/first.txt"]),
        task("second", "type {{ vars.source | path }}", os="Windows", dependsOn="first", inputs=[source, "mixed"])
        | {"stdout": str(workspace.jobs / "second/out.txt"), "outputs": [r"second\out.txt"]},
        task("third", "cat second/out.txt", dependsOn="second"),
    ]
    results = ended(workspace, job("mixed", *tasks, vars={"source": source}))
    assert [one["node"] for one in results] == ["linux", "pc", "linux"]
    assert workspace.cli("logs", "mixed/third").stdout == workspace.cli("logs", "mixed/second").stdout == "one\n"
    assert r"type S:\mixed\first.txt" in workspace.cli("describe", "job", "mixed/second/1").stdout
    assert "outdated" not in workspace.cli("check", "mixed").stdout.replace("nothing is outdated", "")
    (workspace.jobs / "mixed/first.txt").write_text("two\n")
    assert "has changed" in json.dumps(workspace.json("check", "mixed", status=None))
