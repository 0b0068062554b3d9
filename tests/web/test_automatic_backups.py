"""The Cluster's `backup`, with a real controller."""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import datetime

import psutil
import pytest

from orchestrator.backup.archive import verify_archive
from orchestrator.backup.rotation import delete_oldest
from orchestrator.backup.writing import write_backup
from orchestrator.controller.backups import due_time
from orchestrator.model.backups import AutomaticBackups, Backup, BackupOrder
from orchestrator.model.spec.cluster_settings import BackupSpec
from orchestrator.store.backup_records import last_good_backup
from tests.support.manifests import cluster, job, read, text_of
from tests.support.workspace import PROJECT, until

# Stands in for a mount that hangs: while the file `hang` exists, making the folder for backups never returns.
HANGING = """
import os, sys, threading

def hang(event, arguments):
    if event == "os.mkdir" and str(arguments[0]).endswith("/backups") and os.path.exists({flag!r}):
        threading.Event().wait()

sys.addaudithook(hang)
"""


def shown(workspace):
    return workspace.get("api/v1/status")[1]["backup"] or {}


def serve(workspace):
    workspace.serve()
    until(lambda: workspace.cli("sync", status=None).returncode == 0)


def backup_processes(workspace):
    found = []
    for process in workspace.processes():
        with suppress(psutil.NoSuchProcess):  # which a zombie counts as
            found += [process] if "orchestrator.backup" in process.cmdline() else []
    return found


@pytest.mark.parametrize(
    ("now", "to", "due"),
    [(1010, "/b", 1100), (1150, "/b", 1100), (1570, "/b", 1500), (900, "/b", 900), (1010, "/c", 1010)],
)
def test_backups_are_due_in_the_rhythm_of_the_first(now, to, due):
    record = AutomaticBackups("s", Backup(1007, "/b/file", 1), last_due_at=1000)
    assert due_time(record, BackupSpec(100, 7, to, False, "/jobs"), now) == due


@pytest.mark.parametrize("settings", [{}, {"to": ""}, {"to": "b", "keep": 0}, {"to": "b", "every": 0}])
def test_settings_that_cannot_work_are_invalid(settings):
    assert [entry.severity for entry in read(text_of(cluster(backup=settings))).diagnostics] == ["error"]


def test_the_plan_says_what_becomes_of_backups(workspace):
    workspace.put(cluster(backup={"to": "/b", "every": "6h"}))
    assert "a backup goes to /b every 6h, keeping the newest 7" in workspace.cli("plan", "jobs").stdout
    (workspace.path / "new").mkdir()
    (workspace.path / "new/cluster.yaml").write_text(text_of(cluster()))
    assert "automatic backups stop" in workspace.cli("plan", "new", "--against", "jobs").stdout


def test_only_the_oldest_of_its_own_files_are_deleted(workspace):
    shutil.copytree(PROJECT / "tests/released/format-1/state", workspace.state)
    (folder := workspace.path / "backups").mkdir()

    def named(day, series="ours"):
        return folder / f"orchestrator-202601{day:02}T000000Z-{series}.tar.gz"

    written = [write_backup(workspace.state, named(day), False, is_automatic=True).backup for day in (6, 7, 8, 5)]
    write_backup(workspace.state, named(1, "theirs"), False, is_automatic=True)
    write_backup(workspace.state, named(1), False)
    shutil.copy(named(6), named(2))
    named(3).write_text("notes")
    before = set(folder.iterdir())
    delete_oldest(BackupOrder(str(workspace.state), str(folder), "ours", 2, False, 5), newest=written[-1])
    assert before - set(folder.iterdir()) == {named(6), named(7)}


def test_a_backup_shows_everywhere_and_a_restart_makes_no_other(workspace, site):
    assert site.get("status")["backup"] is None and "orchestrator_backup_failing 0" in site.request("/metrics").text
    workspace.put(cluster(backup={"to": "../backups", "every": "6h"}))
    first = until(lambda: (backup := shown(workspace)).get("nextTime") and backup)
    (path,) = (workspace.path / "backups").iterdir()
    assert (first["path"], first["failedAt"]) == (str(path), None)
    assert verify_archive(path).time == last_good_backup(workspace.state).time
    assert all(str(path) in text for text in (site.request("/folder").text, site.request("/metrics").text))
    for route in ("/folder", "/metrics", "/api/v1/status"):
        text = site.request(route, token=site.token_of("nobody")).text
        assert ("backup" in text, path.name in text) == (True, False), route
    workspace.stop()
    assert str(path) in workspace.cli("status", status=3).stdout
    serve(workspace)
    again = until(lambda: shown(workspace).get("nextTime"))
    assert abs(datetime.fromisoformat(again) - datetime.fromisoformat(first["nextTime"])).total_seconds() < 0.01
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
def test_a_failure_is_told_once_and_ends_with_the_next_good_backup(workspace, site):
    channels = {"file": {"command": ["sh", "-c", "cat >> told; echo >> told"]}}
    rules = [{"when": ["ControllerTrouble"], "channel": "file"}]
    workspace.put(cluster(backup={"to": "../mount/backups", "every": "1s", "keep": 2}, channels=channels, notify=rules))
    failed_at = until(lambda: shown(workspace).get("failedAt"))
    until(lambda: shown(workspace)["failedAt"] != failed_at and workspace.lines("told"))
    assert "cannot make the folder" in workspace.cli("status").stdout
    assert "The last automatic backup failed" in site.request("/").text
    assert "orchestrator_backup_failing 1" in site.request("/metrics").text
    assert site.request("/healthz").status == 200
    (workspace.path / "mount").mkdir()
    until(lambda: workspace.log.count("backed up to") >= 4)
    assert shown(workspace)["failedAt"] is None
    until(lambda: len(list(workspace.path.glob("mount/backups/*.tar.gz"))) == 2)
    (told,) = filter(None, workspace.lines("told"))
    assert "BackupFailed" in json.loads(told)["text"]


@pytest.mark.slow
def test_a_folder_that_hangs_holds_up_nothing_and_leaves_no_process(workspace):
    (flag := workspace.path / "hang").touch()
    (workspace.path / "sitecustomize.py").write_text(HANGING.format(flag=str(flag)))
    workspace.env["PYTHONPATH"] = str(workspace.path)
    workspace.put(cluster(backup={"to": "../backups", "every": "1s"}))
    serve(workspace)
    workspace.put(job())
    workspace.reaches("Finished")
    until(lambda: "has not answered for 5s" in shown(workspace).get("error", ""))
    workspace.put(cluster(backup={"to": "../backups", "every": "1h"}))
    workspace.stop()
    serve(workspace)
    until(lambda: backup_processes(workspace))
    workspace.kill()
    until(lambda: not backup_processes(workspace))
    flag.unlink()
    serve(workspace)
    assert until(lambda: (backup := shown(workspace))["time"] and backup)["error"] == ""


@pytest.mark.slow
def test_no_backup_is_made_of_a_database_that_has_forgotten_work(workspace):
    workspace.run(job())
    for path in workspace.state.glob("state.db*"):
        path.unlink()
    workspace.put(cluster(backup={"to": "../backups"}))
    serve(workspace)
    assert workspace.json("recover")["hold"]
    assert (backup_processes(workspace), (workspace.path / "backups").exists()) == ([], False)
    workspace.cli("recover", "--confirm")
    until(lambda: shown(workspace)["time"])


def test_a_backups_process_ends_quietly_if_the_controller_dies_before_it_gives_the_order():
    ended = subprocess.run([sys.executable, "-m", "orchestrator.backup"], input=b"", capture_output=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (1, b"", b"")
