"""What the controller makes of the Submit page's form."""

import asyncio
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from orchestrator.model.errors import UserError
from orchestrator.web.submitting.check_queue import CheckQueue
from orchestrator.web.submitting.sheets import UsersSheets
from tests.support.manifests import cluster, job, job_template, job_text, task, text_of
from tests.support.submitting import copy_form, send
from tests.support.workspace import until
from tests.web.conftest import Site


def names(site):
    return [item["metadata"]["name"] for item in site.get("jobs")["items"]]


def test_the_short_form_makes_the_job_that_its_fields_say_and_a_file_that_does_the_same(workspace, site):
    workspace.put(job_template("students"))
    until(lambda: "<option>students</option>" in site.request("/submit").text)
    (folder := workspace.path / "a: #é").mkdir()
    fields = {"command": "echo 'no: #*' > out*\r\ntrue", "sweep": " 2-3 ", "cores": "2", "memory": "1Mi"}
    fields |= {"priority": "2100", "template": "students", "folder": str(folder)}
    assert send(site, "check", **fields).commands == ["echo 'no: #2' > out2\ntrue", "echo 'no: #3' > out3\ntrue"]
    assert names(site) == []
    assert send(site, "submit", **fields).answer == {"location": "/jobs/1"}
    status = workspace.reaches("Finished", "job-1")
    assert (status["priority"], status["template"], status["folder"]) == (2100, "students", str(folder))
    assert [site.get("jobs/1")["spec"]["tasks"][0][field] for field in ("cores", "memory")] == [2, "1Mi"]
    (folder / "out3").unlink()

    saved = send(site, "download", **fields, name="filed").answer
    workspace.put(saved["text"], path=saved["fileName"])
    workspace.reaches("Finished", "filed")
    assert (folder / "out3").read_text() == "no: #3\n"
    assert send(site, "check", command="docker ps --format {{.ID}}").commands == ["docker ps --format {{.ID}}"]
    assert f"in {os.path.expanduser('~')}/x" in send(site, "check", command="true", folder="~/x").words


def test_bad_input_is_refused_with_its_cause_and_makes_no_job(site):
    bad = {"command": "", "sweep": "9-x", "cores": "two", "gpus": "-1", "memory": "a", "priority": "Up", "name": "a b"}
    for field, value in bad.items():
        outcome = send(site, "submit", **{"command": "a\nb", field: value})
        assert (outcome.status, f"1 error Error in {field}:" in outcome.words) == (409, True), outcome.words
    refusals = [
        ({"command": "true", "folder": "here"}, "must be an absolute path"),
        ({"command": "true", "folder": "/a\0"}, "must be an absolute path"),
        ({"command": "true", "priority": "+100"}, "Normal+100"),
        ({"command": "a\0b"}, "Error in command"),
        ({"command": "\ud800"}, "not the Submit page's form"),
        ({"cores": 1}, "not the Submit page's form"),
        ({"text": ""}, "no manifest was found"),
        ({"text": "a: 1"}, "no manifest was found"),
        ({"text": "#" * (2**20 + 1)}, "larger than the 1 MiB"),
        ({"text": "#" * 2**23}, "larger than the 1 MiB"),
        ({"text": text_of(cluster())}, "only jobs can be submitted"),
        ({"text": text_of(job(schedule={"cron": "0 3 * * *"}))}, "needs a manifest in the watched folder"),
        ({"text": text_of(job()), "original": "99"}, 'there is no job "99"'),
    ]
    for fields, cause in refusals:
        outcome = send(site, "submit", **fields)
        assert (outcome.status in (400, 404, 409), cause in outcome.words) == (True, True), outcome.words
    assert "looks like a placeholder" in send(site, "download", command="true", sweep="1-2", folder="/a*").words
    assert names(site) == []


def test_the_editor_gives_the_diagnostics_of_validate_whatever_the_line_ends(workspace, site):
    text = job_text("""
        prority: 1
        tasks:
          - name: é
            command: |
              echo one
              echo {{ indx }}
        """)
    found = workspace.json("validate", "-", input=text, status=1)["diagnostics"]
    outcome = send(site, "check", text=text)
    assert len(found) == outcome.words.count(" on line ") > 1
    for one in found:
        assert f"on line {one['line']}, column {one['column']}: {one['message']} {one['code']}" in outcome.words
    assert send(site, "check", text=text.replace("\n", "\r\n")) == outcome
    assert send(site, "download", text=text.replace("\n", "\r\n")).answer["text"] == text


def test_the_preview_is_the_start_of_expand_however_large_the_job(workspace, site):
    (workspace.jobs / "s.csv").write_text("id;size\r\na b;1\r\n$(x);2\r\n")
    rows = task("rows", "do {{ item.id }} {{ job.id }}", sweep={"file": "s.csv"})
    small = text_of(job("j", rows, task("all", "cat {{ tasks.rows.items }}", dependsOn="rows")))
    expanded = workspace.json("expand", "-", input=small, cwd=workspace.jobs)["items"]
    shown = send(site, "check", text=small).commands
    assert [text.splitlines()[-1] for text in shown] == [item["command"] for item in expanded]

    wide = task("wide", "f *", sweep="1-5000000")
    grid = task("grid", "g {{ item.x }}", sweep={"matrix": {axis: list(range(2000)) for axis in "xy"}})
    many = task("many", "m", sweep="1-200000")
    listing = task("listing", "cat {{ tasks.many.items | listfile }}", dependsOn="many")
    later = task("later", "h {{ item }}", sweep={"from": "listing", "file": "list.txt"})
    outcome = send(site, "check", text=text_of(job("j", wide, grid, many, listing, later)))
    assert outcome.commands == ["f 1", "f 2", "f 3", "f 4", "f 5", *["g 0"] * 5, *["m"] * 5], outcome.words
    assert "j/wide5,000,000 sub-tasks" in outcome.words
    assert "lists too many items" in outcome.words
    assert "not known until the job runs" in outcome.words
    assert len(send(site, "check", text=text_of(job("j", *(task(f"t{n}") for n in range(30))))).commands) == 20

    os.mkfifo(workspace.jobs / "pipe")
    (workspace.jobs / "large").write_bytes(bytes(2**23 + 1))
    for name, cause in {"pipe": "not a regular file", "large": "at most 8 MiB", "absent": "No such file"}.items():
        assert cause in send(site, "check", text=text_of(job("j", task(sweep={"file": name})))).words


def test_a_form_that_is_sent_again_makes_no_second_job_unless_it_was_refused(workspace, site):
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(lambda _: send(site, "submit", command="true", key="a"), range(4)))
    assert sum("already been submitted, as job 1." in outcome.words for outcome in outcomes) == 3
    assert send(site, "submit", command="true", key="b").answer == {"location": "/jobs/2"}
    assert send(site, "submit", command="true; true", key="a").answer == {"location": "/jobs/3"}

    fields = {"command": "true", "key": "a", "priority": "Highest", "template": "students"}
    workspace.put(job_template("students", constraints={"priority": {"max": "Normal"}}))
    workspace.cli("sync")
    assert "job-4 (job 4) is refused" in send(site, "submit", **fields).words
    workspace.put(job_template("students"))
    workspace.cli("sync")
    assert send(site, "submit", **fields).answer == {"location": "/jobs/5"}


def test_a_form_that_is_sent_again_after_the_controller_was_killed_makes_no_second_job(workspace, site):
    fields = {"command": "echo ran >> out", "name": "once", "key": "a"}
    assert send(site, "submit", **fields).answer == {"location": "/jobs/1"}
    workspace.reaches("Finished", "once")
    workspace.kill()
    again = Site(workspace)
    assert "already been submitted, as job 1." in send(again, "submit", **fields).words
    assert (names(again), workspace.lines("out")) == (["once"], ["ran"])


def test_the_api_takes_an_idempotency_key(workspace, site):
    def post(key, name="j"):
        response = site.post("Submit", offers=[{"document": job(name), "folder": "/"}], idempotencyKey=key)
        return response.status, json.loads(response.text)

    assert [(one["jobIds"], one["isUnchanged"]) for _, one in (post("k"), post("k"))] == [([1], False), ([1], True)]
    assert [post("k", "other")[0], post("")[0], post("k" * 201)[0]] == [409, 400, 400]


@pytest.mark.parametrize("first", ["download", "edit"])
def test_the_file_of_a_job_with_no_name_does_not_clash_with_the_next_job_to_be_submitted(workspace, site, first):
    saved = send(site, first, command="true").answer
    if first == "edit":
        saved = send(site, "download", text=saved["text"]).answer
    assert re.fullmatch(r"job-\d{8}-\d{6}\.yaml", saved["fileName"])
    assert send(site, "submit", command="true").answer == {"location": "/jobs/1"}
    workspace.put(saved["text"], path=saved["fileName"])
    assert workspace.reaches("Finished", saved["fileName"].removesuffix(".yaml"))["id"] == 2


def test_a_copy_is_the_job_that_the_command_makes(workspace, site):
    (workspace.jobs / "s.csv").write_text("id\nold\n")
    sweep = task(command="echo {{ item.id }} {{ job.scheduledTime }}\ntrue\n", sweep={"file": "s.csv"})
    workspace.put(job("j", sweep, schedule={"cron": "0 3 1 1 *"}, labels={"no": "010"}))
    until(workspace.status)
    site.post("Hold", target={"job": "j"})
    site.post("Modify", target={"job": "j"}, fields={"priority": "Highest"})
    (workspace.jobs / "s.csv").unlink()
    form = copy_form(site, "j")
    assert yaml.safe_load(form["text"])["metadata"] == {"name": "j-copy", "labels": {"no": "010"}}
    previewed = send(site, "check", **form).commands
    assert send(site, "submit", **form).answer == {"location": "/jobs/2"}
    workspace.cli("copy", "j", "--name", "other")
    ours, theirs = (workspace.reaches("Finished", name) for name in ("j-copy", "other"))
    assert site.get("jobs/j-copy")["spec"] == site.get("jobs/other")["spec"]
    assert (ours["priority"], ours["folder"]) == (4000, str(workspace.jobs))
    assert ours["scheduledTime"] == theirs["scheduledTime"]
    printed = site.request("/api/v1/jobs/2/logs/t/1").text
    assert printed.startswith("old 20")
    assert printed.split()[1] in previewed[0]
    assert "name: j-copy-2" in copy_form(site, "j")["text"]
    assert 's.csv" cannot be read' in send(site, "check", **form | {"folder": str(workspace.path)}).words


def test_a_controller_that_is_not_root_reads_no_sheet_for_another_user(tmp_path, monkeypatch):
    (tmp_path / "s.txt").write_text("a\n")
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert UsersSheets("54321", True, str(tmp_path), {})("s.txt", None) == b"a\n"
    with pytest.raises(PermissionError, match="cannot take the rights of nobody"):
        UsersSheets("nobody", False, str(tmp_path), {})("s.txt", None)


def test_a_check_that_hangs_is_given_up_and_holds_up_only_its_own_user():
    async def scenario():
        turns = CheckQueue(0.5)
        released = threading.Event()
        started = []
        for work in (released.wait, lambda: started.append(True)):
            with pytest.raises(UserError, match="did not end"):
                await turns.run("ada", work)
        assert (started, await turns.run("bob", lambda: 1)) == ([], 1)
        released.set()
        assert await turns.run("ada", lambda: 2) == 2

    asyncio.run(scenario())
