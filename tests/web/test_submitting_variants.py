"""Bases and the types of items on the Submit page."""

from tests.support.manifests import job_text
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
