"""`check`, and the same look by `run`, `plan` and `rerun`, with real files and runners."""

import shutil

import pytest

from tests.support.manifests import job, task
from tests.support.network import Network

FRAMES = task("frames", "echo * >> ../ran; cp scene f/*", sweep="1-3", inputs=["scene"], outputs=["f/*"])
ENCODE = task(
    "encode",
    "echo encode >> ../ran; cat f/* > film",
    dependsOn="frames",
    inputs=["{{ tasks.frames.outputs }}"],
    outputs=["film"],
)


def film(workspace, *tasks, **spec):
    (work := workspace.jobs / "work").mkdir()
    (work / "scene").write_text("teapot")
    return work, workspace.put(job("j", *(tasks or (FRAMES, ENCODE)), workDir="work", **spec))


def what_ran(workspace):
    ran = workspace.lines("ran")
    (workspace.jobs / "ran").write_text("")
    return sorted(ran)


def test_with_no_controller_plan_sees_a_deleted_frame_and_run_makes_it_again(workspace):
    work, path = film(workspace, onChange="Rerun")
    workspace.cli("run", path)
    what_ran(workspace)
    (work / "f/2").unlink()
    (work / "scene").touch()
    (step,) = [step for step in workspace.json("plan", workspace.jobs)["items"] if step["action"] == "outdate"]
    assert "2 outdated (frames/2: its output f/2 is gone)" in step["message"]
    assert "2 sub-tasks would run" in workspace.cli("rerun", "j", "--outdated", "--dry-run").stderr
    assert workspace.status()["conditions"] == []
    assert "frames/2: its output f/2 is gone" in workspace.cli("run", path).stderr
    assert what_ran(workspace) == ["2", "encode"]

    work.rename(workspace.jobs / "unmounted")
    report = workspace.json("check", "j", status=1)
    assert (report["checked"], report["unchecked"], report["outdated"]) == (0, 4, 0)
    assert f"the workDir {work} cannot be entered" in report["problems"][0]
    assert workspace.processes() == []


def test_a_changed_input_is_outdated_until_it_is_changed_back_or_run_again(workspace):
    work, _ = film(workspace)
    workspace.serve()
    workspace.reaches("Finished")
    what_ran(workspace)
    (work / "scene").write_text("kettle")
    assert workspace.json("check", "j", status=1)["outdated"] == 3
    assert workspace.cli("get", "tasks", "j", "--outdated").stdout.split()[5:9] == [
        "frames",
        "1-3",
        "3",
        "InputChanged",
    ]
    (work / "scene").write_text("teapot")
    assert "are as they were again" in workspace.json("plan", workspace.jobs)["notes"][-1]["message"]
    assert workspace.json("check", "j")["currentAgain"] == 3

    (work / "film").unlink()
    would_run = workspace.json("rerun", "j", "--outdated", "--dry-run")["items"]
    assert would_run == [{"task": "encode", "indexes": "", "count": 1, "reason": "OutputGone"}]
    assert workspace.status()["conditions"] == []
    assert "1 sub-task queued again" in workspace.cli("rerun", "j", "--outdated").stderr
    workspace.reaches("Finished")
    assert what_ran(workspace) == ["encode"]


def test_temporary_frames_are_made_again_only_for_an_encoding_that_has_to_run(workspace):
    frames = FRAMES | {"outputs": [{"path": "f/*", "temporary": True}]}
    work, path = film(workspace, frames, ENCODE | {"inputs": ["f/*"]}, onChange="Rerun")
    workspace.cli("run", path)
    what_ran(workspace)
    (work / "f/1").unlink()
    (work / "f/3").unlink()
    workspace.cli("run", path)
    assert what_ran(workspace) == []
    (work / "film").unlink()
    workspace.cli("run", path)
    assert (what_ran(workspace), (work / "film").read_text()) == (["1", "3", "encode"], "teapot" * 3)


def test_plan_and_run_count_the_temporary_frames_that_a_longer_shot_needs(workspace):
    frames = FRAMES | {"outputs": [{"path": "f/*", "temporary": True}]}
    work, path = film(workspace, frames, ENCODE, onChange="Rerun")
    workspace.cli("run", path)
    shutil.rmtree(work / "f")
    workspace.put(job("j", frames | {"sweep": "1-4"}, ENCODE, workDir="work", onChange="Rerun"))
    notes = [note["message"] for note in workspace.json("plan", workspace.jobs)["notes"]]
    assert "3 sub-tasks would run again, to make temporary outputs that are needed" in notes
    workspace.cli("run", path)
    assert "has changed" not in workspace.cli("check", "j").stderr
    assert (work / "film").read_text() == "teapot" * 4


def test_plan_does_not_call_the_new_frame_of_a_longer_shot_gone(workspace):
    work, path = film(workspace, onChange="Rerun")
    workspace.cli("run", path)
    what_ran(workspace)
    workspace.put(job("j", FRAMES | {"sweep": "1-4"}, ENCODE, workDir="work", onChange="Rerun"))
    assert [step["action"] for step in workspace.json("plan", workspace.jobs)["items"]] == ["update"]
    assert "is gone" not in workspace.cli("run", path).stderr
    assert (what_ran(workspace), (work / "film").read_text()) == (["4", "encode"], "teapot" * 4)


@pytest.mark.slow
def test_plan_looks_at_the_files_of_a_copied_folder_if_run_would(workspace):
    _, path = film(workspace)
    workspace.cli("run", path)
    copy = shutil.copytree(workspace.jobs, workspace.path / "copy")
    (copy / "work/f/2").unlink()
    planned = workspace.cli("plan", copy).stdout
    assert f"`run` would move it to {copy}" in planned
    found = "2 outdated (frames/2: its output f/2 is gone)"
    assert found in planned and found in workspace.cli("run", copy).stderr

    workspace.serve()
    workspace.cli("sync")
    workspace.stop()
    assert f"its files were looked for in {copy}, where it ran" in workspace.cli("plan", workspace.jobs).stdout


def test_rerun_and_its_dry_run_both_count_the_temporary_frames_that_are_made_again(workspace):
    work, _ = film(workspace, FRAMES | {"outputs": [{"path": "f/*", "temporary": True}]}, ENCODE | {"inputs": ["f/*"]})
    workspace.serve()
    workspace.reaches("Finished")
    what_ran(workspace)
    for name in ("f/1", "f/3", "film"):
        (work / name).unlink()
    assert "3 sub-tasks would run (2 only to make" in workspace.cli("rerun", "j", "--outdated", "--dry-run").stderr
    said = workspace.cli("rerun", "j", "--outdated").stderr
    assert "1 sub-task queued again\nj: 2 more will run first" in said and "3 in all" in said
    workspace.reaches("Finished")
    assert what_ran(workspace) == ["1", "3", "encode"]


def test_run_encodes_no_film_without_a_frame_and_says_how_to_get_it_back(workspace):
    work, path = film(workspace, FRAMES, task("encode", "test -e ../mended; cat f/* > film", dependsOn="frames"))
    workspace.cli("run", path, status=1)
    what_ran(workspace)
    (workspace.jobs / "mended").touch()
    (work / "f/2").unlink()
    summary = workspace.cli("run", path, status=1).stderr
    assert "encode: Failed (DependencyOutputGone)" in summary
    advice = {line.rpartition("orchestrator ")[2] for line in summary.splitlines() if "orchestrator r" in line}
    assert advice == {f"run {path} --outdated"}
    assert f"orchestrator run {path} --outdated" in workspace.cli("check", "j", status=1).stderr
    assert f"orchestrator run {path} --outdated" in workspace.status()["conditions"][0]["message"]
    assert f"orchestrator run {path} --outdated" in workspace.cli("rerun", "j", "--outdated", status=3).stderr
    workspace.cli("run", path, "--outdated")
    assert (what_ran(workspace), (work / "film").read_text()) == (["2"], "teapot" * 3)


def test_rerun_says_what_it_queued_although_on_change_would_have(workspace):
    work, _ = film(workspace, onChange="Rerun")
    workspace.serve()
    workspace.reaches("Finished")
    (work / "f/2").unlink()
    assert "2 sub-tasks queued again" in workspace.cli("rerun", "j", "--outdated").stderr
    (attempt, *_) = workspace.json("describe", "job", "j/encode/1")["attempts"]
    assert attempt["inputs"] == ["{{ tasks.frames.outputs }}"]


@pytest.mark.slow
def test_files_are_checked_on_the_machine_that_made_them(workspace):
    network = Network(workspace)
    network.join("far", cores=2)
    work, _ = film(workspace)
    workspace.reaches("Finished")
    shutil.rmtree(work / "f")
    assert workspace.json("check", "j", status=1)["differing"] == 4
    workspace.cli("rerun", "j", "--outdated")
    workspace.reaches("Finished")
    assert workspace.json("check", "j")["checked"] == 4
    workspace.stop()
    (work / "film").unlink()
    report = workspace.json("check", "j", status=1)
    assert (report["outdated"], report["problems"][-1].rpartition(": ")[2]) == (0, "the node far is unreachable")


def test_text_that_the_nodes_locale_cannot_hold_is_named_as_the_cause(workspace):
    workspace.env |= {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    split = task("split", r"printf 'name\n\303\251\n' > parts.csv")
    use = task("use", "echo {{ item.name }}", sweep={"file": "parts.csv", "from": "split"})
    assert "start the node in a UTF-8 locale" in workspace.run(job("j", split, use), status=1).stderr
