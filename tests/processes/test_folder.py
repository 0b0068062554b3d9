"""Missing is not deleted: against a real folder, real watchdog events and a real git repository."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from orchestrator.controller.folder import scanner
from orchestrator.controller.folder.hints import Hints
from orchestrator.controller.folder.scanner import Scanner
from orchestrator.host.git import current_commit, operation_under_way
from orchestrator.manifest.discovery import list_folder
from tests.support.manifests import cluster, job, task, text_of
from tests.support.workspace import Workspace, until

NO_DELAY = cluster(pruneDelay=0)  # so that one pass is enough to cancel, and `sync` proves that it did not


def sleeper(name="j", **spec):
    return job(name, task("t", "exec sleep 1000", workDir="/"), **spec)


def counter(workspace, name="j", sweep="1-1"):
    return job(name, task("t", f"echo {name}-* >> {workspace.path}/ran", sweep=sweep, workDir="/"))


def serve_running(workspace, *names, folder=None):
    workspace.serve(folder, cores=8)
    for name in names or ["j"]:
        workspace.has_running(1, name)


def after_a_pass(workspace, name="j"):
    workspace.cli("sync")
    return workspace.status(name)


def git(workspace, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.run(command, cwd=workspace.jobs, capture_output=True, text=True).stdout.strip()


def commit(workspace):
    git(workspace, "add", "--all")
    git(workspace, "commit", "--message", "change")
    return git(workspace, "rev-parse", "HEAD")


def test_new_edited_and_removed_files_are_picked_up_unasked(workspace):
    workspace.put(NO_DELAY)
    workspace.serve()
    workspace.put(counter(workspace))
    workspace.cli("wait", "j")
    (workspace.jobs / "j.yaml").write_text(text_of(counter(workspace, sweep="1-2")))
    until(lambda: workspace.lines("../ran") == ["j-1", "j-2"])
    path = workspace.put(sleeper("k"))
    workspace.has_running(1, "k")
    path.unlink()
    assert workspace.reaches("Canceled", "k")["reason"] == "ManifestRemoved"
    assert "job k (2) Canceled: its manifest was removed" in workspace.log


def test_a_faulty_file_keeps_its_objects_in_force(workspace):
    workspace.put(NO_DELAY)
    path = workspace.put(sleeper())
    serve_running(workspace)
    faults = {
        "yaml-syntax": lambda: path.write_text("spec: ["),
        "invalid-value": lambda: path.write_text(text_of(sleeper(priority="Urgent"))),
        "empty-file": lambda: path.write_text(""),
        "foreign-yaml": lambda: path.write_text("services: {}"),
        "unreadable": lambda: (path.unlink(), path.symlink_to("nowhere")),
    }
    for code, cause in faults.items():
        cause()
        status = after_a_pass(workspace)
        assert (status["state"], status["conditions"][0]["type"]) == ("Running", "ManifestInvalid")
        file = workspace.json("get", "files")["items"][1]
        assert (file["path"], file["objects"]) == ("j.yaml", ["Job/j"])
        assert [(problem["severity"], problem["code"]) for problem in file["diagnostics"]] == [("error", code)]
        assert f"[{code}]" in workspace.log
    workspace.stop()
    workspace.put(job("other"))
    workspace.serve()
    workspace.reaches("Finished", "other")
    assert "last accepted version stays in force" in workspace.cli("describe", "job", "j").stdout
    workspace.put(sleeper())
    status = after_a_pass(workspace)
    assert (status["id"], status["state"], status["conditions"]) == (1, "Running", [])


@pytest.mark.parametrize("missing", ["jobs", "jobs/sub"])
def test_a_missing_folder_is_unknown_not_empty(workspace, missing):
    workspace.put(NO_DELAY)
    workspace.put(sleeper(), counter(workspace, "done"), path="sub/both.yaml")
    serve_running(workspace)
    workspace.reaches("Finished", "done")
    (workspace.path / missing).rename(workspace.path / "away")
    assert after_a_pass(workspace)["state"] == "Running"
    assert "missing" in workspace.cli("status").stdout
    (workspace.path / "away").rename(workspace.path / missing)
    assert (after_a_pass(workspace)["conditions"], workspace.lines("../ran")) == ([], ["done-1"])


def test_an_unreadable_subfolder_is_unknown_not_empty(workspace):
    workspace.put(NO_DELAY)
    workspace.put(sleeper(), path="sub/j.yaml")
    serve_running(workspace)
    (workspace.jobs / "sub/.orchestratorignore").symlink_to("nowhere")  # unlike chmod, this stops root too
    assert after_a_pass(workspace)["state"] == "Running"
    assert "cannot be read" in workspace.cli("status").stdout


def test_an_unmounted_subfolder_is_unknown_not_empty(workspace):
    (mount := workspace.jobs / "mount").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "tmpfs", mount], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root")
    try:
        workspace.put(NO_DELAY)
        workspace.put(sleeper(), path="mount/j.yaml")
        serve_running(workspace)
    finally:
        subprocess.run(["umount", "--lazy", mount], check=True)
    assert after_a_pass(workspace)["state"] == "Running"
    assert "unmounted" in workspace.cli("status").stdout


@pytest.mark.parametrize("while_stopped", [False, True])
def test_a_folder_replaced_by_an_empty_one_is_held(workspace, while_stopped):
    workspace.put(NO_DELAY, sleeper())
    serve_running(workspace)
    if while_stopped:
        workspace.stop()
    workspace.jobs.rename(workspace.path / "old")
    shutil.rmtree(workspace.path / "old")
    workspace.jobs.mkdir()
    if while_stopped:
        workspace.serve()
    assert after_a_pass(workspace)["state"] == "Running"
    workspace.put(job("new"))
    workspace.reaches("Finished", "new")
    assert after_a_pass(workspace)["state"] == "Running"
    workspace.cli("prune", "--confirm")
    workspace.reaches("Canceled")


def test_a_checkout_that_drops_most_jobs_is_held_until_they_return_or_it_is_confirmed(workspace):
    git(workspace, "init")
    workspace.put(NO_DELAY)
    bare = commit(workspace)
    for name in "abc":
        workspace.put(sleeper(name))
    full = commit(workspace)
    serve_running(workspace, *"abc")
    for revision, held in ((bare, 3), (full, 0), (bare, 3)):
        git(workspace, "checkout", revision)
        assert after_a_pass(workspace, "a")["state"] == "Running"
        assert len(workspace.json("status")["heldRemovals"]) == held
    assert "prune --confirm" in workspace.cli("status").stdout
    assert [item["action"] for item in workspace.json("plan", "jobs")["items"]] == ["hold"] * 3
    assert "would cancel 3" in workspace.cli("prune").stdout
    workspace.cli("prune", "--confirm")
    assert workspace.cli("wait", *"abc", status=1).stderr.count("Canceled") == 3


def test_of_two_files_with_one_object_the_one_in_force_stays(workspace):
    original = workspace.put(sleeper(priority=1))
    serve_running(workspace)
    workspace.put(sleeper(priority=2), path="a-copy.yaml")
    assert after_a_pass(workspace)["priority"] == 1
    (problem,) = workspace.json("get", "files")["items"][0]["diagnostics"]
    assert "j.yaml" in problem["message"]
    assert "a-copy.yaml" in problem["message"]
    original.unlink()
    status = after_a_pass(workspace)
    assert (status["id"], status["state"], status["priority"]) == (1, "Running", 2)


def test_an_editor_that_renames_away_and_writes_anew_makes_one_update(workspace):
    path = workspace.put(sleeper())
    serve_running(workspace)
    path.rename(workspace.jobs / "j.yaml~")
    workspace.cli("sync")
    path.write_text(text_of(sleeper(priority=1)))
    assert after_a_pass(workspace)["state"] == "Running"
    assert [event["reason"] for event in workspace.json("get", "events", "j")["items"]] == [
        "Submitted",
        "Running",
        "Updated",
    ]


def test_a_file_written_in_pieces_waits_for_the_close(workspace):
    workspace.serve()
    head = (
        "apiVersion: orchestrator/v1\nkind: Job\nmetadata: {name: j}\nspec:\n tasks:\n - name: t\n   command: echo half"
    )
    with open(workspace.jobs / "j.yaml", "w") as file:
        file.write(head)
        file.flush()
        workspace.put(job("later"))
        workspace.reaches("Finished", "later")
        assert workspace.status() == {}
        file.write(" and the rest\n")
    workspace.reaches("Finished")
    assert workspace.cli("logs", "j").stdout == "half and the rest\n"


def test_sync_does_not_wait_for_yaml_that_tasks_go_on_writing(workspace):
    workspace.put(job("j", task("t", "echo loss: * > result-*.yaml; sleep 0.1", sweep="1-10000")))
    workspace.serve()
    until(lambda: workspace.lines("result-3.yaml"))
    workspace.put(job("new", desiredState="Held"))
    assert after_a_pass(workspace, "new")["state"] == "Queued"


class Clock:
    now = 100.0

    def monotonic(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(scanner, "time", clock := Clock())
    return clock


def settled_names(looker, clock, seconds):
    clock.now += seconds
    view = looker.scan().view
    return [manifest.name for file in (view.files.values() if view else ()) for manifest in file.manifests]


def test_a_file_is_read_only_once_it_has_stopped_changing(workspace, clock):
    looker = Scanner(str(workspace.jobs), workspace.state, lambda user: True)
    for length in range(1, 12):
        workspace.put(job("j" * length), path="j.yaml")
        assert settled_names(looker, clock, 0.4) == []
    assert settled_names(looker, clock, 0.5) == ["j" * 11]


def test_where_only_events_can_tell_a_write_with_no_close_is_waited_out(workspace, clock, monkeypatch):
    monkeypatch.setattr(scanner.files, "has_writer", lambda descriptor: None)
    path = workspace.put(job())
    looker, hinted = Scanner(str(workspace.jobs), workspace.state, lambda user: True), []
    looker.scan()
    hints = Hints(looker, hinted.append)
    try:
        hints.arm(None)
        os.truncate(path, path.stat().st_size - 1)
        until(lambda: hinted)
    finally:
        hints.stop()
    assert [settled_names(looker, clock, seconds) for seconds in (0, 9.9, 0.2)] == [[], [], ["j"]]


def test_a_touch_changes_nothing_and_a_file_is_gone_only_once_it_stays_gone(workspace, clock):
    path = workspace.put(job())
    looker = Scanner(str(workspace.jobs), workspace.state, lambda user: True)
    before = looker.scan(settle=False).view
    os.utime(path, (1, 1))
    assert [settled_names(looker, clock, seconds) for seconds in (0, 0.5)] == [[], ["j"]]
    assert looker.scan().view is before
    path.unlink()
    assert looker.scan().view is None
    clock.now += 0.5
    assert looker.scan().view.files == {}


def test_a_rescan_reads_only_files_that_changed(workspace, monkeypatch):
    paths = [workspace.put(job(name)) for name in "ab"]
    looker = Scanner(str(workspace.jobs), workspace.state, lambda user: True)
    read = []
    read_file = scanner.read_with_blobs
    looker.scan(settle=False)
    monkeypatch.setattr(scanner, "read_with_blobs", lambda name, *rest: read.append(name) or read_file(name, *rest))
    workspace.put(job("b", priority=1))
    looker.scan(settle=False)
    assert read == [str(paths[1])]


def test_reading_manifests_and_writing_output_ask_for_no_scan(workspace):
    path = workspace.put(job())
    looker, hinted = Scanner(str(workspace.jobs), workspace.state, lambda user: True), []
    hints = Hints(looker, hinted.append)
    try:
        hints.arm(looker.scan(settle=False).view)
        for number in range(50):
            (workspace.jobs / f"frame-{number}.png").write_bytes(path.read_bytes())
        (workspace.jobs / "last").mkdir()
        until(lambda: hinted)
    finally:
        hints.stop()
    assert hinted == [1.0]


def test_a_change_that_raises_no_event_is_found_by_the_rescan(workspace):
    (target := workspace.path / "outside.yaml").write_text(text_of(counter(workspace)))
    (workspace.jobs / "j.yaml").symlink_to(target)
    workspace.serve()
    workspace.reaches("Finished")
    target.write_text(text_of(counter(workspace, sweep="1-2")))
    until(lambda: workspace.lines("../ran") == ["j-1", "j-2"])


def test_changes_wait_for_git_and_the_commit_is_recorded(workspace):
    git(workspace, "init", "--initial-branch", "main")
    workspace.put(NO_DELAY)
    workspace.put(sleeper(priority=1))
    commit(workspace)
    git(workspace, "checkout", "-b", "side")
    workspace.put(sleeper(priority=2))
    workspace.put(job("from-side"))
    commit(workspace)
    git(workspace, "checkout", "main")
    workspace.put(sleeper(priority=3))
    before = commit(workspace)
    serve_running(workspace)
    assert workspace.status()["commit"] == before
    git(workspace, "merge", "side")
    until(lambda: "git is merging" in workspace.cli("status").stdout)
    assert workspace.status("from-side") == {}
    workspace.put(sleeper(priority=4))
    after = commit(workspace)
    assert workspace.reaches("Finished", "from-side")["commit"] == after
    assert (workspace.status()["priority"], workspace.status()["commit"]) == (4, after)
    assert (workspace.json("status")["folderNotice"], git(workspace, "status", "--short")) == ("", "")


def test_what_a_long_git_operation_changed_is_applied_together(workspace, clock):
    git(workspace, "init")
    looker = Scanner(str(workspace.jobs), workspace.state, lambda user: True)
    workspace.put(job("early"))
    assert settled_names(looker, clock, 0) == []
    (lock := workspace.jobs / ".git/index.lock").touch()
    assert settled_names(looker, clock, 60) == []
    workspace.put(job("late"))
    lock.unlink()
    assert [settled_names(looker, clock, seconds) for seconds in (0, 0.5)] == [[], ["early", "late"]]


@pytest.mark.parametrize("sign", ["index.lock", "rebase-merge", "rebase-apply"])
def test_no_scan_is_made_in_the_middle_of_a_git_operation(workspace, sign):
    git(workspace, "init")
    workspace.put(job(), path="sub/j.yaml")
    (workspace.jobs / ".git" / sign).touch()
    scan = Scanner(str(workspace.jobs / "sub"), workspace.state, lambda user: True).scan()
    assert (scan.view, sign in scan.busy) == (None, True)


def test_a_lock_that_a_killed_git_left_is_dated_once_and_has_a_remedy(workspace):
    workspace.env["TZ"] = "UTC"
    git(workspace, "init")
    workspace.put(job())
    (lock := workspace.jobs / ".git/index.lock").touch()
    workspace.serve()
    assert "delete" not in until(lambda: workspace.json("status")["folderNotice"])
    os.utime(lock, (10**9, 10**9))
    said = f"{lock} dates from 2001-09-09 01:46:40 UTC; delete it if no git runs"
    until(lambda: said in workspace.json("status")["folderNotice"])
    lock.unlink()
    workspace.reaches("Finished")
    assert workspace.log.count(said) == 1


def test_a_merge_that_was_abandoned_is_dated_too(workspace):
    git(workspace, "init")
    (sign := workspace.jobs / ".git/MERGE_HEAD").touch()
    os.utime(sign, (10**9, 10**9))
    said = operation_under_way(str(workspace.jobs))
    assert (f"{sign} dates from 2001-09-0" in said, "finish or abort" in said, "delete" in said) == (True, True, False)


def give_away(folder, uid):
    if os.geteuid() != 0:
        pytest.skip("making another user's checkout needs root")
    subprocess.run(["chown", "-R", "-h", str(uid), folder], check=True)


@pytest.mark.parametrize("uid", [pwd.getpwnam("nobody").pw_uid, 54321], ids=["an account", "no account"])
@pytest.mark.parametrize("refs", ["loose", "packed"])
def test_the_commit_of_another_users_checkout_is_recorded(workspace, uid, refs):
    git(workspace, "init")
    workspace.put(job(), path="sub/j.yaml")
    head = commit(workspace)
    if refs == "packed":
        git(workspace, "pack-refs", "--all")
    give_away(workspace.jobs, uid)
    os.chown(workspace.jobs / "sub/j.yaml", 0, 0)
    workspace.cli("run", workspace.jobs / "sub")
    assert workspace.status()["commit"] == head


def test_the_commit_of_another_users_worktree_is_found():
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        git(workspace, "init")
        workspace.put(job())
        head = commit(workspace)
        git(workspace, "worktree", "add", "../second")
        give_away(folder, 54321)
        assert current_commit(f"{folder}/second") == head


@pytest.mark.parametrize("owner", [0, 54321])
def test_an_ordinary_user_finds_the_commit_of_another_users_checkout(owner):
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        git(workspace, "init")
        workspace.put(job())
        head = commit(workspace)
        give_away(folder, owner)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        ask = "import os, sys, orchestrator.host.git as git; os.setuid(54322); print(git.current_commit(sys.argv[1]))"
        assert subprocess.check_output([sys.executable, "-c", ask, workspace.jobs], text=True).strip() == head


def test_another_users_checkout_starts_no_program_and_shows_nothing_of_roots():
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        git(workspace, "init", "--initial-branch", "main")
        workspace.put(job())
        commit(workspace)
        program = f"touch {folder}/ran; false"
        settings = dict.fromkeys(["core.fsmonitor", "pager.rev-parse", "remote.origin.uploadpack"], program)
        for name, value in (settings | {"remote.origin.url": folder, "remote.origin.promisor": "true"}).items():
            git(workspace, "config", name, value)
        ref = workspace.jobs / ".git/refs/heads/main"
        ref.write_text("1" * 40)  # a partial clone fetches a commit that it lacks
        give_away(folder, 54321)
        assert current_commit(str(workspace.jobs)) == "1" * 40
        assert not (workspace.path / "ran").exists()

        (secret := workspace.path / "root-only").write_text("2" * 40)
        secret.chmod(0o600)
        ref.unlink()
        ref.symlink_to(secret)
        assert current_commit(str(workspace.jobs)) is None


@pytest.mark.parametrize("layout", ["git-sync", "ConfigMap"])
def test_a_repointed_link_is_one_update(workspace, layout):
    link = workspace.jobs / ("current" if layout == "git-sync" else "..data")
    folder = link if layout == "git-sync" else workspace.jobs

    def publish(number, files):
        for path, documents in files.items():
            workspace.put(*documents, path=f"..rev-{number}/{path}")
        (draft := workspace.jobs / "..draft").symlink_to(f"..rev-{number}")
        draft.rename(link)

    publish(0, {"a.yaml": [NO_DELAY, sleeper()], "sub/b.yaml": [job("other")]})
    for name in ("a.yaml", "sub") if layout == "ConfigMap" else ():
        (workspace.jobs / name).symlink_to(f"..data/{name}")
    serve_running(workspace, folder=folder)
    for number in (1, 2):
        files = [[NO_DELAY, job("other")], [sleeper(priority=number)]][:: (-1) ** (number + 1)]
        publish(number, dict(zip(("a.yaml", "sub/b.yaml"), files, strict=True)))
        until(lambda number=number: workspace.status()["priority"] == number)
    assert (workspace.status()["state"], workspace.status()["folder"]) == ("Running", str(folder))
    assert "Invalid" not in workspace.log
    assert "ManifestRemoved" not in workspace.log


def test_purged_history_does_not_run_again(workspace):
    workspace.put(cluster(historyRetention="1ms"))
    workspace.put(job("j", task("t", "echo once | tee -a ran")))
    workspace.serve()
    until(lambda: workspace.status().get("conditions") and not list((workspace.state / "logs").iterdir()))
    workspace.stop()
    workspace.serve()
    assert (after_a_pass(workspace)["state"], workspace.lines("ran")) == ("Finished", ["once"])
    assert "purged" in workspace.cli("logs", "j", status=1).stderr
    assert workspace.json("get", "jobs") == {"items": []}


def test_which_files_are_manifests(workspace):
    wanted = ["A.YAML", "b.yml", "deep/er/c.yaml", "out/keep.yaml", "sub/d.yaml"]
    skipped = [".e.yaml", ".git/f.yaml", "#g.yaml", "h.yaml~", "h_BACKUP_12.yaml", "i.txt", "out/j.yaml", "sub/k.yaml"]
    for path in [*wanted, *skipped, "data/l.yaml", "state/m.yaml"]:
        workspace.put(job(), path=path)
    os.mkfifo(workspace.jobs / "pipe.yaml")
    (workspace.jobs / "loop").symlink_to(".")
    (workspace.jobs / ".orchestratorignore").write_bytes(
        "out/*\r\n!keep.yaml\r\n\r\n# c\r\ndata/\r\n".encode("utf-8-sig")
    )
    (workspace.jobs / "sub/.orchestratorignore").write_text("/k.yaml")
    assert list(list_folder(str(workspace.jobs), skip=str(workspace.jobs / "state")).files) == wanted


@pytest.mark.skipif(os.geteuid() != 0, reason="giving a file to another user needs root")
def test_root_never_runs_as_itself_a_file_that_someone_else_controls(workspace):
    os.chown(workspace.put(job("theirs")), 12345, -1)
    workspace.put(job("open")).chmod(0o666)
    workspace.serve()
    workspace.reaches("Failed", "theirs")
    assert [one["reason"] for one in workspace.subtasks("theirs")] == ["AccountMissing"]
    assert (workspace.json("get", "files")["items"][0]["diagnostics"][0]["code"], workspace.status("open")) == (
        "untrusted",
        {},
    )


def test_git_is_run_so_that_it_takes_no_optional_lock(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "git").write_text("#!/bin/sh\necho locks=$GIT_OPTIONAL_LOCKS\n")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert current_commit(str(tmp_path)) == "locks=0"
