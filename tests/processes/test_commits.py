"""The commit that attempts and revisions record, with the real git."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from orchestrator.host import git as host_git
from orchestrator.model.checkouts import Checkout
from tests.processes.test_folder import commit, git, give_away
from tests.support.manifests import job, task
from tests.support.workspace import Workspace, wait_for_file


def attempts(workspace, path):
    _, answer = workspace.get(f"api/v1/jobs/{path}")
    return [(attempt["commit"], attempt["dirty"]) for attempt in answer["items"]]


def commit_script(workspace, text):
    (workspace.jobs / "script.sh").write_text(text)
    return commit(workspace)


def test_served_work_records_the_commit_at_which_it_was_granted(workspace):
    git(workspace, "init")
    workspace.put(job("j", task("first", wait_for_file("../go")), task("second", dependsOn=["first"])))
    one = commit(workspace)
    workspace.serve()
    workspace.has_running()
    two = commit_script(workspace, "two")
    (workspace.path / "go").touch()
    workspace.reaches("Finished")
    assert attempts(workspace, "j/attempts/first/1") == [(one, False)]
    assert attempts(workspace, "j/attempts/second/1") == [(two, False)]

    three = commit_script(workspace, "three")
    with open(workspace.jobs / "j.yaml", "a") as manifest:
        manifest.write("# not committed\n")
    workspace.cli("sync")
    workspace.cli("modify", "j", "--priority", "Highest")
    assert (workspace.status()["commit"], workspace.status()["dirty"]) == (two, False)
    workspace.cli("rerun", "j/second")
    workspace.reaches("Finished")
    assert attempts(workspace, "j/attempts/second/1") == [(two, False), (three, True)]
    revisions = workspace.json("get", "revisions", "j")["items"]
    assert [(entry["commit"], entry["dirty"]) for entry in revisions] == [(one, False), (three, True)]
    assert workspace.get("api/v1/jobs/j/revisions")[1]["items"] == revisions
    assert "priority" not in workspace.json("export", "j", "--revision", 1)["spec"]
    assert workspace.get("api/v1/jobs/j/revisions/2")[1]["spec"]["priority"] == "Highest"

    workspace.cli("submit", "--name", "lone", "--", "true", cwd=workspace.jobs)
    workspace.reaches("Finished", "lone")
    assert attempts(workspace, "lone/attempts/main/1") == [(three, None)]


def test_run_asks_git_once_for_many_jobs_and_a_changed_sheet_is_dirty(workspace):
    git(workspace, "init")
    (workspace.jobs / "s.txt").write_text("a\n")
    workspace.put(job("j", task(sweep={"file": "s.txt"})))
    for number in range(5):
        workspace.put(job(f"j{number}", task(sweep="1-3")))
    head = commit(workspace)
    (workspace.jobs / "s.txt").write_text("b\n")
    (spy := workspace.path / "bin/git").parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho >> {workspace.jobs}/calls\nexec {shutil.which("git")} "$@"\n')
    spy.chmod(0o755)
    workspace.env["PATH"] = f"{spy.parent}:{workspace.env['PATH']}"
    workspace.cli("run", workspace.jobs)
    (attempt,) = workspace.json("describe", "job", "j/t/1")["attempts"]
    assert (attempt["commit"], attempt["dirty"], attempt["item"]) == (head, True, "b")
    assert (workspace.status("j4")["commit"], workspace.status("j4")["dirty"]) == (head, False)
    assert len(workspace.lines("calls")) == 3  # one by the command, and the commit and its files for the controller


@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
def test_files_are_compared_with_the_commit_and_no_filter_runs(workspace, hash_name):
    git(workspace, "init", f"--object-format={hash_name}")
    git(workspace, "config", "core.autocrlf", "true")
    (workspace.jobs / "a b.csv").write_bytes(b"id\r\n1\r\n")
    head = commit(workspace)
    (workspace.jobs / ".gitattributes").write_text("* filter=trap\n")
    git(workspace, "config", "filter.trap.clean", f"touch {workspace.path}/ran")
    repository = host_git.repository_of(str(workspace.jobs))
    tracked, untracked = (f"{repository.root}{name}" for name in ("a b.csv", "new.csv"))
    checkout = Checkout(head, repository.root, host_git.blob_ids_in(repository, "", head, [tracked, untracked]))

    def is_dirty(path, data):
        return checkout.provenance_of({path: host_git.possible_blob_ids(data)}).dirty

    assert [is_dirty(tracked, data) for data in (b"id\r\n1\r\n", b"id\n1\n", b"id\r\n2\r\n")] == [False, False, True]
    assert is_dirty(untracked, b"")
    assert is_dirty("/elsewhere/a b.csv", b"id\n1\n")
    assert not (workspace.path / "ran").exists()


@pytest.mark.parametrize("layout", ["branch", "packed", "detached", "worktree"])
def test_a_new_commit_is_noticed_without_git(workspace, layout):
    git(workspace, "init")
    commit_script(workspace, "one")
    if layout == "worktree":
        git(workspace, "worktree", "add", "../second")
        workspace.jobs = workspace.path / "second"
    elif layout != "branch":
        git(workspace, *(["pack-refs", "--all"] if layout == "packed" else ["checkout", "--detach"]))
    stamps = host_git.stamps_of_head(host_git.repository_of(str(workspace.jobs)))
    git(workspace, "status")
    assert host_git.are_unchanged(stamps)
    commit_script(workspace, "two")
    assert not host_git.are_unchanged(stamps)


def test_a_user_learns_no_commit_of_a_folder_that_is_closed_to_them():
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        git(workspace, "init")
        head = commit_script(workspace, "one")
        give_away(workspace.jobs, 54321)
        subprocess.run(["chmod", "-R", "a+rX", workspace.jobs], check=True)
        repository = host_git.repository_of(str(workspace.jobs))
        assert host_git.head_of(repository, "nobody") is None
        os.chmod(folder, 0o755)
        assert host_git.head_of(repository, "nobody") == head
