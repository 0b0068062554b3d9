"""Restoring a real backup, with real runners that tell the controller what has run since."""

import shutil

import pytest

from tests.support.manifests import cluster, job, task
from tests.support.network import Network
from tests.support.workspace import until, wait_for_file

PAY = job(
    "j",
    task(
        "t", f"echo * >> ledger; echo paid *; ((* != 4)) || {{ {wait_for_file('go')}; }}", sweep="1-6", rerunnable=False
    ),
)
EACH_ONCE = [str(index) for index in range(1, 7)]


def report_of(workspace):
    """Waits until every node has reported."""

    def settled():
        report = workspace.json("recover")
        return report["nodes"] and all(node["state"] != "Awaited" for node in report["nodes"]) and report

    return until(settled, "the nodes' reports")


def lose_database(workspace):
    workspace.kill()
    for path in workspace.state.glob("state.db*"):
        path.unlink()


def test_a_job_that_came_after_the_backup_goes_on_where_it_was_with_its_logs(workspace):
    workspace.put(job("first"))
    workspace.serve(cores=1)
    workspace.reaches("Finished", "first")
    workspace.cli("backup", "b.tar.gz")
    workspace.put(PAY)
    until(lambda: len(workspace.lines("ledger")) == 4)
    lose_database(workspace)
    workspace.cli("restore", "b.tar.gz")
    assert "No work is in doubt" not in workspace.cli("recover").stderr  # no node has been asked
    workspace.serve(cores=1)
    report = report_of(workspace)
    [learned] = report["learned"]
    assert (learned["name"], learned["succeeded"], learned["adopted"], report["items"]) == ("j", 3, 1, [])
    assert learned["id"] > 100_000
    assert "first joined after the backup may be missing" in workspace.cli("recover").stderr
    assert "No work is in doubt." in workspace.cli("recover", "--confirm").stderr
    (workspace.jobs / "go").touch()
    workspace.reaches("Finished")
    assert workspace.lines("ledger") == EACH_ONCE
    assert [workspace.cli("logs", f"j/t/{index}").stdout for index in (2, 4, 6)] == ["paid 2\n", "paid 4\n", "paid 6\n"]
    workspace.stop()
    workspace.serve(cores=1)
    assert workspace.json("recover")["hold"] is None


def test_when_the_nodes_records_are_lost_too_work_that_is_not_rerunnable_waits_to_be_asked(workspace):
    (workspace.jobs / "go").touch()
    workspace.run(job("first"))
    workspace.cli("backup", "b.tar.gz")
    workspace.run(PAY)
    until(lambda: not workspace.processes())
    shutil.rmtree(workspace.state)
    workspace.cli("restore", "b.tar.gz")
    workspace.put(job("plain"))
    workspace.serve()
    assert [node["state"] for node in report_of(workspace)["nodes"]] == ["Incomplete"]
    workspace.cli("recover", "--confirm")
    workspace.reaches("Finished", "plain")
    workspace.reaches("Failed")
    assert ({one["reason"] for one in workspace.subtasks()}, len(workspace.lines("ledger"))) == ({"InDoubt"}, 6)
    workspace.cli("requeue", "j/t/2")
    until(lambda: workspace.lines("ledger")[6:] == ["2"])


@pytest.mark.slow
def test_a_node_that_joins_again_keeps_the_logs_of_learned_attempts(workspace):
    network = Network(workspace)
    network.join("a")
    workspace.cli("backup", "b.tar.gz")
    workspace.put(job("j", task(command="echo paid")))
    workspace.reaches("Finished")
    lose_database(workspace)
    workspace.cli("restore", "b.tar.gz")
    network.serve()
    report_of(workspace)
    workspace.cli("recover", "--confirm")
    workspace.stop()
    network.serve()
    workspace.put(job("next"))
    workspace.reaches("Finished", "next")  # so the node has obeyed all that it was told when it joined
    assert workspace.cli("logs", "j").stdout == "paid\n"


def test_the_logs_of_a_lost_job_are_purged_after_the_history_retention(workspace):
    workspace.run(job("first"))
    workspace.cli("backup", "b.tar.gz")
    (workspace.state / "state.db").unlink()
    lost = [workspace.state / "logs/7", workspace.state / "fetched-logs/8"]
    for folder in lost:
        folder.mkdir(parents=True)
    workspace.cli("restore", "b.tar.gz")
    workspace.put(cluster(historyRetention="1s"))
    workspace.serve()
    report_of(workspace)
    assert all(folder.exists() for folder in lost)
    workspace.cli("recover", "--confirm")
    until(lambda: not any(folder.exists() for folder in lost), "the purge")


@pytest.mark.slow
def test_a_node_whose_invitation_was_first_used_after_the_backup_is_awaited(workspace):
    network = Network(workspace)
    workspace.cli("backup", "b.tar.gz")
    network.invite("unused")
    network.join("late")
    network.nodes["late"].terminate()
    lose_database(workspace)
    workspace.cli("restore", "b.tar.gz")
    network.serve()
    assert workspace.json("recover")["nodes"] == [{"name": "late", "state": "Awaited"}]
    network.start("late")
    assert report_of(workspace)["nodes"] == [{"name": "late", "state": "Reported"}]
