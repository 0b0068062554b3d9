"""Bases, workbooks, globs and the types of items on the Submit page."""

from tests.formats.test_workbooks import workbook
from tests.support.manifests import job, job_text, task, text_of
from tests.support.submitting import copy_form, send


def test_the_editor_reads_a_base_and_a_copy_needs_none(workspace, site):
    text = job_text("extends: base.txt")
    (base := workspace.jobs / "base.txt").write_text("spec:\n  tasks: [{name: t, comand: x}]")
    assert "base.txt" in send(site, "check", text=text).words
    base.write_text("spec: {tasks: [{name: t, sweep: {values: [1, '2']}, command: 'echo {{ item }}'}]}")
    assert send(site, "submit", text=text).answer == {"location": "/jobs/1"}
    base.unlink()
    form = copy_form(site, 1)
    assert "values: [1, '2']" in form["text"]
    assert send(site, "check", **form).commands == ["echo 1", "echo 2"]
    assert "itemTypes" not in site.request("/jobs/1/manifest").text + str(site.get("jobs/1"))


def test_the_editor_reads_a_workbook_and_a_glob_and_a_copy_may_keep_other_rows(workspace, site):
    (workspace.jobs / "s.xlsx").write_bytes(workbook(One=[["id", "kind"], [7, "tumor"], [8, "normal"]]))
    (workspace.jobs / "a.fq").touch()
    rows = task("rows", "echo {{ item.id }}", sweep={"file": "s.xlsx", "where": "item.kind == 'tumor'"})
    text = text_of(job("j", rows, task("files", "echo {{ item }}", sweep={"glob": "*.fq"})))
    assert send(site, "check", text=text).commands == ["echo 7", "echo a.fq"]
    assert send(site, "submit", text=text).answer == {"location": "/jobs/1"}
    (workspace.jobs / "s.xlsx").unlink()
    (workspace.jobs / "a.fq").unlink()
    form = copy_form(site, 1)
    form["text"] = form["text"].replace("tumor", "normal")
    assert send(site, "check", **form).commands == ["echo 8", "echo a.fq"]
