"""Sheets in a watched folder, a schedule on the real clock, and review without a state."""

import shlex
import subprocess
from datetime import datetime

import pytest
import yaml

from tests.support.manifests import cluster, job, job_template, node, task
from tests.support.workspace import PROJECT, until


def noting(name="data/s.csv", **spec):
    return job("j", task(command="echo {{ item.id }} >> seen", sweep={"file": name, "key": "id"}), **spec)


def test_a_sheet_is_watched_and_a_half_written_or_missing_one_changes_nothing(workspace):
    (sheet := workspace.jobs / "data/s.csv").parent.mkdir()
    sheet.write_text("id,x\n007,1\n")
    workspace.put(noting())
    workspace.serve()
    workspace.reaches("Finished")
    with open(sheet, "a") as stream:
        stream.write("ha")
        stream.flush()
        workspace.put(job("marker"))
        workspace.reaches("Finished", "marker")
        assert workspace.status()["conditions"] == []
        stream.write("lf,2\n")
    until(lambda: workspace.lines("seen") == ["007", "half"])

    sheet.write_text("id,x\n007,1\nhalf\n")
    until(lambda: "line 3 of data/s.csv: the row has 1 cell" in workspace.log)
    sheet.unlink()
    until(lambda: "cannot be read" in workspace.log)
    assert workspace.status()["counts"]["finished"] == 2
    sheet.write_text("ID;x\r\nNA;3\r\n007;1\r\nhalf;2\r\n")
    until(lambda: workspace.lines("seen") == ["007", "half", "NA"])

    assert "sheets" not in workspace.json("get", "job", "j")["spec"] | workspace.json("export", "j")["spec"]
    assert [item["index"] for item in workspace.json("expand", workspace.jobs / "j.yaml")["items"]] == [1, 2, 3]
    assert "cannot express the sweep" in workspace.cli("export", "j", "--format", "xml").stderr
    workspace.cli("copy", "j", "--name", "again")
    assert workspace.reaches("Finished", "again")["counts"]["finished"] == 3


def test_a_filter_neither_sees_nor_loses_the_sheet(workspace):
    (program := workspace.jobs / "filter").write_text('#!/bin/sh\ngrep -q \'"sheets"\' "$1" && exit 2\nexit 1\n')
    program.chmod(0o755)
    (workspace.jobs / "s.csv").write_text("id\na\n")
    workspace.run(noting("s.csv"), cluster(submissionFilter={"command": "filter"}))
    assert workspace.lines("seen") == ["a"]


@pytest.mark.slow
def test_a_schedule_fires_on_the_real_clock_and_run_says_why_it_waits(workspace):
    document = job("j", task(command="echo {{ job.scheduledTime }} >> times"), schedule={"cron": "* * * * *"})
    assert "add --rerun" in workspace.run(document, status=1).stderr
    assert "NEXT" in workspace.cli("get", "jobs").stdout
    workspace.serve()
    until(lambda: workspace.status()["scheduledTime"], patience=90)
    status = workspace.reaches("Finished")
    time, following = (datetime.fromisoformat(status[key]) for key in ("scheduledTime", "nextTime"))
    assert ([*map(datetime.fromisoformat, workspace.lines("times"))], (following - time).seconds) == ([time], 60)


def test_plan_against_an_earlier_folder_needs_and_makes_no_state(workspace):
    for side, rows in (("old", "a,1\nb,2\n"), ("new", "c,3\na,9\nb,2\n")):
        workspace.put(job("same"), job_template(users=["grace"]), node("n"), path=f"{side}/{side}.yaml")
        workspace.put(
            job("j", task(command="echo {{ item.x }}", sweep={"file": "s.csv", "key": "id"})), path=f"{side}/j.yaml"
        )
        (workspace.jobs / side / "s.csv").write_text("id,x\n" + rows)
    workspace.put(job("gone"), path="old/sub/gone.yaml")
    workspace.put(job("fresh", template="students", owner="grace"), path="new/fresh.yaml")
    found = workspace.json("plan", "jobs/new", "--against", "jobs/old")["items"]
    assert [(item["action"], item["name"]) for item in found] == [
        ("submit", "fresh"),
        ("update", "j"),
        ("remove", "gone"),
    ]
    assert "1 sub-task added; 1 sub-task edited; 1 sub-task outdated" in found[1]["message"]
    assert workspace.json("plan", "jobs/new", "--against", "jobs/new")["items"] == []
    workspace.put("kind: Job\nspec: [", path="new/j.yaml")
    assert len(workspace.json("plan", "jobs/new", "--against", "jobs/old", status=1)["items"]) == 2
    assert not workspace.state.exists()


def test_github_annotations_keep_text_from_becoming_a_command(workspace):
    workspace.put(job("j", task() | {"100%\n::stop": 1}), path="a,b.yaml")
    (line,) = workspace.cli("validate", "jobs", "--format", "github", status=1).stdout.splitlines()
    assert line.startswith("::error file=jobs/a%2Cb.yaml,line=1,col=")
    assert ',title=unknown-field::unknown field "100%25%0A::stop" in spec.tasks[0]%0Ahelp: ' in line


def test_the_pre_commit_hook_checks_the_whole_folder(workspace):
    (hook,) = yaml.safe_load((PROJECT / ".pre-commit-hooks.yaml").read_text())
    workspace.put(noting("s.csv"))
    for rows, status in (("id\na\n", 0), ("id\na\na\n", 1)):
        (workspace.jobs / "s.csv").write_text(rows)
        command = [*shlex.split(hook["entry"]), *hook["args"]]
        assert subprocess.run(command, cwd=workspace.path, env=workspace.env, capture_output=True).returncode == status


def test_a_copy_of_a_scheduled_run_keeps_its_time_and_starts_no_schedule(workspace):
    schedule = {"cron": "0 0 29 2 *", "timezone": "Asia/Tokyo"}
    workspace.put(job("j", task(command="echo {{ job.scheduledTime }} >> ran"), schedule=schedule))
    workspace.serve()
    workspace.reaches("Queued")
    for source, name in ("j", "copy"), ("copy", "again"):
        workspace.cli("copy", source, "--name", name)
        assert workspace.reaches("Finished", name)["nextTime"] is None
    assert [line[4:] for line in workspace.lines("ran")] == ["-02-29T00:00:00+09:00"] * 2
