"""A state folder that is missing, damaged, out of date or full, with real processes."""

import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress

import pytest

from tests.support.manifests import job, task
from tests.support.network import Network
from tests.support.workspace import PATIENCE, is_alive, until, wait_for_file

pytestmark = pytest.mark.slow

PAY = job("j", task("t", "echo * >> ran; echo paid", sweep="1-4", rerunnable=False))


def back_up(workspace):
    with closing(sqlite3.connect(workspace.state / "state.db")) as database:
        database.backup(backup := sqlite3.connect(path := workspace.path / "backup.db"))
        backup.close()
    return path


def replace_database(workspace, other=None):
    for path in workspace.state.glob("state.db*"):
        path.unlink()
    if other:
        shutil.copy(other, workspace.state / "state.db")


def zero_table(workspace, table):
    with closing(sqlite3.connect(workspace.state / "state.db")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,)).fetchone()
    with open(workspace.state / "state.db", "r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))


@pytest.mark.parametrize("evidence", ["watermark", "logs", "runners"])
def test_any_one_kind_of_evidence_holds_a_state_whose_database_is_gone(workspace, evidence):
    workspace.run(PAY)
    replace_database(workspace)
    for name in {"watermark", "logs", "runners"} - {evidence}:
        subprocess.run(["rm", "-r", workspace.state / name], check=True)
    assert workspace.json("recover")["hold"]["findings"]
    assert "recovery hold" in workspace.cli("status", status=3).stdout
    assert "recovery hold" in workspace.cli("plan", "jobs").stderr
    assert "may leave jobs out" in workspace.cli("recover", "--confirm", status=1).stderr
    is_learned = evidence == "runners"  # their folders have the work logs
    held = workspace.run(PAY, status=0 if is_learned else 1)
    assert ("Finished" if is_learned else "orchestrator recover") in held.stderr
    assert len(workspace.lines("ran")) == 4
    workspace.cli("recover", "--confirm")
    assert len(workspace.lines("ran")) == 4
    workspace.run(PAY, status=0 if is_learned else 1)
    assert {one["reason"] for one in workspace.subtasks()} == {"Succeeded" if is_learned else "InDoubt"}
    assert (len(workspace.lines("ran")), workspace.json("recover")["hold"]) == (4, None)


def test_after_a_run_the_database_file_alone_holds_the_state(workspace):
    workspace.run(PAY)
    (copy := workspace.path / "copy").mkdir()
    (copy / "state.db").write_bytes((workspace.state / "state.db").read_bytes())
    assert "Finished" in workspace.cli("get", "jobs", "--state", str(copy)).stdout
    assert sum(path.stat().st_size for path in workspace.state.glob("state.db-wal")) == 0


def test_a_database_that_was_emptied_is_held_too(workspace):
    workspace.run(PAY)
    (workspace.state / "state.db").write_bytes(b"")
    workspace.run(job("new"), status=1)
    assert workspace.status("new")["reason"] == "RecoveryHold"


def test_a_restored_database_is_held_and_says_why_everywhere(workspace):
    workspace.put(PAY | {"spec": PAY["spec"] | {"desiredState": "Held"}})
    workspace.serve()
    workspace.reaches("Queued")
    backup = back_up(workspace)
    workspace.put(PAY)
    workspace.reaches("Finished")
    workspace.stop()
    replace_database(workspace, backup)
    shutil.rmtree(workspace.state / "runners")  # or the job would be known to have finished
    for _ in range(2):  # the hold outlasts a restart
        workspace.serve()
        until(lambda: workspace.status()["reason"] == "RecoveryHold")
        until(lambda: workspace.cli("status", status=None).returncode == 0)
        assert "restored from a backup" in workspace.cli("status").stdout
        assert workspace.get("healthz") == (503, {"status": "trouble", "reason": "RecoveryHold"})
        workspace.kill()
    assert "RecoveryHold: recovery hold" in workspace.log
    workspace.serve()
    until(lambda: workspace.cli("sync", status=None).returncode == 0)
    (item,) = workspace.get("api/v1/recovery")[1]["items"]
    assert (item["name"], item["subTasks"], item["notRerunnable"]) == ("j", 4, 4)
    workspace.cli("finish", "j")
    workspace.put(job("new"))
    workspace.cli("recover", "--confirm")
    workspace.reaches("Finished", "new")
    assert (Counter(workspace.lines("ran")), workspace.get("healthz")[0]) == (dict.fromkeys("1234", 1), 200)


def test_putting_the_right_database_back_ends_the_hold(workspace):
    workspace.run(job("early"))
    stale = back_up(workspace).rename(workspace.path / "stale.db")
    workspace.run(PAY)
    right = back_up(workspace)
    replace_database(workspace, stale)
    workspace.run(PAY, status=None)  # it ends as Finished if the runner's work log is read first
    assert workspace.json("recover")["hold"]
    replace_database(workspace, right)
    workspace.run(PAY)
    assert workspace.json("recover")["hold"] is None
    assert (len(workspace.lines("ran")), workspace.cli("logs", "j").stdout) == (4, "paid\n" * 4)


def test_a_whole_state_folder_that_is_restored_is_given_away_by_a_node_which_keeps_its_logs(workspace):
    network = Network(workspace)
    network.join("far")
    workspace.stop()
    shutil.copytree(workspace.state, workspace.path / "copy")
    network.serve()
    workspace.put(PAY)
    workspace.reaches("Finished")
    workspace.stop()
    shutil.rmtree(workspace.state)
    (workspace.path / "copy").rename(workspace.state)
    network.serve()
    network.node_is("far", "RecoveryHold")
    assert "node far" in workspace.cli("recover").stderr
    (pack,) = workspace.path.glob("machines/**/pack.logs")
    assert len(pack.read_text().splitlines()) == len(workspace.lines("ran")) == 4
    workspace.cli("recover", "--confirm")
    workspace.put(job("new"))
    workspace.reaches("Finished", "new")
    assert (workspace.status()["state"], len(workspace.lines("ran"))) == ("Finished", 4)


@pytest.mark.parametrize("damage", ["a page", "the header"])
def test_a_damaged_database_is_named_at_start_and_stays_named_until_it_is_replaced(workspace, damage):
    workspace.run(PAY)
    backup = back_up(workspace)
    if damage == "a page":
        zero_table(workspace, "attempts")
    else:
        (workspace.state / "state.db").write_bytes(b"not a database" * 1000)
    for command in (["serve", "jobs", "--http", "off"], ["status"], ["run", "jobs"]):
        done = workspace.cli(*command, status=None)
        assert (done.returncode != 0, "is damaged" in done.stderr) == (True, True), done.stderr
        assert "orchestrator restore FILE" in done.stderr
    replace_database(workspace, backup)
    workspace.run(PAY)
    assert ("damaged" in workspace.cli("status", status=3).stderr, len(workspace.lines("ran"))) == (False, 4)


def test_damage_that_a_running_controller_meets_stops_it_and_stays_named(workspace):
    workspace.run(PAY)
    workspace.serve()
    until(lambda: workspace.cli("sync", status=None).returncode == 0)
    zero_table(workspace, "attempts")
    workspace.cli("submit", "--", "true", status=None)
    until(lambda: "is damaged" in workspace.log)
    for _ in range(3):
        assert "is damaged" in workspace.cli("submit", "--", "touch started", status=1).stderr
        assert "is damaged" in workspace.cli("status").stdout
    assert (workspace.get("healthz")[0], workspace.log.count("is damaged")) == (503, 1)
    assert "again" not in workspace.log.replace("and start again", "")


@pytest.mark.parametrize("victim", [".", "controller.lock", "state.db", "a replaced folder"])
def test_a_controller_whose_state_is_taken_away_starts_nothing_more_and_exits(workspace, victim):
    workspace.put(job("j", task("first", wait_for_file("go")), task("second", "touch started", dependsOn="first")))
    workspace.serve()
    workspace.has_running()
    if victim == "a replaced folder":
        workspace.state.rename(old := workspace.path / "old")
        shutil.copytree(old, workspace.state, ignore=shutil.ignore_patterns("*.sock"))
    else:
        subprocess.run(["rm", "-r", (workspace.state / victim).resolve()], check=True)
    (workspace.jobs / "go").touch()
    assert workspace.controller.wait(PATIENCE) == 1
    until(lambda: not workspace.processes(), "the runner to exit")
    assert ("has been deleted or replaced" in workspace.log, (workspace.jobs / "started").exists()) == (True, False)


def test_run_gives_up_when_its_state_is_deleted(workspace):
    process = workspace.start("run", workspace.put(job("j", task("t", f"echo >> ran; {wait_for_file('go')}"))))
    workspace.has_running()
    # Deleting it in place would race with the files that its runner makes.
    shutil.rmtree(workspace.state.rename(workspace.path / "deleted"), ignore_errors=True)
    assert process.wait(PATIENCE) == 1
    assert ("has been deleted or replaced" in workspace.log, len(workspace.lines("ran"))) == (True, 1)


def test_a_second_controller_with_a_state_of_its_own_may_not_serve_the_same_folder(workspace):
    first = workspace.serve()
    refusal = workspace.cli("serve", "jobs", "--http", "off", "--state", workspace.path / "other", status=1).stderr
    assert f"process {first.pid} already serves" in refusal
    served, ignored = workspace.put(PAY, path="deep/pay.yaml"), workspace.put(job("draft"), path=".drafts/draft.yaml")
    assert "would run twice" in workspace.cli("run", served, "--state", workspace.path / "other", status=1).stderr
    workspace.cli("run", ignored, "--state", workspace.path / "other")


def test_a_backup_that_is_restored_into_the_open_database_stops_the_controller_and_is_held(workspace):
    workspace.serve()
    until(lambda: workspace.cli("sync", status=None).returncode == 0)
    backup = back_up(workspace)
    workspace.put(PAY)
    workspace.reaches("Finished")
    with closing(sqlite3.connect(backup)) as old, closing(sqlite3.connect(workspace.state / "state.db")) as database:
        old.backup(database)
    assert workspace.controller.wait(PATIENCE) == 1
    workspace.run(PAY, status=None)  # it ends as Finished if the runner's work log is read first
    assert workspace.json("recover")["hold"]
    assert len(workspace.lines("ran")) == 4


def test_a_runner_whose_folder_has_gone_before_it_starts_says_so(tmp_path):
    folder = tmp_path / "state/runners/here"
    done = subprocess.run([sys.executable, "-m", "orchestrator.node", folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"{folder} was deleted while its runner was starting\n")


def test_a_task_that_keeps_the_disk_full_can_be_canceled(workspace, small_disk):
    flood = "echo $$ > pid; trap '' TERM; while :; do head -c 100000 /dev/zero 2> /dev/null || touch full; done"
    workspace.put(job("j", task("t", flood)))
    workspace.serve()
    until((workspace.jobs / "full").exists)
    until(lambda: "disk is full" in workspace.cli("status").stdout)
    assert "disk is full" in workspace.cli("modify", "j", "--progress", 1, status=1).stderr
    workspace.cli("cancel", "j", "--force")
    workspace.reaches("Canceled")
    assert not is_alive(workspace.pids("pid", 1)[0])


def test_results_do_not_use_up_the_room_that_a_cancel_needs(workspace, small_disk):
    one_by_one = "until [ -e go-* ]; do sleep 0.2; done; touch go-{{ index + 1 }}"
    workspace.put(
        job("long", task("t", "echo $$ > pid; exec sleep 1000")), job("j", task("t", one_by_one, sweep="1-30"))
    )
    workspace.serve(cores=31)
    workspace.has_running(30)
    with suppress(OSError), open(small_disk / "filler", "ab", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    until(lambda: "disk is full" in workspace.log)
    (workspace.jobs / "go-1").touch()
    until((workspace.jobs / "go-31").exists)
    workspace.cli("cancel", "long")
    until(lambda: not is_alive(workspace.pids("pid", 1)[0]))
    assert 0 < workspace.status()["counts"]["finished"] < 30
    (small_disk / "filler").unlink()
    workspace.reaches("Finished")
    workspace.reaches("Canceled", "long")
