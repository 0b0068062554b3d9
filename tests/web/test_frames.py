"""Negative frames and chunks with real processes and files, in the API and on the dashboard's pages."""

import re

from tests.support.manifests import job, task

RENDER = "for frame in {{ chunk.frames | join(' ') | raw }}; do echo $RANDOM > out/$frame; done"


def test_the_pages_and_logs_of_a_negative_frame_and_of_a_chunk(workspace, site):
    chunks = task("chunks", "echo {{ chunk.frames }}", sweep={"frames": "-3-4", "chunk": 4})
    workspace.put(job("j", task(command="echo frame ****; [ * != -2 ]", sweep="-2--1,5"), chunks))
    workspace.reaches("Failed")
    pages = [site.request(f"/jobs/j{rest}").text for rest in ("", "/item?key=-2", "/tasks/t", "/timeline")]
    links = {link for page in pages for link in re.findall(r'href="(/jobs/1/tasks/[^"]*-[0-9][^"]*)"', page)}
    assert {"/jobs/1/tasks/t/-2", "/jobs/1/tasks/chunks/-3", "/jobs/1/tasks/t?state=Failed&like=-2"} <= links
    assert {site.request(link).status for link in links} == {200}
    assert site.request("/api/v1/jobs/j/logs/t/-2").text == "frame -002\n"
    assert site.request("/api/v1/jobs/j/logs/chunks/0").text == "-3-0\n"
    assert [attempt["key"] for attempt in site.get("jobs/j/attempts/chunks/-3")["items"]] == ["-3-0"]
    assert site.get("jobs/j/previews/t/-1")["items"] == []
    assert site.post("Requeue", target={"job": "j", "task": "t", "indexes": "9-1"}).status == 400
    assert "1 sub-task queued" in site.post("Requeue", target={"job": "j", "task": "t", "indexes": "-9-0"}).text


def test_the_commands_take_an_item_and_warn_of_a_count(workspace):
    workspace.serve()
    workspace.put(job("j", task(command="echo {{ item }}; [ {{ item }} = S1 ]", sweep={"values": ["S1", "S2"]})))
    workspace.reaches("Failed")
    assert workspace.cli("logs", "j", "--item", "S2").stdout == "S2\n"
    assert [row["index"] for row in workspace.json("get", "tasks", "j", "--item", "S2")["items"]] == [2]
    assert [one["key"] for one in workspace.json("describe", "job", "j", "--item", "S1")["attempts"]] == ["S1"]
    assert "S1 has already ended" in workspace.cli("cancel", "j", "--item", "S1", status=1).stderr
    assert "1 sub-task of the item S2" in workspace.cli("requeue", "j", "--item", "S2").stderr
    assert "1 sub-task of the item S1" in workspace.cli("rerun", "j", "--item", "S1").stderr
    assert "write 1-5" in workspace.cli("submit", "--sweep", "5", "--", "true").stderr


def test_a_file_of_a_glob_is_named_by_its_path_and_frames_have_their_json(workspace):
    for name in ("a.fq", "b.fq"):
        (workspace.jobs / name).touch()
    show = 'echo "$ORCHESTRATOR_ITEM_JSON"'
    files = task("files", show, sweep={"glob": "*.fq", "order": "Preview"})
    chunks = task("chunks", show, sweep={"frames": "-2-3", "chunk": 4})
    workspace.put(job("j", files, chunks, task("frames", show, sweep="-2,5")))
    workspace.cli("run", str(workspace.jobs))
    assert workspace.cli("logs", "j", "--item", "b.fq").stdout == '"b.fq"\n'
    assert workspace.cli("logs", "j", "--item", "-2").stdout == '"-2-1"\n-2\n'


def test_every_frame_of_a_chunk_is_checked(workspace, site):
    sweep = {"frames": "1-5", "chunk": 3}
    render = task("render", RENDER, sweep=sweep, outputs="out/*")
    lazy = task("lazy", "touch lazy.* # {{ chunk.last }}", sweep={"frames": "1-2", "chunk": 2}, outputs="lazy.*")
    merge = task("merge", "echo {{ tasks.render.outputs }}", dependsOn="render")
    workspace.put(job("j", render, lazy, merge))
    workspace.reaches("Failed")
    assert "its output lazy.2 is missing" in site.get("jobs/j/attempts/lazy/1")["items"][0]["message"]
    assert site.request("/api/v1/jobs/j/logs/merge/1").text == "out/1 out/2 out/3 out/4 out/5\n"
    assert [one["path"] for one in site.get("jobs/j/previews/render/4")["items"]] == ["out/4", "out/5"]
    (workspace.jobs / "out/5").unlink()
    assert "render/4 (4-5): its output out/5 is gone" in site.post("Check", target={"job": "j"}).text
