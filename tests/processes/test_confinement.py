"""Exceptions planted in a real controller stop only what they are about."""

import sys

import pytest

from tests.support import workspace as workspaces
from tests.support.manifests import cluster, job, task
from tests.support.workspace import PROJECT, is_alive, until, wait_for_file

pytestmark = pytest.mark.slow


@pytest.fixture
def plant(workspace, monkeypatch):
    """Gives a function that sets the faults of every command from now on, those already running included."""
    plan = workspace.path / "plan"
    monkeypatch.setattr(workspaces, "ORCHESTRATOR", [sys.executable, "-m", "tests.support.faulty", str(plan)])
    workspace.env["PYTHONPATH"] = str(PROJECT)
    workspace.expects_faults = True

    def plant(*faults):
        (draft := plan.with_name("plan.new")).write_text("\n".join(faults))
        draft.rename(plan)

    plant()
    return plant


def counted(name):
    return job(name, task("t", f"echo {name} >> ran"))


def file_states(workspace):
    return {item["path"]: item["state"] for item in workspace.json("get", "files")["items"]}


@pytest.mark.parametrize("site", ["review", "send", "read"])
def test_a_faulty_job_stops_no_other_and_runs_once_when_it_is_edited(workspace, plant, site):
    plant(f"{site} bad")
    workspace.put(counted("bad"))
    workspace.put(counted("good"))
    workspace.serve()
    workspace.reaches("Finished", "good")
    until(lambda: file_states(workspace) == {"bad.yaml": "Invalid", "good.yaml": "Applied"})
    assert f"ZeroDivisionError: planted in {site}" in workspace.cli("get", "files").stderr
    assert (workspace.get("healthz")[0], workspace.lines("ran")) == (200, ["good"])
    plant()
    workspace.put(counted("bad") | {"metadata": {"name": "bad", "labels": {"edited": "yes"}}})
    workspace.reaches("Finished", "bad")
    assert (workspace.lines("ran"), file_states(workspace)["bad.yaml"]) == (["good", "bad"], "Applied")
    assert workspace.log.count("Traceback") <= 2


def test_a_quarantined_job_is_shown_canceled_and_tried_again_after_a_restart(workspace, plant):
    workspace.put(job("j", task("t", f"echo $$ >> pids; {wait_for_file('go')}")))
    workspace.serve()
    (pid,) = workspace.pids("pids", 1)
    plant("review j")
    workspace.kill()
    workspace.serve()
    until(lambda: workspace.status()["reason"] == "InternalError")
    assert workspace.json("status")["quarantinedJobs"] == ["j"]
    assert "orchestrator requeue j" in workspace.cli("explain", "j").stdout
    assert "planted in review" in workspace.cli("plan", "jobs", status=1).stderr
    assert is_alive(pid)
    workspace.cli("cancel", "j")
    workspace.reaches("Canceled")
    assert not is_alive(pid)
    plant()
    workspace.kill()
    workspace.serve()
    (workspace.jobs / "go").touch()
    workspace.cli("resume", "j")
    workspace.reaches("Finished")
    assert [attempt["reason"] for attempt in workspace.json("describe", "job", "j/t")["attempts"]] == [
        "Canceled",
        "Succeeded",
    ]


def test_faults_beside_the_loop_are_logged_once_and_work_goes_on(workspace, plant):
    plant("hook any", "purge any")
    workspace.serve()
    for name in ("a", "b"):
        workspace.put(counted(name))
        workspace.reaches("Finished", name)
    assert [
        workspace.log.count(f"InternalError: ZeroDivisionError: planted in {site}") for site in ("hook", "purge")
    ] == [1, 1]


def test_a_filter_that_cannot_be_called_refuses_only_that_job(workspace, plant):
    plant("filter bad")
    workspace.put(cluster(submissionFilter={"command": "/bin/true"}), counted("bad"), counted("good"))
    workspace.serve()
    workspace.reaches("Finished", "good")
    assert "planted in filter" in workspace.reaches("Failed", "bad")["message"]


def test_a_fault_in_the_scan_is_shown_and_commands_still_work(workspace, plant):
    plant("scan any")
    workspace.put(counted("file"))
    workspace.serve()
    workspace.cli("submit", "--name", "j", "--", "true")
    workspace.reaches("Finished")
    until(lambda: "planted in scan" in workspace.json("status")["folderNotice"])
    plant()
    workspace.reaches("Finished", "file")


def test_a_fault_that_nothing_explains_is_trouble_until_it_passes(workspace, plant):
    plant("everything any")
    workspace.put(counted("j"))
    workspace.serve()
    until(lambda: workspace.cli("status", status=None).returncode == 0)
    assert "planted in everything" in workspace.json("status")["controller"]["trouble"]
    assert "planted in everything" in workspace.cli("cancel", "j", status=1).stderr
    assert (workspace.get("healthz")[0], "saved again" in workspace.log) == (503, False)
    plant()
    workspace.reaches("Finished")
    assert (workspace.get("healthz")[0], workspace.lines("ran")) == (200, ["j"])


def test_a_job_that_cannot_be_shown_hides_no_other(workspace, plant):
    workspace.put(counted("bad"), counted("good"))
    workspace.serve()
    workspace.reaches("Finished", "good")
    plant("job-view bad", "status-view any")
    assert "good" in workspace.cli("get", "jobs").stdout
    for listing in (workspace.json("get", "jobs"), workspace.get("api/v1/jobs")[1]):
        bad, good = (item["status"] for item in listing["items"])
        assert ("planted in job-view" in bad["conditions"][0]["message"], good["conditions"]) == (True, [])
        assert bad.keys() >= good.keys()
    status, refusal = workspace.get("api/v1/status")
    assert (status, "planted in status-view" in refusal["message"]) == (500, True)
    workspace.cli("rerun", "good")
