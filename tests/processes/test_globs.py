"""Sweeps over the files that a glob matches."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from orchestrator.cli.loading import load
from orchestrator.controller.folder import globs, scanner
from orchestrator.controller.folder.scanner import Scanner
from orchestrator.host import globbing
from orchestrator.manifest.fragments import validated
from orchestrator.model.spec.specs import job_spec
from orchestrator.web.submitting.sheets import UsersSheets
from tests.support.manifests import job, task, text_of

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as other accounts needs root")


def over(pattern="data/*/*.fq", where=None, **spec):
    return job("j", task(command="echo {{ item }} >> seen", sweep={"glob": pattern, "where": where}), **spec)


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def items_in(file):
    """Returns the items of a file's job, or else the codes of its diagnostics."""
    if not file.manifests:
        return [entry.code for entry in file.diagnostics]
    return job_spec(file.manifests[0].document).tasks[0].sweep.values


class Watched:
    """A scanner of a folder whose clock moves only when it is told to."""

    def __init__(self, folder, state, monkeypatch):
        self.elapsed = 1000.0
        self.start = time.time() - self.elapsed
        for module in (scanner, globs):
            monkeypatch.setattr(module, "time", self)
        self.scanner = Scanner(str(folder), state, lambda user: user == "root")

    def monotonic(self):
        return self.elapsed

    def time(self):
        return self.start + self.elapsed

    def after(self, *pauses):
        for seconds in pauses:
            self.elapsed += seconds
            view = self.scanner.scan().view
        (self.file,) = view.files.values()
        return items_in(self.file)


@pytest.fixture
def watched(workspace, monkeypatch):
    make(workspace.jobs, "data/1/a.fq", "data/2/b.fq")
    workspace.put(over())
    watched = Watched(workspace.jobs, workspace.state, monkeypatch)
    assert watched.after(0, 6) == ["data/1/a.fq", "data/2/b.fq"]
    return watched


@pytest.mark.parametrize(
    ("pattern", "where", "items"),
    [
        ("data/*.fq", None, ["data/a b.fq", "data/z.fq"]),
        ("data/**", None, ["data/a b.fq", "data/folder.fq/c.fq", "data/z.fq"]),
        ("../we[[]ird/data/?.fq", None, ["../we[ird/data/z.fq"]),
        ("data/*.fq", "' ' in item", ["data/a b.fq"]),
        ("data/*.bam", None, ["no-match"]),
        ("odd/*", None, ["unreadable"]),
    ],
)
def test_a_glob_gives_the_files_in_order(tmp_path, pattern, where, items):
    folder = tmp_path / "we[ird"
    make(folder, "data/z.fq", "data/a b.fq", "data/.hidden.fq", "data/folder.fq/c.fq", os.fsdecode(b"odd/\xff"))
    (folder / "data/broken.fq").symlink_to("nowhere")
    (folder / "j.yaml").write_text(text_of(over(pattern, where)))
    (file,) = load([str(folder / "j.yaml")], tmp_path / "state").files
    assert items_in(file) == items
    assert all(validated(manifest.document) == manifest.document for manifest in file.manifests)


@pytest.mark.parametrize(
    ("sweep", "hint"),
    [
        ({"glob": "*.{fq,fastq}"}, "{a,b} is not expanded"),
        ({"glob": "~/data/*.fq"}, "write the path out"),
        ({"glob": "$DATA/*.fq"}, "write the path out"),
        ("data/*.fq", "sweep: {glob:"),
        ("samples.csv", "sweep: {file:"),
    ],
)
def test_files_that_are_named_as_in_a_shell_get_a_hint(tmp_path, sweep, hint):
    (tmp_path / "j.yaml").write_text(text_of(job("j", task(sweep=sweep))))
    (diagnostic,) = load([str(tmp_path / "j.yaml")], tmp_path / "state").diagnostics
    assert hint in diagnostic.help


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(globbing, "MOST_FILES", 1)
    make(tmp_path, "a", "b")
    with pytest.raises(OSError, match="more than 1 files"):
        globbing.match_as(None, str(tmp_path), "*")


def test_a_new_file_is_an_item_only_once_it_has_stopped_changing(workspace, watched):
    for size in range(1, 4):
        (workspace.jobs / "data/1/new.fq").write_text("x" * size)
        assert "data/1/new.fq" not in watched.after(4)
    assert watched.scanner.awaits_globs(watched.elapsed)
    assert "data/1/new.fq" not in watched.after(4)
    assert watched.after(1) == ["data/1/a.fq", "data/1/new.fq", "data/2/b.fq"]


def test_a_file_that_is_still_open_is_no_item_and_holds_up_no_sync(workspace, watched):
    with open(workspace.jobs / "data/1/new.fq", "w"):
        assert "data/1/new.fq" not in watched.after(1, 600)
        assert not watched.scanner.awaits_globs(watched.elapsed)
    assert "data/1/new.fq" in watched.after(1)


def test_an_item_stays_while_it_is_rewritten_and_goes_once_it_stays_deleted(workspace, watched):
    with open(workspace.jobs / "data/1/a.fq", "w"):
        assert watched.after(1, 6) == ["data/1/a.fq", "data/2/b.fq"]
    (workspace.jobs / "data/1/a.fq").unlink()
    assert watched.after(1) == ["data/1/a.fq", "data/2/b.fq"]
    assert watched.after(5) == ["data/2/b.fq"]
    (workspace.jobs / "data/2/b.fq").unlink()
    assert watched.after(1, 5) == ["no-match"]


@pytest.mark.parametrize("folder", ["data", "data/1"])
def test_a_folder_that_has_vanished_removes_nothing(workspace, watched, folder):
    shutil.rmtree(workspace.jobs / folder)
    assert watched.after(1, 600) == ["data/1/a.fq", "data/2/b.fq"]
    assert [entry.code for entry in watched.file.diagnostics] == ["vanished-folder"]
    (workspace.jobs / "data/1").mkdir(parents=True)
    assert watched.after(1, 5) == ["data/2/b.fq"]


def test_a_link_that_has_lost_its_target_stays(workspace, watched):
    make(workspace.path, "mounted/c.fq")
    (workspace.jobs / "data/1/c.fq").symlink_to(workspace.path / "mounted/c.fq")
    assert "data/1/c.fq" in watched.after(1, 5)
    shutil.rmtree(workspace.path / "mounted")
    assert "data/1/c.fq" in watched.after(1, 600)


def test_a_new_job_waits_for_its_first_file_with_no_error(workspace, monkeypatch):
    make(workspace.jobs, "data/1/a.fq")
    workspace.put(over())
    watched = Watched(workspace.jobs, workspace.state, monkeypatch)
    assert (watched.after(0, 1), watched.file.settled) == ([], False)
    assert watched.after(5) == ["data/1/a.fq"]


@needs_root
def test_a_glob_is_matched_with_the_owners_rights(monkeypatch):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        make(folder, "open/a.fq", "closed/secret.fq")
        (folder / "closed").chmod(0o700)
        for pattern, items in (("open/*", ["open/a.fq"]), ("closed/*", ["unreadable"])):
            (folder / "j.yaml").write_text(text_of(over(pattern, owner="nobody")))
            assert items_in(*load([name], folder / "state").files) == items
            (folder / "j.yaml").write_text(text_of(over(pattern)))
            shutil.chown(folder / "j.yaml", "nobody")
            assert Watched(folder, folder / "state", monkeypatch).after(0, 6) == items
        assert UsersSheets("nobody", False, name, {}).match("open/*", None).paths == ["open/a.fq"]
        for user, owner in (("nobody", None), ("root", "nobody")):
            with pytest.raises(OSError, match="closed: Permission denied, for nobody"):
                UsersSheets(user, user == "root", name, {}).match("closed/*", owner)


@pytest.mark.slow
def test_serve_runs_new_files_and_keeps_the_old_ones_across_a_kill(workspace):
    make(workspace.jobs, "data/1/a.fq", "data/2/b.fq")
    workspace.put(over())
    workspace.serve()
    workspace.cli("sync")
    assert len(workspace.subtasks()) == 2
    workspace.reaches("Finished")
    workspace.kill()
    shutil.rmtree(workspace.jobs / "data/1")
    assert "removed" not in workspace.cli("plan", workspace.jobs).stdout
    with open(workspace.jobs / "data/2/b.fq", "w"):
        workspace.serve()
        make(workspace.jobs, "data/2/c.fq")
        workspace.cli("sync")
        assert len(workspace.subtasks()) == 3
    assert workspace.reaches("Finished")["counts"]["finished"] == 3
    assert sorted(workspace.lines("seen")) == ["data/1/a.fq", "data/2/b.fq", "data/2/c.fq"]
