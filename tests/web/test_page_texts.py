"""What the pages say, read without a browser."""

import html
import re

import pytest

from orchestrator.host import installation
from orchestrator.views.wording import after_reason
from tests.support.manifests import job, node, task
from tests.support.workspace import until, wait_for_file


def words(site, path):
    response = site.request(path)
    assert response.status == 200, response.text
    main = re.search("<main.*</main>", response.text, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub("""<(?:[^>"']|"[^"]*"|'[^']*')*>""", " ", main)).split())


@pytest.mark.parametrize(
    ("reason", "message", "shown"),
    [
        ("Held", "is held", ""),
        ("Held", "is held until noon", "until noon"),
        ("Canceled", "canceled by ada: too slow", "by ada: too slow"),
        ("Succeeded", "succeeded", ""),
        ("Preempted", "was stopped, to make room", "stopped, to make room"),
        ("ExitCode", "exited with code 1", "exited with code 1"),
        ("Running", "", ""),
    ],
)
def test_a_message_does_not_repeat_the_reason_before_it(reason, message, shown):
    assert after_reason(message, reason) == shown


@pytest.mark.slow
def test_no_page_repeats_a_reason_or_gives_one_thing_a_plural(workspace, site):
    workspace.put(node("only", cores=1))
    site.post("Sync")
    workspace.put(
        job("done", task(sweep="1-1")), job("failed", task(command="false")), job("held", desiredState="Held")
    )
    workspace.reaches("Finished", "done")
    workspace.reaches("Failed", "failed")
    workspace.put(job("running", task(command=wait_for_file("go"))), job("canceled", desiredState="Held"))
    workspace.has_running(name="running")
    site.post("Cancel", target={"job": "canceled"})
    paths = ["/", "/nodes", "/nodes/only", "/folder", "/reports"]
    for name in ("done", "failed", "held", "running", "canceled"):
        paths += [f"/jobs/{name}{rest}" for rest in ("", "/timeline", "/tasks/t", "/tasks/t/1")]
    for path in paths:
        text = words(site, path)
        assert re.findall(r"(?<![\w.,/-])1 (?:core|node|job|task|sub-task|attempt|file|GPU|socket)s\b", text) == [], (
            path
        )
        assert re.findall(r"(?i)\b(\w+) (?:is|was) \1\b", text) == [], path
    for command in (["explain"], ["describe", "job"]):
        assert "Queued (Held)\n" in workspace.cli(*command, "held").stdout
    (workspace.jobs / "go").touch()


@pytest.mark.slow
def test_a_waiting_job_links_to_the_job_in_its_way_and_says_why_it_has_no_estimate(workspace, site):
    workspace.put(job("first", task(command=wait_for_file("go"), cores=2)))
    workspace.has_running(name="first")
    workspace.put(job("j"))
    until(lambda: workspace.status().get("reason") == "WaitingForResources")
    assert '<a href="/jobs/1">first</a> holds nodes that it could use' in site.request("/jobs/j").text
    assert re.search(r"Estimated start unknown, because \w+", words(site, "/jobs/j"))
    (workspace.jobs / "go").touch()


@pytest.mark.slow
def test_a_revision_is_shown_as_its_difference_from_the_one_before(workspace, site):
    workspace.put(job("j", task(command="echo old")))
    workspace.reaches("Finished")
    workspace.put(job("j", task(command="echo new")))
    until(lambda: workspace.status()["latestRevision"] == 2)
    text = site.request("/jobs/j/revisions/2").text
    lines = re.findall(r"<(del|ins)\b[^>]*>[^<]*command: (echo \w+)", text)
    assert lines == [("del", "echo old"), ("ins", "echo new")]


@pytest.mark.slow
def test_the_list_is_searched_and_an_item_found_as_people_type_them(workspace, site):
    lanes = {"matrix": {"sample": ["Liver", "Kidney"], "lane": [1, 2]}}
    workspace.put(job("one", task(sweep=lanes), labels={"artist": "Zoë"}), job("two"))
    workspace.reaches("Finished", "two")
    for search, found in (("ZOE", "one"), ("%232", "two")):
        assert re.findall(r'class="name" href="/jobs/\d+">(\w+)', site.request(f"/?search={search}").text) == [found]
    assert re.findall(r"t/\d", words(site, "/jobs/one/item?key=lane%3D1+sample%3Dkidney")) == ["t/3"]


@pytest.mark.slow
def test_a_subtasks_page_shows_its_wrapper_its_scratch_and_the_paths_of_its_secrets(workspace, site):
    (workspace.jobs / "token").write_text("the-value")
    workspace.put(job(wrapper=["env", "A=<b>"], scratch=True, env={"TOKEN": {"fromFile": "token"}}))
    workspace.reaches("Finished")
    text = words(site, "/jobs/j/tasks/t/1")
    assert "Scratch a private TMPDIR Wrapper env 'A=<b>'" in text
    assert re.search("Secrets' files .*TOKEN.*token", text)
    assert "the-value" not in text


@pytest.fixture
def runtime_on_path(workspace):
    """A file that the node takes for a runtime. The test's image is missing, so it is never run."""
    (workspace.path / "apptainer").touch(mode=0o755)
    workspace.env["PATH"] += f":{workspace.path}"


@pytest.mark.slow
def test_pages_show_a_subtasks_container_and_a_nodes_runtimes(runtime_on_path, workspace, site):
    workspace.put(job(container={"image": "./<b>", "mounts": ["data"]}))
    workspace.reaches("Failed")
    (name,) = workspace.node_reasons()
    assert "Container runtimes apptainer" in words(site, f"/nodes/{name}")
    assert "Container ./<b>, with data" in words(site, "/jobs/j/tasks/t/1")


@pytest.mark.slow
def test_pages_show_the_versions_of_nodes(workspace, site):
    until(lambda: "Ready" in workspace.node_reasons().values(), "the node")
    (name,) = workspace.node_reasons()
    assert f"Version {installation.version()}" in words(site, f"/nodes/{name}")
    assert f"Versions Version Nodes {installation.version()} 1 node" in words(site, "/nodes")
