"""The state of each released format opens whole, and its work goes on. The folders beside this file never change."""

import json
import shutil
from pathlib import Path

import pytest

FREE_TO_CHANGE = {"message", "help", "since", "until", "coreHours", "meanCores"}  # wording, and what time changes


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda folder: folder.name)
def release(request, workspace):
    folder = request.param
    shutil.copytree(folder / "state", workspace.state)
    shutil.copytree(folder / "jobs", workspace.jobs, dirs_exist_ok=True)
    return folder


def comparable(now, then):
    """Later releases may add keys."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: comparable(now[key], then[key]) for key in then if key not in FREE_TO_CHANGE}
    if isinstance(now, list) and isinstance(then, list):
        return [comparable(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_it_reads_as_it_did_before_any_controller_has_opened_it(workspace, release):
    for line, then in map(json.loads, (release / "readings.jsonl").read_text().splitlines()):
        printed = workspace.cli(*line.split()).stdout
        now = printed if isinstance(then, str) else json.loads(printed)
        assert comparable(now, then) == comparable(then, then), line


def test_what_was_left_to_do_runs_and_nothing_else(workspace, release):
    def attempts(name):
        return [(item["task"], item["attempts"]) for item in workspace.subtasks(name)]

    done = {name: workspace.status(name)["endedAt"] for name in ("purged", "finished", "canceled", "pipeline")}
    workspace.serve(options=["--no-local-node"])
    workspace.reaches("Finished", "child")
    assert attempts("interrupted")[0] == ("work", 2)
    assert workspace.cli("logs", "interrupted/release").stdout == "released\n" * 2  # one was owed
    assert {name: workspace.status(name)["endedAt"] for name in done} == done
    assert (workspace.status("held")["reason"], workspace.status("held")["priority"]) == ("Held", 4000)

    (workspace.jobs / "samples.csv").write_text("id,dose\nnew,5\n007,1\nbad,2\nNA,3\n")
    workspace.reaches("Finished", "pipeline")
    assert attempts("pipeline") == [*(("dose", n) for n in (1, 2, 1, 1)), *[("weigh", 1)] * 4, ("merge", 1)]
    assert workspace.cli("submit", "--", "true").stdout.split()[-1] not in map(str, range(1, 9))


def test_work_of_format_1_shows_what_is_known_of_it_and_no_more(workspace):
    shutil.copytree(Path(__file__).with_name("format-1") / "state", workspace.state)
    unknown = dict.fromkeys(["command", "shell", "folder", "env", "vars", "revision", "commit", "dirty"])
    assert workspace.json("get", "revisions", "finished") == {"items": []}
    assert "no revisions: an earlier release accepted it" in workspace.cli("get", "revisions", "finished").stderr
    old = workspace.json("describe", "job", "finished/range/20")
    assert [{key: one[key] for key in (*unknown, "item")} for one in old["attempts"]] == [unknown | {"item": 20}] * 2

    edited = {key: old[key] for key in ("apiVersion", "kind", "metadata")} | {"spec": old["spec"] | {"priority": 1}}
    workspace.run(edited)
    now = workspace.json("describe", "job", "finished/range/20")
    assert (now["spec"], now["attempts"]) == (old["spec"], old["attempts"])
    first = workspace.json("get", "revisions", "finished")["items"][0]
    assert first == {"revision": 1, "folder": "/tmp/lab/jobs"} | dict.fromkeys(["time", "cause", "commit", "dirty"])
