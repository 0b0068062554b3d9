"""Bases and `--set`, through the real commands and the folder."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from orchestrator.controller.folder.scanner import Scanner
from orchestrator.host.users import task_environment
from tests.support.manifests import job, job_text, read, task, text_of
from tests.support.workspace import until

BASE = "spec: {{tasks: [{{name: t, sweep: {{values: {values}}}, command: echo $ORCHESTRATOR_ITEM_JSON >> ran}}]}}"
CHILD = job_text("extends: lib/base.yaml")


@pytest.mark.slow
def test_an_edit_of_a_base_is_an_edit_of_its_job_even_while_the_controller_is_dead(workspace):
    workspace.put(BASE.format(values=[1]), path="lib/base.yaml")
    workspace.put(CHILD, path="j.yaml")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], cwd=workspace.jobs, check=True)
    workspace.serve()
    assert workspace.reaches("Finished")["dirty"] is False
    files = workspace.json("get", "files")["items"]
    assert [(one["state"], one["diagnostics"]) for one in files] == [("Applied", []), ("Base", [])]

    workspace.put(BASE.format(values=[1, "2"]), path="lib/base.yaml")
    until(lambda: workspace.status()["counts"]["finished"] == 2)
    assert workspace.status()["dirty"] is True
    workspace.kill()
    workspace.put(BASE.format(values=[1, "2", True]), path="lib/base.yaml")
    workspace.serve()
    until(lambda: workspace.status()["counts"]["finished"] == 3)
    assert workspace.lines("ran") == ["1", '"2"', "true"]
    exported = workspace.cli("export", "j", "--revision", 2).stdout
    assert ("values: [1, '2']" in exported, "extends" in exported) == (True, False)

    (workspace.jobs / "lib/base.yaml").unlink()
    workspace.cli("copy", "j", "--name", "k", "--set", "maxParallel=1")
    workspace.reaches("Finished", "k")
    assert workspace.lines("ran")[3:] == ["1", '"2"', "true"]


@pytest.mark.slow
def test_run_and_submit_take_settings(workspace):
    path = workspace.put(job("j", task(command="echo {{ vars.n }} >> ran"), vars={"n": "file"}))
    workspace.cli("run", path, "--set", "vars.n=first")
    said = workspace.cli("run", path, "--set", "vars.n=a b").stderr
    assert f"orchestrator run {path} --set 'vars.n=a b' --outdated" in said
    (workspace.path / "empty").mkdir()
    workspace.serve(workspace.path / "empty")
    workspace.cli("submit", path, "--name", "k", "--set", "vars.n=file-job", "--priority", "Highest")
    assert workspace.reaches("Finished", "k")["priority"] == 4000
    settings = ["--set", "vars.n=command", "--priority", "7"]
    workspace.cli("submit", "--name", "c", *settings, "--", "echo {{ vars.n }} >> jobs/ran")
    assert workspace.reaches("Finished", "c")["priority"] == 7
    (workspace.jobs / "x.xml").write_text('<Job><Tasks><Task CommandLine="echo $N >> ran"/></Tasks></Job>')
    workspace.cli("submit", "jobs/x.xml", "--set", "env.N=xml")
    workspace.reaches("Finished", "x")
    assert workspace.lines("ran") == ["first", "file-job", "command", "xml"]


@pytest.fixture
def shared_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as other accounts needs root")
@pytest.mark.parametrize(
    ("job_file", "owner", "base_file", "mode", "code"),
    [
        ("daemon", None, "daemon", 0o600, None),
        ("daemon", None, "root", 0o644, None),
        ("root", "daemon", "daemon", 0o600, None),
        ("daemon", None, "root", 0o600, "unreadable"),
        ("daemon", "root", "root", 0o600, "unreadable"),
        ("root", "daemon", "root", 0o600, "unreadable"),
        ("daemon", None, "nobody", 0o644, "untrusted"),
        ("root", None, "daemon", 0o644, "untrusted"),
        ("daemon", None, "daemon", 0o666, "untrusted"),
    ],
)
def test_a_base_is_one_that_the_owner_can_read_and_no_other_user_can_write(
    shared_folder, job_file, owner, base_file, mode, code
):
    (base := shared_folder / "base.txt").write_text(BASE.format(values=[1]))
    base.chmod(mode)
    shutil.chown(base, base_file)
    (manifest := shared_folder / "j.yaml").write_text(text_of(job(extends="base.txt", owner=owner)))
    shutil.chown(manifest, job_file)
    scanner = Scanner(str(shared_folder), shared_folder / ".state", lambda user: user == "root")
    (file,) = scanner.scan(settle=False).view.files.values()
    errors = [one.code for one in file.diagnostics if one.severity == "error"]
    assert (errors, len(file.manifests)) == (([code], 0) if code else ([], 1))


def test_following_the_hint_about_a_secret_works(workspace):
    (warning,) = read(job(env={"TOKEN": "${TOKEN}"})).diagnostics
    entry = warning.help.partition("and write ")[2]
    assert entry == "TOKEN: {fromFile: ~/.secrets/TOKEN}"
    (secrets := workspace.path / ".secrets").mkdir()
    (secrets / "TOKEN").write_text("s3 cr$t\n")
    # Root's tasks always get root's own home, so the path is led from there to the workspace.
    entry = entry.replace("~/", f"~/{os.path.relpath(workspace.path, task_environment()['HOME'])}/")
    manifest = job_text(f"env: {{{entry}}}\ntasks: [{{name: t, command: printenv TOKEN > got}}]")
    done = workspace.cli("run", workspace.put(manifest, path="j.yaml"))
    assert (workspace.lines("got"), "warning" in done.stderr) == (["s3 cr$t"], False)


def test_a_base_alone_passes_validation_but_gives_nothing_to_run(workspace):
    path = workspace.put(BASE.format(values=[1]), path="base.yaml")
    assert "[unused-base]" in workspace.cli("validate", path).stdout
    assert "[no-manifest]" in workspace.cli("expand", path, status=1).stderr
